//! JSON strings that may begin or end in the middle of a surrogate pair.

use std::fmt;

use serde::{Deserialize, Deserializer, de::Visitor};

/// A JSON string as it was sent. Unlike a `String` it can hold half an emoji, which the next piece completes.
///
/// It must be read straight from `serde_json`, and not through `flatten` or a tagged enum, which buffer strings.
#[derive(Clone, Debug, Default)]
pub struct JsonText(
    /// WTF-8: UTF-8 in which a surrogate is encoded like any other code point.
    Vec<u8>,
);

impl JsonText {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it is `""`.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the next piece.
    pub fn push(&mut self, piece: &Self) {
        self.0.extend_from_slice(&piece.0);
    }

    /// Whether it ends with the first half of a pair.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.0[..], [.., 0xed, 0xa0..=0xaf, _])
    }

    /// Takes the first half of a pair off its end.
    pub(super) fn split_off_half(&mut self) -> Self {
        debug_assert!(self.is_open());
        Self(self.0.split_off(self.0.len() - 3))
    }

    /// The text, with neighbouring halves joined and U+FFFD for a lone one.
    pub fn into_string(self) -> String {
        String::from_utf8(self.0).unwrap_or_else(|error| String::from_utf16_lossy(&utf16(error.as_bytes())))
    }
}

fn utf16(mut bytes: &[u8]) -> Vec<u16> {
    let mut units = Vec::new();
    while let Some(chunk) = bytes.utf8_chunks().next() {
        units.extend(chunk.valid().encode_utf16());
        bytes = match &bytes[chunk.valid().len()..] {
            [] => break,
            [0xed, high @ 0xa0..=0xbf, low @ 0x80..=0xbf, rest @ ..] => {
                units.push(0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f));
                rest
            }
            rest => {
                units.push(char::REPLACEMENT_CHARACTER as u16);
                &rest[chunk.invalid().len()..]
            }
        };
    }
    units
}

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Wtf8;

        impl Visitor<'_> for Wtf8 {
            type Value = JsonText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<JsonText, E> {
                Ok(JsonText(bytes.into()))
            }
        }

        deserializer.deserialize_bytes(Wtf8)
    }
}
