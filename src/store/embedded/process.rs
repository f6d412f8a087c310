//! A child process that does not outlive turnd, even when turnd is killed.
//!
//! The signal is always SIGINT, PostgreSQL's fast shutdown: after SIGTERM it would wait for its clients to leave.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::sync::oneshot;

use super::POLL;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// After this the shutdown checkpoint is given up. Nothing is lost: the next start replays the log.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const QUIT_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle on a child, which is told to stop when this is dropped.
#[derive(Debug)]
pub(super) struct Process {
    id: u32,
    /// A message says that the child should stay up from now on. Closing it is the request to stop.
    keep: mpsc::Sender<()>,
    exit: oneshot::Receiver<ExitStatus>,
}

impl Process {
    /// Starts `command` with its output in `log`.
    pub(super) async fn spawn(mut command: Command, log: File) -> Result<Self> {
        let program = command.get_program().display().to_string();
        command.stdout(log.try_clone()?).stderr(log);
        let watchdog = Watchdog::spawn().context("cannot run /bin/sh")?;
        let mut child = watchdog.run(&mut command).with_context(|| format!("cannot run {program}"))?;
        let id = child.id();
        let (keep, kept) = mpsc::channel();
        let (report_exit, exit) = oneshot::channel();

        // Not a task, as the child must still be stopped and reaped once the runtime that started it has gone.
        thread::Builder::new().name("postgres".to_owned()).spawn(move || {
            let outcome = watch(&mut child, &kept);
            drop(watchdog);
            match outcome {
                Ok(status) => {
                    let _ = report_exit.send(status);
                }
                Err(error) => tracing::error!(program, %error, "lost track of a child process"),
            }
        })?;
        Ok(Self { id, keep, exit })
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    /// From now on, it is logged as an error if the child ends by itself.
    pub(super) fn expect_to_stay(&self) {
        let _ = self.keep.send(());
    }

    /// The exit status, once, if the child has ended.
    pub(super) fn exited(&mut self) -> Option<ExitStatus> {
        self.exit.try_recv().ok()
    }

    /// Waits for the child to end by itself.
    pub(super) async fn wait(&mut self) -> Result<ExitStatus> {
        (&mut self.exit).await.context("the child's exit status is unknown")
    }

    /// Tells the child to stop, and waits until it has.
    pub(super) async fn stop(self) -> Result<ExitStatus> {
        drop(self.keep);
        self.exit.await.context("the child's exit status is unknown")
    }
}

/// Waits for the child, and stops it once `kept` closes. As only this thread reaps it, no signal can hit a reused id.
fn watch(child: &mut Child, kept: &mpsc::Receiver<()>) -> io::Result<ExitStatus> {
    let mut should_stay = false;
    loop {
        match kept.recv_timeout(WATCH_INTERVAL) {
            Ok(()) => should_stay = true,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if let Some(status) = child.try_wait()? {
            if should_stay {
                tracing::error!(%status, "embedded PostgreSQL ended: see postgres.log, and restart turnd");
            }
            return Ok(status);
        }
    }
    for (signal, patience) in [(Signal::SIGINT, STOP_TIMEOUT), (Signal::SIGQUIT, QUIT_TIMEOUT)] {
        kill(Pid::from_raw(child.id().cast_signed()), signal)?;
        let sent = Instant::now();
        while sent.elapsed() < patience {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            thread::sleep(POLL);
        }
    }
    child.kill()?;
    child.wait()
}

/// A shell that leads a process group, and signals that group when its pipe from turnd closes.
///
/// It exists before the child does, so there is no moment at which a kill leaves an orphan. Linux's parent-death
/// signal is no alternative: process-wrap's hook for it fails after a change of user, as it signals the parent.
struct Watchdog(Child);

impl Watchdog {
    fn spawn() -> io::Result<Self> {
        // The second signal is for a child that inherited an ignored SIGINT and had no handler yet.
        let script = "trap '' HUP INT TERM; read -r line; kill -INT 0; sleep 1; kill -INT 0";
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).env_clear().current_dir("/");
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // In turnd's own group, Ctrl-C would stop the database before turnd has written its last to it.
        shell.process_group(0).spawn().map(Self)
    }

    fn run(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.0.id().cast_signed()).spawn()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn the_watchdog_ends_the_child_when_its_pipe_closes() {
        let mut watchdog = Watchdog::spawn().unwrap();
        // A test run as a background job inherits an ignored SIGINT, which `env` undoes.
        let mut cat = Command::new("env");
        cat.args(["--default-signal=INT", "cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = watchdog.run(&mut cat).unwrap();
        let mut input = child.stdin.take().unwrap();
        io::Write::write_all(&mut input, b"x").unwrap();
        io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();

        drop(watchdog.0.stdin.take());
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::SIGINT as i32));
    }
}
