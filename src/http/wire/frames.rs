//! Server-sent events gathered until they are sent.

use bytes::{BufMut, Bytes, BytesMut};
use serde::Serialize;

use super::cue::Voice;

/// A comment, which every reader of server-sent events skips.
pub const PING: Bytes = Bytes::from_static(b": ping\n\n");

/// A stream keeps a buffer of up to this size, and so allocates nothing for a token.
const KEPT_BYTES: usize = 1024;

#[derive(Default)]
pub struct Frames(BytesMut);

/// A run of text or reasoning that is being written.
pub struct Passage {
    pub voice: Voice,
    pub id: String,
    /// Each of its events, up to the text.
    head: BytesMut,
}

impl Passage {
    /// `event` is the object that carries a piece of it, without the key `delta`.
    pub fn new(voice: Voice, id: String, event: &impl Serialize) -> Self {
        let mut head = Frames::default();
        head.event(event);
        head.0.truncate(head.0.len() - "}\n\n".len());
        head.raw(br#","delta":"#);
        Self { voice, id, head: head.0 }
    }
}

impl Frames {
    pub fn reserve(&mut self, bytes: usize) {
        self.0.reserve(bytes);
    }

    pub fn event(&mut self, event: &impl Serialize) {
        self.raw(b"data: ");
        serde_json::to_writer((&mut self.0).writer(), event).expect("every key is a string");
        self.raw(b"\n\n");
    }

    pub fn delta(&mut self, passage: &Passage, quoted: &[u8]) {
        self.raw(&passage.head);
        self.raw(quoted);
        self.raw(b"}\n\n");
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn take(&mut self) -> Bytes {
        if self.0.capacity() > KEPT_BYTES { std::mem::take(&mut self.0) } else { self.0.split() }.freeze()
    }
}
