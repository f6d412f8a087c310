//! A node is killed, frozen or cut off.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{
    RESUMABLE, SHORT_LEASE, attach, begin, ends, node_ids, propose, proxied, resumed, step, until_count, until_ready,
};
use crate::support::{
    Database, Node, Product, World, assert_has, eventually,
    node::{ADMIN_KEY, turnd},
};

/// Kills a node during 20 turns that never pause, and starts it again.
async fn kill_during_twenty_turns(product: &Product, start: impl AsyncFn() -> Node) {
    product.always("/complete", json!({}));
    product.on("/turn", async |call| {
        for n in (0..).take_while(|_| !call.is_closed()) {
            call.text(&format!("{n} "));
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    });
    let mut node = start().await;
    let (api, mut streams) = (node.tenant("acme").await, Vec::new());
    for thread in 0..20 {
        streams.push(api.say(&format!("t{thread}"), "go").await);
    }
    for stream in &mut streams {
        stream.until("text").await;
    }
    node.kill();

    let node = start().await;
    let api = api.at(&node);
    for (thread, stream) in streams.iter_mut().enumerate() {
        stream.breaks().await;
        let mut replay = api.replay(&stream.turn, 0).await;
        assert_eq!(replay.finish().await, "error");
        assert_eq!(replay.log[..stream.log.len()], stream.log);
        let lost =
            json!({ "error": { "code": "NODE_LOST" }, "finalText": replay.text(), "usage": { "estimated": true } });
        assert_has(&api.receipt(&stream.turn).await, lost);
        assert_has(
            &api.messages(&format!("t{thread}")).await[1],
            json!({ "content": replay.text(), "status": "error" }),
        );
    }
    eventually("each turn_complete", async || (product.calls("/complete").len() == 20).then_some(())).await;
    propose(&api, "t0").await.expect(202);
}

fn announcing(product: &Product) -> String {
    product.config(&format!("{SHORT_LEASE}[hooks]\nturn_complete = \"{{product}}/complete\""))
}

#[actix_web::test]
async fn a_kill_loses_no_line_that_was_seen() {
    let (database, product) = (Database::create().await, Product::start());
    kill_during_twenty_turns(&product, async || Node::start(&database.url, &announcing(&product)).await).await;
    assert_eq!(database.count("ledger").await, 20);
}

#[actix_web::test]
async fn a_kill_loses_no_line_that_was_seen_with_the_embedded_database() {
    use std::os::unix::fs::PermissionsExt;
    let (dir, product) = (tempfile::tempdir().unwrap(), Product::start());
    // Under root, PostgreSQL runs as another user, who must get through.
    std::fs::set_permissions(&dir, std::fs::Permissions::from_mode(0o755)).unwrap();
    std::fs::write(dir.path().join("turnd.toml"), announcing(&product)).unwrap();
    let env = [("TURND_LISTEN", "127.0.0.1:0"), ("TURND_DATA_DIR", "data"), ("TURND_ADMIN_KEY", ADMIN_KEY)];
    kill_during_twenty_turns(&product, async || Node::spawn(turnd(dir.path()).envs(env)).await).await;
}

#[actix_web::test]
async fn a_resumable_turn_goes_on_after_a_dropped_connection_and_after_a_kill() {
    let mut world = World::with(&format!("{RESUMABLE}{SHORT_LEASE}")).await;
    let other = world.second_node().await;
    let World { api, product, node, database } = &mut world;
    let (stream, first) = begin(api, product, "t").await;
    let mut reader = attach(&api.at(&other), &stream.turn).await;

    drop(first);
    let second = product.turn().await;
    assert_has(&second.body, json!({ "executionId": "acme:t:0", "resume": { "cursor": "one " } }));
    step(&second, "two ");
    reader.until_text("two ").await;

    node.kill();
    step(&resumed(product, &second, "two ").await, "three").done();
    let receipt = ends(&api.at(&other), &mut reader, "complete", "one two three").await;
    assert_has(&receipt["modelFailover"], json!({ "usedFallback": false, "attempts": [{ "ok": true }] }));
    assert_eq!(database.count("ledger").await, 1);
}

#[actix_web::test]
async fn a_cancel_works_without_the_owner_and_frees_the_thread() {
    let mut world = World::with(&format!("{RESUMABLE}{SHORT_LEASE}")).await;
    let other = world.second_node().await;
    let World { api, product, node, .. } = &mut world;
    let (stream, _call) = begin(api, product, "t").await;
    node.kill();

    let api = api.at(&other);
    let cancel = api.post(&format!("/api/turns/{}/cancel", stream.turn), json!({})).await;
    assert!(matches!(cancel.status, 200 | 202), "{cancel:?}");
    assert_has(&api.settled(&stream.turn).await, json!({ "status": "cancelled", "finalText": "one " }));
    assert_has(&product.next("/control").await.body, json!({ "type": "cancel", "executionId": "acme:t:0" }));
    product.echo();
    assert_eq!(api.say("t", "next").await.finish().await, "complete");
    assert_eq!(product.calls("/turn").len(), 2);
}

#[actix_web::test]
async fn a_frozen_node_commits_nothing_more_and_rejoins_as_a_new_one() {
    let world = World::with(&format!("{RESUMABLE}{SHORT_LEASE}")).await;
    let other = world.second_node().await;
    let World { api, product, node, database } = &world;
    let frozen = node_ids(database).await[0];
    let (mut stream, old) = begin(api, product, "t").await;
    let mut reader = attach(&api.at(&other), &stream.turn).await;

    node.signal(Signal::SIGSTOP);
    let new = resumed(product, &old, "one ").await;
    step(&old, "stale ");
    step(&new, "two ");
    reader.until_text("two ").await;
    node.signal(Signal::SIGCONT);
    old.closed().await;
    // Its own reader follows the turn to its new owner.
    stream.until_text("two ").await;
    new.done();
    for stream in [&mut stream, &mut reader] {
        ends(api, stream, "complete", "one two ").await;
    }

    until_count(database, &format!("nodes WHERE id <> {frozen}"), 2).await;
    until_ready(api).await;
    product.echo();
    assert_eq!(api.say("t", "next").await.finish().await, "complete");
    assert!(database.tables_holding("stale").await.is_empty());
}

#[actix_web::test]
async fn readers_leave_an_owner_that_still_answers_but_has_lost_the_database() {
    let (world, proxy) = proxied(Database::create().await, &format!("{RESUMABLE}{SHORT_LEASE}")).await;
    let other = world.second_node().await;
    let World { api, product, database, .. } = &world;
    let (mut stream, old) = begin(api, product, "t").await;
    let mut reader = attach(&api.at(&other), &stream.turn).await;

    proxy.cut();
    step(&old, "stale ");
    step(&resumed(product, &old, "one ").await, "two").done();
    ends(&api.at(&other), &mut reader, "complete", "one two").await;

    proxy.lead_to(&database.url);
    old.closed().await;
    ends(&api.at(&other), &mut stream, "complete", "one two").await;
}

#[actix_web::test]
async fn a_turn_that_keeps_losing_its_owner_fails_and_frees_its_thread() {
    let mut world = World::with(&format!("{RESUMABLE}{SHORT_LEASE}max_adoptions = 1")).await;
    let mut second = world.second_node().await;
    let (stream, call) = begin(&world.api, &world.product, "t").await;
    world.node.kill();
    let _call = resumed(&world.product, &call, "one ").await;
    let third = world.second_node().await;
    second.kill();

    let api = world.api.at(&third);
    let receipt = api.settled(&stream.turn).await;
    assert_has(&receipt, json!({ "status": "error", "error": { "code": "NODE_LOST" }, "finalText": "one " }));
    assert!(receipt["error"]["message"].as_str().unwrap().contains("node.max_adoptions"), "{receipt}");
    propose(&api, "t").await.expect(202);
}
