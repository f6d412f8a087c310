//! Asks: what a producer may ask a person, the form in which clients get it, and what counts as an answer.

use std::{collections::HashSet, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Object, TurnInfo};

/// How a person, or a timeout, responded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum AskOutcome {
    Accepted,
    Declined,
    Cancelled,
}

/// What became of an ask. It leaves `Pending` once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum AskStatus {
    Pending,
    Answered,
    Declined,
    Cancelled,
    Expired,
}

/// What happens when an ask's `timeoutMs` has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnTimeout {
    /// The producer gets the ask's `default`.
    Default,
    /// The turn fails.
    Fail,
    /// The ask stays open, up to the operator's limit.
    Wait,
}

/// A response to an ask.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Answer {
    /// The ask.
    pub id: String,
    /// `cancelled` if it expired without a default.
    pub outcome: AskOutcome,
    /// A value for each field, or a decliner's feedback.
    #[serde(default, deserialize_with = "values")]
    pub data: Object,
}

fn values<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A question for a person. Clients drop an ask with a key that they do not know, so only these are kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ask {
    /// Unique within the turn.
    pub id: String,
    #[serde(default = "question")]
    kind: String,
    title: String,
    body: Option<String>,
    #[serde(default)]
    answer_spec: Spec,
    timeout_ms: Option<std::num::NonZeroU32>,
    /// What happens when it expires.
    pub on_timeout: Option<OnTimeout>,
    default: Option<Preset>,
    allowed_outcomes: Option<Vec<AskOutcome>>,
    response_scopes: Option<Vec<ResponseScope>>,
    subject: Option<Subject>,
}

fn question() -> String {
    "question".into()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Spec {
    fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Preset {
    outcome: AskOutcome,
    data: Option<Object>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ResponseScope {
    Interaction,
    Session,
    Persistent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Subject {
    Tool { tool_name: String, input: Option<Value> },
    Command { command: String },
    File { path: String, preview: Option<String> },
    Resource { uri: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Field {
    name: String,
    label: String,
    /// Always sent, since clients disagree on what its absence means.
    #[serde(default = "yes")]
    required: bool,
    #[serde(flatten)]
    input: Input,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Input {
    Text { multiline: Option<bool>, placeholder: Option<String>, max_length: Option<usize>, default: Option<String> },
    Secret { placeholder: Option<String>, max_length: Option<usize> },
    Number { min: Option<f64>, max: Option<f64>, default: Option<f64> },
    Boolean { default: Option<bool> },
    Select { options: Vec<Choice>, multi: Option<bool>, allow_custom: Option<bool>, default: Option<Vec<String>> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Choice {
    value: String,
    label: String,
    description: Option<String>,
}

impl Ask {
    /// Reads a producer's short form, or the full form of a log.
    pub fn parse(request: &Object) -> Result<Self, String> {
        let ask: Self = serde_path_to_error::deserialize(request).map_err(|error| error.to_string())?;
        ask.check().map(|()| ask)
    }

    fn check(&self) -> Result<(), String> {
        let fields = &self.answer_spec.fields;
        check_names("id and kind", [&self.id])?;
        check_names("id and kind", [&self.kind])?;
        check_names("field names", fields.iter().map(|field| &field.name))?;
        let mut labels = vec![&self.title];
        for Field { name, label, input, .. } in fields {
            labels.push(label);
            if !is_answer_key(name) {
                return Err(format!("the field name {name:?} must consist of A-Z a-z 0-9 _ -"));
            }
            if let Input::Select { options, .. } = input {
                check_names("option values", options.iter().map(|option| &option.value))?;
                labels.extend(options.iter().map(|option| &option.label));
                options.first().ok_or("a select needs an option")?;
            }
        }
        if labels.iter().any(|label| label.is_empty()) {
            return Err("a title or label is empty".into());
        }
        if !fits(&super::json::to_value(self)) {
            return Err("a string has more than 16384 characters, or a list more than 1024 entries".into());
        }
        match (self.on_timeout, &self.default) {
            (Some(OnTimeout::Default), None) => Err("onTimeout `default` needs a default".into()),
            _ => Ok(()),
        }
    }

    /// The form that clients get: bound to its turn, and with a digest of all of it.
    pub fn bind(&self, turn: &TurnInfo, provider: &str) -> Object {
        let mut request = super::json::to_value(self);
        drop_nulls(&mut request);
        request["binding"] = json!({
            "runId": turn.turn_id,
            "provider": provider,
            "environmentId": turn.tenant_id,
            "sessionId": turn.thread_id,
            "executionId": turn.execution_id,
            "interactionId": self.id,
        });
        request["requestDigest"] = digest_of(&request).into();
        let Value::Object(request) = request else { unreachable!("an ask is an object") };
        request
    }

    /// How long it stays open, given the operator's limit.
    pub fn lifetime(&self, limit: Duration) -> Duration {
        let own = self.timeout_ms.filter(|_| self.on_timeout != Some(OnTimeout::Wait));
        own.map_or(limit, |ms| Duration::from_millis(ms.get().into()).min(limit))
    }

    /// What the producer hears when nobody answered in time.
    pub fn answer_on_timeout(&self) -> Answer {
        let preset = self.default.clone().filter(|_| self.on_timeout == Some(OnTimeout::Default));
        let Preset { outcome, data } = preset.unwrap_or(Preset { outcome: AskOutcome::Cancelled, data: None });
        Answer { id: self.id.clone(), outcome, data: data.unwrap_or_default() }
    }

    /// Names what is wrong with an answer. The message never quotes a value, which may be a secret.
    pub fn check_answer(&self, Answer { outcome, data, .. }: &Answer) -> Result<(), String> {
        if *outcome == AskOutcome::Cancelled || self.allowed_outcomes.as_ref().is_some_and(|all| !all.contains(outcome))
        {
            return Err("this ask does not take that outcome".into());
        }
        let plain = |value: &Value| match value {
            Value::Array(all) => all.iter().all(Value::is_string),
            other => !other.is_null() && !other.is_object(),
        };
        if !data.iter().all(|(key, value)| is_answer_key(key) && plain(value)) {
            return Err("data takes keys of A-Z a-z 0-9 _ -, and strings, numbers, booleans or lists of strings".into());
        }
        if *outcome == AskOutcome::Declined {
            return Ok(());
        }
        let fields = &self.answer_spec.fields;
        if let Some(unknown) = data.keys().find(|key| fields.iter().all(|field| field.name != **key)) {
            return Err(format!("there is no field {unknown:?}"));
        }
        fields.iter().try_for_each(|field| {
            field.check(data.get(&field.name)).map_err(|why| format!("the field {:?} {why}", field.name))
        })
    }

    /// An answer's values without those of `secret` fields.
    pub fn without_secrets(&self, data: &Object) -> Object {
        let mut kept = data.clone();
        for field in self.answer_spec.fields.iter().filter(|field| matches!(field.input, Input::Secret { .. })) {
            kept.shift_remove(&field.name);
        }
        kept
    }
}

impl Field {
    fn check(&self, value: Option<&Value>) -> Result<(), &'static str> {
        let blank = |value: &&Value| {
            value.as_str().is_some_and(|text| text.trim().is_empty()) || value.as_array().is_some_and(Vec::is_empty)
        };
        let Some(value) = value.filter(|value| !blank(value)) else {
            return if self.required { Err("is required") } else { Ok(()) };
        };
        let (valid, rule) = match &self.input {
            Input::Text { max_length, .. } | Input::Secret { max_length, .. } => (
                value.as_str().is_some_and(|text| max_length.is_none_or(|max| text.encode_utf16().count() <= max)),
                "takes a string within its maxLength",
            ),
            Input::Number { min, max, .. } => (
                value.as_f64().is_some_and(|n| min.is_none_or(|min| n >= min) && max.is_none_or(|max| n <= max)),
                "takes a number within its min and max",
            ),
            Input::Boolean { .. } => (value.is_boolean(), "takes true or false"),
            Input::Select { options, multi, allow_custom, .. } => {
                let offered = |pick: &str| {
                    options.iter().any(|option| option.value == pick)
                        || (*allow_custom == Some(true) && !pick.trim().is_empty())
                };
                let valid = value.as_array().is_some_and(|picks| {
                    (picks.len() == 1 || *multi == Some(true)) && picks.iter().filter_map(Value::as_str).all(offered)
                });
                (valid, "takes a list of its option values, with one entry unless it is multi")
            }
        };
        if valid { Ok(()) } else { Err(rule) }
    }
}

fn check_names<'a>(what: &str, names: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = HashSet::new();
    let valid =
        |name: &'a String| (1..=512).contains(&name.encode_utf16().count()) && name.trim() == name && seen.insert(name);
    if names.into_iter().all(valid) {
        return Ok(());
    }
    Err(format!("{what} must be distinct, with 1 to 512 characters and no outer white space"))
}

pub(crate) fn is_answer_key(key: &str) -> bool {
    !matches!(key, "" | "__proto__" | "constructor" | "prototype")
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn fits(value: &Value) -> bool {
    match value {
        Value::String(text) => text.encode_utf16().count() <= 16_384,
        Value::Array(all) => all.len() <= 1024 && all.iter().all(fits),
        Value::Object(all) => all.values().all(fits),
        _ => true,
    }
}

/// Leaves out the keys that are not set. A tool's `input` is the producer's data, and stays as it is.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(all) => all.iter_mut().for_each(drop_nulls),
        Value::Object(all) => {
            all.retain(|_, value| !value.is_null());
            all.iter_mut().filter(|(key, _)| *key != "input").for_each(|(_, value)| drop_nulls(value));
        }
        _ => {}
    }
}

fn digest_of(request: &Value) -> String {
    let canonical = serde_json_canonicalizer::to_vec(request).expect("parsed JSON has only finite numbers");
    format!("sha256:{}", hex::encode(digest(&SHA256, &canonical)))
}
