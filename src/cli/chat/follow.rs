//! Starts a turn and reads its log to the end, over as many connections as that takes.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::{Method, Response, header::CONTENT_TYPE};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::terminal::Screen;
use crate::{
    cli::client::{Client, Error},
    model::{Event, Seq, Status, TurnId},
};

/// Long enough for a restart, and for another node to take the turn over.
const PATIENCE: Duration = Duration::from_secs(75);
/// For a server that has not been reached at all, which more likely has another address than is starting.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);

/// The waits between the tries of one outage.
#[derive(Default)]
struct Backoff {
    since: Option<Instant>,
}

impl Backoff {
    /// Waits for the next try, or gives the error back if there should be none.
    async fn after(&mut self, error: Error, patience: Duration, screen: &Screen) -> Result<(), Error> {
        if !error.is_transient() || self.since.is_some_and(|since| since.elapsed() > patience) {
            return Err(error);
        }
        let since = self.since.get_or_insert_with(|| {
            screen.remark(&format!("[retrying] {error}"));
            Instant::now()
        });
        let wait = (since.elapsed() / 2).clamp(Duration::from_millis(100), Duration::from_secs(2));
        sleep(wait.mul_f64(0.5 + fastrand::f64())).await;
        Ok(())
    }
}

/// Sends a POST that is safe to repeat until it is taken.
pub async fn post(client: &Client, path: &str, body: Option<&Value>, screen: &Screen) -> Result<(), Error> {
    let mut backoff = Backoff::default();
    while let Err(error) = client.send(Method::POST, path, body).await {
        backoff.after(error, PATIENCE, screen).await?;
    }
    Ok(())
}

/// A reader's place in a turn.
pub struct Follower<'a> {
    client: &'a Client,
    screen: &'a Screen,
    /// It has a `turnId`, so sending it again starts nothing new.
    request: Value,
    reached: bool,
    turn: Option<TurnId>,
    seq: Seq,
    backoff: Backoff,
}

impl<'a> Follower<'a> {
    /// `reached` says whether an earlier turn has found the server.
    pub fn new(client: &'a Client, screen: &'a Screen, request: Value, reached: bool) -> Self {
        Self { client, screen, request, reached, turn: None, seq: 0, backoff: Backoff::default() }
    }

    /// Shows each event once and in order. Only `turn_status` ends a turn: the end of a body never does.
    pub async fn follow(mut self, mut show: impl FnMut(Event) -> Result<()>) -> Result<Status> {
        loop {
            let error = match self.connect().await {
                Ok(response) => match self.read(response, &mut show).await {
                    Ok(status) => return Ok(status),
                    Err(error) => error.downcast()?,
                },
                Err(error) => error,
            };
            self.reached |= !matches!(error, Error::Unreachable { .. });
            let patience = if self.reached { PATIENCE } else { FIRST_PATIENCE };
            self.backoff.after(error, patience, self.screen).await.map_err(|error| match self.turn {
                Some(turn) => anyhow!("the answer of turn {turn} is incomplete: {error}"),
                None => error.into(),
            })?;
        }
    }

    async fn connect(&mut self) -> Result<Response, Error> {
        let response = match self.turn {
            Some(turn) => {
                self.client.send(Method::GET, &format!("/api/chat/replay/{turn}?fromSeq={}", self.seq), None).await?
            }
            None => self.client.send(Method::POST, "/api/chat", Some(&self.request)).await?,
        };
        let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
        if !header(CONTENT_TYPE.as_str()).is_some_and(|kind| kind.starts_with("application/x-ndjson")) {
            // A context gate may answer in the turn's place, with any status.
            return Err(self.client.refusal(response).await);
        }
        self.turn = self.turn.or(header("x-turn-id").and_then(|id| id.parse().ok()));
        Ok(response)
    }

    async fn read(&mut self, mut response: Response, show: &mut impl FnMut(Event) -> Result<()>) -> Result<Status> {
        let mut line = Vec::new();
        loop {
            let chunk = self.client.wait(response.chunk()).await.inspect_err(|error| {
                // A server that takes the call and then says nothing may only have a slow heartbeat.
                self.backoff.since.take_if(|_| matches!(error, Error::Silent));
            })?;
            let chunk = chunk.ok_or_else(|| Error::Broken("the stream ended before the turn did".into()))?;
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if !line.ends_with(b"\n") {
                    continue;
                }
                match self.take(line.trim_ascii())? {
                    Some(Event::TurnStatus { status }) => return Ok(status),
                    Some(event) => show(event)?,
                    None => {}
                }
                line.clear();
            }
        }
    }

    /// The line's event, unless it is a heartbeat or a repeat.
    fn take(&mut self, line: &[u8]) -> Result<Option<Event>> {
        #[derive(Deserialize)]
        struct Numbered {
            seq: Option<Seq>,
        }
        if line.is_empty() {
            return Ok(None);
        }
        let Numbered { seq } = serde_json::from_slice(line).context("the stream has a line that is not an event")?;
        match seq {
            Some(seq) if seq <= self.seq => return Ok(None),
            Some(seq) if seq > self.seq + 1 => return Err(Error::Broken("the stream skipped a line".into()).into()),
            _ => self.backoff = Backoff::default(),
        }
        let Some(seq) = seq else { return Ok(None) };
        let event = Event::parse(line).map_err(|why| anyhow!("cannot read line {seq} of the stream: {why}"))?;
        if let Event::Turn { turn_id } = event {
            self.turn = Some(turn_id);
        }
        self.seq = seq;
        Ok(Some(event))
    }
}
