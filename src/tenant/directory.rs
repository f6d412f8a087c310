//! This node's copy of all tenants and keys. It follows the database, so that no request has to ask it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::RwLock;

use super::{Pass, keys::has_hash, new_key};
use crate::{
    model::{
        Code, Refusal, TenantId,
        tenant::{TenantSettings, TenantStatus},
    },
    store::{
        Store, StoreError,
        audit::Author,
        tenants::{Changed, KeyRecord, Standing, Watermark},
    },
};

const FOLLOW_EVERY: Duration = Duration::from_secs(1);
/// With the pause above, a connection that has gone silent still lets a revocation through within 5 s.
const DEADLINE: Duration = Duration::from_secs(2);

pub struct Directory {
    store: Store,
    /// A connection of its own, so that a busy pool cannot delay a revocation.
    feed: Store,
    known: RwLock<Known>,
    /// Held while asking for changes, so that they are applied in order.
    progress: tokio::sync::Mutex<Progress>,
}

struct Progress {
    watermark: Watermark,
    /// When the last query began, and whether it was answered.
    asked: (Instant, bool),
}

#[derive(Default)]
struct Known {
    tenants: HashMap<TenantId, Account>,
    /// The tenant of each key.
    owners: HashMap<String, TenantId>,
}

struct Account {
    status: TenantStatus,
    settings: Arc<TenantSettings>,
    /// For callers without a key.
    pass: Pass,
    keys: Vec<(KeyRecord, Pass)>,
}

impl Directory {
    /// Reads all tenants, and follows them on the current runtime.
    pub async fn open(store: Store) -> Result<Arc<Self>, StoreError> {
        let (asked, mut known) = ((Instant::now(), true), Known::default());
        let (watermark, all) = store.standings(None).await?;
        known.apply(all);
        let (feed, progress) = (store.dedicated(DEADLINE), Progress { watermark, asked }.into());
        let directory = Arc::new(Self { store, feed, known: known.into(), progress });
        let followed = directory.clone();
        actix::spawn(async move {
            loop {
                tokio::time::sleep(FOLLOW_EVERY).await;
                followed.catch_up().await;
            }
        });
        Ok(directory)
    }

    /// Applies all that was committed before the call. False if the database is away. Callers that wait share one
    /// query, so a flood of unknown keys costs one at a time.
    pub async fn catch_up(&self) -> bool {
        let called = Instant::now();
        let mut progress = self.progress.lock().await;
        if progress.asked.0 <= called {
            let began = Instant::now();
            let answer = self.feed.standings(Some(progress.watermark)).await;
            progress.asked = (began, answer.is_ok());
            match answer {
                Ok((watermark, changed)) => {
                    progress.watermark = watermark;
                    self.known.write().apply(changed);
                }
                Err(error) => tracing::debug!(%error, "changes to tenants could not be read"),
            }
        }
        progress.asked.1
    }

    /// What is not known here may have just been made at another node.
    async fn find<T>(&self, look: impl Fn(&Known) -> Option<T>) -> Result<Option<T>, Refusal> {
        let found = look(&self.known.read());
        match found {
            Some(found) => Ok(Some(found)),
            None if Box::pin(self.catch_up()).await => Ok(look(&self.known.read())),
            None => Err(Refusal::database_unavailable()),
        }
    }

    /// The tenant of a key that works. `key` is the whole key, unless a signed token vouches for the id.
    pub async fn by_key(&self, id: &str, key: Option<&str>) -> Result<Option<(TenantId, Pass)>, Refusal> {
        let found = self.find(|known| {
            let tenant = known.owners.get(id)?;
            let account = known.tenants.get(tenant)?;
            let (record, pass) = account.keys.iter().find(|(record, _)| record.id == id)?;
            let matches = key.is_none_or(|key| has_hash(key, &record.hash));
            Some(matches.then(|| account.admit(pass).map(|pass| (tenant.clone(), pass))))
        });
        found.await?.flatten().transpose()
    }

    /// For a caller whom an identity provider vouches for. `None` if there is no such tenant.
    pub async fn by_id(&self, tenant: &TenantId) -> Result<Option<Pass>, Refusal> {
        self.find(|known| known.tenants.get(tenant).map(|account| account.admit(&account.pass))).await?.transpose()
    }

    /// For a caller whom the authorize seam vouches for. Its tenant is made the first time that it is named.
    pub async fn vouched_for(&self, tenant: &TenantId) -> Result<Pass, Refusal> {
        if let Some(pass) = self.by_id(tenant).await? {
            return Ok(pass);
        }
        self.store.create_tenant(&Author::named("authorize"), tenant, &TenantSettings::default(), None).await?;
        self.by_id(tenant).await?.ok_or_else(Refusal::database_unavailable)
    }

    pub fn count(&self) -> usize {
        self.known.read().tenants.len()
    }

    pub fn settings(&self, tenant: &TenantId) -> Arc<TenantSettings> {
        self.known.read().tenants.get(tenant).map(|account| account.settings.clone()).unwrap_or_default()
    }

    /// Makes a tenant, and returns its first key.
    pub async fn create(&self, by: &Author, tenant: &TenantId, settings: &TenantSettings) -> Result<String, Refusal> {
        let (key, record) = new_key();
        match self.store.create_tenant(by, tenant, settings, Some(&record)).await? {
            true => Ok(key),
            false => Err(Code::AlreadyExists.because(format!("There already is, or was, a tenant {tenant}."))),
        }
    }
}

impl Account {
    fn admit(&self, pass: &Pass) -> Result<Pass, Refusal> {
        if self.status == TenantStatus::Active { Ok(pass.clone()) } else { Err(Refusal::suspended()) }
    }
}

impl Known {
    fn apply(&mut self, Changed { tenants, is_all }: Changed) {
        if is_all {
            let present: HashSet<_> = tenants.iter().map(|standing| &standing.tenant).collect();
            for (_, gone) in self.tenants.extract_if(|tenant, _| !present.contains(tenant)) {
                gone.pass.withdraw();
                gone.keys.iter().for_each(|(_, pass)| pass.withdraw());
            }
        }
        tenants.into_iter().for_each(|standing| self.replace(standing));
    }

    /// A credential that works both before and after keeps its pass. All other passes are withdrawn.
    fn replace(&mut self, Standing { tenant, status, settings, keys }: Standing) {
        let mut passes = HashMap::new();
        if let Some(old) = self.tenants.remove(&tenant) {
            passes.insert(None, old.pass);
            for (record, pass) in old.keys {
                self.owners.remove(&record.id);
                passes.insert(Some(record.id), pass);
            }
        }
        self.owners.extend(keys.iter().map(|record| (record.id.clone(), tenant.clone())));
        let mut keep = |key: Option<String>| match status {
            TenantStatus::Active => passes.remove(&key).unwrap_or_default(),
            _ => Pass::default(),
        };
        let keys = keys.into_iter().map(|record| (keep(Some(record.id.clone())), record));
        let keys = keys.map(|(pass, record)| (record, pass)).collect();
        self.tenants.insert(tenant, Account { status, settings: settings.into(), keys, pass: keep(None) });
        passes.values().for_each(Pass::withdraw);
    }
}
