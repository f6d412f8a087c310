//! What a reader should know of a log before it begins: which text was taken back, and which asks are over.

use std::ops::Range;

use crate::{
    cluster::Cluster,
    model::{Chunk, Event, Refusal, Scope, Seq, TurnId},
    store::log::LogCursor,
};

/// An outline may lag behind its log. What it lacks, a reader meets as it would live.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    void: Vec<Range<Seq>>,
    asks: Vec<Asked>,
}

#[derive(Clone, Debug)]
pub struct Asked {
    seq: Seq,
    pub id: String,
    pub fields: Vec<String>,
    pub is_open: bool,
}

impl Outline {
    /// Of all that is committed. The turn must have been found in `scope`.
    pub async fn read(cluster: &Cluster, scope: &Scope, turn: TurnId) -> Result<Self, Refusal> {
        let (mut outline, mut cursor, mut missed) = (Self::default(), LogCursor::new(scope, turn, 0), false);
        loop {
            match cursor.next(cluster.store()).await? {
                Some(lines) => {
                    outline.add(&lines);
                    if lines.is_final() {
                        return Ok(outline);
                    }
                }
                // Lines can be missed once, as they move from the journal to a segment.
                None if !missed => missed = true,
                None => return Ok(outline),
            }
        }
    }

    pub fn add(&mut self, lines: &Chunk) {
        for (seq, line) in lines.lines().filter(|(_, line)| super::cue::delta(line).is_none()) {
            match Event::parse(line) {
                Ok(Event::Retract { to_seq }) => self.retract(seq, to_seq),
                Ok(Event::Interaction { request }) => self.asks.push(Asked {
                    seq,
                    id: request.get("id").and_then(|id| id.as_str()).unwrap_or_default().into(),
                    fields: super::cue::fields(&request).filter_map(|it| Some(it["name"].as_str()?.into())).collect(),
                    is_open: true,
                }),
                Ok(Event::InteractionAnswered { data }) => self.close(&data.id),
                Ok(Event::InteractionCancel { data }) => self.close(&data.id),
                _ => {}
            }
        }
    }

    pub(super) fn retract(&mut self, seq: Seq, to_seq: Seq) {
        self.void.push(to_seq + 1..seq);
    }

    fn close(&mut self, id: &str) {
        self.asks.iter_mut().filter(|ask| ask.id == id).for_each(|ask| ask.is_open = false);
    }

    pub(super) fn is_void(&self, seq: Seq) -> bool {
        self.void.iter().any(|range| range.contains(&seq))
    }

    /// The ask on that line.
    pub fn ask(&self, seq: Seq) -> Option<&Asked> {
        self.asks.iter().find(|ask| ask.seq == seq)
    }
}
