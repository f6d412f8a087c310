//! From a request to a turn that holds its thread.
//!
//! The flush admits a turn only if nothing is in its way. What was in the way is read afterwards, and decided here.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;
use tokio::{sync::oneshot, time::timeout};

use super::{
    Engine, Feed,
    actor::{Begin, TurnActor},
    registry::Seat,
    trace,
};
use crate::{
    model::{Code, Failure, Message, Refusal, Role, Scope, Thread, TurnId, TurnInfo, TurnRequest},
    store::{
        journal::{Admission, Change, Placement, Rejected, Slot},
        turns::{Fork, KeyedRun, ThreadState, Ticket},
    },
    telemetry::trace::{Carrier, InContext},
};

/// How long a client waits for an admission whose commit is in doubt.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often an admission is tried when what was in its way has gone by the time it looks.
const TRIES: usize = 8;

/// A request for a turn, from a caller who may make it.
#[derive(Clone)]
pub struct Proposal {
    pub scope: Scope,
    pub request: TurnRequest,
    pub context: Value,
    pub skip_user_message: bool,
    pub fork: Option<Fork>,
    /// The request's span.
    pub trace: Carrier,
}

impl Proposal {
    pub fn into_ticket(self) -> Ticket {
        let Self { request, context, skip_user_message, fork, trace, .. } = self;
        let new_id = || request.message_id.clone().unwrap_or_else(|| uuid::Uuid::now_v7().simple().to_string());
        let asked_before = fork.as_ref().and_then(|fork| fork.question.clone());
        let user_message_id = asked_before.or_else(|| (!skip_user_message).then(new_id));
        Ticket { request, context, user_message_id, started_at: Timestamp::now(), trace, fork }
    }
}

/// A request on its way to admission.
pub struct Application {
    pub scope: Scope,
    pub ticket: Ticket,
    /// It comes from its thread's queue, so no client waits for it.
    pub queued: bool,
}

impl From<Proposal> for Application {
    fn from(proposal: Proposal) -> Self {
        Self { scope: proposal.scope.clone(), ticket: proposal.into_ticket(), queued: false }
    }
}

pub enum Started {
    New(TurnId, Feed),
    /// The request repeats one whose turn is running or is over.
    Existing(TurnId),
}

impl Started {
    pub fn turn(&self) -> TurnId {
        let (Self::New(turn, _) | Self::Existing(turn)) = self;
        *turn
    }
}

pub type Reply = oneshot::Sender<Result<Started, Refusal>>;

enum Decision {
    Admitted(Placement),
    Existing(TurnId),
}

struct Applicant<'a> {
    engine: &'a Engine,
    seat: &'a Seat,
    scope: Scope,
    ticket: Ticket,
    /// Taken if the client has to be told to try again while the admission is still in doubt.
    reply: Option<Reply>,
    holds_extra_lock: bool,
    queued: bool,
}

pub async fn admit(engine: Arc<Engine>, mut seat: Seat, application: Application, wait: Duration, reply: Reply) {
    let Application { scope, mut ticket, queued } = application;
    seat.span = trace::begin(&seat.slot, &ticket.trace.context());
    ticket.trace = Carrier::of(seat.span.context());
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
    let mut applicant =
        Applicant { engine: &engine, seat: &seat, scope, ticket, reply: Some(reply), holds_extra_lock: false, queued };
    let decision = applicant.apply().with_context(seat.span.context().clone()).await;
    let Applicant { scope, ticket, reply, holds_extra_lock, .. } = applicant;

    let answer = match decision {
        Ok(Decision::Admitted(placement)) => {
            let info = turn_info(&seat.slot, &placement, ticket);
            let begin = match reply {
                Some(reply) => Begin::New(reply),
                None => Begin::Fail(Failure::new(
                    "DATABASE_UNAVAILABLE",
                    "The database was away when the turn was to start.",
                )),
            };
            return TurnActor::admitted(engine.clone(), seat, info, placement.history, begin);
        }
        Ok(Decision::Existing(turn)) => Ok(Started::Existing(turn)),
        Err(refusal) => Err(refusal),
    };
    if holds_extra_lock {
        engine.release_extra_lock(seat.slot.turn, &scope).with_context(seat.span.context().clone()).await;
    }
    seat.vacate();
    drop(reply.map(|reply| reply.send(answer)));
}

impl Applicant<'_> {
    async fn apply(&mut self) -> Result<Decision, Refusal> {
        let request = &self.ticket.request;
        let key = request.turn_id.clone().map(|key| (key, request.fingerprint()));
        if self.queued {
            // Whatever is in its way, it keeps its place and is tried again.
            self.take_extra_lock().await?;
            let admission = Admission { key, queued: true, ..self.admission(None) };
            return self.commit(admission).await?.map(Decision::Admitted).ok_or_else(busy);
        }
        // A repeat of a running turn must find that turn, and not the product's lock that it holds.
        let mut state = if self.engine.seams.turn_lock.is_some() { self.look().await? } else { ThreadState::default() };
        for tried in 0..TRIES {
            let again = match state {
                ThreadState { foreign: true, .. } => return Err(Refusal::not_found("thread")),
                ThreadState { keyed: Some(run), .. } if key.as_ref().is_some_and(|key| key.1 != run.fingerprint) => {
                    return Err(Code::TurnIdReused.because("That turnId was already used with other content."));
                }
                ThreadState { keyed: Some(run), .. } if !run.may_run_again => return Ok(Decision::Existing(run.turn)),
                ThreadState { busy: true, .. } => return Err(busy()),
                ThreadState { keyed, .. } => keyed,
            };
            if tried > 0 {
                let thread = &self.ticket.request.thread_id;
                let over = Box::pin(self.engine.store.over_quota(&self.scope, thread, false)).await?;
                over.map_or(Ok(()), Err)?;
            }
            self.take_extra_lock().await?;
            let admission = Admission { key: key.clone(), ..self.admission(again) };
            if let Some(placement) = self.commit(admission).await? {
                return Ok(Decision::Admitted(placement));
            }
            state = self.look().await?;
        }
        let settings = self.engine.tenants.settings(self.scope.tenant());
        if settings.limits.is_none() && settings.user_limits.is_none() {
            return Err(busy());
        }
        let full = Code::QuotaExceeded.because("Other turns keep taking the room that the tenant's limits leave.");
        Err(Refusal { retry_after: Some(Duration::from_secs(1)), ..full })
    }

    async fn look(&self) -> Result<ThreadState, Refusal> {
        let (store, request @ TurnRequest { thread_id, turn_id, .. }) = (&self.engine.store, &self.ticket.request);
        // Read first, so that a twin which is admitted in between is found by its key.
        let is_stored = match request.keyed_message().filter(|_| self.ticket.fork.is_none()) {
            Some(id) => Box::pin(store.message(&self.scope, thread_id, id)).await?.is_some(),
            None => false,
        };
        let state = store.thread_state(&self.scope, thread_id, turn_id.as_ref()).await?;
        if is_stored && state.keyed.is_none() {
            return Err(Code::TurnIdReused.because("The thread already has a message of that id."));
        }
        Ok(state)
    }

    async fn take_extra_lock(&mut self) -> Result<(), Refusal> {
        let Some(lock) = self.engine.seams.turn_lock.as_ref().filter(|_| !self.holds_extra_lock) else { return Ok(()) };
        let acquire = lock.acquire(self.seat.slot.turn, &self.scope, &self.ticket.request, &self.ticket.context);
        let acquired = self.engine.seam("turn_lock", acquire).await;
        // A call that ran out of time may have taken it all the same.
        self.holds_extra_lock = !matches!(acquired, Ok(Err(_)));
        Ok(acquired.map_err(|_| Code::HookFailed.because("The product's turn lock failed."))??)
    }

    fn admission(&mut self, again: Option<KeyedRun>) -> Admission {
        let user = self.scope.user().cloned();
        if let Some(KeyedRun { turn, index, parent, user_message_id, .. }) = again {
            self.ticket.user_message_id = user_message_id;
            let admission = Admission::new(user, &self.ticket, None);
            return Admission { again: Some((turn, index)), branch: Some(parent), ..admission };
        }
        let Ticket { request, user_message_id, started_at, fork, .. } = &self.ticket;
        let is_new = fork.as_ref().is_none_or(|fork| fork.question.is_none());
        let message = user_message_id.clone().filter(|_| is_new).map(|id| {
            let mut message = Message {
                id,
                thread_id: Some(request.thread_id.clone()),
                role: Role::User,
                content: request.content.clone(),
                parts: request.message_parts(),
                created_at: *started_at,
                ..Message::default()
            };
            self.engine.redactor.message(&mut message);
            message
        });
        let title = message.as_ref().filter(|it| !it.content.is_empty()).map(|it| Thread::title_from(&it.content));
        Admission {
            title,
            branch: fork.as_ref().map(|fork| fork.parent),
            ..Admission::new(user, &self.ticket, message)
        }
    }

    async fn commit(&mut self, admission: Admission) -> Result<Option<Placement>, Refusal> {
        self.reply.as_ref().ok_or_else(Refusal::database_unavailable)?;
        let mut commit = self.seat.journal.change(&self.seat.slot, Change::Admit(admission));
        let outcome = match timeout(PATIENCE, &mut commit).await {
            Ok(outcome) => outcome,
            Err(_) if self.queued => commit.await,
            Err(_) => {
                drop(self.reply.take().map(|reply| reply.send(Err(Refusal::database_unavailable()))));
                commit.await
            }
        };
        outcome.map_err(|rejected| match rejected {
            Rejected::Fenced | Rejected::Unavailable => Refusal::database_unavailable(),
            Rejected::Content => Refusal::unstorable(),
        })
    }
}

fn busy() -> Refusal {
    Code::ThreadBusy.because("The thread has a running turn. Wait for it, or cancel it.")
}

pub fn turn_info(slot: &Slot, placement: &Placement, ticket: Ticket) -> Arc<TurnInfo> {
    Arc::new(TurnInfo {
        execution_id: format!("{}:{}:{}", slot.tenant, slot.thread, placement.index),
        turn_id: slot.turn,
        tenant_id: slot.tenant.clone(),
        user_id: placement.user.clone(),
        thread_id: slot.thread.clone(),
        turn_index: placement.index,
        user_message_id: ticket.user_message_id,
        started_at: ticket.started_at,
        request: ticket.request,
        context: ticket.context,
    })
}

impl Engine {
    pub(super) async fn release_extra_lock(&self, turn: TurnId, scope: &Scope) {
        if let Some(lock) = &self.seams.turn_lock {
            drop(self.seam("turn_lock", lock.release(turn, scope)).await);
        }
    }
}
