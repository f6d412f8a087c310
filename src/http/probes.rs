//! Kubernetes's probes. Neither waits for the database.

use actix_web::{HttpResponse, web::Data};
use serde_json::json;

use super::{Answer, App};
use crate::model::Refusal;

/// The process answers. A restart would not bring a database back, so that is not asked.
pub async fn live() -> HttpResponse {
    HttpResponse::Ok().json(json!({ "ok": true }))
}

/// The node takes new turns.
pub async fn ready(app: Data<App>) -> Answer {
    app.cluster.turns.readiness()?;
    if *app.renewed.borrow() { Ok(live().await) } else { Err(Refusal::database_unavailable()) }
}
