//! The routes. A handler authenticates, parses, sends one message and subscribes. It holds no turn logic.

mod access;
mod account;
mod admin;
mod ag_ui;
mod agents;
mod ai_sdk;
mod chat;
pub mod console;
mod edge;
mod extract;
mod files;
mod foreign;
mod interactions;
mod internal;
mod keys;
mod observe;
mod openapi;
mod probes;
mod queue;
mod reply;
mod routes;
mod stream_tokens;
mod tenants;
mod threads;
mod tokens;
mod turns;
mod usage;
mod wire;

use std::sync::Arc;

use actix_web::{
    HttpResponse, Resource, ResponseError,
    http::{StatusCode, header},
    web::{self, Data, ServiceConfig, get, post},
};
use futures_util::TryFutureExt;
use indexmap::IndexMap;
use tokio::sync::watch;

pub use self::{routes::DOCUMENT, wire::on_connect};
use crate::{
    cluster::Cluster,
    model::{Code, Refusal},
    tenant::Issuers,
    turn::Engine,
};

/// What handlers share.
pub struct App {
    pub cluster: Arc<Cluster>,
    pub issuers: Issuers,
    /// Whether the node's last renewal of its lease went through.
    pub renewed: watch::Receiver<bool>,
}

impl App {
    fn engine(&self) -> &Engine {
        self.cluster.turns.engine()
    }
}

type Answer = Result<HttpResponse, Refusal>;

pub fn routes(app: Data<App>, config: &mut ServiceConfig) {
    for (path, resource) in by_path(routes::api()) {
        let resource = resource
            .wrap_fn(move |request, service| observe::observed(path, request, service).map_ok(edge::while_valid));
        config.service(resource.wrap(edge::cors(&app.engine().config.cors, path)));
    }
    config
        .app_data(app)
        .service(by_path(routes::polled()).into_values().collect::<Vec<_>>())
        .service(at("/internal/turn/log").route(get().to(internal::log)))
        .service(at("/internal/turn/cancel").route(post().to(internal::cancel)))
        .service(at("/internal/turn/answer").route(post().to(internal::answer)))
        .service(at("/internal/turn/steer").route(post().to(internal::steer)))
        .service(at("/internal/turn/queue").route(post().to(internal::queue)));
}

fn by_path(routes: Vec<openapi::Route>) -> IndexMap<&'static str, Resource> {
    let mut resources = IndexMap::new();
    for openapi::Route { path, service, .. } in routes {
        let so_far = resources.shift_remove(path).unwrap_or_else(|| resource(path));
        resources.insert(path, so_far.route(service));
    }
    resources
}

/// A path that is no part of the API.
fn at(path: &str) -> Resource {
    assert!(!["/api", "/admin"].iter().any(|api| path.starts_with(api)), "{path} belongs in http/routes.rs");
    resource(path)
}

fn resource(path: &str) -> Resource {
    let wrong_method = async || Answer::Err(Code::MethodNotAllowed.because("This route does not take that method."));
    web::resource(path).default_service(web::to(wrong_method))
}

pub async fn unknown_route() -> Answer {
    Err(Refusal::not_found("route"))
}

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        let status = self.reply.as_ref().map_or(self.code.status(), |reply| reply.status);
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        if let Some(reply) = &self.reply {
            return response.json(&reply.body);
        }
        if let Some(pause) = self.retry_after {
            response.insert_header((header::RETRY_AFTER, pause.as_secs_f64().ceil().max(1.0) as u64));
        }
        match self.code {
            Code::Unauthenticated => drop(response.insert_header((header::WWW_AUTHENTICATE, "Bearer"))),
            // A new connection is what gets the next try to another node.
            Code::Draining | Code::Overloaded => drop(response.force_close()),
            _ => {}
        }
        response.json(self)
    }
}
