use super::*;

const PROSE: &str = "It was a dark night, and the rain fell on the roofs of the town without a pause, \
    until every gutter ran over and every cellar was full of it.\n\n";

pub(super) fn chapters(bytes: &[u8]) -> Result<Vec<Chapter>, DocumentError> {
    Ok(Document::read(bytes, crate::UTF_8, Scope::Work)?.chapters)
}

/// Each chapter's title and first line.
fn outline(text: &str) -> Vec<String> {
    let chapters = chapters(text.as_bytes()).unwrap();
    assert_eq!(chapters.iter().map(|chapter| chapter.text.as_str()).collect::<String>(), text);
    assert!(chapters.iter().rev().skip(1).all(|chapter| chapter.text.ends_with('\n')));
    let describe = |Chapter { title, text }: Chapter| {
        format!("{}|{}", title.unwrap_or_default(), text.lines().next().unwrap_or_default())
    };
    chapters.into_iter().map(describe).collect()
}

#[test]
fn markdown_is_divided_at_its_shallowest_repeated_heading() {
    let text = "# Book\n\n## The *first* &amp; `best`\n\nOne <break time=\"1s\"/>\n\n### Aside\n\n```\n## Code\n```\n\n\
        > ## Quoted\n\nA paragraph\nabove a rule.\n---\n\nSecond\n------\nTwo.\n\n  ## Third\nThree.\n\n## Empty";
    assert_eq!(outline(text), ["The first & best|# Book", "Second|Second", "Third|  ## Third"]);
    assert_eq!(outline("Read this first.\n# A\nOne.\n# B\nTwo."), ["|Read this first.", "A|# A", "B|# B"]);
    assert_eq!(outline("# Alone\n\nOne.\n\n## Within\n\nTwo."), ["Alone|# Alone"]);
}

#[test]
fn front_matter_is_dropped_but_prose_between_rules_is_not() {
    let found = chapters(b"\xef\xbb\xbf---\r\ntitle: A\r\ntags:\r\n- b\r\n---\r\nHello.\r\n").unwrap();
    assert_eq!(found, [Chapter { title: None, text: "Hello.\n".into() }]);
    for text in [
        "---\nIt began.\n---\nIt ended.\n",
        "---\n\nNote: one.\n\n---\n",
        "---\ntitle: A\nNever closed.",
        "---\nAlice: Hello there.\nBob: Hi\n---\nThe end.",
    ] {
        assert!(matches!(&outline(text)[..], [only] if only.ends_with("|---")), "{text}");
    }
}

#[test]
fn plain_text_is_divided_at_lines_that_name_chapters() {
    for line in [
        "Chapter 12",
        "CHAPTER IV. The Storm",
        "Prologue",
        "Chapter Twenty-One",
        "Chapter 3--Rain",
        "Chapter 3 Rain",
        "第十二章 雨",
    ] {
        assert_eq!(outline(&format!("{PROSE}     {line}\n\n{PROSE}"))[1], format!("{line}|     {line}"));
    }
    assert_eq!(outline("Chapter 1\nOne.\nChapter 2\nTwo."), ["Chapter 1|Chapter 1", "Chapter 2|Chapter 2"]);
    for prose in [
        "Chapter 12 tells of the storm.",
        "As we saw in\nChapter 12.",
        "Chapter 12: that is where\nit is told.",
        "Chapter 1.5 is short",
        "Part of it",
        "Book I Read Last Year Was Dull.",
        "Introduction of the law was slow",
        "```\n\nChapter 1\n\n```",
    ] {
        assert_eq!(outline(&format!("{PROSE}{prose}\n\n{PROSE}")).len(), 1, "{prose}");
    }
}

#[test]
fn underlined_headings_do_not_hide_the_lines_that_name_chapters() {
    let text =
        format!("Note\n----\n\n{PROSE}CHAPTER 1\n\n{PROSE}CHAPTER 2\n\n{PROSE}Index\n-----\n\n{PROSE}");
    assert_eq!(outline(&text), ["Note|Note", "CHAPTER 1|CHAPTER 1", "CHAPTER 2|CHAPTER 2", "Index|Index"]);
}

#[test]
fn titles_and_tables_of_contents_make_no_heap_of_chapters() {
    let body = format!("Chapter 1\n\n{PROSE}Chapter 2\n\n{PROSE}");
    assert_eq!(outline(&format!("RAIN\n\nby Pat\n\n{body}")), ["Chapter 1|RAIN", "Chapter 2|Chapter 2"]);
    for gap in ["\n", "\n\n", "\nIn which it rains.\n\n"] {
        let text = format!("RAIN\n\nContents\n\nChapter 1. Wet{gap}Chapter 2. Dry{gap}\n{PROSE}{body}");
        assert_eq!(outline(&text), ["|RAIN", "Chapter 1|Chapter 1", "Chapter 2|Chapter 2"]);
    }
    assert_eq!(
        outline(&format!("Part One\n\n{body}Part Two\n\n{body}")),
        ["Chapter 1|Part One", "Chapter 2|Chapter 2", "Chapter 1|Part Two", "Chapter 2|Chapter 2"]
    );
}

#[test]
fn any_text_is_given_back_whole() {
    let parts = [
        "# ",
        "## é",
        "\n",
        "\n\n",
        "Chapter 1",
        "Part II",
        "===",
        "\n---",
        "```",
        "> ",
        "- ",
        "  ",
        "\t",
        "Hi.",
        "第",
        "章",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        outline(&(0..random.usize(..24)).map(|_| parts[random.usize(..parts.len())]).collect::<String>());
    }
}

#[test]
fn markdown_a_page_and_a_word_file_give_their_title_and_author() {
    let properties = b"<cp:coreProperties><dc:title>Salt: A Life</dc:title><dc:creator>Ann, Bo</dc:creator>";
    let body = b"<document><p><r><t>Hi.</t></r></p></document>";
    for file in [
        &b"---\ntitle: 'Salt: A Life'\nauthor:\n  - Ann\n  - Bo\n---\nHi."[..],
        b"<html><title>Salt: A Life</title><meta name=author content='Ann, Bo'><p>Hi.",
        &super::epub::tests::zip(&[("word/document.xml", body), ("docProps/core.xml", properties)]),
    ] {
        let found = Document::read(file, crate::UTF_8, Scope::Work).unwrap().title_page;
        assert_eq!([found.title.unwrap(), found.author.unwrap()], ["Salt: A Life", "Ann, Bo"]);
    }
}
