//! Durations, sizes and counts, as people write them.

use std::{num::NonZeroUsize, time::Duration};

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de::Error};

pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let parse = |text: String| {
        let length = text.trim().parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Duration::try_from(length).ok().filter(|length| !length.is_zero())
    };
    let length = String::deserialize(deserializer).ok().and_then(parse);
    length
        .ok_or_else(|| Error::custom(r#"expected a duration above zero with its unit, such as "500ms", "10s" or "7d""#))
}

pub fn optional_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    // PostgreSQL holds at most 1 GB in a value, and an answer is stored with its parts.
    const LARGEST: u64 = 256 << 20;
    match bytesize::ByteSize::deserialize(deserializer) {
        Ok(bytesize::ByteSize(bytes @ 1..=LARGEST)) => Ok(bytes as usize),
        _ => Err(Error::custom(r#"expected a size of up to 256 MiB, such as 65536 or "8 MiB""#)),
    }
}

pub fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    NonZeroUsize::deserialize(deserializer).map(NonZeroUsize::get)
}
