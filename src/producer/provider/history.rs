//! Rebuilds a thread, from its neutral form, as a conversation that any provider takes.
//!
//! Reasoning is left out. Providers want it back only within a tool loop, and each request here opens a new turn.

use std::collections::HashSet;

use serde_json::Value;

use super::files::{self, Block};
use crate::{
    config::FileKind,
    model::{Message, Object, Part, Prompt, Role, ToolPart, ToolState, ToolStatus},
    producer::Call,
};

/// OpenAI refuses longer ones.
const ID_CHARS: usize = 40;
const NAME_CHARS: usize = 64;

/// It has no blank text and no empty entry, and ends with the user. Two entries of one role never meet, unless
/// tool results come between them.
#[derive(Default)]
pub struct Conversation {
    pub system: Option<String>,
    pub entries: Vec<Entry>,
    ids: HashSet<String>,
}

pub enum Entry {
    User(Vec<Block>),
    /// One step of an answer: what the model wrote, and then the tools that it called.
    Assistant {
        text: Option<String>,
        tools: Vec<ToolUse>,
    },
}

/// A call and its result, so that neither can be sent without the other.
pub struct ToolUse {
    /// Unique in the conversation, and valid for every provider.
    pub id: String,
    pub name: String,
    /// Always an object.
    pub input: Value,
    pub result: String,
    pub failed: bool,
}

impl Conversation {
    pub fn of(call: &Call, accepts: &[FileKind]) -> Self {
        let mut this = Self::default();
        this.instruct(call.input.system.as_deref().unwrap_or_default());
        for message in call.history() {
            this.message(message, accepts);
        }
        match &call.input.prompt {
            Prompt::Text(text) => this.user_text(text.clone()),
            Prompt::Parts(parts) => this.user(parts, accepts),
        }
        call.turn.request.mentions.iter().for_each(|mention| this.mention(&mention.path));
        // A request that ends with the assistant asks the model to go on with that message.
        if !matches!(this.entries.last(), Some(Entry::User(_))) {
            this.user_text("[The message has no text.]".into());
        }
        this
    }

    /// These messages alone, with their files as text or as notes. It need not end with the user.
    pub fn of_messages(messages: &[Message]) -> Self {
        let mut this = Self::default();
        messages.iter().for_each(|message| this.message(message, &[]));
        this
    }

    pub fn has_files(call: &Call) -> bool {
        matches!(call.input.prompt, Prompt::Parts(_))
            || call.history().flat_map(|message| &message.parts).any(|part| part.file().is_some())
    }

    /// Adds to the system prompt. Anthropic and many chat templates take only one, at the start.
    pub fn instruct(&mut self, text: &str) {
        append(&mut self.system, text);
    }

    fn message(&mut self, message: &Message, accepts: &[FileKind]) {
        let has = |wanted: fn(&Part) -> bool| message.parts.iter().any(wanted);
        let content = if has(|part| matches!(part, Part::Text { .. })) { "" } else { &message.content };
        let text = || format!("{content}{}", Part::text_of(&message.parts));
        match message.role {
            Role::System => self.instruct(&text()),
            Role::User => {
                self.user_text(content.into());
                self.user(&message.parts, accepts);
            }
            Role::Assistant => self.assistant(content, &message.parts, accepts),
            Role::Tool if has(|part| matches!(part, Part::Tool(_))) => self.assistant("", &message.parts, accepts),
            // An imported result names no call, and providers refuse a result without one.
            Role::Tool => self.user_text(format!("[A tool's result]\n{}", text())),
        }
    }

    fn user(&mut self, parts: &[Part], accepts: &[FileKind]) {
        for part in parts {
            match part {
                Part::Text { text, .. } => self.user_text(text.clone()),
                Part::Image(file) | Part::File(file) => self.user_block(Block::of_file(part, file, accepts)),
                Part::Mention { path, .. } => self.mention(path),
                _ => {}
            }
        }
    }

    fn mention(&mut self, path: &str) {
        self.user_text(format!("[The user pointed at the workspace file {path:?}.]"));
    }

    fn user_text(&mut self, text: String) {
        if !text.trim().is_empty() {
            self.user_block(Block::Text(text));
        }
    }

    fn user_block(&mut self, block: Block) {
        match self.entries.last_mut() {
            Some(Entry::User(blocks)) => blocks.push(block),
            _ => self.entries.push(Entry::User(vec![block])),
        }
    }

    fn assistant(&mut self, content: &str, parts: &[Part], accepts: &[FileKind]) {
        let (mut text, mut tools) = (content.to_owned(), Vec::new());
        for part in parts {
            // What the model wrote after a result belongs to its next step.
            if !tools.is_empty() && matches!(part, Part::Text { .. } | Part::Reasoning { .. }) {
                self.step(&std::mem::take(&mut text), std::mem::take(&mut tools));
            }
            match part {
                Part::Text { text: more, .. } => text.push_str(more),
                Part::Steer(steer) => {
                    self.step(&std::mem::take(&mut text), std::mem::take(&mut tools));
                    self.user_text(steer.text.clone());
                    self.user(&steer.files, accepts);
                }
                Part::Tool(call) => tools.push(self.tool_use(call)),
                Part::Image(file) | Part::File(file) => text += &format!("[File {:?}]", files::name_of(file)),
                _ => {}
            }
        }
        self.step(&text, tools);
    }

    fn step(&mut self, more: &str, called: Vec<ToolUse>) {
        if more.trim().is_empty() && called.is_empty() {
            return;
        }
        let mut text =
            match self.entries.pop_if(|last| matches!(last, Entry::Assistant { tools, .. } if tools.is_empty())) {
                Some(Entry::Assistant { text, .. }) => text,
                _ => None,
            };
        append(&mut text, more);
        self.entries.push(Entry::Assistant { text, tools: called });
    }

    fn tool_use(&mut self, ToolPart { id, tool, state }: &ToolPart) -> ToolUse {
        let mut id = identifier(id, ID_CHARS, "call");
        // Producers often count their calls from 1 in every turn.
        for number in self.ids.len().. {
            if self.ids.insert(id.clone()) {
                break;
            }
            id = format!("call_{number}");
        }
        let input = match &state.input {
            Value::Object(input) => input.clone(),
            Value::Null => Object::new(),
            other => Object::from_iter([("input".into(), other.clone())]),
        };
        let (name, failed) = (identifier(tool, NAME_CHARS, "tool"), state.status != ToolStatus::Completed);
        ToolUse { id, name, input: input.into(), result: result_of(state), failed }
    }
}

fn result_of(state: &ToolState) -> String {
    let output = state.output.as_ref().map(|output| output.as_str().map_or_else(|| output.to_string(), Into::into));
    let mut result = None;
    match state.status {
        ToolStatus::Running => append(&mut result, "The tool did not finish, so its outcome is unknown."),
        ToolStatus::Error => append(&mut result, state.error.as_deref().unwrap_or("The tool failed.")),
        ToolStatus::Completed => {}
    }
    append(&mut result, &output.unwrap_or_default());
    result.unwrap_or_else(|| "[No output]".into())
}

fn identifier(text: &str, longest: usize, if_empty: &str) -> String {
    let text = if text.is_empty() { if_empty } else { text };
    text.chars().take(longest).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

/// Adds a paragraph, unless it is blank.
fn append(text: &mut Option<String>, paragraph: &str) {
    match text {
        _ if paragraph.trim().is_empty() => {}
        Some(text) => text.extend(["\n\n", paragraph]),
        None => *text = Some(paragraph.into()),
    }
}
