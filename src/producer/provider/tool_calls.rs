//! Puts tool calls together from their fragments.

use serde_json::Value;
use uuid::Uuid;

use crate::{
    model::{Event, Object, ToolCall, json},
    producer::{
        ProducerError,
        upstream::{JsonText, Outputs, malformed},
    },
};

/// What a call counts for beside its strings, so that a flood of empty ones meets the limit too.
const CALL_BYTES: usize = 1024;

/// The calls of one answer. None is yielded before the answer's end says whether it is whole.
#[derive(Default)]
pub struct ToolCalls {
    /// For each call, the sum of its fragments.
    calls: Vec<Fragment>,
    bytes: usize,
}

/// A piece of a call. An empty string says nothing.
#[derive(Default)]
pub struct Fragment {
    pub index: Option<u32>,
    pub id: String,
    pub name: String,
    pub arguments: JsonText,
}

impl ToolCalls {
    /// Whether a call was begun at this index.
    pub fn has(&self, index: Option<u32>) -> bool {
        self.calls.iter().any(|call| call.index == index)
    }

    pub fn add(&mut self, fragment: Fragment, out: &mut Outputs) -> Result<(), ProducerError> {
        // Some servers give every call the index 0, or none, so an id decides where there is one.
        let continues = |call: &&mut Fragment| match (&*fragment.id, fragment.index) {
            ("", None) => true,
            ("", index) => call.index == index,
            (id, index) => call.id == id || (call.id.is_empty() && call.index == index),
        };
        self.bytes += fragment.arguments.len();
        match self.calls.iter_mut().rev().find(continues) {
            Some(call) => {
                call.arguments.push(&fragment.arguments);
                for (known, given) in [(&mut call.id, fragment.id), (&mut call.name, fragment.name)] {
                    if known.is_empty() {
                        self.bytes += given.len();
                        *known = given;
                    }
                }
            }
            None => {
                self.bytes += CALL_BYTES + fragment.id.len() + fragment.name.len();
                self.calls.push(fragment);
            }
        }
        out.alive();
        out.check_size(self.bytes)
    }

    /// The calls as events. If the answer was `cut_short`, those that it cut are left out.
    pub fn assemble(self, cut_short: bool) -> Result<Vec<Event>, ProducerError> {
        let mut events = Vec::new();
        for Fragment { id, name, arguments, .. } in self.calls {
            let arguments = arguments.into_string();
            let args = match arguments.trim() {
                _ if name.is_empty() => Err("it has no name".into()),
                "" if !cut_short => Ok(Object::new().into()),
                text => json::parse::<Value>(text.as_bytes()),
            };
            match args {
                Ok(args) => {
                    let tool_call_id = if id.is_empty() { format!("call_{}", Uuid::new_v4().simple()) } else { id };
                    let call = ToolCall { tool_call_id, tool_name: name, args, extra: Object::new() };
                    events.push(Event::ToolCall { call: call.into() });
                }
                Err(_) if cut_short => {}
                Err(why) => return Err(malformed(format!("the call of {name:?}: {why}"), arguments.as_bytes())),
            }
        }
        Ok(events)
    }
}
