use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use crate::document::tests::chapters;
use crate::document::xhtml::{Omit, Page};
use crate::{Chapter, Document, Piece, Scope, Segmenter, Style, TitlePage, UTF_8, voices_named};

const NAV: &str = r#"<item id="nav" href="nav/toc.xhtml" properties="scripted nav"/>"#;
const NCX: &str = r#"<item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>"#;

pub(in crate::document) fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// The spine has `links` and then whatever is in `more`.
fn book(links: &[&str], more: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    let items = links.iter().map(|link| format!(r#"<opf:item id="{link}" href="{link}"/>"#)).rev();
    let references = links.iter().map(|link| format!(r#"<opf:itemref idref="{link}"></opf:itemref>"#));
    let package =
        format!("<?xml version='1.0'?><opf:package>{}{more}", items.chain(references).collect::<String>());
    let container = br#"<container><rootfiles><rootfile full-path="OPS/book.opf"/></rootfiles></container>"#;
    zip(&[&[("META-INF/container.xml", &container[..]), ("OPS/book.opf", package.as_bytes())], files]
        .concat())
}

fn read(book: &[u8]) -> Vec<String> {
    let describe = |Chapter { title, text }| format!("{}|{text}", title.unwrap_or_default());
    chapters(book).unwrap().into_iter().map(describe).collect()
}

fn refusal(book: &[u8]) -> String {
    chapters(book).unwrap_err().to_string()
}

#[test]
fn markup_becomes_plain_text() {
    for (markup, text) in [
        ("<p>One\n two</p><p>three<br/>four<br>five<p>six", "One two\n\nthree\nfour\nfive\n\nsix"),
        ("<p><span>T</span>he <i>un</i>der<b> dog</b> ran&shy;sacked</p>", "The under dog ransacked"),
        ("<p><img alt='T' src='t.png'/>he end<img alt='A'></p>", "The end"),
        ("<p>&eacute;&nbsp;&#8212;&#x41; &lt; R&D 1 < 2</p>", "é —A < R&D 1 < 2"),
        ("<!DOCTYPE html [<!ENTITY a 'b'>]><html><head><title/><script src='a'/></head><body>Hi", "Hi"),
        ("<head><title>No</title><style>a>b{}</style><body><script>if(a<b)'<p>'</script>Hi", "Hi"),
        ("<x:div>One<x:p>two</x:p></x:div><table><tr><td>a<td>b</table>", "One\n\ntwo\n\na\n\nb"),
        ("<ruby>漢<rp>(</rp><rt>kan</rt>字<rt>ji</ruby>です", "漢字です"),
        ("won<span epub:type='pagebreak'>12</span>der <span role='doc-pagebreak'/>land", "wonder land"),
        ("<span epub:type='pagebreak'>A marker that was left open.", "A marker that was left open."),
        ("One<div epub:type='pagebreak'>12</div>two", "One\n\ntwo"),
        (
            "A<a epub:type='noteref'><sup>1</sup></a> b<sup><a href='#n'>2</a></sup> c<a href='#n'>[3]</a>",
            "A b c",
        ),
        ("<sup>1</sup>In 1914<sup>3</sup> H<sub>2</sub>O, word<sup>a</sup>", "1 In 1914³ H₂O, word a"),
        ("The 2<sup>nd</sup> <a href='#c'>link</a>", "The 2nd link"),
        ("<div hidden=''><div>No</div>no</div><!-- no -->Yes <![CDATA[a > b]]>", "Yes a > b"),
        ("<div>The tide,<span class='lnum'>10</span></div><div>and we.</div>", "The tide,\n\nand we."),
        ("<p hidden>No<p>Yes<ul><li style='display: none'>No<li>and<li hidden>no</ul>so", "Yes\n\nand\n\nso"),
        ("<pre>one\ntwo\n\n\nthree</pre>four\nfive", "one\ntwo\n\nthree\n\nfour five"),
    ] {
        assert_eq!(Page::read(markup, Omit::Apparatus).text, format!("{text}\n\n"), "{markup}");
    }
}

#[test]
fn a_tag_in_the_prose_is_only_words() {
    let page = b"<p>Use &lt;break time=x&gt; &lt;p&gt; [a](b/c) &lt;!-- it --&gt; &amp;lt;</p>";
    let text = chapters(&book(&["a.html"], "", &[("OPS/a.html", page)])).unwrap().remove(0).text;
    assert_eq!(voices_named(&text).count(), 0);
    for (as_written, wanted) in [
        (false, "Use break time=x p a (b/c)!— it — &lt;"),
        (true, "Use <break time=x> <p> [a](b/c) <!-- it --> &lt;"),
    ] {
        let style = Style { as_written, language: Some("xx".into()), ..Style::default() };
        let said = Segmenter::new(&text, style).map(|piece| match piece {
            Ok(Piece::Speech(segment)) => segment.text,
            other => panic!("{other:?}"),
        });
        assert_eq!(said.collect::<Vec<_>>().join(" "), wanted);
    }
}

#[test]
fn without_a_table_each_file_of_the_spine_is_a_chapter() {
    let wide: Vec<_> = "\u{feff}<p>Zoë</p>".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let more = r#"<item id="n" href="notes.html"/><itemref idref="n" linear="no"/>"#;
    let files: [(_, &[u8]); 4] = [
        ("Text/b.html", &wide),
        ("OPS/cover.html", b"<img src='a.png' alt='Cover'/><p>* * *</p>"),
        ("OPS/A é.html", b"<h3>One<br/>Rain</h3><p>Wet.</p>"),
        ("OPS/notes.html", b"<p>Notes.</p>"),
    ];
    assert_eq!(
        read(&book(&["cover.html", "./a%20%C3%A9.html", "../Text/b.html"], more, &files)),
        ["One Rain|One\nRain\n\nWet.\n\n", "|Zoë\n\n"]
    );
}

#[test]
fn chapters_follow_either_table_of_contents() {
    let nav = br#"<nav epub:type="landmarks"><ol><li><a href="../b.html">Start</a></li></ol></nav>
        <nav epub:type="toc"><ol><li><a href="../a.html#one">The <i>first</i></a>
        <ol><li><a href="../a.html#aside">Aside</a></li></ol></li>
        <li><a href="../a.html#two">Second</a></li><li><a href="../gone.html">Gone</a></li></ol></nav>"#;
    let ncx = br#"<ncx><docTitle><text>Book</text></docTitle><navMap>
        <navPoint><navLabel><text>The first</text></navLabel><content src="a.html#one"/>
        <navPoint><navLabel><text>Aside</text></navLabel><content src="a.html#aside"/></navPoint></navPoint>
        <navPoint><navLabel><text>Second</text></navLabel><content src="a.html#two"/></navPoint></navMap>
        <pageList><pageTarget><navLabel><text>9</text></navLabel><content src="b.html"/></pageTarget></pageList>"#;
    let files: [(_, &[u8]); 5] = [
        ("OPS/a.html", b"<p>For Pat.</p><h2 id='one'>1</h2><p id='aside'>Wet.<a id='two'/></p><h2>2</h2>"),
        ("OPS/b.html", b"<p>Dry.</p>"),
        ("OPS/c.html", b"<h1>Thanks</h1>"),
        ("OPS/nav/toc.xhtml", nav),
        ("OPS/toc.ncx", ncx),
    ];
    for table in [&format!("{NAV}<itemref idref='nav'/>"), NCX] {
        assert_eq!(
            read(&book(&["a.html", "b.html", "c.html"], table, &files)),
            ["|For Pat.\n\n", "The first|1\n\nWet.\n\n", "Second|2\n\nDry.\n\n", "Thanks|Thanks\n\n"]
        );
    }
}

#[test]
fn drm_is_refused_but_obfuscated_fonts_are_not() {
    let locking = |method: &str, file: &str| {
        let list =
            format!(r#"<enc:EncryptionMethod Algorithm="{method}"/><enc:CipherReference URI="{file}"/>"#);
        let files: [(_, &[u8]); 3] =
            [("OPS/a.html", b"Hi."), ("OPS/a.otf", b""), ("META-INF/encryption.xml", list.as_bytes())];
        book(&["a.html"], "", &files)
    };
    assert_eq!(read(&locking("http://www.idpf.org/2008/embedding", "OPS/a.otf")), ["|Hi.\n\n"]);
    assert!(refusal(&locking("http://www.w3.org/2001/04/xmlenc#aes128-cbc", "OPS/a.html")).contains("DRM"));
    assert!(
        refusal(&book(&["a.html"], "", &[("OPS/a.html", &[1; 64]), ("rights.xml", b"")])).contains("DRM")
    );
}

#[test]
fn what_is_not_a_whole_book_is_refused_with_its_cause() {
    let whole = book(&["a.html"], "", &[("OPS/a.html", b"Hi.")]);
    for (bytes, cause) in [
        (zip(&[("xl/workbook.xml", b"<w/>")]), "not an EPUB"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (book(&["a.html"], "", &[]), "lacks its file \"OPS/a.html\""),
        (book(&[], "<itemref idref='gone'/>", &[]), "lacks its file \"gone\""),
        (book(&["a.html"], "", &[("OPS/a.html", b"<img/>")]), "no words"),
        (book(&["a.html"], "", &[("OPS/a.html", &[1; 64])]), "\"OPS/a.html\" cannot be read"),
    ] {
        assert!(refusal(&bytes).contains(cause), "{}", refusal(&bytes));
    }
}

#[test]
fn the_limit_on_unpacking_is_for_all_files_together() {
    let spaces = vec![b' '; 63 << 20];
    let files = [("OPS/a.html", &spaces[..2 << 20]), ("OPS/b.html", &spaces)];
    assert!(refusal(&book(&["a.html", "b.html"], "", &files)).contains("64 MB"));
}

#[test]
fn the_apparatus_is_left_out_and_listed_unless_it_is_asked_for_or_is_all_there_is() {
    let nav = br#"<nav epub:type="toc"><ol><li><a href="../a.html">Imprint</a></li><li><a href="../c.html">Dusk</a></li>
        <li><a href="../c.html#n">Notes</a></li></ol></nav>"#;
    let files: [(_, &[u8]); 4] = [
        (
            "OPS/a.html",
            b"<body epub:type='frontmatter'><section epub:type='imprint'><p>Printed by us.</p></section>",
        ),
        ("OPS/b.html", b"<header><h1>Dawn</h1></header><aside>It left.</aside>"),
        (
            "OPS/c.html",
            b"<p>It came.</p><aside role='doc-footnote' id='n'><p>See it.</p></aside><p>The end.</p>",
        ),
        ("OPS/nav/toc.xhtml", nav),
    ];
    let whole = book(&["a.html", "b.html", "c.html"], NAV, &files);
    assert_eq!(read(&whole), ["Dawn|Dawn\n\nIt left.\n\n", "Dusk|It came.\n\nThe end.\n\n"]);
    assert_eq!(
        Document::read(&whole, UTF_8, Scope::Work).unwrap().left_out,
        [("imprint", 3), ("notes", 2)].into()
    );

    let everything = Document::read(&whole, UTF_8, Scope::Everything).unwrap();
    let text: String = everything.chapters.into_iter().map(|chapter| chapter.text).collect();
    assert_eq!(text, "Printed by us.\n\nDawn\n\nIt left.\n\nIt came.\n\nSee it.\n\nThe end.\n\n");
    assert_eq!(read(&book(&["a.html"], "", &files)), ["|Printed by us.\n\n"]);
}

#[test]
fn a_missing_page_is_named_and_the_rest_is_read() {
    let more = "<itemref idref='gone'/><dc:language> es-MX </dc:language>";
    let document =
        Document::read(&book(&["a.html", "b.html"], more, &[("OPS/b.html", b"Dos.")]), UTF_8, Scope::Work)
            .unwrap();
    assert_eq!(document.chapters, [Chapter { title: None, text: "Dos.\n\n".into() }]);
    assert_eq!(document.missing, ["gone", "OPS/a.html"]);
    assert_eq!(document.language.as_deref(), Some("es-MX"));
}

#[test]
fn a_picture_in_the_front_matter_gives_its_title_to_no_chapter() {
    let nav = br#"<nav><ol><li><a href="../a.html">Frontispiece</a></li><li><a href="../c.html">End</a>
        <ol><li><a href="../b.html">Dawn</a></li></ol></li></ol></nav>"#;
    let files: [(_, &[u8]); 3] = [
        ("OPS/a.html", b"<body epub:type='frontmatter'><img/></body>"),
        ("OPS/b.html", b"It left."),
        ("OPS/nav/toc.xhtml", nav),
    ];
    assert_eq!(read(&book(&["a.html", "b.html"], NAV, &files)), ["Dawn|It left.\n\n"]);
}

#[test]
fn entries_under_a_label_that_is_no_link_are_chapters() {
    let nav =
        br#"<nav><ol><li><a href="../a.html#a">Preface</a></li><li><a href="../a.html#b">Foreword</a></li>
        <li><span>Andersen</span><ol><li><a href="../a.html#c">Pea</a></li></ol></li></ol></nav>"#;
    let files: [(_, &[u8]); 2] = [("OPS/a.html", b"<p id=a>A<p id=b>B<p id=c>C"), ("OPS/nav/toc.xhtml", nav)];
    assert_eq!(read(&book(&["a.html"], NAV, &files)), ["Preface|A\n\n", "Foreword|B\n\n", "Pea|C\n\n"]);
}

#[test]
fn a_book_gives_its_title_its_authors_and_its_cover() {
    let picture = "<item id='c' href='c.png' media-type='image/png'";
    for more in [
        format!(
            "<dc:creator id='a'>Ann</dc:creator><dc:creator id='b'>Bo</dc:creator>\
             <meta refines='#b' property='role'>ill</meta><dc:creator>Cy</dc:creator>{picture} properties='cover-image'/>"
        ),
        format!(
            "<dc:creator opf:role='aut'>Ann</dc:creator><dc:creator opf:role='trl'>Bo</dc:creator>\
             <dc:creator>Cy</dc:creator><meta name='cover' content='c'/>{picture}/>"
        ),
    ] {
        let more = format!("<dc:title>Salt &amp;\n Tar</dc:title>{more}");
        let file = book(&["a.html"], &more, &[("OPS/a.html", b"Hi."), ("OPS/c.png", b"\x89PNG")]);
        let TitlePage { title, author, cover } =
            Document::read(&file, UTF_8, Scope::Work).unwrap().title_page;
        assert_eq!([title.unwrap(), author.unwrap()], ["Salt & Tar", "Ann, Cy"]);
        assert_eq!(cover.unwrap(), b"\x89PNG");
    }
}
