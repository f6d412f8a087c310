//! The body of `POST /api/chat`, and the rules that it must meet.

use std::collections::HashSet;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Number, Value};
use utoipa::ToSchema;

use super::{AgentCommand, ClientKey, Code, FilePart, Object, Part, Refusal, ThreadId};
use crate::config::Limits;

const MAX_MENTIONS: usize = 16;
const IMAGE_EXTENSIONS: [&str; 10] = ["png", "jpg", "jpeg", "gif", "webp", "svg", "bmp", "heic", "heif", "avif"];

/// A request for a turn. A key that is `null` counts as absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TurnRequest {
    /// The thread, which the turn makes if it is new.
    pub thread_id: ThreadId,
    /// The user's text. `message` is another name for it.
    #[serde(default, deserialize_with = "or_default")]
    pub content: String,
    /// The idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<ClientKey>,
    /// The id under which the user's message is stored, in place of one that turnd makes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
    /// A message of the user's, whose place this one takes on a new branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<String>,
    /// A question, or an answer to it. The question is answered again, on a new branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regenerate: Option<String>,
    /// Images and files, as the upload route gives them.
    #[schema(value_type = Vec<Object>)]
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// Files of the agent's workspace.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub mentions: Vec<Mention>,
    /// The name of a `[models]` table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// What to do if the thread has a running turn.
    #[serde(default, deserialize_with = "or_default")]
    pub if_busy: IfBusy,
    /// Whether the client understands `retract`.
    #[serde(default, deserialize_with = "or_default")]
    pub can_retract: bool,
    /// Handed to the producer and the hooks, and kept on the receipt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Object>,
    /// This turn's system prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// This turn's sampling settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub params: Option<Params>,
    /// Every other key, such as `effort` and `attachments`, as it was sent.
    #[serde(flatten)]
    pub extra: Object,
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// What a request does when its thread has a running turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IfBusy {
    /// It is refused.
    #[default]
    Reject,
    /// It waits until the turns before it have settled.
    Queue,
    /// It cancels the running turn, and goes before those that are queued.
    Interrupt,
    /// The running turn's producer gets it. If that takes no such message, it is queued.
    Steer,
}

/// A file of the agent's workspace that the user pointed at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Mention {
    /// Relative to the workspace.
    pub path: String,
    /// What the user saw it as.
    pub name: String,
    /// Its size in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>)]
    pub size: Option<Number>,
}

/// Sampling settings, which each producer maps to its provider's names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Params {
    /// From 0 to 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// From 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// The most that the model may write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
    /// Texts at which the model stops. One may be given without a list.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "one_or_many")]
    pub stop: Option<Vec<String>>,
    /// In the form of OpenAI's `response_format`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<Object>,
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Stop {
        One(String),
        Many(Vec<String>),
    }
    Ok(Option::deserialize(deserializer)?.map(|stop| match stop {
        Stop::One(text) => vec![text],
        Stop::Many(texts) => texts,
    }))
}

impl Params {
    /// These settings, with `defaults` where they say nothing.
    pub fn or(self, defaults: &Params) -> Params {
        Params {
            temperature: self.temperature.or(defaults.temperature),
            top_p: self.top_p.or(defaults.top_p),
            max_tokens: self.max_tokens.or(defaults.max_tokens),
            stop: self.stop.or_else(|| defaults.stop.clone()),
            response_format: self.response_format.or_else(|| defaults.response_format.clone()),
        }
    }

    /// Names a setting that is out of its range.
    pub fn check(&self) -> Result<(), &'static str> {
        match self {
            Self { temperature: Some(t), .. } if !(0.0..=2.0).contains(t) => Err("temperature must be from 0 to 2"),
            Self { top_p: Some(p), .. } if !(0.0..=1.0).contains(p) => Err("topP must be from 0 to 1"),
            Self { max_tokens: Some(0), .. } => Err("maxTokens must be at least 1"),
            _ => Ok(()),
        }
    }
}

/// The user's message as a producer gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Prompt {
    /// Text alone.
    Text(String),
    /// The text, if there is any, and then the files.
    Parts(Vec<Part>),
}

impl Default for Prompt {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl Prompt {
    /// Its text, without its files.
    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Parts(parts) => Part::text_of(parts),
        }
    }
}

fn invalid(why: impl Into<String>) -> Refusal {
    Code::InvalidChatTurn.because(why)
}

impl TurnRequest {
    /// Reads and checks a body.
    pub fn parse(body: &[u8], limits: &Limits) -> Result<Self, Refusal> {
        let request = super::json::parse(body).map_err(|why| invalid(format!("The body is not a valid turn: {why}.")));
        Self::checked(request?, limits)
    }

    /// Checks a request, trims its text, and drops repeated mentions.
    pub fn checked(mut self, limits: &Limits) -> Result<Self, Refusal> {
        if self.content.is_empty() {
            match self.extra.shift_remove("message") {
                Some(Value::String(message)) => self.content = message,
                None | Some(Value::Null) => {}
                Some(_) => return Err(invalid("message must be a string.")),
            }
        }
        if self.content.trim().len() < self.content.len() {
            self.content = self.content.trim().into();
        }
        self.model.take_if(|model| model.trim().is_empty());

        for (at, part) in self.parts.iter_mut().enumerate() {
            check_part(part).map_err(|why| invalid(format!("parts[{at}] {why}.")))?;
        }
        if self.mentions.len() > MAX_MENTIONS {
            return Err(invalid(format!("mentions may have at most {MAX_MENTIONS} entries.")));
        }
        for (at, mention) in self.mentions.iter().enumerate() {
            mention.check().map_err(|why| invalid(format!("mentions[{at}].{why}.")))?;
        }
        let mut seen = HashSet::new();
        self.mentions.retain(|mention| seen.insert(mention.path.clone()));

        let attached = self.extra.get("attachments").and_then(Value::as_array).is_some_and(|all| !all.is_empty());
        let is_empty = self.is_blank() && !attached;
        let command =
            self.command().transpose().map_err(|why| invalid(format!("agentCommand is not valid: {why}.")))?;
        if is_empty && self.regenerate.is_none() && matches!(command, None | Some(AgentCommand::SetGoal { .. })) {
            return Err(invalid("A turn needs content, parts, mentions or attachments."));
        }
        self.check_branch(is_empty).map_err(invalid)?;
        if let Some(params) = &self.params {
            params.check().map_err(|why| invalid(format!("params.{why}.")))?;
        }
        self.check_sizes(limits)?;
        Ok(self)
    }

    /// Whether the user says nothing in it.
    pub(crate) fn is_blank(&self) -> bool {
        self.content.is_empty() && self.parts.is_empty() && self.mentions.is_empty()
    }

    fn check_branch(&self, is_empty: bool) -> Result<(), &'static str> {
        let is_unfit = |id: &String| !(1..=256).contains(&id.chars().count()) || id.contains(char::is_control);
        if self.message_id.as_ref().is_some_and(is_unfit) {
            Err("messageId must have 1 to 256 characters, none of them a control character.")
        } else if self.message_id.as_ref().is_some_and(|id| id.starts_with("assistant:")) {
            // Whatever keeps messages by their id would take this one for the answer.
            Err("A user's message cannot have an id that begins with assistant:, as those of answers do.")
        } else if self.regenerate.is_some() && (!is_empty || self.edit.is_some() || self.message_id.is_some()) {
            Err("regenerate asks the stored question again, so it takes no content, parts, edit or messageId.")
        } else if self.if_busy == IfBusy::Steer && (self.regenerate.is_some() || self.edit.is_some()) {
            Err("edit and regenerate start a turn of their own, so ifBusy cannot be steer.")
        } else {
            Ok(())
        }
    }

    fn check_sizes(&self, limits: &Limits) -> Result<(), Refusal> {
        let text = self.content.len() + self.system.as_ref().map_or(0, String::len);
        let objects = [self.metadata.as_ref(), Some(&self.extra)].into_iter().flatten();
        let metadata =
            objects.filter(|object| !object.is_empty()).map(|object| super::json::to_vec(object).len()).sum();
        let urls = self.parts.iter().filter_map(|part| part.file()?.url.as_ref());
        let longest_url = urls.map(String::len).max().unwrap_or(0);
        let (whole, parts) = (Code::RequestTooLarge, Code::PromptPartsTooLarge);
        let sizes = [
            (text, limits.text_bytes, whole, "The size of the text", "text_bytes"),
            (metadata, limits.metadata_bytes, whole, "The size of metadata and unknown keys", "metadata_bytes"),
            (self.parts.len(), limits.files, parts, "The number of parts", "files"),
            (longest_url, limits.inline_url_bytes, parts, "The length of a part's url", "inline_url_bytes"),
        ];
        match sizes.into_iter().find(|(size, limit, ..)| size > limit) {
            Some((_, limit, code, what, setting)) => Err(Refusal::over_limit(code, what, setting, limit)),
            None => Ok(()),
        }
    }

    /// The message's id, if that is the idempotency key too. Then a thread that has such a message refuses it.
    pub(crate) fn keyed_message(&self) -> Option<&str> {
        self.message_id.as_deref().filter(|id| self.turn_id.as_ref().is_some_and(|key| key.as_str() == *id))
    }

    /// Tells a repeat of this request from another one under the same key.
    pub(crate) fn fingerprint(&self) -> Vec<u8> {
        let said = (
            &self.content,
            &self.parts,
            &self.mentions,
            &self.edit,
            &self.regenerate,
            [AgentCommand::KEY, "attachments"].map(|key| self.extra.get(key)),
        );
        digest(&SHA256, &super::json::to_vec(&said)).as_ref().to_vec()
    }

    /// What the producer is asked.
    pub fn prompt(&self) -> Prompt {
        if self.parts.is_empty() {
            return Prompt::Text(self.content.clone());
        }
        let text = (!self.content.is_empty()).then(|| Part::text(&self.content));
        Prompt::Parts(text.into_iter().chain(self.parts.iter().cloned()).collect())
    }

    /// The parts of the user's stored message.
    pub fn message_parts(&self) -> Vec<Part> {
        let text = Part::Text { text: self.content.clone(), turn_id: self.turn_id.as_ref().map(ToString::to_string) };
        [text].into_iter().chain(self.parts.iter().cloned()).chain(self.mentions.iter().map(Mention::part)).collect()
    }
}

fn check_part(part: &mut Part) -> Result<(), &'static str> {
    let needs_name = matches!(part, Part::File(_));
    let FilePart { filename, url, path, .. } =
        part.file_mut().ok_or("must be of type image or file, with strings for filename, mediaType, url and path")?;
    url.take_if(|url| url.is_empty());
    path.take_if(|path| path.is_empty());
    match (url, path) {
        _ if needs_name && filename.as_ref().is_none_or(|name| name.trim().is_empty()) => Err("needs a filename"),
        (Some(url), None) if url.starts_with("https://") || data_url::DataUrl::process(url).is_ok() => Ok(()),
        (Some(_), None) => Err("has a url that is neither a data: nor an https: URL"),
        (None, Some(_)) => Ok(()),
        _ => Err("needs exactly one of url and path"),
    }
}

impl Mention {
    fn check(&self) -> Result<(), &'static str> {
        let hidden = |name: &str| {
            name.is_empty()
                || name.starts_with('.')
                || ["opencode.json", "opencode.jsonc"].iter().any(|config| name.eq_ignore_ascii_case(config))
        };
        if self.path.chars().count() > 1024 || self.path.contains(['\0', '\\']) || self.path.split('/').any(hidden) {
            Err("path must be relative, of at most 1024 characters, with no backslash and no empty or hidden segment")
        } else if self.name.trim().is_empty() || self.name.chars().count() > 256 {
            Err("name must have 1 to 256 characters")
        } else if self.size.as_ref().and_then(Number::as_f64).is_some_and(|size| size < 0.0) {
            Err("size must not be negative")
        } else {
            Ok(())
        }
    }

    fn part(&self) -> Part {
        let extension = self.path.rsplit_once('.').map_or("", |(_, extension)| extension);
        let image = IMAGE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
        let Self { path, name, size } = self.clone();
        Part::Mention { mention_kind: if image { "image" } else { "file" }.into(), path, name, size }
    }
}
