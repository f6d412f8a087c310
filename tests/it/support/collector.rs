//! An OTLP collector, over HTTP or gRPC, that keeps what it is sent.

use std::{net::TcpListener, sync::Arc};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, rt::spawn, web};
use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use opentelemetry_proto::tonic::{
    collector::{metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest},
    common::v1::{KeyValue, any_value},
    trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};

use super::eventually;

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    /// The path and the message of each export.
    exports: Arc<Mutex<Vec<(String, Bytes)>>>,
}

impl Collector {
    fn bind() -> (Self, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        (Self { url: format!("http://{}", listener.local_addr().unwrap()), exports: Arc::default() }, listener)
    }

    pub fn http() -> Self {
        let (this, listener) = Self::bind();
        let keep = async |request: HttpRequest, body: Bytes, this: web::Data<Self>| {
            this.exports.lock().push((request.path().into(), body));
            HttpResponse::Ok().content_type("application/x-protobuf").finish()
        };
        let shared = web::Data::new(this.clone());
        let server = HttpServer::new(move || App::new().app_data(shared.clone()).default_service(web::to(keep)));
        spawn(server.workers(1).disable_signals().listen(listener).unwrap().run());
        this
    }

    pub fn grpc() -> Self {
        let (this, listener) = Self::bind();
        listener.set_nonblocking(true).unwrap();
        let (listener, shared) = (tokio::net::TcpListener::from_std(listener).unwrap(), this.clone());
        spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let this = shared.clone();
                spawn(async move {
                    let mut connection = h2::server::handshake(socket).await.unwrap();
                    while let Some(Ok((request, response))) = connection.accept().await {
                        spawn(this.clone().unary_call(request, response));
                    }
                });
            }
        });
        this
    }

    async fn unary_call(self, mut request: http::Request<RecvStream>, mut response: SendResponse<Bytes>) {
        /// What precedes a gRPC message. Alone, it is an empty one.
        const PREFIX: [u8; 5] = [0; 5];
        let mut body = Vec::new();
        while let Some(Ok(piece)) = request.body_mut().data().await {
            request.body_mut().flow_control().release_capacity(piece.len()).unwrap();
            body.extend(piece);
        }
        self.exports.lock().push((request.uri().path().into(), body.split_off(PREFIX.len()).into()));
        let head = http::Response::builder().header("content-type", "application/grpc").body(()).unwrap();
        let mut stream = response.send_response(head, false).unwrap();
        stream.send_data(Bytes::from_static(&PREFIX), false).unwrap();
        stream.send_trailers([("grpc-status".parse().unwrap(), 0.into())].into_iter().collect()).unwrap();
    }

    fn decoded<M: Message + Default>(&self, signal: &str) -> Vec<M> {
        let exports = self.exports.lock();
        let of_signal = exports.iter().filter(|(path, _)| path.contains(signal));
        of_signal.map(|(_, message)| M::decode(message.clone()).unwrap()).collect()
    }

    /// Every span so far in the order of their starts, with its resource's attributes among its own.
    pub fn spans(&self) -> Vec<Value> {
        let mut spans = Vec::new();
        for batch in self.decoded::<ExportTraceServiceRequest>("trace").into_iter().flat_map(|it| it.resource_spans) {
            let resource = batch.resource.unwrap().attributes;
            spans.extend(batch.scope_spans.iter().flat_map(|it| &it.spans).map(|span| flatten(span, &resource)));
        }
        spans.sort_by_key(|span| span["start"].as_u64());
        spans
    }

    /// Waits for a span of this name, and returns the latest.
    pub async fn span(&self, name: &str) -> Value {
        eventually(&format!("the span {name}"), async || self.spans().into_iter().rfind(|it| it["name"] == name)).await
    }

    /// The names of the spans below the one with this id, indented by their depth.
    pub fn tree(&self, id: &str) -> Vec<String> {
        let children = self.spans().into_iter().filter(|span| span["parent"] == id);
        let branch = |span: Value| {
            let below = self.tree(span["id"].as_str().unwrap()).into_iter().map(|line| format!("  {line}"));
            [span["name"].as_str().unwrap().to_owned()].into_iter().chain(below)
        };
        children.flat_map(branch).collect()
    }

    pub fn metric_names(&self) -> Vec<String> {
        let batches =
            self.decoded::<ExportMetricsServiceRequest>("metrics").into_iter().flat_map(|it| it.resource_metrics);
        batches.flat_map(|it| it.scope_metrics).flat_map(|it| it.metrics).map(|metric| metric.name).collect()
    }

    /// Whether any export holds this text, wherever that may be.
    pub fn has_seen(&self, text: &str) -> bool {
        self.exports.lock().iter().any(|(_, message)| memchr::memmem::find(message, text.as_bytes()).is_some())
    }
}

fn flatten(span: &Span, resource: &[KeyValue]) -> Value {
    let mut flat = json!({
        "name": span.name,
        "kind": span.kind().as_str_name(),
        "trace": hex::encode(&span.trace_id),
        "id": hex::encode(&span.span_id),
        "parent": hex::encode(&span.parent_span_id),
        "links": span.links.iter().map(|link| hex::encode(&link.span_id)).collect::<Vec<_>>(),
        "failed": span.status.as_ref().is_some_and(|status| status.code().as_str_name() == "STATUS_CODE_ERROR"),
        "start": span.start_time_unix_nano,
    });
    for pair in resource.iter().chain(&span.attributes) {
        flat[&pair.key] = plain(pair.value.as_ref().and_then(|it| it.value.as_ref()));
    }
    flat
}

fn plain(value: Option<&any_value::Value>) -> Value {
    match value {
        Some(any_value::Value::StringValue(it)) => json!(it),
        Some(any_value::Value::BoolValue(it)) => json!(it),
        Some(any_value::Value::IntValue(it)) => json!(it),
        Some(any_value::Value::DoubleValue(it)) => json!(it),
        Some(any_value::Value::ArrayValue(it)) => it.values.iter().map(|item| plain(item.value.as_ref())).collect(),
        _ => Value::Null,
    }
}
