//! Chains of models: who answers, what the user is told, and what is billed.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    World, assert_has,
    postgres::fixed_port,
    product::Call,
    upstream::{Script, Upstream},
};

/// The chain `app/first`, `app/second`. `more` goes on in its table.
async fn chain(more: &str) -> World {
    World::with(&format!("[models.default]\nchain = [\"app/first\", \"app/second\"]\n{more}")).await
}

async fn call_to(world: &World, model: &str) -> Call {
    let call = world.product.turn().await;
    assert_eq!(call.body["model"], model);
    call
}

fn usage(input: u32, output: u32) -> Value {
    json!({ "type": "usage", "usage": { "promptTokens": input, "completionTokens": output } })
}

fn retractable(thread: &str) -> Value {
    json!({ "threadId": thread, "content": "Hi", "canRetract": true })
}

fn anthropic_answer() -> Script {
    let used = json!({ "input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 1 });
    Script::events([
        json!({ "type": "message_start", "message": { "model": "sonnet", "usage": used } }),
        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": "Bonjour" } }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 10 } }),
        json!({ "type": "message_stop" }),
    ])
}

#[actix_web::test]
async fn a_refused_connection_fails_over_and_is_on_the_trail() {
    let down = format!("[producers.down]\nkind = \"openai\"\nbase_url = \"http://127.0.0.1:{}/v1\"", fixed_port());
    let World { api, product, .. } =
        &World::with(&format!("{down}\n[models.default]\nchain = [\"down/x\", \"app\"]")).await;
    product.echo();
    let mut stream = api.say("t", "Hi").await;
    assert_eq!((stream.finish().await, stream.text()), ("complete".into(), "You said: Hi".into()));
    let notices: Vec<_> = stream.lines("notice").collect();
    assert_has(&json!(notices), json!([{ "id": "model-fallback-1", "noticeKind": "warning" }]));
    let told = notices[0]["text"].as_str().unwrap();
    assert!(told.starts_with("down/x did not answer.") && told.ends_with("app answers instead."), "{told}");

    let refused = json!({ "model": "down/x", "ok": false, "usage": { "inputTokens": 0 } });
    let account = json!({
        "requestedModel": "down/x",
        "servedModel": "app",
        "servedProvider": "app",
        "modelFailover": { "usedFallback": true, "attempts": [refused, refused, { "model": "app", "ok": true }] },
    });
    let receipt = api.receipt(&stream.turn).await;
    assert!(told.contains(receipt["modelFailover"]["attempts"][0]["reason"].as_str().unwrap()));
    assert_has(&receipt, account.clone());
    assert_has(&api.messages("t").await[1], account);
    assert!(!json!([stream.log, receipt]).to_string().contains("127.0.0.1"));
}

#[actix_web::test]
async fn a_model_that_is_down_cools_down_and_is_still_the_last_resort() {
    let world = &chain("[turns]\ncool_down = \"1h\"").await;
    let mut stream = world.api.say("t", "One").await;
    call_to(world, "first").await.reply(402, json!({}));
    call_to(world, "second").await.text("A").done();
    stream.finish().await;

    let mut stream = world.api.say("t", "Two").await;
    call_to(world, "second").await.text("B").done();
    stream.finish().await;
    assert!(stream.lines("notice").next().unwrap()["text"].as_str().unwrap().contains("cooling down"));
    let attempts = json!([{ "model": "app/first", "ok": false }, { "model": "app/second", "ok": true }]);
    let account =
        json!({ "requestedModel": "app/first", "modelFailover": { "usedFallback": true, "attempts": attempts } });
    assert_has(&world.api.receipt(&stream.turn).await, account);

    let mut stream = world.api.say("t", "Three").await;
    call_to(world, "second").await.reply(400, json!({}));
    call_to(world, "first").await.text("C").done();
    assert_eq!(stream.finish().await, "complete");

    let mut stream = world.api.say("t", "Four").await;
    call_to(world, "first").await.text("D").done();
    stream.finish().await;
    assert_eq!(stream.lines("notice").count(), 0);
}

#[actix_web::test]
async fn a_model_is_tried_again_after_its_cool_down_though_another_chain_has_it_as_a_fallback() {
    let world = &chain("[models.other]\nchain = [\"app/second\", \"app/first\"]\n[turns]\ncool_down = \"1s\"").await;
    let mut stream = world.api.say("t", "Hi").await;
    call_to(world, "first").await.reply(401, json!({}));
    world.product.echo();
    stream.finish().await;
    // Only time ends a cool-down, and any turn that looked for its end would be the one that tries the model.
    tokio::time::sleep(Duration::from_secs(1)).await;
    for (model, served) in [("other", "app/second"), ("default", "app/first")] {
        let turn = world.api.chat(json!({ "threadId": model, "content": "Hi", "model": model })).await.turn;
        assert_eq!(world.api.settled(&turn).await["servedModel"], served);
    }
}

#[actix_web::test]
async fn a_silent_model_is_given_up_for_the_next() {
    let world = &chain("first_event_timeout = \"2s\"").await;
    world.product.on("/turn", async |call| match call.body["model"].as_str() {
        Some("first") => call.closed().await,
        _ => call.text("Here").done(),
    });
    let mut stream = world.api.say("t", "Hi").await;
    assert_eq!(stream.finish().await, "complete");
    assert!(stream.lines("notice").next().unwrap()["text"].as_str().unwrap().contains("first_event_timeout"));
}

#[actix_web::test]
async fn without_can_retract_a_failure_after_text_ends_as_failed_and_adds_nothing_to_the_answer() {
    let world = &chain("").await;
    let mut stream = world.api.say("t", "Hi").await;
    call_to(world, "first").await.text("Half of it");
    assert_eq!(stream.finish().await, "error");
    assert_eq!(stream.types()[2..], ["text", "error", "session.run.failed", "turn_status"]);
    assert_eq!(world.product.calls("/turn").len(), 1);
    assert_has(&world.api.messages("t").await[1], json!({ "content": "Half of it", "parts": [{}], "status": "error" }));
    let estimate = json!({ "inputTokens": 1, "outputTokens": 3, "estimated": true });
    assert_has(
        &world.api.receipt(&stream.turn).await,
        json!({ "error": { "code": "PRODUCER_TRUNCATED" }, "usage": estimate }),
    );
}

#[actix_web::test]
async fn with_can_retract_shown_text_is_taken_back_and_every_attempt_is_billed() {
    let prices = "[prices.\"app/first\"]\ninput = 10\noutput = 30\n[prices.\"app/second\"]\ninput = 0.1\noutput = 0.2";
    let world = &chain(prices).await;
    let mut stream = world.api.chat(retractable("t")).await;
    for _ in 0..2 {
        call_to(world, "first").await.text("Wrong").send(usage(1000, 10));
    }
    call_to(world, "second").await.text("Right").send(usage(1000, 1000)).done();
    assert_eq!(stream.finish().await, "complete");

    let mut shown: Vec<&Value> = Vec::new();
    for line in &stream.log {
        match line["type"].as_str().unwrap() {
            "retract" => shown.retain(|text| text["seq"].as_u64() <= line["toSeq"].as_u64()),
            "text" => shown.push(line),
            _ => {}
        }
    }
    assert_has(&json!(shown), json!([{ "text": "Right" }]));
    assert_eq!(stream.types().windows(2).filter(|pair| pair == &["retract", "notice"]).count(), 2);
    assert!(!world.api.messages("t").await.to_string().contains("Wrong"));

    let (wasted, used) = (json!({ "ok": false, "usage": { "costUsd": 0.0103 } }), json!({ "costUsd": 0.0003 }));
    let attempts = json!([wasted, wasted, { "ok": true, "usage": used }]);
    let account = json!({ "finalText": "Right", "usage": used, "modelFailover": { "attempts": attempts } });
    assert_has(&world.api.receipt(&stream.turn).await, account);
    assert_eq!(world.database.count("ledger WHERE model = 'app/first' AND cost_usd = 0.0103 AND NOT served").await, 2);
    assert_eq!(world.database.count("ledger WHERE model = 'app/second' AND cost_usd = 0.0003 AND served").await, 1);
}

#[actix_web::test]
async fn nothing_is_tried_again_after_a_tool_may_have_run_or_a_final_error() {
    let world = &chain("").await;
    let tool = json!({ "type": "tool_call", "call": { "toolCallId": "1", "toolName": "pay", "args": {} } });
    for (at, last) in [tool, json!({ "type": "error", "data": { "message": "No." } })].into_iter().enumerate() {
        let mut stream = world.api.chat(retractable("t")).await;
        call_to(world, "first").await.send(last);
        assert_eq!(stream.finish().await, "error");
        assert_eq!((stream.lines("retract").count(), world.product.calls("/turn").len()), (0, at + 1));
    }
    assert_has(&world.api.messages("t").await[1]["parts"], json!([{ "tool": "pay", "state": { "status": "error" } }]));
}

#[actix_web::test]
async fn one_chain_mixes_providers_and_no_upstream_body_reaches_a_client_or_a_table() {
    let leak = r#"{"error":{"message":"Incorrect API key provided: sk-live-0123456789abcdefghij"}}"#;
    let (openai, claude) =
        (Upstream::start([Script::status(401, leak)]).await, Upstream::start([anthropic_answer()]).await);
    let settings = format!(
        "[producers.openai]\n{}[producers.claude]\n{}\
         [models.default]\nchain = [\"openai/gpt\", \"claude/sonnet\"]\nsystem = \"Be kind.\"\nparams = {{ topP = 0.5 }}\n\
         [prices.\"claude/sonnet\"]\ninput = 3\noutput = 15\ncache_read = 0.3",
        openai.table("openai"),
        claude.table("anthropic"),
    );
    let World { api, database, node, .. } = &World::with(&settings).await;
    let tool = json!({ "type": "tool", "id": "c1", "tool": "look", "state": { "status": "completed", "input": {}, "output": "sun" } });
    let past = json!([{ "role": "user", "content": "Weather?" }, { "role": "assistant", "parts": [tool] }]);
    api.post("/api/threads", json!({ "id": "t", "messages": past })).await.expect(200);

    let request = json!({ "threadId": "t", "content": "Hi", "system": "Be French.", "params": { "maxTokens": 7, "stop": "Fin" } });
    api.token_for("ann").await.post("/api/chat", request.clone()).await.refused(403, "FORBIDDEN");
    let mut stream = api.chat(request).await;
    assert_eq!((stream.finish().await, stream.text()), ("complete".into(), "Bonjour".into()));

    let messages =
        json!([{ "content": "Be French." }, {}, { "tool_calls": [{}] }, { "role": "tool" }, { "role": "user" }]);
    assert_has(
        &openai.requests()[0].body,
        json!({ "messages": messages, "max_tokens": 7, "top_p": 0.5, "stop": ["Fin"] }),
    );
    let messages = json!([{}, { "content": [{ "type": "tool_use" }] }, { "content": [{ "type": "tool_result" }, { "text": "Hi" }] }]);
    let asked = json!({ "system": "Be French.", "messages": messages, "max_tokens": 7, "stop_sequences": ["Fin"] });
    assert_has(&claude.requests()[0].body, asked);
    let used = json!({ "inputTokens": 1000, "cacheReadTokens": 900, "outputTokens": 10, "costUsd": 0.00072 });
    assert_has(&api.receipt(&stream.turn).await, json!({ "servedModel": "claude/sonnet", "usage": used }));

    assert!(!json!(stream.log).to_string().contains("Incorrect"));
    assert_eq!(database.tables_holding("Incorrect").await, [""; 0]);
    node.logs("Incorrect API key").await;
    assert!(!node.log().contains("0123456789abcdefghij"));
}

#[actix_web::test]
async fn a_provider_that_answers_with_another_model_is_named() {
    let claude = Upstream::start([anthropic_answer()]).await;
    let settings =
        format!("[producers.claude]\n{}[models.default]\nchain = [\"claude/opus\"]", claude.table("anthropic"));
    let World { api, .. } = &World::with(&settings).await;
    let mut stream = api.say("t", "Hi").await;
    assert_eq!(stream.until("notice").await["id"], "model-substitution-1");
    assert_has(
        &api.settled(&stream.turn).await,
        json!({ "requestedModel": "claude/opus", "servedModel": "claude/sonnet" }),
    );
}

#[actix_web::test]
async fn a_long_thread_goes_on_without_its_oldest_whole_turns() {
    let world = &chain("context_tokens = 1000").await;
    // Each message counts as 104 tokens, so four turns fit.
    let said = |at: usize| json!({ "role": (["user", "assistant"][at % 2]), "content": format!("{at:-<400}") });
    let rules = json!({ "role": "system", "content": "Rules" });
    let messages: Vec<_> = [rules.clone()].into_iter().chain((0..20).map(said)).collect();
    world.api.post("/api/threads", json!({ "id": "t", "messages": messages })).await.expect(200);
    let from = |start| Value::from_iter([rules.clone()].into_iter().chain((start..20).map(said)));

    let mut stream = world.api.say("t", "Hi").await;
    let call = call_to(world, "first").await;
    assert_has(&call.body["priorMessages"], from(12));
    call.reply(400, json!({ "error": { "code": "context_length_exceeded" } }));
    let call = call_to(world, "first").await;
    assert_has(&call.body["priorMessages"], from(16));
    call.text("Fits").done();
    assert_eq!(stream.finish().await, "complete");
    assert_has(
        &world.api.receipt(&stream.turn).await,
        json!({ "omittedMessages": 16, "modelFailover": { "usedFallback": false } }),
    );
    assert_eq!(world.api.messages("t").await.as_array().unwrap().len(), 23);
}
