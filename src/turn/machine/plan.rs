//! What a turn is given before it starts: its models, its limits, and the size of its history.

use std::time::Duration;

use crate::{
    config::{Config, Price},
    model::{Message, Part, Prompt, Role, ToolPart, TurnInput, json, tokens_in},
};

/// A chain of models, and the clocks and limits that apply to it.
#[derive(Clone, Debug)]
pub struct Plan {
    pub links: Vec<Link>,
    pub context_tokens: Option<usize>,
    pub first_event_timeout: Duration,
    pub idle_timeout: Duration,
    pub ask_timeout: Duration,
    pub max_duration: Duration,
    pub event_bytes: usize,
    pub turn_bytes: usize,
}

/// One entry of a chain.
#[derive(Clone, Debug)]
pub struct Link {
    /// As the chain spells it.
    pub entry: String,
    pub provider: String,
    pub model: Option<String>,
    pub resumable: bool,
    pub price: Option<Price>,
}

impl Plan {
    /// Enough to settle a turn whose model this node does not know.
    pub fn without_models(config: &Config) -> Self {
        Self {
            links: Vec::new(),
            context_tokens: None,
            first_event_timeout: config.turns.first_event_timeout,
            idle_timeout: config.turns.idle_timeout,
            ask_timeout: config.turns.ask_timeout,
            max_duration: config.turns.max_duration,
            event_bytes: config.limits.event_bytes,
            turn_bytes: config.limits.turn_bytes,
        }
    }

    pub fn link(&self, entry: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.entry == entry)
    }
}

/// The places where a history may begin. It is only ever cut before a user's message, so turns stay whole.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// From the whole history to none of it.
    cuts: Vec<Cut>,
    /// The prompt and the system messages, which are always sent.
    fixed_tokens: usize,
    /// Room for the answer.
    reserve: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Cut {
    /// The first message that is sent.
    pub start: usize,
    /// How many messages are left out.
    pub omitted: usize,
    /// The size of the whole prompt.
    pub tokens: usize,
}

impl History {
    /// `unread` messages came before those of `input`, and are left out in any case.
    pub fn of(input: &TurnInput, unread: usize) -> Self {
        let messages = &input.prior_messages;
        let is_system = |message: &&Message| message.role == Role::System;
        let prompt = match &input.prompt {
            Prompt::Text(text) => tokens_in(text.len()),
            Prompt::Parts(parts) => parts.iter().map(part_tokens).sum(),
        };
        let system = tokens_in(input.system.as_ref().map_or(0, String::len));
        let fixed_tokens = prompt + system + messages.iter().filter(is_system).map(message_tokens).sum::<usize>();

        let omitted = unread + messages.iter().filter(|message| !is_system(message)).count();
        let mut cut = Cut { start: messages.len(), omitted, tokens: fixed_tokens };
        let mut cuts = vec![cut];
        for (start, message) in messages.iter().enumerate().rev() {
            if !is_system(&message) {
                cut = Cut { start, omitted: cut.omitted - 1, tokens: cut.tokens + message_tokens(message) };
            }
            if (message.role == Role::User || (start == 0 && unread == 0)) && cuts.last() != Some(&cut) {
                cuts.push(cut);
            }
        }
        cuts.reverse();
        Self { cuts, fixed_tokens, reserve: input.params.max_tokens.unwrap_or(0) as usize }
    }

    /// The most that fits a context of this size, with a margin for the guess and room for the answer.
    pub fn fitting(&self, context_tokens: Option<usize>) -> Cut {
        let room = |tokens: usize| (tokens - tokens / 10).saturating_sub(self.reserve.min(tokens / 2));
        self.within(context_tokens.map_or(usize::MAX, room))
    }

    /// At most half the history of a prompt that was refused as too long. `None` if it had no history.
    pub fn shorter_than(&self, refused: Cut) -> Option<Cut> {
        let history = refused.tokens.checked_sub(self.fixed_tokens).filter(|tokens| *tokens > 0)?;
        Some(self.within(self.fixed_tokens + history / 2))
    }

    fn within(&self, tokens: usize) -> Cut {
        self.cuts.iter().find(|cut| cut.tokens <= tokens).or(self.cuts.last()).copied().unwrap_or_default()
    }
}

fn message_tokens(message: &Message) -> usize {
    const FRAMING: usize = 4;
    FRAMING + message.parts.iter().map(part_tokens).sum::<usize>()
}

fn part_tokens(part: &Part) -> usize {
    const PICTURE_OR_DOCUMENT: usize = 1500;
    match part {
        Part::Text { text, .. } | Part::Steer(crate::model::Steer { text, .. }) => tokens_in(text.len()),
        Part::Tool(ToolPart { state, .. }) => tokens_in(json::to_vec(state).len()),
        Part::File(file) if file.media_type.as_ref().is_some_and(|kind| kind.starts_with("text/")) => {
            tokens_in(file.url.as_ref().map_or(0, |url| url.len() / 4 * 3))
        }
        Part::File(_) | Part::Image(_) => PICTURE_OR_DOCUMENT,
        _ => 0,
    }
}
