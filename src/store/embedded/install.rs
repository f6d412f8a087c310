//! Chooses the PostgreSQL installation that suits a data directory.

use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use tokio::time::timeout;

use super::cluster::Cluster;
use super::download;

/// The oldest major version that a new cluster is made with.
const OLDEST: u32 = 15;
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// Folders that hold a folder per installed version, and how the names of those begin.
const PREFIXES: &[(&str, &str)] = &[
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];

/// Where PostgreSQL's programs may come from.
#[derive(Clone, Debug)]
pub struct Sources {
    /// If set, the only folder that is considered.
    pub explicit: Option<PathBuf>,
    /// The folders to search. Between equal versions, the earlier wins.
    pub search: Vec<PathBuf>,
    /// The base URL to download from when the search finds nothing.
    pub mirror: String,
}

impl Sources {
    /// `TURND_POSTGRES_BIN`, the places where package managers install PostgreSQL, `PATH`, `TURND_POSTGRES_MIRROR`.
    pub fn from_env() -> Self {
        let setting = |name| env::var_os(name).filter(|value| !value.is_empty());
        let packaged = PREFIXES.iter().flat_map(|&(parent, prefix)| {
            let entries = Path::new(parent).read_dir().into_iter().flatten().flatten();
            entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
        });
        let path = setting("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).filter(|dir| dir.is_absolute());
        Self {
            explicit: setting("TURND_POSTGRES_BIN").map(PathBuf::from),
            search: packaged.map(|entry| entry.path().join("bin")).chain(on_path).collect(),
            mirror: setting("TURND_POSTGRES_MIRROR")
                .map_or_else(download::default_mirror, |url| url.to_string_lossy().into_owned()),
        }
    }

    /// The folder with `initdb` and `postgres`: of the version that made the cluster in `data_dir`, or the newest if
    /// there is no cluster yet. If none is installed, one is downloaded into `data_dir`.
    ///
    /// # Errors
    ///
    /// If the right version is neither installed nor to be downloaded. The message says how to install it.
    pub async fn binaries(&self, data_dir: &Path) -> Result<PathBuf> {
        let cluster = Cluster::create(data_dir)?;
        let needed = cluster.version()?;
        let suits = |major: u32| needed.map_or(major >= OLDEST, |needed| major == needed);
        let requirement = match needed {
            Some(major) => format!("{} was made by PostgreSQL {major} and needs that version", cluster.dir().display()),
            None => format!("turnd needs PostgreSQL {OLDEST} or later"),
        };

        if let Some(dir) = &self.explicit {
            let major = major_version(dir).await.context("TURND_POSTGRES_BIN is not usable")?;
            ensure!(suits(major), "{requirement}, but TURND_POSTGRES_BIN holds version {major}");
            return Ok(dir.canonicalize()?);
        }

        let downloaded = cluster.data_dir().join("postgres-install");
        let mut found = Vec::new();
        for dir in self.search.iter().chain([&downloaded.join("bin")]) {
            match major_version(dir).await {
                Ok(major) if suits(major) => found.push((major, dir.canonicalize()?)),
                outcome => tracing::trace!(dir = %dir.display(), ?outcome, "no suitable PostgreSQL"),
            }
        }
        if let Some((_, dir)) = found.into_iter().min_by_key(|&(major, _)| Reverse(major)) {
            return Ok(dir);
        }

        ensure!(suits(download::MAJOR), "{requirement}, which is not installed. {}", advice(needed));
        download::install(&self.mirror, cluster.data_dir(), &downloaded).await.map_err(|error| {
            anyhow::anyhow!("{requirement}. None is installed, and the download failed: {error:#}\n{}", advice(needed))
        })?;
        Ok(downloaded.join("bin"))
    }
}

/// Asks the program, since a folder's name proves neither its version nor that it runs here.
pub(super) async fn major_version(dir: &Path) -> Result<u32> {
    for program in ["initdb", "postgres"] {
        ensure!(dir.join(program).is_file(), "{} has no {program}", dir.display());
    }
    let run = Command::new(dir.join("postgres")).arg("--version").kill_on_drop(true).output();
    let output = timeout(VERSION_TIMEOUT, run).await?.context("cannot run postgres")?;
    // For example "postgres (PostgreSQL) 15.8 (Debian 15.8-0+deb12u1)".
    String::from_utf8_lossy(&output.stdout)
        .split(|c: char| !c.is_ascii_digit())
        .find_map(|digits| digits.parse().ok())
        .with_context(|| format!("postgres does not run: {}", String::from_utf8_lossy(&output.stderr).trim()))
}

fn advice(needed: Option<u32>) -> String {
    let major = needed.unwrap_or(download::MAJOR);
    let versioned = |separator: &str| needed.map_or_else(String::new, |major| format!("{separator}{major}"));
    let has = |program: &str| Path::new(program).exists();
    let command = if cfg!(target_os = "macos") {
        format!("brew install postgresql@{major}")
    } else if has("/usr/bin/dnf") {
        format!("sudo dnf install postgresql{}-server", versioned(""))
    } else if has("/sbin/apk") {
        format!("sudo apk add postgresql{}", versioned(""))
    } else if has("/usr/bin/pacman") {
        "sudo pacman -S postgresql".to_owned()
    } else {
        format!("sudo apt-get install postgresql{}", versioned("-"))
    };
    format!("Run `{command}`, set TURND_POSTGRES_BIN to the bin folder of an installation, or give a database URL.")
}
