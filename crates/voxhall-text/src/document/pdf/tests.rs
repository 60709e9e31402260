use crate::{Document, Scope, UTF_8};

/// It has no table of its objects, which the parser does without.
fn pdf(pages: &[String], catalog: &str, trailer: &str) -> Vec<u8> {
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 10 + 2 * page)).collect();
    let mut file = format!(
        "%PDF-1.4\n1 0 obj <</Type/Catalog/Pages 2 0 R {catalog}>> endobj\n\
         2 0 obj <</Type/Pages/Kids[{kids}]/Count {}/MediaBox[0 0 400 600]\
         /Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Courier/Encoding/WinAnsiEncoding>>>>>>>> endobj\n\
         3 0 obj <</Title(The Ferry\\220s Day)/Author<FEFF005A006F00EB>>> endobj\n",
        pages.len()
    );
    for (id, drawing) in (10..).step_by(2).zip(pages) {
        file += &format!(
            "{id} 0 obj <</Type/Page/Parent 2 0 R/Contents {0} 0 R>> endobj\n\
             {0} 0 obj <</Length {1}>> stream\n{drawing}\nendstream endobj\n",
            id + 1,
            drawing.len()
        );
    }
    format!("{file}trailer <</Root 1 0 R/Info 3 0 R {trailer}>>\n%%EOF\n").into_bytes()
}

/// Lines of a size, downwards from a point.
fn set(size: u32, left: u32, height: u32, lines: &str) -> String {
    let shown: String = lines.split('|').map(|line| format!("({line}) Tj T* ")).collect();
    format!("BT /F {size} Tf {} TL {left} {height} Td {shown}ET\n", size * 6 / 5)
}

fn read(file: &[u8]) -> Result<Document, String> {
    Document::read(file, UTF_8, Scope::Work).map_err(|error| error.to_string())
}

fn chapters(document: &Document) -> Vec<String> {
    let describe = |chapter: &crate::Chapter| {
        format!(
            "{}|{}",
            chapter.title.as_deref().unwrap_or_default(),
            chapter.text.trim().replace("\n\n", " / ")
        )
    };
    document.chapters.iter().map(describe).collect()
}

const PICTURE: &str = "400 0 0 600 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID a EI";

#[test]
fn a_book_is_read_without_its_furniture_and_with_its_words_whole() {
    let furniture = |number, head| set(9, 50, 570, head) + &set(9, 200, 30, &format!("- {number} -"));
    let pages = [
        furniture(1, "THE FERRY")
            + &set(18, 50, 520, "Dawn")
            + &set(
                10,
                50,
                490,
                "The steam-ship left the har-|bour at six, on a well-|known course.\\271|  It was a cold and win-",
            )
            + &set(8, 50, 100, "1 So the log says."),
        furniture(2, "DAWN")
            + &set(10, 50, 520, "try day for a steam-|ship.")
            + "BT /F 40 Tf .7 .7 -.7 .7 99 99 Tm (DRAFT) Tj ET",
        furniture(3, "THE FERRY")
            + &set(18, 50, 520, "Dusk")
            + &set(10, 50, 490, "It came back in|the dark, with")
            + &set(10, 220, 490, "no lamp lit."),
    ];
    let file = pdf(&pages, "/Lang(en-GB)", "");
    let document = read(&file).unwrap();
    assert_eq!(
        chapters(&document),
        [
            "Dawn|Dawn / The steam-ship left the harbour at six, on a well-known course.¹ / It was a cold and wintry day for a steam-ship.",
            "Dusk|Dusk / It came back in the dark, with no lamp lit."
        ]
    );
    let left_out = [("notes", 5), ("running heads and page numbers", 8), ("watermarks and sideways text", 1)];
    assert_eq!(document.left_out, left_out.into());
    let names = [document.title_page.title, document.title_page.author, document.language];
    assert_eq!(names.map(Option::unwrap), ["The Ferry’s Day", "Zoë", "en-GB"]);
    let everything = chapters(&Document::read(&file, UTF_8, Scope::Everything).unwrap()).concat();
    assert!(everything.contains("So the log says") && everything.contains("THE FERRY"));
}

#[test]
fn glyphs_make_the_words_that_a_reader_sees() {
    for (drawing, wanted) in [
        ("[(Ke) 40 (rned) -300 (words)] TJ", "Kerned words"),
        ("2 Tc (SPACED OUT) Tj", "SPACED OUT"),
        ("2 Tr (Bold) Tj 0.3 0 Td (Bold) Tj", "Bold"),
        ("[(Zo\\250) 600 (e)] TJ", "Zoë"),
        ("(It is 10) Tj /F 7 Tf 4 Ts (6) Tj", "It is 10⁶"),
        ("(Seen) Tj 900 0 Td (unseen) Tj", "Seen"),
        ("/Span <</ActualText(fi)>> BDC (#) Tj EMC (sh) Tj", "fish"),
        ("/F 30 Tf (O) Tj /F 10 Tf 20 24 Td (nce upon a time.) Tj", "Once upon a time."),
        ("0 1 -1 0 99 99 Tm (A turned page.) Tj", "A turned page."),
    ] {
        let document = read(&pdf(&[format!("BT /F 10 Tf 50 300 Td {drawing} ET")], "", "")).unwrap();
        assert_eq!(chapters(&document), [format!("|{wanted}")]);
    }
}

#[test]
fn headings_in_the_bodys_type_are_found_by_label_or_bookmark_and_are_no_running_heads() {
    let page = |heading, text| set(10, 50, 560, heading) + &set(10, 50, 520, text);
    let pages = [page("Chapter 1", "It left."), page("Chapter 2", "It came.")];
    assert_eq!(
        chapters(&read(&pdf(&pages, "", "")).unwrap()),
        ["Chapter 1|Chapter 1 / It left.", "Chapter 2|Chapter 2 / It came."]
    );

    let pages = [page("Dawn", "It left."), page("Dusk", "It came.")];
    let file = pdf(&pages, "/Outlines<</First<</Title(1 Dawn)/Next<</Title(2 Dusk)>>>>>>", "");
    assert_eq!(chapters(&read(&file).unwrap()), ["Dawn|Dawn / It left.", "Dusk|Dusk / It came."]);
}

#[test]
fn what_cannot_be_read_is_refused_by_name_and_one_such_page_is_named() {
    let page = [set(10, 50, 300, "It left.")];
    let whole = pdf(&page, "", "");
    let lock = format!("/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({0})/U({0})>>/ID[(a)(a)]", "x".repeat(32));
    for (file, cause) in [
        (pdf(&[PICTURE.to_owned()], "", ""), "is a scan"),
        (pdf(&[set(9, 200, 30, "1") + PICTURE], "", ""), "is a scan"),
        (pdf(&page, "", &lock), "encrypted"),
        (whole[..whole.len() - 30].to_vec(), "cut short"),
        (b"%PDF-1.7\nnothing\n%%EOF".to_vec(), "damaged"),
        (
            pdf(
                &["BT /F 10 Tf 50 300 Td /Span <</ActualText<FEFF05D005D1>>> BDC (a) Tj EMC ET".into()],
                "",
                "",
            ),
            "right to left",
        ),
        (
            pdf(&["BT /F 10 Tf 50 300 Td /Span <</ActualText<FEFFE001>>> BDC (a) Tj EMC ET".into()], "", ""),
            "which letters",
        ),
    ] {
        let refusal = read(&file).unwrap_err();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    assert_eq!(read(&pdf(&[PICTURE.to_owned(), page[0].clone()], "", "")).unwrap().missing, ["page 1"]);
}

#[test]
fn the_bodys_own_words_are_never_taken_for_furniture() {
    let pages = |tops: [&str; 3]| {
        tops.map(|top| set(10, 50, 540, top) + &set(10, 50, 510, "It left the harbour at six."))
    };
    let body = set(10, 50, 500, "He had read the whole of the long letter twice.");
    for pages in [
        &pages(["March 3, 1912", "March 4, 1912", "March 5, 1912"])[..],
        &pages(["Day 1", "Day 2", "Day 3"]),
        &pages(["Dear Theo,"; 3]),
        &pages(["I", "II", "III"]),
        &[body.clone() + &set(8, 50, 100, "12 Baker Street, London")],
        &[body + &set(8, 50, 100, "* * *|The end.")],
    ] {
        assert_eq!(read(&pdf(pages, "", "")).unwrap().left_out, [].into(), "{pages:?}");
    }
    let page = set(10, 50, 400, "Dawn . . . . . 1|Dusk . . . . . 9|It was built in 1887|for 300|pounds.");
    assert_eq!(chapters(&read(&pdf(&[page], "", "")).unwrap()), ["|It was built in 1887 for 300 pounds."]);
}

#[test]
fn a_browsers_heads_go_and_its_hyphens_are_told_apart() {
    let page = |number| {
        set(8, 50, 580, "1/1/27, 9:37 AM")
            + &set(12, 50, 565, "A blue-|eyed mother-|in-law of count")
            + "BT /F 12 Tf 158 537 Td /Span <</ActualText<FEFF00AD2010>>> BDC (-) Tj EMC ET "
            + &set(12, 50, 523, "less days.")
            + &set(8, 50, 20, &format!("file:///a.html {number}/2"))
    };
    let file = [b"junk\n".to_vec(), pdf(&[page(1), page(2)], "", "")].concat();
    let sentence = "A blue-eyed mother-in-law of countless days.";
    assert_eq!(chapters(&read(&file).unwrap()), [format!("|{sentence} / {sentence}")]);
}

#[test]
fn a_page_that_fails_its_checksum_is_not_read() {
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::none());
    std::io::Write::write_all(&mut packer, set(10, 50, 300, "It left.").as_bytes()).unwrap();
    let mut packed = packer.finish().unwrap();
    let file = |packed: &[u8]| {
        let blank = "@".repeat(packed.len());
        let outline = String::from_utf8(pdf(std::slice::from_ref(&blank), "", ""))
            .unwrap()
            .replace("/Length", "/Filter/FlateDecode/Length");
        let (start, end) = outline.split_once(&blank).unwrap();
        [start.as_bytes(), packed, end.as_bytes()].concat()
    };
    assert_eq!(chapters(&read(&file(&packed)).unwrap()), ["|It left."]);
    packed[40] ^= 1;
    assert!(read(&file(&packed)).unwrap_err().contains("damaged"));
}
