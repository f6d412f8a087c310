//! Tenants' API keys. A key is `turnd_<id>_<secret>`, and only its hash is stored.

use std::time::{Duration, Instant};

use aws_lc_rs::{
    constant_time,
    digest::{SHA256, digest},
};
use dashmap::{DashMap, DashSet};

use crate::{
    model::{Code, Refusal, TenantId},
    store::{Store, tenants::KeyRecord},
};

const PREFIX: &str = "turnd_";
/// How long a key is trusted before it is looked up again.
const FRESH_FOR: Duration = Duration::from_secs(3);

pub struct Keys {
    store: Store,
    /// Only keys that exist, so that guessing fills nothing.
    known: DashMap<String, (Instant, KeyRecord)>,
    /// The tenants that the authorize seam has named.
    admitted: DashSet<TenantId>,
}

/// `bytes` random bytes, in hex.
pub fn random_secret(bytes: usize) -> String {
    let mut secret = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut secret).expect("the system has a source of randomness");
    hex::encode(secret)
}

/// Compares in constant time, whatever the lengths.
pub fn is_same_secret(given: &str, expected: &str) -> bool {
    has_hash(given, digest(&SHA256, expected.as_bytes()).as_ref())
}

fn has_hash(secret: &str, hash: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(digest(&SHA256, secret.as_bytes()).as_ref(), hash).is_ok()
}

impl Keys {
    pub fn new(store: Store) -> Self {
        Self { store, known: DashMap::new(), admitted: DashSet::new() }
    }

    /// Makes a tenant, and returns its first key.
    pub async fn create_tenant(&self, tenant: &TenantId) -> Result<String, Refusal> {
        let id = random_secret(8);
        let key = format!("{PREFIX}{id}_{}", random_secret(24));
        let hash = digest(&SHA256, key.as_bytes()).as_ref().to_vec();
        match self.store.create_tenant(&KeyRecord { id, tenant: tenant.clone(), hash }).await? {
            true => Ok(key),
            false => Err(Code::AlreadyExists.because(format!("There already is a tenant {tenant}."))),
        }
    }

    /// Makes a tenant that the product vouches for, the first time it is named.
    pub async fn admit_tenant(&self, tenant: TenantId) -> Result<TenantId, Refusal> {
        if !self.admitted.contains(&tenant) {
            self.store.ensure_tenant(&tenant).await?;
            self.admitted.insert(tenant.clone());
        }
        Ok(tenant)
    }

    /// The id within something that has the form of a key.
    pub fn id_of(key: &str) -> Option<&str> {
        let (id, _) = key.strip_prefix(PREFIX)?.split_once('_')?;
        (id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
    }

    /// The key's tenant, if the key is valid.
    pub async fn verify(&self, key: &str) -> Result<Option<TenantId>, Refusal> {
        let Some(id) = Self::id_of(key) else { return Ok(None) };
        self.find(id, |record| has_hash(key, &record.hash)).await
    }

    /// The tenant of the key with this id, if there is one.
    pub async fn tenant_of(&self, id: &str) -> Result<Option<TenantId>, Refusal> {
        self.find(id, |_| true).await
    }

    async fn find(&self, id: &str, accepts: impl Fn(&KeyRecord) -> bool) -> Result<Option<TenantId>, Refusal> {
        let tenant = |record: &KeyRecord| accepts(record).then(|| record.tenant.clone());
        let now = Instant::now();
        let last_known = match self.known.get(id) {
            Some(known) if now < known.0 => return Ok(tenant(&known.1)),
            known => known.map(|known| tenant(&known.1)),
        };
        match self.store.key(id).await {
            Ok(Some(record)) => Ok(tenant(&self.known.entry(id.into()).insert((now + FRESH_FOR, record)).1)),
            Ok(None) => {
                self.known.remove(id);
                Ok(None)
            }
            // No key can be revoked while the database is away, and running turns must stay readable.
            Err(error) => {
                self.known.alter(id, |_, (_, record)| (Instant::now() + FRESH_FOR, record));
                last_known.ok_or_else(|| error.into())
            }
        }
    }
}
