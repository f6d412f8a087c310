//! Server-sent events, with each line's `seq` as the event's id.

use bytes::Bytes;

use super::{
    Encoder,
    frames::{Frames, PING},
};
use crate::model::Chunk;

#[derive(Default)]
pub struct Sse(Frames);

impl Encoder for Sse {
    const CONTENT_TYPE: &str = "text/event-stream";

    fn lines(&mut self, lines: Chunk) -> Bytes {
        self.0.reserve(lines.bytes.len() + 24 * (lines.last - lines.after) as usize);
        for (seq, line) in lines.lines() {
            for piece in [b"id: ", itoa::Buffer::new().format(seq).as_bytes(), b"\ndata: ", line, b"\n\n"] {
                self.0.raw(piece);
            }
        }
        self.0.take()
    }

    fn heartbeat(&mut self, _: Bytes) -> Bytes {
        PING
    }
}
