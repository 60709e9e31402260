//! English words whose vowels depend on their meaning, judged by the words around them.
//!
//! Those that only move their stress, as `record` does, are left to eSpeak and the lexicon, which tell a noun from
//! a verb.

const DETERMINERS: &str = "a an the this my your his her its our their no any each every another whose";
const SUBJECTS: &str = "i you we they he she it who";
const CONJUNCTIONS: &str = "and but or so if when where while as that because before after until once";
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
const OF_LIVES: &str =
    "save saves saved saving lost lose cost change changed changing many nine of own human daily";
const LEADING: &str =
    "singer vocals vocalist guitar guitarist role actor actress author story time engineer developer to";
const BOWING: &str = "deep low polite slight stiff curtsy ship ship's boat boat's stern \
    starboard port deck vessel stage applause audience";
const BOWS: &str =
    "arrow arrows tie ties tied violin cello fiddle ribbon hair string strings quiver archer shot";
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
    let (prev, next) = (word.prev(), word.next());
    // `to` is a preposition as often as not.
    let follows_to = word.head().is("to");
    let is_verb = word.is_bare_verb() && !follows_to || word.has_subject();
    let is_noun = prev.is(DETERMINERS) || !is_verb && !follows_to && prev.prev().is("a an");
    let starts_clause = prev.is_edge() || prev.is("and then");
    let choose = |is_first: bool, first, second| Some(if is_first { first } else { second });
    match word.text() {
        "read" => choose(is_past_read(word), "ɹˈɛd", "ɹˈiːd"),
        "lead" => {
            let is_metal = next.is(OF_LEAD) && !is_verb
                || prev.is("contain contains contained containing molten pencil like")
                || prev.is("of as to")
                    && prev.prev().is("made full lump lumps heavy traces levels ton exposed exposure")
                || word.is_near(METALS) && !(is_verb || is_noun || follows_to || next.is(DETERMINERS));
            choose(is_metal && !next.is(LEADING), "lˈɛd", "lˈiːd")
        }
        "bow" | "bows" => {
            let is_gesture =
                prev.is("a") && prev.prev().is("take takes took taken taking make made give gave with");
            let bends = is_verb
                || follows_to
                || next.is("down out to before low his her their your")
                || (is_gesture || word.is_near(BOWING)) && !word.is_near(BOWS);
            if word.is("bow") {
                choose(bends, "bˈaʊ", "bˈoʊ")
            } else {
                choose(bends, "bˈaʊz", "bˈoʊz")
            }
        }
        "live" => {
            let is_on_air =
                word.follows_be() || prev.is("go goes going went gone broadcast streamed performed recorded");
            choose(!is_verb && (prev.is(DETERMINERS) || is_on_air || next.is(PERFORMED)), "lˈaɪv", "lˈɪv")
        }
        "lives" if is_noun || prev.is(OF_LIVES) => Some("lˈaɪvz"),
        "lives"
            if is_verb || next.is("in on at with alone here there near") && !prev.text().ends_with("ed") =>
        {
            Some("lˈɪvz")
        }
        "wind" if is_verb || (starts_clause || follows_to) && next.is("up down the your its their") => {
            Some("wˈaɪnd")
        }
        "winds" if is_verb || prev.is("road path river trail") => Some("wˈaɪndz"),
        "wound" if is_noun => Some("wˈuːnd"),
        "wound" if word.has_subject() || next.is("up down around round its") => Some("wˈaʊnd"),
        "tear" => {
            let rips = is_verb
                || follows_to
                || prev.prev().is("wear")
                || starts_clause && next.is(DETERMINERS)
                || !is_noun && next.is("apart down off open up it")
                || next.is("in") && !word.is_near(WEEPING);
            choose(rips && !next.is("gas"), "tˈɛɹ", "tˈɪɹ")
        }
        "tears" => choose(word.has_subject() || !is_noun && next.is("apart off open"), "tˈɛɹz", "tˈɪɹz"),
        "close" if is_verb || (starts_clause || follows_to) && next.is(DETERMINERS) => Some("klˈoʊz"),
        "close"
            if word.follows_be()
                || prev.is("so too very how quite it")
                || next.is("to by enough friend friends") =>
        {
            Some("klˈoʊs")
        }
        "bass" => choose(word.is_near(FISHING) && !next.is("line guitar drum player"), "bˈæs", "bˈeɪs"),
        "dove" if !is_noun && (is_verb || next.is("into under")) => Some("dˈoʊv"),
        "sow" => choose(is_noun || prev.is("old"), "sˈaʊ", "sˈoʊ"),
        "minute"
            if !prev.is("last") && next.is("detail details amount amounts quantities particles traces") =>
        {
            Some("maɪnˈuːt")
        }
        _ => None,
    }
}

fn is_past_read(word: Context) -> bool {
    let head = word.head();
    // A question puts its subject between the verbs.
    let opens_question =
        |before: Context| before.is_edge() || before.is("what where when why how and but so");
    let auxiliary = if head.is(SUBJECTS) && opens_question(head.prev().prev()) { head.prev() } else { head };
    let is_ended = |other: Context| {
        other.text().len() > 4 && other.text().ends_with("ed") && !other.text().ends_with("eed")
    };
    let follows_past =
        head.is("and then") && word.neighbours().any(|other| other.at < word.at && is_ended(other));
    match () {
        _ if word.is_bare_verb() || word.next().is("only") || head.is("is was") && head.prev().is("do") => {
            false
        }
        _ if word.prev().is(DETERMINERS) || word.prev().is("good great quick easy long short") => false,
        _ if auxiliary.is(HAVE) || auxiliary.is(BE) || word.prev().is("well") => true,
        _ if head.is_edge() => false,
        // The present would be "reads".
        _ if head.is("he she it nobody someone everyone sign note letter") => true,
        _ if word.is_near(HABIT) => word.is_near("was were yesterday ago"),
        _ if head.is("and or") && word.is_near(MODALS) && !follows_past => false,
        _ => {
            follows_past
                || word.is_near(PAST)
                || head.is("i") && word.next().is("that about somewhere it your")
        }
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
            || head.is(SUBJECTS) && head.prev().is(MODALS) && !head.prev().is("to")
            || head.is("me him her us them you it") && head.prev().is(CAUSING)
    }

    /// As in `it is live` and `is it live`.
    fn follows_be(self) -> bool {
        self.head().is(BE) || self.head().is(SUBJECTS) && self.head().prev().is(BE)
    }

    /// `it` and `you` may as well be objects.
    fn has_subject(self) -> bool {
        let (head, before) = (self.head(), self.head().prev());
        head.is(SUBJECTS)
            && !self.follows_be()
            && (!head.is("it you") || before.is_edge() || before.is(CONJUNCTIONS))
    }

    fn neighbours(self) -> impl Iterator<Item = Self> {
        const REACH: usize = 8;
        (self.at.saturating_sub(REACH)..=self.at + REACH).map(move |at| Self { at, ..self })
    }

    fn is_near(self, list: &str) -> bool {
        self.neighbours().any(|word| word.is(list))
    }
}
