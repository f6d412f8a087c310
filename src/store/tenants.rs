//! Tenants, their keys, and the secret that the nodes share.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use tokio_postgres::Row;
use utoipa::ToSchema;

use super::{
    Store, StoreError,
    audit::Author,
    params::{Document, document},
};
use crate::model::{
    TenantId,
    tenant::{TenantSettings, TenantStatus},
};

const COLUMNS: &str = "id, to_json(status)::text, settings::text";
const DETAILS: &str = "created_at, (SELECT count(*) FROM locks WHERE tenant = t.id)";
/// Selects the tenant `$1`, unless it is being deleted.
const LIVING: &str = "id = $1 AND status IN ('active', 'suspended')";
const VALID: &str = "(expires_at IS NULL OR expires_at > now())";

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    pub id: TenantId,
    pub status: TenantStatus,
    created_at: Timestamp,
    running_turns: i64,
    #[serde(flatten)]
    pub settings: TenantSettings,
}

/// An API key as it is stored.
pub struct KeyRecord {
    pub id: String,
    pub hash: Vec<u8>,
}

/// An API key as an operator sees it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    pub id: String,
    name: Option<String>,
    created_at: Timestamp,
    /// Set once it was rotated.
    expires_at: Option<Timestamp>,
}

/// All that decides whether a tenant's requests are let in.
pub struct Standing {
    pub tenant: TenantId,
    pub status: TenantStatus,
    pub settings: TenantSettings,
    pub keys: Vec<KeyRecord>,
}

/// How far a node has followed the changes: the last audit record, and the database's clock.
#[derive(Clone, Copy)]
pub struct Watermark(i64, Timestamp);

fn tenant(row: &Row) -> Result<Tenant, StoreError> {
    Ok(Tenant {
        id: row.get(0),
        status: row.try_get::<_, Document<_>>(1)?.0,
        settings: row.try_get::<_, Document<_>>(2)?.0,
        created_at: row.get(3),
        running_turns: row.get(4),
    })
}

impl Store {
    /// Makes a tenant, perhaps with its first key. False if the id is taken.
    pub(crate) async fn create_tenant(
        &self,
        by: &Author,
        id: &TenantId,
        settings: &TenantSettings,
        key: Option<&KeyRecord>,
    ) -> Result<bool, StoreError> {
        let change = "done AS (
                          INSERT INTO tenants (id, settings) VALUES ($1, $2::jsonb) ON CONFLICT DO NOTHING RETURNING id
                      ), keyed AS (INSERT INTO keys (id, tenant, hash) SELECT $3, id, $4 FROM done WHERE $3 IS NOT NULL)";
        let (key_id, hash) = key.map(|key| (&key.id, &*key.hash)).unzip();
        let act = by.act("tenant.create", id, json!({ "settings": settings, "keyId": key_id }));
        self.audited(act, change, &[&document(settings), &key_id, &hash]).await
    }

    pub(crate) async fn tenant(&self, id: &TenantId) -> Result<Option<Tenant>, StoreError> {
        let sql = format!("SELECT {COLUMNS}, {DETAILS} FROM tenants t WHERE id = $1");
        self.query_opt(&sql, &[id]).await?.as_ref().map(tenant).transpose()
    }

    /// A page of tenants by id, and how many there are.
    pub(crate) async fn tenants(&self, limit: i64, offset: i64) -> Result<(Vec<Tenant>, i64), StoreError> {
        let sql = format!(
            "SELECT {COLUMNS}, {DETAILS} FROM (SELECT * FROM tenants ORDER BY id LIMIT $1 OFFSET $2) t ORDER BY id"
        );
        let page = self.query(&sql, &[&limit, &offset]).await?.iter().map(tenant).collect::<Result<_, _>>()?;
        Ok((page, self.query_one("SELECT count(*) FROM tenants", &[]).await?.get(0)))
    }

    /// False if its settings are no longer those of `old`.
    pub(crate) async fn change_tenant(
        &self,
        by: &Author,
        old: &Tenant,
        new: &TenantSettings,
    ) -> Result<bool, StoreError> {
        let change = format!(
            "done AS (UPDATE tenants SET settings = $3::jsonb WHERE {LIVING} AND settings = $2::jsonb RETURNING 1)"
        );
        let act = by.act("tenant.change", &old.id, json!({ "from": old.settings, "to": new }));
        self.audited(act, &change, &[&document(&old.settings), &document(new)]).await
    }

    pub(crate) async fn suspend_tenant(&self, by: &Author, id: &TenantId, suspend: bool) -> Result<(), StoreError> {
        let (action, status) = if suspend { ("tenant.suspend", "suspended") } else { ("tenant.resume", "active") };
        let change = format!("done AS (UPDATE tenants SET status = $2 WHERE {LIVING} AND status <> $2 RETURNING 1)");
        self.audited(by.act(action, id, json!({})), &change, &[&status]).await.map(drop)
    }

    /// False if there is no such tenant.
    pub(crate) async fn add_key(
        &self,
        by: &Author,
        tenant: &TenantId,
        key: &KeyRecord,
        name: Option<&str>,
    ) -> Result<bool, StoreError> {
        let change = format!(
            "done AS (INSERT INTO keys (id, tenant, hash, name) SELECT $2, id, $3, $4 FROM tenants WHERE {LIVING} RETURNING 1)"
        );
        let act = by.act("key.create", tenant, json!({ "keyId": key.id, "name": name }));
        self.audited(act, &change, &[&key.id, &&*key.hash, &name]).await
    }

    /// Adds `new` under the name of `old`, which works for `overlap` more seconds at most. False if there is no such key.
    pub(crate) async fn rotate_key(
        &self,
        by: &Author,
        tenant: &TenantId,
        old: &str,
        new: &KeyRecord,
        overlap: u32,
    ) -> Result<bool, StoreError> {
        let change = format!(
            "ended AS (
                UPDATE keys SET expires_at = least(expires_at, now() + $5 * interval '1s')
                WHERE tenant = $1 AND id = $2 AND {VALID} RETURNING name
            ), done AS (INSERT INTO keys (id, tenant, hash, name) SELECT $3, $1, $4, name FROM ended RETURNING 1)"
        );
        let act = by.act("key.rotate", tenant, json!({ "keyId": old, "newKeyId": new.id, "overlapSeconds": overlap }));
        self.audited(act, &change, &[&old, &new.id, &&*new.hash, &f64::from(overlap)]).await
    }

    /// False if there is no such key.
    pub(crate) async fn revoke_key(&self, by: &Author, tenant: &TenantId, id: &str) -> Result<bool, StoreError> {
        let change = "done AS (DELETE FROM keys WHERE tenant = $1 AND id = $2 RETURNING 1)";
        self.audited(by.act("key.revoke", tenant, json!({ "keyId": id })), change, &[&id]).await
    }

    /// The keys that work, oldest first.
    pub(crate) async fn keys(&self, tenant: &TenantId) -> Result<Vec<Key>, StoreError> {
        let sql = format!(
            "SELECT id, name, created_at, expires_at FROM keys WHERE tenant = $1 AND {VALID} ORDER BY created_at"
        );
        let key = |row: &Row| Key { id: row.get(0), name: row.get(1), created_at: row.get(2), expires_at: row.get(3) };
        Ok(self.query(&sql, &[tenant]).await?.iter().map(key).collect())
    }

    /// The tenants that have changed or lost a key `since` then. It is all of them at first, and
    /// if the database has lost changes that this node saw.
    pub(crate) async fn standings(&self, since: Option<Watermark>) -> Result<(Watermark, Changed), StoreError> {
        let changed = "id IN (
            SELECT tenant FROM audit WHERE id > $1 UNION SELECT tenant FROM keys WHERE expires_at BETWEEN $2 AND now()
        )";
        let sql = format!(
            "SELECT t.*, last_audit, now() FROM cluster LEFT JOIN (
                SELECT {COLUMNS},
                    ARRAY(SELECT id FROM keys WHERE tenant = t.id AND {VALID} ORDER BY id) AS ids,
                    ARRAY(SELECT hash FROM keys WHERE tenant = t.id AND {VALID} ORDER BY id) AS hashes
                FROM tenants t WHERE {}
            ) t ON true",
            if since.is_some() { changed } else { "true" }
        );
        let rows = match since {
            Some(Watermark(record, time)) => self.query(&sql, &[&record, &time]).await?,
            None => self.query(&sql, &[]).await?,
        };
        let now = Watermark(rows[0].get(5), rows[0].get(6));
        if since.is_some_and(|since| since.0 > now.0) {
            return Box::pin(self.standings(None)).await;
        }
        let standing = |row: &Row| {
            let keys = row.get::<_, Vec<String>>(3).into_iter().zip(row.get::<_, Vec<Vec<u8>>>(4));
            Ok(Standing {
                tenant: row.get(0),
                status: row.try_get::<_, Document<_>>(1)?.0,
                settings: row.try_get::<_, Document<_>>(2)?.0,
                keys: keys.map(|(id, hash)| KeyRecord { id, hash }).collect(),
            })
        };
        let found = rows.iter().filter(|row| row.get::<_, Option<&str>>(0).is_some());
        let tenants = found.map(standing).collect::<Result<_, StoreError>>()?;
        Ok((now, Changed { tenants, is_all: since.is_none() }))
    }

    pub(crate) async fn cluster_secret(&self) -> Result<Vec<u8>, StoreError> {
        Ok(self.query_one("SELECT secret FROM cluster", &[]).await?.get(0))
    }
}

pub struct Changed {
    pub tenants: Vec<Standing>,
    /// There are no others.
    pub is_all: bool,
}
