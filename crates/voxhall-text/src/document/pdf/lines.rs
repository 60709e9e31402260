//! Gathers the glyphs that a page draws into lines of words.

use hayro_interpret::font::{Glyph, GlyphRun};
use hayro_interpret::hayro_cmap::{BfString, WritingMode};
use hayro_interpret::hayro_syntax::object::Dict;
use hayro_interpret::hayro_syntax::object::dict::keys::ACTUAL_TEXT;
use hayro_interpret::kurbo::{Affine, BezPath, Point, Rect, Vec2};
use hayro_interpret::{BlendMode, ClipPath, Device, DrawMode, DrawProps, Image, ImageDrawProps, SoftMask};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

use super::commonest;
use crate::clean::script;

const UNITS_PER_EM: f64 = 1000.0;
/// In ems. Many files draw no spaces, and only leave room.
const WORD_GAP: f32 = 0.14;
const CELL_GAP: f32 = 2.0;
const OVERPRINT: f32 = 0.08;
const SCRIPT_SHIFT: f32 = 0.12;
/// How far back a repeated glyph is looked for. Bold is sometimes a whole line drawn twice.
const MOST_OVERPRINTED: usize = 200;
/// TeX draws an accent as a glyph of its own.
#[rustfmt::skip]
const ACCENTS: [(&str, char); 10] = [
    ("`", '\u{300}'), ("´", '\u{301}'), ("ˆ", '\u{302}'), ("˜", '\u{303}'), ("¯", '\u{304}'), ("˘", '\u{306}'),
    ("¨", '\u{308}'), ("˚", '\u{30a}'), ("ˇ", '\u{30c}'), ("¸", '\u{327}'),
];

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Page {
    pub lines: Vec<Line>,
    /// Where its top and its bottom are, as a line's baseline is measured.
    pub extent: (f32, f32),
    /// How many of its glyphs stand for no known character.
    pub unmapped: usize,
    /// Whether pictures cover half of it.
    pub is_pictured: bool,
}

/// In points, turned so that the text runs to the right and the next line is below.
#[derive(Deserialize, Serialize)]
pub(super) struct Line {
    pub text: String,
    pub left: f32,
    pub right: f32,
    pub baseline: f32,
    pub size: f32,
    /// Whether it runs at an angle to most of the page, as a watermark does.
    pub is_aslant: bool,
    /// Whether it has gaps as wide as those between a table's cells.
    pub is_row: bool,
}

struct PlacedGlyph {
    text: String,
    /// The direction of writing, in degrees.
    angle: i32,
    left: f32,
    right: f32,
    baseline: f32,
    size: f32,
}

pub(super) struct Typesetter {
    paper: Rect,
    glyphs: Vec<PlacedGlyph>,
    pictured_area: f64,
    /// For each open stretch of marked content: its first glyph, and the text that it says its glyphs stand for.
    marks: Vec<(usize, Option<String>)>,
}

impl Typesetter {
    pub fn new(paper: Rect) -> Self {
        Self { paper, glyphs: Vec::new(), pictured_area: 0.0, marks: Vec::new() }
    }

    pub fn finish(self) -> Page {
        let angle =
            commonest(self.glyphs.iter().map(|glyph| (glyph.angle as f32, 1)), 1.0).unwrap_or(0.0) as i32;
        let paper = upright(angle).transform_rect_bbox(self.paper);
        let lines = self.glyphs.chunk_by(|last, next| {
            let size = last.size.max(next.size);
            last.angle == next.angle
                && (next.baseline - last.baseline).abs() < 0.6 * size
                && next.left > last.left - size
        });
        Page {
            lines: lines.map(|glyphs| line(glyphs, angle)).filter(|line| !line.text.is_empty()).collect(),
            extent: (paper.y0 as f32, paper.y1 as f32),
            unmapped: self.glyphs.iter().filter(|glyph| glyph.text.contains(is_unmapped)).count(),
            is_pictured: 2.0 * self.pictured_area > self.paper.area(),
        }
    }

    fn add(&mut self, glyph: &Glyph, place: Affine, is_vertical: bool) {
        let origin = place * Point::ZERO;
        let [a, b, c, d, ..] = place.as_coeffs();
        let (across, up) = (Vec2::new(a, b), Vec2::new(c, d));
        let width = match glyph {
            Glyph::Outline(outline) => outline.advance_width(),
            Glyph::Type3(drawn) => drawn.advance_width(),
        };
        let advance = if is_vertical { -up * UNITS_PER_EM } else { across * f64::from(width.unwrap_or(0.0)) };
        let direction = if is_vertical { -up } else { across };
        let size = (across.cross(up).abs() / across.length() * UNITS_PER_EM) as f32;
        if !self.paper.inflate(1.0, 1.0).contains(origin) || !size.is_normal() || !advance.is_finite() {
            return;
        }
        // The text layer of a scan leans a little, and differently on each line.
        let degrees = direction.angle().to_degrees();
        let square = (degrees / 90.0).round() * 90.0;
        let angle =
            (if (degrees - square).abs() < 5.0 { square } else { degrees.round() } as i32).rem_euclid(360);
        let start = upright(angle) * origin;
        let text = match glyph.as_unicode() {
            Some(BfString::Char(c)) => c.to_string(),
            Some(BfString::String(text)) => text,
            None => char::REPLACEMENT_CHARACTER.to_string(),
        };
        let (left, baseline) = (start.x as f32, start.y as f32);
        let is_same = |other: &PlacedGlyph| {
            (other.left - left).abs().max((other.baseline - baseline).abs()) < OVERPRINT * size
                && other.text == text
        };
        if !self.glyphs.iter().rev().take(MOST_OVERPRINTED).any(is_same) {
            self.glyphs.push(PlacedGlyph {
                text,
                angle,
                left,
                right: left + advance.length() as f32,
                baseline,
                size,
            });
        }
    }
}

fn upright(angle: i32) -> Affine {
    Affine::rotate(-f64::from(angle).to_radians())
}

fn is_unmapped(c: char) -> bool {
    c == char::REPLACEMENT_CHARACTER
        || c.is_control() && !c.is_whitespace()
        || c.general_category() == GeneralCategory::PrivateUse
}

fn line(glyphs: &[PlacedGlyph], page_angle: i32) -> Line {
    let inked = || glyphs.iter().filter(|glyph| !glyph.text.trim().is_empty());
    let size = commonest(inked().map(|glyph| (glyph.size, 1)), 0.1).unwrap_or(0.0).max(0.1);
    let baseline = inked().find(|glyph| (glyph.size - size).abs() < 0.1).unwrap_or(&glyphs[0]).baseline;
    // Whether it is raised, if it is a superscript or a subscript.
    let shift = |glyph: &PlacedGlyph| {
        let rise = baseline - glyph.baseline;
        (glyph.size < 0.9 * size && rise.abs() > SCRIPT_SHIFT * size).then_some(rise > 0.0)
    };
    let (mut text, mut right) = (String::new(), glyphs[0].left);
    for run in glyphs.chunk_by(|last, next| shift(last) == shift(next)) {
        let words = words(run, size, &mut right);
        match shift(&run[0]) {
            Some(is_raised) if !words.trim().is_empty() => {
                text += &words[..words.len() - words.trim_start().len()];
                text += &script(words.trim(), is_raised, text.chars().next_back().unwrap_or(' '));
                text += &words[words.trim_end().len()..];
            }
            _ => text += &words,
        }
    }
    let text: String = text.split_whitespace().collect::<Vec<_>>().join(" ").nfc().collect();
    Line {
        text,
        left: inked().next().map_or(0.0, |first| first.left),
        right: inked().next_back().map_or(0.0, |last| last.right),
        baseline,
        size,
        is_row: inked().zip(inked().skip(1)).any(|(one, next)| next.left - one.right > CELL_GAP * size),
        is_aslant: glyphs[0].angle != page_angle,
    }
}

/// `right` is where the glyphs before these end.
fn words(glyphs: &[PlacedGlyph], size: f32, right: &mut f32) -> String {
    // Spaced capitals are still one word, and then the gaps between words are wider yet.
    let mut gaps: Vec<_> = glyphs.windows(2).map(|pair| pair[1].left - pair[0].right).collect();
    gaps.sort_by(f32::total_cmp);
    let tracking = gaps.get(gaps.len() / 4).filter(|&&gap| gaps.len() > 3 && gap < 0.25 * size);
    let word_gap = WORD_GAP * size + tracking.map_or(0.0, |gap| gap.max(0.0));

    let (mut text, mut accent) = (String::new(), None);
    for (index, glyph) in glyphs.iter().enumerate() {
        let mark = ACCENTS.iter().find(|(alone, _)| *alone == glyph.text).map(|&(_, mark)| mark);
        let middle = f32::midpoint(glyph.left, glyph.right);
        let is_over = |other: &PlacedGlyph| (other.left..other.right).contains(&middle);
        if mark.is_some() && glyphs.get(index + 1).is_some_and(is_over) {
            accent = mark;
        } else if mark.is_some() && glyphs[..index].last().is_some_and(is_over) {
            text.extend(mark);
        } else {
            text.extend((glyph.left - *right > word_gap).then_some(' '));
            match glyph.text.as_str() {
                "ı" if accent.is_some() => text.push('i'),
                ligature if ligature.starts_with(|c| ('ﬀ'..='ﬆ').contains(&c)) => {
                    text.extend(ligature.nfkc())
                }
                letters => text.extend(letters.chars().filter(|&c| !is_unmapped(c))),
            }
            text.extend(accent.take());
            *right = glyph.right;
        }
    }
    text
}

impl<'a> Device<'a> for Typesetter {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, props: DrawProps<'a>, _: &DrawMode) {
        for glyph in run.glyphs() {
            self.add(glyph, props.transform * glyph.transform(), run.writing_mode() == WritingMode::Vertical);
        }
    }

    fn draw_image(&mut self, image: Image<'a, '_>, props: ImageDrawProps<'a>) {
        let pixels = f64::from(image.width()) * f64::from(image.height());
        self.pictured_area += props.transform.determinant().abs() * pixels;
    }

    fn begin_marked_content(&mut self, _: &[u8], properties: Option<&Dict<'_>>) {
        let meant = properties.and_then(|properties| super::file::string(properties, ACTUAL_TEXT));
        self.marks.push((self.glyphs.len(), meant));
    }

    fn end_marked_content(&mut self) {
        if let Some((first, Some(text))) = self.marks.pop()
            && let Some(right) = self.glyphs.get(first..).and_then(<[_]>::last).map(|last| last.right)
        {
            self.glyphs.truncate(first + 1);
            (self.glyphs[first].text, self.glyphs[first].right) = (text, right);
        }
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'a>, _: &DrawMode) {}
    fn push_clip_path(&mut self, _: &ClipPath) {}
    fn push_transparency_group(&mut self, _: f32, _: Option<SoftMask<'a>>, _: BlendMode, _: bool, _: bool) {}
    fn pop_clip(&mut self) {}
    fn pop_transparency_group(&mut self) {}
}
