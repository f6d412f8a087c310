//! A turn from request to receipt, on one node.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{World, api::Reply, assert_has};

fn keyed(content: &str) -> Value {
    json!({ "threadId": "t", "content": content, "turnId": "key-1" })
}

#[actix_web::test]
async fn a_turn_is_streamed_stored_and_replayed_as_one_log() {
    let World { api, product, database, .. } = &World::with("[prices.app]\ninput = 1.25\noutput = 10").await;
    let mut stream =
        api.chat(json!({ "threadId": "t", "message": " Hi\n", "metadata": { "a": 1 }, "effort": "low" })).await;
    let call = product.turn().await;
    let asked =
        json!({ "executionId": "acme:t:0", "turnId": stream.turn, "prompt": "Hi", "priorMessages": [], "attempt": 1 });
    assert_has(&call.body, asked);
    assert_has(&call.body, json!({ "metadata": { "a": 1 }, "body": { "effort": "low" } }));

    call.text("Hel");
    stream.until_text("Hel").await;
    call.text("lo").send(json!({ "type": "usage", "usage": { "promptTokens": 9, "completionTokens": 2 } })).done();
    assert_eq!(stream.finish().await, "complete");
    assert_eq!(
        stream.types(),
        ["turn", "session.run.started", "text", "text", "usage", "session.run.completed", "turn_status"]
    );

    // By the time of the last line, all is stored and the thread is free.
    assert_eq!(database.count("locks").await, 0);
    let messages = api.messages("t").await;
    let answer =
        json!({ "id": "assistant:acme:t:0", "parentId": messages[0]["id"], "content": "Hello", "status": "complete" });
    assert_has(
        &messages,
        json!([{ "role": "user", "content": "Hi", "parts": [{ "type": "text", "text": "Hi" }] }, answer]),
    );
    let usage = json!({ "inputTokens": 9, "outputTokens": 2, "costUsd": 0.00003125, "estimated": false });
    let receipt =
        json!({ "status": "complete", "finalText": "Hello", "usage": usage, "userMessageId": messages[0]["id"] });
    assert_has(&api.receipt(&stream.turn).await, receipt);
    assert_eq!(database.count("ledger WHERE cost_usd = 0.00003125 AND served").await, 1);

    for after in 0..stream.seq {
        let mut replay = api.replay(&stream.turn, after).await;
        replay.finish().await;
        assert_eq!(replay.log, stream.log[after as usize..]);
    }
    let beyond = api.get(&format!("/api/chat/replay/{}?fromSeq=99999999999", stream.turn)).await.expect(200);
    assert_eq!(Some(&beyond), stream.log.last());
}

#[actix_web::test]
async fn the_next_turn_gets_the_history() {
    let World { api, product, .. } = &World::start().await;
    product.echo();
    for content in ["one", "two"] {
        assert_eq!(api.say("t", content).await.finish().await, "complete");
    }
    let history = json!([{ "role": "user", "content": "one" }, { "role": "assistant", "content": "You said: one" }]);
    assert_has(
        &product.calls("/turn")[1],
        json!({ "executionId": "acme:t:1", "prompt": "two", "priorMessages": history }),
    );
}

#[actix_web::test]
async fn a_follower_is_sent_each_line_at_once_and_waits_out_a_silence() {
    let World { api, product, .. } = &World::with("[turns]\nheartbeat = \"50ms\"").await;
    let (mut live, call) = (api.say("t", "go").await, product.turn().await);
    let mut follower = api.replay(&live.turn, 0).await;
    // The next delta waits for the follower, so one that polled twice a second would need minutes.
    let in_step = async {
        for n in 0..300 {
            call.text(&format!("{n} "));
            follower.until_text(&format!("{n} ")).await;
        }
    };
    crate::support::within("the follower", in_step).await;
    while follower.until("heartbeat").await["data"]["tick"] != 3 {}
    call.done();
    assert_eq!((follower.finish().await, live.finish().await), ("complete".into(), "complete".into()));
    assert_eq!(follower.log, live.log);
}

#[actix_web::test]
async fn a_client_that_leaves_changes_nothing() {
    let World { api, product, .. } = &World::start().await;
    let mut stream = api.say("t", "go").await;
    let call = product.turn().await;
    call.text("0,1,2,");
    stream.until_text("2,").await;
    let turn = stream.turn.clone();
    drop(stream);

    assert_eq!(api.get("/api/chat/running?threadId=t").await.expect(200), json!({ "running": [turn] }));
    assert_has(&api.messages("t").await[1], json!({ "content": "0,1,2,", "status": "running" }));
    assert_has(&api.receipt(&turn).await, json!({ "status": "running", "finalText": "0,1,2," }));
    let mut replay = api.replay(&turn, 0).await;
    (3..20).for_each(|n| _ = call.text(&format!("{n},")));
    call.done();
    assert_eq!(replay.finish().await, "complete");
    assert_eq!(replay.text(), (0..20).map(|n| format!("{n},")).collect::<String>());
    assert_eq!(api.get("/api/chat/running?threadId=t").await.expect(200), json!({ "running": [] }));
}

#[actix_web::test]
async fn of_requests_that_race_for_a_thread_one_runs() {
    let World { api, database, .. } = &World::start().await;
    let api = api.with_header("prefer", "respond-async");
    let race = (0..20).map(|n| api.post("/api/chat", json!({ "threadId": "t", "content": format!("{n}") })));
    let (admitted, refused): (Vec<_>, Vec<_>) =
        futures_util::future::join_all(race).await.into_iter().partition(|it| it.status == 202);
    assert_eq!(admitted.len(), 1);
    refused.into_iter().for_each(|reply| drop(reply.refused(409, "chat_turn_in_flight")));
    assert_eq!(database.count("messages").await, 1);
}

#[actix_web::test]
async fn a_repeated_turn_id_streams_the_same_run_and_bills_once() {
    let World { api, product, database, .. } = &World::start().await;
    let (mut first, mut during) = tokio::join!(api.chat(keyed("go")), api.chat(keyed("go")));
    api.post("/api/chat", keyed("other")).await.refused(409, "TURN_ID_REUSED");
    let mut attached = keyed("go");
    attached["attachments"] = json!([{ "path": "report.pdf" }]);
    api.post("/api/chat", attached).await.refused(409, "TURN_ID_REUSED");
    product.turn().await.text("once").done();
    first.finish().await;
    during.finish().await;
    let mut after = api.chat(keyed("go")).await;
    after.finish().await;

    assert_eq!((&during.log, &after.log), (&first.log, &first.log));
    assert_eq!(product.calls("/turn").len(), 1);
    assert_eq!((database.count("messages").await, database.count("ledger").await), (2, 1));
}

#[actix_web::test]
async fn a_failed_turn_runs_again_only_while_it_is_the_last() {
    let World { api, product, database, .. } = &World::start().await;
    let fail = json!({ "type": "error", "data": { "message": "No.", "retryable": false } });
    let mut runs = Vec::new();
    for partial in ["Half", ""] {
        let mut run = api.chat(keyed("go")).await;
        let call = product.turn().await;
        assert_has(&call.body, json!({ "executionId": "acme:t:0", "priorMessages": [] }));
        call.text(partial).send(fail.clone());
        assert_eq!(run.finish().await, "error");
        runs.push(run.turn);
    }
    assert_ne!(runs[0], runs[1]);
    assert_eq!(database.count("ledger").await, 2);
    // The run that said nothing has not destroyed the earlier answer.
    assert_has(&api.messages("t").await, json!([{ "content": "go" }, { "content": "Half", "turnId": runs[0] }]));

    product.echo();
    api.say("t", "later").await.finish().await;
    let mut stale = api.chat(keyed("go")).await;
    assert_eq!((stale.finish().await.as_str(), &stale.turn), ("error", &runs[1]));
}

#[actix_web::test]
async fn a_second_run_replaces_the_answer_of_the_first() {
    let World { api, product, .. } = &World::start().await;
    let mut first = api.chat(keyed("go")).await;
    let call = product.turn().await;
    call.text("Half");
    first.until("text").await;
    api.cancel(&first.turn).await;

    product.echo();
    let mut second = api.chat(keyed("go")).await;
    assert_eq!(second.finish().await, "complete");
    let messages = api.messages("t").await;
    assert_has(&messages, json!([{ "content": "go" }, { "id": "assistant:acme:t:0", "content": "You said: go" }]));
    assert_eq!(api.receipt(&second.turn).await["userMessageId"], messages[0]["id"]);
}

#[actix_web::test]
async fn a_cancel_stops_the_producer_closes_its_tool_and_keeps_the_partial_answer() {
    let World { api, product, .. } = &World::start().await;
    let mut stream = api.say("t", "go").await;
    let call = product.turn().await;
    call.text("So far")
        .send(json!({ "type": "tool_call", "call": { "toolCallId": "c", "toolName": "ls", "args": {} } }));
    stream.until("tool_call").await;

    let receipt = api.cancel(&stream.turn).await;
    assert_has(
        &receipt,
        json!({ "status": "cancelled", "finalText": "So far", "error": null, "usage": { "estimated": true } }),
    );
    assert_eq!(api.cancel(&stream.turn).await, receipt);
    call.closed().await;
    assert_has(&product.next("/control").await.body, json!({ "type": "cancel", "executionId": "acme:t:0" }));
    assert_eq!(stream.finish().await, "cancelled");
    assert_has(stream.lines("tool_result").next().unwrap(), json!({ "toolCallId": "c", "outcome": { "ok": false } }));
    assert_has(
        &api.messages("t").await[1]["parts"][1],
        json!({ "state": { "status": "error", "metadata": { "terminalized": true } } }),
    );
}

#[actix_web::test]
async fn silence_brings_heartbeats_and_then_a_timeout_that_names_its_setting() {
    let World { api, product, .. } = &World::with("[turns]\nheartbeat = \"50ms\"\nidle_timeout = \"400ms\"").await;
    let mut stream = api.say("t", "go").await;
    let heartbeat = stream.until("heartbeat").await;
    assert!(heartbeat["seq"].is_null() && heartbeat["data"]["tick"].as_u64() >= Some(1));
    let call = product.turn().await;
    call.text("a");
    let error = stream.until("error").await;
    assert_eq!(error["data"]["code"], "PRODUCER_TIMEOUT");
    assert!(error["data"]["message"].as_str().unwrap().contains("turns.idle_timeout"));
    assert_eq!(stream.finish().await, "error");
    assert_eq!(stream.types()[3..], ["error", "session.run.failed", "turn_status"]);
    call.closed().await;
}

#[actix_web::test]
async fn a_background_turn_is_accepted_and_its_receipt_can_be_waited_for() {
    let World { api, product, .. } = &World::start().await;
    let body = json!({ "threadId": "t", "content": "go" });
    let accepted = api.with_header("prefer", "respond-async, wait=1").post("/api/chat", body).await.expect(202);
    let turn = accepted["turnId"].as_str().unwrap();
    assert_eq!(api.with_header("prefer", "wait=0").receipt(turn).await["status"], "running");
    let (receipt, ()) = tokio::join!(api.settled(turn), async { product.turn().await.text("done").done() });
    assert_has(&receipt, json!({ "status": "complete", "finalText": "done" }));
}

#[actix_web::test]
async fn a_stalled_reader_gets_all_of_a_long_turn_and_holds_nobody_back() {
    let World { api, product, .. } = &World::start().await;
    // Far more than the sockets and the feed hold.
    let token = |n| format!("{n:0>150} ");
    let mut stalled = api.say("t", "go").await;
    let mut eager = api.replay(&stalled.turn, 0).await;
    let call = product.turn().await;
    (0..100_000).for_each(|n| _ = call.text(&token(n)));
    call.done();

    assert_eq!(eager.finish().await, "complete");
    assert_eq!(stalled.finish().await, "complete");
    assert!(stalled.log == eager.log && stalled.text() == (0..100_000).map(token).collect::<String>());
}

#[actix_web::test]
async fn sse_carries_the_same_lines_with_their_seq_as_id() {
    let World { api, product, .. } = &World::start().await;
    product.echo();
    let mut stream = api.say("t", "a\nb").await;
    stream.finish().await;
    let sse = api.with_header("accept", "text/event-stream").with_header("last-event-id", "2");
    let reply = sse.get(&format!("/api/chat/replay/{}?fromSeq=0", stream.turn)).await;
    assert_eq!(reply.headers["content-type"], "text/event-stream");
    assert_eq!(
        reply.body,
        stream.log[2..].iter().map(|line| format!("id: {}\ndata: {line}\n\n", line["seq"])).collect::<String>()
    );
}

#[actix_web::test]
async fn a_bad_request_names_its_cause_and_stores_nothing() {
    let World { api, database, .. } = &World::with("[limits]\ntext_bytes = 100\nrequest_bytes = \"2 MiB\"").await;
    let image = |url: &str| json!({ "parts": [{ "type": "image", "url": url }] });
    let cases = [
        (json!({ "threadId": " " }), 400, "threadId"),
        (json!({ "threadId": "a\u{0}b" }), 400, "threadId"),
        (json!({ "content": 7 }), 400, "content"),
        (json!({ "content": " " }), 400, "needs content"),
        (json!({ "turnId": "a b" }), 400, "turnId"),
        (json!({ "ifBusy": "wait" }), 400, "ifBusy"),
        (json!({ "model": "nope" }), 400, "one of: default"),
        (json!({ "params": { "temprature": 1 } }), 400, "temprature"),
        (json!({ "params": { "temperature": 9 } }), 400, "temperature"),
        (json!({ "parts": [{ "type": "text", "text": "a" }] }), 400, "parts[0]"),
        (json!({ "parts": [{ "type": "file", "filename": "a", "path": "/etc/passwd" }] }), 400, "path"),
        (image("file:///etc/passwd"), 400, "parts[0]"),
        (image("http://127.0.0.1/"), 400, "parts[0]"),
        (json!({ "mentions": [{ "path": "a/../b", "name": "b" }] }), 400, "mentions[0].path"),
        (image(&format!("data:image/png;base64,{}", "A".repeat(1_000_000))), 413, "limits.inline_url_bytes"),
        (json!({ "content": "a".repeat(101) }), 413, "limits.text_bytes"),
        (json!({ "metadata": { "a": "a".repeat(70_000) } }), 413, "limits.metadata_bytes"),
    ];
    for (change, status, cause) in cases {
        let mut body = json!({ "threadId": "t", "content": "go" });
        body.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let error = api.post("/api/chat", body).await.expect(status);
        assert!(error["code"].is_string() && error["error"].as_str().unwrap().contains(cause), "{error}");
    }
    let nested = format!(r#"{{"threadId":"t","content":"go","x":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    for body in ["", "not json", "[]", &nested] {
        let response = api.request(Method::POST, "/api/chat").body(body.to_owned()).send().await.unwrap();
        Reply::read(response).await.refused(400, "INVALID_CHAT_TURN");
    }
    api.get("/api/chat").await.refused(405, "METHOD_NOT_ALLOWED");
    api.get("/api/nothing").await.refused(404, "NOT_FOUND");
    assert_eq!(database.count("threads").await, 0);
}

#[actix_web::test]
async fn a_request_as_javascript_or_an_editor_writes_it_is_taken() {
    let World { api, product, .. } = &World::start().await;
    product.echo();
    let body =
        "\u{feff}{\"threadId\":\" a/b ü%\",\"content\":\"nul \\u0000 cut \\ud83d\",\"turnId\":null,\"parts\":null}";
    assert_eq!(Reply::read(api.request(Method::POST, "/api/chat").body(body).send().await.unwrap()).await.status, 200);
    let said = "nul \0 cut \u{fffd}";
    assert_has(
        &api.messages("a%2Fb%20%C3%BC%25").await,
        json!([{ "content": said }, { "content": format!("You said: {said}") }]),
    );
}

#[actix_web::test]
async fn an_answer_over_a_limit_fails_alone_and_names_the_setting() {
    let World { api, product, .. } = &World::with("[limits]\nevent_bytes = 1000\nturn_bytes = 5000").await;
    for (size, setting) in [(2000, "limits.event_bytes"), (900, "limits.turn_bytes")] {
        let mut stream = api.say("t", "go").await;
        let call = product.turn().await;
        call.text("kept");
        (0..10).for_each(|_| _ = call.text(&"x".repeat(size)));
        assert_eq!(stream.finish().await, "error");
        let receipt = api.receipt(&stream.turn).await;
        assert!(receipt["error"]["message"].as_str().unwrap().contains(setting), "{receipt}");
        assert!(receipt["finalText"].as_str().unwrap().starts_with("kept"));
    }
}
