//! Kubernetes's probes and Prometheus's metrics. None waits for the database.

use actix_web::{HttpResponse, web::Data};

use super::{
    Answer, App,
    reply::{DONE, Done, Json, Typed},
};
use crate::{
    model::{Code, Refusal},
    telemetry,
};

/// The process answers. A restart would not bring a database back, so that is not asked.
pub async fn live() -> Json<Done> {
    DONE
}

/// The node takes new turns.
pub async fn ready(app: Data<App>) -> Typed<Done> {
    app.cluster.turns.readiness()?;
    if *app.renewed.borrow() { Ok(DONE) } else { Err(Refusal::database_unavailable()) }
}

/// The node's metrics, which hold nothing of any tenant.
pub async fn metrics() -> Answer {
    let text = telemetry::scrape().map_err(|why| Code::Internal.because(format!("The metrics are broken: {why}.")))?;
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text))
}
