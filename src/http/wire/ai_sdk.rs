//! The UI message stream of the Vercel AI SDK, in the words that versions 6 and 7 share.
//!
//! A response ends at an open ask, since the client answers with a new request. That one is told only what follows.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Encoder,
    cue::{Ask, AskHandle, Cue, Reader, Voice},
    frames::{Frames, PING, Passage},
};
use crate::{
    cluster::Subscription,
    model::{
        AskOutcome, AskStatus, Chunk, Code, Message, Object, Part, Refusal, Seq, Status, ToolCall, ToolOutcome,
        ToolStatus,
    },
};

/// The tool as which a client sees an ask.
pub const ASK_TOOL: &str = "ask";

const UNANSWERED: &str = "Nobody answered.";

pub struct AiSdk {
    reader: Reader,
    out: Frames,
    /// The client has the message up to this line, which is an ask.
    known: Seq,
    /// Whether the client understands `reset-step`, which is fatal to version 6.
    resets: bool,
    started: bool,
    passage: Option<Passage>,
    step: Option<Step>,
    asks: HashMap<String, Shown>,
    /// Calls whose part says that they were denied, which their result must not replace.
    denied: HashSet<String>,
    pub(super) halt: Option<Halt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    Finished,
    /// The client shows text that was taken back, and only a replay can remove it.
    Void,
}

/// About one call of a model.
struct Step {
    /// The last delta before it, and its own first line.
    after: Seq,
    first: Seq,
    calls: Vec<String>,
    has_result: bool,
}

/// An ask as the client got it.
struct Shown {
    handle: AskHandle,
    /// The call whose part carries it, unless it has a part of its own.
    call: Option<String>,
    is_approval: bool,
    is_open: bool,
}

impl AiSdk {
    pub fn new(reader: Reader, known: Seq, resets: bool) -> Self {
        Self {
            reader,
            out: Frames::default(),
            known,
            resets,
            started: false,
            passage: None,
            step: None,
            asks: HashMap::new(),
            denied: HashSet::new(),
            halt: None,
        }
    }

    fn start(&mut self) {
        self.started = true;
        let metadata = json!({ "turnId": self.reader.turn, "status": Status::Running });
        self.out.event(&json!({ "type": "start", "messageId": self.reader.answer_id(), "messageMetadata": metadata }));
    }

    fn act(&mut self, seq: Seq, shown_before: Seq, cue: Cue<'_>) {
        match cue {
            Cue::Start => {}
            Cue::Delta(voice, quoted) => {
                if self.passage.as_ref().is_none_or(|passage| passage.voice != voice) {
                    self.begin_part(seq, shown_before);
                    let (id, kind) = (seq.to_string(), name(voice));
                    self.out.event(&json!({ "type": format!("{kind}-start"), "id": id }));
                    let event = json!({ "type": format!("{kind}-delta"), "id": id });
                    self.passage = Some(Passage::new(voice, id, &event));
                }
                self.passage.iter().for_each(|passage| self.out.delta(passage, &quoted));
            }
            Cue::Call { call, is_new: true } => self.call(seq, &call),
            // In a later step, the client would take it for a second call.
            Cue::Call { call, .. } if self.is_in_step(&call.tool_call_id) => self.input(&call),
            Cue::Call { .. } => {}
            Cue::Result { id, outcome, unannounced } => {
                unannounced.iter().for_each(|call| self.call(seq, call));
                self.result(&id, outcome);
            }
            Cue::Ask(ask) => self.ask(ask),
            Cue::Answer { id, outcome, answers } => self.answer(&id, outcome, answers),
            Cue::Aside { name, data } => self.aside(&name, &data),
            Cue::Retract(to_seq) => self.retract(to_seq),
            Cue::End(status) => self.end(status),
        }
    }

    /// What follows a tool's result comes from the model's next call.
    fn begin_part(&mut self, seq: Seq, after: Seq) {
        self.end_passage();
        if self.step.as_ref().is_some_and(|step| step.has_result) {
            self.end_step();
        }
        if self.step.is_none() {
            self.out.raw(b"data: {\"type\":\"start-step\"}\n\n");
            self.step = Some(Step { after, first: seq, calls: Vec::new(), has_result: false });
        }
    }

    fn end_passage(&mut self) {
        if let Some(Passage { voice, id, .. }) = self.passage.take() {
            self.out.event(&json!({ "type": format!("{}-end", name(voice)), "id": id }));
        }
    }

    fn end_step(&mut self) {
        self.end_passage();
        if self.step.take().is_some() {
            self.out.raw(b"data: {\"type\":\"finish-step\"}\n\n");
        }
    }

    fn is_in_step(&self, call: &String) -> bool {
        self.step.as_ref().is_some_and(|step| step.calls.contains(call))
    }

    fn call(&mut self, seq: Seq, call: &ToolCall) {
        self.begin_part(seq, self.reader.shown);
        self.step.iter_mut().for_each(|step| step.calls.push(call.tool_call_id.clone()));
        self.input(call);
    }

    /// `providerExecuted` keeps the browser from running the tool, and from posting its result as a new turn.
    fn input(&mut self, ToolCall { tool_call_id: id, tool_name, args, .. }: &ToolCall) {
        self.out.event(&json!({
            "type": "tool-input-available", "toolCallId": id, "toolName": tool_name, "input": args,
            "providerExecuted": true,
        }));
    }

    fn result(&mut self, id: &str, ToolOutcome { ok, result, message, .. }: ToolOutcome) {
        self.step.iter_mut().for_each(|step| step.has_result = true);
        if !self.denied.contains(id) {
            self.output(id, if ok { Ok(result.into()) } else { Err(message.as_deref().unwrap_or("The tool failed.")) });
        }
    }

    fn output(&mut self, id: &str, output: Result<Value, &str>) {
        let (kind, key, value) = match output {
            Ok(value) => ("tool-output-available", "output", value),
            Err(why) => ("tool-output-error", "errorText", why.into()),
        };
        self.out.event(&json!({ "type": kind, "toolCallId": id, key: value, "providerExecuted": true }));
    }

    fn ask(&mut self, Ask { handle, id, request, is_approval, call, is_open }: Ask) {
        // The SDK's rules for sending an answer look at the last step alone, and wait until no tool in it is running.
        let alone = self.reader.running().count() == 1;
        let call = call.filter(|call| is_approval && alone && self.is_in_step(call));
        if call.is_none() {
            self.end_step();
            self.begin_part(handle.seq, self.reader.shown);
            self.out.event(&json!({
                "type": "tool-input-available", "toolCallId": handle, "toolName": ASK_TOOL, "input": request,
                "providerExecuted": is_approval || !is_open,
            }));
        }
        let shown = Shown { handle, call, is_approval, is_open };
        if is_approval && is_open {
            self.request_approval(&shown);
        }
        self.asks.insert(id, shown);
        self.end_step();
        if is_open && handle.seq > self.known {
            self.finish(&json!({ "type": "finish", "finishReason": "tool-calls" }));
        }
    }

    fn request_approval(&mut self, ask: &Shown) {
        self.out.event(&json!({ "type": "tool-approval-request", "toolCallId": ask.part(), "approvalId": ask.handle }));
    }

    fn answer(&mut self, id: &str, outcome: AskOutcome, answers: Object) {
        let Some(ask) = self.asks.remove(id) else { return };
        match outcome {
            AskOutcome::Declined if ask.is_approval => {
                // A denied part is expected to have an approval, which a client that never saw it open lacks.
                if !ask.is_open && ask.handle.seq > self.known {
                    self.request_approval(&ask);
                }
                self.out.event(&json!({ "type": "tool-output-denied", "toolCallId": ask.part() }));
                self.denied.extend(ask.call);
            }
            // The call's own result follows.
            _ if ask.call.is_some() => {}
            AskOutcome::Accepted => self.output(&ask.part(), Ok(answers.into())),
            AskOutcome::Declined => self.output(&ask.part(), Err("Declined.")),
            AskOutcome::Cancelled => self.output(&ask.part(), Err(UNANSWERED)),
        }
    }

    fn aside(&mut self, name: &str, data: &RawValue) {
        #[derive(Serialize)]
        struct Data<'a> {
            r#type: String,
            data: &'a RawValue,
        }
        if matches!(name, "notice" | "steer") {
            self.end_passage();
        }
        match own_chunk(name, data) {
            Some(chunk) => self.out.event(&chunk),
            None => self.out.event(&Data { r#type: format!("data-{name}"), data }),
        }
    }

    fn retract(&mut self, to_seq: Seq) {
        match &self.step {
            Some(step) if self.resets && (step.after..step.first).contains(&to_seq) && step.calls.is_empty() => {
                (self.reader.shown, self.passage) = (step.after, None);
                self.out.event(&json!({ "type": "reset-step" }));
                self.end_step();
            }
            _ => self.halt = Some(Halt::Void),
        }
    }

    fn end(&mut self, status: Status) {
        self.end_step();
        let mut metadata = json!({ "status": status });
        if let Some(usage) = &self.reader.usage {
            metadata["usage"] = json!({ "inputTokens": usage.prompt_tokens, "outputTokens": usage.completion_tokens });
        }
        if status == Status::Complete {
            let reason = match self.reader.finish_reason.as_deref() {
                None | Some("stop") => "stop",
                Some("length") => "length",
                Some("content_filter") => "content-filter",
                Some("tool_calls") => "tool-calls",
                Some(_) => "other",
            };
            return self.finish(&json!({ "type": "finish", "finishReason": reason, "messageMetadata": metadata }));
        }
        // The client reads nothing after an error, and learns nothing from an abort.
        let failure = self.reader.failure.take();
        failure.iter().for_each(|failure| metadata["error"] = json!(failure));
        self.out.event(&json!({ "type": "message-metadata", "messageMetadata": metadata }));
        self.finish(&match failure {
            Some(failure) => json!({ "type": "error", "errorText": failure.message }),
            None => json!({ "type": "abort" }),
        });
    }

    fn finish(&mut self, last: &Value) {
        self.out.event(last);
        self.out.raw(b"data: [DONE]\n\n");
        self.halt = Some(Halt::Finished);
    }
}

impl Shown {
    fn part(&self) -> String {
        self.call.clone().unwrap_or_else(|| self.handle.to_string())
    }
}

fn name(voice: Voice) -> &'static str {
    match voice {
        Voice::Text => "text",
        Voice::Reasoning => "reasoning",
    }
}

/// A producer's file or source, if it has all that the SDK's chunk of that name needs.
fn own_chunk(name: &str, data: &RawValue) -> Option<Object> {
    let (needed, optional): (&[&str], &[&str]) = match name {
        "file" => (&["url", "mediaType"], &[]),
        "source-url" => (&["sourceId", "url"], &["title"]),
        "source-document" => (&["sourceId", "mediaType", "title"], &["filename"]),
        _ => return None,
    };
    let mut chunk: Object = serde_json::from_str(data.get()).ok()?;
    chunk.retain(|key, value| value.is_string() && needed.iter().chain(optional).any(|known| known == key));
    chunk.insert("type".into(), name.into());
    needed.iter().all(|key| chunk.contains_key(*key)).then_some(chunk)
}

impl Encoder for AiSdk {
    const CONTENT_TYPE: &str = "text/event-stream";

    fn lines(&mut self, lines: Chunk) -> Bytes {
        self.out.reserve(lines.bytes.len() + 24 * (lines.last - lines.after) as usize);
        for (seq, line) in lines.lines() {
            let shown_before = self.reader.shown;
            if let Some(cue) = self.reader.cue(seq, line) {
                if !self.started {
                    self.start();
                }
                self.act(seq, shown_before, cue);
            }
            if seq <= self.known {
                self.out.clear();
                self.halt = None;
                if seq == self.known {
                    self.start();
                }
            } else if self.halt.is_some() {
                break;
            }
        }
        self.out.take()
    }

    fn heartbeat(&mut self, _: Bytes) -> Bytes {
        PING
    }

    fn is_halted(&self) -> bool {
        self.halt.is_some()
    }

    async fn go_on(&mut self, _: &mut Subscription) -> Result<Option<Bytes>, Refusal> {
        match self.halt {
            Some(Halt::Void) => Err(Code::Internal.because("Text was taken back, so the client has to resume.")),
            _ => Ok(None),
        }
    }
}

/// A stored message as a `UIMessage`.
pub fn message(message: &Message) -> Value {
    let part = |part: &Part| match part {
        Part::Text { text, .. } => (!text.is_empty()).then(|| json!({ "type": "text", "text": text })),
        Part::Reasoning { text } => Some(json!({ "type": "reasoning", "text": text })),
        Part::Tool(call) => {
            let output = match call.state.status {
                ToolStatus::Completed => Ok(call.state.output.clone().into()),
                _ => Err(call.state.error.as_deref().unwrap_or("The tool did not finish.")),
            };
            Some(tool_part(&call.tool, &call.id, &call.state.input, output))
        }
        Part::Interaction { id, status, answers, .. } => {
            let output = match status {
                AskStatus::Answered => Ok(answers.clone().unwrap_or_default().into()),
                AskStatus::Declined => Err("Declined."),
                _ => Err(UNANSWERED),
            };
            Some(tool_part(ASK_TOOL, id, &json!(part), output))
        }
        Part::Image(file) | Part::File(file) => {
            let media_type = file.media_type.as_deref().unwrap_or("application/octet-stream");
            let mut part =
                json!({ "type": "file", "mediaType": media_type, "url": file.url.as_ref().or(file.path.as_ref())? });
            file.filename.iter().for_each(|name| part["filename"] = json!(name));
            Some(part)
        }
        Part::Notice(notice) => Some(json!({ "type": "data-notice", "data": notice })),
        Part::Steer(steer) => Some(json!({ "type": "data-steer", "data": steer })),
        Part::Plan(plan) => Some(json!({ "type": "data-plan", "data": plan })),
        Part::Mention { .. } | Part::Other(_) => None,
    };
    let parts: Vec<_> = message.parts.iter().filter_map(part).collect();
    let mut shown = json!({ "id": message.id, "role": message.role, "parts": parts });
    if let Some(turn) = message.turn_id {
        shown["metadata"] = json!({ "turnId": turn, "status": message.status });
    }
    shown
}

fn tool_part(tool: &str, id: &str, input: &Value, output: Result<Value, &str>) -> Value {
    let (state, key, value) = match output {
        Ok(value) => ("output-available", "output", value),
        Err(why) => ("output-error", "errorText", why.into()),
    };
    json!({
        "type": format!("tool-{tool}"), "toolCallId": id, "state": state, "input": input, key: value,
        "providerExecuted": true,
    })
}
