//! Tenants, their keys, and the secret that the nodes share.

use super::{Store, StoreError};
use crate::model::TenantId;

/// An API key as it is stored.
#[derive(Clone)]
pub struct KeyRecord {
    pub id: String,
    pub tenant: TenantId,
    pub hash: Vec<u8>,
}

impl Store {
    /// Makes a tenant with its first key. False if the id is taken.
    pub(crate) async fn create_tenant(&self, key: &KeyRecord) -> Result<bool, StoreError> {
        let sql = "WITH made AS (INSERT INTO tenants (id) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id)
                   INSERT INTO keys (id, tenant, hash) SELECT $2, id, $3 FROM made RETURNING id";
        Ok(self.query_opt(sql, &[&key.tenant, &key.id, &&*key.hash]).await?.is_some())
    }

    /// Makes a tenant without a key, unless it is there.
    pub(crate) async fn ensure_tenant(&self, tenant: &TenantId) -> Result<(), StoreError> {
        self.execute("INSERT INTO tenants (id) VALUES ($1) ON CONFLICT DO NOTHING", &[tenant]).await
    }

    pub(crate) async fn key(&self, id: &str) -> Result<Option<KeyRecord>, StoreError> {
        let row = self.query_opt("SELECT tenant, hash FROM keys WHERE id = $1", &[&id]).await?;
        Ok(row.map(|row| KeyRecord { id: id.into(), tenant: row.get(0), hash: row.get(1) }))
    }

    pub(crate) async fn cluster_secret(&self) -> Result<Vec<u8>, StoreError> {
        Ok(self.query_one("SELECT secret FROM cluster", &[]).await?.get(0))
    }
}
