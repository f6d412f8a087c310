//! The embedded server's files: where they lie, who holds them, and how they first come to be.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use tokio::task::spawn_blocking;

use super::account::Account;
use super::process::Process;
use super::{POLL, log_tail, open_log};

/// The shortest limit on a socket's path (that of macOS), less the name that PostgreSQL gives the socket.
const MAX_SOCKET_DIR: usize = 103 - "/.s.PGSQL.5432".len();
/// A turnd that was killed a moment ago may not have let go of its lock yet.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// Starts the name of each folder that is renamed into place once it is complete.
pub(super) const STAGING: &str = "postgres-staging-";

/// The paths inside one data directory.
#[derive(Debug)]
pub(super) struct Cluster {
    data_dir: PathBuf,
}

/// Keeps other turnd processes out of a data directory. The kernel releases it however turnd ends.
#[derive(Debug)]
pub(super) struct Lock {
    _file: File,
}

impl Cluster {
    /// The cluster of a data directory that exists.
    pub(super) fn at(data_dir: &Path) -> Result<Self> {
        let data_dir = data_dir.canonicalize().with_context(|| format!("cannot open {}", data_dir.display()))?;
        Ok(Self { data_dir })
    }

    /// The cluster of a data directory, which is made if it is missing.
    pub(super) fn create(data_dir: &Path) -> Result<Self> {
        fs::create_dir_all(data_dir)
            .with_context(|| format!("cannot create the data directory {}", data_dir.display()))?;
        Self::at(data_dir)
    }

    pub(super) fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub(super) fn dir(&self) -> PathBuf {
        self.data_dir.join("postgres")
    }

    pub(super) fn log(&self) -> PathBuf {
        self.data_dir.join("postgres.log")
    }

    /// Inside the data directory, unless that path is too long or would be read as a list.
    pub(super) fn socket_dir(&self) -> PathBuf {
        let inside = self.data_dir.join("postgres-socket");
        if inside.to_str().is_some_and(|path| path.len() <= MAX_SOCKET_DIR && !path.contains(',')) {
            return inside;
        }
        // Not `TMPDIR`, which may be long too, and differs between a service and a shell.
        let hash = digest(&SHA256, self.data_dir.as_os_str().as_bytes());
        format!("/tmp/turnd-{}", hex::encode(&hash.as_ref()[..12])).into()
    }

    pub(super) fn url(&self) -> String {
        let host: String = url::form_urlencoded::byte_serialize(self.socket_dir().as_os_str().as_bytes()).collect();
        format!("postgres:///postgres?host={}&user=turnd", host.replace('+', "%20").replace("%2F", "/"))
    }

    /// The major version that made the cluster, or `None` if there is no cluster yet.
    pub(super) fn version(&self) -> Result<Option<u32>> {
        let dir = self.dir();
        let file = dir.join("PG_VERSION");
        match fs::read_to_string(&file) {
            Ok(text) => text.trim().parse().map(Some).with_context(|| format!("{} is damaged", file.display())),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let empty = fs::read_dir(&dir).map_or(true, |mut entries| entries.next().is_none());
                ensure!(empty, "{} holds files but no PG_VERSION: restore it, or move it away", dir.display());
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
        }
    }

    /// The process that last claimed the cluster. Only PostgreSQL may write or remove this file.
    pub(super) fn server_pid(&self) -> Option<u32> {
        fs::read_to_string(self.dir().join("postmaster.pid")).ok()?.lines().next()?.parse().ok()
    }

    /// Takes the data directory for this process. Blocks briefly.
    pub(super) fn lock(&self) -> Result<Lock> {
        let path = self.data_dir.join("postgres.lock");
        // Reading is enough to lock a file that an earlier run as root left behind.
        let file = File::options().append(true).create(true).open(&path);
        let file = file
            .or_else(|error| File::open(&path).map_err(|_| error))
            .with_context(|| format!("cannot write to the data directory {}", self.data_dir.display()))?;
        let started = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Lock { _file: file }),
                Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_PATIENCE => std::thread::sleep(POLL),
                Err(TryLockError::WouldBlock) => bail!(
                    "another turnd is already using {}: stop it, choose another data directory, or give both a \
                     database URL",
                    self.data_dir.display()
                ),
                Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
            }
        }
    }

    /// Clears away an interrupted first run, keeps the last log and makes the socket's directory. Needs the lock.
    pub(super) fn prepare(&self, account: &Account) -> Result<()> {
        for entry in fs::read_dir(&self.data_dir)?.flatten() {
            if entry.file_name().as_bytes().starts_with(STAGING.as_bytes()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let _ = fs::rename(self.log(), self.log().with_extension("log.old"));

        let socket_dir = self.socket_dir();
        match DirBuilder::new().mode(0o700).create(&socket_dir) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made.with_context(|| format!("cannot create {}", socket_dir.display()))?,
        }
        if self.check_socket_dir(0).is_ok() {
            account.own(&socket_dir)?;
        }
        self.check_socket_dir(account.uid())
    }

    /// The server trusts whoever reaches its socket, and turnd whatever listens there, so only `owner` may get in.
    pub(super) fn check_socket_dir(&self, owner: u32) -> Result<()> {
        let dir = self.socket_dir();
        let metadata = fs::symlink_metadata(&dir)?;
        ensure!(
            metadata.is_dir() && metadata.uid() == owner && metadata.mode() & 0o077 == 0,
            "{} must be a directory that only PostgreSQL's user can enter: remove it, and turnd will make it again",
            dir.display()
        );
        Ok(())
    }

    /// Runs `initdb` beside the final place and then renames, so that a cluster is either whole or absent.
    pub(super) async fn initialise(&self, bin: &Path, account: &Account) -> Result<()> {
        let staging = tempfile::Builder::new().prefix(STAGING).tempdir_in(&self.data_dir)?;
        account.own(staging.path())?;
        let mut command = account.command(bin.join("initdb"));
        command.arg("-D").arg(staging.path()).args(["-U", "turnd", "-A", "trust", "-E", "UTF8", "--locale=C"]);
        let status = Process::spawn(command, open_log(&self.log())?).await?.wait().await?;
        ensure!(status.success(), "initdb failed ({status}): {}", log_tail(&self.log()));

        let (dir, data_dir) = (self.dir(), self.data_dir.clone());
        spawn_blocking(move || fs::rename(staging.path(), dir).and_then(|()| File::open(data_dir)?.sync_all()))
            .await?
            .with_context(|| format!("cannot move the new cluster to {}", self.dir().display()))
    }
}
