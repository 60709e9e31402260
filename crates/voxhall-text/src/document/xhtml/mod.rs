//! The pages of books and of the web, as plain text.

mod apparatus;
pub(super) mod markup;
mod page;
mod silence;

pub(super) use apparatus::{CONTENTS, MENUS, NOTES, Omit};
pub(super) use page::Page;
