//! A web page: its article, divided at its headings.

use super::xhtml::markup::{elements, field};
use super::xhtml::{MENUS, Omit, Page};
use super::{Document, Scope, TitlePage, count_words, divide_prose};

/// How far into a file its root may be, after a declaration and a browser's comment.
const MOST_PROLOG_BYTES: usize = 2048;

/// Markdown may hold HTML too, but has no root element.
pub(super) fn is_page(text: &str) -> bool {
    let start = text.trim_start();
    let start = &start[..start.floor_char_boundary(MOST_PROLOG_BYTES)];
    let has_root =
        || elements(start).next().is_some_and(|root| ["html", "head", "body"].contains(&&*root.name));
    start.starts_with('<') && (start.to_ascii_lowercase().starts_with("<!doctype html") || has_root())
}

pub(super) fn read(markup: &str, scope: Scope) -> Document {
    let page = Page::read(markup, if scope == Scope::Work { Omit::ApparatusAndMenus } else { Omit::Nothing });
    let Page { text, headings, article, mut left_out, .. } = page;
    // A page of a teaser and a text that is not marked, is read whole.
    let article = article.filter(|article| scope == Scope::Work && 2 * article.len() > text.len());
    let mut article = article.unwrap_or(0..text.len());
    // The headline and its lead may stand before it.
    let headlines = headings.iter().filter(|(level, _)| *level == 1).map(|(_, place)| place.start);
    if let Some(headline) = headlines.take_while(|&start| start < article.end).last() {
        article.start = article.start.min(headline);
    }
    *left_out.entry(MENUS).or_default() +=
        count_words(&text[..article.start]) + count_words(&text[article.end..]);
    let within = headings.into_iter().filter(|(_, place)| article.contains(&place.start));
    let headings: Vec<_> = within
        .map(|(level, place)| (level, place.start - article.start..place.end - article.start))
        .collect();
    let root = elements(markup).next();
    let head = elements(markup).take_while(|element| element.name != "body");
    let credits = head.filter(|element| element.name == "meta" && element.has("name", "author"));
    let authors: Vec<_> = credits.filter_map(|meta| Some(meta.attribute("content")?.to_owned())).collect();
    Document {
        title_page: TitlePage::new(&field(markup, "title").unwrap_or_default(), &authors),
        chapters: divide_prose(&text[article], &headings),
        language: root.and_then(|root| Some(root.attribute("lang")?.to_owned())),
        left_out,
        ..Document::default()
    }
}

#[cfg(test)]
mod tests {
    use crate::{Document, Scope, UTF_8};

    fn read(page: &str, scope: Scope) -> Vec<String> {
        let chapters = Document::read(page.as_bytes(), UTF_8, scope).unwrap().chapters.into_iter();
        let describe = |chapter: crate::Chapter| {
            format!("{}|{}", chapter.title.unwrap_or_default(), chapter.text.trim().replace("\n\n", " / "))
        };
        chapters.map(describe).collect()
    }

    #[test]
    fn only_the_article_is_read_and_its_headings_give_chapters() {
        let page = "<!DOCTYPE html><HTML lang=fr><title>Post</title><header>Harbour Post</header><nav><a href=/>Home</a></nav>\
            <div hidden>Accept cookies</div><main><article><header><h2>Dawn</h2></header>\
            <p>The ferry left&nbsp;at six.<sup><a href='#n'>[1]</a></sup><button>Share</button><h2>Dusk</h2>\
            <p>It came back &mdash; late.</article></main><div>Buy now</div><footer>&copy; Post</footer>";
        assert_eq!(
            read(page, Scope::Work),
            ["Dawn|Dawn / The ferry left at six.", "Dusk|Dusk / It came back — late."]
        );
        let document = Document::read(page.as_bytes(), UTF_8, Scope::Work).unwrap();
        assert_eq!(
            (document.language.as_deref(), document.left_out),
            (Some("fr"), [("menus and margins", 7)].into())
        );
        assert!(read(page, Scope::Everything).concat().ends_with("Buy now / © Post"));
    }

    #[test]
    fn no_word_of_the_body_is_taken_for_a_menu_or_joined_to_another() {
        for (body, wanted) in [
            (
                "<h1>Post</h1><p>It left.</p><article>I took that ferry very often.</article>",
                "Post|Post / It left. / I took that ferry very often.",
            ),
            (
                "<article>The longer story.</article><article>Another.</article>",
                "|The longer story. / Another.",
            ),
            ("<section><header><h2><div>Dawn</div></h2></header>It left.</section>", "Dawn|Dawn / It left."),
            ("<h2><button>How?</button></h2>By card.", "How?|How? / By card."),
            ("<p>Blog.<div class='wide sidebar'><h1>Dawn</h1>It left.</div>", "|Blog. / Dawn / It left."),
            (
                "<section id='menu'>Soup.</section><section hidden='until-found'>Old.</section>",
                "|Soup. / Old.",
            ),
            ("One<aside>ad</aside>two <embed hidden>three<legend>four</legend>", "|One two three / four"),
            ("<table><tr hidden><td>No<tr><td>Yes</table><dl><dt hidden>no<dd>too</dl>", "|Yes / too"),
            ("First.<iframe srcdoc='<html>Hi'></iframe>", "|First."),
        ] {
            assert_eq!(read(&format!("<!doctype html>{body}"), Scope::Work), [wanted]);
        }
    }

    #[test]
    fn a_page_is_known_by_its_root_and_a_teaser_does_not_stand_for_it() {
        for start in [
            "<?xml version='1.0'?>\n<html>",
            "\u{feff}<!-- saved from a site -->\r\n<html>",
            "<!doctype HTML>",
        ] {
            let page =
                format!("{start}<div class='menu'>Home</div><p>The whole story.</p><article>More.</article>");
            assert_eq!(read(&page, Scope::Work), ["|The whole story. / More."], "{start}");
        }
        assert_eq!(
            read("<p align=center>Hi</p>\n\n**Bold**", Scope::Work),
            ["|<p align=center>Hi</p> / **Bold**"]
        );
    }
}
