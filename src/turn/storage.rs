//! Removing what producers keep of deleted threads.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Engine, patiently};
use crate::{
    model::{TenantId, ThreadId},
    producer::{Kept, ThreadStorage},
};

/// The shortest and the longest pause between two sweeps. Within them, sweeping takes a hundredth of the time.
const PAUSE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_mins(10));

impl Engine {
    fn storages(&self) -> impl Iterator<Item = &dyn ThreadStorage> {
        self.catalog.producers.values().filter_map(|producer| producer.storage())
    }

    pub fn has_storage(&self) -> bool {
        self.storages().next().is_some()
    }

    /// Removes what this node keeps under a thread's id, if that is left over from a thread that was deleted.
    pub async fn sweep_thread(&self, tenant: &TenantId, thread: &ThreadId) -> Result<()> {
        for storage in self.storages() {
            self.remove_deleted(storage, storage.find(tenant, thread).await?.as_slice()).await?;
        }
        Ok(())
    }

    pub async fn keep_sweeping(self: Arc<Self>) {
        loop {
            let began = Instant::now();
            for storage in self.storages() {
                if let Err(error) = async { self.remove_deleted(storage, &storage.list().await?).await }.await {
                    tracing::error!(error = format!("{error:#}"), "the files of a deleted thread were not removed");
                }
            }
            tokio::time::sleep((began.elapsed() * 100).clamp(PAUSE.0, PAUSE.1)).await;
        }
    }

    /// One that cannot be removed does not spare the others.
    async fn remove_deleted(&self, storage: &dyn ThreadStorage, kept: &[Kept]) -> Result<()> {
        let mut outcome = Ok(());
        for batch in kept.chunks(1000) {
            let turns: Vec<_> = batch.iter().map(|kept| (&kept.tenant, kept.turn)).collect();
            let gone = patiently(async || self.store.missing_turns(&turns).await).await?;
            for kept in batch.iter().filter(|kept| gone.contains(&kept.turn)) {
                outcome = outcome.and(storage.remove(kept).await);
            }
        }
        outcome
    }
}
