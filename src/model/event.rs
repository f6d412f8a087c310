//! The stream's vocabulary, and its form as a line of JSON.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, value::RawValue};

use super::{AskOutcome, Failure, Object, Seq, Status, TurnId, Usd, json};

/// One entry of a turn's log. Every token is moved around as one, so the large variants are boxed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Event {
    /// Opens every log.
    Turn {
        /// The replay handle.
        turn_id: TurnId,
    },
    /// A piece of the answer.
    Text(Delta),
    /// A piece of the model's reasoning.
    Reasoning(Delta),
    /// The producer is about to run a tool. The same id may come again, with its arguments complete.
    ToolCall {
        /// The call.
        call: Box<ToolCall>,
    },
    /// A tool has ended.
    ToolResult(Box<ToolResult>),
    /// Running totals of the attempt: the last one counts.
    Usage {
        /// The totals.
        usage: Box<TokenCounts>,
    },
    /// Something that the user should know, beside the answer.
    Notice(Box<Notice>),
    /// The producer waits for a person.
    Interaction {
        /// What is asked.
        #[serde(rename = "data", with = "request")]
        request: Object,
    },
    /// An ask was withdrawn, or has expired.
    #[serde(rename = "interaction.cancel")]
    InteractionCancel {
        /// Which one, and why.
        data: Withdrawal,
    },
    /// An ask was answered.
    #[serde(rename = "interaction.answered")]
    InteractionAnswered {
        /// Which one, and how.
        data: Box<Resolution>,
    },
    /// The user said something while the turn ran, and the producer has heard it.
    Steer(Steer),
    /// Voids the text, reasoning and tool calls after a line.
    Retract {
        /// The last line that stands.
        to_seq: Seq,
    },
    /// Why the turn failed.
    Error {
        /// The cause, in words that a user may see.
        data: Failure,
    },
    /// Closes every log.
    TurnStatus {
        /// How the turn ended.
        status: Status,
    },
    /// An event of any other type, kept as it was written.
    #[serde(skip)]
    Other(RawEvent),
}

/// A piece of text. Neighbours merge if their other keys are equal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Delta {
    /// The text.
    pub text: String,
    /// The producer's own keys, if it has any.
    #[serde(flatten, deserialize_with = "any_keys")]
    pub extra: Option<Box<Object>>,
}

fn any_keys<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<Object>>, D::Error> {
    Object::deserialize(deserializer).map(|keys| (!keys.is_empty()).then(|| keys.into()))
}

/// A tool and its arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    /// Pairs the call with its result.
    #[serde(alias = "id")]
    pub tool_call_id: String,
    /// The tool.
    #[serde(alias = "name")]
    pub tool_name: String,
    /// Its arguments.
    #[serde(default = "no_arguments")]
    pub args: Value,
    /// The producer's own keys.
    #[serde(flatten)]
    pub extra: Object,
}

fn no_arguments() -> Value {
    Object::new().into()
}

/// How a tool call ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    /// The call.
    pub tool_call_id: String,
    /// The tool.
    #[serde(default)]
    pub tool_name: String,
    /// What came of it.
    pub outcome: ToolOutcome,
    /// The producer's own keys, such as `label`.
    #[serde(flatten)]
    pub extra: Object,
}

/// A tool's output or error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolOutcome {
    /// Whether the tool succeeded.
    pub ok: bool,
    /// Its output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The producer's own keys, such as `code`.
    #[serde(flatten)]
    pub extra: Object,
}

/// What a producer reports having used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TokenCounts {
    /// All input, cached or not.
    #[serde(alias = "inputTokens")]
    pub prompt_tokens: u32,
    /// All output, reasoning included.
    #[serde(alias = "outputTokens")]
    pub completion_tokens: u32,
    /// The part of the output that was reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_tokens: Option<u32>,
    /// The part of the input that was read from a cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_read_tokens: Option<u32>,
    /// The part of the input that was written to a cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write_tokens: Option<u32>,
    /// What the provider charged. It takes the place of the configured price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_cost_usd: Option<Usd>,
    /// The producer's own keys.
    #[serde(flatten)]
    pub extra: Object,
}

/// A remark to the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    /// Unique within the turn. turnd fills an empty one in.
    #[serde(default)]
    pub id: String,
    /// `warning` unless the producer says otherwise.
    #[serde(default = "warning")]
    pub notice_kind: String,
    /// The remark.
    pub text: String,
    /// The producer's own keys.
    #[serde(flatten)]
    pub extra: Object,
}

fn warning() -> String {
    "warning".into()
}

/// A user's message within a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steer {
    /// The request's `turnId`, if it had one.
    pub id: String,
    /// Its text.
    pub text: String,
    /// Its files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<super::Part>,
}

impl Steer {
    pub(crate) fn size(&self) -> usize {
        json::to_vec(self).len()
    }
}

/// The body of `interaction.cancel`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withdrawal {
    /// The ask.
    pub id: String,
    /// `timeout` if it expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The body of `interaction.answered`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resolution {
    /// The ask.
    pub id: String,
    /// Accepted or declined.
    pub outcome: AskOutcome,
    /// The values given, without those of `secret` fields.
    #[serde(default, skip_serializing_if = "Object::is_empty")]
    pub answers: Object,
}

/// An ask sits at `data.request`.
mod request {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Object;

    #[derive(Serialize, Deserialize)]
    struct Data<T> {
        request: T,
    }

    pub fn serialize<S: Serializer>(request: &Object, serializer: S) -> Result<S::Ok, S::Error> {
        Data { request }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
        Data::deserialize(deserializer).map(|data| data.request)
    }
}

/// An event whose type turnd does not interpret. Its values keep their exact spelling.
#[derive(Clone, Debug, PartialEq)]
pub struct RawEvent {
    kind: String,
    json: Vec<u8>,
}

impl RawEvent {
    /// Its `type`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The whole object, on one line and without `seq`.
    pub fn json(&self) -> &[u8] {
        &self.json
    }
}

const TYPED: [&str; 14] = [
    "turn",
    "text",
    "reasoning",
    "tool_call",
    "tool_result",
    "usage",
    "notice",
    "interaction",
    "interaction.cancel",
    "interaction.answered",
    "steer",
    "retract",
    "error",
    "turn_status",
];

impl Event {
    /// A piece of the answer.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(Delta { text: text.into(), extra: None })
    }

    /// A piece of reasoning.
    pub fn reasoning(text: impl Into<String>) -> Self {
        Self::Reasoning(Delta { text: text.into(), extra: None })
    }

    /// A warning to the user.
    pub fn warning(id: impl Into<String>, text: impl Into<String>) -> Self {
        Self::Notice(Notice { id: id.into(), notice_kind: warning(), text: text.into(), extra: Object::new() }.into())
    }

    /// Withdraws an ask.
    pub fn withdraw(id: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::InteractionCancel { data: Withdrawal { id: id.into(), reason: Some(reason.into()) } }
    }

    pub(crate) fn answered(id: String, outcome: AskOutcome, answers: Object) -> Self {
        Self::InteractionAnswered { data: Resolution { id, outcome, answers }.into() }
    }

    /// `{"type": kind, "data": data}`, for a type of the product's own.
    ///
    /// # Panics
    /// If `kind` has a variant of its own.
    pub fn custom(kind: &str, data: &impl Serialize) -> Self {
        #[derive(Serialize)]
        struct Custom<'a, T> {
            r#type: &'a str,
            data: &'a T,
        }
        assert!(!TYPED.contains(&kind), "`{kind}` is not a custom event");
        Self::raw(kind.into(), json::to_vec(&Custom { r#type: kind, data }))
    }

    fn raw(kind: String, mut json: Vec<u8>) -> Self {
        // A raw value may be spread over lines. JSON has line breaks only between tokens.
        json.retain(|byte| !matches!(byte, b'\n' | b'\r'));
        Self::Other(RawEvent { kind, json })
    }

    /// Reads one JSON object, from a log or from a producer. A `seq` in it is dropped.
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Plain<'a> {
            #[serde(default, rename = "seq")]
            _seq: Seq,
            r#type: &'a str,
            text: Cow<'a, str>,
        }
        match serde_json::from_slice(line) {
            Ok(Plain { r#type: "text", text, .. }) => Ok(Self::text(text)),
            Ok(Plain { r#type: "reasoning", text, .. }) => Ok(Self::reasoning(text)),
            _ => Self::from_fields(serde_json::from_slice(&json::mend(line)).map_err(|error| error.to_string())?),
        }
    }

    /// As [`Event::parse`], for an object that is already split into its keys.
    pub fn from_fields(mut fields: IndexMap<String, &RawValue>) -> Result<Self, String> {
        fields.shift_remove("seq");
        let kind = fields.get("type").and_then(|kind| serde_json::from_str::<String>(kind.get()).ok());
        let kind = kind.ok_or("it has no string `type`")?;
        let object = json::mend(&json::to_vec(&fields)).into_owned();
        if !TYPED.contains(&kind.as_str()) {
            return Ok(Self::raw(kind, object));
        }
        let event = if kind == "tool_call" && !fields.contains_key("call") {
            fields.shift_remove("type");
            json::parse(&json::to_vec(&fields)).map(|call| Self::ToolCall { call })
        } else {
            json::parse(&object)
        };
        event.map_err(|error| format!("its `{kind}` is not valid: {error}"))
    }

    /// Its `type` on the wire.
    pub fn kind(&self) -> &str {
        match self {
            Self::Turn { .. } => "turn",
            Self::Text(_) => "text",
            Self::Reasoning(_) => "reasoning",
            Self::ToolCall { .. } => "tool_call",
            Self::ToolResult(_) => "tool_result",
            Self::Usage { .. } => "usage",
            Self::Notice(_) => "notice",
            Self::Interaction { .. } => "interaction",
            Self::InteractionCancel { .. } => "interaction.cancel",
            Self::InteractionAnswered { .. } => "interaction.answered",
            Self::Steer(_) => "steer",
            Self::Retract { .. } => "retract",
            Self::Error { .. } => "error",
            Self::TurnStatus { .. } => "turn_status",
            Self::Other(raw) => raw.kind(),
        }
    }

    /// Whether only turnd may write events of this type. A producer's are dropped.
    pub fn is_reserved(kind: &str) -> bool {
        matches!(
            kind,
            "turn"
                | "turn_status"
                | "retract"
                | "error"
                | "heartbeat"
                | "interaction.answered"
                | "steer"
                | "queue_update"
        ) || kind.starts_with("session.run.")
    }

    /// Appends the event as a JSON object, without `seq`.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Other(raw) => out.extend_from_slice(&raw.json),
            typed => serde_json::to_writer(out, typed).expect("every key is a string"),
        }
    }

    /// Appends the event's line, which begins with its `seq`.
    pub fn write_line(&self, seq: Seq, out: &mut Vec<u8>) {
        out.extend_from_slice(b"{\"seq\":");
        out.extend_from_slice(itoa::Buffer::new().format(seq).as_bytes());
        let brace = out.len();
        self.write(out);
        out[brace] = b',';
        out.push(b'\n');
    }

    /// Its line when it is no part of the log, as a heartbeat is not.
    pub fn unnumbered_line(&self) -> Vec<u8> {
        let mut line = Vec::new();
        self.write(&mut line);
        line.push(b'\n');
        line
    }

    /// About how many bytes its line takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(delta) | Self::Reasoning(delta) if delta.extra.is_none() => delta.text.len(),
            Self::Other(raw) => raw.json.len(),
            typed => json::to_vec(typed).len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(json: &str) -> String {
        let mut out = Vec::new();
        Event::parse(json.as_bytes()).unwrap().write_line(7, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn an_unknown_event_keeps_its_spelling_but_not_its_seq_or_its_line_breaks() {
        let written = line("{\"n\":12345678901234567890123,\"seq\":1,\"type\":\"x\",\"d\":{\n\"p\":1.10}}");
        assert_eq!(written, "{\"seq\":7,\"n\":12345678901234567890123,\"type\":\"x\",\"d\":{\"p\":1.10}}\n");
    }

    #[test]
    fn a_known_event_keeps_the_keys_that_the_producer_added() {
        assert_eq!(
            line(r#"{"type":"text","text":"a","by":"b"}"#).trim(),
            r#"{"seq":7,"type":"text","text":"a","by":"b"}"#
        );
    }

    #[test]
    fn a_flat_tool_call_is_nested() {
        assert_eq!(
            line(r#"{"type":"tool_call","id":"c","name":"ls"}"#).trim(),
            r#"{"seq":7,"type":"tool_call","call":{"toolCallId":"c","toolName":"ls","args":{}}}"#
        );
    }
}
