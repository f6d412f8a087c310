//! A turn's lines on their way to the database: merged, numbered, written, and moved into segments.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{
    model::{Chunk, Event, Fold, Seq},
    seam::StreamRules,
};

/// With this much uncommitted, the producer is not read.
const BACKLOG_BYTES: usize = 256 * 1024;
/// Deltas do not merge into more than this.
const MERGED_BYTES: usize = 64 * 1024;
/// Lines move into a segment once they are this old or this large.
const SEGMENT_AGE: Duration = Duration::from_secs(5);
const SEGMENT_BYTES: usize = 64 * 1024;
/// What a line costs beyond its content.
const LINE_BYTES: usize = 40;

/// Holds `segmented <= committed <= sent <= sealed`. At most one write is in flight.
#[derive(Debug, Default)]
pub struct Log {
    /// Events that have no `seq` yet, and may still merge.
    pending: Vec<Event>,
    /// The lines after `segmented`.
    lines: Vec<u8>,
    /// Where in `lines` those after `sent` begin.
    unsent: usize,
    sealed: Seq,
    sent: Seq,
    committed: Seq,
    segmented: Seq,
    in_flight: Option<InFlight>,
    /// When the first write that is in no segment was sent.
    journaled_at: Option<Instant>,
    /// The size of all that was pushed, and of what was pushed before the last send and the last commit.
    bytes: usize,
    sent_bytes: usize,
    committed_bytes: usize,
    segmented_bytes: usize,
    /// The fold of the sealed lines.
    pub fold: Fold,
}

#[derive(Debug)]
struct InFlight {
    new: Chunk,
    segment: bool,
}

impl Log {
    /// Takes in lines that are already committed, for a turn that is being rebuilt.
    pub fn restore(&mut self, chunk: Chunk, segmented: bool, now: Instant) {
        self.bytes += chunk.bytes.len();
        (self.sealed, self.sent, self.committed) = (chunk.last, chunk.last, chunk.last);
        (self.sent_bytes, self.committed_bytes) = (self.bytes, self.bytes);
        if segmented {
            (self.segmented, self.segmented_bytes) = (chunk.last, self.bytes);
            self.lines.clear();
        } else {
            self.journaled_at = Some(now);
            self.lines.extend_from_slice(&chunk.bytes);
        }
        self.unsent = self.lines.len();
    }

    pub fn push(&mut self, event: Event) {
        self.bytes += event.size() + LINE_BYTES;
        self.pending.push(event);
    }

    /// As `push`, but a delta joins the one before it if the rules allow.
    pub fn merge(&mut self, event: Event, rules: &dyn StreamRules) {
        match (self.pending.last_mut(), &event) {
            (Some(Event::Text(earlier)), Event::Text(later))
            | (Some(Event::Reasoning(earlier)), Event::Reasoning(later))
                if earlier.text.len() + later.text.len() <= MERGED_BYTES && rules.merge(earlier, later) =>
            {
                self.bytes += later.text.len();
                earlier.text.push_str(&later.text);
            }
            _ => self.push(event),
        }
    }

    /// Numbers the pending events, and returns the last `seq`.
    pub fn seal(&mut self) -> Seq {
        for event in self.pending.drain(..) {
            self.sealed += 1;
            event.write_line(self.sealed, &mut self.lines);
            self.fold.apply(self.sealed, &event);
        }
        self.sealed
    }

    /// The lines that were never sent, for the journal.
    pub fn send_new(&mut self, now: Instant) -> Chunk {
        self.journaled_at.get_or_insert(now);
        self.seal();
        let new = Bytes::copy_from_slice(&self.lines[self.unsent..]);
        self.send(new, false)
    }

    /// All lines that are in no segment, for a new one.
    pub fn send_segment(&mut self) -> Chunk {
        self.journaled_at = None;
        self.seal();
        let bytes = Bytes::from(std::mem::take(&mut self.lines));
        self.send(bytes.slice(self.unsent..), true);
        Chunk { after: self.segmented, last: self.sealed, bytes }
    }

    fn send(&mut self, bytes: Bytes, segment: bool) -> Chunk {
        let new = Chunk { after: self.sent, last: self.sealed, bytes };
        (self.sent, self.sent_bytes, self.unsent) = (self.sealed, self.bytes, self.lines.len());
        self.in_flight = Some(InFlight { new: new.clone(), segment });
        new
    }

    /// The write in flight has committed. Returns the lines that may now be published.
    pub fn commit(&mut self) -> Option<Chunk> {
        let InFlight { new, segment } = self.in_flight.take()?;
        (self.committed, self.committed_bytes) = (self.sent, self.sent_bytes);
        if segment {
            (self.segmented, self.segmented_bytes) = (self.sent, self.sent_bytes);
        }
        Some(new)
    }

    pub fn is_writing(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn has_unsent(&self) -> bool {
        self.bytes > self.sent_bytes
    }

    pub fn is_committed(&self) -> bool {
        !self.is_writing() && !self.has_unsent()
    }

    pub fn is_backed_up(&self) -> bool {
        self.bytes - self.committed_bytes >= BACKLOG_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn segmented(&self) -> Seq {
        self.segmented
    }

    pub fn segment_deadline(&self) -> Option<Instant> {
        self.journaled_at.filter(|_| !self.is_writing()).map(|at| at + SEGMENT_AGE)
    }

    pub fn needs_segment(&self, now: Instant) -> bool {
        self.bytes - self.segmented_bytes >= SEGMENT_BYTES || self.segment_deadline().is_some_and(|due| due <= now)
    }
}
