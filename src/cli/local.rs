//! The keys that a turnd without configuration makes for itself, and how the other commands find it.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use url::Url;

use super::client::Client;
use crate::{
    config::{Config, DEFAULT_LISTEN},
    store::embedded,
};

const FILE: &str = "credentials.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// Where it last listened.
    pub url: Url,
    pub admin_key: String,
    /// The first tenant's.
    pub api_key: Option<String>,
}

impl Credentials {
    pub fn path(data_dir: &Path) -> PathBuf {
        data_dir.join(FILE)
    }

    pub fn read(data_dir: &Path) -> Result<Option<Self>> {
        let path = Self::path(data_dir);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map_err(anyhow::Error::from).and_then(|json| Ok(serde_json::from_slice(&json)?)),
        }
        .with_context(|| format!("cannot read {}", path.display()))
    }

    /// Only its owner can read the file, and it is never half written.
    pub fn write(&self, data_dir: &Path) -> Result<()> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
            writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(Self::path(data_dir)).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", Self::path(data_dir).display()))
    }
}

/// The server that a command talks to.
#[derive(clap::Args)]
pub struct Server {
    /// The server [default: the turnd on this machine]
    #[arg(long, env = "TURND_URL", global = true, value_parser = parse_url)]
    url: Option<Url>,
    /// The data directory of the turnd on this machine
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Admin {
    #[command(flatten)]
    server: Server,
    /// The admin key [default: that of the turnd on this machine]
    #[arg(long, env = "TURND_ADMIN_KEY", hide_env_values = true, global = true)]
    key: Option<String>,
}

fn parse_url(text: &str) -> Result<Url, url::ParseError> {
    if text.contains("://") { text.parse() } else { format!("http://{text}").parse() }
}

impl Server {
    pub fn client(self, key: Option<String>) -> Result<Client> {
        self.find(key, |_, own| own?.api_key, "an API key is needed: pass --key, or set TURND_API_KEY")
    }

    fn find(
        self,
        key: Option<String>,
        own_key: impl FnOnce(Config, Option<Credentials>) -> Option<String>,
        missing: &'static str,
    ) -> Result<Client> {
        if let (Some(url), Some(key)) = (&self.url, &key) {
            return Ok(Client::new(url, key));
        }
        let config = Config::load(None)?;
        let own = Credentials::read(&self.data_dir.unwrap_or_else(|| embedded::data_dir(&config)))?;
        let own_url = match &own {
            Some(own) => own.url.clone(),
            None => parse_url(config.listen.as_deref().unwrap_or(DEFAULT_LISTEN))?,
        };
        let url = self.url.unwrap_or_else(|| own_url.clone());
        // This machine's keys go to this machine's turnd alone.
        let is_own =
            url.port() == own_url.port() && (url.host() == own_url.host() || url.host_str() == Some("localhost"));
        Ok(Client::new(&url, &key.or_else(|| own_key(config, own).filter(|_| is_own)).context(missing)?))
    }
}

impl Admin {
    pub fn client(self) -> Result<Client> {
        let own_key = |config: Config, own: Option<Credentials>| config.admin_key.or(own.map(|own| own.admin_key));
        self.server.find(self.key, own_key, "the admin key is needed: pass --key, or set TURND_ADMIN_KEY")
    }
}
