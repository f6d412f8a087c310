//! Any request on any node.

use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::json;

use super::{attach, begin, ends};
use crate::support::{Api, Node, World, assert_has, proxy::Proxy};

/// A world whose node is reached by the second one through a proxy.
async fn linked() -> (World, Node, Proxy) {
    let link = Proxy::start().await;
    let world = World::with(&format!("[node]\nadvertise = \"{}\"", link.address)).await;
    link.lead_to(&world.node.url);
    let other = Node::start(&world.database.url, &world.product.config("")).await;
    (world, other, link)
}

#[actix_web::test]
async fn a_reader_that_attaches_elsewhere_as_the_turn_starts_gets_every_line_once() {
    let world = World::start().await;
    let other = world.second_node().await;
    let (api, elsewhere) = (&world.api, &world.api.at(&other));
    world.product.on("/turn", async |call| {
        // The pauses spread the turn's end around the moment at which its reader arrives.
        for text in ["a", "b", "c"] {
            call.text(text);
            tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..20))).await;
        }
        call.done();
    });
    let race = async |n| {
        let mut own = api.say(&format!("t{n}"), "go").await;
        let mut reader = elsewhere.replay(&own.turn, 0).await;
        assert_eq!((&*reader.finish().await, &*reader.text()), ("complete", "abc"));
        own.finish().await;
        assert_eq!(reader.log, own.log);
    };
    stream::iter(0..500).for_each_concurrent(10, race).await;
}

#[actix_web::test]
async fn readers_on_one_node_share_a_relay_and_a_cancel_there_reaches_the_owner() {
    let (World { api, product, database, .. }, other, link) = &linked().await;
    let elsewhere = api.at(other);
    let (mut stream, call) = begin(api, product, "t").await;
    let mut readers = Vec::new();
    for _ in 0..5 {
        readers.push(attach(&elsewhere, &stream.turn).await);
    }
    assert_has(&elsewhere.messages("t").await[1], json!({ "content": "one ", "status": "running" }));
    call.send(json!({ "type": "usage", "usage": { "promptTokens": 9, "completionTokens": 2 } }));
    readers[0].until("usage").await;
    assert_eq!(link.count("GET /internal/turn/log"), 1);

    let usage = json!({ "inputTokens": 9, "outputTokens": 2 });
    assert_has(&elsewhere.cancel(&stream.turn).await, json!({ "status": "cancelled", "usage": usage }));
    call.closed().await;
    assert_eq!(link.count("POST /internal/turn/cancel"), 1);
    for reader in readers.iter_mut().chain([&mut stream]) {
        ends(&elsewhere, reader, "cancelled", "one ").await;
    }
    assert_eq!(database.count("ledger WHERE input_tokens = 9").await, 1);
}

#[actix_web::test]
async fn an_answer_on_another_node_reaches_the_producer() {
    let world = World::start().await;
    let other = world.second_node().await;
    let (World { api, product, .. }, elsewhere) = (&world, world.api.at(&other));
    product.always("/control", json!({}));
    let (mut stream, call) = begin(api, product, "t").await;
    let fields = json!([{ "type": "text", "name": "city", "label": "City", "required": true }]);
    let ask = json!({ "id": "ask", "kind": "question", "title": "Where?", "answerSpec": { "fields": fields } });
    call.send(json!({ "type": "interaction", "data": { "request": ask } }));
    stream.until("interaction").await;

    let open = elsewhere.get("/api/chat/interactions?threadId=t").await.expect(200);
    assert_has(&open, json!({ "interactions": [{ "id": "ask" }] }));
    let answer = |data| json!({ "threadId": "t", "id": "ask", "outcome": "accepted", "data": data });
    elsewhere.post("/api/chat/interactions", answer(json!({}))).await.refused(400, "INVALID_INTERACTION_ANSWER");
    elsewhere.post("/api/chat/interactions", answer(json!({ "city": "Oslo" }))).await.expect(200);
    assert_has(&json!(product.calls("/control")), json!([{ "type": "answer", "data": { "city": "Oslo" } }]));
}

#[actix_web::test]
async fn without_a_way_to_the_owner_readers_and_cancels_go_through_the_database() {
    let (World { api, product, .. }, other, link) = &linked().await;
    let elsewhere = api.at(other);
    let (stream, call) = begin(api, product, "t").await;
    let mut early = attach(&elsewhere, &stream.turn).await;

    link.cut();
    call.text("two ");
    early.until_text("two ").await;
    let (second, second_call) = begin(api, product, "u").await;
    let mut late = attach(&elsewhere, &second.turn).await;
    // Large enough to go into a segment, with lines in the journal before and after it.
    let long = "x".repeat(100_000);
    for text in [&*long, "three"] {
        second_call.text(text);
        late.until_text(text).await;
    }
    second_call.done();
    ends(&elsewhere, &mut late, "complete", &format!("one {long}three")).await;

    elsewhere.cancel(&stream.turn).await;
    call.closed().await;
    ends(&elsewhere, &mut early, "cancelled", "one two ").await;
}

#[actix_web::test]
async fn a_relay_that_goes_silent_is_replaced() {
    let (World { api, product, .. }, other, link) = &linked().await;
    let (stream, call) = begin(api, product, "t").await;
    let mut reader = attach(&api.at(other), &stream.turn).await;
    link.silence();
    call.text("two");
    reader.until_text("two").await;
    call.done();
    ends(api, &mut reader, "complete", "one two").await;
}

#[actix_web::test]
async fn the_relay_takes_no_credential_of_a_client() {
    let World { api, node, .. } = &World::start().await;
    for caller in [api.clone(), api.token_for("ann").await, node.admin(), Api::new(&node.url, "")] {
        for (method, route) in [(Method::GET, "log"), (Method::POST, "cancel"), (Method::POST, "answer")] {
            caller.call(method, &format!("/internal/turn/{route}"), None).await.refused(401, "auth.unauthenticated");
        }
    }
}

#[actix_web::test]
async fn heartbeats_carry_silent_and_queued_turns_through_a_proxy_that_cuts_idle_connections() {
    let world = World::with("[turns]\nheartbeat = \"200ms\"").await;
    let other = world.second_node().await;
    let mut proxies = Vec::new();
    for node in [&world.node, &other] {
        let (proxy, url) = Proxy::before(&node.url).await;
        proxy.cut_when_idle_for(std::time::Duration::from_secs(2));
        proxies.push((Api::new(&url, &world.api.key), proxy));
    }
    let mut own = proxies[0].0.say("t", "go").await;
    let mut relayed = proxies[1].0.replay(&own.turn, 0).await;
    let mut queued = proxies[1].0.chat(json!({ "threadId": "t", "content": "next", "ifBusy": "queue" })).await;
    while queued.until("heartbeat").await["data"]["elapsedMs"].as_u64() < Some(2500) {}
    world.product.turn().await.text("At last").done();
    world.product.turn().await.text("At last").done();
    for stream in [&mut own, &mut relayed, &mut queued] {
        ends(&world.api, stream, "complete", "At last").await;
    }
}
