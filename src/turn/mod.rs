//! Running turns on this node: the supervisor, the actor, and the state machine that decides for it.

mod actor;
mod admission;
mod catalog;
mod conclude;
mod feed;
mod machine;
mod pacing;
mod prepare;
mod recovery;
mod registry;
mod steering;
mod storage;
mod supervisor;
mod trace;
mod uploads;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use tokio::sync::Notify;

pub use self::{
    admission::{Proposal, Started, turn_info},
    catalog::Catalog,
    feed::{Feed, Publisher, Reading},
    recovery::Drafts,
    steering::Steering,
    supervisor::Turns,
};
use crate::{
    config::{Config, DEFAULT_MODEL},
    model::{Code, Refusal, Scope, TenantId, ThreadId, TurnId},
    seam::{Redactor, Seams, observers::Observers, traced},
    store::{Store, StoreError, files::Files, queue::Waiting},
    tenant::Directory,
};

/// What all turns of a node share.
pub struct Engine {
    pub config: Config,
    pub store: Store,
    pub tenants: Arc<Directory>,
    pub files: Files,
    pub catalog: Catalog,
    pub seams: Seams,
    pub redactor: Redactor,
    pub observers: Observers,
    /// Wakes the outbox's sender.
    pub settled: Arc<Notify>,
    /// Work that outlives its turn, and that a drain gives a moment to finish.
    pub errands: tokio_util::task::TaskTracker,
    /// Whether any thread has a queue, as far as this node knows.
    pub queues_wait: AtomicBool,
    /// Wakes the task that starts queued turns.
    pub dispatch: Notify,
    pub drafts: Drafts,
    pub draining: AtomicBool,
}

/// A queued turn, as viewers see it.
#[derive(serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueEntry {
    turn_id: TurnId,
    content: String,
    queued_at: jiff::Timestamp,
}

impl Engine {
    pub async fn queue(&self, scope: &Scope, thread: &ThreadId) -> Result<Vec<QueueEntry>, StoreError> {
        let entry = |Waiting { slot, ticket, .. }| {
            let mut content = ticket.request.content;
            self.redactor.text(&mut content);
            QueueEntry { turn_id: slot.turn, content, queued_at: ticket.started_at }
        };
        Ok(self.store.queue(scope, thread).await?.into_iter().map(entry).collect())
    }

    /// The names that a tenant may give as `model`.
    pub fn models_of(&self, tenant: &TenantId) -> Vec<String> {
        let settings = self.tenants.settings(tenant);
        self.catalog.names().filter(|name| settings.allows(name)).map(Into::into).collect()
    }

    /// A tenant that is limited to some models does not learn which others there are.
    pub fn check_model(&self, tenant: &TenantId, model: Option<&str>) -> Result<(), Refusal> {
        if !self.tenants.settings(tenant).allows(model.map_or(DEFAULT_MODEL, str::trim)) {
            let allowed = self.models_of(tenant).join(", ");
            return Err(Code::Forbidden.because(format!("For this tenant, model must be one of: {allowed}.")));
        }
        self.catalog.route(model).map(drop)
    }

    /// How long the log of a tenant's settled turn is kept.
    pub fn replay_window(&self, tenant: &TenantId) -> Duration {
        let own = self.tenants.settings(tenant).retention.and_then(|retention| retention.log_seconds);
        own.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into())).min(self.config.replay_window())
    }

    /// Runs one call of a seam, within its deadline.
    pub async fn seam<T>(&self, name: &str, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        traced(name, self.config.hooks.timeout, call).await
    }
}

/// Repeats a read until the database is back, since an outage only pauses a turn.
async fn patiently<T>(mut read: impl AsyncFnMut() -> Result<T, StoreError>) -> Result<T, StoreError> {
    loop {
        match read().await {
            Err(error) if error.is_transient() => tracing::debug!(%error, "a turn waits for the database"),
            result => return result,
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(100..500))).await;
    }
}
