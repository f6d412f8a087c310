//! Connections, deadlines and errors.

use std::{error::Error, fmt, pin::Pin, sync::Arc, time::Duration};

use deadpool_postgres::{Connect, Manager, ManagerConfig, Object, Pool, PoolError, Runtime};
use tokio::{runtime::Handle, task::JoinHandle, time::timeout};
use tokio_postgres::{Client, Config, Row, error::SqlState};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Target, params::Param, rations::Rations};
use crate::model::{Code, Refusal};

/// How long a call waits for a connection, and then for its answer.
const PATIENCE: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(15);

/// The database. Clones share their connections.
#[derive(Clone)]
pub struct Store {
    pool: Pool,
    /// A pool of one connection has nothing to share out.
    rations: Option<Arc<Rations>>,
    target: Target,
    runtime: Handle,
    deadline: Duration,
}

impl Store {
    /// Connects when first used. The connections are driven by the current runtime, whichever thread asks for
    /// them, so that they outlive the HTTP workers.
    pub fn new(target: Target, connections: usize) -> Self {
        Self::on(Handle::current(), target, connections, DEADLINE)
    }

    /// One connection of its own, for work that must never wait behind other work.
    pub(crate) fn dedicated(&self, deadline: Duration) -> Self {
        Self::on(Handle::current(), self.target.clone(), 1, deadline)
    }

    /// The same connections, for a statement that may take long.
    pub(crate) fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// The same connections, for reads that must not wait behind their tenant's other calls.
    pub(crate) fn ahead_of_tenants(&self) -> Self {
        Self { rations: None, ..self.clone() }
    }

    fn on(runtime: Handle, target: Target, connections: usize, deadline: Duration) -> Self {
        let connector = Connector { tls: target.tls(), runtime: runtime.clone() };
        let manager = Manager::from_connect(target.config().clone(), connector, ManagerConfig::default());
        let patience = Some(PATIENCE.min(deadline));
        let pool = Pool::builder(manager).max_size(connections).runtime(Runtime::Tokio1);
        // The lease must be back within its own length of the database's return, whatever connection was being made.
        let connecting = Some(PATIENCE.min(deadline.saturating_mul(2)));
        let pool = pool.wait_timeout(patience).create_timeout(connecting).build().expect("a runtime is set");
        Self { pool, rations: (connections > 1).then(|| Rations::new(connections).into()), target, runtime, deadline }
    }

    pub(super) async fn connection(&self) -> Result<Object, StoreError> {
        self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => StoreError::Unreachable(describe(&error)),
            other => StoreError::Unreachable(other.to_string()),
        })
    }

    /// Closes the idle connections, so that no call has to find out for itself that they lead nowhere.
    pub(crate) fn reconnect(&self) {
        self.pool.retain(|_, _| false);
    }

    pub(super) fn second_pool(&self, connections: usize) -> Self {
        Self::on(self.runtime.clone(), self.target.clone(), connections, self.deadline)
    }

    /// A statement whose first parameter is a tenant counts towards that tenant's share of the connections.
    pub(super) async fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, StoreError> {
        let _ration = match &self.rations {
            Some(rations) => {
                let ration = rations.draw(params.first().and_then(|first| first.tenant()), self.deadline > DEADLINE);
                let used_up = |_| StoreError::Unreachable("the caller's share of the pool stayed in use".into());
                Some(timeout(PATIENCE, ration).await.map_err(used_up)?)
            }
            None => None,
        };
        let params: Vec<_> = params.iter().map(|param| param.typed()).collect();
        let connection = self.connection().await?;
        let error = match timeout(self.deadline, connection.query_typed(sql, &params)).await {
            Ok(Ok(rows)) => return Ok(rows),
            Ok(Err(error)) => StoreError::Failed(error),
            Err(_) => StoreError::Silent,
        };
        // It may be dead, or lead to a server that is no longer the primary. Then so do the others.
        if error.verdict() == Verdict::Outage {
            drop(Object::take(connection));
            self.reconnect();
        }
        Err(error)
    }

    pub(super) async fn query_opt(&self, sql: &str, params: &[&dyn Param]) -> Result<Option<Row>, StoreError> {
        Ok(self.query(sql, params).await?.pop())
    }

    pub(super) async fn query_one(&self, sql: &str, params: &[&dyn Param]) -> Result<Row, StoreError> {
        Ok(self.query_opt(sql, params).await?.expect("the statement has no WHERE"))
    }

    pub(super) async fn execute(&self, sql: &str, params: &[&dyn Param]) -> Result<(), StoreError> {
        self.query(sql, params).await.map(drop)
    }
}

struct Connector {
    tls: MakeRustlsConnect,
    runtime: Handle,
}

impl Connect for Connector {
    fn connect(
        &self,
        config: &Config,
    ) -> Pin<Box<dyn Future<Output = Result<(Client, JoinHandle<()>), tokio_postgres::Error>> + Send + '_>> {
        let (config, tls) = (config.clone(), self.tls.clone());
        let opening = tokio_util::task::AbortOnDropHandle::new(self.runtime.spawn(async move {
            let (client, connection) = config.connect(tls).await?;
            // A broken connection shows in the call that was using it.
            Ok((client, tokio::spawn(async { drop(connection.await) })))
        }));
        Box::pin(async {
            match opening.await {
                Ok(opened) => opened,
                // The runtime has stopped. The pool's own timeout reports that.
                Err(_) => std::future::pending().await,
            }
        })
    }
}

/// A call to the database failed.
#[derive(Debug)]
pub enum StoreError {
    /// There was no connection, so nothing was sent.
    Unreachable(String),
    /// No answer came in time.
    Silent,
    /// The statement was refused, its connection broke, or its answer could not be read.
    Failed(tokio_postgres::Error),
}

/// What an error means for a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The database cannot take it now.
    Outage,
    /// Another transaction was in the way.
    Contention,
    /// Something in it will always be refused.
    Content,
    /// The node was declared dead.
    Fenced,
    /// The database has lost commits that it had confirmed.
    Rewound,
}

impl StoreError {
    pub(crate) fn verdict(&self) -> Verdict {
        let Self::Failed(error) = self else { return Verdict::Outage };
        match error.code().map_or("", SqlState::code) {
            "TD001" => Verdict::Fenced,
            "TD002" => Verdict::Rewound,
            "55P03" | "40001" | "40P01" => Verdict::Contention,
            code if ["21", "22", "23", "54", "P0"].iter().any(|class| code.starts_with(class)) => Verdict::Content,
            _ => Verdict::Outage,
        }
    }

    /// Whether the same call may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        let unreadable =
            matches!(self, Self::Failed(error) if error.source().is_some_and(|it| it.is::<serde_json::Error>()));
        !unreadable && matches!(self.verdict(), Verdict::Outage | Verdict::Contention)
    }

    /// Whether the statement may have been committed all the same.
    pub(crate) fn is_in_doubt(&self) -> bool {
        match self {
            Self::Unreachable(_) => false,
            Self::Silent => true,
            // A pooler reports the loss of its server as an error of class 08.
            Self::Failed(error) => error.code().is_none_or(|state| ["08", "57"].contains(&&state.code()[..2])),
        }
    }
}

/// The server's `DETAIL` is left out, since it quotes the row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => format!("{} (SQLSTATE {})", refusal.message(), refusal.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(why) => write!(f, "no connection to the database: {why}"),
            Self::Silent => f.write_str("the database did not answer in time"),
            Self::Failed(error) => f.write_str(&describe(error)),
        }
    }
}

impl Error for StoreError {}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        tracing::warn!(%error, "a request failed in the database");
        match error.verdict() {
            Verdict::Content => Refusal::unstorable(),
            _ => Refusal::database_unavailable(),
        }
    }
}

impl Refusal {
    pub(crate) fn database_unavailable() -> Self {
        Code::DatabaseUnavailable.because("The database is not available. Try again shortly.")
    }

    pub(crate) fn unstorable() -> Self {
        Code::Internal.because("The database refused to store the request. turnd's log has the cause.")
    }
}
