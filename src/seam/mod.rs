//! Seams: the places where a product takes part in a turn, as traits.
//!
//! Each has a deadline (`hooks.timeout`). One that fails, panics or runs out of time has the effect that its
//! trait states, and its error goes to turnd's log, never to the client.

mod guard;
pub(crate) mod hooks;
pub(crate) mod observers;
pub(crate) mod outbox;
mod redact;
mod signer;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::guard::{guarded, traced};
pub use self::{redact::Redactor, signer::Signer};
use crate::model::{
    Delta, Event, Receipt, Reply, Scope, TenantId, ThreadId, TurnId, TurnInfo, TurnInput, TurnRequest, UserId,
};

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each is named after its routes")]
#[non_exhaustive]
pub enum Intent {
    Turn,
    Replay,
    Running,
    Receipt,
    Cancel,
    Threads,
    Files,
    Interactions,
    Usage,
    Account,
}

/// A request that waits to be let in.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AccessRequest<'a> {
    /// What it is for.
    pub intent: Intent,
    /// Its HTTP method.
    pub method: &'a str,
    /// Its path, without the query.
    pub path: &'a str,
    /// Its headers, by their lower-case names. A credential of turnd's own is left out.
    pub headers: IndexMap<&'a str, &'a str>,
    /// The tenant, if the request has a valid credential of turnd's own.
    pub tenant_id: Option<&'a TenantId>,
    /// The user of that credential.
    pub user_id: Option<&'a UserId>,
    /// The thread that it names.
    pub thread_id: Option<&'a ThreadId>,
    /// The turn that it names.
    pub turn_id: Option<TurnId>,
    /// The checked body, when the intent is a turn.
    pub body: Option<&'a TurnRequest>,
}

/// Who a request acts as.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    /// Needed unless the request has a credential of turnd's own, whose tenant it must then match.
    pub tenant_id: Option<TenantId>,
    /// In place of the credential's user. With neither, the request reaches all of the tenant's threads.
    pub user_id: Option<UserId>,
    /// Handed to the later seams and the producer. It is stored while the turn runs.
    pub context: Value,
    /// For a turn that the product starts itself: its prompt does not become a message.
    pub skip_user_message: bool,
}

/// Decides who may do what. If it fails, the request is refused.
#[async_trait(?Send)]
pub trait Authorize: Send + Sync + 'static {
    /// Lets a request in, or answers it.
    async fn authorize(&self, request: &AccessRequest<'_>) -> Result<Result<Grant, Reply>>;
}

/// A lock of the product's own, such as one turn per workspace. If it fails, the request is refused.
#[async_trait(?Send)]
pub trait TurnLock: Send + Sync + 'static {
    /// Takes the lock for the run `turn`, or answers the request. Nothing has been stored yet.
    async fn acquire(
        &self,
        turn: TurnId,
        scope: &Scope,
        request: &TurnRequest,
        context: &Value,
    ) -> Result<Result<(), Reply>>;

    /// Frees it, once the run has settled or was not admitted. After a takeover, another node makes this call.
    async fn release(&self, turn: TurnId, scope: &Scope) -> Result<()>;
}

/// A context gate's decision.
#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    /// The turn runs.
    Proceed,
    /// The turn ends as gated, and the client gets this response.
    Stop(Reply),
    /// As `Stop`, but the product owns the turn from here, so observers hear nothing.
    Handoff(Reply),
}

/// Decides whether a turn runs, after its message is stored. If it fails, so does the turn.
#[async_trait(?Send)]
pub trait ContextGate: Send + Sync + 'static {
    /// Decides.
    async fn gate(&self, turn: &TurnInfo, input: &TurnInput) -> Result<Gate>;
}

/// Changes what the producer is given. It runs again when another node resumes the turn. If it fails, so does
/// the turn.
#[async_trait(?Send)]
pub trait BeforeTurn: Send + Sync + 'static {
    /// Changes `input` in place.
    async fn before_turn(&self, turn: &TurnInfo, input: &mut TurnInput) -> Result<()>;
}

/// Rewrites an answer's text before it is stored or shown as a draft. If it fails, the turn fails and no text
/// is stored.
#[async_trait(?Send)]
pub trait TransformFinalText: Send + Sync + 'static {
    /// Runs on the whole text and, if that has several parts, on each of them.
    async fn transform(&self, turn: &TurnInfo, text: &str) -> Result<String>;
}

/// Hears of every settled turn that was not gated, at least once, whatever dies in between. If it fails, it is
/// called again later, on any node.
#[async_trait(?Send)]
pub trait TurnComplete: Send + Sync + 'static {
    /// Takes a receipt. Its `turn_id` is the same on every call for one settlement.
    async fn turn_complete(&self, receipt: &Receipt) -> Result<()>;
}

/// Watches turns, in order within each one, on a thread of its own. It can neither slow a turn nor fail it: an
/// observer that falls behind misses events, but not the start or the end.
#[async_trait(?Send)]
pub trait Observer: Send + Sync + 'static {
    /// The turn has passed its gate, or was stopped by it.
    async fn on_turn_start(&self, _turn: &TurnInfo) -> Result<()> {
        Ok(())
    }

    /// The producer has yielded an event, which is not yet merged or committed.
    async fn on_raw_event(&self, _turn: &TurnInfo, _event: &Event) -> Result<()> {
        Ok(())
    }

    /// Readers were sent an event or a heartbeat.
    async fn on_event(&self, _turn: &TurnInfo, _event: &Event) -> Result<()> {
        Ok(())
    }

    /// The turn has settled as complete, cancelled or gated.
    async fn on_turn_complete(&self, _turn: &TurnInfo, _receipt: &Receipt) -> Result<()> {
        Ok(())
    }

    /// The turn has settled as failed.
    async fn on_turn_error(&self, _turn: &TurnInfo, _receipt: &Receipt) -> Result<()> {
        Ok(())
    }

    /// The last call for a turn on this node, however it left.
    async fn trace_flush(&self, _turn: &TurnInfo) -> Result<()> {
        Ok(())
    }
}

/// The small rules of a stream. They run on the turn's own thread, so they must be quick.
pub trait StreamRules: Send + Sync + 'static {
    /// What readers get after each silent `turns.heartbeat`. It has no `seq` and is not stored.
    fn heartbeat(&self, silent_for: Duration, tick: u32) -> Event {
        Event::custom("heartbeat", &json!({ "elapsedMs": silent_for.as_millis() as u64, "tick": tick }))
    }

    /// Whether two neighbouring deltas of one type may become one line.
    fn merge(&self, earlier: &Delta, later: &Delta) -> bool {
        earlier.extra == later.extra
    }

    /// The id of the answer, as a draft and when stored. It must be the same on every run of the turn.
    fn message_id(&self, turn: &TurnInfo) -> String {
        format!("assistant:{}", turn.execution_id)
    }

    /// How long one draft may be shown before it is folded and transformed again. `None` shows no drafts.
    fn draft_cadence(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }
}

struct DefaultRules;

impl StreamRules for DefaultRules {}

/// The seams that a product has filled.
#[derive(Clone)]
pub(crate) struct Seams {
    pub authorize: Option<Arc<dyn Authorize>>,
    pub turn_lock: Option<Arc<dyn TurnLock>>,
    pub context_gate: Option<Arc<dyn ContextGate>>,
    pub before_turn: Option<Arc<dyn BeforeTurn>>,
    pub transform: Option<Arc<dyn TransformFinalText>>,
    pub turn_complete: Option<Arc<dyn TurnComplete>>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub rules: Arc<dyn StreamRules>,
}

impl Default for Seams {
    fn default() -> Self {
        Self {
            authorize: None,
            turn_lock: None,
            context_gate: None,
            before_turn: None,
            transform: None,
            turn_complete: None,
            observers: Vec::new(),
            rules: Arc::new(DefaultRules),
        }
    }
}
