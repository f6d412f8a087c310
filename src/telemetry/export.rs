//! The OTLP exporters. The SDK reads most `OTEL_*` variables itself, but not those that choose an exporter.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig, tonic_types::transport::ClientTlsConfig};
use opentelemetry_sdk::{
    Resource,
    metrics::SdkMeterProvider,
    resource::EnvResourceDetector,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider},
};
use tokio::runtime::{self, Handle};

use super::variable;

/// The SDK's 2,048 would drop spans while one export is under way on a busy node.
const SPAN_QUEUE: usize = 8192;

enum Transport {
    Http,
    Grpc,
}

/// gRPC connections live on a thread of their own, so that they take no time from turns and outlast the drain.
static GRPC_RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = runtime::Builder::new_current_thread().enable_all().build().expect("the process has just started");
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

/// Defaults that `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` override.
static RESOURCE: LazyLock<Resource> = LazyLock::new(|| {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    Resource::builder()
        .with_attributes([
            KeyValue::new("service.name", "turnd"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string()),
            KeyValue::new("host.name", host),
        ])
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(
            std::env::var("OTEL_SERVICE_NAME")
                .ok()
                .filter(|it| !it.is_empty())
                .map(|it| KeyValue::new("service.name", it)),
        )
        .build()
});

pub fn tracer_provider() -> Result<Option<SdkTracerProvider>> {
    let exporter = match transport("TRACES")? {
        None => return Ok(None),
        Some(Transport::Http) => SpanExporter::builder().with_http().build(),
        Some(Transport::Grpc) => with_grpc(|tls| SpanExporter::builder().with_tonic().with_tls_config(tls).build()),
    };
    let mut batches = BatchConfigBuilder::default();
    if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        batches = batches.with_max_queue_size(SPAN_QUEUE);
    }
    let exporter = exporter.context("cannot export traces as the OTEL_EXPORTER_OTLP_* variables say")?;
    let processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build();
    Ok(Some(SdkTracerProvider::builder().with_resource(RESOURCE.clone()).with_span_processor(processor).build()))
}

pub fn meter_provider(registry: prometheus::Registry) -> Result<SdkMeterProvider> {
    let scraped = opentelemetry_prometheus::exporter().with_registry(registry).scope_info_enabled(false);
    // `/metrics` is open, and the resource may hold whatever an operator put there.
    let provider =
        SdkMeterProvider::builder().with_resource(RESOURCE.clone()).with_reader(scraped.without_target_info().build()?);
    let exporter = match transport("METRICS")? {
        None => return Ok(provider.build()),
        Some(Transport::Http) => MetricExporter::builder().with_http().build(),
        Some(Transport::Grpc) => with_grpc(|tls| MetricExporter::builder().with_tonic().with_tls_config(tls).build()),
    };
    let exporter = exporter.context("cannot export metrics as the OTEL_EXPORTER_OTLP_* variables say")?;
    Ok(provider.with_periodic_exporter(exporter).build())
}

/// Left to itself, the gRPC exporter trusts no certificate authority at all.
fn with_grpc<T>(build: impl FnOnce(ClientTlsConfig) -> T) -> T {
    let _entered = GRPC_RUNTIME.enter();
    build(ClientTlsConfig::new().with_enabled_roots())
}

/// How `signal` is exported. Unlike the specification's default, it is not unless a variable asks for it.
fn transport(signal: &str) -> Result<Option<Transport>> {
    let setting = |name: &str| {
        let names = [format!("OTEL_EXPORTER_OTLP_{signal}_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
        names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
    };
    let exporter = format!("OTEL_{signal}_EXPORTER");
    match variable(&exporter).as_deref() {
        _ if variable("OTEL_SDK_DISABLED").is_some_and(|it| it == "true") => return Ok(None),
        Some("none") => return Ok(None),
        Some("prometheus") if signal == "METRICS" => return Ok(None),
        None if setting("ENDPOINT").is_none() => return Ok(None),
        None | Some("otlp") => {}
        Some(other) => bail!("{exporter} must be otlp or none, not {other}"),
    }
    let Some((name, protocol)) = setting("PROTOCOL") else { return Ok(Some(Transport::Http)) };
    match protocol.as_str() {
        "http/protobuf" => Ok(Some(Transport::Http)),
        "grpc" => Ok(Some(Transport::Grpc)),
        other => bail!("{name} must be http/protobuf or grpc, not {other}"),
    }
}
