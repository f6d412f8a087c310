//! Any log, cut into any chunks, goes through each encoder to a model of its client, which checks the protocol's
//! rules. What the client ends up with must be the fold of the log.

use std::collections::{HashMap, HashSet};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{
    AskHandle, Encoder, Outline, Reader,
    ag_ui::{self, AgUi, OPENING, Run},
    ai_sdk::{self, AiSdk},
    ndjson::Ndjson,
    sse::Sse,
};
use crate::model::{Chunk, Event, Fold, Part, Seq, TurnId};

const TURN: TurnId = TurnId(uuid::Uuid::from_u128(7));

/// What a client shows: its text, its reasoning, and the id of each call.
type Screen = (String, String, Vec<String>);

#[derive(Clone, Debug)]
enum Step {
    Say(Value),
    /// Voids about this many lines.
    Retract(Seq),
}

fn step() -> impl Strategy<Value = Step> {
    let pieces = ["a", "é🙂", "\"", "\\", "\\u", ",", "}", "\n", "\r", "\0", "\u{2028}", r#"","type":"retract"}"#];
    let text = || prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..5).prop_map(|pieces| pieces.concat());
    let voice = || prop_oneof![Just("text"), Just("reasoning")];
    let id = || prop::sample::select(vec!["a", "b", "c"]);
    let ask = |id, asks_for: Option<bool>| {
        let field = json!({ "type": "text", "name": "n", "label": "N", "required": true });
        let fields = if asks_for == Some(true) { vec![field] } else { vec![] };
        let kind = if asks_for.is_none() { "permission" } else { "question" };
        let request = json!({ "id": id, "kind": kind, "title": "?", "answerSpec": { "fields": fields } });
        json!({ "type": "interaction", "data": { "request": request } })
    };
    let said = prop_oneof![
        8 => (voice(), text()).prop_map(|(kind, text)| json!({ "type": kind, "text": text })),
        1 => (voice(), text()).prop_map(|(kind, text)| json!({ "type": kind, "text": text, "by": "a\"}" })),
        2 => (id(), text()).prop_map(|(id, text)| json!({ "type": "tool_call", "id": id, "name": "t", "args": { "q": text } })),
        2 => (id(), any::<bool>()).prop_map(|(id, ok)| json!({ "type": "tool_result", "toolCallId": id, "outcome": { "ok": ok } })),
        1 => (id(), any::<Option<bool>>()).prop_map(move |(id, asks_for)| ask(id, asks_for)),
        1 => (id(), prop_oneof![Just("accepted"), Just("declined")])
            .prop_map(|(id, outcome)| json!({ "type": "interaction.answered", "data": { "id": id, "outcome": outcome } })),
        1 => text().prop_map(|text| json!({ "type": "notice", "id": "n", "text": text })),
        1 => Just(json!({ "type": "usage", "usage": { "promptTokens": 1 } })),
        1 => prop_oneof![Just("file"), Just("finish"), Just("x y")].prop_map(|kind| json!({ "type": kind, "data": null })),
    ];
    prop_oneof![12 => said.prop_map(Step::Say), 1 => (0..6_u32).prop_map(Step::Retract)]
}

/// A whole log. As in a real one, nothing is retracted past a tool or an ask, and the end closes what is open.
fn log() -> impl Strategy<Value = Chunk> {
    let status = prop_oneof![Just("complete"), Just("error"), Just("cancelled")];
    (prop::collection::vec(step(), 0..30), status).prop_map(|(steps, status)| {
        let parse = |event: Value| Event::parse(event.to_string().as_bytes()).unwrap();
        let started = json!({ "sessionId": "t", "tenantId": "acme", "turnIndex": 0 });
        let mut events = vec![Event::Turn { turn_id: TURN }, Event::custom("session.run.started", &started)];
        let (mut fold, mut acted) = (Fold::default(), OPENING);
        for (seq, step) in (OPENING + 1..).zip(steps) {
            let event = match step {
                Step::Say(event) => parse(event),
                Step::Retract(lines) => Event::Retract { to_seq: (seq - 1).saturating_sub(lines).max(acted) },
            };
            if event.kind().starts_with("tool_") || event.kind().starts_with("interaction") {
                acted = seq;
            }
            fold.apply(seq, &event);
            events.push(event);
        }
        events.extend(fold.loose_ends());
        if status == "error" {
            events.push(parse(json!({ "type": "error", "data": { "code": "X", "message": "No." } })));
        }
        events.push(parse(json!({ "type": "turn_status", "status": status })));
        Chunk::of(0, &events)
    })
}

fn folded(events: impl Iterator<Item = (Seq, Event)>) -> Screen {
    let (mut fold, mut screen) = (Fold::default(), Screen::default());
    events.for_each(|(seq, event)| fold.apply(seq, &event));
    for part in fold.into_parts() {
        match part {
            Part::Text { text, .. } => screen.0 += &text,
            Part::Reasoning { text } => screen.1 += &text,
            Part::Tool(call) => screen.2.push(call.id),
            _ => {}
        }
    }
    screen
}

/// The log as a subscription hands it out.
struct Source<'a> {
    log: &'a Chunk,
    size: Seq,
    /// The last line that is committed. A later reader's outline reaches this far.
    committed: Seq,
}

impl Source<'_> {
    fn slice(&self, after: Seq, last: Seq) -> Chunk {
        let (mut lines, rest) = (self.log.clone().since(after), self.log.clone().since(last));
        lines.bytes.truncate(lines.bytes.len() - rest.bytes.len());
        Chunk { last: rest.after, ..lines }
    }

    fn reader(&self) -> Reader {
        let mut outline = Outline::default();
        outline.add(&self.slice(0, self.committed));
        Reader::new(TURN, None, outline)
    }

    /// Feeds the encoder until it halts or the log ends, and returns what it wrote.
    fn feed(&mut self, encoder: &mut impl Encoder, mut after: Seq) -> String {
        let mut body = Vec::new();
        while !encoder.is_halted() && after < self.log.last {
            let lines = self.slice(after, after + self.size);
            (after, self.committed) = (lines.last, self.committed.max(lines.last));
            body.extend(encoder.lines(lines));
        }
        String::from_utf8(body).unwrap()
    }
}

fn payloads(body: &str) -> impl Iterator<Item = &str> {
    assert!(!body.contains('\r') && (body.is_empty() || body.ends_with("\n\n")));
    body.split_terminator("\n\n").map(|event| event.strip_prefix("data: ").filter(|data| !data.contains('\n')).unwrap())
}

fn text(event: &Value, key: &str) -> String {
    event[key].as_str().unwrap_or_else(|| panic!("{event} lacks {key}")).into()
}

/// The parts of one `UIMessage`, each as its type and its text or id.
#[derive(Default)]
struct UiMessage {
    parts: Vec<(String, String)>,
    /// The ask that waits for the user.
    pending: Option<AskHandle>,
}

impl UiMessage {
    fn read(&mut self, body: &str, resets: bool, is_whole: bool) {
        let mut payloads: Vec<_> = payloads(body).collect();
        assert_eq!(payloads.pop_if(|last| *last == "[DONE]").is_some(), is_whole);
        let (mut open, mut in_step, mut ended) = (HashMap::new(), false, false);
        for (at, chunk) in payloads.iter().map(|data| serde_json::from_str::<Value>(data).unwrap()).enumerate() {
            let kind = text(&chunk, "type");
            assert!(!ended && (at == 0) == (kind == "start"), "{chunk} is out of place");
            let has_call = |id: String| self.parts.contains(&("tool".into(), id));
            match kind.split_once('-').unwrap_or((&kind, "")) {
                ("start", "") => assert_eq!(chunk["messageId"], "assistant:acme:t:0"),
                ("start", "step") => {
                    assert!(!std::mem::replace(&mut in_step, true));
                    self.parts.push(("step".into(), String::new()));
                }
                ("finish", "step") => assert!(std::mem::take(&mut in_step) && open.is_empty()),
                ("reset", "step") if resets => {
                    open.clear();
                    self.parts.truncate(1 + self.parts.iter().rposition(|part| part.0 == "step").unwrap());
                }
                (voice @ ("text" | "reasoning"), edge) => {
                    let id = (voice.to_owned(), text(&chunk, "id"));
                    match edge {
                        "start" => {
                            assert!(in_step && open.insert(id, self.parts.len()).is_none());
                            self.parts.push((voice.into(), String::new()));
                        }
                        "delta" => self.parts[open[&id]].1 += &text(&chunk, "delta"),
                        _ => assert!(edge == "end" && open.remove(&id).is_some()),
                    }
                }
                ("tool", "input-available") => {
                    let part = ("tool".into(), text(&chunk, "toolCallId"));
                    if chunk["providerExecuted"] == false {
                        self.pending = part.1.parse().ok();
                    }
                    // The client looks for the call in the current step only.
                    if self.parts.iter().rev().take_while(|it| it.0 != "step").all(|it| *it != part) {
                        self.parts.push(part);
                    }
                }
                ("tool", "approval-request") => {
                    assert!(has_call(text(&chunk, "toolCallId")));
                    self.pending = text(&chunk, "approvalId").parse().ok();
                }
                ("tool", "output-available" | "output-error" | "output-denied") => {
                    assert!(has_call(text(&chunk, "toolCallId")));
                }
                ("data", _) | ("message", "metadata") => {}
                ("finish" | "error" | "abort", "") => {
                    assert!(!in_step);
                    ended = true;
                    self.pending.take_if(|_| chunk["finishReason"] != "tool-calls");
                }
                _ => panic!("the client does not know {chunk}"),
            }
        }
        assert_eq!(ended, is_whole);
    }

    fn screen(&self) -> Screen {
        let of = |kind| self.parts.iter().filter(move |part| part.0 == kind).map(|part| part.1.clone());
        let calls = of("tool").filter(|id| id.parse::<AskHandle>().is_err());
        (of("text").collect(), of("reasoning").collect(), calls.collect())
    }
}

/// An `HttpAgent`'s messages, each as its id, its role and its text or call.
#[derive(Default)]
struct Agent {
    messages: Vec<(String, String, String)>,
}

impl Agent {
    /// Returns the interrupt at which the run ended, if it did.
    fn read(&mut self, body: &str) -> Option<AskHandle> {
        let events: Vec<Value> = payloads(body).map(|data| serde_json::from_str(data).unwrap()).collect();
        let [first, middle @ .., last] = &events[..] else { panic!("a run has two events at least") };
        assert!(first["type"] == "RUN_STARTED" && (last["type"] == "RUN_FINISHED" || last["type"] == "RUN_ERROR"));
        let mut open = HashSet::new();
        for event in middle {
            let kind = text(event, "type");
            let (family, edge) = kind.rsplit_once('_').unwrap_or((&kind, ""));
            let id = || text(event, if family == "TOOL_CALL" { "toolCallId" } else { "messageId" });
            let key = || (family.to_owned(), id());
            match (family, edge) {
                ("TEXT_MESSAGE" | "REASONING_MESSAGE" | "REASONING" | "TOOL_CALL", "START") => {
                    assert!(open.insert(key()));
                    let has = |role: &str, call: &str| self.messages.iter().any(|it| it.1 == role && it.2 == call);
                    if family == "TOOL_CALL" && !has("call", &id()) {
                        self.add(text(event, "parentMessageId"), "call", id());
                    } else if family.ends_with("MESSAGE") && self.messages.iter().all(|it| it.0 != id()) {
                        self.add(id(), &text(event, "role"), String::new());
                    }
                }
                ("TEXT_MESSAGE" | "REASONING_MESSAGE", "CONTENT") => {
                    assert!(open.contains(&key()) && event["delta"] != "");
                    self.messages.iter_mut().find(|it| it.0 == id()).unwrap().2 += &text(event, "delta");
                }
                ("TOOL_CALL", "ARGS") => assert!(open.contains(&key())),
                ("TOOL_CALL", "RESULT") => assert!(self.messages.iter().any(|it| it.1 == "call" && it.2 == id())),
                (_, "END") => assert!(open.remove(&key())),
                ("MESSAGES", "SNAPSHOT") => {
                    assert!(open.is_empty());
                    self.snapshot(event["messages"].as_array().unwrap());
                }
                ("CUSTOM", "") => assert!(event.get("value").is_some()),
                _ => panic!("{event} is out of place"),
            }
        }
        assert!(open.is_empty());
        last["outcome"]["interrupts"][0]["id"].as_str().map(|id| id.parse().unwrap())
    }

    fn add(&mut self, id: String, role: &str, content: String) {
        assert!(self.messages.iter().all(|it| it.0 != id), "{id} is used twice");
        self.messages.push((id, role.into(), content));
    }

    fn snapshot(&mut self, messages: &[Value]) {
        let keeps_reasoning = messages.iter().all(|message| message["role"] != "reasoning");
        self.messages.retain(|it| keeps_reasoning && it.1 == "reasoning");
        for message in messages {
            match message["toolCalls"][0]["id"].as_str() {
                Some(call) => self.add(text(message, "id"), "call", call.into()),
                None => self.add(text(message, "id"), &text(message, "role"), text(message, "content")),
            }
        }
    }

    fn screen(&self) -> Screen {
        let of = |role| self.messages.iter().filter(move |it| it.1 == role).map(|it| it.2.clone());
        (of("assistant").collect(), of("reasoning").collect(), of("call").collect())
    }

    /// Reads the turn to its end, and answers each interrupt.
    fn follow(&mut self, source: &mut Source<'_>, mut known: Seq) {
        loop {
            let has_reasoning = self.messages.iter().any(|it| it.1 == "reasoning");
            let messages = self.messages.iter().map(|it| it.0.clone()).collect();
            let run = Run { thread: "t".parse().unwrap(), id: "r".into(), messages, has_reasoning };
            let mut encoder = AgUi::new(run, source.reader(), known);
            let mut body = source.feed(&mut encoder, 0);
            loop {
                match encoder.halt.take().expect("the log's end finishes the run") {
                    ag_ui::Halt::Finished => break,
                    ag_ui::Halt::Rewind => body += &source.feed(&mut encoder, 0),
                    ag_ui::Halt::Snapshot(seq) => {
                        body += str::from_utf8(&encoder.snapshot(&[])).unwrap();
                        body += &source.feed(&mut encoder, seq);
                    }
                }
            }
            let Some(interrupt) = self.read(&body) else { return };
            assert!(interrupt.seq > known);
            known = interrupt.seq;
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_native_formats_carry_every_line(log in log(), size in 1..9_u32) {
        let mut source = Source { log: &log, size, committed: 0 };
        prop_assert_eq!(source.feed(&mut Ndjson, 0).into_bytes(), log.bytes.to_vec());
        let body = source.feed(&mut Sse::default(), 0);
        let events = body.split_terminator("\n\n").map(|event| {
            let (id, data) = event.strip_prefix("id: ").unwrap().split_once("\ndata: ").unwrap();
            assert!(!data.contains(['\n', '\r']));
            (id.parse().unwrap(), Event::parse(data.as_bytes()).unwrap())
        });
        prop_assert_eq!(events.collect::<Vec<_>>(), log.events().collect::<Vec<_>>());
    }

    #[test]
    fn an_ai_sdk_client_shows_the_fold(log in log(), size in 1..9_u32, committed in 0..40_u32, resets: bool) {
        let (mut source, mut message, mut known) = (Source { log: &log, size, committed }, UiMessage::default(), 0);
        for requests in 1.. {
            prop_assert!(requests < 1000, "the client never comes to the end");
            let mut encoder = AiSdk::new(source.reader(), known, resets);
            let body = source.feed(&mut encoder, 0);
            let is_whole = encoder.halt.expect("the log's end finishes the message") == ai_sdk::Halt::Finished;
            message.read(&body, resets, is_whole);
            match message.pending.take() {
                // The response was aborted, and resuming empties the message.
                _ if !is_whole => (message, known) = (UiMessage::default(), 0),
                Some(ask) => known = ask.seq,
                None => break,
            }
        }
        prop_assert_eq!(message.screen(), folded(log.events()));
    }

    #[test]
    fn an_ag_ui_client_shows_the_fold(log in log(), size in 1..9_u32, committed in 0..40_u32) {
        let (mut source, mut agent) = (Source { log: &log, size, committed }, Agent::default());
        agent.follow(&mut source, 0);
        prop_assert_eq!(agent.screen(), folded(log.events()));
        agent.follow(&mut source, OPENING);
        prop_assert_eq!(agent.screen(), folded(log.events()), "a replay changed what it shows");
    }
}
