//! What a decoder has to yield, in order, and with surrogate pairs joined across deltas.

use std::collections::VecDeque;

use super::{JsonText, failure::too_large, is_name};
use crate::{
    model::{Delta, Event, Object, TokenCounts},
    producer::{ErrorKind, Output, ProducerError},
};

/// The queue between a [`Decoder`](super::Decoder) and its stream.
pub struct Outputs {
    ready: VecDeque<Output>,
    /// Text that ends in half a pair, and waits for the other half.
    held: Option<Box<Piece>>,
    limit: usize,
    usage: Option<Box<TokenCounts>>,
    /// Whether there was output after `usage`.
    usage_is_behind: bool,
    has_output: bool,
    has_model: bool,
    finished: bool,
}

struct Piece {
    is_reasoning: bool,
    text: JsonText,
    extra: Option<Box<Object>>,
    cursor: Option<String>,
}

impl Outputs {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            ready: VecDeque::with_capacity(1),
            held: None,
            limit,
            usage: None,
            usage_is_behind: false,
            has_output: false,
            has_model: false,
            finished: false,
        }
    }

    /// A piece of the answer.
    pub fn text(&mut self, text: JsonText) -> Result<(), ProducerError> {
        self.delta(false, text, None, None)
    }

    /// A piece of reasoning.
    pub fn reasoning(&mut self, text: JsonText) -> Result<(), ProducerError> {
        self.delta(true, text, None, None)
    }

    /// A piece of either, with the producer's own keys and its cursor.
    pub fn delta(
        &mut self,
        is_reasoning: bool,
        text: JsonText,
        extra: Option<Box<Object>>,
        cursor: Option<String>,
    ) -> Result<(), ProducerError> {
        if text.is_empty() && (self.held.is_some() || (cursor.is_none() && extra.is_none())) {
            return Ok(());
        }
        (self.has_output, self.usage_is_behind) = (true, true);
        let mut piece = Piece { is_reasoning, text, extra, cursor };
        if let Some(mut held) = self.held.take_if(|held| held.is_reasoning == is_reasoning) {
            if let Err(error) = self.check_size(held.text.len() + piece.text.len()) {
                self.held = Some(held);
                return Err(error);
            }
            held.text.push(&piece.text);
            if let Some(extra) = piece.extra {
                held.extra.get_or_insert_default().extend(*extra);
            }
            piece = Piece { cursor: piece.cursor, ..*held };
        }
        self.release();
        if !piece.text.is_open() {
            self.push_piece(piece);
        } else if piece.cursor.is_some() {
            // A cursor stands for all of its event, so no part of the event may go ahead.
            self.held = Some(Box::new(piece));
        } else {
            let half = piece.text.split_off_half();
            self.held = Some(Box::new(Piece { is_reasoning, text: half, extra: piece.extra.clone(), cursor: None }));
            if !piece.text.is_empty() {
                self.push_piece(piece);
            }
        }
        Ok(())
    }

    /// Any event but a delta.
    pub fn event(&mut self, event: Event, mut cursor: Option<String>) {
        if !matches!(event, Event::Usage { .. }) {
            (self.has_output, self.usage_is_behind) = (true, true);
            self.release();
        }
        // Totals may come between two halves. They do no harm when sent twice, so they can do without a cursor.
        cursor.take_if(|_| self.held.is_some());
        self.push(event, cursor);
    }

    /// A provider's running totals. They are yielded when they change, and again at the end if output followed.
    pub fn usage(&mut self, usage: TokenCounts) {
        if self.usage.as_deref() != Some(&usage) {
            self.usage = Some(Box::new(usage.clone()));
            self.usage_is_behind = self.held.is_some();
            self.push(Event::Usage { usage: usage.into() }, None);
        }
    }

    /// The model that the provider names. Only the first name counts, and `name` is not called after it.
    pub fn model(&mut self, name: impl FnOnce() -> Option<String>) {
        if !self.has_model
            && let Some(name) = name().filter(|name| (1..=256).contains(&name.len()))
        {
            self.has_model = true;
            self.ready.push_back(Output::Model(name));
        }
    }

    /// The producer is at work, with nothing to show.
    pub fn alive(&mut self) {
        self.ready.push_back(Output::Alive);
    }

    /// Whether there was anything but usage.
    pub fn has_output(&self) -> bool {
        self.has_output
    }

    /// Refuses an event that a decoder puts together from many frames, once it has outgrown the limit.
    pub fn check_size(&self, bytes: usize) -> Result<(), ProducerError> {
        if bytes > self.limit { Err(too_large(self.limit)) } else { Ok(()) }
    }

    /// The answer is whole.
    pub fn finish(&mut self, finish_reason: Option<String>) {
        self.release();
        // Totals without any output are from before the answer, and must not pass for its final count.
        if let Some(usage) = self.usage.take().filter(|usage| self.usage_is_behind && usage.completion_tokens > 0) {
            self.push(Event::Usage { usage }, None);
        }
        self.ready.push_back(Output::Done { finish_reason: finish_reason.filter(|reason| is_name(reason)) });
        self.finished = true;
    }

    pub(super) fn fail(&mut self, kind: ErrorKind) {
        // The producer sends it again when it goes on from the cursor before it.
        self.held.take_if(|held| kind == ErrorKind::Truncated && held.cursor.is_some());
        self.release();
    }

    pub(super) fn is_finished(&self) -> bool {
        self.finished
    }

    pub(super) fn pop(&mut self) -> Option<Output> {
        self.ready.pop_front()
    }

    /// Gives up waiting for the other half.
    fn release(&mut self) {
        if let Some(held) = self.held.take() {
            self.push_piece(*held);
        }
    }

    fn push_piece(&mut self, Piece { is_reasoning, text, extra, cursor }: Piece) {
        let delta = Delta { text: text.into_string(), extra };
        self.push(if is_reasoning { Event::Reasoning(delta) } else { Event::Text(delta) }, cursor);
    }

    fn push(&mut self, event: Event, cursor: Option<String>) {
        self.ready.push_back(match cursor {
            Some(cursor) => Output::Resumable(event, cursor),
            None => Output::Event(event),
        });
    }
}
