//! What becomes of a character that is not markup.

use unicode_properties::{GeneralCategory, UnicodeEmoji, UnicodeGeneralCategory};

pub(super) enum Kind {
    Plain,
    /// A ligature, or a wide or decorated form of a plain character.
    Variant,
    Space,
    /// It takes no room, so the letters on either side are one word.
    Invisible,
    /// An emoji or an ornament.
    Picture,
}

pub(super) fn kind(c: char, previous: char) -> Kind {
    match c {
        '!'..='~' => Kind::Plain,
        _ if c.is_whitespace() => Kind::Space,
        // Persian and the Indic scripts spell with the joiners.
        '\u{200c}' | '\u{200d}' if ('\u{600}'..='\u{dff}').contains(&previous) => Kind::Plain,
        '\u{34f}' | '\u{20e3}' | '\u{fe00}'..='\u{fe0f}' | '\u{fffc}' | '\u{fffd}' => Kind::Invisible,
        '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{e0100}'..='\u{e01ef}' => Kind::Invisible,
        '\u{fb00}'..='\u{fb06}' | '\u{1d400}'..='\u{1d7ff}' | '①'..='⑳' => Kind::Variant,
        '０'..='９' | 'Ａ'..='Ｚ' | 'ａ'..='ｚ' | '＄' | '％' | '＆' | '＠' | '￡' | '￥' => {
            Kind::Variant
        }
        '‼' | '⁉' | '℃' | '℉' | '\u{3371}'..='\u{33df}' => Kind::Variant,
        '°' | '©' | '№' => Kind::Plain,
        _ if c.is_emoji_char() => Kind::Picture,
        _ => match c.general_category() {
            GeneralCategory::Control | GeneralCategory::Format => Kind::Invisible,
            GeneralCategory::OtherSymbol | GeneralCategory::PrivateUse => Kind::Picture,
            // Emoji newer than the tables.
            GeneralCategory::Unassigned if ('\u{1f000}'..='\u{1ffff}').contains(&c) => Kind::Picture,
            _ => Kind::Plain,
        },
    }
}

pub(super) fn is_line_end(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() && !is_line_end(c)
}
