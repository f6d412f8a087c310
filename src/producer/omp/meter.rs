//! One turn's calls to models, as the gateway saw them. omp's own counts miss compaction, subagents and cut replies.

use std::cell::{RefCell, RefMut};

use tokio_util::sync::CancellationToken;

use crate::{
    model::{Params, Usage, Usd},
    producer::ProducerError,
};

#[derive(Default)]
pub struct Meter {
    pub params: Params,
    /// Cancelled when the turn ends, which cuts off the calls that nobody would pay for.
    pub over: CancellationToken,
    calls: RefCell<Vec<ModelCall>>,
}

#[derive(Default)]
pub struct ModelCall {
    pub model: String,
    /// The name under which the provider says that it answers.
    pub reported_model: Option<String>,
    pub usage: Usage,
    pub failure: Option<ProducerError>,
    pub ended: bool,
    /// Whether it has gone into an abandoned attempt, and so is no part of the totals.
    written_off: bool,
}

impl Meter {
    pub fn new(params: Params) -> Self {
        Self { params, ..Self::default() }
    }

    /// Returns the new call's number, unless there have been `most`.
    pub fn begin(&self, model: &str, most: usize) -> Option<usize> {
        let mut calls = self.calls.borrow_mut();
        (calls.len() < most).then(|| {
            calls.push(ModelCall { model: model.into(), ..ModelCall::default() });
            calls.len() - 1
        })
    }

    pub fn call(&self, number: usize) -> RefMut<'_, ModelCall> {
        RefMut::map(self.calls.borrow_mut(), |calls| &mut calls[number])
    }

    pub fn totals(&self) -> Usage {
        self.calls.borrow().iter().filter(|call| !call.written_off).map(|call| call.usage).fold(Usage::default(), add)
    }

    /// Every token of the turn, in and out.
    pub fn tokens(&self) -> u64 {
        let calls = self.calls.borrow();
        calls.iter().map(|call| u64::from(call.usage.input_tokens) + u64::from(call.usage.output_tokens)).sum()
    }

    /// How many of the model's latest calls failed.
    pub fn failures_in_a_row(&self, model: &str) -> usize {
        let calls = self.calls.borrow();
        calls.iter().rev().filter(|call| call.model == model).take_while(|call| call.failure.is_some()).count()
    }

    /// Why the latest call failed, if it did.
    pub fn failure(&self) -> Option<ProducerError> {
        self.calls.borrow().last()?.failure.clone()
    }

    pub fn reported_model(&self, model: &str) -> Option<String> {
        self.calls.borrow().iter().rfind(|call| call.model == model)?.reported_model.clone()
    }

    /// Takes a model's failed calls out of the totals, or with `all` every one that has ended. Returns what they
    /// used, and the last failure's sentence.
    pub fn write_off(&self, model: &str, all: bool) -> (Usage, Option<String>) {
        let (mut used, mut reason) = (Usage::default(), None);
        for call in self.calls.borrow_mut().iter_mut() {
            if call.model == model && !call.written_off && (call.failure.is_some() || (all && call.ended)) {
                call.written_off = true;
                used = add(used, call.usage);
                reason = call.failure.as_ref().map(|failure| failure.message.clone()).or(reason);
            }
        }
        (used, reason)
    }
}

fn add(a: Usage, b: Usage) -> Usage {
    Usage {
        input_tokens: a.input_tokens.saturating_add(b.input_tokens),
        output_tokens: a.output_tokens.saturating_add(b.output_tokens),
        reasoning_tokens: a.reasoning_tokens.saturating_add(b.reasoning_tokens),
        cache_read_tokens: a.cache_read_tokens.saturating_add(b.cache_read_tokens),
        cache_write_tokens: a.cache_write_tokens.saturating_add(b.cache_write_tokens),
        cost_usd: [a.cost_usd, b.cost_usd].into_iter().flatten().reduce(|a, b| Usd(a.0 + b.0)),
        estimated: a.estimated || b.estimated,
    }
}
