//! A turn's exchange with omp, from its first command until the session has settled.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::Value;

use super::{
    Job, Setup,
    dialogs::{Dialogs, Step},
    folders::{Folder, blocking},
    mapping::Mapper,
    process::Process,
    prompt::{self, Uploads},
};
use crate::{
    model::{Mention, Prompt},
    producer::{Control, ControlError, upstream::for_users},
};

/// Frames that are no session events and that a turn has no use for, by the start of their type.
const IGNORED: [&str; 13] = [
    "ready",
    "available_commands_update",
    "command_output",
    "session_info_update",
    "config_update",
    "loop_updated",
    "paused_changed",
    "host_",
    "subagent_",
    "btw_",
    "live_",
    "dictation_",
    "extension_",
];

pub struct Run<'a> {
    setup: &'a Arc<Setup>,
    folder: &'a Folder,
    pub process: &'a mut Process,
    pub mapper: &'a mut Mapper,
    dialogs: Dialogs,
    /// The type of each command that has no outcome yet, by its id.
    pending: HashMap<String, String>,
    /// A background job or a goal makes omp go on after a prompt's result.
    is_settled: bool,
    /// Whether a message of this turn has entered omp's session.
    pub was_heard: bool,
    failure: Option<String>,
}

pub enum End {
    Whole,
    /// With a sentence for the user.
    Failed(String),
    /// The turn has stopped reading.
    Dropped,
}

impl<'a> Run<'a> {
    pub fn new(setup: &'a Arc<Setup>, folder: &'a Folder, process: &'a mut Process, mapper: &'a mut Mapper) -> Self {
        let (dialogs, pending) = Default::default();
        Self { setup, folder, process, mapper, dialogs, pending, is_settled: true, was_heard: false, failure: None }
    }

    pub fn send(&mut self, command: Value) {
        let kind = command["type"].as_str().unwrap_or_default().to_owned();
        self.pending.insert(self.process.send(command), kind);
    }

    /// If omp is at work, the message steers it. Unlike a `steer` command, a prompt gets a result.
    pub async fn prompt(&mut self, recap: String, prompt: Prompt, mentions: Vec<Mention>) -> Result<()> {
        let (folder, seen) = (self.folder.clone(), self.setup.seen(self.folder, "uploads"));
        let (takes_images, has_files) = (self.setup.takes_images, matches!(prompt, Prompt::Parts(_)));
        let write = move || {
            prompt::command(&recap, &prompt, &mentions, &Uploads { folder: &folder, seen: &seen, takes_images })
        };
        let mut command = if has_files { blocking(write).await } else { write() }?;
        command["streamingBehavior"] = "steer".into();
        self.send(command);
        Ok(())
    }

    /// An error means that the process is lost.
    pub async fn drive(&mut self, job: &mut Job) -> Result<End> {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        while !(self.pending.is_empty() && self.is_settled) {
            // The turn reads nothing while it waits for a control to be heard, so a full channel must not block those.
            tokio::select! {
                biased;
                () = job.outputs.closed() => return Ok(End::Dropped),
                Some((control, heard)) = job.controls.recv() => {
                    // A caller that gave up has queued its message instead.
                    if !heard.is_closed() {
                        drop(heard.send(self.control(control).await));
                    }
                }
                Ok(room) = job.outputs.reserve(), if !self.mapper.out.is_empty() => {
                    room.send(Ok(self.mapper.out.pop_front().expect("it is not empty")));
                }
                _ = ticks.tick() => self.mapper.tick(),
                frame = self.process.frame(), if self.mapper.out.is_empty() => self.frame(frame?),
            }
        }
        job.stop_listening();
        // A run that a goal or a background job began has no result to say so.
        let failure = self.failure.take().or(self.mapper.has_failed().then(|| "The agent's last reply failed.".into()));
        Ok(failure.map_or(End::Whole, End::Failed))
    }

    async fn control(&mut self, control: Control) -> Result<(), ControlError> {
        match control {
            Control::Answer(answer) => self.dialogs.answer(&answer).iter().for_each(|reply| self.process.write(reply)),
            Control::Steer { .. } if self.pending.values().any(|kind| kind == "compact") => {
                return Err(ControlError::Unsupported);
            }
            Control::Steer { prompt, .. } => self.prompt(String::new(), prompt, Vec::new()).await?,
            Control::Cancel => {}
        }
        Ok(())
    }

    fn frame(&mut self, frame: Value) {
        let (kind, id) = (frame["type"].as_str().unwrap_or_default(), frame["id"].as_str().unwrap_or_default());
        match kind {
            "response" => self.response(id, &frame),
            "prompt_result" => {
                if self.pending.remove(id).is_some() {
                    self.is_settled = frame["sessionSettled"] == true;
                    self.failure = (frame["status"] != "completed").then(|| refused(&frame["error"]["message"]));
                }
            }
            "session_settled" => self.is_settled = true,
            "extension_ui_request" => match self.dialogs.request(&frame) {
                Step::Show(event) => self.mapper.push(event),
                Step::Decline(reply) => {
                    self.process.write(&reply);
                    self.mapper.notice("auto-declined", "The agent asked something that cannot be shown.", None);
                }
                Step::Ignore => {}
            },
            "rpc_frame_error" | "extension_error" => {
                tracing::warn!(kind, error = for_users(&frame["error"].to_string()), "omp reports a fault");
                self.mapper.notice("warning", "One of the agent's events was lost.", None);
            }
            _ if IGNORED.iter().any(|start| kind.starts_with(start)) => {}
            _ => {
                self.is_settled &= kind != "agent_start";
                self.was_heard |= kind == "message_end";
                self.mapper.event(frame);
            }
        }
    }

    fn response(&mut self, id: &str, frame: &Value) {
        let Some(kind) = self.pending.get(id) else { return };
        match (&**kind, frame["success"] == true) {
            ("prompt", true) if frame["data"]["agentInvoked"] != false => return,
            ("goal", true) => self.is_settled &= frame["data"]["goal"]["status"] != "active",
            (_, true) => {}
            ("compact", false) if self.mapper.compaction_was_skipped => {}
            (_, false) => self.failure = Some(refused(&frame["error"])),
        }
        self.pending.remove(id);
    }
}

fn refused(why: &Value) -> String {
    format!("The agent could not go on: {}", for_users(why.as_str().unwrap_or("it was interrupted.")))
}
