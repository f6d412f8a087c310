//! `turnd chat`: one answer, or a conversation, in the terminal.

mod ask;
mod follow;
mod terminal;

use std::{
    convert::Infallible,
    future::pending,
    io::{self, IsTerminal},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use reqwest::StatusCode;
use serde_json::json;
use tokio::{
    select,
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};
use uuid::Uuid;

use self::{
    follow::{Follower, post},
    terminal::{Keyboard, Screen, harmless},
};
use super::client::{Client, Error};
use crate::model::{Answer, Event, Failure, Object, Status, ThreadId, TurnId};

/// What to say, and where.
#[derive(clap::Args)]
pub struct Args {
    /// What to say. Without it, each line of stdin is a turn of one conversation
    message: Option<String>,
    /// The thread to go on with [default: a new one]
    #[arg(long, value_name = "ID")]
    thread: Option<ThreadId>,
    /// The name of a table under `models` in the configuration
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
}

/// Runs the command.
pub async fn run(client: Client, args: Args) -> Result<()> {
    let thread = args.thread.map_or_else(|| Uuid::new_v4().to_string(), |thread| thread.to_string());
    let chat = Chat { client, thread, model: args.model, screen: Screen::default(), turn: watch::Sender::default() };
    let mut user = User { keyboard: Keyboard::default(), interrupts: signal(SignalKind::interrupt())? };
    let ended = match args.message {
        Some(message) => chat.turn(&message, &mut user).await,
        None => chat.converse(&mut user).await,
    };
    match ended {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        // An error may quote the producer.
        ended => ended.map_err(|error| anyhow!("{}", harmless(&format!("{error:#}")))),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

struct User {
    keyboard: Keyboard,
    interrupts: Signal,
}

#[derive(Debug, thiserror::Error)]
#[error("left without waiting; the turn may still be running")]
struct Left;

struct Chat {
    client: Client,
    thread: String,
    model: Option<String>,
    screen: Screen,
    turn: watch::Sender<Turn>,
}

/// What the stream has said of the latest turn.
#[derive(Default)]
struct Turn {
    id: Option<TurnId>,
    /// The asks that are open, oldest first.
    asks: IndexMap<String, Object>,
    failure: Option<Failure>,
    /// Whether this turn or an earlier one was admitted.
    thread_exists: bool,
}

impl Chat {
    /// A person can try again after a turn that failed. A script stops there.
    async fn converse(&self, user: &mut User) -> Result<()> {
        let interactive = io::stdin().is_terminal();
        loop {
            if interactive {
                self.screen.prompt("> ");
            }
            let line = select! {
                line = user.keyboard.line() => line.context("cannot read stdin")?,
                _ = user.interrupts.recv() => None,
            };
            match line {
                None => break,
                Some(line) if line.trim().is_empty() => {}
                Some(line) => match self.turn(&line, user).await {
                    Err(error) if interactive && !error.is::<Left>() && !is_closed_pipe(&error) => {
                        self.screen.remark(&format!("[error] {error:#}"));
                    }
                    ended => ended?,
                },
            }
        }
        if interactive {
            self.screen.remark("");
        }
        Ok(())
    }

    async fn turn(&self, message: &str, user: &mut User) -> Result<()> {
        let thread_exists = self.turn.borrow().thread_exists;
        self.turn.send_replace(Turn { thread_exists, ..Turn::default() });
        let request =
            json!({ "threadId": self.thread, "turnId": Uuid::new_v4(), "content": message, "model": self.model });
        let follower = Follower::new(&self.client, &self.screen, request, thread_exists);
        let status = select! {
            status = follower.follow(|event| self.show(event)) => status,
            Err(error) = self.answer_asks(&mut user.keyboard) => Err(error),
            Err(error) = self.cancel_on_interrupt(&mut user.interrupts) => Err(error),
        };
        let finished = self.screen.finish();
        match (status?, &self.turn.borrow().failure) {
            (Status::Complete, _) => Ok(finished?),
            (Status::Cancelled, _) => bail!("the turn was cancelled"),
            (_, Some(Failure { code, message })) => bail!("{message} ({code})"),
            (status, None) => bail!("the turn ended as `{}`", status.as_str()),
        }
    }

    fn show(&self, event: Event) -> Result<()> {
        let screen = &self.screen;
        match event {
            Event::Turn { turn_id } => self.turn.send_modify(|turn| {
                if !turn.thread_exists {
                    screen.remark(&format!("[thread] {}", self.thread));
                }
                (turn.id, turn.thread_exists) = (Some(turn_id), true);
            }),
            Event::Text(delta) => screen.answer(&delta.text).context("cannot write the answer")?,
            Event::Reasoning(delta) => screen.reasoning(&delta.text),
            Event::ToolCall { call } => {
                screen.remark(&format!("[tool] {} {:.200}", call.tool_name, call.args.to_string()))
            }
            Event::ToolResult(result) if !result.outcome.ok => {
                let why = result.outcome.message.unwrap_or_default();
                screen.remark(&format!("[tool failed] {} {why:.200}", result.tool_name));
            }
            Event::Notice(notice) => screen.remark(&format!("[{}] {}", notice.notice_kind, notice.text)),
            Event::Interaction { request } => {
                let id = request.get("id").and_then(|id| id.as_str()).context("an ask has no id")?.to_owned();
                self.turn.send_modify(|turn| drop(turn.asks.insert(id, request)));
            }
            Event::InteractionCancel { data } => self.close_ask(&data.id),
            Event::InteractionAnswered { data } => self.close_ask(&data.id),
            Event::Error { data } => self.turn.send_modify(|turn| turn.failure = Some(data)),
            _ => {}
        }
        Ok(())
    }

    fn close_ask(&self, id: &str) {
        self.turn.send_modify(|turn| drop(turn.asks.shift_remove(id)));
    }

    /// Waits until `find` finds something in the turn.
    async fn until<T>(&self, find: impl Fn(&Turn) -> Option<T>) -> T {
        let mut turn = self.turn.subscribe();
        loop {
            if let Some(found) = find(&turn.borrow_and_update()) {
                return found;
            }
            turn.changed().await.expect("the sender is in `self`");
        }
    }

    /// Runs beside the stream, because an ask may expire, or be answered elsewhere, while the person thinks.
    async fn answer_asks(&self, keyboard: &mut Keyboard) -> Result<Infallible> {
        loop {
            let (id, request) = self.until(|turn| turn.asks.first().map(|(id, ask)| (id.clone(), ask.clone()))).await;
            let Answer { outcome, data, .. } = select! {
                answer = ask::answer(&request, keyboard, &self.screen) => answer?,
                () = self.until(|turn| (!turn.asks.contains_key(&id)).then_some(())) => {
                    self.screen.remark("\n[closed] the ask no longer waits for an answer");
                    continue;
                }
            };
            let body = json!({ "threadId": self.thread, "id": id, "outcome": outcome, "data": data });
            match post(&self.client, "/api/chat/interactions", Some(&body), &self.screen).await {
                Ok(()) => {}
                Err(error @ Error::Refused { status: StatusCode::GONE, .. }) => {
                    self.screen.remark(&format!("[closed] {error}"))
                }
                Err(error) => {
                    // The ask stays open for another client, and the stream goes on when that has answered.
                    self.screen.remark(&format!("[not answered] {error} Answer it elsewhere, or cancel with Ctrl-C."));
                    ensure!(io::stdin().is_terminal(), "the turn waits for an answer that only a person can give");
                }
            }
            self.close_ask(&id);
        }
    }

    /// The first Ctrl-C cancels the turn, whose stream then ends. The second one does not wait for that.
    async fn cancel_on_interrupt(&self, interrupts: &mut Signal) -> Result<Infallible> {
        interrupts.recv().await;
        self.screen.remark("[cancelling] press Ctrl-C again to leave at once");
        let cancel = async {
            let id = self.until(|turn| turn.id).await;
            let cancelled = post(&self.client, &format!("/api/turns/{id}/cancel"), None, &self.screen).await;
            cancelled.context("cannot cancel the turn")?;
            pending().await
        };
        select! {
            failed = cancel => failed,
            _ = interrupts.recv() => Err(Left.into()),
        }
    }
}
