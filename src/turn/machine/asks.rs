//! The asks that wait for a person.

use std::time::Instant;

use crate::model::{Answer, Ask, Code, Object, Refusal};

/// More than any person could be expected to look at.
const MAX_OPEN: usize = 64;

#[derive(Debug, Default)]
pub struct Asks(Vec<Open>);

#[derive(Debug)]
pub struct Open {
    pub ask: Ask,
    /// As clients get it.
    pub request: Object,
    expires: Instant,
    /// The answer that is on its way to the producer.
    pub answer: Option<Answer>,
}

impl Asks {
    pub fn open(&mut self, ask: Ask, request: Object, expires: Instant) -> Result<(), String> {
        if self.0.len() == MAX_OPEN {
            return Err(format!("more than {MAX_OPEN} asks are open"));
        }
        self.0.push(Open { ask, request, expires, answer: None });
        Ok(())
    }

    pub fn get(&mut self, id: &str) -> Option<&mut Open> {
        self.0.iter_mut().find(|open| open.ask.id == id)
    }

    pub fn close(&mut self, id: &str) -> Option<Open> {
        self.0.extract_if(.., |open| open.ask.id == id).next()
    }

    /// Checks an answer, and reserves its ask for it.
    pub fn accept(&mut self, answer: &Answer) -> Result<(), Refusal> {
        let open = self.get(&answer.id).filter(|open| open.answer.is_none()).ok_or_else(Refusal::ask_is_over)?;
        let invalid = |why| Code::InvalidInteractionAnswer.because(format!("The answer does not fit: {why}."));
        open.ask.check_answer(answer).map_err(invalid)?;
        open.answer = Some(answer.clone());
        Ok(())
    }

    pub fn take_expired(&mut self, now: Instant) -> Option<Ask> {
        self.0.extract_if(.., |open| open.answer.is_none() && open.expires <= now).next().map(|open| open.ask)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.iter().filter(|open| open.answer.is_none()).map(|open| open.expires).min()
    }

    pub fn is_delivering(&self) -> bool {
        self.0.iter().any(|open| open.answer.is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn requests(&self) -> impl Iterator<Item = &Object> {
        self.0.iter().map(|open| &open.request)
    }
}

impl Refusal {
    pub(crate) fn turn_is_moving() -> Self {
        Code::InteractionUpstreamFailed
            .because("The turn's node cannot be reached. The ask is still open, so try again.")
    }

    pub(crate) fn ask_is_over() -> Self {
        Code::InteractionExpired
            .because("That ask is not waiting for an answer: it was answered, withdrawn or has expired.")
    }
}
