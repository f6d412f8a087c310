//! The log as it is stored.

use bytes::Bytes;

use super::Encoder;
use crate::model::Chunk;

pub struct Ndjson;

impl Encoder for Ndjson {
    const CONTENT_TYPE: &str = "application/x-ndjson";

    fn lines(&mut self, lines: Chunk) -> Bytes {
        lines.bytes
    }

    fn heartbeat(&mut self, line: Bytes) -> Bytes {
        line
    }
}
