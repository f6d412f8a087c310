//! A run of a log's lines, serialised once and shared by the journal and every reader.

use bytes::Bytes;

use super::Event;

/// A line's place in its log, counted from 1.
pub type Seq = u32;

/// The lines `after + 1` to `last`, each ended by a line feed. It may hold none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chunk {
    /// The line before the first one.
    pub after: Seq,
    /// The last line.
    pub last: Seq,
    /// The lines.
    pub bytes: Bytes,
}

impl Chunk {
    /// Numbers and serialises events.
    pub fn of(after: Seq, events: &[Event]) -> Self {
        let mut bytes = Vec::with_capacity(
            events.iter().map(|event| if let Event::Text(delta) = event { 48 + delta.text.len() } else { 128 }).sum(),
        );
        for (seq, event) in (after + 1..).zip(events) {
            event.write_line(seq, &mut bytes);
        }
        Self { after, last: after + events.len() as Seq, bytes: bytes.into() }
    }

    /// Joins chunks that follow each other. `None` if there are none.
    pub fn join<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> Option<Self> {
        let mut chunks = chunks.into_iter().peekable();
        let mut joined = chunks.next()?.clone();
        if chunks.peek().is_some() {
            let mut bytes = joined.bytes.to_vec();
            for chunk in chunks {
                bytes.extend_from_slice(&chunk.bytes);
                joined.last = chunk.last;
            }
            joined.bytes = bytes.into();
        }
        Some(joined)
    }

    /// Whether it holds no line.
    pub fn is_empty(&self) -> bool {
        self.after == self.last
    }

    /// The lines that come after `seq`.
    pub fn since(mut self, seq: Seq) -> Self {
        if seq >= self.last {
            return Self { after: self.last, last: self.last, bytes: Bytes::new() };
        } else if let Some(skipped) = seq.checked_sub(self.after + 1) {
            let end = memchr::memchr_iter(b'\n', &self.bytes).nth(skipped as usize);
            self.bytes = self.bytes.slice(end.map_or(self.bytes.len(), |end| end + 1)..);
            self.after += skipped + 1;
        }
        self
    }

    /// Each line with its `seq`, without the line feed.
    pub fn lines(&self) -> impl Iterator<Item = (Seq, &[u8])> {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', &self.bytes);
        (self.after + 1..).zip(ends.map(move |end| &self.bytes[std::mem::replace(&mut start, end + 1)..end]))
    }

    /// Each line as an event. A line that only a later release understands is left out.
    pub fn events(&self) -> impl Iterator<Item = (Seq, Event)> {
        self.lines().filter_map(|(seq, line)| Some((seq, Event::parse(line).ok()?)))
    }

    /// Whether its last line closes the log.
    pub fn is_final(&self) -> bool {
        let body = self.bytes.strip_suffix(b"\n").unwrap_or_default();
        // The closing line is short, so a long one need not be searched for its start.
        let tail = &body[body.len().saturating_sub(80)..];
        let line = &tail[memchr::memrchr(b'\n', tail).map_or(0, |at| at + 1)..];
        (line.len() < 80 && line.ends_with(b"\"}"))
            && memchr::memchr(b',', line).is_some_and(|comma| line[comma..].starts_with(b",\"type\":\"turn_status\""))
    }
}
