//! The table of each language.

mod french;
mod german;
mod italian;
mod portuguese;
mod spanish;

use super::Locale;

pub(super) const ALL: [&Locale; 5] =
    [&german::GERMAN, &spanish::SPANISH, &french::FRENCH, &italian::ITALIAN, &portuguese::PORTUGUESE];
