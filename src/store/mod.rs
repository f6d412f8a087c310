//! All SQL, the journal, and the embedded PostgreSQL.
//!
//! Every call is one autocommit statement without a name, and leaves no state in its session, so that PgBouncer's
//! transaction mode works. Calls on tenant data take a [`Scope`](crate::model::Scope). Those that span tenants
//! are in `nodes`, `outbox`, `retention` and the operator's `tenants`, `audit`, `fleet` and `usage`.

pub(crate) mod audit;
pub(crate) mod bucket;
pub mod embedded;
mod erasures;
pub(crate) mod export;
pub(crate) mod files;
pub(crate) mod fleet;
pub(crate) mod journal;
pub(crate) mod log;
pub(crate) mod messages;
mod migrate;
pub(crate) mod nodes;
pub(crate) mod outbox;
mod params;
mod pool;
pub(crate) mod queue;
mod quotas;
mod rations;
mod retention;
mod target;
pub(crate) mod tenants;
pub(crate) mod threads;
pub(crate) mod turns;
pub(crate) mod usage;

pub use self::{
    pool::{Store, StoreError},
    target::Target,
};
