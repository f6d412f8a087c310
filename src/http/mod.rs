//! The routes. A handler authenticates, parses, sends one message and subscribes. It holds no turn logic.

mod access;
mod admin;
mod chat;
mod extract;
mod files;
mod interactions;
mod internal;
mod observe;
mod probes;
mod queue;
mod threads;
mod tokens;
mod turns;
mod wire;

use std::sync::Arc;

use actix_web::{
    HttpResponse, Resource, ResponseError,
    dev::{ServiceFactory, ServiceRequest, ServiceResponse},
    http::{StatusCode, header},
    web::{self, Data, ServiceConfig, delete, get, patch, post},
};
use tokio::sync::watch;

pub use self::wire::on_connect;
use crate::{
    cluster::Cluster,
    model::{Code, Refusal},
    tenant::Keys,
    turn::Engine,
};

/// What handlers share.
pub struct App {
    pub cluster: Arc<Cluster>,
    pub keys: Keys,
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
    config
        .app_data(app)
        .service(at("/api/chat").route(post().to(chat::start)))
        .service(at("/api/chat/replay/{turn}").route(get().to(chat::replay)))
        .service(at("/api/chat/running").route(get().to(chat::running)))
        .service(
            at("/api/chat/interactions").route(get().to(interactions::list)).route(post().to(interactions::answer)),
        )
        .service(at("/api/chat/upload").route(post().to(files::upload)))
        .service(at("/api/files/{file}").route(get().to(files::download)).route(delete().to(files::remove)))
        .service(at("/api/turns/{turn}").route(get().to(turns::receipt)))
        .service(at("/api/turns/{turn}/cancel").route(post().to(turns::cancel)))
        .service(at("/api/threads").route(get().to(threads::list)).route(post().to(threads::create)))
        .service(
            at("/api/threads/{thread}")
                .route(get().to(threads::show))
                .route(patch().to(threads::label))
                .route(delete().to(threads::remove)),
        )
        .service(at("/api/threads/{thread}/messages").route(get().to(threads::messages)))
        .service(at("/api/threads/{thread}/queue").route(get().to(queue::list)))
        .service(at("/api/threads/{thread}/stream").route(get().to(queue::stream)))
        .service(at("/api/tokens").route(post().to(tokens::issue)))
        .service(at("/admin/tenants").route(post().to(admin::create_tenant)))
        .service(at("/admin/outbox").route(get().to(admin::undelivered)))
        .service(at("/admin/outbox/retry").route(post().to(admin::redeliver)))
        .service(at("/internal/turn/log").route(get().to(internal::log)))
        .service(at("/internal/turn/cancel").route(post().to(internal::cancel)))
        .service(at("/internal/turn/answer").route(post().to(internal::answer)))
        .service(at("/internal/turn/steer").route(post().to(internal::steer)))
        .service(at("/internal/turn/queue").route(post().to(internal::queue)))
        .service(quietly_at("/metrics").route(get().to(probes::metrics)))
        .service(quietly_at("/healthz").route(get().to(probes::live)))
        .service(quietly_at("/readyz").route(get().to(probes::ready)));
}

fn at(
    path: &'static str,
) -> Resource<
    impl ServiceFactory<ServiceRequest, Config = (), Response = ServiceResponse, Error = actix_web::Error, InitError = ()>,
> {
    quietly_at(path).wrap_fn(move |request, service| observe::observed(path, request, service))
}

/// For what is polled all day, and would only bury the real requests in traces and metrics.
fn quietly_at(path: &str) -> Resource {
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
