//! The events of AG-UI.
//!
//! A client appends to the messages that it has. So wherever it may have the wrong ones (on a replay, after an
//! interrupt, when text is taken back), it gets a snapshot: the thread's history, and the fold of the log up to there.

use std::collections::HashSet;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Encoder,
    cue::{Ask, Cue, Reader, Voice, fields},
    frames::{Frames, PING, Passage},
};
use crate::{
    cluster::Subscription,
    model::{
        Chunk, Event, FilePart, Fold, Message, Object, Part, Refusal, Role, Seq, Status, ThreadId, ToolCall, ToolStatus,
    },
};

/// A client refuses an event of more than about 10 MB, so a snapshot leaves out what is older than this.
pub const HISTORY_BYTES: usize = 4 * 1024 * 1024;

/// The lines that open every log. After them, a turn that was queued has its place in the thread.
pub const OPENING: Seq = 2;

/// One request of a client.
pub struct Run {
    pub thread: ThreadId,
    pub id: String,
    /// The ids of the messages that the client came with, or last got in a snapshot.
    pub messages: Vec<String>,
    /// Whether the client has any reasoning, which a snapshot removes only if it has some itself.
    pub has_reasoning: bool,
}

pub struct AgUi {
    run: Run,
    reader: Reader,
    out: Frames,
    /// The lines up to this one go into a snapshot, by way of the fold.
    known: Seq,
    fold: Fold,
    ids: Ids,
    /// The last message, if more text may go into it, and whether it is open.
    passage: Option<(Passage, bool)>,
    pub(super) halt: Option<Halt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    Finished,
    /// The log is to be read again from its start.
    Rewind,
    /// The snapshot is due. The lines after this one follow it.
    Snapshot(Seq),
}

/// One answer is several messages here: one for each passage and each call. The first that is no reasoning has the
/// answer's own id.
#[derive(Default)]
struct Ids {
    said: usize,
    thought: usize,
}

impl Ids {
    fn next(&mut self, answer: &str, voice: Voice) -> String {
        match voice {
            Voice::Text => {
                self.said += 1;
                if self.said == 1 { answer.into() } else { format!("{answer}:{}", self.said) }
            }
            Voice::Reasoning => {
                self.thought += 1;
                format!("{answer}:reasoning:{}", self.thought)
            }
        }
    }
}

fn result_id(answer: &str, call: &str) -> String {
    format!("{answer}:result:{call}")
}

impl Run {
    fn event(&self, kind: &str) -> Value {
        json!({ "type": kind, "threadId": self.thread, "runId": self.id })
    }

    /// Makes these the client's messages.
    fn replace(&mut self, answer: &str, messages: Vec<Value>, out: &mut Frames) {
        let ids: Vec<String> = messages.iter().filter_map(|message| Some(message["id"].as_str()?.into())).collect();
        // A client leaves what it has in place, and appends the rest. So it must first lose all that follows a gap.
        let listed: HashSet<_> = ids.iter().collect();
        let kept: Vec<_> = self.messages.iter().filter(|id| listed.contains(id)).collect();
        if let Some(gap) = kept.iter().zip(&ids).position(|(kept, id)| *kept != id) {
            out.event(&self.snapshot(&self.id, messages[..gap].to_vec()));
        }
        out.event(&self.snapshot(answer, messages));
        self.messages = ids;
    }

    fn snapshot(&self, answer: &str, mut messages: Vec<Value>) -> Value {
        if self.has_reasoning && messages.iter().all(|message| message["role"] != "reasoning") {
            let id = Ids::default().next(answer, Voice::Reasoning);
            messages.push(json!({ "id": id, "role": "reasoning", "content": "" }));
        }
        json!({ "type": "MESSAGES_SNAPSHOT", "messages": messages })
    }

    /// The whole response for a thread that has no turn to read.
    pub fn idle(mut self, history: &[Message]) -> Bytes {
        let mut out = Frames::default();
        out.event(&self.event("RUN_STARTED"));
        self.replace(&self.id.clone(), history.iter().flat_map(messages).collect(), &mut out);
        out.event(&self.event("RUN_FINISHED"));
        out.take()
    }
}

impl AgUi {
    /// With a `known` of 0 there is no snapshot, which suits a client that has just asked.
    pub fn new(run: Run, reader: Reader, known: Seq) -> Self {
        let mut out = Frames::default();
        let mut started = run.event("RUN_STARTED");
        started["metadata"] = json!({ "turnId": reader.turn });
        out.event(&started);
        Self { run, reader, out, known, fold: Fold::default(), ids: Ids::default(), passage: None, halt: None }
    }

    fn act(&mut self, seq: Seq, cue: Cue<'_>) {
        match cue {
            Cue::Start | Cue::Answer { .. } => {}
            Cue::Delta(voice, quoted) => {
                if !matches!(&self.passage, Some((passage, true)) if passage.voice == voice) {
                    self.open(voice);
                }
                self.passage.iter().for_each(|(passage, _)| self.out.delta(passage, &quoted));
            }
            Cue::Call { call, is_new } => self.call(&call, is_new),
            Cue::Result { id, outcome, unannounced } => {
                unannounced.iter().for_each(|call| self.call(call, true));
                let content = match outcome.ok {
                    true => text_of(outcome.result.as_ref()),
                    false => outcome.message.unwrap_or_else(|| "The tool failed.".into()),
                };
                self.out.event(&json!({
                    "type": "TOOL_CALL_RESULT", "messageId": result_id(&self.reader.answer_id(), &id),
                    "toolCallId": id, "content": content, "metadata": { "ok": outcome.ok },
                }));
            }
            Cue::Ask(ask) if ask.is_open => {
                self.finish(Some(json!({ "type": "interrupt", "interrupts": [interrupt(ask)] })));
            }
            Cue::Ask(_) => {}
            Cue::Aside { name, data } => {
                #[derive(Serialize)]
                #[serde(tag = "type", rename = "CUSTOM")]
                struct Custom<'a> {
                    name: &'a str,
                    value: &'a RawValue,
                }
                self.out.event(&Custom { name: &name, value: &data });
            }
            Cue::Retract(_) => {
                self.close();
                self.reader.rewind();
                (self.known, self.halt) = (seq, Some(Halt::Rewind));
            }
            Cue::End(status) => match self.reader.failure.take() {
                Some(failure) => {
                    self.close();
                    self.out.event(&json!({ "type": "RUN_ERROR", "message": failure.message, "code": failure.code }));
                    self.halt = Some(Halt::Finished);
                }
                None => self.finish((status == Status::Cancelled).then(|| json!({ "type": "cancelled" }))),
            },
        }
    }

    fn open(&mut self, voice: Voice) {
        self.close();
        let id = match self.passage.take() {
            Some((passage, _)) if passage.voice == voice => passage.id,
            _ => self.ids.next(&self.reader.answer_id(), voice),
        };
        if voice == Voice::Text {
            self.out.event(&json!({ "type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant" }));
        } else {
            self.run.has_reasoning = true;
            self.out.event(&json!({ "type": "REASONING_START", "messageId": id }));
            self.out.event(&json!({ "type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning" }));
        }
        self.passage = Some((passage(voice, id), true));
    }

    fn close(&mut self) {
        let Some((passage, is_open @ true)) = &mut self.passage else { return };
        *is_open = false;
        let ends: &[_] = match passage.voice {
            Voice::Text => &["TEXT_MESSAGE_END"],
            Voice::Reasoning => &["REASONING_MESSAGE_END", "REASONING_END"],
        };
        ends.iter().for_each(|end| self.out.event(&json!({ "type": end, "messageId": passage.id })));
    }

    /// A client that has the call already takes the new arguments in place of the old.
    fn call(&mut self, ToolCall { tool_call_id: id, tool_name, args, .. }: &ToolCall, is_new: bool) {
        let mut start = json!({ "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool_name });
        if is_new {
            self.close();
            self.passage = None;
            start["parentMessageId"] = self.ids.next(&self.reader.answer_id(), Voice::Text).into();
        }
        self.out.event(&start);
        self.out.event(&json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": args.to_string() }));
        self.out.event(&json!({ "type": "TOOL_CALL_END", "toolCallId": id }));
    }

    fn finish(&mut self, outcome: Option<Value>) {
        self.close();
        let mut finished = self.run.event("RUN_FINISHED");
        if let Some(outcome) = outcome {
            finished["outcome"] = outcome;
        }
        if let Some(usage) = &self.reader.usage {
            finished["usage"] =
                json!([{ "inputTokens": usage.prompt_tokens, "outputTokens": usage.completion_tokens }]);
        }
        self.out.event(&finished);
        self.halt = Some(Halt::Finished);
    }

    /// `history` may hold this turn's answer, or an earlier run's.
    pub(super) fn snapshot(&mut self, history: &[Message]) -> Bytes {
        let (answer, fold) = (self.reader.answer_id(), std::mem::take(&mut self.fold));
        let mut all: Vec<_> = history.iter().take_while(|message| message.id != answer).flat_map(messages).collect();
        let Split { messages, ids, last } = Split::of(&answer, fold.parts());
        (self.ids, self.passage) = (ids, last.map(|(voice, id)| (passage(voice, id), false)));
        all.extend(messages);
        self.run.has_reasoning |= all.iter().any(|message| message["role"] == "reasoning");
        self.run.replace(&answer, all, &mut self.out);
        self.out.take()
    }
}

impl Encoder for AgUi {
    const CONTENT_TYPE: &str = "text/event-stream";

    fn lines(&mut self, lines: Chunk) -> Bytes {
        self.out.reserve(lines.bytes.len() + 96 * (lines.last - lines.after) as usize);
        for (seq, line) in lines.lines() {
            let cue = self.reader.cue(seq, line);
            if seq <= self.known {
                Event::parse(line).iter().for_each(|event| self.fold.apply(seq, event));
                self.halt = (seq == self.known).then_some(Halt::Snapshot(seq));
            } else if let Some(cue) = cue {
                self.act(seq, cue);
            }
            if self.halt.is_some() {
                break;
            }
        }
        // A queued turn that was cancelled ends within its opening lines.
        if lines.last <= self.known && lines.is_final() {
            self.finish(Some(json!({ "type": "cancelled" })));
        }
        self.out.take()
    }

    fn heartbeat(&mut self, _: Bytes) -> Bytes {
        self.out.raw(&PING);
        self.out.take()
    }

    fn is_halted(&self) -> bool {
        self.halt.is_some()
    }

    async fn go_on(&mut self, subscription: &mut Subscription) -> Result<Option<Bytes>, Refusal> {
        match self.halt.take() {
            Some(Halt::Rewind) => {
                subscription.seek(0);
                Ok(Some(Bytes::new()))
            }
            Some(Halt::Snapshot(seq)) => {
                subscription.seek(seq);
                let history = subscription.history(&self.run.thread, HISTORY_BYTES).await?;
                Ok(Some(self.snapshot(&history)))
            }
            Some(Halt::Finished) | None => Ok(None),
        }
    }
}

fn passage(voice: Voice, id: String) -> Passage {
    let kind = if voice == Voice::Text { "TEXT_MESSAGE_CONTENT" } else { "REASONING_MESSAGE_CONTENT" };
    let event = json!({ "type": kind, "messageId": id });
    Passage::new(voice, id, &event)
}

fn text_of(output: Option<&Value>) -> String {
    match output {
        Some(Value::String(text)) => text.clone(),
        other => other.map(Value::to_string).unwrap_or_default(),
    }
}

fn interrupt(Ask { handle, request, call, is_approval, .. }: Ask) -> Value {
    let reason = match (&call, is_approval) {
        (Some(_), _) => "tool_call",
        (None, true) => "confirmation",
        (None, false) => "input_required",
    };
    let mut interrupt = json!({
        "id": handle, "reason": reason, "message": request.get("title").and_then(Value::as_str).unwrap_or_default(),
        "responseSchema": schema(&request), "metadata": { "ask": request },
    });
    call.into_iter().for_each(|call| interrupt["toolCallId"] = call.into());
    interrupt
}

/// The JSON Schema of an ask's answer.
fn schema(ask: &Object) -> Value {
    let property = |field: &Value| {
        let mut property = match field["type"].as_str() {
            Some(kind @ ("number" | "boolean")) => json!({ "type": kind }),
            Some("select") => {
                let mut list = json!({ "type": "array", "items": { "type": "string" } });
                if field["allowCustom"] != true {
                    let options = field["options"].as_array().into_iter().flatten();
                    list["items"]["enum"] = options.map(|option| option["value"].clone()).collect();
                }
                if field["multi"] != true {
                    list["maxItems"] = 1.into();
                }
                list
            }
            _ => json!({ "type": "string" }),
        };
        let keys = [("label", "title"), ("min", "minimum"), ("max", "maximum"), ("maxLength", "maxLength")];
        for (ours, theirs) in keys.into_iter().filter(|(ours, _)| !field[ours].is_null()) {
            property[theirs] = field[ours].clone();
        }
        Some((field["name"].as_str()?.to_owned(), property))
    };
    let required: Vec<_> = fields(ask).filter(|field| field["required"] != false).map(|field| &field["name"]).collect();
    json!({ "type": "object", "properties": fields(ask).filter_map(property).collect::<Object>(), "required": required })
}

/// A stored message as AG-UI's.
fn messages(message: &Message) -> Vec<Value> {
    let content = match message.role {
        Role::Assistant => return Split::of(&message.id, &message.parts).messages,
        Role::Tool => return Vec::new(),
        Role::User if message.parts.iter().any(|part| media(part).is_some()) => {
            let text = (!message.content.is_empty()).then(|| json!({ "type": "text", "text": message.content }));
            text.into_iter().chain(message.parts.iter().filter_map(media)).collect()
        }
        Role::User | Role::System => json!(message.content),
    };
    vec![json!({ "id": message.id, "role": message.role, "content": content })]
}

fn media(part: &Part) -> Option<Value> {
    let FilePart { url, path, filename, .. } = part.file()?;
    let inline = url.as_ref().and_then(|url| url.strip_prefix("data:")?.split_once(";base64,"));
    let source = match (inline, url, path) {
        (Some((mime_type, value)), ..) => json!({ "type": "data", "value": value, "mimeType": mime_type }),
        (None, Some(url), _) => json!({ "type": "url", "value": url }),
        (None, None, path) => json!({ "type": "file", "value": path.as_ref()? }),
    };
    let kind = if matches!(part, Part::Image(_)) { "image" } else { "document" };
    let mut media = json!({ "type": kind, "source": source });
    filename.iter().for_each(|name| media["metadata"] = json!({ "filename": name }));
    Some(media)
}

/// An answer's parts as the messages that its events would have made.
#[derive(Default)]
struct Split {
    messages: Vec<Value>,
    ids: Ids,
    /// The last message, if it is a passage.
    last: Option<(Voice, String)>,
}

impl Split {
    fn of(answer: &str, parts: &[Part]) -> Self {
        let mut split = Self::default();
        for part in parts {
            match part {
                Part::Text { text, .. } => split.passage(answer, Voice::Text, text),
                Part::Reasoning { text } => split.passage(answer, Voice::Reasoning, text),
                Part::Tool(call) => {
                    let function = json!({ "name": call.tool, "arguments": call.state.input.to_string() });
                    split.last = None;
                    split.messages.push(json!({
                        "id": split.ids.next(answer, Voice::Text), "role": "assistant",
                        "toolCalls": [{ "id": call.id, "type": "function", "function": function }],
                    }));
                    if call.state.status != ToolStatus::Running {
                        let content = call.state.error.clone().unwrap_or_else(|| text_of(call.state.output.as_ref()));
                        split.messages.push(json!({
                            "id": result_id(answer, &call.id), "role": "tool", "toolCallId": call.id,
                            "content": content, "metadata": { "ok": call.state.status == ToolStatus::Completed },
                        }));
                    }
                }
                _ => {}
            }
        }
        split
    }

    fn passage(&mut self, answer: &str, voice: Voice, text: &str) {
        let same = self.messages.last_mut().filter(|_| self.last.as_ref().is_some_and(|last| last.0 == voice));
        if let Some(Value::String(content)) = same.map(|message| &mut message["content"]) {
            return content.push_str(text);
        }
        let id = self.ids.next(answer, voice);
        let role = if voice == Voice::Text { "assistant" } else { "reasoning" };
        self.messages.push(json!({ "id": id, "role": role, "content": text }));
        self.last = Some((voice, id));
    }
}
