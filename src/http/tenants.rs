//! The operator's routes for tenants.

use actix_web::{HttpResponse, http::header};
use bytes::Bytes;
use futures_util::{StreamExt, future::ready, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{
    Answer,
    access::Admin,
    account::deletion,
    extract::{Body, Id, Page, Query},
    reply::{Json, Typed},
};
use crate::{
    model::{
        Code, Object, Refusal, Scope, TenantId, json,
        tenant::{Quotas, Retention, TenantSettings, TenantStatus},
    },
    store::{export::Bookmark, tenants::Tenant},
    turn::Engine,
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TenantOrder {
    id: TenantId,
    limits: Option<Quotas>,
    user_limits: Option<Quotas>,
    models: Option<Vec<String>>,
    retention: Option<Retention>,
}

impl TenantOrder {
    fn into_parts(self) -> (TenantId, TenantSettings) {
        let Self { id, limits, user_limits, models, retention } = self;
        (id, TenantSettings { limits, user_limits, models, retention })
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewTenant {
    id: TenantId,
    /// It is shown this once.
    api_key: String,
}

pub async fn create(admin: Admin, body: Body<TenantOrder>) -> Typed<NewTenant, 201> {
    let (engine, (id, settings)) = (admin.app.engine(), body.read().await?.into_parts());
    if matches!(id.as_str(), "." | "..") {
        return Err(Code::InvalidRequest.because("id cannot be . or .., which no URL can name."));
    }
    check(engine, &settings)?;
    Ok(Json(NewTenant { api_key: engine.tenants.create(&admin.by, &id, &settings).await?, id }))
}

fn check(engine: &Engine, settings: &TenantSettings) -> Result<(), Refusal> {
    let invalid = |why: String| Err(Code::InvalidRequest.because(why));
    for (name, quotas) in [("limits", &settings.limits), ("userLimits", &settings.user_limits)] {
        if quotas.as_ref().and_then(|quotas| quotas.cost_usd_per_month).is_some_and(|cost| cost.is_sign_negative()) {
            return invalid(format!("{name}.costUsdPerMonth cannot be negative."));
        }
    }
    let known: Vec<_> = engine.catalog.names().collect();
    if settings.models.iter().flatten().any(|model| !known.contains(&model.as_str())) {
        return invalid(format!("Each of models must be one of: {}.", known.join(", ")));
    }
    let Retention { log_seconds, thread_seconds } = settings.retention.unwrap_or_default();
    let longest = engine.config.turns.replay_for.as_secs();
    if log_seconds.is_some_and(|seconds| !(1..=longest).contains(&seconds.into())) {
        return invalid(format!("retention.logSeconds must be from 1 to {longest} (turns.replay_for)."));
    }
    if thread_seconds == Some(0) {
        return invalid("retention.threadSeconds must be at least 1. With null, threads are kept.".into());
    }
    Ok(())
}

#[derive(Serialize, ToSchema)]
pub struct Tenants {
    tenants: Vec<Tenant>,
    total: i64,
}

pub async fn list(admin: Admin, Query(page): Query<Page>) -> Typed<Tenants> {
    let (tenants, total) = admin.store().tenants(page.limit(), page.offset()).await?;
    Ok(Json(Tenants { tenants, total }))
}

pub async fn show(admin: Admin, Id(id): Id<TenantId>) -> Typed<Tenant> {
    Ok(Json(admin.tenant(&id).await?))
}

async fn living(admin: &Admin, id: &TenantId) -> Result<Tenant, Refusal> {
    let tenant = admin.tenant(id).await?;
    match tenant.status {
        TenantStatus::Active | TenantStatus::Suspended => Ok(tenant),
        TenantStatus::Deleting | TenantStatus::Deleted => Err(Code::NotFound.because("The tenant has been deleted.")),
    }
}

pub async fn change(admin: Admin, Id(id): Id<TenantId>, body: Body<TenantSettings>) -> Typed<Tenant> {
    let patch = Value::Object(body.json::<Object>().await?);
    for _ in 0..8 {
        let old = living(&admin, &id).await?;
        let mut merged = json::to_value(&old.settings);
        merged["id"] = json!(id);
        merge(&mut merged, &patch);
        let (named, new) = serde_path_to_error::deserialize(merged)
            .map(TenantOrder::into_parts)
            .map_err(|why| Code::InvalidRequest.because(format!("The body is not valid: {why}.")))?;
        if named != id {
            return Err(Code::InvalidRequest.because("A tenant's id cannot be changed."));
        }
        check(admin.app.engine(), &new)?;
        if admin.store().change_tenant(&admin.by, &old, &new).await? {
            admin.apply().await;
            if new.limits.is_some() || new.user_limits.is_some() {
                admin.store().recount(&id).await?;
            }
            return show(admin, Id(id)).await;
        }
    }
    Err(Code::Overloaded.because("The tenant keeps being changed by others. Try again."))
}

/// RFC 7396, except that a `null` stays, so that a misspelt key is still refused.
fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            patch.iter().for_each(|(key, value)| merge(target.entry(key).or_insert(Value::Null), value));
        }
        (target, _) => *target = patch.clone(),
    }
}

pub async fn suspend(admin: Admin, Id(id): Id<TenantId>) -> Typed<Tenant> {
    set_suspended(&admin, &id, true).await
}

pub async fn resume(admin: Admin, Id(id): Id<TenantId>) -> Typed<Tenant> {
    set_suspended(&admin, &id, false).await
}

async fn set_suspended(admin: &Admin, id: &TenantId, suspended: bool) -> Typed<Tenant> {
    admin.store().suspend_tenant(&admin.by, id, suspended).await?;
    admin.apply().await;
    Ok(Json(living(admin, id).await?))
}

pub async fn remove(admin: Admin, Id(id): Id<TenantId>) -> Answer {
    admin.tenant(&id).await?;
    admin.store().erase_tenant(&admin.by, &id).await?;
    admin.apply().await;
    deletion(&admin.app, &Scope::authenticated(id, None)).await
}

pub async fn export(admin: Admin, Id(id): Id<TenantId>) -> Answer {
    let (tenant, store) = (admin.tenant(&id).await?, admin.store().clone());
    store.audit(admin.by.act("tenant.export", &id, json!({}))).await?;
    let pages = stream::try_unfold(Some(Bookmark::START), move |at| {
        let (store, id) = (store.clone(), id.clone());
        async move {
            let Some(at) = at else { return Ok::<_, Refusal>(None) };
            let (mut lines, next) = store.export(&id, at).await?;
            lines.extend(next.is_none().then(|| json!({ "type": "end", "data": null })));
            Ok(Some((lines, next)))
        }
    });
    let pages = stream::once(ready(Ok(vec![json!({ "type": "tenant", "data": tenant })]))).chain(pages);
    let ndjson = |lines: Vec<Value>| Bytes::from(lines.iter().map(|line| line.to_string() + "\n").collect::<String>());
    let body = pages.filter(|page| ready(!page.as_ref().is_ok_and(Vec::is_empty))).map(move |page| page.map(ndjson));
    let mut response = HttpResponse::Ok();
    Ok(response.content_type("application/x-ndjson").insert_header((header::CACHE_CONTROL, "no-store")).streaming(body))
}
