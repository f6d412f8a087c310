//! The seams as traits: turnd as a library, mounted in a product's own app.

#[path = "../../examples/embed.rs"]
mod embed;

use std::{
    future::pending,
    net::TcpListener,
    sync::{Arc, mpsc},
    time::Duration,
};

use actix_web::{App, HttpServer, dev::ServerHandle};
use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};
use turnd::{
    Builder, Config, Turnd, async_trait,
    model::{Delta, Event, Prompt, Receipt, Reply, Scope, TurnId, TurnInfo, TurnInput, TurnRequest},
    producer::{Call, Output, OutputStream, Producer},
    seam::{
        AccessRequest, Authorize, BeforeTurn, ContextGate, Gate, Grant, Observer, StreamRules, TransformFinalText,
        TurnComplete, TurnLock,
    },
};

use crate::support::{Api, Database, assert_has, eventually};

struct Host {
    api: Api,
    database: Database,
    turnd: Turnd,
    server: ServerHandle,
}

fn local(settings: &str, database: &Database) -> (Config, TcpListener, String) {
    let config = Config { database_url: Some(database.url.clone()), ..Config::parse(settings).unwrap() };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (config, listener, url)
}

impl Host {
    async fn start(settings: &str, seams: impl FnOnce(Builder) -> Builder) -> Self {
        let database = Database::create().await;
        let (config, listener, url) = local(settings, &database);
        let turnd = seams(Turnd::builder(config)).start().await.unwrap();
        let api = Api::new(&url, &turnd.create_tenant(&"acme".parse().unwrap()).await.unwrap());
        let mounted = turnd.clone();
        let server = HttpServer::new(move || App::new().configure(|routes| mounted.mount(routes))).workers(1);
        let running = server.on_connect(turnd::on_connect).disable_signals().listen(listener).unwrap().run();
        let server = running.handle();
        actix_web::rt::spawn(running);
        Self { api, database, turnd, server }
    }

    async fn stop(self) {
        self.turnd.shutdown().await;
        self.server.stop(false).await;
    }
}

/// A product that fills every seam, notes each call, and does what the user's message says.
#[derive(Clone, Default)]
struct Spy {
    calls: Arc<Mutex<Vec<(String, String)>>>,
    go_on: Arc<Notify>,
}

impl Spy {
    fn everywhere(&self, builder: Builder) -> Builder {
        let builder = builder.producer("own", self.clone()).authorize(self.clone()).turn_lock(self.clone());
        let builder = builder.context_gate(self.clone()).before_turn(self.clone()).transform_final_text(self.clone());
        builder.turn_complete(self.clone()).observer(self.clone())
    }

    fn note(&self, who: &str, what: impl Into<String>) {
        self.calls.lock().push((who.into(), what.into()));
    }

    /// Notes a call of a seam that a turn waits for.
    async fn enter(&self, seam: &str, request: &TurnRequest) -> Result<()> {
        self.note("seams", seam);
        match request.content.strip_suffix(seam) {
            Some("fail in ") => bail!("a cause that is private"),
            Some("panic in ") => panic!("a cause that is private"),
            Some("hang in ") => pending().await,
            _ => Ok(()),
        }
    }

    fn take(&self, who: &str) -> Vec<String> {
        self.calls.lock().extract_if(.., |(noted, _)| noted == who).map(|(_, what)| what).collect()
    }

    /// All that `who` has noted, once it has noted `last`.
    async fn until(&self, who: &str, last: &str) -> Vec<String> {
        eventually(last, async || self.calls.lock().contains(&(who.into(), last.into())).then_some(())).await;
        self.take(who)
    }
}

fn reply(status: u16, error: &str) -> Reply {
    Reply { status, body: json!({ "error": error }) }
}

impl Producer for Spy {
    fn produce(&self, call: Call) -> OutputStream {
        self.note("seams", "produce");
        self.note("input", format!("{} {}", call.input.context, call.history().count()));
        let (go_on, order) = (self.go_on.clone(), call.turn.request.content.clone());
        let end = async move {
            if order.starts_with("wait") {
                go_on.notified().await;
            }
            assert!(order != "wait, then panic", "a cause that is private");
            Output::done()
        };
        let words: Vec<_> = call.input.prompt.text().split_inclusive(' ').map(Output::text).collect();
        stream::iter(words).chain(stream::once(end)).map(Ok).boxed_local()
    }
}

#[async_trait(?Send)]
impl Authorize for Spy {
    async fn authorize(&self, request: &AccessRequest<'_>) -> Result<Result<Grant, Reply>> {
        self.note("intents", format!("{:?}", request.intent));
        let Some(body) = request.body else { return Ok(Ok(Grant::default())) };
        self.enter("authorize", body).await?;
        Ok(match &*body.content {
            "denied" => Err(reply(402, "Pay first.")),
            content => Ok(Grant { context: json!("pro"), skip_user_message: content == "unseen", ..Grant::default() }),
        })
    }
}

#[async_trait(?Send)]
impl TurnLock for Spy {
    async fn acquire(&self, _: TurnId, _: &Scope, request: &TurnRequest, _: &Value) -> Result<Result<(), Reply>> {
        self.enter("acquire", request).await?;
        Ok(if request.content == "locked" { Err(reply(409, "The workspace is busy.")) } else { Ok(()) })
    }

    async fn release(&self, _: TurnId, _: &Scope) -> Result<()> {
        self.note("seams", "release");
        Ok(())
    }
}

#[async_trait(?Send)]
impl ContextGate for Spy {
    async fn gate(&self, turn: &TurnInfo, _: &TurnInput) -> Result<Gate> {
        self.enter("gate", &turn.request).await?;
        Ok(match &*turn.request.content {
            "gated" => Gate::Stop(reply(422, "Tell us more.")),
            "handed off" => Gate::Handoff(reply(202, "A person will answer.")),
            _ => Gate::Proceed,
        })
    }
}

#[async_trait(?Send)]
impl BeforeTurn for Spy {
    async fn before_turn(&self, turn: &TurnInfo, input: &mut TurnInput) -> Result<()> {
        input.prompt = Prompt::Text(format!("{}!", input.prompt.text()));
        self.enter("before", &turn.request).await
    }
}

#[async_trait(?Send)]
impl TransformFinalText for Spy {
    async fn transform(&self, turn: &TurnInfo, text: &str) -> Result<String> {
        self.enter("transform", &turn.request).await.map(|()| text.to_uppercase())
    }
}

#[async_trait(?Send)]
impl TurnComplete for Spy {
    async fn turn_complete(&self, receipt: &Receipt) -> Result<()> {
        self.note("billed", &receipt.final_text);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Observer for Spy {
    async fn on_turn_start(&self, _: &TurnInfo) -> Result<()> {
        self.note("life", "start");
        Ok(())
    }

    async fn on_raw_event(&self, _: &TurnInfo, event: &Event) -> Result<()> {
        self.note("raw", event.kind());
        Ok(())
    }

    async fn on_event(&self, _: &TurnInfo, event: &Event) -> Result<()> {
        self.note("sent", event.kind());
        Ok(())
    }

    async fn on_turn_complete(&self, _: &TurnInfo, receipt: &Receipt) -> Result<()> {
        self.note("life", if receipt.gated { "gated" } else { "complete" });
        Ok(())
    }

    async fn on_turn_error(&self, _: &TurnInfo, _: &Receipt) -> Result<()> {
        self.note("life", "error");
        Ok(())
    }

    async fn trace_flush(&self, _: &TurnInfo) -> Result<()> {
        self.note("life", "flush");
        Ok(())
    }
}

fn saying(content: &str) -> Value {
    json!({ "threadId": "t", "content": content })
}

#[actix_web::test]
async fn a_turn_passes_every_seam_in_order() {
    let spy = Spy::default();
    let host = Host::start("", |builder| spy.everywhere(builder)).await;
    let mut stream = host.api.say("t", "good day").await;
    assert_eq!(stream.finish().await, "complete");
    assert_eq!(spy.take("seams"), ["authorize", "acquire", "gate", "before", "produce", "transform", "release"]);
    assert_eq!(spy.take("input"), ["\"pro\" 0"]);
    assert_eq!(spy.until("life", "flush").await, ["start", "complete", "flush"]);
    assert_eq!(spy.take("raw"), ["text", "text"]);
    assert_eq!(spy.take("sent"), stream.types());
    assert_eq!(spy.until("billed", "GOOD DAY!").await.len(), 1);

    assert_eq!(stream.lines("text").map(|line| &line["text"]).collect::<Vec<_>>(), ["good day!"]);
    let answer = json!({ "content": "GOOD DAY!", "parts": [{ "text": "GOOD DAY!" }] });
    assert_has(&host.api.messages("t").await, json!([{ "content": "good day" }, answer]));
    host.api.replay(&stream.turn, 0).await.finish().await;
    host.api.get("/api/chat/running?threadId=t").await.expect(200);
    assert_eq!(spy.take("intents"), ["Turn", "Threads", "Replay", "Running"]);
    host.stop().await;
}

#[actix_web::test]
async fn a_turn_without_a_user_message_gets_an_answer_of_its_own() {
    let host = Host::start("", |builder| Spy::default().everywhere(builder)).await;
    for content in ["unseen", "unseen", "seen"] {
        assert_eq!(host.api.say("t", content).await.finish().await, "complete");
    }
    let answer = |index: u32, content: &str| json!({ "id": format!("assistant:acme:t:{index}"), "content": content });
    let expected = json!([answer(0, "UNSEEN!"), answer(1, "UNSEEN!"), { "content": "seen" }, answer(2, "SEEN!")]);
    assert_has(&host.api.messages("t").await, expected);
    host.stop().await;
}

#[actix_web::test]
async fn a_refusal_stores_nothing_and_a_gate_keeps_the_message_and_bills_nothing() {
    let spy = Spy::default();
    let host = Host::start("", |builder| spy.everywhere(builder)).await;
    let answer =
        async |content, status| host.api.post("/api/chat", saying(content)).await.expect(status)["error"].take();
    assert_eq!(answer("denied", 402).await, "Pay first.");
    assert_eq!(answer("locked", 409).await, "The workspace is busy.");
    assert_eq!(spy.take("seams"), ["authorize", "authorize", "acquire"]);
    assert_eq!(host.database.count("threads").await, 0);

    assert_eq!(answer("handed off", 202).await, "A person will answer.");
    assert_eq!(answer("gated", 422).await, "Tell us more.");
    assert_eq!(spy.take("seams"), ["authorize", "acquire", "gate", "release"].repeat(2));
    assert_eq!(spy.until("life", "flush").await, ["start", "gated", "flush"]);
    assert_has(&host.api.messages("t").await, json!([{ "content": "handed off" }, { "content": "gated" }]));
    assert_eq!(host.database.count("ledger").await, 0);

    host.api.say("t", "more").await.finish().await;
    assert_eq!(spy.until("billed", "MORE!").await, ["MORE!"]);
    host.stop().await;
}

#[actix_web::test]
async fn a_seam_that_fails_panics_or_hangs_frees_the_thread_and_tells_the_client_no_cause() {
    let spy = Spy::default();
    let host = Host::start("[hooks]\ntimeout = \"100ms\"", |builder| spy.everywhere(builder)).await;
    for fault in ["fail", "panic", "hang"] {
        for seam in ["authorize", "acquire"] {
            let refusal = host.api.post("/api/chat", saying(&format!("{fault} in {seam}"))).await;
            assert!(!refusal.refused(503, "HOOK_FAILED").contains("private"));
        }
        for seam in ["gate", "before", "transform"] {
            let mut stream = host.api.say("t", &format!("{fault} in {seam}")).await;
            assert_eq!(stream.finish().await, "error");
            assert_eq!(spy.take("seams").last().unwrap(), "release");
            assert_eq!(spy.until("life", "flush").await, ["start", "error", "flush"]);
            let failed = json!({ "error": { "code": "HOOK_FAILED" }, "finalText": "", "assistantMessageId": null });
            assert_has(&host.api.receipt(&stream.turn).await, failed);
        }
    }
    assert_eq!(host.database.tables_holding("private").await, [""; 0]);
    host.stop().await;
}

#[actix_web::test]
async fn a_producer_that_panics_fails_its_own_turn_which_keeps_its_committed_text() {
    let spy = Spy::default();
    let host = Host::start("", |builder| spy.everywhere(builder)).await;
    let (mut doomed, mut other) = (host.api.say("t", "wait, then panic").await, host.api.say("u", "wait").await);
    doomed.until_text("panic!").await;
    other.until_text("wait!").await;
    spy.go_on.notify_waiters();

    assert_eq!(other.finish().await, "complete");
    assert_eq!(doomed.finish().await, "error");
    assert!(!json!(doomed.log).to_string().contains("private"));
    assert_has(&host.api.messages("t").await[1], json!({ "content": "WAIT, THEN PANIC!", "status": "error" }));
    assert_eq!(spy.take("seams").iter().filter(|seam| *seam == "release").count(), 2);
    spy.until("billed", "WAIT, THEN PANIC!").await;
    spy.until("life", "error").await;
    assert_eq!(host.api.say("t", "again").await.finish().await, "complete");
    host.stop().await;
}

enum Nuisance {
    Fails,
    Panics,
    Hangs,
    Blocks(Mutex<mpsc::Receiver<()>>),
}

#[async_trait(?Send)]
impl Observer for Nuisance {
    async fn on_raw_event(&self, _: &TurnInfo, _: &Event) -> Result<()> {
        match self {
            Self::Fails => bail!("an observer fails"),
            Self::Panics => panic!("an observer panics"),
            Self::Hangs => pending().await,
            Self::Blocks(until_dropped) => Ok(until_dropped.lock().recv()?),
        }
    }
}

#[actix_web::test]
async fn observers_that_fail_panic_hang_or_block_hold_up_neither_turns_nor_each_other() {
    let (spy, (unblock, blocked)) = (Spy::default(), mpsc::channel());
    let nuisances = [Nuisance::Fails, Nuisance::Panics, Nuisance::Hangs, Nuisance::Blocks(blocked.into())];
    let seams = |builder| spy.everywhere(nuisances.into_iter().fold(builder, Builder::observer));
    let host = Host::start("[hooks]\ntimeout = \"1h\"", seams).await;
    for _ in 0..2 {
        assert_eq!(host.api.say("t", "good day").await.finish().await, "complete");
        assert_eq!(spy.until("life", "flush").await, ["start", "complete", "flush"]);
    }
    drop(unblock);
    host.stop().await;
}

struct Rules(Option<Duration>);

impl StreamRules for Rules {
    fn heartbeat(&self, _: Duration, tick: u32) -> Event {
        Event::custom("thinking", &tick)
    }

    fn merge(&self, _: &Delta, _: &Delta) -> bool {
        false
    }

    fn message_id(&self, turn: &TurnInfo) -> String {
        format!("answer-{}", turn.turn_index)
    }

    fn draft_cadence(&self) -> Option<Duration> {
        self.0
    }
}

#[actix_web::test]
async fn stream_rules_set_the_heartbeat_the_merging_and_the_drafts_id_and_cadence() {
    for cadence in [Some(Duration::from_hours(1)), None] {
        let spy = Spy::default();
        let seams = |builder| spy.everywhere(builder).stream_rules(Rules(cadence));
        let host = Host::start("[turns]\nheartbeat = \"50ms\"", seams).await;
        let mut stream = host.api.say("t", "wait a bit").await;
        stream.until_text("bit!").await;
        assert_eq!(stream.lines("text").count(), 3);
        assert_eq!(stream.until("thinking").await, json!({ "type": "thinking", "data": 1 }));

        let draft = json!([{}, { "id": "answer-0", "content": "WAIT A BIT!", "status": "running" }]);
        for _ in 0..2 {
            assert_has(&host.api.messages("t").await, if cadence.is_some() { draft.clone() } else { json!([{}]) });
        }
        let transforms = spy.take("seams").iter().filter(|seam| *seam == "transform").count();
        assert_eq!(transforms, usize::from(cadence.is_some()));
        spy.go_on.notify_one();
        stream.finish().await;
        assert_has(&host.api.messages("t").await, json!([{}, { "id": "answer-0", "status": "complete" }]));
        host.stop().await;
    }
}

#[actix_web::test]
async fn the_example_serves_its_own_route_beside_turns() {
    let database = Database::create().await;
    let ((config, listener, url), (stop, stopped)) = (local("", &database), oneshot::channel::<()>());
    let product = actix_web::rt::spawn(embed::serve(config, listener, stopped));

    let visitor = Api::new(&url, "").with_header("connection", "close");
    assert_eq!(visitor.get("/shop").await.expect(200), "Open");
    assert_eq!(visitor.post("/api/chat", saying("Hello")).await.expect(401)["error"], "Sign in first.");
    let mut stream = visitor.with_header("cookie", "user=ada").say("t", "Hello there").await;
    assert_eq!((stream.finish().await, stream.text()), ("complete".into(), "HELLO THERE".into()));
    visitor.with_header("cookie", "user=bob").get("/api/threads/t/messages").await.refused(404, "NOT_FOUND");
    drop(stop);
    product.await.unwrap().unwrap();
}
