//! The ledger's sums, as JSON or CSV.

use actix_web::{HttpRequest, HttpResponse, http::header};
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{
    Answer, App,
    access::{Access, Admin, Subject},
    admin::OfTenant,
    extract::{Query, header},
};
use crate::{
    model::{Code, Object, Scope, json},
    seam::Intent,
    store::usage::{DIMENSIONS, UsageRow, UsageSums},
};

const MOST_ROWS: usize = 100_000;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    /// The first day, in UTC. The default is the first of `to`'s month.
    from: Option<Date>,
    /// The last day. The default is today.
    to: Option<Date>,
    /// Any of `tenant`, `day`, `model` and `user`, with commas.
    group_by: Option<String>,
    /// `json` or `csv`.
    format: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct UsageReport {
    from: Date,
    to: Date,
    usage: Vec<UsageRow>,
    total: UsageSums,
}

pub async fn own(http: HttpRequest, access: Access, Query(selection): Query<Selection>) -> Answer {
    let scope = access.scope(Intent::Usage, Subject::Any).await?;
    report(&http, &access.app, Some(scope), selection, "day,model,user").await
}

pub async fn all(
    http: HttpRequest,
    admin: Admin,
    Query(of): Query<OfTenant>,
    Query(selection): Query<Selection>,
) -> Answer {
    let scope = of.tenant_id.map(|tenant| Scope::authenticated(tenant, None));
    report(&http, &admin.app, scope, selection, "tenant,day,model").await
}

async fn report(http: &HttpRequest, app: &App, scope: Option<Scope>, selection: Selection, groups: &str) -> Answer {
    let invalid = |why: &str| Err(Code::InvalidRequest.because(why));
    let to = selection.to.unwrap_or_else(|| TimeZone::UTC.to_datetime(Timestamp::now()).date());
    let from = selection.from.unwrap_or(to.first_of_month());
    if from > to || from.year() < 1 {
        return invalid("from must be a day of our era, and not after to.");
    }
    let groups: Vec<_> = selection.group_by.as_deref().unwrap_or(groups).split(',').map(str::trim).collect();
    if groups.iter().any(|name| !name.is_empty() && !DIMENSIONS.contains(name)) {
        return invalid("groupBy takes tenant, day, model and user, with commas.");
    }
    let wants_csv = match selection.format.as_deref() {
        None => header::<String>(http, "accept").is_some_and(|accept| accept.contains("text/csv")),
        Some("csv") => true,
        Some("json") => false,
        Some(_) => return invalid("format must be json or csv."),
    };
    let by = DIMENSIONS.map(|name| groups.contains(&name));
    let failed = |_| Code::Internal.because("The report could not be made.");
    // A client that hangs up must not give its connection back to the pool while the database still works on it.
    let store = app.cluster.store().clone();
    let summing = actix::spawn(async move { store.usage(scope.as_ref(), [from, to], by, MOST_ROWS as i64 + 1).await });
    let (total, usage) = summing.await.map_err(failed)??;
    if usage.len() > MOST_ROWS {
        return invalid(&format!("That makes over {MOST_ROWS} rows. Ask for fewer days, or for less in groupBy."));
    }
    // It may take tens of milliseconds, and turns stream on this thread.
    let writing = tokio::task::spawn_blocking(move || match wants_csv {
        true => ("text/csv; charset=utf-8", csv(&usage)),
        false => ("application/json", json::to_vec(&UsageReport { from, to, usage, total })),
    });
    let (kind, body) = writing.await.map_err(failed)?;
    Ok(HttpResponse::Ok().content_type(kind).insert_header((header::CACHE_CONTROL, "no-store")).body(body))
}

fn csv(rows: &[UsageRow]) -> Vec<u8> {
    let fields = |row: &UsageRow| -> Object { json::to_value(row).as_object().cloned().unwrap_or_default() };
    // Quoted, so that a spreadsheet that splits at semicolons finds no cell within a user's id.
    let mut table = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    let header = fields(&UsageRow::default()).into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    let records = rows.iter().map(|row| fields(row).values().map(cell).collect());
    std::iter::once(header).chain(records).for_each(|record| table.write_record(record).expect("rows are alike"));
    table.into_inner().expect("memory takes any write")
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) => {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        number => number.to_string(),
    }
}
