//! An agent's session events, picked out of the log. Each has the `seq` of its line, so a reader resumes exactly.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use bytes::Bytes;
use serde_json::Value;

use super::Encoder;
use crate::model::{Chunk, Event, Object, SESSION_EVENT, Seq, json};

const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// It must be given the log from its first line, as a delta takes its `messageId` from an earlier one.
pub struct SessionEvents<E> {
    framing: E,
    after: Seq,
    /// `None` lets every type pass.
    wanted: Option<HashSet<String>>,
    /// The update that the coming text belongs to. See [`Event::session`].
    update: Option<Object>,
    quiet_since: Instant,
}

impl<E> SessionEvents<E> {
    pub fn new(framing: E, after: Seq, wanted: Option<HashSet<String>>) -> Self {
        Self { framing, after, wanted, update: None, quiet_since: Instant::now() }
    }

    fn pick(&mut self, event: Event) -> Option<Object> {
        let picked = match event {
            Event::Other(raw) if raw.kind() == SESSION_EVENT => {
                let mut line: Object = json::parse(raw.json()).ok()?;
                let Value::Object(event) = line.shift_remove("data")? else { return None };
                self.update = None;
                if event.get("assistantMessageEvent").is_some_and(|update| update["delta"] == "") {
                    self.update = Some(event);
                    return None;
                }
                event
            }
            Event::Text(delta) | Event::Reasoning(delta) => {
                let mut update = self.update.clone()?;
                update["assistantMessageEvent"]["delta"] = delta.text.into();
                update
            }
            // No filter hides how the turn ended.
            Event::Error { .. } | Event::TurnStatus { .. } => return json::parse(&json::to_vec(&event)).ok(),
            _ => return None,
        };
        let kind = picked.get("type")?.as_str()?;
        let is_wanted = self.wanted.as_ref().is_none_or(|wanted| wanted.contains(kind));
        (is_wanted && !matches!(kind, "error" | "turn_status" | "heartbeat")).then_some(picked)
    }
}

impl<E: Encoder> Encoder for SessionEvents<E> {
    const CONTENT_TYPE: &str = E::CONTENT_TYPE;

    fn lines(&mut self, lines: Chunk) -> Bytes {
        let mut out = Vec::new();
        for (seq, event) in lines.events() {
            let is_due = seq > self.after || matches!(event, Event::TurnStatus { .. });
            if let Some(mut event) = self.pick(event).filter(|_| is_due) {
                event.shift_insert(0, "seq".into(), seq.into());
                let mut line = json::to_vec(&event);
                line.push(b'\n');
                out.extend(self.framing.lines(Chunk { after: seq - 1, last: seq, bytes: line.into() }));
            }
        }
        // The turn sends no heartbeat while it writes lines, and this reader may want none of them.
        if out.is_empty() && self.quiet_since.elapsed() >= KEEP_ALIVE {
            return self.heartbeat(Bytes::from_static(b"{\"type\":\"heartbeat\"}\n"));
        } else if !out.is_empty() {
            self.quiet_since = Instant::now();
        }
        out.into()
    }

    fn heartbeat(&mut self, line: Bytes) -> Bytes {
        self.quiet_since = Instant::now();
        self.framing.heartbeat(line)
    }
}
