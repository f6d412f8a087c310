//! An admitted turn, as seams and producers see it.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{Message, Params, Prompt, Receipt, Scope, Status, TenantId, ThreadId, TurnId, TurnRequest, UserId};

/// Who and what a turn is. It does not change while the turn runs.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnInfo {
    /// `<tenant>:<threadId>:<turnIndex>`. A turn that runs again keeps it.
    pub execution_id: String,
    /// The replay handle of this run.
    pub turn_id: TurnId,
    /// The tenant.
    pub tenant_id: TenantId,
    /// The thread's owner.
    pub user_id: Option<UserId>,
    /// The thread.
    pub thread_id: ThreadId,
    /// How many turns the thread had before this one.
    pub turn_index: u32,
    /// The stored message that the turn answers.
    pub user_message_id: Option<String>,
    /// When it was admitted.
    pub started_at: Timestamp,
    /// What the client sent.
    #[serde(skip)]
    pub request: TurnRequest,
    /// What the authorize seam attached.
    #[serde(skip)]
    pub context: Value,
}

impl TurnInfo {
    /// What the turn may read.
    pub fn scope(&self) -> Scope {
        Scope::authenticated(self.tenant_id.clone(), self.user_id.clone())
    }

    /// The receipt before anything is known of the answer.
    pub(crate) fn blank_receipt(&self, status: Status, now: Timestamp) -> Receipt {
        let (tenant, user, thread) = (self.tenant_id.clone(), self.user_id.clone(), self.thread_id.clone());
        Receipt {
            execution_id: Some(self.execution_id.clone()),
            user_message_id: self.user_message_id.clone(),
            metadata: self.request.metadata.clone(),
            duration_ms: now.duration_since(self.started_at).as_millis().try_into().unwrap_or(0),
            ..Receipt::blank(self.turn_id, tenant, user, thread, status, self.started_at)
        }
    }
}

/// What a producer is to answer. The before-turn seam may change any of it, and nothing stored changes with it.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnInput {
    /// The user's message.
    pub prompt: Prompt,
    /// The thread before it, oldest first.
    pub prior_messages: Vec<Message>,
    /// The system prompt.
    pub system: Option<String>,
    /// Sampling settings.
    pub params: Params,
    /// What the authorize seam attached.
    pub context: Value,
}
