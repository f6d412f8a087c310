//! A request's span and metrics. Both end with the response's headers, so a stream's tokens pay nothing for them.

use std::time::Instant;

use actix_web::{
    Error,
    dev::{Service, ServiceRequest, ServiceResponse},
    http::Method,
};
use futures_util::FutureExt;
use opentelemetry::{KeyValue, trace::TraceContextExt};

use crate::{
    model::{Refusal, json},
    telemetry::{
        metrics::METRICS,
        trace::{Carrier, Context, InContext, Span},
    },
};

/// Serves a request within its span. It records the `route`'s pattern, since a path or a query may hold anything.
pub fn observed<S>(
    route: &'static str,
    request: ServiceRequest,
    service: &S,
) -> impl Future<Output = Result<ServiceResponse, Error>> + use<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse, Error = Error>,
{
    let (started, method) = (Instant::now(), known(request.method()));
    // A product that mounts these routes may have begun the request's trace itself.
    let parent = Some(Context::current()).filter(Context::has_active_span);
    let parent =
        parent.unwrap_or_else(|| Carrier::from_headers(|name| request.headers().get(name)?.to_str().ok()).context());
    let span = Span::start("server", &parent);
    service.call(request).with_context(span.context().clone()).inspect(move |answer| {
        let (status, error) = match answer {
            Ok(response) => (response.status(), response.response().error()),
            Err(error) => (error.as_response_error().status_code(), Some(error)),
        };
        let labels = [
            KeyValue::new("http.request.method", method),
            KeyValue::new("http.route", route),
            KeyValue::new("http.response.status_code", i64::from(status.as_u16())),
        ];
        METRICS.request_duration.record(started.elapsed().as_secs_f64(), &labels);
        span.describe(|| (format!("{method} {route}"), labels));
        if let Some(refusal) = error.and_then(Error::as_error::<Refusal>) {
            let code = json::to_value(&refusal.code).as_str().unwrap_or_default().to_owned();
            let code = [KeyValue::new("turnd.code", code)];
            METRICS.refusals.add(1, &code);
            span.set(|| code);
        }
        if status.is_server_error() {
            span.fail(status.as_str());
        }
    })
}

fn known(method: &Method) -> &'static str {
    let names = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
    names.into_iter().find(|name| method == name).unwrap_or("_OTHER")
}
