//! Threads and their messages, in the one form that is stored, listed and handed to producers.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{AskStatus, Attribution, Notice, Object, Status, TenantId, ThreadId, TurnId, Usage, Usd, UserId};

/// A conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Thread {
    /// Its id within the tenant.
    pub id: ThreadId,
    /// The tenant.
    pub workspace_id: TenantId,
    /// Its owner. Without one, only the tenant's API keys reach it.
    pub user_id: Option<UserId>,
    /// Its title.
    pub title: String,
    /// The product's own data.
    pub metadata: Option<Object>,
    /// When it was made.
    pub created_at: Timestamp,
    /// When it last took a turn or was changed.
    pub updated_at: Timestamp,
}

impl Thread {
    /// The title of a thread that nobody has named, until its first message names it.
    pub const UNTITLED: &str = "New Thread";

    /// The first line of `text` that is not blank, cut to 80 characters.
    pub fn title_from(text: &str) -> String {
        let line = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or(Self::UNTITLED);
        let visible = line.chars().map(|c| if c.is_control() { ' ' } else { c });
        match line.chars().nth(80) {
            Some(_) => visible.take(79).chain(['…']).collect(),
            None => visible.collect(),
        }
    }
}

/// Who wrote a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Role {
    #[default]
    User,
    Assistant,
    System,
    Tool,
}

/// A message. The keys from `status` on are set on answers only.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Message {
    /// Unique within its thread.
    pub id: String,
    /// The message that it follows. Several messages with one parent are branches.
    pub parent_id: Option<String>,
    /// Its thread.
    pub thread_id: Option<ThreadId>,
    /// Who wrote it.
    pub role: Role,
    /// Its whole text.
    pub content: String,
    /// Its text and everything else, in order of first appearance.
    #[schema(value_type = Vec<Object>)]
    pub parts: Vec<Part>,
    /// When it was begun.
    pub created_at: Timestamp,
    /// The run that wrote it.
    pub turn_id: Option<TurnId>,
    /// How that run ended, or `running` on a draft.
    pub status: Option<Status>,
    /// The model that answered.
    pub model: Option<String>,
    /// How it came to that.
    #[serde(flatten)]
    pub attribution: Attribution,
    /// As in the receipt's usage.
    pub input_tokens: Option<u32>,
    /// As in the receipt's usage.
    pub output_tokens: Option<u32>,
    /// As in the receipt's usage.
    pub reasoning_tokens: Option<u32>,
    /// As in the receipt's usage.
    pub cache_read_tokens: Option<u32>,
    /// As in the receipt's usage.
    pub cache_write_tokens: Option<u32>,
    /// As in the receipt's usage.
    pub cost_usd: Option<Usd>,
}

impl Message {
    /// A message of nothing but text.
    pub fn plain(role: Role, content: impl Into<String>) -> Self {
        let content = content.into();
        Self { role, parts: vec![Part::text(&content)], content, ..Self::default() }
    }

    /// Gives a message that came with only its `content`, or only its `parts`, the other one too.
    pub fn complete(&mut self) {
        if self.content.is_empty() {
            self.content = Part::text_of(&self.parts);
        } else if !self.parts.iter().any(|part| matches!(part, Part::Text { .. })) {
            self.parts.insert(0, Part::text(&self.content));
        }
    }

    pub(crate) fn set_usage(&mut self, usage: &Usage) {
        self.input_tokens = Some(usage.input_tokens);
        self.output_tokens = Some(usage.output_tokens);
        self.reasoning_tokens = Some(usage.reasoning_tokens);
        self.cache_read_tokens = Some(usage.cache_read_tokens);
        self.cache_write_tokens = Some(usage.cache_write_tokens);
        self.cost_usd = usage.cost_usd;
    }
}

/// A piece of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Part {
    /// Text.
    Text {
        /// The text.
        text: String,
        /// On a user's message, the idempotency key that it came with.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        turn_id: Option<String>,
    },
    /// A model's reasoning.
    Reasoning {
        /// The text.
        text: String,
    },
    /// A tool call and its result.
    Tool(ToolPart),
    /// A picture.
    Image(FilePart),
    /// Any other file.
    File(FilePart),
    /// A file of the agent's workspace that the user pointed at.
    Mention {
        /// `image` or `file`.
        mention_kind: String,
        /// Where it is.
        path: String,
        /// What the user saw it as.
        name: String,
        /// Its size in bytes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        size: Option<serde_json::Number>,
    },
    /// A remark to the user.
    Notice(Notice),
    /// An ask, and what became of it.
    Interaction {
        /// The ask's id.
        id: String,
        /// Such as `question`.
        kind: String,
        /// Its heading.
        title: String,
        /// Its text.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        body: Option<String>,
        /// Its fields.
        answer_spec: Value,
        /// What became of it.
        status: AskStatus,
        /// The values given, without those of `secret` fields.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        answers: Option<Object>,
        /// Why it was withdrawn.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cancel_reason: Option<String>,
    },
    /// What the user said at this point of the answer.
    Steer(super::Steer),
    /// The latest state of a plan.
    Plan(Object),
    /// A part of any other type, as it was imported.
    #[serde(untagged)]
    Other(Object),
}

impl Part {
    /// A text part.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), turn_id: None }
    }

    /// The text parts, joined.
    pub fn text_of(parts: &[Part]) -> String {
        parts.iter().filter_map(|part| if let Self::Text { text, .. } = part { Some(&**text) } else { None }).collect()
    }

    /// The file, if it is one.
    pub fn file(&self) -> Option<&FilePart> {
        if let Self::Image(file) | Self::File(file) = self { Some(file) } else { None }
    }

    /// The file, if it is one.
    pub fn file_mut(&mut self) -> Option<&mut FilePart> {
        if let Self::Image(file) | Self::File(file) = self { Some(file) } else { None }
    }

    /// The id of the stored upload that it names.
    pub(crate) fn upload(&self) -> Option<uuid::Uuid> {
        super::Upload::id_in(self.file()?.path.as_ref()?)
    }
}

/// A file in a message. A producer gets a stored upload with its `url` filled in, as a `data:` URL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FilePart {
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filename: Option<String>,
    /// Its declared type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    /// A `data:` URL, or an `https:` URL that turnd passes on and never fetches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The path that the upload route gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

/// A tool call within an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolPart {
    /// The call's id.
    pub id: String,
    /// The tool.
    pub tool: String,
    /// How far it got.
    pub state: ToolState,
}

/// A tool call's input and result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolState {
    /// How far it got.
    pub status: ToolStatus,
    /// Its arguments.
    pub input: Value,
    /// Its output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The result's `label`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// Says so if the turn ended before the tool did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
}

/// How far a tool call got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum ToolStatus {
    #[default]
    #[serde(alias = "pending")]
    Running,
    Completed,
    #[serde(alias = "failed")]
    Error,
}
