//! Sums over the ledger.

use std::time::Duration;

use jiff::civil::Date;
use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;

use super::{Store, StoreError};
use crate::model::{Scope, TenantId, UserId};

/// What usage can be grouped by.
pub const DIMENSIONS: [&str; 4] = ["tenant", "day", "model", "user"];

/// Those of its first four fields that it is not grouped by are null.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageRow {
    pub tenant_id: Option<TenantId>,
    pub day: Option<String>,
    pub model: Option<String>,
    pub user_id: Option<UserId>,
    #[serde(flatten)]
    pub sums: UsageSums,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageSums {
    turns: i64,
    abandoned_attempts: i64,
    input_tokens: i64,
    output_tokens: i64,
    reasoning_tokens: i64,
    cache_read_tokens: i64,
    cache_write_tokens: i64,
    /// The exact decimal sum.
    cost_usd: String,
    /// Those that used tokens and have no price.
    unpriced_attempts: i64,
    estimated_attempts: i64,
}

fn usage_row(row: &Row) -> UsageRow {
    let sums = UsageSums {
        turns: row.get(4),
        abandoned_attempts: row.get(5),
        input_tokens: row.get(6),
        output_tokens: row.get(7),
        reasoning_tokens: row.get(8),
        cache_read_tokens: row.get(9),
        cache_write_tokens: row.get(10),
        cost_usd: row.get(11),
        unpriced_attempts: row.get(12),
        estimated_attempts: row.get(13),
    };
    UsageRow { tenant_id: row.get(0), day: row.get(1), model: row.get(2), user_id: row.get(3), sums }
}

impl Store {
    /// The total and up to `limit` groups, for a scope or for all tenants. `by` says which [`DIMENSIONS`] count.
    pub(crate) async fn usage(
        &self,
        scope: Option<&Scope>,
        [from, to]: [Date; 2],
        by: [bool; 4],
        limit: i64,
    ) -> Result<(UsageSums, Vec<UsageRow>), StoreError> {
        let sql = "SELECT t, d::text, m, u, count(*) FILTER (WHERE served), count(*) FILTER (WHERE NOT served),
                       coalesce(sum(input_tokens), 0)::bigint, coalesce(sum(output_tokens), 0)::bigint,
                       coalesce(sum(reasoning_tokens), 0)::bigint, coalesce(sum(cache_read_tokens), 0)::bigint,
                       coalesce(sum(cache_write_tokens), 0)::bigint, trim_scale(coalesce(sum(cost_usd), 0))::text,
                       count(*) FILTER (WHERE cost_usd IS NULL AND input_tokens + output_tokens > 0),
                       count(*) FILTER (WHERE estimated)
                   FROM (
                       SELECT *, CASE WHEN $5[1] THEN tenant END AS t, CASE WHEN $5[2] THEN turnd_day(settled_at) END AS d,
                           CASE WHEN $5[3] THEN model END AS m, CASE WHEN $5[4] THEN user_id END AS u
                       FROM ledger WHERE ($2::text IS NULL OR user_id = $2)
                           AND CASE WHEN $1::text IS NULL THEN tenant = ANY (ARRAY(SELECT id FROM tenants)) ELSE tenant = $1 END
                           AND settled_at >= turnd_dawn($3::date) AND settled_at < turnd_dawn($4::date + 1)
                   ) entries
                   GROUP BY ROLLUP ((t, d, m, u)) ORDER BY grouping(t) DESC, 1, 2, 3, 4 LIMIT $6 + 1";
        let (tenant, user) = (scope.map(Scope::tenant), scope.and_then(Scope::user));
        let (store, from, to) = (self.with_deadline(Duration::from_mins(2)), from.to_string(), to.to_string());
        let rows = store.query(sql, &[&tenant, &user, &from, &to, &by.to_vec(), &limit]).await?;
        let mut rows = rows.iter().map(usage_row);
        Ok((rows.next().expect("a rollup has its total").sums, rows.collect()))
    }
}
