//! The wire formats. Each is an encoder over the one subscription.

pub mod ag_ui;
pub mod ai_sdk;
mod cue;
mod frames;
mod ndjson;
mod outline;
mod reset;
mod session;
mod sse;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, http::header};
use bytes::Bytes;
use futures_util::stream;

use self::reset::ResetGuard;
pub use self::{
    cue::{AskHandle, Reader},
    outline::Outline,
    reset::on_connect,
};
use crate::{
    cluster::{Item, Subscription},
    model::{Chunk, Refusal, Seq},
};

pub const TURN_ID: &str = "x-turn-id";

/// Turns a log into the body of a response. An empty result sends nothing.
pub trait Encoder: 'static {
    const CONTENT_TYPE: &str;

    fn lines(&mut self, lines: Chunk) -> Bytes;

    /// `line` is the heartbeat as NDJSON.
    fn heartbeat(&mut self, line: Bytes) -> Bytes;

    /// Whether it takes no more lines until [`Encoder::go_on`] was called.
    fn is_halted(&self) -> bool {
        false
    }

    /// Does what it halted for. `None` ends the response before the log has ended, and an error aborts it.
    async fn go_on(&mut self, _: &mut Subscription) -> Result<Option<Bytes>, Refusal> {
        Ok(None)
    }
}

/// turnd's own stream: NDJSON, or SSE if the client asks for that.
pub fn native(request: &HttpRequest, subscription: Subscription) -> HttpResponse {
    if wants_sse(request) {
        respond(request, subscription, sse::Sse::default())
    } else {
        respond(request, subscription, ndjson::Ndjson)
    }
}

/// As [`native`], for a route that a browser's `EventSource` may call.
pub fn reconnectable(request: &HttpRequest, opened: Result<Subscription, Refusal>) -> Result<HttpResponse, Refusal> {
    for_event_source(request, opened, |subscription| native(request, subscription))
}

/// The session events after the line at which `opened` stands, framed as [`reconnectable`] does.
pub fn session_events(
    request: &HttpRequest,
    opened: Result<Subscription, Refusal>,
    after: Seq,
    wanted: Option<HashSet<String>>,
) -> Result<HttpResponse, Refusal> {
    for_event_source(request, opened, |subscription| {
        let mut log = subscription.with_session_events();
        log.seek(0);
        if wants_sse(request) {
            respond(request, log, session::SessionEvents::new(sse::Sse::default(), after, wanted))
        } else {
            respond(request, log, session::SessionEvents::new(ndjson::Ndjson, after, wanted))
        }
    })
}

/// An `EventSource` reconnects after every end of a body but a 204, and never again after any other status than 200.
fn for_event_source(
    request: &HttpRequest,
    opened: Result<Subscription, Refusal>,
    stream: impl FnOnce(Subscription) -> HttpResponse,
) -> Result<HttpResponse, Refusal> {
    if !wants_sse(request) {
        return opened.map(stream);
    }
    match opened.and_then(Subscription::unless_leaving) {
        Ok(subscription) if subscription.is_over() => Ok(HttpResponse::NoContent().finish()),
        Ok(subscription) => Ok(stream(subscription)),
        Err(Refusal { retry_after: Some(pause), .. }) => {
            // A new connection is what gets the next try to another node.
            Ok(streaming(sse::Sse::CONTENT_TYPE).force_close().body(format!("retry: {}\n\n", pause.as_millis())))
        }
        Err(refusal) => Err(refusal),
    }
}

fn wants_sse(request: &HttpRequest) -> bool {
    let accepts = |kind| {
        request
            .headers()
            .get_all(header::ACCEPT)
            .any(|accept| accept.to_str().is_ok_and(|accept| accept.contains(kind)))
    };
    accepts(sse::Sse::CONTENT_TYPE) && !accepts(ndjson::Ndjson::CONTENT_TYPE)
}

/// Streams a subscription. A body that cannot reach the closing line is aborted: clients take a clean end for success.
pub fn respond<E: Encoder>(request: &HttpRequest, subscription: Subscription, encoder: E) -> HttpResponse {
    let mut response = streaming(E::CONTENT_TYPE);
    // A thread's stream is of no one turn.
    if !subscription.turn().0.is_nil() {
        response.insert_header((TURN_ID, subscription.turn().to_string()));
    }
    let state = Box::new((subscription, encoder, ResetGuard::arm(request)));
    response.streaming(stream::try_unfold(state, async |mut state| {
        let (subscription, encoder, guard) = &mut *state;
        loop {
            let bytes = if encoder.is_halted() {
                Box::pin(encoder.go_on(subscription)).await?
            } else {
                subscription.next().await?.map(|item| match item {
                    Item::Lines(lines) => encoder.lines(lines),
                    Item::Heartbeat(line) => encoder.heartbeat(line),
                })
            };
            let Some(bytes) = bytes else {
                guard.disarm();
                return Ok::<_, Refusal>(None);
            };
            if !bytes.is_empty() {
                return Ok(Some((bytes, state)));
            }
        }
    }))
}

/// A response that no cache or proxy holds back.
pub fn streaming(content_type: &'static str) -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    response
        .insert_header((header::CONTENT_TYPE, header::HeaderValue::from_static(content_type)))
        .insert_header((header::CACHE_CONTROL, header::HeaderValue::from_static("no-cache, no-transform")))
        .insert_header(("x-accel-buffering", "no"));
    response
}
