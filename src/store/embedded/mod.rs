//! A PostgreSQL server that turnd runs as its own child, for when it is given no database URL.
//!
//! `install` finds the programs, `download` fetches them if there are none, `cluster` owns the files, `account`
//! decides who runs the programs, and `process` makes them end when turnd does.

mod account;
mod cluster;
mod download;
mod install;
mod process;

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use self::account::Account;
use self::cluster::{Cluster, Lock};
pub use self::install::Sources;
use self::process::Process;
use super::Target;

const POLL: Duration = Duration::from_millis(20);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the server of a killed turnd may take to leave the cluster.
const PREDECESSOR_TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for crash recovery on a slow disk.
const START_TIMEOUT: Duration = Duration::from_secs(300);

/// A running server. Dropping it begins the shutdown that [`Embedded::stop`] also waits for.
#[derive(Debug)]
pub struct Embedded {
    url: String,
    server: Process,
    _lock: Lock,
}

impl Embedded {
    /// Starts the server of `data_dir`, creating the cluster on first use, and returns once it answers queries.
    ///
    /// # Errors
    ///
    /// If another turnd uses `data_dir`, no suitable PostgreSQL can be had, or the server does not start.
    pub async fn start(data_dir: &Path) -> Result<Self> {
        Self::start_with(data_dir, &Sources::from_env()).await
    }

    /// As [`Embedded::start`], with the programs taken from `sources` and not as the environment says.
    pub async fn start_with(data_dir: &Path, sources: &Sources) -> Result<Self> {
        let dir = data_dir.to_owned();
        let (cluster, lock, account) = spawn_blocking(move || {
            let cluster = Cluster::create(&dir)?;
            let lock = cluster.lock()?;
            let account = Account::for_cluster(&cluster)?;
            account.enter(cluster.data_dir())?;
            cluster.prepare(&account)?;
            anyhow::Ok((cluster, lock, account))
        })
        .await??;

        let bin = sources.binaries(cluster.data_dir()).await?;
        let (user, programs) = (account.clone(), bin.clone());
        spawn_blocking(move || user.reach(&programs, "set TURND_POSTGRES_BIN to a PostgreSQL elsewhere")).await??;
        if cluster.version()?.is_none() {
            cluster.initialise(&bin, &account).await?;
        }
        let server = serve(&cluster, &bin, &account).await?;
        tracing::info!(cluster = %cluster.dir().display(), bin = %bin.display(), "embedded PostgreSQL started");
        Ok(Self { url: cluster.url(), server, _lock: lock })
    }

    /// The server's URL. It is the same at every start on one data directory, and holds no secret.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Disconnects any clients, and waits until the server has shut down.
    pub async fn stop(self) {
        match self.server.stop().await {
            Ok(status) if status.success() => tracing::info!("embedded PostgreSQL stopped"),
            outcome => tracing::warn!(?outcome, "embedded PostgreSQL did not stop cleanly and will recover next time"),
        }
    }
}

/// The URL of the embedded server of `data_dir`, if one is up and this user can use it. Changes nothing on disk.
pub async fn running_url(data_dir: &Path) -> Option<String> {
    let cluster = Cluster::at(data_dir).ok()?;
    cluster.check_socket_dir(fs::metadata(cluster.dir()).ok()?.uid()).ok()?;
    let url = cluster.url();
    probe(&url).await.ok().map(|()| url)
}

/// Where turnd keeps its data unless told otherwise. Root's home will not do, as PostgreSQL could not enter it.
pub fn default_data_dir() -> PathBuf {
    let in_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    std::env::var_os("XDG_DATA_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| std::env::home_dir().map(|home| home.join(in_home)))
        .filter(|_| !geteuid().is_root())
        .unwrap_or_else(|| PathBuf::from("/var/lib"))
        .join("turnd")
}

/// The folder of the `initdb` and `postgres` that suit `data_dir`. See [`Sources::binaries`].
pub async fn binaries(data_dir: &Path) -> Result<PathBuf> {
    Sources::from_env().binaries(data_dir).await
}

/// Runs `postgres` until it answers, and again while it finds its predecessor still in the cluster.
async fn serve(cluster: &Cluster, bin: &Path, account: &Account) -> Result<Process> {
    let (started, log, url) = (Instant::now(), cluster.log(), cluster.url());
    loop {
        let mut command = account.command(bin.join("postgres"));
        command.arg("-D").arg(cluster.dir()).arg("-k").arg(cluster.socket_dir()).args(["-p", "5432"]);
        // On the command line, these outrank postgresql.conf. With `trust`, listening on TCP would let anyone in.
        command.args(["-c", "listen_addresses=", "-c", "fsync=on", "-c", "synchronous_commit=on"]);
        let mut server = Process::spawn(command, open_log(&log)?).await?;

        let status = loop {
            if let Some(status) = server.exited() {
                break status;
            }
            // Until the cluster names our process, an answer could come from the predecessor.
            if cluster.server_pid() == Some(server.id()) && probe(&url).await.is_ok() {
                server.expect_to_stay();
                return Ok(server);
            }
            ensure!(started.elapsed() < START_TIMEOUT, "PostgreSQL did not become ready: {}", log_tail(&log));
            sleep(POLL).await;
        };
        let tail = log_tail(&log);
        let occupied = tail.contains("\" already exists") || tail.contains("is still in use");
        if !occupied || started.elapsed() > PREDECESSOR_TIMEOUT {
            bail!("PostgreSQL did not start ({status}): {tail}");
        }
        sleep(POLL).await;
    }
}

async fn probe(url: &str) -> Result<()> {
    let target = Target::parse(url)?;
    let query = async {
        let (client, connection) = target.config().connect(target.tls()).await?;
        // The connection ends when the client is dropped, which this block does.
        let (answer, _) = tokio::join!(async move { client.batch_execute("SELECT 1").await }, connection);
        answer
    };
    Ok(timeout(PROBE_TIMEOUT, query).await??)
}

fn open_log(path: &Path) -> Result<File> {
    // A new file, so that no link is followed and an earlier process cannot write into it.
    let _ = fs::remove_file(path);
    let file = File::options().append(true).create_new(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot create {}", path.display()))
}

fn log_tail(path: &Path) -> String {
    let log = fs::read(path).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> = log.lines().collect();
    format!("{} ends with:\n{}", path.display(), lines[lines.len().saturating_sub(10)..].join("\n"))
}

/// The configured data directory, or else the default one.
pub fn data_dir(config: &crate::config::Config) -> PathBuf {
    config.data_dir.clone().unwrap_or_else(default_data_dir)
}
