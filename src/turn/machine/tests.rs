//! Drives the machine through seeded interleavings of output, commits, cancels, failures and lost nodes, and checks
//! turnd's promises on what a database and a reader would have seen.

use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::{
    Config,
    model::{AskOutcome, AskStatus, Fold, Message, Role, ToolStatus, TurnId, TurnInput},
    producer::ErrorKind,
    seam::Seams,
};

const SECRET: &str = "hunter2";

#[derive(Clone, Debug)]
enum Step {
    Token,
    /// Enough to fill the backlog, and to call for a segment.
    LongToken,
    Tool,
    Ask,
    Answer,
    Deliver(bool),
    Steer(bool),
    Done,
    Break(ErrorKind),
    Prepare,
    Send,
    Commit,
    Conclude,
    Wait(u64),
    Cancel,
    Drain,
    /// Whether the write in flight was committed all the same.
    LoseNode(bool),
}

fn step() -> impl Strategy<Value = Step> {
    use ErrorKind::*;
    let kinds = [Unavailable, Truncated, RateLimited, Denied, ContextTooLong, Fatal];
    prop_oneof![
        30 => Just(Step::Token),
        2 => Just(Step::LongToken),
        2 => Just(Step::Tool),
        2 => Just(Step::Ask),
        4 => Just(Step::Answer),
        4 => any::<bool>().prop_map(Step::Deliver),
        1 => any::<bool>().prop_map(Step::Steer),
        1 => Just(Step::Done),
        8 => prop::sample::select(kinds.to_vec()).prop_map(Step::Break),
        20 => Just(Step::Prepare),
        30 => Just(Step::Send),
        30 => Just(Step::Commit),
        8 => Just(Step::Conclude),
        12 => prop::sample::select(vec![10, 600, 6000, 130_000]).prop_map(Step::Wait),
        1 => Just(Step::Cancel),
        1 => Just(Step::Drain),
        2 => any::<bool>().prop_map(Step::LoseNode),
    ]
}

#[derive(Default)]
struct Database {
    log: Vec<u8>,
    last: Seq,
    segmented: Seq,
    progress: Option<String>,
    settled: Option<Outcome>,
}

struct World {
    info: Arc<TurnInfo>,
    plan: Arc<Plan>,
    cooling: Vec<String>,
    turn: Turn,
    now: Instant,
    database: Database,
    in_flight: Option<Write>,
    outcome: Option<Outcome>,
    /// The open stream's attempt, and its next token.
    stream: Option<(u32, u32)>,
    /// The same, when the producer said that it was done.
    finished: Option<(u32, u32)>,
    ask: u32,
    delivering: Option<String>,
    /// The last line that readers were sent.
    published: Seq,
    exited: bool,
}

impl World {
    fn new(resumable: bool, can_retract: bool, cooling: bool) -> Self {
        let request = json!({ "threadId": "t", "content": "go", "canRetract": can_retract });
        let info = Arc::new(TurnInfo {
            execution_id: "acme:t:0".into(),
            turn_id: TurnId(uuid::Uuid::nil()),
            tenant_id: "acme".parse().unwrap(),
            user_id: None,
            thread_id: "t".parse().unwrap(),
            turn_index: 0,
            user_message_id: None,
            started_at: jiff::Timestamp::UNIX_EPOCH,
            request: serde_json::from_value(request).unwrap(),
            context: json!(null),
        });
        let link = |name: &str| Link { entry: name.into(), provider: name.into(), model: None, resumable, price: None };
        let plan =
            Arc::new(Plan { links: ["a", "b", "c"].map(link).into(), ..Plan::without_models(&Config::default()) });
        let now = Instant::now();
        let mut turn = Turn::new(info.clone(), plan.clone(), Seams::default().rules, now);
        turn.apply(Input::Opened, now);
        Self {
            cooling: cooling.then(|| "a".into()).into_iter().collect(),
            database: Database::default(),
            in_flight: None,
            outcome: None,
            stream: None,
            finished: None,
            ask: 0,
            delivering: None,
            published: 0,
            exited: false,
            info,
            plan,
            turn,
            now,
        }
    }

    fn take(&mut self, step: &Step) {
        let reading = self.stream.filter(|_| self.turn.wants_output());
        match (step, reading) {
            (Step::Token, Some((attempt, n))) => self.produce(Event::text(format!("{attempt}.{n} "))),
            (Step::LongToken, Some((attempt, n))) => {
                self.produce(Event::text(format!("{attempt}.{n}{}", " ".repeat(140_000))))
            }
            (Step::Tool, Some((attempt, n))) => {
                self.act(json!({ "type": "tool_call", "id": format!("{attempt}.{n}"), "name": "ls" }))
            }
            (Step::Ask, Some(_)) => {
                self.ask += 1;
                let fields = [json!({ "type": "secret", "name": "key", "label": "Key" })];
                let ask = json!({ "id": self.ask.to_string(), "title": "?", "answerSpec": { "fields": fields }, "timeoutMs": 5000 });
                self.act(json!({ "type": "interaction", "data": { "request": ask } }));
            }
            (Step::Done, Some(stream)) => {
                self.finished = Some(stream);
                self.apply(Input::Output(Ok(Output::done())));
            }
            (Step::Break(kind), Some(_)) => self.apply(Input::Output(Err(ProducerError::new(*kind, "It broke.")))),
            (Step::Answer, _) if self.delivering.is_none() => {
                let data = Object::from_iter([("key".into(), SECRET.into())]);
                let answer = Answer { id: self.ask.to_string(), outcome: AskOutcome::Accepted, data };
                self.delivering = self.turn.accept(&answer).ok().map(|_| answer.id);
            }
            (Step::Deliver(heard), _) if let Some(id) = self.delivering.take() => {
                self.apply(Input::Delivered { id, heard: *heard })
            }
            (Step::Steer(heard), _) => {
                let steer = Steer { id: "s".into(), text: "also".into(), files: Vec::new() };
                if let Steerable::Tell(_) = self.turn.steer(&steer) {
                    self.turn.steered(steer, *heard, self.now);
                }
            }
            (Step::Prepare, _) => {
                let prior_messages = [Role::User, Role::Assistant]
                    .repeat(3)
                    .into_iter()
                    .map(|role| Message::plain(role, "words"))
                    .collect();
                let history = History::of(&TurnInput { prior_messages, ..TurnInput::default() }, 0);
                self.apply(Input::Prepared { history, cooling: self.cooling.clone() });
            }
            (Step::Send, _) if let Some(write) = self.turn.next_write(self.now) => {
                assert!(self.in_flight.replace(write).is_none(), "two writes are in flight");
            }
            (Step::Commit, _) if let Some(write) = self.in_flight.take() => {
                self.store(write);
                self.apply(Input::Committed);
            }
            (Step::Conclude, _) if let Some(outcome) = &self.outcome => {
                self.apply(Input::Concluded(outcome.error.clone()))
            }
            (Step::Wait(ms), _) => {
                self.now += Duration::from_millis(*ms);
                self.apply(Input::Tick);
                assert!(
                    self.turn.deadline().is_none_or(|due| due > self.now) || self.turn.log.needs_segment(self.now),
                    "a timer would spin"
                );
            }
            (Step::Cancel, _) => self.apply(Input::Cancel),
            (Step::Drain, _) => self.apply(Input::HandOver),
            (Step::LoseNode(committed), _) if !self.exited => {
                self.in_flight.take().filter(|_| *committed).into_iter().for_each(|write| self.store(write));
                self.adopt();
            }
            _ => {}
        }
    }

    /// Each token moves the cursor on.
    fn produce(&mut self, event: Event) {
        let (_, n) = self.stream.as_mut().unwrap();
        *n += 1;
        let cursor = n.to_string();
        self.apply(Input::Output(Ok(Output::Resumable(event, cursor))));
    }

    fn act(&mut self, event: serde_json::Value) {
        let (event, cursor) = (Event::parse(event.to_string().as_bytes()).unwrap(), self.stream.unwrap().1.to_string());
        self.apply(Input::Output(Ok(Output::Resumable(event, cursor))));
    }

    fn apply(&mut self, input: Input) {
        let is_first_call = matches!(input, Input::Prepared { .. });
        self.turn.apply(input, self.now);
        while let Some(effect) = self.turn.next_effect() {
            match effect {
                Effect::Call { attempt, resume, .. } => {
                    assert!(self.stream.is_none(), "two streams are open");
                    assert!(is_first_call || self.in_flight.is_none(), "a retry did not wait for storage");
                    self.stream = Some((attempt, resume.map_or(0, |cursor| cursor.parse().unwrap())));
                }
                Effect::HangUp { .. } => self.stream = None,
                Effect::Publish(lines) => {
                    assert_eq!(lines.after, self.published, "a line was skipped or repeated");
                    assert!(
                        lines.last == self.database.last && self.database.log.ends_with(&lines.bytes),
                        "published before the commit"
                    );
                    self.published = lines.last;
                }
                Effect::Conclude(outcome) => assert!(self.outcome.replace(*outcome).is_none(), "concluded twice"),
                Effect::Exit { settled: true } => self.exited = true,
                Effect::Exit { settled: false } => self.adopt(),
                _ => {}
            }
        }
    }

    fn store(&mut self, write: Write) {
        let database = &mut self.database;
        assert!(database.settled.is_none(), "a write after the settlement");
        let (lines, progress, is_segment) = match write {
            Write::Append { lines, progress } => (lines, progress, false),
            Write::Checkpoint { lines, progress, .. } => (lines, progress, true),
            Write::Settle { lines } => {
                database.settled = self.outcome.take();
                (lines, None, true)
            }
        };
        assert_eq!(lines.after, if is_segment { database.segmented } else { database.last });
        let new = lines.clone().since(database.last);
        assert!(
            database.log.ends_with(&lines.bytes[..lines.bytes.len() - new.bytes.len()]),
            "a segment differs from the journal"
        );
        database.log.extend_from_slice(&new.bytes);
        database.last = lines.last;
        database.segmented = if is_segment { lines.last } else { database.segmented };
        database.progress = progress.or(database.progress.take());
    }

    fn log(&self) -> Chunk {
        Chunk { after: 0, last: self.database.last, bytes: self.database.log.clone().into() }
    }

    /// What another node does with the turn.
    fn adopt(&mut self) {
        (self.stream, self.outcome, self.delivering) = (None, None, None);
        (self.published, self.database.segmented) = (self.database.last, self.database.last);
        self.exited = self.database.settled.is_some();
        if !self.exited {
            self.finished = None;
            self.turn = Turn::new(self.info.clone(), self.plan.clone(), Seams::default().rules, self.now);
            self.turn.restore(self.database.progress.as_deref(), vec![self.log()], self.database.last, self.now);
            if !self.turn.is_resumable() {
                self.apply(Input::Fail(Failure::new("NODE_LOST", "Lost.")));
            }
        }
    }

    fn check(&self) {
        let outcome = self.database.settled.as_ref().expect("the turn has not settled");
        let events: Vec<_> = self.log().events().collect();
        assert_eq!(events.len(), self.database.last as usize);
        let is_status = |(_, event): &(Seq, Event)| matches!(event, Event::TurnStatus { .. });
        assert!(matches!(events[0].1, Event::Turn { .. }) && self.log().is_final());
        assert_eq!(
            events.iter().find(|line| is_status(line)),
            Some(&(self.database.last, Event::TurnStatus { status: outcome.status }))
        );
        assert!(self.stream.is_none(), "the producer is still being read");
        assert!(!String::from_utf8_lossy(&self.database.log).contains(SECRET));

        let mut fold = Fold::default();
        events.iter().for_each(|(seq, event)| fold.apply(*seq, event));
        assert!(fold.parts() == outcome.parts, "the message is not the fold of the log");
        let is_open = |part: &Part| {
            matches!(part, Part::Interaction { status: AskStatus::Pending, .. })
                || matches!(part, Part::Tool(call) if call.state.status == ToolStatus::Running)
        };
        assert!(!outcome.parts.iter().any(is_open));

        // The text is one attempt's, from its start, with nothing doubled or missing.
        let text = Part::text_of(&outcome.parts);
        let tokens: Vec<_> = text.split_whitespace().collect();
        let attempt = tokens.first().map_or("", |token| token.split_once('.').unwrap().0);
        assert_eq!(tokens, (0..tokens.len()).map(|n| format!("{attempt}.{n}")).collect::<Vec<_>>());
        if outcome.status == Status::Complete {
            assert_eq!(
                self.finished.map(|(_, count)| count as usize),
                Some(tokens.len()),
                "a cut-off answer is called complete"
            );
        }
        assert_eq!(outcome.error.is_some(), outcome.status == Status::Error);

        let acted = events.iter().position(|(_, event)| {
            matches!(event, Event::ToolCall { .. } | Event::Interaction { .. } | Event::Steer(_))
        });
        for (at, _) in events.iter().enumerate().filter(|(_, (_, event))| matches!(event, Event::Retract { .. })) {
            assert!(self.info.request.can_retract && acted.is_none_or(|acted| at < acted));
            assert!(matches!(events[at + 1].1, Event::Notice(_)));
        }

        let Attribution { requested_model, served_model, model_failover, .. } = &outcome.attribution;
        let failover = model_failover.as_ref().unwrap();
        assert_eq!(requested_model.as_deref(), Some("a"));
        assert!(failover.attempts.iter().rev().skip(1).all(|attempt| !attempt.ok && attempt.reason.is_some()));
        if served_model.as_ref().is_some_and(|model| model != "a") {
            assert!(
                failover.used_fallback && outcome.parts.iter().any(|part| matches!(part, Part::Notice(_))),
                "a silent downgrade"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_interleaving_keeps_the_promises(settings: (bool, bool, bool), steps in prop::collection::vec(step(), 0..120)) {
        let mut world = World::new(settings.0, settings.1, settings.2);
        // Left alone with a producer that has gone silent, a turn must still settle.
        let alone = [Step::Prepare, Step::Deliver(true), Step::Conclude, Step::Send, Step::Commit, Step::Wait(700_000)];
        for step in steps.iter().chain(alone.iter().cycle().take(300)) {
            if !world.exited {
                world.take(step);
            }
        }
        world.check();
    }
}
