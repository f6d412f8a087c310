//! Reads a log for the protocols that are not turnd's own, and keeps what all of them need to remember.

use std::{borrow::Cow, fmt, str::FromStr};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, value::RawValue};

use super::Outline;
use crate::model::{
    AskOutcome, Event, Failure, Object, RawEvent, Seq, Status, TokenCounts, ToolCall, ToolOutcome, TurnId, json,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Voice {
    Text,
    Reasoning,
}

/// What a line means for a client.
pub enum Cue<'a> {
    /// The answer's id is known from here on.
    Start,
    /// Text that is not empty, as a JSON string.
    Delta(Voice, Cow<'a, [u8]>),
    /// A call that has no result yet. It may have come before, with other arguments.
    Call {
        call: ToolCall,
        is_new: bool,
    },
    /// `unannounced` is the call, if the log had none.
    Result {
        id: String,
        outcome: ToolOutcome,
        unannounced: Option<ToolCall>,
    },
    Ask(Ask),
    /// An ask is over. It is `cancelled` if nobody answered.
    Answer {
        id: String,
        outcome: AskOutcome,
        answers: Object,
    },
    /// A notice, a steering message, or an event of the product's own.
    Aside {
        name: String,
        data: Box<RawValue>,
    },
    /// Text that was already passed on is void after this line.
    Retract(Seq),
    End(Status),
}

pub struct Ask {
    pub handle: AskHandle,
    pub id: String,
    pub request: Object,
    /// Whether yes or no is a whole answer.
    pub is_approval: bool,
    /// The running call that it asks leave for.
    pub call: Option<String>,
    pub is_open: bool,
}

/// Names an ask by its line. A producer may use an ask's own id in every turn, so an old page could approve a new ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AskHandle {
    pub turn: TurnId,
    pub seq: Seq,
}

impl fmt::Display for AskHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.turn, self.seq)
    }
}

impl Serialize for AskHandle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for AskHandle {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (turn, seq) = text.split_once(':').ok_or(())?;
        Ok(Self { turn: turn.parse().map_err(drop)?, seq: seq.parse().map_err(drop)? })
    }
}

pub struct Reader {
    pub turn: TurnId,
    /// The id of the stored answer. A turn that was still queued has none until its log tells.
    answer_id: Option<String>,
    outline: Outline,
    /// Each call's tool, until it has its result.
    calls: IndexMap<String, Option<String>>,
    /// The last delta that was passed on.
    pub shown: Seq,
    pub usage: Option<TokenCounts>,
    pub failure: Option<Failure>,
    /// Unless it is `stop`.
    pub finish_reason: Option<String>,
}

impl Reader {
    pub fn new(turn: TurnId, answer_id: Option<String>, outline: Outline) -> Self {
        let calls = IndexMap::new();
        Self { turn, answer_id, outline, calls, shown: 0, usage: None, failure: None, finish_reason: None }
    }

    /// Makes ready to read the log again, without the text that was taken back.
    pub fn rewind(&mut self) {
        *self = Self::new(self.turn, self.answer_id.take(), std::mem::take(&mut self.outline));
    }

    pub fn answer_id(&self) -> String {
        self.answer_id.clone().unwrap_or_else(|| self.turn.to_string())
    }

    pub fn cue<'a>(&mut self, seq: Seq, line: &'a [u8]) -> Option<Cue<'a>> {
        if let Some((voice, quoted)) = delta(line) {
            return self.delta(seq, voice, quoted.into());
        }
        match Event::parse(line).ok()? {
            Event::Text(delta) => self.delta(seq, Voice::Text, json::to_vec(&delta.text).into()),
            Event::Reasoning(delta) => self.delta(seq, Voice::Reasoning, json::to_vec(&delta.text).into()),
            Event::ToolCall { call } => {
                let is_new = !self.calls.contains_key(&call.tool_call_id);
                self.calls.entry(call.tool_call_id.clone()).or_insert_with(|| Some(call.tool_name.clone())).as_ref()?;
                Some(Cue::Call { call: *call, is_new })
            }
            Event::ToolResult(result) => {
                let result = *result;
                let unannounced = self.calls.insert(result.tool_call_id.clone(), None).is_none().then(|| ToolCall {
                    tool_call_id: result.tool_call_id.clone(),
                    tool_name: result.tool_name,
                    args: Object::new().into(),
                    extra: Object::new(),
                });
                Some(Cue::Result { id: result.tool_call_id, outcome: result.outcome, unannounced })
            }
            Event::Interaction { request } => Some(Cue::Ask(self.ask(seq, request))),
            Event::InteractionAnswered { data } => {
                Some(Cue::Answer { id: data.id, outcome: data.outcome, answers: data.answers })
            }
            Event::InteractionCancel { data } => {
                Some(Cue::Answer { id: data.id, outcome: AskOutcome::Cancelled, answers: Object::new() })
            }
            Event::Notice(notice) => aside("notice", &notice),
            Event::Steer(steer) => aside("steer", &steer),
            Event::Retract { to_seq } => {
                self.usage = None;
                self.outline.retract(seq, to_seq);
                (self.shown > to_seq).then_some(Cue::Retract(to_seq))
            }
            Event::Usage { usage } => {
                self.usage = Some(*usage);
                None
            }
            Event::Error { data } => {
                self.failure = Some(data);
                None
            }
            Event::TurnStatus { status } => Some(Cue::End(status)),
            Event::Other(raw) => self.other(&raw),
            Event::Turn { .. } => None,
        }
    }

    /// The calls that have no result yet, with their tools.
    pub fn running(&self) -> impl Iterator<Item = (&String, &String)> {
        self.calls.iter().filter_map(|(id, tool)| Some((id, tool.as_ref()?)))
    }

    fn delta<'a>(&mut self, seq: Seq, voice: Voice, quoted: Cow<'a, [u8]>) -> Option<Cue<'a>> {
        if *quoted == *b"\"\"" || self.outline.is_void(seq) {
            return None;
        }
        self.shown = seq;
        Some(Cue::Delta(voice, quoted))
    }

    fn ask(&self, seq: Seq, request: Object) -> Ask {
        let text = |key| request.get(key).and_then(Value::as_str);
        let tool = request.get("subject").and_then(|subject| subject["toolName"].as_str());
        let mut meant =
            self.running().filter(|(_, name)| tool.map_or(text("kind") == Some("permission"), |tool| tool == *name));
        let call = meant.next().filter(|_| meant.next().is_none()).map(|(id, _)| id.clone());
        let is_approval = fields(&request).all(|field| field["required"] == false);
        Ask {
            handle: AskHandle { turn: self.turn, seq },
            id: text("id").unwrap_or_default().into(),
            is_open: self.outline.ask(seq).is_none_or(|ask| ask.is_open),
            is_approval,
            call,
            request,
        }
    }

    fn other(&mut self, raw: &RawEvent) -> Option<Cue<'static>> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            data: Option<T>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Started {
            tenant_id: String,
            session_id: String,
            turn_index: u32,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Completed {
            finish_reason: Option<String>,
        }
        fn data<T: serde::de::DeserializeOwned>(raw: &RawEvent) -> Option<T> {
            serde_json::from_slice::<Envelope<T>>(raw.json()).ok()?.data
        }
        match raw.kind() {
            "session.run.started" => {
                let id = |it: Started| format!("assistant:{}:{}:{}", it.tenant_id, it.session_id, it.turn_index);
                self.answer_id = self.answer_id.take().or_else(|| data(raw).map(id));
                Some(Cue::Start)
            }
            "session.run.completed" => {
                self.finish_reason = data::<Completed>(raw)?.finish_reason;
                None
            }
            "session.run.failed" | "skip" => None,
            name => {
                let data = data(raw).or_else(|| serde_json::from_slice(raw.json()).ok())?;
                Some(Cue::Aside { name: name.into(), data })
            }
        }
    }
}

fn aside(name: &str, data: &impl Serialize) -> Option<Cue<'static>> {
    Some(Cue::Aside { name: name.into(), data: serde_json::value::to_raw_value(data).ok()? })
}

pub fn fields(ask: &Object) -> impl Iterator<Item = &Value> {
    ask.get("answerSpec").and_then(|spec| spec["fields"].as_array()).into_iter().flatten()
}

/// Finds a delta's text, with its quotes and escapes, in a line as turnd writes it. Most lines are deltas, and
/// copying that text costs far less than parsing it and escaping it again.
pub fn delta(line: &[u8]) -> Option<(Voice, &[u8])> {
    let rest = &line[line.iter().position(|byte| *byte == b',')?..];
    let (voice, rest) = match rest.strip_prefix(br#","type":"text","text":"#) {
        Some(rest) => (Voice::Text, rest),
        None => (Voice::Reasoning, rest.strip_prefix(br#","type":"reasoning","text":"#)?),
    };
    let mut end = 1;
    loop {
        end += memchr::memchr2(b'"', b'\\', rest.get(end..)?)?;
        if rest[end] == b'"' {
            return Some((voice, &rest[..=end]));
        }
        end += 2;
    }
}
