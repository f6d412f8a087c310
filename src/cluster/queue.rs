//! A message for a thread that is busy: it waits, interrupts or steers.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::Cluster;
use crate::{
    model::{Chunk, Code, Event, IfBusy, Receipt, Refusal, Scope, Status, ThreadId, TurnId},
    store::{
        journal::{Settlement, Slot},
        queue::{Enqueued, Waiting},
        turns::Whereabouts,
    },
    turn::{Proposal, Started, Steering, Turns},
};

/// How often a request is looked at again because its thread has changed meanwhile.
const TRIES: usize = 8;
/// How long a node has to start a turn that it took from a queue. It is also the pause after a refusal.
const CLAIM: Duration = Duration::from_secs(2);

impl Cluster {
    /// Starts a turn or, if its thread is busy, does what its `ifBusy` says.
    pub async fn submit(&self, proposal: Proposal) -> Result<Started, Refusal> {
        match proposal.request.if_busy {
            IfBusy::Reject => self.turns.propose(proposal).await,
            _ => Box::pin(self.submit_patiently(proposal)).await,
        }
    }

    async fn submit_patiently(&self, proposal: Proposal) -> Result<Started, Refusal> {
        let (scope, request) = (&proposal.scope, &proposal.request);
        let most = self.turns.engine().config.limits.queued_turns;
        // A steering message has no room for mentions or a command, so one that has them waits.
        let mut may_steer =
            request.if_busy == IfBusy::Steer && request.mentions.is_empty() && request.command().is_none();
        for _ in 1..TRIES {
            match self.turns.propose(proposal.clone()).await {
                Err(Refusal { code: Code::ThreadBusy, .. }) => {}
                started => return started,
            }
            if std::mem::take(&mut may_steer)
                && let Some(turn) = self.steer(&proposal).await?
            {
                return Ok(Started::Existing(turn));
            }
            // It could wait for the month to end, and an interrupt would have cancelled the running turn for nothing.
            self.store().over_quota(scope, &request.thread_id, true).await?.map_or(Ok(()), Err)?;
            let (turn, urgent) = (TurnId::generate(), request.if_busy == IfBusy::Interrupt);
            match self.store().enqueue(scope, turn, &proposal.clone().into_ticket(), urgent, most).await? {
                Enqueued::Yes => {
                    self.queue_changed(scope, &request.thread_id).await;
                    return Ok(Started::Existing(turn));
                }
                Enqueued::Full => {
                    let full = Refusal::over_limit(Code::QueueFull, "The thread's queue", "queued_turns", most);
                    return Err(Refusal { retry_after: Some(Duration::from_secs(1)), ..full });
                }
                Enqueued::Changed => {}
            }
        }
        self.turns.propose(proposal).await
    }

    /// Returns the running turn if its producer has taken the message.
    async fn steer(&self, Proposal { scope, request, context, .. }: &Proposal) -> Result<Option<TurnId>, Refusal> {
        let Some(turn) = self.store().running(scope, &request.thread_id).await? else { return Ok(None) };
        let steering = Steering::new(request.clone(), context.clone());
        let heard = match self.turns.steer(scope, turn, steering.clone()).await {
            Some(heard) => heard?,
            None => match self.store().locate(scope, turn).await? {
                Some(Whereabouts::Running { owner: Some(owner), .. }) => {
                    self.relay(scope, turn, owner).steer(&steering).await?
                }
                _ => false,
            },
        };
        if heard && let Some(key) = &request.turn_id {
            let slot = Slot { tenant: scope.tenant().clone(), thread: request.thread_id.clone(), turn };
            self.store().remember_steering(&slot, key, &request.fingerprint()).await?;
            // A twin that was declined may be queued. With its key taken it could never start, nor any after it.
            let queue = self.store().queue(scope, &slot.thread).await?;
            if let Some(twin) = queue.iter().find(|waiting| waiting.ticket.request.turn_id == request.turn_id) {
                self.withdraw(scope, twin.slot.turn).await?;
            }
        }
        Ok(heard.then_some(turn))
    }

    /// Takes a turn out of its queue, as cancelled. False if it is in none.
    pub(super) async fn withdraw(&self, scope: &Scope, turn: TurnId) -> Result<bool, Refusal> {
        let Some(waiting) = self.store().queued(scope, turn).await? else { return Ok(false) };
        let status = Status::Cancelled;
        let announce = self.turns.engine().seams.turn_complete.is_some();
        let settlement = Settlement::new(&mut self.receipt_of(&waiting, status), None, announce);
        let lines = Chunk::of(0, &[Event::Turn { turn_id: turn }, Event::TurnStatus { status }]);
        let withdrawn = self.store().withdraw(&waiting.slot, &lines, &settlement).await?;
        self.queue_changed(scope, &waiting.slot.thread).await;
        Ok(withdrawn)
    }

    /// The receipt of a turn that has not run.
    pub fn receipt_of(&self, Waiting { slot, user, ticket }: &Waiting, status: Status) -> Receipt {
        let (Slot { tenant, thread, turn }, metadata) = (slot.clone(), ticket.request.metadata.clone());
        let mut receipt =
            Receipt { metadata, ..Receipt::blank(turn, tenant, user.clone(), thread, status, ticket.started_at) };
        self.turns.engine().redactor.receipt(&mut receipt);
        receipt
    }

    /// Tells the running turn, which tells its readers. The change is committed, so none of this may fail the request.
    async fn queue_changed(&self, scope: &Scope, thread: &ThreadId) -> Option<()> {
        let engine = self.turns.engine();
        engine.queues_wait.store(true, Ordering::Relaxed);
        engine.dispatch.notify_one();
        let turn = self.store().running(scope, thread).await.ok()??;
        if !self.turns.queue_changed(scope, turn)
            && let Whereabouts::Running { owner: Some(owner), .. } = self.store().locate(scope, turn).await.ok()??
        {
            actix::spawn(self.relay(scope, turn, owner).poke("/queue"));
        }
        Some(())
    }
}

/// Starts the first turns of free threads, for ever. It wakes when this node frees a thread and at each renewal of
/// the lease, as long as anything is queued.
pub async fn dispatch(turns: Turns) {
    const BATCH: usize = 250;
    let engine = Arc::clone(turns.engine());
    loop {
        engine.dispatch.notified().await;
        while let room @ 1.. = turns.room().min(BATCH)
            && let Ok(startable) = engine.store.claim_startable(room, CLAIM).await
        {
            let more = startable.len() == room;
            futures_util::future::join_all(startable.into_iter().map(|waiting| turns.start_queued(waiting))).await;
            if !more {
                break;
            }
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
