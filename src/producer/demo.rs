//! The `demo` producer: a script that lets someone try turnd before they have a model.

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use async_trait::async_trait;
use dashmap::DashMap;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Call, Control, ControlError, Output, OutputStream, Producer};
use crate::model::{Answer, AskOutcome, Event, TokenCounts, TurnId, TurnInfo, json};

const PACE: Duration = Duration::from_millis(45);
const ECHOED_CHARS: usize = 200;
const COLOURS: [&str; 3] = ["red", "green", "blue"];

const INTRODUCTION: &str = "This is turnd's demo producer. Its answer is scripted, and no model is running.\n\n";
const ADVICE: &str = "Drop the connection while this streams: the turn goes on, and its replay has every word. \
    Put the word \"tool\" or \"ask\" in a message to see a tool call or a question.\n\n\
    For a real model, start turnd with OPENAI_API_KEY and OPENAI_MODEL set, \
    and OPENAI_BASE_URL if the server is not OpenAI's.";

/// The colour that the user picked, or `None` if they did not pick one.
type Pick = Option<&'static str>;
type Listeners = DashMap<TurnId, watch::Sender<Pick>>;

#[derive(Default)]
pub struct Demo {
    listeners: Arc<Listeners>,
}

#[async_trait(?Send)]
impl Producer for Demo {
    fn produce(&self, call: Call) -> OutputStream {
        let (listener, picks) = watch::channel(None);
        self.listeners.insert(call.turn.turn_id, listener.clone());
        // The script follows from the prompt, so a cursor is the number of steps taken.
        let taken = call.resume.and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
        let steps = script(&call.input.prompt.text()).into_iter();
        let run = Run { steps, taken, picks, listener, turn: call.turn.turn_id, listeners: self.listeners.clone() };
        let events = stream::unfold(run.skip_taken(), |mut run| async { Some((run.step().await?, run)) });
        events.chain(stream::iter([Output::Done { finish_reason: Some("stop".into()) }])).map(Ok).boxed_local()
    }

    fn resumable(&self) -> bool {
        true
    }

    async fn control(&self, turn: &TurnInfo, message: &Control) -> Result<(), ControlError> {
        if let Control::Answer(Answer { outcome, data, .. }) = message {
            let listener = self.listeners.get(&turn.turn_id).ok_or_else(|| anyhow!("the turn is not running"))?;
            let picked = data.get("colour").filter(|_| *outcome == AskOutcome::Accepted);
            listener.send_replace(COLOURS.into_iter().find(|colour| picked.is_some_and(|all| all[0] == *colour)));
        }
        Ok(())
    }
}

enum Step {
    Say(Event),
    /// Waits for the answer to the ask, and says what it was.
    Listen,
}

struct Run {
    steps: std::vec::IntoIter<Step>,
    taken: usize,
    picks: watch::Receiver<Pick>,
    listener: watch::Sender<Pick>,
    turn: TurnId,
    listeners: Arc<Listeners>,
}

impl Run {
    fn skip_taken(mut self) -> Self {
        self.steps.by_ref().take(self.taken).for_each(drop);
        self
    }

    async fn step(&mut self) -> Option<Output> {
        let event = match self.steps.next()? {
            Step::Say(event) => {
                tokio::time::sleep(PACE).await;
                event
            }
            Step::Listen => {
                self.picks.changed().await.ok()?;
                Event::text(format!("You picked {}.\n\n", self.picks.borrow().unwrap_or("no colour")))
            }
        };
        self.taken += 1;
        Some(Output::Resumable(event, self.taken.to_string()))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.listeners.remove_if(&self.turn, |_, listener| listener.same_channel(&self.listener));
    }
}

fn script(prompt: &str) -> Vec<Step> {
    let has = |word: &str| prompt.split(|c: char| !c.is_alphanumeric()).any(|other| other.eq_ignore_ascii_case(word));
    let prompt_words = prompt.split_whitespace().count();
    let mut echo: String = prompt.chars().take(ECHOED_CHARS).collect();
    if echo.len() < prompt.len() {
        echo.push('…');
    }

    let mut steps: Vec<_> = words(INTRODUCTION, Event::text).collect();
    steps.push(Step::Say(Event::text(format!("You said: {echo}\n\n"))));
    if has("tool") {
        let (id, name) = ("demo-call", "count_words");
        steps.extend(words("A tool can count the words of this message.", Event::reasoning));
        steps.push(say(json!({ "type": "tool_call", "id": id, "name": name, "args": { "text": echo } })));
        let outcome = json!({ "ok": true, "result": { "words": prompt_words } });
        steps.push(say(json!({ "type": "tool_result", "toolCallId": id, "toolName": name, "outcome": outcome })));
        steps.extend(words(&format!("The tool's word count is {prompt_words}.\n\n"), Event::text));
    }
    if has("ask") {
        let options = COLOURS.map(|colour| json!({ "value": colour, "label": colour }));
        let field = json!({ "type": "select", "name": "colour", "label": "Colour", "options": options });
        let request = json!({ "id": "demo-ask", "title": "Which colour?", "answerSpec": { "fields": [field] } });
        steps.extend([say(json!({ "type": "interaction", "data": { "request": request } })), Step::Listen]);
    }
    steps.extend(words(ADVICE, Event::text));
    let (prompt_tokens, completion_tokens) = (prompt_words as u32, steps.len() as u32);
    let usage = TokenCounts { prompt_tokens, completion_tokens, ..TokenCounts::default() };
    steps.push(Step::Say(Event::Usage { usage: usage.into() }));
    steps
}

fn words(text: &str, event: fn(String) -> Event) -> impl Iterator<Item = Step> {
    text.split_inclusive(' ').map(move |word| Step::Say(event(word.into())))
}

fn say(event: Value) -> Step {
    Step::Say(Event::parse(&json::to_vec(&event)).expect("the script's events are valid"))
}
