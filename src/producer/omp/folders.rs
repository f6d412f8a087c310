//! Each thread's folder on this node. The agent writes in `workspace` and `sessions`, so turnd opens nothing there.

use std::{
    fs::{self, DirBuilder, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use nix::unistd::{User, geteuid};
use serde::{Deserialize, Serialize};

use super::memory::Memory;
use crate::{
    config::Sandbox,
    model::{TenantId, ThreadId, json},
    producer::Kept,
};

const RECORD: &str = "thread.json";

#[derive(Clone)]
pub struct Folders {
    pub root: PathBuf,
    /// Who runs the sandboxes if turnd is root. Root would own the host's files in there, and have no process limit.
    pub user: Option<User>,
}

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    user: Option<User>,
}

/// What turnd knows of a folder. The agent does not see it.
#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub kept: Kept,
    pub memory: Option<Memory>,
}

impl Folders {
    /// `own_parents` are those of turnd's own folders that lead to `root`.
    pub fn create(root: &Path, own_parents: &[PathBuf], sandbox: Sandbox) -> Result<Self> {
        let user = (geteuid().is_root() && sandbox != Sandbox::None)
            .then(|| User::from_name("nobody").ok().flatten().context("root runs agents as nobody, so add that user"))
            .transpose()?;
        DirBuilder::new().recursive(true).mode(0o700).create(root)?;
        if user.is_some() {
            for folder in own_parents.iter().map(PathBuf::as_path).chain([root]) {
                fs::set_permissions(folder, Permissions::from_mode(fs::metadata(folder)?.mode() | 0o001))?;
            }
        }
        Ok(Self { root: root.canonicalize()?, user })
    }

    /// Ids may hold anything, so a folder is named by their hash.
    pub fn of(&self, tenant: &TenantId, thread: &ThreadId) -> Folder {
        let name = digest(&SHA256, format!("{tenant}:{thread}").as_bytes());
        Folder { path: self.root.join(hex::encode(&name.as_ref()[..16])), user: self.user.clone() }
    }

    pub fn list(&self) -> Result<Vec<Kept>> {
        let mut all = Vec::new();
        for entry in fs::read_dir(&self.root)? {
            all.extend(Folder { path: entry?.path(), user: None }.record()?.map(|record| record.kept));
        }
        Ok(all)
    }
}

impl Folder {
    pub fn record(&self) -> Result<Option<Record>> {
        match fs::read(self.path.join(RECORD)) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", self.path.display())),
        }
    }

    pub fn keep(&self, record: &Record) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        file.write_all(&json::to_vec(record))?;
        file.persist(self.path.join(RECORD))?;
        Ok(())
    }

    /// Makes it anew. What is there without a record is nobody's.
    pub fn create(&self, record: &Record) -> Result<()> {
        self.remove()?;
        fs::create_dir(&self.path)?;
        fs::set_permissions(&self.path, Permissions::from_mode(if self.user.is_some() { 0o711 } else { 0o700 }))?;
        ["workspace", "sessions", "uploads"].into_iter().try_for_each(|name| self.renew(name))?;
        self.keep(record)
    }

    /// Makes an empty folder in it, for the agent's user alone.
    pub fn renew(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        remove_tree(&path)?;
        DirBuilder::new().mode(0o700).create(&path)?;
        self.give(name)
    }

    /// Writes a file into a folder that the agent can only read.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        fs::write(self.path.join(name), bytes)?;
        self.give(name)
    }

    pub fn give(&self, name: &str) -> Result<()> {
        let Some(user) = &self.user else { return Ok(()) };
        Ok(chown(self.path.join(name), Some(user.uid.as_raw()), Some(user.gid.as_raw()))?)
    }

    /// The record goes last, so that a removal that fails is tried again.
    pub fn remove(&self) -> Result<()> {
        ["workspace", "sessions", "uploads", "home"].iter().try_for_each(|name| remove_tree(&self.path.join(name)))?;
        remove_tree(&self.path)
    }
}

/// Neither the removal nor `chmod -R` follows the links that it meets.
fn remove_tree(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        // Tools such as Go's make their folders read-only.
        Err(_) => Command::new("chmod").args(["-R", "u+rwX"]).arg(path).output().and_then(|_| fs::remove_dir_all(path)),
        removed => removed,
    }
    .with_context(|| format!("cannot remove {}", path.display()))
}

/// Runs work on files where it holds up no session.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
