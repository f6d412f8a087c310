//! What wraps every route: the end of responses whose credential was revoked, and CORS.

use std::{
    error::Error,
    pin::Pin,
    task::{Context, Poll},
};

use actix_cors::Cors;
use actix_web::{
    HttpMessage,
    body::{BodySize, BoxBody, MessageBody},
    dev::ServiceResponse,
    middleware::Condition,
};
use bytes::Bytes;

use crate::{
    config,
    model::{Code, Refusal},
    tenant::{Pass, PassWatch},
};

pub fn cors(config: &config::Cors, path: &str) -> Condition<Cors> {
    let origins = config.origins.clone();
    let cors = Cors::default()
        .allowed_origin_fn(move |origin, _| origins.iter().any(|allowed| origin == allowed))
        .allow_any_method()
        .allow_any_header()
        .expose_headers(["x-turn-id", "retry-after", "preference-applied"])
        .supports_credentials()
        .max_age(7200);
    Condition::new(!config.origins.is_empty() && !path.starts_with("/admin"), cors)
}

/// Ties a response to the pass that authentication has left on its request.
pub fn while_valid(response: ServiceResponse) -> ServiceResponse {
    let pass = response.request().extensions_mut().remove::<Pass>();
    match pass {
        // It may have waited for minutes.
        Some(pass) if pass.is_withdrawn() => response.error_response(revoked()),
        Some(pass) if response.response().body().size() == BodySize::Stream => {
            response.map_body(|_, body| Revocable { body, watch: pass.watch() }.boxed())
        }
        _ => response,
    }
}

fn revoked() -> Refusal {
    Code::Unauthenticated.because("The credential stopped working while the request was open.")
}

struct Revocable {
    body: BoxBody,
    watch: PassWatch,
}

impl MessageBody for Revocable {
    type Error = Box<dyn Error>;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        if self.watch.is_withdrawn(cx) {
            return Poll::Ready(Some(Err(revoked().into())));
        }
        Pin::new(&mut self.body).poll_next(cx)
    }
}
