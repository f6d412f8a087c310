//! What an operator sets for a tenant.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where a tenant stands. Only an active one is let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TenantStatus {
    Active,
    Suspended,
    Deleting,
    Deleted,
}

/// The database reads these under the same names.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantSettings {
    /// For the whole tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Quotas>,
    /// For each of its users.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_limits: Option<Quotas>,
    /// The only models that it may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Quotas {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrent_turns: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns_per_minute: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_per_day: Option<u64>,
    /// A decimal in a string. A number is taken too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd_per_month: Option<Decimal>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Retention {
    /// How long a settled turn can be replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_seconds: Option<u32>,
    /// How long a thread is kept after its last change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_seconds: Option<u32>,
}

impl TenantSettings {
    pub fn allows(&self, model: &str) -> bool {
        self.models.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == model))
    }
}
