//! The wire formats. Each is an encoder over the one subscription.

pub mod ag_ui;
pub mod ai_sdk;
mod cue;
mod frames;
mod ndjson;
mod outline;
mod reset;
mod sse;
#[cfg(test)]
mod tests;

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
    model::{Chunk, Refusal},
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
        respond(request, subscription, sse::Sse)
    } else {
        respond(request, subscription, ndjson::Ndjson)
    }
}

/// As [`native`], for a route that a browser's `EventSource` may call. That reconnects after every end of a body
/// but a 204, and never again after any other status than 200.
pub fn reconnectable(request: &HttpRequest, opened: Result<Subscription, Refusal>) -> Result<HttpResponse, Refusal> {
    if !wants_sse(request) {
        return Ok(respond(request, opened?, ndjson::Ndjson));
    }
    match opened.and_then(Subscription::unless_leaving) {
        Ok(subscription) if subscription.is_over() => Ok(HttpResponse::NoContent().finish()),
        Ok(subscription) => Ok(respond(request, subscription, sse::Sse)),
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
