use super::*;
use crate::{
    model::SESSION_EVENT,
    producer::{ErrorKind, ProducerError, omp::events::CompactionAction},
};

fn mapper() -> Mapper {
    Mapper::new(Recorder::new("0.1.".into(), Some("Hi".into()), 1 << 20), Rc::default(), "main".into(), 1 << 20)
}

/// Feeds frames in. Returns a few words for each output to the chat stream, and the session events.
fn feed(mapper: &mut Mapper, frames: impl IntoIterator<Item = Value>) -> (Vec<String>, Vec<Value>) {
    frames.into_iter().for_each(|frame| mapper.event(frame));
    mapper.recorder.flush(&mut mapper.out);
    let (mut chat, mut session) = (Vec::new(), Vec::new());
    for output in mapper.out.drain(..) {
        chat.push(match output {
            Output::Event(Event::Other(raw)) if raw.kind() == SESSION_EVENT => {
                session.push(json::parse::<Value>(raw.json()).unwrap()["data"].take());
                continue;
            }
            Output::Alive | Output::Mark => continue,
            Output::Event(Event::Text(delta)) => format!("text {}", delta.text),
            Output::Event(Event::Reasoning(delta)) => format!("reasoning {}", delta.text),
            Output::Event(Event::ToolCall { call }) => format!("call {} {}", call.tool_call_id, call.args),
            Output::Event(Event::ToolResult(it)) => format!("result {} {}", it.tool_call_id, json!(it.outcome)),
            Output::Event(Event::Notice(notice)) => format!("{}: {}", notice.notice_kind, notice.text),
            Output::Event(Event::Usage { usage }) => format!("usage {}", usage.prompt_tokens),
            Output::Retract(_) => "retract".into(),
            Output::Retry(it) => format!("retry {} {:?}: {}", it.usage.input_tokens, it.next_model, it.reason),
            other => panic!("{other:?}"),
        });
    }
    (chat, session)
}

fn chat(frames: impl IntoIterator<Item = Value>) -> Vec<String> {
    feed(&mut mapper(), frames).0
}

fn start(model: &str) -> Value {
    let message = json!({ "role": "assistant", "model": model, "content": [{ "type": "text", "text": "ahead" }] });
    json!({ "type": "message_start", "messageId": "m", "message": message })
}

fn update(update: Value) -> Value {
    json!({ "type": "message_update", "messageId": "m", "message": { "role": "assistant" }, "assistantMessageEvent": update })
}

fn delta(kind: &str, delta: &str) -> Value {
    update(json!({ "type": format!("{kind}_delta"), "contentIndex": 0, "delta": delta }))
}

fn end(stop: &str, text: &str) -> Value {
    let message = json!({ "role": "assistant", "stopReason": stop, "content": [{ "type": "text", "text": text }] });
    json!({ "type": "message_end", "messageId": "m", "message": message })
}

fn tool(phase: &str, more: Value) -> Value {
    let mut frame = json!({ "type": phase, "toolCallId": "c", "toolName": "bash" });
    frame.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    frame
}

fn says(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

fn retry() -> Value {
    json!({ "type": "auto_retry_start", "attempt": 1, "maxAttempts": 2, "delayMs": 7.25, "errorMessage": "503" })
}

fn call_model(mapper: &Mapper, model: &str, input_tokens: u32, failure: Option<&str>) {
    let mut call = mapper.meter.call(mapper.meter.begin(model, 9).unwrap());
    (call.usage.input_tokens, call.ended) = (input_tokens, true);
    call.failure = failure.map(|why| ProducerError::new(ErrorKind::Unavailable, why));
}

/// One test for each event: it decodes to the pattern, is recorded, and adds this to the chat stream, after the
/// frames that lead up to it.
macro_rules! events {
    ($($name:ident $fields:tt $(after $before:expr)? => $decoded:pat $(if $guard:expr)?, $chat:expr;)+) => {$(
        #[test]
        fn $name() {
            use SessionEvent::*;
            let mut frame = json!($fields);
            (frame["type"], frame["addedLater"]) = (stringify!($name).into(), true.into());
            let event = SessionEvent::deserialize(&frame).unwrap();
            assert!(matches!(&event, $decoded $(if $guard)?), "{event:?}");

            let mut mapper = mapper();
            $(feed(&mut mapper, $before);)?
            let (chat, session) = feed(&mut mapper, [frame]);
            assert_eq!(chat, &$chat as &[&str]);
            let recorded = SessionEvent::deserialize(&session[0]).unwrap();
            assert_eq!((session.len(), std::mem::discriminant(&recorded)), (1, std::mem::discriminant(&event)));
        }
    )+};
}

mod each_event {
    use super::super::super::events::Usage;
    use super::{super::super::events::*, *};

    events! {
        agent_start { "resumedToolCallIds": ["c"] } => AgentStart { resumed_tool_call_ids: Some(_) }, [];
        agent_end { "messages": [{ "role": "user", "content": "Hi" }], "yielded": false }
            => AgentEnd { messages, yielded: Some(false), .. } if messages[0].content.len() == 1, [];
        turn_start {} => TurnStart, [];
        turn_end { "message": { "role": "assistant" }, "toolResults": [{ "role": "toolResult" }] }
            => TurnEnd { tool_results, .. } if tool_results[0].role == Role::ToolResult, [];
        message_start { "message": { "role": "assistant", "model": "spare" }, "messageId": "m" }
            => MessageStart { message_id: Some(_), .. }, [r#"retry 0 Some("spare"): It failed a moment ago."#];
        message_update {
            "message": { "role": "assistant" },
            "assistantMessageEvent": { "type": "text_delta", "contentIndex": 2, "delta": "Hel" }
        } => MessageUpdate { assistant_message_event: Update::TextDelta { content_index: 2, .. }, .. }, ["text Hel"];
        message_end { "message": { "role": "assistant", "stopReason": "toolUse", "content": "Hello" } }
            after [start("main"), delta("text", "Hel")]
            => MessageEnd { message: AgentMessage { stop_reason: Some(StopReason::ToolUse), .. }, .. }, ["text lo"];
        tool_execution_start { "toolCallId": "c", "toolName": "bash", "args": { "n": 1 }, "intent": "Count" }
            => ToolExecutionStart { intent: Some(_), .. }, [r#"call c {"n":1}"#];
        tool_execution_update { "toolCallId": "c", "toolName": "bash", "partialResult": says("1") }
            after [tool("tool_execution_start", json!({}))]
            => ToolExecutionUpdate { partial_result: Some(output), .. } if output.text() == "1", [];
        tool_stream_update { "toolCallId": "c", "toolName": "edit", "update": { "diff": "+a" } }
            => ToolStreamUpdate { update: Some(_), .. }, [];
        tool_execution_end { "toolCallId": "c", "toolName": "bash", "result": says("No"), "isError": true }
            after [tool("tool_execution_start", json!({}))]
            => ToolExecutionEnd { is_error: Some(true), .. }, [r#"result c {"ok":false,"message":"No"}"#];
        auto_compaction_start { "reason": "overflow", "action": "context-full" }
            => AutoCompactionStart { reason: CompactionReason::Overflow, action: CompactionAction::ContextFull }, [];
        auto_compaction_end { "action": "shake", "result": { "summary": "S" }, "aborted": false, "willRetry": true }
            after [start("main"), end("error", "")]
            => AutoCompactionEnd { will_retry: true, end: CompactionEnd { result: Some(_), .. }, .. },
            ["retract", "retry 0 None: The conversation outgrew the model's context.", "info: The agent's context was compacted."];
        manual_compaction_start { "mode": "soft" } => ManualCompactionStart { mode: Some(_) }, [];
        manual_compaction_end { "aborted": false, "skipped": true }
            => ManualCompactionEnd(CompactionEnd { skipped: true, .. }), ["info: The agent's context has too little to compact."];
        auto_retry_start { "attempt": 1, "maxAttempts": 2, "delayMs": 7.25, "errorMessage": "503" }
            after [start("main"), end("error", "")]
            => AutoRetryStart { delay_ms: 7.25, .. }, ["retract", "retry 0 None: The model's reply failed."];
        auto_retry_end { "success": false, "attempt": 0, "finalError": "503" }
            => AutoRetryEnd { success: false, final_error: Some(_), .. }, [];
        cache_warming_start { "phase": "idle", "provider": "p", "model": "m" }
            => CacheWarmingStart { phase: WarmingPhase::Idle, .. }, [];
        cache_warming_end { "phase": "streaming", "provider": "p", "model": "m", "outcome": "hit", "usage": { "cacheRead": 9 } }
            => CacheWarmingEnd { outcome: WarmingOutcome::Hit, usage: Some(Usage { cache_read: 9, .. }), .. }, [];
        retry_fallback_applied { "from": "p/main:high", "to": "p/spare", "role": "default" }
            => RetryFallbackApplied { to, .. } if to == "p/spare", [];
        retry_fallback_succeeded { "model": "p/spare", "role": "default" } => RetryFallbackSucceeded { .. }, [];
        model_changed {} => ModelChanged, [];
        config_warnings_changed {} => ConfigWarningsChanged, [];
        advisor_cost_changed {} => AdvisorCostChanged, [];
        advisor_yielded {} => AdvisorYielded, [];
        ttsr_triggered { "rules": [{ "name": "tabs", "path": "r.md", "content": "Use tabs." }] }
            => TtsrTriggered { rules } if rules[0].name == "tabs", ["info: A rule was added to the agent's instructions."];
        todo_reminder { "todos": [{ "content": "Test", "status": "in_progress" }], "attempt": 1, "maxAttempts": 3 }
            => TodoReminder { todos, .. } if todos[0].status == TodoStatus::InProgress,
            ["info: The agent goes on with its open items: 1."];
        todo_auto_clear {} => TodoAutoClear, [];
        irc_message { "message": { "role": "custom", "customType": "irc", "content": "Ping" } }
            => IrcMessage { message } if message.extra["customType"] == "irc", [];
        notice { "level": "error", "message": "The disk is full." }
            => Notice { level: NoticeLevel::Error, .. }, ["warning: The disk is full."];
        thinking_level_changed { "thinkingLevel": "xhigh" }
            => ThinkingLevelChanged { thinking_level: Some(ThinkingLevel::Xhigh), resolved: None, .. }, [];
        goal_updated {
            "goal": { "id": "g", "objective": "Ship", "status": "budget-limited" },
            "state": { "enabled": true, "mode": "exiting" }
        } => GoalUpdated { goal: Some(Goal { status: GoalStatus::BudgetLimited, .. }), state: Some(_) },
            ["info: The goal is budget-limited."];
        queue_update { "steering": ["Stop"], "followUp": [] } => QueueUpdate { steering, live_steered: 0, .. } if steering == &["Stop"], [];
        of_a_later_release {} => Unknown, [];
    }
}

#[test]
fn a_new_value_is_kept_as_it_was_spelled() {
    let frame = json!({ "type": "auto_compaction_start", "reason": "idle", "action": "fold-up" });
    let Ok(SessionEvent::AutoCompactionStart { action, .. }) = SessionEvent::deserialize(frame) else { panic!() };
    assert_eq!(action, CompactionAction::Other("fold-up".into()));
}

#[test]
fn a_reply_is_taken_back_only_if_another_replaces_it() {
    let cut = || [start("main"), delta("text", "Half"), end("error", "Half")];
    assert_eq!(chat(cut().into_iter().chain([start("main"), delta("text", " more")])), ["text Half", "text  more"]);
    assert_eq!(chat(cut().into_iter().chain([retry()]))[..2], ["text Half", "retract"]);
    assert_eq!(chat([start("main"), delta("text", "Done"), end("stop", "Done"), retry()]), ["text Done"]);

    let again = [
        start("main"),
        delta("text", "la la"),
        update(json!({ "type": "start" })),
        delta("text", "Ok"),
        end("stop", "Ok"),
    ];
    assert_eq!(chat(again), ["text la la", "retract", "retry 0 None: The model began to repeat itself.", "text Ok"]);
    assert_eq!(chat([start("main"), delta("text", "<x>Hi"), end("stop", "Hi")]), ["text <x>Hi", "retract", "text Hi"]);
}

#[test]
fn a_call_of_a_failed_reply_is_shown_only_if_it_ran_and_ids_are_never_shared() {
    let failed = |details: Value| {
        let result = json!({ "result": { "details": details } });
        chat([
            start("main"),
            end("error", ""),
            tool("tool_execution_start", json!({})),
            tool("tool_execution_end", result),
        ])
    };
    assert_eq!(failed(json!({ "executed": false })), [""; 0]);
    assert_eq!(failed(json!({})), ["call c {}", r#"result c {"ok":true,"result":""}"#]);
    assert_eq!(chat([(); 2].map(|()| tool("tool_execution_start", json!({})))), ["call c {}", "call c-1 {}"]);
}

#[test]
fn narration_is_part_of_the_answer() {
    let block = json!({ "type": "thinking", "thinking": "", "narration": true });
    let narrated = update(json!({ "type": "thinking_start", "contentIndex": 0, "block": block }));
    assert_eq!(chat([start("main"), narrated, delta("thinking", "So")]), ["text So"]);
    assert_eq!(chat([start("main"), delta("thinking", "So")]), ["reasoning So"]);
}

#[test]
fn each_call_is_billed_once_and_to_its_own_model() {
    let mut mapper = mapper();
    call_model(&mapper, "main", 3, Some("Busy."));
    call_model(&mapper, "main", 10, None);
    assert_eq!(feed(&mut mapper, [start("main"), end("stop", "")]).0, ["usage 13", "retry 3 None: Busy.", "usage 10"]);

    call_model(&mapper, "main", 5, Some("Down."));
    let fallback = json!({ "type": "retry_fallback_applied", "from": "a", "to": "b", "role": "default" });
    feed(&mut mapper, [start("main"), end("error", ""), fallback, retry()]);
    call_model(&mapper, "spare", 7, None);
    assert_eq!(feed(&mut mapper, [start("spare")]).0, [r#"retry 15 Some("spare"): Down."#, "usage 7"]);
}

#[test]
fn what_is_recorded_grows_with_the_answer() {
    let size = |lines: usize| {
        let output = |upto: usize| (0..upto).map(|line| format!("line {line:05}\n")).collect::<String>();
        let mut frames = vec![start("main")];
        frames.extend((0..lines).flat_map(|upto| {
            [delta("toolcall", "0123456789"), tool("tool_stream_update", json!({ "update": output(upto) }))]
        }));
        frames.push(tool("tool_execution_start", json!({})));
        frames.extend(
            (0..=lines).map(|upto| tool("tool_execution_update", json!({ "partialResult": says(&output(upto)) }))),
        );
        let session = feed(&mut mapper(), frames).1;
        assert_eq!(session.iter().filter_map(|event| event["delta"].as_str()).collect::<String>(), output(lines));
        let arguments = session.iter().filter_map(|event| event["assistantMessageEvent"]["delta"].as_str());
        assert_eq!(arguments.collect::<String>(), "0123456789".repeat(lines));
        json::to_vec(&session).len()
    };
    assert!(size(400) < 2 * size(200) + 1000);
}

#[test]
fn a_recorded_event_holds_no_prompt_of_the_product_and_no_address() {
    let asked = json!({ "type": "message_end", "messageId": "m", "message": { "role": "user", "content": "Hi, and a secret" } });
    let mut failed = retry();
    failed["errorMessage"] = "No answer from http://127.0.0.1:42200/v1".into();
    let session = feed(&mut mapper(), [asked, failed]).1;
    assert_eq!((&session[0]["messageId"], &session[0]["message"]["content"]), (&json!("0.1.m"), &json!("Hi")));
    assert!(!session[1].to_string().contains("127.0.0.1"), "{}", session[1]);
}
