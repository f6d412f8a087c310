//! The database goes away, and turns only pause.

use serde_json::json;

use super::{
    RESUMABLE, SHORT_LEASE, attach, begin, ends, node_ids, on_insert, propose, proxied, step, until_count, until_ready,
};
use crate::support::{Api, Database, World, assert_has, eventually, postgres::Postgres};

async fn refuses_new_turns(api: &Api) {
    eventually("the node to notice", async || (api.get("/readyz").await.status == 503).then_some(())).await;
    let refusal = propose(api, "refused").await;
    assert!(refusal.headers.contains_key("retry-after"), "{refusal:?}");
    refusal.refused(503, "DATABASE_UNAVAILABLE");
    api.get("/healthz").await.expect(200);
}

#[actix_web::test]
async fn a_crash_that_outlasts_every_lease_costs_no_turn_and_no_node() {
    let mut server = Postgres::start().await;
    let settings = format!("{SHORT_LEASE}[turns]\nheartbeat = \"500ms\"");
    let (world, _proxy) = proxied(Database::at(server.url("postgres")).await, &settings).await;
    let other = world.second_node().await;
    let World { api, product, database, .. } = &world;
    let nodes = node_ids(database).await;
    let (mut stream, call) = begin(api, product, "t").await;
    let mut reader = attach(&api.at(&other), &stream.turn).await;

    server.stop("QUIT");
    // More than a turn holds, so the rest waits in the producer's connection.
    let flood = "x".repeat(1000);
    (0..1000).for_each(|_| _ = call.text(&flood));
    call.done();
    refuses_new_turns(api).await;
    while stream.until("heartbeat").await["data"]["elapsedMs"].as_u64() < Some(2500) {}
    assert_eq!(stream.text(), "one ");

    server.resume().await;
    for stream in [&mut stream, &mut reader] {
        ends(api, stream, "complete", &format!("one {}", flood.repeat(1000))).await;
    }
    until_ready(api).await;
    propose(api, "refused").await.expect(202);
    assert_eq!(node_ids(&Database::at(server.url("postgres")).await).await, nodes);
}

#[actix_web::test]
async fn connections_that_go_silent_are_replaced() {
    let (world, proxy) = proxied(Database::create().await, "").await;
    let (mut stream, call) = begin(&world.api, &world.product, "t").await;
    proxy.silence();
    call.text("two").done();
    ends(&world.api, &mut stream, "complete", "one two").await;
}

#[actix_web::test]
async fn a_full_disk_pauses_turns_until_there_is_room() {
    let World { api, product, database, .. } = &World::start().await;
    let (mut stream, call) = begin(api, product, "t").await;
    on_insert(database, "journal", "true", "RAISE disk_full").await;
    call.text("two").done();
    refuses_new_turns(api).await;
    assert_has(&api.receipt(&stream.turn).await, json!({ "status": "running", "finalText": "one " }));

    database.sql.batch_execute("DROP TRIGGER trap ON journal").await.unwrap();
    ends(api, &mut stream, "complete", "one two").await;
    assert_eq!(database.count("threads").await, 1);
}

/// A standby of `primary` that is not running yet.
async fn standby_of(primary: &Postgres) -> Postgres {
    let standby = Postgres::empty().await;
    let options = ["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-d"];
    standby.run("pg_basebackup", &[&options[..], &[&primary.url("postgres")]].concat());
    standby
}

async fn promote(standby: &Postgres) -> Database {
    let database = Database::at(standby.url("postgres")).await;
    database.sql.batch_execute("SELECT pg_promote()").await.unwrap();
    database
}

#[actix_web::test]
async fn with_a_synchronous_standby_no_line_is_shown_before_it_is_there_and_a_failover_loses_none() {
    let mut primary = Postgres::start().await;
    let (world, proxy) = proxied(Database::at(primary.url("postgres")).await, "[turns]\nheartbeat = \"500ms\"").await;
    let World { api, product, database, .. } = &world;
    let mut standby = standby_of(&primary).await;
    standby.resume().await;
    database.sql.batch_execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await.unwrap();
    database.sql.batch_execute("SELECT pg_reload_conf()").await.unwrap();
    until_count(database, "pg_stat_replication WHERE sync_state = 'sync'", 1).await;
    let (mut stream, call) = begin(api, product, "t").await;

    // The flush waits for the standby until turnd ends it. That leaves it committed on the primary alone.
    standby.stop("INT");
    call.text("two ");
    until_count(database, "journal WHERE position('two' IN frames) > 0", 1).await;
    until_count(database, "pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%turnd_append%'", 1).await;
    assert_has(&api.receipt(&stream.turn).await, json!({ "finalText": "one " }));
    standby.resume().await;
    stream.until_text("two ").await;

    // The address leads to the standby before that takes writes.
    primary.stop("QUIT");
    proxy.lead_to(&standby.url("postgres"));
    call.text("three").done();
    refuses_new_turns(api).await;
    promote(&standby).await;
    ends(api, &mut stream, "complete", "one two three").await;
}

#[actix_web::test]
async fn a_failover_that_lost_commits_fails_their_turns_and_frees_their_threads() {
    let mut primary = Postgres::start().await;
    let (world, proxy) = proxied(Database::at(primary.url("postgres")).await, RESUMABLE).await;
    let World { api, product, node, .. } = &world;
    let (mut settled, settled_call) = begin(api, product, "settled").await;
    let (mut running, running_call) = begin(api, product, "running").await;
    let mut standby = standby_of(&primary).await;

    settled_call.done();
    settled.finish().await;
    // As many lines as close a failed log, so that the new end has the number of a line that was read.
    for text in ["two ", "three ", "four "] {
        step(&running_call, text);
        running.until_text(text).await;
    }
    let (mut unknown, unknown_call) = begin(api, product, "unknown").await;
    primary.stop("QUIT");
    standby.resume().await;
    let database = promote(&standby).await;
    proxy.lead_to(&database.url);

    node.logs("has lost commits").await;
    for (stream, call) in [(&mut running, &running_call), (&mut unknown, &unknown_call)] {
        stream.breaks().await;
        call.closed().await;
    }
    for stream in [&settled, &running] {
        let lost = json!({ "status": "error", "error": { "code": "NODE_LOST" }, "finalText": "one " });
        assert_has(&api.settled(&stream.turn).await, lost);
    }
    api.get(&format!("/api/turns/{}", unknown.turn)).await.expect(404);
    assert_eq!((database.count("locks").await, product.calls("/turn").len()), (0, 3));
}
