//! Who runs PostgreSQL: turnd's own user or, since PostgreSQL refuses root, a stand-in.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::{User, geteuid};

use super::cluster::Cluster;

/// The user that PostgreSQL's programs run as and its files belong to.
#[derive(Clone, Debug)]
pub(super) enum Account {
    Own,
    StandIn(User),
}

impl Account {
    /// Root acts as whoever owns the cluster or the data directory, and otherwise as `postgres` or `nobody`.
    pub(super) fn for_cluster(cluster: &Cluster) -> Result<Self> {
        let owner = |dir: &Path| fs::metadata(dir).ok().map(|metadata| metadata.uid());
        let (me, cluster_owner) = (geteuid(), owner(&cluster.dir()));
        if !me.is_root() {
            ensure!(
                cluster_owner.is_none_or(|uid| uid == me.as_raw()),
                "{} belongs to another user: run turnd as that user, or choose another data directory",
                cluster.dir().display()
            );
            return Ok(Self::Own);
        }
        [cluster_owner, owner(cluster.data_dir())]
            .into_iter()
            .flatten()
            .filter(|&uid| uid != 0)
            .find_map(|uid| User::from_uid(uid.into()).ok()?)
            .or_else(|| ["postgres", "nobody"].iter().find_map(|name| User::from_name(name).ok()?))
            .map(Self::StandIn)
            .context("PostgreSQL refuses to run as root: add a user named postgres, or run turnd as an ordinary user")
    }

    pub(super) fn uid(&self) -> u32 {
        match self {
            Self::Own => geteuid().as_raw(),
            Self::StandIn(user) => user.uid.as_raw(),
        }
    }

    /// A command for this user. It sees none of turnd's secrets or `PG*` settings, and reports in English.
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let kept = ["PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "NSS_WRAPPER_PASSWD", "NSS_WRAPPER_GROUP"];
        let mut command = Command::new(program);
        command.env_clear().envs(kept.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.env("LC_ALL", "C").current_dir("/").stdin(Stdio::null());
        if let Self::StandIn(user) = self {
            // Setting the uid also makes the standard library drop root's supplementary groups.
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    /// Gives `path` to this user.
    pub(super) fn own(&self, path: &Path) -> Result<()> {
        let Self::StandIn(user) = self else { return Ok(()) };
        lchown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
            .with_context(|| format!("cannot give {} to the user {}", path.display(), user.name))
    }

    /// Lets this user pass through the data directory, but not list it. Its parents are not turnd's to change.
    pub(super) fn enter(&self, data_dir: &Path) -> Result<()> {
        let Self::StandIn(user) = self else { return Ok(()) };
        let fix = "choose a data directory elsewhere, such as /var/lib/turnd";
        self.reach(data_dir.parent().unwrap_or(data_dir), fix)?;
        let mode = fs::metadata(data_dir)?.mode();
        if mode & 0o070 == 0 && !self.can_enter(data_dir)? {
            chown(data_dir, None, Some(user.gid.as_raw()))
                .and_then(|()| fs::set_permissions(data_dir, Permissions::from_mode(mode | 0o010)))
                .with_context(|| format!("cannot let the user {} into {}", user.name, data_dir.display()))?;
        }
        self.reach(data_dir, fix)
    }

    /// Fails, naming the directory in the way and offering `fix`, unless this user can get into `dir`.
    pub(super) fn reach(&self, dir: &Path, fix: &str) -> Result<()> {
        let Self::StandIn(user) = self else { return Ok(()) };
        for step in dir.ancestors().collect::<Vec<_>>().into_iter().rev() {
            ensure!(
                self.can_enter(step)?,
                "PostgreSQL refuses to run as root, so turnd runs it as {name}, who may not enter {step}: {fix}, \
                 run `chmod o+x {step}`, or run turnd as an ordinary user",
                name = user.name,
                step = step.display(),
            );
        }
        Ok(())
    }

    /// Tries it, since mode bits do not tell the whole story where there are access control lists.
    fn can_enter(&self, dir: &Path) -> Result<bool> {
        let status = self.command("/bin/sh").args(["-c", r#"cd "$0""#]).arg(dir).stderr(Stdio::null()).status();
        Ok(status.context("cannot run a program as PostgreSQL's user: run turnd as an ordinary user")?.success())
    }
}
