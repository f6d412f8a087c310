//! Traces, metrics and logs, as a collector and Prometheus get them.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    Api, Database, Node, Product, World, assert_has, collector::Collector, eventually, node, product::Call,
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

/// `app/first` is always refused, so each turn fails over to `app/second`.
const CHAIN_AND_HOOKS: &str = r#"
[models.default]
chain = ["app/first", "app/second"]
[hooks]
before_turn = "{product}/before"
turn_complete = "{product}/complete?key=hook-secret"
"#;

fn traceparent(span: &str) -> String {
    format!("00-{TRACE}-{span}-01")
}

fn id(span: &Value) -> &str {
    span["id"].as_str().unwrap()
}

fn exporting_to(url: &str) -> Vec<(&str, &str)> {
    vec![("OTEL_EXPORTER_OTLP_ENDPOINT", url), ("OTEL_BSP_SCHEDULE_DELAY", "20")]
}

/// A world whose client is within the trace `TRACE`.
async fn world(more: &str, env: &[(&str, &str)]) -> World {
    let (database, product) = (Database::create().await, Product::start());
    let node = Node::start_with(&database.url, &product.config(more), env).await;
    let api = node.tenant("acme").await.with_header("traceparent", &traceparent(CALLER));
    World { api: api.with_header("tracestate", "shop=7"), product, node, database }
}

async fn stop(node: &mut Node) {
    node.signal(Signal::SIGTERM);
    assert!(node.exited().await.success());
}

/// Runs a turn that fails over and uses a tool. Returns the `traceparent` of each call that the product got.
async fn eventful_turn(World { api, product, .. }: &World) -> Vec<String> {
    let mut parents = Vec::new();
    let mut next = async |path| -> Call {
        let call = product.next(path).await;
        assert_eq!(call.headers["tracestate"], "shop=7");
        parents.push(call.headers["traceparent"].clone());
        call
    };
    let mut stream = api.say("the-thread", "prompt-secret").await;
    next("/before").await.reply(200, json!({}));
    next("/turn").await.reply(403, json!({ "error": "upstream-secret" }));
    let tool = json!({ "toolCallId": "c1", "toolName": "search", "args": { "q": "argument-secret" } });
    let outcome = json!({ "ok": false, "message": "result-secret" });
    (next("/turn").await)
        .send(json!({ "type": "tool_call", "call": tool }))
        .send(json!({ "type": "tool_result", "toolCallId": "c1", "outcome": outcome }))
        .text("answer-secret")
        .send(json!({ "type": "usage", "usage": { "promptTokens": 9, "completionTokens": 2, "cacheReadTokens": 4 } }))
        .done();
    assert_eq!(stream.finish().await, "complete");
    next("/complete").await.reply(200, json!({}));
    parents
}

#[actix_web::test]
async fn one_trace_follows_a_turn_that_fails_over() {
    for (collector, protocol) in [(Collector::http(), "http/protobuf"), (Collector::grpc(), "grpc")] {
        // Nothing is due before the exit, so all that arrives was flushed by it.
        let env = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_BSP_SCHEDULE_DELAY", "600000"),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.namespace=shop"),
        ];
        let mut world = world(CHAIN_AND_HOOKS, &env).await;
        let parents = eventful_turn(&world).await;
        world.api.get("/api/threads/path-secret/messages?token=query-secret").await.refused(404, "NOT_FOUND");
        stop(&mut world.node).await;

        let expected = [
            "POST /api/chat",
            "  invoke_agent default",
            "    hook before_turn",
            "    chat first",
            "    chat second",
            "      execute_tool search",
            "    hook turn_complete",
            "GET /api/threads/{thread}/messages",
        ];
        assert_eq!(collector.tree(CALLER), expected);
        let spans: Vec<_> = collector.spans().into_iter().filter(|span| span["trace"] == TRACE).collect();
        let [request, turn, before, first, second, tool, complete, _] = &spans[..] else { panic!("{spans:#?}") };
        assert_eq!(parents, [before, first, second, complete].map(|span| traceparent(id(span))));
        assert_has(request, json!({ "kind": "SPAN_KIND_SERVER", "http.response.status_code": 200 }));
        assert_has(request, json!({ "service.name": "turnd", "service.namespace": "shop" }));
        assert_has(
            turn,
            json!({
                "gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "the-thread",
                "turnd.tenant.id": "acme", "turnd.status": "complete", "turnd.used_fallback": true, "failed": false,
            }),
        );
        assert_has(first, json!({ "kind": "SPAN_KIND_CLIENT", "failed": true, "error.type": "PRODUCER_DENIED" }));
        assert_has(
            second,
            json!({
                "gen_ai.request.model": "second", "server.address": "127.0.0.1", "turnd.attempt": 2,
                "gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 2,
                "gen_ai.usage.cache_read.input_tokens": 4, "gen_ai.response.finish_reasons": ["stop"], "failed": false,
            }),
        );
        assert!(second["gen_ai.response.time_to_first_chunk"].is_f64());
        assert_has(tool, json!({ "gen_ai.tool.name": "search", "gen_ai.tool.call.id": "c1", "failed": true }));

        assert!(collector.metric_names().contains(&"gen_ai.client.token.usage".into()));
        for secret in ["-secret", &world.api.key, node::ADMIN_KEY] {
            assert!(!collector.has_seen(secret), "{secret} was exported");
        }
    }
}

#[actix_web::test]
async fn without_an_exporter_the_trace_is_still_passed_on_and_logged() {
    let world = world(CHAIN_AND_HOOKS, &[("TURND_LOG_FORMAT", "json")]).await;
    assert_eq!(eventful_turn(&world).await, vec![traceparent(CALLER); 4]);
    world.node.logs("an attempt failed").await;
    let lines: Vec<Value> = world.node.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let failure = lines.iter().find(|line| line["message"] == "an attempt failed").unwrap();
    let turn = &world.product.calls("/turn")[0]["turnId"];
    assert_has(failure, json!({ "level": "WARN", "trace_id": TRACE, "tenant": "acme", "turn": turn }));
}

#[actix_web::test]
async fn a_request_without_a_valid_traceparent_begins_a_trace() {
    let World { api, product, .. } = &World::start().await;
    let valid = regex::Regex::new("^00-[0-9a-f]{32}-[0-9a-f]{16}-01$").unwrap();
    let mut seen = std::collections::HashSet::new();
    let zero = format!("00-{}-{CALLER}-01", "0".repeat(32));
    for (thread, api) in
        [api.clone(), api.with_header("traceparent", "x"), api.with_header("traceparent", &zero)].iter().enumerate()
    {
        let mut stream = api.say(&thread.to_string(), "hi").await;
        let call = product.turn().await;
        let parent = &call.headers["traceparent"];
        assert!(valid.is_match(parent) && *parent != zero && seen.insert(parent.clone()), "{parent}");
        call.text("Hello").done();
        stream.finish().await;
    }
}

#[actix_web::test]
async fn a_takeover_links_to_the_span_before_it() {
    let collector = Collector::http();
    let env = exporting_to(&collector.url);
    let World { api, product, node, database } = &mut world("resumable = true", &env).await;
    let heir = Node::start_with(&database.url, &node.config, &env).await;
    let mut stream = api.say("t", "hi").await;
    let first = product.turn().await;
    first.send(json!({ "type": "text", "text": "Hel", "cursor": "1" }));
    stream.until_text("Hel").await;
    stop(node).await;
    let before = collector.span("invoke_agent default").await;

    let resumed = product.turn().await;
    resumed.text("lo").done();
    assert_eq!(api.at(&heir).settled(&stream.turn).await["finalText"], "Hello");
    let taken_over = async || collector.spans().into_iter().find(|span| span["turnd.takeover"] == "adoption");
    let after = eventually("the takeover's span", taken_over).await;
    assert_has(&after, json!({ "trace": TRACE, "links": [id(&before)], "turnd.status": "complete" }));
    let metrics = api.at(&heir).request(reqwest::Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    assert!(metrics.contains("turnd_takeovers_total{turnd_takeover=\"adoption\"} 1"));
    let attempt = collector.span("chat app").await;
    assert_has(&attempt, json!({ "parent": id(&after), "turnd.resumed": true }));
    assert_eq!(resumed.headers["traceparent"], traceparent(id(&attempt)));
}

#[actix_web::test]
async fn a_queued_turn_stays_in_its_trace_and_an_unsampled_one_is_only_passed_on() {
    let collector = Collector::http();
    let World { api, product, node, .. } = &mut world("", &exporting_to(&collector.url)).await;
    let unsampled =
        Api::new(&api.url, &api.key).with_header("traceparent", &format!("00-{}-{CALLER}-00", "1".repeat(32)));
    let _first = unsampled.say("t", "one").await;
    let call = product.turn().await;
    assert!(call.headers["traceparent"].starts_with("00-1111") && call.headers["traceparent"].ends_with("-00"));
    let queued = json!({ "threadId": "t", "content": "two", "ifBusy": "queue" });
    let turn = api.with_header("prefer", "respond-async").post("/api/chat", queued).await.expect(202);
    product.echo();
    call.text("Hello").done();
    unsampled.settled(turn["turnId"].as_str().unwrap()).await;
    stop(node).await;

    let tree: Vec<_> = collector.tree(CALLER).into_iter().filter(|name| name.trim() != "admission").collect();
    assert_eq!(tree, ["POST /api/chat", "  invoke_agent default", "    chat app"]);
}

#[actix_web::test]
async fn content_is_exported_on_request_and_redacted() {
    let collector = Collector::http();
    let mut env = exporting_to(&collector.url);
    env.push(("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true"));
    let World { api, product, .. } = &world("[redaction.patterns]\npin = 'pin-[0-9]+'", &env).await;
    product.echo();
    api.say("t", "mine is pin-1234").await.finish().await;
    let turn = collector.span("invoke_agent default").await;
    assert!(turn["gen_ai.input.messages"].as_str().unwrap().contains("mine is"));
    assert!(turn["gen_ai.output.messages"].as_str().unwrap().contains("You said: mine is"));
    assert!(!collector.has_seen("pin-1234"));
}

#[actix_web::test]
async fn a_collector_that_never_answers_holds_up_neither_turns_nor_the_exit() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let mut env = exporting_to(&url);
    // An export outlasts the test's patience, and the queue overflows.
    env.extend([("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"), ("OTEL_BSP_MAX_QUEUE_SIZE", "4")]);
    env.push(("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "grpc"));
    let World { api, product, node, .. } = &mut world("", &env).await;
    product.echo();
    for _ in 0..5 {
        assert_eq!(api.say("t", "hi").await.finish().await, "complete");
    }
    stop(node).await;
}

#[actix_web::test]
async fn metrics_count_outcomes_and_hold_nothing_of_a_tenant() {
    let world = world(CHAIN_AND_HOOKS, &[]).await;
    let World { api, product, node, .. } = &world;
    eventful_turn(&world).await;
    product.always("/before", json!({}));
    product.on("/complete", async |call| call.reply(500, json!({})));
    let mut failing = api.say("the-thread", "hi").await;
    product.turn().await.send(json!({ "type": "error", "data": { "code": "CODE_OF_ACME", "message": "No." } }));
    assert_eq!(failing.finish().await, "error");
    api.post("/api/chat", json!({ "threadId": "t", "content": "hi", "model": "acme" })).await.expect(400);

    let scrape = async |node: &Node| reqwest::get(format!("{}/metrics", node.url)).await.unwrap().text().await.unwrap();
    let shows = async |node: &Node, name: &str, label: &str, value: &str| {
        let is_it = |line: &str| line.starts_with(name) && line.contains(label) && line.ends_with(&format!(" {value}"));
        eventually(&format!("{name} {label} {value}"), async || scrape(node).await.lines().any(is_it).then_some(()))
            .await;
    };
    for (name, label, value) in [
        ("turnd_turn_duration_seconds_count", "turnd_status=\"complete\"", "1"),
        ("turnd_turn_duration_seconds_count", "error_type=\"PRODUCER_ERROR\"", "1"),
        ("turnd_turn_time_to_first_token_seconds_count", "gen_ai_agent_name=\"default\"", "1"),
        ("turnd_failovers_total", "", "2"),
        ("turnd_turns_running", "", "0"),
        ("turnd_refusals_total", "turnd_code=\"UNKNOWN_MODEL\"", "1"),
        ("gen_ai_client_token_usage_sum", "gen_ai_token_type=\"input\"", "9"),
    ] {
        shows(node, name, label, value).await;
    }
    let text = scrape(node).await.to_lowercase();
    for private in ["acme", "the-thread", "secret", "search", &failing.turn] {
        assert!(!text.contains(private), "{private} is in the metrics");
    }
    eventually("the first receipt's delivery", async || (world.database.count("outbox").await == 1).then_some(()))
        .await;
    shows(&world.second_node().await, "turnd_outbox_pending", "", "1").await;
}

#[test]
fn a_setting_that_cannot_work_stops_the_start() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_TRACES_EXPORTER", "TURND_LOG_FORMAT"] {
        let mut command = node::turnd(dir.path());
        command.args(["--config", "missing.toml"]).env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.invalid");
        let said = String::from_utf8(command.env(name, "smoke").output().unwrap().stderr).unwrap();
        assert!(said.contains(&format!("{name} must be")) && said.contains("smoke"), "{said}");
    }
}
