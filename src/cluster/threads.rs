//! What concerns a thread and its running turn together, wherever that runs.

use std::sync::Arc;

use super::Cluster;
use crate::{
    model::{Code, Refusal, Scope, ThreadId, TurnId},
    store::messages::{Branch, Position},
    turn::turn_info,
};

impl Cluster {
    /// The running turn of a thread that exists.
    pub async fn running(&self, scope: &Scope, thread: &ThreadId) -> Result<Option<TurnId>, Refusal> {
        let turn = self.store().running(scope, thread).await?;
        if turn.is_none() {
            self.store().thread(scope, thread).await?.ok_or_else(|| Refusal::not_found("thread"))?;
        }
        Ok(turn)
    }

    /// The id under which a turn's answer is stored. `None` if the turn has not begun, or has left no answer.
    pub async fn answer_id(&self, scope: &Scope, turn: TurnId) -> Result<Option<String>, Refusal> {
        let rules = &self.turns.engine().seams.rules;
        if let Some(info) = self.turns.info(scope, turn) {
            return Ok(Some(rules.message_id(&info)));
        }
        Ok(match Box::pin(self.store().lock(scope, turn)).await? {
            Some(lock) => Some(rules.message_id(&turn_info(&lock.slot, &lock.placement, lock.ticket))),
            None => Box::pin(self.store().receipt(scope, turn)).await?.and_then(|receipt| receipt.assistant_message_id),
        })
    }

    /// As much of a branch as one response holds: the active one, or the one that ends at `tip`.
    pub async fn transcript(&self, scope: &Scope, thread: &ThreadId, tip: Option<Position>) -> Result<Branch, Refusal> {
        Ok(self.store().branch(scope, thread, tip, self.turns.engine().config.limits.transcript_bytes).await?)
    }

    /// What leads up to the message `id`.
    pub async fn messages_before(&self, scope: &Scope, thread: &ThreadId, id: &str) -> Result<Branch, Refusal> {
        match self.store().message(scope, thread, id).await?.ok_or_else(|| Refusal::not_found("message"))?.parent {
            Some(parent) => self.transcript(scope, thread, Some(parent)).await,
            None => Ok(Branch::default()),
        }
    }

    /// The active branch, with the running turn's draft.
    pub async fn messages(&self, scope: &Scope, thread: &ThreadId) -> Result<Branch, Refusal> {
        // The draft comes first: if its turn settles meanwhile, the stored answer is read after it.
        let draft = match self.store().running(scope, thread).await? {
            Some(turn) => self.turns.draft(scope, turn).await?.and_then(|draft| draft.message),
            None => None,
        };
        let Branch { mut messages, unread } = self.transcript(scope, thread, None).await?;
        if let Some(mut draft) = draft.filter(|draft| messages.iter().all(|stored| stored.turn_id != draft.turn_id)) {
            // The answer of an earlier run of the same turn.
            messages.pop_if(|stored| stored.id == draft.id);
            draft.parent_id = messages.last().map(|parent| parent.id.clone());
            messages.push(draft);
        }
        Ok(Branch { messages, unread })
    }

    /// Cancels the thread's turns, so that they are still settled and billed, and then deletes the thread.
    pub async fn delete_thread(self: &Arc<Self>, scope: &Scope, thread: &ThreadId) -> Result<(), Refusal> {
        for _ in 0..3 {
            for waiting in self.store().queue(scope, thread).await? {
                self.withdraw(scope, waiting.slot.turn).await?;
            }
            if let Some(turn) = self.running(scope, thread).await? {
                self.cancel(scope, turn).await?;
            }
            if self.store().delete_thread(scope, thread).await? {
                // The periodic sweep tries again, and reports a failure.
                drop(self.turns.engine().sweep_thread(scope.tenant(), thread).await);
                return Ok(());
            }
        }
        Err(Code::ThreadBusy.because("The thread keeps taking new turns, so it was not deleted."))
    }
}
