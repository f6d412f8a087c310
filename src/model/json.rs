//! JSON as other programs write it, and as turnd writes it.

use std::borrow::Cow;

use serde::{Serialize, de::DeserializeOwned};

/// Serialises one of turnd's own types, all of which have a JSON form.
pub fn to_vec(value: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, value).expect("every key is a string");
    json
}

/// As [`to_vec`], to a tree.
pub fn to_value(value: &impl Serialize) -> serde_json::Value {
    serde_json::to_value(value).expect("every key is a string")
}

/// Parses JSON from outside. A byte-order mark is skipped, half a surrogate pair becomes U+FFFD, and an error
/// names the key at fault.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).or_else(|_| {
        let json = mend(json);
        let mut reader = serde_json::Deserializer::from_slice(&json);
        let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| error.to_string())?;
        reader.end().map_err(|error| error.to_string())?;
        Ok(value)
    })
}

/// Turns each escape of a lone surrogate into `\ufffd`. JavaScript writes them when it cuts a string inside an
/// emoji, and Rust's strings cannot hold them. The walk goes from escape to escape, so text that only spells
/// one is left alone.
pub fn mend(json: &[u8]) -> Cow<'_, [u8]> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(skipped) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += skipped;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                mended.to_mut()[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lone_halves_become_replacement_characters_and_nothing_else_changes() {
        let text: String = parse(br#""\ud83d! \ude00 \ud83d\ude00 \\ud83d \u0000""#).unwrap();
        assert_eq!(text, "\u{fffd}! \u{fffd} 😀 \\ud83d \0");
    }

    #[test]
    fn an_error_names_the_key() {
        let error = parse::<std::collections::HashMap<String, Vec<u8>>>(br#"{"sizes":[1,"two"]}"#).unwrap_err();
        assert!(error.starts_with("sizes[1]: invalid type"), "{error}");
    }
}
