//! Server-sent events, with each line's `seq` as the event's id.

use bytes::Bytes;

use super::{Encoder, frames::PING};
use crate::model::Chunk;

pub struct Sse;

impl Encoder for Sse {
    const CONTENT_TYPE: &str = "text/event-stream";

    fn lines(&mut self, lines: Chunk) -> Bytes {
        let mut out = Vec::with_capacity(lines.bytes.len() + 24 * (lines.last - lines.after) as usize);
        for (seq, line) in lines.lines() {
            for piece in [b"id: ", itoa::Buffer::new().format(seq).as_bytes(), b"\ndata: ", line, b"\n\n"] {
                out.extend_from_slice(piece);
            }
        }
        out.into()
    }

    fn heartbeat(&mut self, _: Bytes) -> Bytes {
        PING
    }
}
