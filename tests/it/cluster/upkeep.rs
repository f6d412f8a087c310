//! What keeps a node and its database within bounds.

use serde_json::json;

use super::{begin, ends, propose, until_count};
use crate::support::{Database, Node, World, assert_has, eventually};

#[actix_web::test]
async fn a_full_node_refuses_new_turns_and_serves_those_that_it_has() {
    let World { api, product, database, .. } = &World::with("[node]\nmax_turns = 2").await;
    let mut turns = [begin(api, product, "a").await, begin(api, product, "b").await];
    let refusal = propose(api, "c").await;
    assert!(refusal.headers.contains_key("retry-after"), "{refusal:?}");
    assert!(refusal.refused(503, "OVERLOADED").contains("node.max_turns"));
    assert_eq!(database.count("threads").await, 2);
    api.get("/readyz").await.expect(200);

    for (stream, call) in &mut turns {
        call.text("two").done();
        ends(api, stream, "complete", "one two").await;
    }
    propose(api, "c").await.expect(202);
}

#[actix_web::test]
async fn an_expired_log_is_deleted_and_its_replay_says_so() {
    let World { api, product, database, .. } = &World::with("[turns]\nreplay_for = \"1s\"").await;
    // Older than the other, and with a segment, but still running.
    let (mut running, call) = begin(api, product, "running").await;
    let long = "x".repeat(100_000);
    call.text(&long);
    running.until_text(&long).await;
    product.echo();
    let request = json!({ "threadId": "t", "content": "Hi", "turnId": "key" });
    let mut old = api.chat(request.clone()).await;
    old.finish().await;
    // More segments than one batch takes.
    let pad =
        format!("INSERT INTO segments SELECT 'acme', '{}', n, n - 1, '' FROM generate_series(100, 2600) n", old.turn);
    database.sql.batch_execute(&pad).await.unwrap();

    until_count(database, &format!("segments WHERE turn_id = '{}'", old.turn), 0).await;
    api.get(&format!("/api/chat/replay/{}", old.turn)).await.refused(410, "REPLAY_EXPIRED");
    api.post("/api/chat", request).await.refused(410, "REPLAY_EXPIRED");
    assert_has(&api.receipt(&old.turn).await, json!({ "status": "complete", "finalText": "You said: Hi" }));
    assert_has(&api.messages("t").await[1], json!({ "content": "You said: Hi" }));
    api.replay(&running.turn, 0).await.until_text(&long).await;
}

#[actix_web::test]
async fn a_flush_that_was_planned_for_empty_tables_does_not_scan_them_once_they_are_full() {
    let World { api, product, database, .. } = &World::with("").await;
    product.echo();
    let empty = "ALTER TABLE locks SET (autovacuum_enabled = off); ALTER TABLE threads SET (autovacuum_enabled = off);
                 ANALYZE locks, threads";
    database.sql.batch_execute(empty).await.unwrap();
    let turn = async || api.chat(json!({ "threadId": "t", "content": "Hi" })).await.finish().await;
    turn().await;
    let crowd = "INSERT INTO threads (tenant, id, next_index) SELECT 'acme', n, 1 FROM generate_series(1, 1000) n;
                 INSERT INTO locks (tenant, thread_id, turn_id, node, turn_index, has_history, request, flush)
                 SELECT 'acme', n, gen_random_uuid(), 0, 0, false, '', 0 FROM generate_series(1, 1000) n";
    database.sql.batch_execute(crowd).await.unwrap();
    turn().await;

    // A backend reports its counts when it ends.
    let end = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
               WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    database.sql.batch_execute(end).await.unwrap();
    until_count(database, "pg_stat_user_tables WHERE relname = 'turns' AND n_tup_ins = 2", 1).await;
    let scanned = "pg_stat_user_indexes WHERE relname IN ('locks', 'threads') AND idx_tup_read >= 1000";
    assert_eq!(database.count(scanned).await, 0);
}

#[actix_web::test]
async fn a_tenant_that_came_after_the_last_analyze_finds_its_rows_by_their_keys() {
    let World { database, .. } = &World::start().await;
    let fill =
        "INSERT INTO threads (tenant, id, next_index) SELECT 'old', md5(n::text), 1 FROM generate_series(1, 30000) n;
                INSERT INTO turns (tenant, id, thread_id, status, last_seq, receipt)
                SELECT 'old', gen_random_uuid(), n, 'complete', 1, '' FROM generate_series(1, 30000) n;
                ANALYZE";
    database.sql.batch_execute(fill).await.unwrap();
    for (table, key) in [("threads", "id = 't' AND NOT deleted"), ("turns", &format!("id = '{}'", uuid::Uuid::nil()))] {
        let plan =
            database.sql.query(&format!("EXPLAIN SELECT * FROM {table} WHERE tenant = 'new' AND {key}"), &[]).await;
        let scan: String = plan.unwrap()[0].get(0);
        assert!(scan.contains(&format!("{table}_pkey")), "{scan}");
    }
}

#[actix_web::test]
async fn a_role_without_privileges_migrates_and_compiles_no_statements() {
    let database = Database::create().await;
    let role = format!("plain_{}", fastrand::u64(..));
    database
        .sql
        .batch_execute(&format!("CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role}"))
        .await
        .unwrap();
    let mut url = url::Url::parse(&database.url).unwrap();
    url.set_username(&role).unwrap();
    let _node = Node::start(url.as_str(), "").await;

    let jit = Database::at(url.into()).await.sql.query_one("SHOW jit", &[]).await.unwrap();
    assert_eq!(jit.get::<_, &str>(0), "off");
}

#[actix_web::test]
async fn an_idle_turn_pins_nothing_in_the_journal() {
    let World { api, product, database, .. } = &World::start().await;
    let (mut stream, call) = begin(api, product, "t").await;
    let is_empty = async || (database.count("journal WHERE frames <> ''").await == 0).then_some(());
    eventually("the journal to be trimmed", is_empty).await;
    call.done();
    ends(api, &mut stream, "complete", "one ").await;
}
