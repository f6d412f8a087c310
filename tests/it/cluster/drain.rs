//! Deploys: SIGTERM, a rolling restart, and two releases on one database.

use std::{cell::RefCell, time::Duration};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;

use super::{RESUMABLE, attach, begin, ends, propose, resumed, step};
use crate::support::{Api, Node, World, assert_has, eventually, node::turnd};

/// A second model, whose producer cannot be resumed.
const PLAIN: &str =
    "[producers.plain]\nkind = \"http\"\nurl = \"{product}/plain\"\n[models.plain]\nchain = [\"plain\"]\n";

#[actix_web::test]
async fn a_drain_hands_resumable_turns_over_and_lets_the_others_finish() {
    let mut world = World::with(&format!("{RESUMABLE}{PLAIN}")).await;
    let other = world.second_node().await;
    let World { api, product, node, database } = &mut world;
    let elsewhere = api.at(&other);
    let (mut moving, old) = begin(api, product, "t").await;
    let mut reader = attach(&elsewhere, &moving.turn).await;
    let mut staying = api.chat(json!({ "threadId": "u", "content": "go", "model": "plain" })).await;
    let plain = product.next("/plain").await;

    node.signal(Signal::SIGTERM);
    let new = resumed(product, &old, "one ").await;
    old.closed().await;
    api.get("/readyz").await.refused(503, "DRAINING");
    let refusal = propose(api, "v").await;
    assert!(refusal.headers.contains_key("retry-after"));
    refusal.refused(503, "DRAINING");
    step(&new, "two ");
    moving.until_text("two ").await;

    plain.text("whole").done();
    ends(&elsewhere, &mut staying, "complete", "whole").await;
    moving.breaks().await;
    assert!(node.exited().await.success());
    assert_eq!((database.count("nodes").await, database.count("locks WHERE adoptions = 0").await), (1, 1));
    new.done();
    ends(&elsewhere, &mut reader, "complete", "one two ").await;
    assert!(product.calls("/control").is_empty(), "a hand-over is no cancel");
}

#[actix_web::test]
async fn past_the_grace_period_only_turns_that_cannot_be_resumed_fail() {
    let mut world = World::with(&format!("{RESUMABLE}{PLAIN}[node]\ndrain = \"300ms\"")).await;
    let other = world.second_node().await;
    let World { api, product, node, database } = &mut world;
    let thinking = api.say("t", "go").await;
    let _silent = product.turn().await;
    let mut cut_off = api.chat(json!({ "threadId": "u", "content": "go", "model": "plain" })).await;
    let plain = product.next("/plain").await;
    plain.text("half");
    cut_off.until_text("half").await;

    node.signal(Signal::SIGTERM);
    let receipt = ends(&api.at(&other), &mut cut_off, "error", "half").await;
    assert_eq!(receipt["error"]["code"], "NODE_LOST");
    assert!(receipt["error"]["message"].as_str().unwrap().contains("node.drain"), "{receipt}");
    product.turn().await.text("whole").done();
    assert_has(&api.at(&other).settled(&thinking.turn).await, json!({ "status": "complete", "finalText": "whole" }));
    assert_eq!(database.count("locks").await, 0);
}

#[actix_web::test]
async fn a_rolling_restart_under_load_fails_no_turn() {
    let World { api, product, node, database } = World::with(&format!("{RESUMABLE}{PLAIN}")).await;
    for path in ["/turn", "/plain"] {
        product.on(path, async |call| {
            let next = call.body["resume"]["cursor"].as_str().map_or(0, |cursor| cursor.parse::<u8>().unwrap() + 1);
            for n in next..10 {
                step(&call, &n.to_string());
                tokio::time::sleep(Duration::from_millis(30)).await;
            }
            call.done();
        });
    }
    let config = node.config.clone();
    let mut nodes = [node, Node::start(&database.url, &config).await, Node::start(&database.url, &config).await];
    // What a load balancer knows. Clients stop when it is empty.
    let urls = RefCell::new(nodes.iter().map(|node| node.url.clone()).collect::<Vec<_>>());

    let client = async |n: usize| {
        let mut turns = Vec::new();
        while let Some(url) = { fastrand::choice(urls.borrow().clone()) } {
            let model = ["default", "plain"][n % 2];
            let body = json!({ "threadId": format!("t{n}-{}", turns.len()), "content": "go", "model": model });
            let request = Api::new(&url, &api.key).request(Method::POST, "/api/chat").json(&body);
            if let Ok(response) = request.send().await.and_then(|response| response.error_for_status()) {
                turns.push(response.headers()["x-turn-id"].to_str().unwrap().to_owned());
                drop(response.bytes().await);
            }
        }
        turns
    };
    let deploy = async {
        for (at, node) in nodes.iter_mut().enumerate() {
            let port = node.url.rsplit(':').next().unwrap();
            let running = format!("locks JOIN nodes ON id = node WHERE address LIKE '%:{port}'");
            eventually("turns on the node", async || (database.count(&running).await > 2).then_some(())).await;
            node.signal(Signal::SIGTERM);
            assert!(node.exited().await.success());
            *node = Node::start(&database.url, &config).await;
            urls.borrow_mut()[at] = node.url.clone();
        }
        urls.borrow_mut().clear();
    };
    let (turns, ()) = tokio::join!(join_all((0..16).map(client)), deploy);

    for turn in turns.concat() {
        assert_has(&api.at(&nodes[0]).settled(&turn).await, json!({ "status": "complete", "finalText": "0123456789" }));
    }
    assert_eq!(database.count("turns WHERE status <> 'complete'").await, 0);
    assert!(product.calls("/turn").iter().any(|call| call["resume"].is_object()), "no turn was handed over");
}

#[actix_web::test]
async fn a_release_runs_beside_a_later_one_until_a_migration_forbids_it() {
    let mut world = World::with(RESUMABLE).await;
    let (stream, old) = begin(&world.api, &world.product, "t").await;
    // What a later release may do: add to the schema, and add keys to what it stores of a running turn.
    let later = "INSERT INTO turnd_migrations SELECT max(version) + 1, 'later', max(applied_on), '1' FROM turnd_migrations;
                 ALTER TABLE locks ADD later text; ALTER TABLE nodes ADD later text; ALTER TABLE turns ADD later text;
                 ALTER TABLE journal ADD later text; ALTER TABLE segments ADD later text; ALTER TABLE messages ADD later text;
                 UPDATE locks SET request = '{\"later\":1,' || substr(request, 2)";
    world.database.sql.batch_execute(later).await.unwrap();

    let other = world.second_node().await;
    let api = world.api.at(&other);
    let mut reader = attach(&api, &stream.turn).await;
    world.node.signal(Signal::SIGTERM);
    step(&resumed(&world.product, &old, "one ").await, "two").done();
    ends(&api, &mut reader, "complete", "one two").await;
    assert!(world.node.exited().await.success());

    let breaking = "UPDATE cluster SET oldest_schema = (SELECT max(version) FROM turnd_migrations)";
    world.database.sql.batch_execute(breaking).await.unwrap();
    let dir = tempfile::tempdir().unwrap();
    let env = [("TURND_DATABASE_URL", &*world.database.url), ("TURND_LISTEN", "127.0.0.1:0")];
    let refused = turnd(dir.path()).envs(env).output().unwrap();
    assert!(!refused.status.success());
    assert!(String::from_utf8_lossy(&refused.stderr).contains("a later release has changed the database"));
}
