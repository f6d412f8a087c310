//! The command that starts a program for one thread: inside bubblewrap, unless the operator has switched that off.

use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{Setup, folders::Folder};
use crate::config::Sandbox;

/// Where the gateway listens on the sandbox's own loopback.
pub const GATEWAY_PORT: u16 = 42200;
pub const SOCKET: &str = "model.sock";
/// The files in `run` that omp looks for in its home.
pub const SETTINGS: [&str; 2] = ["config.yml", "models.yml"];
/// The files in `run` that stand in for the host's `/etc`. Many tools fail without a user's name or `localhost`.
pub const ETC: [(&str, &str); 3] = [
    ("passwd", "agent:x:1000:1000:agent:/home/agent:/bin/sh\n"),
    ("group", "agent:x:1000:\n"),
    ("hosts", "127.0.0.1 localhost agent\n"),
];

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// What programs need to run. `/etc` as a whole would show the host's secrets.
const SYSTEM: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime"];

impl Setup {
    pub(super) fn is_sandboxed(&self) -> bool {
        self.config.sandbox == Sandbox::Bubblewrap
    }

    /// Where the agent sees one of its thread's folders.
    pub(super) fn seen(&self, folder: &Folder, name: &str) -> PathBuf {
        match name {
            _ if !self.is_sandboxed() => folder.path.join(name),
            "home" => "/home/agent".into(),
            "run" => "/run/turnd".into(),
            name => Path::new("/").join(name),
        }
    }

    /// The configured command, to which omp's flags are added.
    pub(super) fn command(&self, folder: &Folder) -> Command {
        let home = self.seen(folder, "home");
        let mut command = self.bare();
        command.env("HOME", &home);
        if !self.is_sandboxed() {
            command.args(&self.config.command[1..]).current_dir(home);
            return command;
        }
        for (name, bind) in
            [("workspace", "--bind"), ("sessions", "--bind"), ("uploads", "--ro-bind"), ("run", "--ro-bind")]
        {
            command.arg(bind).arg(folder.path.join(name)).arg(self.seen(folder, name));
        }
        for name in SETTINGS {
            command.arg("--ro-bind").arg(folder.path.join("run").join(name)).arg(home.join(".omp/agent").join(name));
        }
        for (name, _) in ETC {
            command.arg("--ro-bind").arg(folder.path.join("run").join(name)).arg(Path::new("/etc").join(name));
        }
        // omp speaks only TCP. Should the host run short of memory, the kernel picks the agent and not turnd.
        let script = format!(
            "echo 1000 >/proc/self/oom_score_adj
             socat TCP-LISTEN:{GATEWAY_PORT},bind=127.0.0.1,fork,nodelay,backlog=64 UNIX-CONNECT:/run/turnd/{SOCKET} \
                 </dev/null >/dev/null 2>&1 &
             exec \"$@\""
        );
        self.enter(&mut command, &script);
        command
    }

    /// What every sandbox has, whatever its thread.
    fn bare(&self) -> Command {
        let program = Path::new(&self.config.command[0]);
        let mut command = Command::new(if self.is_sandboxed() { Path::new("bwrap") } else { program });
        let beside = program.parent().unwrap_or(program).display();
        command.env_clear().env("PATH", format!("{beside}:{SYSTEM_PATH}")).current_dir("/");
        if !self.is_sandboxed() {
            return command;
        }
        if let Some(user) = &self.folders.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command.args(["--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"]);
        command.args(["--cap-drop", "ALL", "--uid", "1000", "--gid", "1000", "--hostname", "agent"]);
        command.args(SYSTEM.iter().flat_map(|path| ["--ro-bind-try", path, path]));
        command.args(["--proc", "/proc", "--dev", "/dev"]);
        // Files in these are held in memory.
        let size = (self.config.max_memory.as_u64() / 4).to_string();
        command.args(["/tmp", "/dev/shm", "/home/agent"].iter().flat_map(|path| ["--size", &size, "--tmpfs", path]));
        for path in &self.config.read_only {
            command.arg("--ro-bind").arg(path).arg(path);
        }
        command
    }

    /// Ends bubblewrap's options, and runs `script` with the configured command as its arguments.
    fn enter(&self, command: &mut Command, script: &str) {
        command.args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/home/agent", "--"]);
        // Set inside, the limit on processes counts this sandbox's alone. Runtimes reserve far more memory than they
        // use, so the limit on data only stops a burst between two looks at what is really held.
        let (processes, data) = (self.config.max_processes, self.config.max_memory.as_u64().saturating_mul(4));
        command.args(["prlimit", "--core=0", &format!("--nproc={processes}"), &format!("--data={data}"), "--"]);
        command.args(["/bin/sh", "-c", script, "sh"]).args(&self.config.command);
    }

    /// Starts a sandbox as a session would, and says what is missing if it does not work.
    pub(super) fn try_sandbox(&self, data_dir: &Path) -> Result<()> {
        let table = self.table();
        if !self.is_sandboxed() {
            tracing::warn!("{table}.sandbox is \"none\": agents can read and reach all that turnd can");
            let program = &self.config.command[0];
            ensure!(Path::new(program).is_file(), "{table}.command names {program}, which does not exist");
            return Ok(());
        }
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        for shown in self.config.read_only.iter().map(PathBuf::as_path).chain(SYSTEM.map(Path::new)).map(real) {
            for secret in [&self.folders.root, &real(data_dir)] {
                ensure!(
                    !secret.starts_with(&shown) && !shown.starts_with(&self.folders.root),
                    "every agent would see {} in {}: move it, or narrow {table}.read_only",
                    secret.display(),
                    shown.display()
                );
            }
        }
        let mut command = self.bare();
        command.arg("--ro-bind").arg(&self.folders.root).arg("/workspace");
        let script = format!(
            r#"command -v socat >/dev/null || {{ echo 'socat is not installed' >&2; exit 1; }}
               for word; do case $word in /*) [ -e "$word" ] ||
                   {{ echo "$word is missing, or not within {table}.read_only" >&2; exit 1; }}; esac; done"#
        );
        self.enter(&mut command, &script);
        let run = command.output().context("bwrap cannot be run, so install bubblewrap").and_then(|output| {
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
            Ok(())
        });
        let user = if self.folders.user.is_some() { "the user nobody" } else { "turnd's user" };
        run.with_context(|| {
            format!(
                "the sandbox of [{table}] cannot start. It needs Linux with user namespaces, bubblewrap, socat and \
                 prlimit, and {user} must reach state_dir and read_only. With sandbox = \"none\", agents run \
                 unconfined. The cause"
            )
        })
    }
}
