//! What a producer is given: the thread's history, as the gate and the before-turn seam leave it.

use super::{Engine, catalog::Route, machine::History, patiently, uploads};
use crate::{
    model::{Failure, TurnInfo, TurnInput},
    seam::Gate,
    store::messages::{Branch, Position},
};

/// A turn's input on its way through the seams.
pub struct Preparation {
    input: TurnInput,
    /// Old messages that were not even read.
    unread: usize,
}

impl Preparation {
    /// The history ends at `tip`, if there is any. The admission has committed, so this misses no earlier answer.
    pub async fn load(engine: &Engine, route: &Route, turn: &TurnInfo, tip: Option<Position>) -> Result<Self, Failure> {
        if engine.has_storage() {
            Box::pin(engine.sweep_thread(&turn.tenant_id, &turn.thread_id)).await.map_err(|error| {
                tracing::error!(error = format!("{error:#}"), "a thread's files cannot be checked");
                Failure::new("INTERNAL", "The thread's files could not be checked.")
            })?;
        }
        let mut branch = Branch::default();
        if tip.is_some() {
            let (scope, bytes) = (turn.scope(), engine.config.limits.history_bytes);
            let read = patiently(async || engine.store.branch(&scope, &turn.thread_id, tip, bytes).await).await;
            branch = read.map_err(|error| {
                tracing::error!(%error, "a thread's history cannot be read");
                Failure::new("INTERNAL", "The thread's history could not be read.")
            })?;
            branch.messages.pop_if(|message| Some(&message.id) == turn.user_message_id.as_ref());
        }
        let request = &turn.request;
        let input = TurnInput {
            prompt: request.prompt(),
            prior_messages: branch.messages,
            system: request.system.clone().or_else(|| route.system.clone()),
            params: request.params.clone().unwrap_or_default().or(&route.params),
            context: turn.context.clone(),
        };
        Ok(Self { input, unread: branch.unread })
    }

    pub async fn gate(&self, engine: &Engine, turn: &TurnInfo) -> Result<Gate, Failure> {
        let Some(gate) = &engine.seams.context_gate else { return Ok(Gate::Proceed) };
        engine.seam("context_gate", gate.gate(turn, &self.input)).await.map_err(|_| hook_failed("context_gate"))
    }

    pub async fn finish(mut self, engine: &Engine, turn: &TurnInfo) -> Result<(TurnInput, History), Failure> {
        if let Some(seam) = &engine.seams.before_turn {
            let changed = engine.seam("before_turn", seam.before_turn(turn, &mut self.input)).await;
            changed.map_err(|_| hook_failed("before_turn"))?;
        }
        uploads::fill_in(engine, turn, &mut self.input).await?;
        let history = History::of(&self.input, self.unread);
        Ok((self.input, history))
    }
}

pub fn hook_failed(seam: &str) -> Failure {
    Failure::new("HOOK_FAILED", format!("The product's {seam} hook failed."))
}
