//! English words whose vowels depend on their meaning, judged by the words around them.
//!
//! Those that only move their stress, as `record` does, are left to eSpeak and the lexicon, which tell a noun from
//! a verb.

const DETERMINERS: &str = "a an the this my your his her its our their no any each every another whose";
const SUBJECTS: &str = "i you we they he she it who";
const MODALS: &str = "to will would shall should can could may might must do does did cannot can't couldn't won't \
    wouldn't shouldn't mustn't don't doesn't didn't please let's i'll you'll he'll she'll we'll they'll";
const HAVE: &str = "have has had having haven't hasn't hadn't i've you've we've they've i'd he'd she'd we'd they'd he's she's";
const BE: &str =
    "be is are am was were been being isn't aren't wasn't weren't it's we're they're you're i'm get gets got";
const ADVERBS: &str =
    "not never ever just already also always often seldom still even then all both once first";
/// These take a bare verb after their object.
const CAUSING: &str = "let lets make makes made help helps helped watch watched hear heard see saw";
const PAST: &str = "yesterday ago last earlier once already recently just was were had did said told sat took went came \
    saw knew thought found stood wrote gave felt";
const HABIT: &str = "every usually often always sometimes rarely seldom daily nowadays tomorrow will if";
const METALS: &str = "copper zinc tin iron mercury arsenic cadmium silver metal metals toxic paint pipes solder alloy \
    poisoning molten bullets";
const OF_LEAD: &str = "paint pipe pipes poisoning pencil pencils shot weight weights acid oxide exposure levels \
    balloon bullet bullets dust ore crystal free based lined";
const LEADING: &str =
    "singer vocals vocalist guitar guitarist role actor actress author story time engineer developer to";
const BOWING: &str = "take takes took taken taking deep low polite slight stiff curtsy ship ship's boat boat's stern \
    starboard port deck vessel stage applause audience";
const BOWS: &str = "arrow arrows tie ties tied violin cello fiddle ribbon hair string strings quiver archer";
const PERFORMED: &str = "music stream streams streaming broadcast show shows performance performances concert band \
    album audience television tv radio coverage event events wire ammunition bait demo chat feed recording action";
const WEEPING: &str = "eye eyes cheek cheeks face shed shedding cry cried crying wept wipe wiped joy gas";
const FISHING: &str =
    "fish fishing fished caught catch lake river sea trout striped largemouth smallmouth grilled";

/// A sentence's words in lower case, with an empty one for each mark that ends a clause.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub words: &'a [String],
    pub at: usize,
}

/// American, in IPA.
pub(super) fn phonemes(word: Context) -> Option<&'static str> {
    let (is_verb, is_noun) = (word.is_bare_verb() || word.head().is(SUBJECTS), word.prev().is(DETERMINERS));
    let choose = |is_first: bool, first, second| Some(if is_first { first } else { second });
    let next = word.next();
    match word.text() {
        "read" => choose(is_past_read(word), "ɹˈɛd", "ɹˈiːd"),
        "lead" => {
            let is_metal = next.is(OF_LEAD) && !is_verb
                || word.prev().is("contain contains contained containing molten pencil like")
                || word.prev().is("of as")
                    && word.prev().prev().is("made full lump lumps heavy traces levels ton")
                || word.is_near(METALS) && !is_verb && !next.is(DETERMINERS);
            choose(is_metal && !next.is(LEADING), "lˈɛd", "lˈiːd")
        }
        "bow" | "bows" => {
            let bends = is_verb
                || next.is("down out to before low his her their your")
                || word.is_near(BOWING) && !word.is_near(BOWS);
            if word.is("bow") {
                choose(bends, "bˈaʊ", "bˈoʊ")
            } else {
                choose(bends, "bˈaʊz", "bˈoʊz")
            }
        }
        "live" => {
            let is_on_air = word.head().is(BE)
                || word.prev().is("go goes going went gone broadcast streamed performed recorded");
            choose(!is_verb && (is_noun || is_on_air || next.is(PERFORMED)), "lˈaɪv", "lˈɪv")
        }
        "lives" if is_noun || word.prev().is("save saves saved saving many nine of own human daily") => {
            Some("lˈaɪvz")
        }
        "lives" if is_verb || next.is("in on at with alone here there near") && !word.is_near(PAST) => {
            Some("lˈɪvz")
        }
        "wind" if is_verb && !word.prev().is("to") || !is_noun && next.is("up down the your its their") => {
            Some("wˈaɪnd")
        }
        "winds" if is_verb || !is_noun && next.is("up down its through") => Some("wˈaɪndz"),
        "wound" if !is_noun && (word.head().is(SUBJECTS) || next.is("up down around round its through")) => {
            Some("wˈaʊnd")
        }
        "wound" if is_noun => Some("wˈuːnd"),
        "tear" if is_verb && !word.is_near(WEEPING) || next.is("apart down off open it") && !is_noun => {
            Some("tˈɛɹ")
        }
        "tear" => choose(word.is_near(WEEPING) || word.prev().is("single"), "tˈɪɹ", "tˈɛɹ"),
        "tears" => choose(!is_noun && (is_verb || next.is("apart off open it the")), "tˈɛɹz", "tˈɪɹz"),
        "close" if is_verb || word.prev().is_edge() && next.is(DETERMINERS) => Some("klˈoʊz"),
        "close"
            if word.head().is(BE) || word.prev().is("so too very how quite") || next.is("to by enough") =>
        {
            Some("klˈoʊs")
        }
        "bass" => choose(word.is_near(FISHING), "bˈæs", "bˈeɪs"),
        "dove" if !is_noun && (is_verb || next.is("into in under off for down")) => Some("dˈoʊv"),
        "sow" => choose(is_noun || word.prev().is("old"), "sˈaʊ", "sˈoʊ"),
        "minute" if next.is("detail details amount amounts quantities particles traces differences") => {
            Some("maɪnˈuːt")
        }
        _ => None,
    }
}

fn is_past_read(word: Context) -> bool {
    let head = word.head();
    // A question puts its subject between the verbs.
    let auxiliary = if head.is(SUBJECTS) && head.prev().prev().is("what where when why how and but so")
        || head.is(SUBJECTS) && head.prev().prev().is_edge()
    {
        head.prev()
    } else {
        head
    };
    let is_ended = |other: Context| {
        other.is(PAST)
            || other.text().len() > 4 && other.text().ends_with("ed") && !other.text().ends_with("eed")
    };
    let is_in_past = word.neighbours().any(is_ended);
    match () {
        _ if word.is_bare_verb() || word.next().is("only aloud") && head.is_edge() => false,
        _ if word.prev().is(DETERMINERS) || word.prev().is("good great quick easy long short") => false,
        _ if auxiliary.is(HAVE) || auxiliary.is(BE) || word.prev().is("well") => !word.next().is("only"),
        _ if head.is_edge() => false,
        // The present would be "reads".
        _ if head.is("he she it nobody someone everyone sign note letter") => true,
        _ if word.is_near(HABIT) => word.is_near("was were yesterday ago"),
        _ if head.is("and or") && word.neighbours().any(|other| other.is(MODALS)) => false,
        _ => is_in_past || head.is("i") && word.next().is("that about somewhere it your"),
    }
}

impl<'a> Context<'a> {
    fn text(self) -> &'a str {
        self.words.get(self.at).map_or("", String::as_str)
    }

    fn is(self, list: &str) -> bool {
        list.split_ascii_whitespace().any(|word| word == self.text())
    }

    fn is_edge(self) -> bool {
        self.text().is_empty()
    }

    fn prev(self) -> Self {
        Self { at: self.at.wrapping_sub(1), ..self }
    }

    fn next(self) -> Self {
        Self { at: self.at.wrapping_add(1), ..self }
    }

    /// The word before it, past a few adverbs.
    fn head(self) -> Self {
        let is_adverb =
            |word: &Self| word.is(ADVERBS) || word.text().len() > 5 && word.text().ends_with("ly");
        let mut before = std::iter::successors(Some(self.prev()), |word| Some(word.prev())).take(4);
        before.find(|word| !is_adverb(word)).unwrap_or(self.prev())
    }

    /// As in `to read`, `did she read` and `let him read`.
    fn is_bare_verb(self) -> bool {
        let head = self.head();
        head.is(MODALS)
            || head.is(SUBJECTS) && head.prev().is(MODALS)
            || head.is("me him her us them you it") && head.prev().is(CAUSING)
    }

    fn neighbours(self) -> impl Iterator<Item = Self> {
        const REACH: usize = 8;
        (self.at.saturating_sub(REACH)..=self.at + REACH).map(move |at| Self { at, ..self })
    }

    fn is_near(self, list: &str) -> bool {
        self.neighbours().any(|word| word.is(list))
    }
}
