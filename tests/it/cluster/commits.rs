//! The traps of a commit that many turns share.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::{SHORT_LEASE, attach, begin, ends, on_insert, propose, proxied, until_count};
use crate::support::{Database, Node, World, assert_has, proxy::Proxy};

/// Long enough for requests that are sent together to meet in one batch.
const GATHERING: Duration = Duration::from_millis(100);
const UNTIL_SOMEONE_WAITS: &str = "
    WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))
    LOOP PERFORM pg_sleep(0.005); END LOOP";
const HOLDS_TWO: &str = "position('two' IN NEW.frames) > 0";
const SLEEPERS: &str = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";

#[actix_web::test]
async fn a_fence_waits_for_a_flush_in_flight() {
    let mut world = World::with(SHORT_LEASE).await;
    let other = world.second_node().await;
    let World { api, product, node, database } = &mut world;
    on_insert(database, "journal", HOLDS_TWO, UNTIL_SOMEONE_WAITS).await;
    let (stream, call) = begin(api, product, "t").await;
    let mut reader = attach(&api.at(&other), &stream.turn).await;

    call.text("two");
    until_count(database, SLEEPERS, 1).await;
    node.kill();
    ends(&api.at(&other), &mut reader, "error", "one two").await;
}

#[actix_web::test]
async fn a_fence_stops_a_flush_that_arrives_later() {
    let (world, proxy) = proxied(Database::create().await, "").await;
    let World { api, product, database, .. } = &world;
    let (mut stream, call) = begin(api, product, "t").await;
    let caught = proxy.catch("two");
    call.text("two");
    let mut flush = caught.await;

    database.sql.batch_execute("UPDATE nodes SET fenced = true").await.unwrap();
    assert!(flush.deliver().await.contains("was declared dead"));
    ends(api, &mut stream, "error", "one ").await;
}

#[actix_web::test]
async fn the_backends_of_a_dead_node_are_ended_if_they_block_its_burial() {
    let mut world = World::with(SHORT_LEASE).await;
    let dead = super::node_ids(&world.database).await[0];
    let other = world.second_node().await;
    let World { api, product, node, database } = &mut world;
    on_insert(database, "journal", HOLDS_TWO, "PERFORM pg_sleep(600)").await;
    let (stream, call) = begin(api, product, "t").await;
    let mut reader = attach(&api.at(&other), &stream.turn).await;

    call.text("two");
    until_count(database, SLEEPERS, 1).await;
    node.kill();
    // A renewal whose connection went silent before it could commit.
    let renewal = Database::at(database.url.clone()).await.sql;
    renewal.batch_execute(&format!("BEGIN; UPDATE nodes SET expires_at = now() WHERE id = {dead}")).await.unwrap();

    ends(&api.at(&other), &mut reader, "error", "one ").await;
    assert_eq!(database.count(SLEEPERS).await, 0);
    assert!(renewal.batch_execute("COMMIT").await.is_err());
}

#[actix_web::test]
async fn a_commit_whose_answer_is_lost_takes_effect_once() {
    let (world, proxy) = proxied(Database::create().await, "").await;
    let World { api, product, database, .. } = &world;
    let lose_answer = |text| {
        let caught = proxy.catch(text);
        async { drop(caught.await.deliver().await) }
    };

    let ((), mut stream) = tokio::join!(lose_answer("a question"), api.say("t", "a question"));
    let call = product.turn().await;
    let lost = lose_answer("an answer");
    call.text("an answer");
    lost.await;
    stream.until_text("an answer").await;
    let lost = lose_answer("turn_status");
    call.done();
    lost.await;

    ends(api, &mut stream, "complete", "an answer").await;
    assert_eq!(product.calls("/turn").len(), 1);
    for (table, rows) in [("messages", 2), ("turns", 1), ("ledger", 1), ("locks", 0)] {
        assert_eq!(database.count(table).await, rows, "{table}");
    }
}

#[actix_web::test]
async fn a_stray_copy_of_a_flush_that_was_trimmed_does_nothing() {
    let (world, proxy) = proxied(Database::create().await, "").await;
    let World { api, product, database, .. } = &world;
    product.echo();
    let caught = proxy.catch("a question");
    let hold = async {
        let mut stray = caught.await;
        stray.hang_up();
        stray
    };
    let (mut stray, mut stream) = tokio::join!(hold, api.say("t", "a question"));
    ends(api, &mut stream, "complete", "You said: a question").await;
    until_count(database, "journal", 1).await;

    assert!(stray.deliver().await.contains("SELECT 0"));
    for (table, rows) in [("messages", 2), ("locks", 0), ("journal", 1)] {
        assert_eq!(database.count(table).await, rows, "{table}");
    }
}

#[actix_web::test]
async fn one_thread_many_times_in_a_batch_admits_one_turn_and_harms_no_other() {
    let (world, proxy) = proxied(Database::create().await, "").await;
    proxy.delay(GATHERING);
    let threads = ["a", "same", "same", "b", "same", "same", "c", "same"];
    let replies = join_all(threads.map(|thread| propose(&world.api, thread))).await;
    let mut statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
    statuses.sort();
    assert_eq!(statuses, [202, 202, 202, 202, 409, 409, 409, 409]);
    assert_eq!(world.database.count("messages").await, 4);
}

#[actix_web::test]
async fn two_nodes_lock_threads_in_one_order() {
    let (world, proxy) = proxied(Database::create().await, "").await;
    let World { api, node, database, .. } = &world;
    let (other_proxy, url) = Proxy::before(&database.url).await;
    let other = Node::start(&url, &node.config).await;
    database.sql.batch_execute("CREATE TABLE locked (at serial, flush xid8, thread text)").await.unwrap();
    let record = "INSERT INTO locked (flush, thread) VALUES (pg_current_xact_id(), NEW.id)";
    on_insert(database, "threads", "true", record).await;
    [&proxy, &other_proxy].iter().for_each(|proxy| proxy.delay(GATHERING));

    let threads: Vec<_> = (10..30).map(|n| format!("t{n}")).collect();
    let elsewhere = api.at(&other);
    let (up, down) = tokio::join!(
        join_all(threads.iter().map(|thread| propose(api, thread))),
        join_all(threads.iter().rev().map(|thread| propose(&elsewhere, thread))),
    );
    for (here, there) in up.iter().zip(down.iter().rev()) {
        assert!(matches!((here.status, there.status), (202, 409) | (409, 202)), "{here:?} {there:?}");
    }
    let pairs = "locked a JOIN locked b ON a.flush = b.flush AND a.at < b.at";
    assert!(database.count(pairs).await > 0);
    assert_eq!(database.count(&format!("{pairs} AND a.thread > b.thread")).await, 0);
}

#[actix_web::test]
async fn a_value_that_is_refused_fails_its_own_turn_only() {
    let (world, proxy) = proxied(Database::create().await, "").await;
    let World { api, product, database, .. } = &world;
    on_insert(database, "messages", "NEW.body LIKE '%poison%'", "RAISE check_violation").await;
    let mut turns = Vec::new();
    for thread in 0..7 {
        turns.push(begin(api, product, &format!("t{thread}")).await);
    }
    proxy.delay(GATHERING);
    for (n, (_, call)) in turns.iter().enumerate() {
        call.text(if n == 3 { "poison" } else { "two" }).done();
    }
    api.post("/api/chat", json!({ "threadId": "new", "content": "poison" })).await.refused(500, "INTERNAL");
    proxy.delay(Duration::ZERO);

    let (mut refused, _) = turns.remove(3);
    for (stream, _) in &mut turns {
        ends(api, stream, "complete", "one two").await;
    }
    assert_eq!(refused.finish().await, "error");
    assert_eq!(api.receipt(&refused.turn).await["error"]["code"], "STORAGE_REFUSED");
    assert_eq!((database.count("locks").await, database.count("ledger").await), (0, 7));
}

#[actix_web::test]
async fn an_admission_that_waited_for_the_thread_sees_the_last_answer() {
    let world = World::start().await;
    let other = world.second_node().await;
    let World { api, product, database, .. } = &world;
    let (_stream, call) = begin(api, product, "t").await;
    let until_settled = "WHILE NOT EXISTS (SELECT FROM turns) LOOP PERFORM pg_sleep(0.005); END LOOP";
    on_insert(database, "threads", "true", until_settled).await;
    let settle = async {
        until_count(database, SLEEPERS, 1).await;
        call.done();
    };

    let api = api.at(&other);
    tokio::join!(propose(&api, "t"), settle).0.expect(202);
    assert_has(&product.turn().await.body["priorMessages"], json!([{ "content": "go" }, { "content": "one " }]));
}

#[actix_web::test]
async fn rows_that_another_transaction_holds_stall_no_other_stream() {
    let World { api, product, node, database } = &World::start().await;
    let mut held = Vec::new();
    for thread in ["held-1", "held-2", "held-3"] {
        held.push(begin(api, product, thread).await);
    }
    database.sql.batch_execute("BEGIN; SELECT FROM locks FOR UPDATE").await.unwrap();
    held.iter().for_each(|(_, call)| call.done());
    node.logs("the database refused a turn's write").await;

    let (mut free, call) = begin(api, product, "free").await;
    call.text("two").done();
    ends(api, &mut free, "complete", "one two").await;
    assert_eq!(database.count("turns").await, 1);

    database.sql.batch_execute("COMMIT").await.unwrap();
    for (stream, _) in &mut held {
        ends(api, stream, "complete", "one ").await;
    }
}

#[actix_web::test]
async fn a_distant_database_makes_lines_longer_and_does_not_hold_the_producer_back() {
    const DELTAS: usize = 500;
    let (world, proxy) = proxied(Database::create().await, "").await;
    proxy.delay(Duration::from_millis(100));
    let mut stream = world.api.say("t", "go").await;
    let (call, mut pace) = (world.product.turn().await, tokio::time::interval(Duration::from_millis(4)));
    for _ in 0..DELTAS {
        pace.tick().await;
        call.text(".");
    }
    call.done();
    ends(&world.api, &mut stream, "complete", &".".repeat(DELTAS)).await;
    // Each line costs one round trip, of which the producer's two seconds hold twenty.
    assert!(stream.lines("text").count() < DELTAS / 10, "{:#?}", stream.log);
}
