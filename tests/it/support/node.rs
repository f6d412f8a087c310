//! The turnd binary.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use parking_lot::Mutex;
use serde_json::json;

use super::{Api, eventually};

pub const ADMIN_KEY: &str = "an-admin-key-for-the-tests";

/// The binary, in `dir`, with none of the developer's own settings.
pub fn turnd(dir: &std::path::Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_turnd"));
    let kept = ["PATH", "HOME", "TMPDIR", "RUST_LOG", "TURND_POSTGRES_BIN"];
    command.current_dir(dir).env_clear().envs(std::env::vars().filter(|(name, _)| kept.contains(&name.as_str())));
    command
}

/// A running turnd, which is killed when dropped. What it wrote is shown if the test fails.
pub struct Node {
    pub url: String,
    pub config: String,
    process: Child,
    log: Arc<Mutex<String>>,
}

impl Node {
    pub async fn start(database_url: &str, config: &str) -> Self {
        Self::start_with(database_url, config, &[]).await
    }

    pub async fn start_with(database_url: &str, config: &str, env: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("turnd.toml"), config).unwrap();
        let mut command = turnd(dir.path());
        command.envs([
            ("TURND_LISTEN", "127.0.0.1:0"),
            ("TURND_DATABASE_URL", database_url),
            ("TURND_ADMIN_KEY", ADMIN_KEY),
        ]);
        let mut node = Self::spawn(command.envs(env.iter().copied())).await;
        node.config = config.into();
        node
    }

    pub async fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, log) = (BufReader::new(process.stderr.take().unwrap()), Arc::<Mutex<String>>::default());
        let written = log.clone();
        std::thread::spawn(move || {
            stderr.lines().map_while(Result::ok).for_each(|line| *written.lock() += &(line + "\n"))
        });
        let mut node = Self { url: String::new(), config: String::new(), process, log };
        node.url = eventually("turnd to listen", async || {
            assert!(node.process.try_wait().unwrap().is_none(), "turnd has exited");
            Some(node.log().split_once("listening on ")?.1.split(['\n', '"']).next()?.into())
        })
        .await;
        node
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub async fn logs(&self, text: &str) {
        eventually(&format!("turnd to log {text:?}"), async || self.log.lock().contains(text).then_some(())).await;
    }

    pub fn admin(&self) -> Api {
        Api::new(&self.url, ADMIN_KEY)
    }

    /// Makes a tenant, and returns its client.
    pub async fn tenant(&self, id: &str) -> Api {
        let made = self.admin().post("/admin/tenants", json!({ "id": id })).await.expect(201);
        Api::new(&self.url, made["apiKey"].as_str().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("turnd to exit", async || self.process.try_wait().unwrap()).await
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- turnd at {} wrote:\n{}", self.url, self.log());
        }
    }
}
