//! The broadcast of one turn: its newest committed lines, and its heartbeat.
//!
//! Publishing never waits for a reader and keeps nothing for one. A reader that falls behind reads the database.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::watch;

use crate::{
    model::{Chunk, Event, Seq},
    seam::StreamRules,
};

/// The writing end. If it is dropped before the turn has settled, the turn has moved.
pub struct Publisher {
    tail: watch::Sender<Tail>,
    heartbeat: Duration,
    silent_since: Instant,
    ticks: u32,
}

/// The reading end.
#[derive(Clone)]
pub struct Feed {
    tail: watch::Receiver<Tail>,
    /// The last heartbeat that this reader took.
    beat: u64,
}

#[derive(Default)]
struct Tail {
    /// The newest lines, which end at `last`. A reader that keeps up needs no others.
    latest: Chunk,
    /// The lines between `earlier_after` and those.
    earlier: Vec<u8>,
    earlier_after: Seq,
    last: Seq,
    settled: bool,
    /// The latest heartbeat, and a count of them.
    beat: (u64, Bytes),
}

/// What a feed has for a reader.
#[derive(Debug)]
pub enum Reading {
    Lines(Chunk),
    /// A line without `seq`.
    Heartbeat(Bytes),
    /// The next lines are only in the database.
    Behind,
    /// The log ends at this line, and the reader is there or beyond.
    Ended(Seq),
    /// The turn goes on elsewhere.
    Moved,
}

impl Publisher {
    /// For a log that has the lines up to `last`.
    pub fn new(last: Seq, heartbeat: Duration) -> Self {
        let tail = watch::Sender::new(Tail { last, ..Tail::default() });
        Self { tail, heartbeat, silent_since: Instant::now(), ticks: 0 }
    }

    pub fn feed(&self) -> Feed {
        let beat = self.tail.borrow().beat.0;
        Feed { tail: self.tail.subscribe(), beat }
    }

    pub fn last(&self) -> Seq {
        self.tail.borrow().last
    }

    pub fn readers(&self) -> usize {
        self.tail.receiver_count()
    }

    /// Adds the lines that follow, and forgets those up to `forget`.
    pub fn publish(&mut self, chunk: Chunk, forget: Seq, now: Instant) {
        (self.silent_since, self.ticks) = (now, 0);
        self.tail.send_modify(|tail| {
            (tail.last, tail.settled) = (chunk.last, chunk.is_final());
            let previous = std::mem::replace(&mut tail.latest, chunk);
            if forget > tail.earlier_after && !tail.earlier.is_empty() {
                let bytes = std::mem::take(&mut tail.earlier).into();
                let kept = Chunk { after: tail.earlier_after, last: previous.after, bytes }.since(forget);
                (tail.earlier, tail.earlier_after) = (kept.bytes.to_vec(), kept.after);
            }
            let previous = previous.since(forget);
            if tail.earlier.is_empty() {
                tail.earlier_after = previous.after;
            }
            tail.earlier.extend_from_slice(&previous.bytes);
        });
    }

    /// The log ends at `last`, and the lines that were not published are in the database.
    pub fn end_at(&self, last: Seq) {
        self.tail.send_modify(|tail| *tail = Tail { last, settled: true, ..Tail::default() });
    }

    pub fn next_heartbeat(&self) -> Instant {
        self.silent_since + self.heartbeat * (self.ticks + 1)
    }

    /// Sends a heartbeat if one is due, and returns it.
    pub fn beat(&mut self, rules: &dyn StreamRules, now: Instant) -> Option<Event> {
        if now < self.next_heartbeat() {
            return None;
        }
        let silence = now - self.silent_since;
        self.ticks = (silence.as_nanos() / self.heartbeat.as_nanos()) as u32;
        let event = rules.heartbeat(silence, self.ticks);

        self.tail.send_modify(|tail| tail.beat = (tail.beat.0 + 1, event.unnumbered_line().into()));
        Some(event)
    }
}

impl Feed {
    /// The feed of a turn that has settled.
    pub fn ended_at(last: Seq) -> Self {
        Self { tail: watch::channel(Tail { last, settled: true, ..Tail::default() }).1, beat: 0 }
    }

    /// Another reader, who has missed no heartbeat.
    pub fn join(&self) -> Self {
        Self { tail: self.tail.clone(), beat: self.tail.borrow().beat.0 }
    }

    pub fn last(&self) -> Seq {
        self.tail.borrow().last
    }

    pub fn is_open(&self) -> bool {
        self.tail.has_changed().is_ok()
    }

    /// Waits for something after the line `seq`.
    pub async fn read(&mut self, seq: Seq) -> Reading {
        loop {
            if let Some(reading) = self.try_read(seq) {
                return reading;
            } else if self.tail.changed().await.is_err() {
                return Reading::Moved;
            }
        }
    }

    pub fn try_read(&mut self, seq: Seq) -> Option<Reading> {
        let tail = self.tail.borrow_and_update();
        let new_beat = std::mem::replace(&mut self.beat, tail.beat.0) != tail.beat.0;
        if seq >= tail.last {
            let heartbeat = new_beat.then(|| Reading::Heartbeat(tail.beat.1.clone()));
            return if tail.settled { Some(Reading::Ended(tail.last)) } else { heartbeat };
        }
        let lines = match tail.latest.after {
            after if seq >= after && !tail.latest.is_empty() => tail.latest.clone(),
            last if seq >= tail.earlier_after && !tail.earlier.is_empty() => {
                Chunk { after: tail.earlier_after, last, bytes: Bytes::copy_from_slice(&tail.earlier) }
            }
            _ => return Some(Reading::Behind),
        };
        Some(Reading::Lines(lines.since(seq)))
    }
}
