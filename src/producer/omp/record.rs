//! Session events on their way into the log. omp repeats all that a message or a tool has written so far, and turnd
//! keeps only what is new, so the log grows with the answer.

use std::collections::{HashMap, VecDeque};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{clip, events::ToolOutput};
use crate::{
    model::Event,
    producer::{Output, upstream::for_users},
};

/// A tool call's arguments are gathered into pieces of this size, since each line leaves a `skip` in the chat stream.
const ARGUMENT_BYTES: usize = 1024;
/// How much of a running tool's output is kept. Its result has the rest.
const PROGRESS_BYTES: usize = 64 << 10;
/// How many calls may have a preview held back.
const PREVIEWS: usize = 32;

/// Large, opaque or about omp's insides.
const DROPPED: [&str; 10] = [
    "details",
    "preserveData",
    "providerPayload",
    "thinkingSignature",
    "partial",
    "partialArgs",
    "retryErrors",
    "telemetry",
    "coverage",
    "data",
];

#[derive(Default)]
pub struct Recorder {
    /// Put before each `messageId`, since omp's start again with each process.
    prefix: String,
    /// What the user wrote, in place of the prompt that the product and turnd made of it.
    question: Option<String>,
    event_bytes: usize,
    /// The update that the coming text belongs to. See [`Event::session`].
    update: Option<Value>,
    arguments: Option<Value>,
    /// The latest preview of each call, which replaces the earlier ones.
    previews: IndexMap<String, Value>,
    /// Each running tool's output as omp last gave it, and how much was recorded.
    progress: HashMap<String, (String, usize)>,
}

impl Recorder {
    pub fn new(prefix: String, question: Option<String>, event_bytes: usize) -> Self {
        Self { prefix, question, event_bytes, ..Self::default() }
    }

    pub fn record(&mut self, mut event: Value, out: &mut VecDeque<Output>) {
        if let Some(id) = event["messageId"].as_str() {
            event["messageId"] = format!("{}{id}", self.prefix).into();
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, call) = (text(&event["type"]), text(&event["toolCallId"]));
        match (&*kind, &*text(&event["assistantMessageEvent"]["type"])) {
            ("message_update", "text_delta" | "thinking_delta") => {
                event["assistantMessageEvent"]["delta"] = "".into();
                if self.update.as_ref() != Some(&event) {
                    self.flush_arguments(out);
                    self.write(event.clone(), out);
                    self.update = Some(event);
                }
                return;
            }
            ("message_update", "toolcall_delta") => return self.gather(event, out),
            ("message_update", "text_end" | "thinking_end") => remove(&mut event["assistantMessageEvent"], "content"),
            ("message_update", "start") => remove(&mut event["assistantMessageEvent"], "message"),
            ("message_start" | "turn_end", _) => {
                ["content", "files"].into_iter().for_each(|key| remove(&mut event["message"], key));
                remove(&mut event, "toolResults");
            }
            ("message_end", _) if event["message"].is_object() => self.abridge(&mut event["message"]),
            ("agent_end", _) => {
                let count = event["messageCount"].as_u64().or(event["messages"].as_array().map(|all| all.len() as u64));
                (event["messageCount"], event["messages"]) = (count.into(), json!([]));
            }
            ("tool_stream_update", _) if self.previews.len() < PREVIEWS => {
                return drop(self.previews.insert(call, event));
            }
            ("tool_execution_start", _) => drop(self.progress.insert(call, Default::default())),
            ("tool_execution_update", _) => match self.news(&call, event["partialResult"].take()) {
                Some(delta) => {
                    event = json!({ "type": kind, "toolCallId": call, "toolName": event["toolName"], "delta": delta });
                }
                None => return,
            },
            ("tool_execution_end", _) => drop(self.progress.remove(&call)),
            ("notice", _) => event["message"] = for_users(&text(&event["message"])).into(),
            _ => {}
        }
        self.flush(out);
        self.write(event, out);
    }

    /// Writes what was held back.
    pub fn flush(&mut self, out: &mut VecDeque<Output>) {
        self.flush_arguments(out);
        std::mem::take(&mut self.previews).into_values().for_each(|preview| self.write(preview, out));
    }

    fn flush_arguments(&mut self, out: &mut VecDeque<Output>) {
        self.arguments.take().into_iter().for_each(|held| self.write(held, out));
    }

    fn gather(&mut self, mut event: Value, out: &mut VecDeque<Output>) {
        let update = &mut event["assistantMessageEvent"];
        let Some(more) = update["delta"].as_str().filter(|more| !more.is_empty()) else { return };
        let same_call = |held: &mut Value| held["assistantMessageEvent"]["contentIndex"] == update["contentIndex"];
        let held = self.arguments.take_if(same_call).unwrap_or_default();
        let joined = format!("{}{more}", held["assistantMessageEvent"]["delta"].as_str().unwrap_or_default());
        let is_full = joined.len() >= ARGUMENT_BYTES;
        update["delta"] = joined.into();
        self.flush_arguments(out);
        if is_full { self.write(event, out) } else { self.arguments = Some(event) }
    }

    /// What a tool has added. Once omp shows only the end of a long output, that is its last lines.
    fn news(&mut self, call: &str, output: Value) -> Option<String> {
        let now = serde_json::from_value::<ToolOutput>(output).ok()?.text();
        let (before, recorded) = self.progress.get_mut(call).filter(|(_, recorded)| *recorded < PROGRESS_BYTES)?;
        let last_line = || before.trim_end().rsplit('\n').next().unwrap_or_default();
        let new = now.strip_prefix(&**before).or_else(|| Some(now.rsplit_once(last_line())?.1)).unwrap_or(&now);
        let new = clip(new, PROGRESS_BYTES - *recorded).into_owned();
        (*before, *recorded) = (now, *recorded + new.len());
        Some(new).filter(|new| !new.is_empty())
    }

    fn abridge(&mut self, message: &mut Value) {
        match message["role"].as_str() {
            Some("user") => self.question.take().into_iter().for_each(|text| message["content"] = text.into()),
            // `tool_execution_end` has the one, and the other is what omp tells its model.
            Some("toolResult" | "developer") => remove(message, "content"),
            Some("custom") if message["display"] != true => remove(message, "content"),
            Some("fileMention") => {
                message["files"].as_array_mut().into_iter().flatten().for_each(|it| remove(it, "content"))
            }
            _ => {}
        }
    }

    fn write(&mut self, mut event: Value, out: &mut VecDeque<Output>) {
        self.update = None;
        scrub(&mut event);
        let mut line = Event::session(&event);
        if line.size() > self.event_bytes {
            shorten(&mut event);
            event["truncated"] = true.into();
            line = Event::session(&event);
        }
        out.extend((line.size() <= self.event_bytes).then_some(Output::Event(line)));
    }
}

fn remove(object: &mut Value, key: &str) {
    object.as_object_mut().into_iter().for_each(|keys| drop(keys.shift_remove(key)));
}

fn scrub(value: &mut Value) {
    match value {
        Value::Array(all) => all.iter_mut().for_each(scrub),
        Value::Object(keys) => {
            keys.retain(|key, _| !DROPPED.contains(&&**key));
            for (key, value) in keys {
                match (&**key, value) {
                    // A tool's own data.
                    ("args" | "arguments" | "update", _) => {}
                    ("errorMessage" | "finalError" | "reason", Value::String(text)) => *text = for_users(text),
                    (_, value) => scrub(value),
                }
            }
        }
        _ => {}
    }
}

/// Cuts each long string, so that an event that is too large keeps its shape.
pub fn shorten(value: &mut Value) {
    match value {
        Value::String(text) => *text = clip(text, 4096).into_owned(),
        Value::Array(all) => {
            all.truncate(256);
            all.iter_mut().for_each(shorten);
        }
        Value::Object(keys) => keys.values_mut().for_each(shorten),
        _ => {}
    }
}
