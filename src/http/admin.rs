//! The operator's routes.

use actix_web::HttpResponse;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use super::{
    Answer,
    access::Admin,
    extract::{Body, Page, Query},
};
use crate::model::{TenantId, TurnId};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewTenant {
    id: TenantId,
}

pub async fn create_tenant(Admin(app): Admin, body: Body) -> Answer {
    let NewTenant { id } = body.json().await?;
    let key = app.keys.create_tenant(&id).await?;
    Ok(HttpResponse::Created().insert_header(("cache-control", "no-store")).json(json!({ "id": id, "apiKey": key })))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
pub struct OfTenant {
    tenant_id: Option<TenantId>,
}

pub async fn undelivered(Admin(app): Admin, Query(page): Query<Page>, Query(of): Query<OfTenant>) -> Answer {
    let (undelivered, total) =
        app.cluster.store().undelivered(of.tenant_id.as_ref(), page.limit(), page.offset()).await?;
    Ok(HttpResponse::Ok().json(json!({ "undelivered": undelivered, "total": total })))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Retry {
    tenant_id: Option<TenantId>,
    turn_id: Option<TurnId>,
}

pub async fn redeliver(Admin(app): Admin, body: Body) -> Answer {
    let Retry { tenant_id, turn_id } = body.json().await?;
    let due = app.cluster.store().redeliver(tenant_id.as_ref(), turn_id).await?;
    app.engine().settled.notify_one();
    Ok(HttpResponse::Ok().json(json!({ "due": due })))
}
