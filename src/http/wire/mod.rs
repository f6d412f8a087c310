//! The wire formats. Each is an encoder over the one subscription.

mod ndjson;
mod reset;
mod sse;

use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, http::header};
use bytes::Bytes;
use futures_util::stream;

use self::reset::ResetGuard;
pub use self::reset::on_connect;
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
}

/// turnd's own stream: NDJSON, or SSE if the client asks for that.
pub fn native(request: &HttpRequest, subscription: Subscription) -> HttpResponse {
    let accepts = |kind| {
        request
            .headers()
            .get_all(header::ACCEPT)
            .any(|accept| accept.to_str().is_ok_and(|accept| accept.contains(kind)))
    };
    if accepts(sse::Sse::CONTENT_TYPE) && !accepts(ndjson::Ndjson::CONTENT_TYPE) {
        respond(request, subscription, sse::Sse)
    } else {
        respond(request, subscription, ndjson::Ndjson)
    }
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
            let bytes = match subscription.next().await? {
                Some(Item::Lines(lines)) => encoder.lines(lines),
                Some(Item::Heartbeat(line)) => encoder.heartbeat(line),
                None => {
                    guard.disarm();
                    return Ok::<_, Refusal>(None);
                }
            };
            if !bytes.is_empty() {
                return Ok(Some((bytes, state)));
            }
        }
    }))
}

/// A response that no cache or proxy holds back.
fn streaming(content_type: &'static str) -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    response
        .insert_header((header::CONTENT_TYPE, header::HeaderValue::from_static(content_type)))
        .insert_header((header::CACHE_CONTROL, header::HeaderValue::from_static("no-cache, no-transform")))
        .insert_header(("x-accel-buffering", "no"));
    response
}
