//! What an agent's turn has that a model's does not: commands, and session events beside the chat stream.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::{Chunk, Event, Message, Object, Part, Status, TurnRequest};

/// Something for a thread's agent to do in place of answering. It runs as a turn, so it holds the thread's lock, is
/// billed, and works on any node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub enum AgentCommand {
    /// Shrink the agent's context to a summary.
    Compact {
        /// What the summary must keep.
        instructions: Option<String>,
    },
    /// Take the turn's prompt as an objective, and work until it is met.
    SetGoal {
        /// The tokens after which the agent is told to wrap up.
        token_budget: Option<std::num::NonZeroU32>,
    },
    /// Go on with a paused goal.
    ResumeGoal,
    /// Give the goal up.
    DropGoal,
}

impl AgentCommand {
    /// The key of a request that holds one.
    pub const KEY: &str = "agentCommand";
}

impl TurnRequest {
    /// The command that the turn is to carry out, if it has one.
    pub fn command(&self) -> Option<Result<AgentCommand, serde_json::Error>> {
        self.extra.get(AgentCommand::KEY).filter(|command| !command.is_null()).map(AgentCommand::deserialize)
    }
}

/// A thread's latest goal. An agent reports each change of it as a notice with the key `goal`.
pub fn latest_goal(messages: &[Message]) -> Option<Object> {
    messages.iter().rev().find_map(|message| {
        let mut goal = message.parts.iter().rev().find_map(|part| match part {
            Part::Notice(notice) => notice.extra.get("goal")?.as_object().cloned(),
            _ => None,
        })?;
        // Nothing works on a goal between turns, and a turn that is cut short cannot say so.
        if goal.get("status").is_some_and(|status| status == "active") && message.status != Some(Status::Running) {
            goal.insert("status".into(), "paused".into());
        }
        Some(goal)
    })
}

/// The type of a line that holds one of an agent's own events, as its `data`.
pub const SESSION_EVENT: &str = "session.event";

/// What follows the `seq` in such a line.
const SESSION_KEYS: &[u8] = br#","type":"session.event","data":"#;

impl Event {
    /// One of an agent's own events. Only readers that ask for them get it.
    ///
    /// A delta is stored once. A `message_update` whose `assistantMessageEvent.delta` is empty stands for the `text`
    /// and `reasoning` events up to the next session event, and readers get a copy of it for each.
    pub fn session(event: &impl Serialize) -> Self {
        Self::custom(SESSION_EVENT, event)
    }
}

impl Chunk {
    /// The same lines, with `{"seq":N,"type":"skip"}` for each session event.
    pub fn without_session_events(self) -> Self {
        static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(SESSION_KEYS));
        if FINDER.find(&self.bytes).is_none() {
            return self;
        }
        let mut bytes = Vec::new();
        for (_, line) in self.lines() {
            let (seq, rest) = line.split_at(memchr::memchr(b',', line).unwrap_or(0));
            let rest = if rest.starts_with(SESSION_KEYS) { br#","type":"skip"}"# } else { rest };
            bytes.extend([seq, rest, b"\n"].into_iter().flatten());
        }
        Self { bytes: bytes.into(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_session_event_leaves_its_seq_behind_and_a_quoted_one_stays() {
        let quoted = Event::custom("x", &json!({ "a": 1, "type": "session.event", "data": 2 }));
        let lines = Chunk::of(0, &[Event::session(&json!({ "type": "agent_start" })), quoted.clone()]);
        let expected = [&b"{\"seq\":1,\"type\":\"skip\"}\n"[..], &Chunk::of(1, &[quoted]).bytes].concat();
        assert_eq!(lines.without_session_events(), Chunk { after: 0, last: 2, bytes: expected.into() });
    }
}
