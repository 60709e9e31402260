//! Words in capitals: which are spelled, and which are only loud.

use std::iter::successors;

use super::token::{Reading, Token, is_listed};
use super::vocabulary::{is_function_word, is_name, with_own_stop};

/// These are spelled although they could be pronounced.
const INITIALISMS: &str = "ABC ACLU ADHD AES AGI AI AMD API APR ASAP ATM AWS BCE CEO CIA CIO CLI COO CPU DIY DOB DOJ EDT \
    EOD EPA ESA ESPN EST ETA EU EULA FAA FAQ FYI GUI HIV IBM ICU ID IDE IEEE IMDB IMF IMO IOU IP IPA IPO IQ IRA IRS \
    ISBN ISO ISP MIT NAACP NCAA NYC NYPD NYSE NYU OCD OECD OEM OS PHD REM ROI SEC SEO SLA SOS SUV UAE UCLA UFO UI UK \
    UN UPS URI URL USA USB USD USDA USPS USSR UTC UTF UUID UX VIP YMCA";
/// Words in a run of capitals, and initialisms anywhere else.
const EITHER: &str = "US IT AM AD LED";
/// Short words are listed, because their look does not tell them from initialisms.
const SHORT_WORDS: &str = "ACT ADD AGE AGO AH AID AIM AIR APP ARM ART ASK ATE BAD BAG BAN BAR BED BET BIG BIT BOX \
    BOY BUG BUS BUY BYE CAR CAT CRY CUP CUT DAD DAY DIE DOG DRY DUE EAR EAT EGG END EYE FAR FAT FEE FEW FIT FIX FLY \
    FUN GAS GET GO GOD GOT GUN GUY HA HAT HEY HI HIM HIT HMM HMMM HOT ICE ILL INK INN JOB JOY KEY KID LAW LAY LEG LIE LOG LOT \
    LOW MAD MAN MAP MAX MAY MEN MET MIX MOM NEW ODD OH OIL OLD ONE OWN PAY PEN PIN PSST PUT RAM RAN RAW RED RUN SAD \
    SAW SAY SEA SEE SET SHH SHHH SIR SIT SIX SKY SON SUN TAX TEA TEN TIP TOP TRY TWO UGH USE WAR WAY WET WIN WON \
    WOW ZIP";
/// Every reader knows these, and would be misled by either spelling.
const AS_WRITTEN: &str = "OK JSON JPEG MPEG";
const ONSETS: &str = "BL BR CH CHR CL CR DR DW FL FR GH GL GN GR KH KL KN KR PH PHR PL PR PS RH SC SCH SCR SH SHR SK \
    SL SM SN SP SPH SPL SPR SQ ST STR SW TH THR TR TW WH WR";
const CODAS: &str = "RCH NCH TCH BS BT CH CK CT DS FF FT GG GH GN GS HN KS LB LD LF LK LL LM LP LS LT MB MN MP MS NC ND NG NK NS \
    NT NX PH PS PT RB RC RD RF RK RL RM RN RP RR RS RT SC SH SK SM SP SS ST TH TS TT TZ WD WK WL WN WS XT ZZ";
/// A letter after one of these is no initial.
const LETTERED: &str = "plan vitamin option grade type class group section appendix exhibit gate part model";
/// How many words to each side show whether the text is in capitals.
const REACH: usize = 3;

/// eSpeak reads a lone `A` as the article, but as a letter when dots join it to others.
pub(super) fn spelled(letters: &str) -> String {
    let letters: Vec<_> = letters.to_uppercase().chars().map(String::from).collect();
    letters.join(if letters.iter().any(|letter| letter == "A") { "." } else { " " })
}

/// `U.S.` loses the full stop at which a reader would pause.
pub(super) fn dotted(first: Token) -> Option<Reading> {
    let is_letter = |token: &Token| token.is_capitals() && token.width() == 1;
    let letters =
        successors(Some(first).filter(is_letter), |letter| letter.then(".")?.joined().filter(is_letter));
    let letters: Vec<_> = letters.collect();
    let [_, .., last] = letters[..] else { return None };
    Some(
        first.say_through(
            with_own_stop(last),
            spelled(&letters.into_iter().map(Token::text).collect::<String>()),
        ),
    )
}

/// The `J.` of `J. Smith` loses its full stop too.
pub(super) fn initial(letter: Token) -> Option<Reading> {
    let is_initial = |token: Token| token.is_capitals() && token.width() == 1 && token.then(".").is_some();
    let (prev, next) = (letter.prev(), letter.next().next());
    if !is_initial(letter) || letter.touches_prev() && !prev.is("( \" “") || prev.is_in_any_case(LETTERED) {
        return None;
    }
    // These also end sentences and start the items of a list.
    let is_doubtful = letter.is("I") && !is_name(prev) || letter.is("A B C D") && prev.is_edge();
    let is_in_name = is_name(prev) || prev.is(". , by and with to from") || prev.is_edge();
    let said = if letter.is("A") { "A-" } else { letter.text() };
    (is_initial(next) || is_name(next) && is_in_name && !is_doubtful)
        .then(|| letter.say_through(letter.next(), said))
}

pub(super) fn capitals(word: Token) -> Option<Reading> {
    let text = word.text();
    let is_capitals = |stem: &&str| stem.len() > 1 && stem.bytes().all(|c| c.is_ascii_uppercase());
    if let Some(stem) = text.strip_suffix('s').filter(is_capitals) {
        let is_spelled = is_listed(INITIALISMS, stem) || is_listed(EITHER, stem) || !is_pronounceable(stem);
        return Some(word.say(if is_spelled { format!("{}'s", spelled(stem)) } else { text.to_lowercase() }));
    }
    if !word.is_capitals() || word.is(AS_WRITTEN) {
        return None;
    }
    let is_in_code = word.is_attached() || word.runs_on();
    let ending = word.then("'").and_then(Token::then_word).filter(|ending| ending.is_capitals());
    let said = if text.chars().count() == 1 {
        match text {
            // A hyphen also makes eSpeak read the letter.
            "A" if word.runs_on() => return Some(word.say("A-")),
            "A" if (is_in_code || word.prev().is("&")) && word.next().is_word() => {
                return Some(word.say("A-"));
            }
            "A" if is_letter_a(word) && word.next().is_word() => return Some(word.say("A-")),
            "A" if word.next().is_capitals() && is_function_word(word.prev()) => "a".to_owned(),
            _ => text.to_owned(),
        }
    } else if is_initialism(word, is_in_code) && ending.is_none_or(|ending| ending.is("S") && !word.is("IT"))
    {
        spelled(text)
    } else if text.len() > 3 || is_short_word(word) || ending.is_some() || is_among_capitals(word) {
        text.to_lowercase()
    } else {
        return None;
    };
    Some(match ending {
        Some(ending) => word.say_through(ending, format!("{said}'{}", ending.text().to_lowercase())),
        None if said == text => return None,
        None => word.say(said),
    })
}

/// Beside another lone letter, or within a sentence that is not in capitals, `A` is no article.
fn is_letter_a(a: Token) -> bool {
    let is_letter =
        |token: Token| token.is_capitals() && token.width() == 1 && !token.is("I") && !token.touches_next();
    let (prev, next) = (a.prev(), a.next());
    // A title may follow a word, as in `I read A Tale of Two Cities`.
    is_letter(next)
        || is_letter(prev)
        || prev.is_word() && !prev.is_capitals() && is_function_word(next) && next.is_lowercase()
}

fn is_short_word(word: Token) -> bool {
    is_function_word(word) || word.is(SHORT_WORDS)
}

fn is_initialism(word: Token, is_in_code: bool) -> bool {
    let follows_article = word.prev().is_in_any_case("the");
    match word.text() {
        text if !text.is_ascii() => false,
        text if is_in_code && text.len() <= 3 => true,
        _ if is_half_of_name(word) || is_state(word) => true,
        "WHO" => word.prev().is("the The"),
        "US" | "IT" | "LED" if follows_article => true,
        "AM" => follows_article || word.next().is("radio or and /"),
        _ if word.is(EITHER) => !is_among_capitals(word),
        _ if word.is(INITIALISMS) => true,
        _ if is_short_word(word) => false,
        text => text.len() == 2 || !is_pronounceable(text),
    }
}

/// As in `AT&T`.
fn is_half_of_name(word: Token) -> bool {
    word.width() == 2 && word.then("&").and_then(Token::then_word).is_some_and(|other| other.width() == 1)
}

/// As in `Portland, OR`.
fn is_state(word: Token) -> bool {
    let (town, next) = (word.prev().prev(), word.next());
    let follows_town = word.prev().is(",") && is_name(town) && !town.is_capitals();
    let ends_address =
        next.is_digits() && next.width() == 5 || !next.is_alphanumeric() && !town.prev().is_edge();
    word.is("HI IN ME OH OR") && follows_town && ends_address
}

/// Whether a word beside it is in capitals for emphasis.
fn is_among_capitals(word: Token) -> bool {
    let is_loud = |other: Token| {
        let is_plain = is_short_word(other) || other.width() > 2 && is_pronounceable(other.text());
        other.width() > 1 && is_plain && !other.is(INITIALISMS) && !other.is(EITHER)
    };
    [Token::prev, Token::next].into_iter().any(|step| {
        let others = successors(Some(step(word)), |&other| Some(step(other))).take(2 * REACH);
        others
            .filter(|other| other.is_word())
            .take(REACH)
            .take_while(|other| other.is_capitals())
            .any(is_loud)
    })
}

/// Whether an English word could start and end like these capitals.
fn is_pronounceable(letters: &str) -> bool {
    let is_vowel = |c: char| "AEIOUY".contains(c) || !c.is_ascii();
    let (Some((onset, _)), Some((_, coda))) = (letters.split_once(is_vowel), letters.rsplit_once(is_vowel))
    else {
        return false;
    };
    let is_long = letters.len() > 5;
    let starts_well = onset.len() < 2 || is_listed(ONSETS, onset);
    let ends_well = coda.len() < 2 || is_listed(CODAS, coda) || letters.len() > 4;
    is_long || starts_well && (ends_well || coda.strip_suffix('S').is_some_and(|coda| is_listed(CODAS, coda)))
}
