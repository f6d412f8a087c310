//! What a producer keeps of a thread outside the database, and how it learns that the thread is gone.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::model::{TenantId, ThreadId, TurnId};

/// A producer's own data of threads on this node, such as their workspaces.
///
/// A thread, its user or its tenant may be deleted through any node, and while this one is down. So each node asks
/// what is kept, from time to time and before each turn of a thread, and has that removed whose turn no longer exists.
#[async_trait(?Send)]
pub trait ThreadStorage: Send + Sync {
    /// All that is kept.
    async fn list(&self) -> anyhow::Result<Vec<Kept>>;

    /// What is kept of one thread.
    async fn find(&self, tenant: &TenantId, thread: &ThreadId) -> anyhow::Result<Option<Kept>>;

    /// Removes it, unless another turn has used it since.
    async fn remove(&self, kept: &Kept) -> anyhow::Result<()>;
}

/// One thread's data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    /// The tenant.
    pub tenant: TenantId,
    /// The thread.
    pub thread: ThreadId,
    /// The last turn that used it. Unlike the thread's id, it is never used again after a deletion.
    pub turn: TurnId,
}
