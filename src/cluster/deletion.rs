//! Deleting users and tenants, and the threads that have outlived their tenant's retention. Every node takes part.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::Cluster;
use crate::{
    model::{Code, Refusal, Scope},
    store::StoreError,
};

/// How often a node looks for work, and how long it rests between two batches of it.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const BREATH: Duration = Duration::from_millis(20);
/// How long a request waits for its deletion.
const PATIENCE: Duration = Duration::from_secs(10);

impl Cluster {
    /// Takes up the job that was just stored for `scope`. True if it ended soon enough to say so.
    pub async fn await_erasure(self: &Arc<Self>, scope: &Scope) -> Result<bool, Refusal> {
        let (cluster, deadline) = (self.clone(), Instant::now() + PATIENCE);
        actix::spawn(async move { cluster.run_erasures().await });
        while !self.store().is_erased(scope).await? {
            if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(true)
    }

    async fn run_erasures(self: &Arc<Self>) {
        while let Ok(Some(scope)) = self.store().claim_erasure().await {
            if let Err(error) = self.erase(&scope).await {
                tracing::warn!(%error, tenant = %scope.tenant(), "a deletion was cut short, and will be taken up again");
            }
        }
    }

    async fn erase(self: &Arc<Self>, scope: &Scope) -> Result<(), Refusal> {
        while let threads @ [_, ..] = &*self.store().threads_to_erase(scope).await? {
            let deleting = stream::iter(threads).map(Ok).try_for_each_concurrent(2, |thread| async move {
                match self.delete_thread(scope, thread).await {
                    // Someone else was quicker.
                    Err(Refusal { code: Code::NotFound, .. }) => Ok(()),
                    outcome => outcome,
                }
            });
            deleting.await?;
        }
        self.store().erase_traces(scope).await?;
        Ok(self.store().finish_erasure(scope).await?)
    }
}

/// Takes up the jobs that another node has left, and applies retention, while the cluster lasts.
pub async fn clean_up(cluster: Weak<Cluster>) {
    let erasures = repeat(&cluster, async |cluster| {
        cluster.run_erasures().await;
        Ok(false)
    });
    let mut from = None::<String>;
    let threads = repeat(&cluster, async |cluster| {
        from = cluster.store().expire_threads(&from.take().unwrap_or_default()).await?;
        Ok(from.is_some())
    });
    tokio::join!(erasures, threads, repeat(&cluster, async |cluster| cluster.store().expire_counts().await));
}

/// `step` says whether it has more to do.
async fn repeat(cluster: &Weak<Cluster>, mut step: impl AsyncFnMut(Arc<Cluster>) -> Result<bool, StoreError>) {
    while let Some(cluster) = cluster.upgrade() {
        let more = step(cluster).await.inspect_err(|error| tracing::debug!(%error, "nothing was expired"));
        sleep(if matches!(more, Ok(true)) { BREATH } else { LOOK_EVERY }).await;
    }
}
