//! Values as clients really send them: numbers in strings, flags in forms, audio as bytes or base64.

use std::fmt;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::de::{Error, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_untagged::UntaggedEnumVisitor;
use utoipa::ToSchema;
use voxhall_text::Pronunciations;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Copy, ToSchema)]
pub(crate) struct Float(pub f32);

#[derive(Clone, Copy, ToSchema)]
#[schema(value_type = i64)]
pub(crate) struct Integer(pub i128);

#[derive(Clone, Copy, ToSchema)]
pub(crate) struct Count(pub usize);

#[derive(Clone, Copy, PartialEq, ToSchema)]
pub(crate) struct Flag(pub bool);

/// An entry of a codebook.
pub(crate) struct Code(pub u32);

/// An audio file: bytes, or base64 that may be in a `data:` URL.
#[derive(ToSchema)]
#[schema(value_type = String)]
pub(crate) struct Audio(pub Option<Vec<u8>>);

/// A voice's name. An object with an `id` is accepted too.
#[derive(ToSchema)]
pub(crate) struct VoiceName(pub String);

/// An object, or the text of a pronunciation file, which a form can carry.
pub(crate) struct PronunciationList(pub Pronunciations);

/// For items that take far more memory than their text. Null is an empty list.
pub(crate) struct List<T, const MOST: usize = 64>(pub Vec<T>);

/// What any of the encodings can hold, short of a list.
enum Scalar<'a> {
    Flag(bool),
    Integer(i128),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Object(Object),
}

#[derive(Deserialize)]
struct Object {
    id: Option<String>,
}

fn scalar<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    convert: impl Fn(Scalar) -> Option<T> + Copy,
) -> Result<T, D::Error> {
    let visitor = UntaggedEnumVisitor::new()
        .expecting(expected)
        .bool(move |flag| Ok(convert(Scalar::Flag(flag))))
        .i128(move |number| Ok(convert(Scalar::Integer(number))))
        .f64(move |number| Ok(convert(Scalar::Float(number))))
        .string(move |text| Ok(convert(Scalar::Text(text))))
        .bytes(move |bytes| Ok(convert(Scalar::Bytes(bytes))))
        .map(move |map| Ok(convert(Scalar::Object(map.deserialize()?))));
    visitor
        .deserialize(deserializer)?
        .ok_or_else(|| Error::invalid_value(Unexpected::Other("value"), &expected))
}

macro_rules! lenient {
    ($name:ident, $expected:literal, $convert:expr) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                scalar(deserializer, $expected, $convert).map(Self)
            }
        }
    };
}

lenient!(Float, "a number", |value| match value {
    Scalar::Integer(number) => Some(number as f32),
    Scalar::Float(number) => Some(number as f32),
    Scalar::Text(text) => text.trim().parse().ok(),
    _ => None,
});

lenient!(Integer, "a whole number", integer);

lenient!(Count, "a whole number, not negative", |value| {
    integer(value)?.min(u32::MAX.into()).try_into().ok()
});

lenient!(Code, "a code: a whole number that is not negative, and within its codebook", |value| match value {
    Scalar::Integer(number) => number.try_into().ok(),
    _ => None,
});

lenient!(Flag, "true or false", |value| match value {
    Scalar::Flag(flag) => Some(flag),
    Scalar::Integer(number @ 0..=1) => Some(number == 1),
    Scalar::Text(text) => text.to_ascii_lowercase().parse().ok(),
    _ => None,
});

// A request never names a path or an address for the server to read.
lenient!(Audio, "an audio file in base64, bare or in a data: URL", |value| match value {
    Scalar::Text("") | Scalar::Bytes([]) => Some(None),
    Scalar::Bytes(bytes) => Some(Some(bytes.to_vec())),
    Scalar::Text(text) => unwrap_base64(text).map(Some),
    _ => None,
});

lenient!(VoiceName, "a string, or an object with an id", |value| match value {
    Scalar::Text(name) => Some(name.to_owned()),
    Scalar::Object(object) => object.id,
    _ => None,
});

fn integer(value: Scalar) -> Option<i128> {
    match value {
        Scalar::Integer(number) => Some(number),
        Scalar::Float(number) if number.fract() == 0.0 => Some(number as i128),
        Scalar::Text(text) => text.trim().parse().ok(),
        _ => None,
    }
}

impl Integer {
    /// Clients send -1 for any seed.
    pub fn seed(self) -> Option<u64> {
        (self.0 != -1).then_some(self.0 as u64)
    }

    /// One that is out of range becomes 0, which nothing accepts as a rate.
    pub fn rate(self) -> u32 {
        self.0.try_into().unwrap_or(0)
    }
}

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for List<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BoundedList(MOST, |_| 1)).map(Self)
    }
}

/// It stops reading once the items' weights add up to more than its bound.
pub(crate) struct BoundedList<T>(pub usize, pub fn(&T) -> usize);

impl<'de, T: Deserialize<'de>> Visitor<'de> for BoundedList<T> {
    type Value = Vec<T>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a short list")
    }

    fn visit_unit<E: Error>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::new();
        let mut total = 0;
        while let Some(item) = list.next_element()? {
            total += self.1(&item);
            if total > self.0 {
                return Err(A::Error::invalid_length(items.len(), &self));
            }
            items.push(item);
        }
        Ok(items)
    }
}

fn unwrap_base64(text: &str) -> Option<Vec<u8>> {
    let data = text
        .trim_start()
        .strip_prefix("data:")
        .and_then(|url| url.rsplit_once(','))
        .map_or(text, |(_, data)| data);
    let standard = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    BASE64.decode(standard.collect::<Vec<_>>()).ok()
}

impl<'de> Deserialize<'de> for PronunciationList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // In serde's own form, whose end is passed on to the caller.
        let mended = |cause| Error::custom(format!("invalid list, expected corrected at {cause}"));
        let visitor = UntaggedEnumVisitor::new()
            .expecting("an object from each written form to its spoken one")
            .string(|text| Pronunciations::parse(text).map_err(mended))
            .map(|mut map| {
                let mut fault = Ok(());
                let pairs =
                    std::iter::from_fn(|| map.next_entry().map_err(|error| fault = Err(error)).ok()?);
                let list = Pronunciations::new(pairs);
                fault.and(list.map_err(mended))
            });
        visitor.deserialize(deserializer).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_wrapping_is_accepted_and_no_address_is() {
        for text in [
            "+/+/AQ==",
            "+/+/AQ",
            "-_-_AQ",
            "+/+/\r\nAQ==\n",
            "data:audio/webm;codecs=opus,vp8;base64,+/+/AQ==",
        ] {
            assert_eq!(unwrap_base64(text).unwrap(), [0xfb, 0xff, 0xbf, 1], "{text}");
        }
        assert_eq!(
            ["http://127.0.0.1/clip.wav", "file:///clip.wav", "clip.wav"].map(unwrap_base64),
            [None, None, None]
        );
    }
}
