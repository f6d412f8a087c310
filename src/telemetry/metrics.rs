//! Every metric. The `gen_ai` and `http` ones follow version 1.41 of OpenTelemetry's semantic conventions.
//!
//! A label's values must come from the code or the configuration, and never from a client, a tenant or a producer.

use std::sync::LazyLock;

use opentelemetry::{
    global,
    metrics::{Counter, Gauge, Histogram, UpDownCounter},
};

/// Made at first use, from the meter provider that is global by then.
pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub struct Metrics {
    pub request_duration: Histogram<f64>,
    pub refusals: Counter<u64>,
    pub running: UpDownCounter<i64>,
    pub capacity: Gauge<u64>,
    pub turn_duration: Histogram<f64>,
    pub turn_first_token: Histogram<f64>,
    pub failovers: Counter<u64>,
    pub takeovers: Counter<u64>,
    pub attempt_duration: Histogram<f64>,
    pub attempt_first_token: Histogram<f64>,
    pub tokens: Histogram<u64>,
    pub hook_duration: Histogram<f64>,
    pub commit_duration: Histogram<f64>,
    pub stalled: Gauge<u64>,
    pub outbox_pending: Gauge<u64>,
    pub outbox_abandoned: Gauge<u64>,
    pub outbox_age: Gauge<f64>,
}

impl Metrics {
    fn new() -> Self {
        let meter = global::meter("turnd");
        let buckets = |first: f64, factor: f64, count| (0..count).map(|n| first * factor.powi(n)).collect::<Vec<_>>();
        let seconds = |name: &'static str, help: &'static str, bounds| {
            meter.f64_histogram(name).with_description(help).with_unit("s").with_boundaries(bounds).build()
        };
        let counter = |name: &'static str, help: &'static str| meter.u64_counter(name).with_description(help).build();
        let gauge = |name: &'static str, help: &'static str| meter.u64_gauge(name).with_description(help).build();
        let (brief, model, long) = (|| buckets(0.0005, 2.0, 16), || buckets(0.01, 2.0, 14), || buckets(0.04, 2.0, 17));
        Self {
            request_duration: seconds("http.server.request.duration", "Time to a response's headers.", brief()),
            refusals: counter("turnd.refusals", "Requests that were answered with an error."),
            running: meter.i64_up_down_counter("turnd.turns.running").with_description("Turns on this node.").build(),
            capacity: gauge("turnd.turns.capacity", "How many turns this node takes."),
            turn_duration: seconds("turnd.turn.duration", "Time from a turn's admission to its end.", long()),
            turn_first_token: seconds(
                "turnd.turn.time_to_first_token",
                "Time from a turn's admission to its first output, with hooks and failed attempts.",
                model(),
            ),
            failovers: counter("turnd.failovers", "Turns that ended on another model than the first of their chain."),
            takeovers: counter("turnd.takeovers", "Turns that this node rebuilt from the database."),
            attempt_duration: seconds("gen_ai.client.operation.duration", "Time that a producer's call took.", model()),
            attempt_first_token: seconds(
                "gen_ai.client.operation.time_to_first_chunk",
                "Time from a producer's call to its first output.",
                model(),
            ),
            tokens: meter
                .u64_histogram("gen_ai.client.token.usage")
                .with_description("Tokens that an attempt used.")
                .with_unit("{token}")
                .with_boundaries(buckets(1.0, 4.0, 14))
                .build(),
            hook_duration: seconds("turnd.hook.duration", "Time that a hook or seam took.", brief()),
            commit_duration: seconds("turnd.commit.duration", "Time that a group commit took, with retries.", brief()),
            stalled: gauge("turnd.commits.stalled", "1 while commits fail and turns are paused."),
            outbox_pending: gauge("turnd.outbox.pending", "Receipts of all nodes that wait for delivery."),
            outbox_abandoned: gauge("turnd.outbox.abandoned", "Receipts of all nodes whose delivery was given up."),
            outbox_age: meter
                .f64_gauge("turnd.outbox.age")
                .with_description("Age of the oldest receipt that waits for delivery.")
                .with_unit("s")
                .build(),
        }
    }
}
