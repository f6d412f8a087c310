//! A message for a busy thread, and a second tab.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, World, api::Stream, assert_has, product::Call};

fn message(if_busy: &str, content: &str) -> Value {
    json!({ "threadId": "t", "content": content, "ifBusy": if_busy, "turnId": content })
}

fn pass(gate: Call) {
    gate.reply(200, json!({ "proceed": true }));
}

async fn contents(api: &Api) -> Vec<Value> {
    api.messages("t").await.as_array().unwrap().iter().map(|message| message["content"].clone()).collect()
}

#[actix_web::test]
async fn queued_turns_run_in_order_and_can_be_listed_repeated_and_withdrawn() {
    let world = World::with("[limits]\nqueued_turns = 3\n[turns]\nheartbeat = \"100ms\"").await;
    let World { api, product, database, .. } = &world;
    let other_node = world.second_node().await;
    let far = api.at(&other_node);
    let mut first = api.chat(message("queue", "one")).await;
    let call = product.turn().await;

    let mut second = far.chat(message("queue", "two")).await;
    assert_has(
        &first.until("queue_update").await["data"],
        json!({ "queued": [{ "turnId": second.turn, "content": "two" }] }),
    );
    let mut dropped = api.chat(message("queue", "never")).await;
    let mut third = api.chat(message("queue", "three")).await;
    assert!(
        api.post("/api/chat", message("queue", "four"))
            .await
            .refused(429, "QUEUE_FULL")
            .contains("limits.queued_turns")
    );
    api.post("/api/chat", message("reject", "four")).await.refused(409, "chat_turn_in_flight");
    assert_eq!(api.chat(message("queue", "two")).await.turn, second.turn);

    second.until("turn").await;
    second.until("heartbeat").await;
    assert_has(&api.receipt(&second.turn).await, json!({ "status": "queued", "executionId": null }));
    assert_has(&api.cancel(&dropped.turn).await, json!({ "status": "cancelled" }));
    assert_eq!(dropped.finish().await, "cancelled");
    let queue = json!({ "running": first.turn, "queued": [{ "content": "two" }, { "content": "three" }] });
    assert_has(&api.get("/api/threads/t/queue").await.expect(200), queue);

    product.echo();
    call.text("first").done();
    assert_eq!([second.finish().await, third.finish().await], ["complete"; 2]);
    assert_eq!(contents(api).await, ["one", "first", "two", "You said: two", "three", "You said: three"]);
    assert_eq!(product.calls("/turn")[2]["priorMessages"].as_array().unwrap().len(), 4);
    assert_eq!((database.count("turns").await, database.count("ledger").await), (4, 4));
}

#[actix_web::test]
async fn a_queue_outlives_the_node_that_held_its_thread() {
    let mut world = World::with("[node]\nlease = \"2s\"").await;
    let survivor = world.second_node().await;
    let (near, far) = (world.api.clone(), world.api.at(&survivor));
    let _running = (near.say("t", "one").await, world.product.turn().await);
    let queued = near.chat(message("queue", "two")).await.turn;
    world.product.echo();
    world.node.kill();
    assert_has(&far.settled(&queued).await, json!({ "status": "complete", "finalText": "You said: two" }));
}

#[actix_web::test]
async fn an_interrupt_cancels_the_running_turn_and_goes_first() {
    let World { api, product, .. } = &World::start().await;
    let mut first = api.say("t", "one").await;
    let call = product.turn().await;
    call.text("Half");
    first.until("text").await;
    product.echo();
    let mut patient = api.chat(message("queue", "later")).await;
    let mut urgent = api.chat(message("interrupt", "now")).await;
    assert_eq!(
        [first.finish().await, urgent.finish().await, patient.finish().await],
        ["cancelled", "complete", "complete"]
    );
    assert_eq!(contents(api).await, ["one", "Half", "now", "You said: now", "later", "You said: later"]);
}

#[actix_web::test]
async fn steering_reaches_the_producer_once_from_any_node_and_stays_in_the_answer() {
    let world = World::start().await;
    let World { api, product, .. } = &world;
    let other_node = world.second_node().await;
    product.always("/control", json!({}));
    let mut first = api.say("t", "go").await;
    let call = product.turn().await;
    call.text("Red");
    first.until("text").await;

    let mut steering = api.at(&other_node).chat(message("steer", "blue")).await;
    assert_eq!(steering.turn, first.turn);
    call.text(", no, blue").done();
    assert_eq!(steering.finish().await, "complete");
    assert_eq!(api.chat(message("steer", "blue")).await.turn, first.turn);
    assert_has(
        &json!(product.calls("/control")),
        json!([{ "type": "steer", "prompt": "blue", "executionId": "acme:t:0" }]),
    );
    let parts = json!([{ "text": "Red" }, { "type": "steer", "text": "blue" }, { "text": ", no, blue" }]);
    assert_has(&api.messages("t").await, json!([{ "content": "go" }, { "parts": parts }]));
}

#[actix_web::test]
async fn steering_passes_the_gate_and_is_queued_if_the_producer_does_not_take_it() {
    let World { api, product, .. } = &World::with("[hooks]\ncontext_gate = \"{product}/gate\"").await;
    product.on("/gate", async |call| {
        let proceed = call.body["data"]["prompt"] != "rude";
        call.reply(200, json!({ "proceed": proceed, "response": { "status": 422, "body": "No." } }));
    });
    product.on("/control", async |call| call.reply(409, json!({})));
    let first = api.say("t", "go").await;
    let call = product.turn().await;
    assert_eq!(api.post("/api/chat", message("steer", "rude")).await.expect(422), "No.");

    let mut later = api.chat(message("steer", "blue")).await;
    assert_ne!(later.turn, first.turn);
    product.echo();
    call.done();
    later.finish().await;
    assert_eq!(later.text(), "You said: blue");
}

#[actix_web::test]
async fn a_steering_message_that_is_declined_and_then_taken_does_not_block_the_queue() {
    let World { api, product, .. } = &World::with("[hooks]\ncontext_gate = \"{product}/gate\"").await;
    let (mut first, ()) = tokio::join!(api.say("t", "go"), async { pass(product.next("/gate").await) });
    let call = product.turn().await;
    let send = || {
        let api = api.clone();
        actix_web::rt::spawn(async move { api.chat(message("steer", "blue")).await })
    };
    let (early, early_gate) = (send(), product.next("/gate").await);
    let (late, late_gate) = (send(), product.next("/gate").await);
    pass(early_gate);
    product.next("/control").await.reply(409, json!({}));
    let mut declined = early.await.unwrap();
    pass(late_gate);
    product.next("/control").await.reply(200, json!({}));
    assert_eq!(late.await.unwrap().turn, first.turn);

    assert_eq!(declined.finish().await, "cancelled");
    call.text("Blue").done();
    first.finish().await;
    assert_has(&api.get("/api/threads/t/queue").await.expect(200), json!({ "running": null, "queued": [] }));
}

#[actix_web::test]
async fn a_second_tab_sees_every_turn_of_any_node_until_the_thread_is_deleted() {
    let world = World::start().await;
    let World { api, product, .. } = &world;
    let other_node = world.second_node().await;
    product.echo();
    api.say("t", "before").await.finish().await;
    let response = api.at(&other_node).request(Method::GET, "/api/threads/t/stream").send().await.unwrap();
    let mut tab = Stream::open(response, 0).await;

    let mut logs = Vec::new();
    for (n, caller) in [api, &api.at(&other_node), api, api].into_iter().enumerate() {
        let mut turn = caller.say("t", &n.to_string()).await;
        turn.finish().await;
        logs.extend(turn.log);
    }
    for _ in 0..4 {
        tab.until("turn_status").await;
        tab.seq = 0;
    }
    assert_eq!(tab.log, logs);
    api.call(Method::DELETE, "/api/threads/t", None).await.expect(200);
    assert_eq!(tab.try_next().await.unwrap(), None);
}
