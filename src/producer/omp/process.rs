//! One omp process: its frames in both directions, and its end.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    process::{Command, Stdio},
    rc::Rc,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    sync::mpsc,
    task::{JoinSet, yield_now},
};

use super::{frames, watch::Limit};
use crate::model::json;

/// How much of the end of its standard error is kept, for the log.
const STDERR_BYTES: usize = 1024;

/// It is killed when it is dropped.
pub struct Process {
    pub group: Rc<Group>,
    commands: mpsc::UnboundedSender<Vec<u8>>,
    frames: mpsc::Receiver<Result<Value>>,
    stderr: Rc<RefCell<VecDeque<u8>>>,
    sent: u64,
    _pipes: JoinSet<()>,
}

/// The process group that it leads.
pub struct Group {
    pub id: i32,
    /// The limit that it was killed for.
    pub exceeded: Cell<Option<Limit>>,
    /// It is reaped only once this is dropped, so until then no other process can get its id.
    _leader: tokio::process::Child,
}

impl Group {
    pub fn kill_for(&self, limit: Limit) {
        self.exceeded.set(Some(limit));
        self.kill();
    }

    fn kill(&self) {
        _ = killpg(Pid::from_raw(self.id), Signal::SIGKILL);
    }
}

impl Process {
    /// The calling thread must outlive the process, since a sandbox dies with the thread that started it.
    pub fn spawn(command: Command) -> Result<Self> {
        let mut command = tokio::process::Command::from(command);
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {:?}", command.as_std().get_program()))?;
        let (Some(id), Some(mut input), Some(output), Some(mut errors)) =
            (child.id(), child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("a new child has an id and the pipes that were asked for")
        };

        let mut pipes = JoinSet::new();
        let (commands, mut unsent) = mpsc::unbounded_channel::<Vec<u8>>();
        pipes.spawn_local(async move {
            while let Some(line) = unsent.recv().await
                && input.write_all(&line).await.is_ok()
            {}
        });
        let (read, frames) = mpsc::channel(16);
        pipes.spawn_local(async move {
            let mut output = BufReader::new(output);
            loop {
                let frame = frames::read(&mut output).await;
                let failed = frame.is_err();
                if read.send(frame).await.is_err() || failed {
                    break;
                }
            }
        });
        let stderr = Rc::<RefCell<VecDeque<u8>>>::default();
        let tail = stderr.clone();
        pipes.spawn_local(async move {
            let mut buffer = [0; STDERR_BYTES];
            while let Ok(length @ 1..) = errors.read(&mut buffer).await {
                let mut tail = tail.borrow_mut();
                tail.extend(&buffer[..length]);
                let excess = tail.len().saturating_sub(STDERR_BYTES);
                tail.drain(..excess);
            }
        });
        let group = Rc::new(Group { id: id.cast_signed(), exceeded: None.into(), _leader: child });
        Ok(Self { group, commands, frames, stderr, sent: 0, _pipes: pipes })
    }

    /// If the process has died, [`Process::frame`] says so.
    pub fn write(&self, frame: &Value) {
        let mut line = json::to_vec(frame);
        line.push(b'\n');
        drop(self.commands.send(line));
    }

    /// Sends a command, and returns its id.
    pub fn send(&mut self, mut command: Value) -> String {
        self.sent += 1;
        let id = format!("c{}", self.sent);
        command["id"] = id.as_str().into();
        // omp takes an absent key for "not set", but wants `events` spelled out.
        command
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|key, value| !value.is_null() || key == "events"));
        self.write(&command);
        id
    }

    pub async fn frame(&mut self) -> Result<Value> {
        let error = match self.frames.recv().await {
            Some(Ok(frame)) => return Ok(frame),
            Some(Err(error)) => error,
            None => anyhow!("its output ended"),
        };
        Err(anyhow!("omp: {error:#}: {}", String::from_utf8_lossy(self.stderr.borrow_mut().make_contiguous()).trim()))
    }

    /// Sends a command outside a run, and returns its response. What comes before that is dropped.
    pub async fn exchange(&mut self, command: Value) -> Result<Value> {
        let id = self.send(command);
        loop {
            let frame = self.frame().await?;
            if frame["type"] == "response" && frame["id"] == *id {
                return Ok(frame);
            }
        }
    }

    /// As `exchange`, for a command that must succeed. Returns its `data`.
    pub async fn request(&mut self, command: Value) -> Result<Value> {
        let mut response = self.exchange(command).await?;
        ensure!(response["success"] == true, "omp refused {}: {}", response["command"], response["error"]);
        Ok(response["data"].take())
    }

    /// Drops what it wrote between turns. False if it has died, or has begun a run that no turn asked for.
    pub async fn is_at_rest(&mut self) -> bool {
        while !self.frames.is_empty() {
            if !self.frame().await.is_ok_and(|frame| frame["type"] != "agent_start") {
                return false;
            }
            yield_now().await;
        }
        !self.frames.is_closed()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.group.kill();
    }
}
