//! Keeps one tenant, or a few long statements, from holding all of the pool's connections.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::TenantId;

pub struct Rations {
    each_tenant: usize,
    tenants: DashMap<TenantId, Arc<Semaphore>>,
    long: Arc<Semaphore>,
}

impl Rations {
    /// A tenant may hold three quarters of the connections, and all long statements together one quarter.
    pub fn new(connections: usize) -> Self {
        let quarter = connections.div_ceil(4);
        Self { each_tenant: connections - quarter, tenants: DashMap::new(), long: Semaphore::new(quarter).into() }
    }

    /// A tenant's backlog waits here, and not in the pool's own queue, where others would stand behind it.
    pub async fn draw(&self, tenant: Option<&TenantId>, is_long: bool) -> [Option<OwnedSemaphorePermit>; 2] {
        let own = tenant.map(|tenant| {
            self.tenants.entry(tenant.clone()).or_insert_with(|| Semaphore::new(self.each_tenant).into()).clone()
        });
        let take = async |from: Option<Arc<Semaphore>>| from?.acquire_owned().await.ok();
        [take(own).await, take(is_long.then(|| self.long.clone())).await]
    }
}
