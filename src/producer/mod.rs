//! Producers: the trait, and the ones that come with turnd.
//!
//! A producer makes one attempt at an answer. Timeouts, retries, failover and storage are the turn's business.

mod demo;
mod error;
mod http;
pub mod omp;
mod provider;
mod storage;
pub mod upstream;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::stream::LocalBoxStream;
use serde::Serialize;

pub use self::{
    error::{ErrorKind, ProducerError},
    storage::{Kept, ThreadStorage},
};
use crate::{
    config::{Config, ProducerConfig},
    model::{Answer, Event, Message, TurnInfo, TurnInput, Usage},
};

/// Makes the producer of the table `[producers.<name>]`. An error names the key at fault.
pub fn from_config(name: &str, config: &ProducerConfig, all: &Config) -> anyhow::Result<Arc<dyn Producer>> {
    let table = format!("producers.{name}");
    Ok(match config {
        ProducerConfig::Http(config) => Arc::new(http::Http::new(&table, config, all)?),
        ProducerConfig::Openai(config) => Arc::new(provider::OpenAi::new(&table, config, all)?),
        ProducerConfig::Anthropic(config) => Arc::new(provider::Anthropic::new(&table, config, all)?),
        ProducerConfig::Omp(config) => Arc::new(omp::Omp::new(name, config, all)?),
        ProducerConfig::Demo {} => Arc::new(demo::Demo::default()),
    })
}

/// What an attempt yields. It ends with [`Output::Done`] or an error: any other end counts as cut off.
///
/// The stream is made and polled on one thread, which it shares with other turns, so it must not block. It is
/// dropped when the attempt is over, also on a cancel or a timeout.
pub type OutputStream = LocalBoxStream<'static, Result<Output, ProducerError>>;

/// Something that answers turns: a model, an agent, or a product's own code.
#[async_trait(?Send)]
pub trait Producer: Send + Sync + 'static {
    /// Starts an attempt.
    fn produce(&self, call: Call) -> OutputStream;

    /// Whether a chain's entry must name a model after the producer, as in `openai/gpt-5`.
    fn needs_model(&self) -> bool {
        false
    }

    /// Whether it can go on from a cursor, on any node. See [`Output::Resumable`].
    fn resumable(&self) -> bool {
        false
    }

    /// Whether it carries out a request's [command](crate::model::TurnRequest::command). One that does not is passed
    /// over for such a turn.
    fn takes_commands(&self) -> bool {
        false
    }

    /// What it keeps of threads outside the database, so that this is deleted with them.
    fn storage(&self) -> Option<&dyn ThreadStorage> {
        None
    }

    /// Whether it reads this entry of `[prices]` itself, to report its own cost.
    fn uses_price(&self, _entry: &str) -> bool {
        false
    }

    /// Tells a running attempt something. Nothing is read from its stream meanwhile.
    async fn control(&self, _turn: &TurnInfo, _message: &Control) -> Result<(), ControlError> {
        Err(ControlError::Unsupported)
    }

    /// Tries whether it can be reached, for `turnd check`. It must not run a model.
    async fn check(&self, _timeout: Duration) -> anyhow::Result<()> {
        Ok(())
    }
}

/// One attempt at a turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The turn.
    pub turn: Arc<TurnInfo>,
    /// What to answer. Take the history from [`Call::history`].
    pub input: Arc<TurnInput>,
    /// What follows the producer's name in the chain's entry, if anything does.
    pub model: Option<String>,
    /// Counts from 1. Resuming is not a new attempt.
    pub attempt: u32,
    /// The last committed cursor, when the attempt is to go on after it.
    pub resume: Option<String>,
    /// How many of the oldest messages do not fit the model's context.
    pub omitted: usize,
}

impl Call {
    /// The first attempt at a turn.
    pub fn new(turn: Arc<TurnInfo>, input: Arc<TurnInput>, model: Option<String>) -> Self {
        Self { turn, input, model, attempt: 1, resume: None, omitted: 0 }
    }

    /// The earlier messages that this attempt should see, oldest first. System messages are never left out.
    pub fn history(&self) -> impl Iterator<Item = &Message> {
        let messages = self.input.prior_messages.iter().enumerate();
        messages.filter(|(at, message)| *at >= self.omitted || message.role == crate::model::Role::System).map(|m| m.1)
    }
}

/// One item of an attempt.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Output {
    /// An event for the log. Types that only turnd may write are dropped.
    Event(Event),
    /// An event, and the cursor from which the producer can go on after it.
    Resumable(Event, String),
    /// The name under which the provider says that it answers.
    Model(String),
    /// The producer is at work, with nothing to show. It restarts the idle timeout.
    Alive,
    /// A step begins that may have to be taken back. A mark does not outlast a resumption.
    Mark,
    /// Voids the text and reasoning since the last mark or tool call, whichever is later. If there is any, a notice
    /// that begins with this sentence follows.
    Retract(String),
    /// The producer gave a call to its model up, and goes on by itself.
    Retry(Box<Retry>),
    /// The answer is whole.
    Done {
        /// Why the model stopped, such as `stop`, `length`, `tool_calls` or `content_filter`.
        finish_reason: Option<String>,
    },
}

impl Output {
    /// A piece of the answer.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Event(Event::text(text))
    }

    /// The answer is whole.
    pub fn done() -> Self {
        Self::Done { finish_reason: None }
    }
}

/// What a producer gave up within an attempt. It gets an entry of its own in the receipt's attempts and in the ledger.
#[derive(Clone, Debug, PartialEq)]
pub struct Retry {
    /// A sentence for the user and the receipt.
    pub reason: String,
    /// What the entry is billed for. Later `usage` events must leave it out.
    pub usage: Usage,
    /// The producer's model that answers from now on, if it is another. Totals then start from zero, so `usage` must
    /// be all that the last one used.
    pub next_model: Option<String>,
}

/// What a running attempt must hear.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Control {
    /// An ask was answered, or has expired.
    Answer(Answer),
    /// The user has more to say. If the producer does not take it, the message is queued as a turn of its own.
    Steer {
        /// The same if the message is sent again.
        id: String,
        /// The message.
        prompt: crate::model::Prompt,
    },
    /// The attempt was given up, and its stream has been dropped. Work that outlives the stream should stop.
    Cancel,
}

/// Why a producer did not hear a [`Control`].
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    /// It takes no message of that kind.
    #[error("the producer takes no such message")]
    Unsupported,
    /// It could not be reached, or refused the message.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}
