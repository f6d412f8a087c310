//! Reads the file, lays the environment over it, and explains what is wrong.

use std::{env, fs, path::Path};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Config, DEFAULT_MODEL, Model, ProducerConfig, Provider};

const DEFAULT_FILE: &str = "turnd.toml";

impl Config {
    /// Reads `file`, or `turnd.toml` if it is there, and then the environment.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let mut config = match file.or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists())) {
            Some(file) => {
                let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
                Self::parse(&text).with_context(|| format!("{} is not valid", file.display()))?
            }
            None => Self::default(),
        };
        config.apply_environment()?;
        Ok(config)
    }

    /// Reads the text of a configuration file.
    pub fn parse(text: &str) -> Result<Self> {
        // The parser's own rendering quotes the line, which may hold the database's password.
        let explain = |key: String, error: &toml::de::Error| {
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            anyhow!("line {line}{key}: {}{}", error.message(), suggestion(error.message()))
        };
        let document = toml::Deserializer::parse(text).map_err(|error| explain(String::new(), &error))?;
        serde_path_to_error::deserialize(document)
            .map_err(|error| explain(format!(", {}", error.path()), error.inner()))
    }

    fn apply_environment(&mut self) -> Result<()> {
        self.database_url = variable("TURND_DATABASE_URL").or(variable("DATABASE_URL")).or(self.database_url.take());
        self.admin_key = variable("TURND_ADMIN_KEY").or(self.admin_key.take());
        self.listen = variable("TURND_LISTEN").or(self.listen.take());
        self.data_dir = variable("TURND_DATA_DIR").map(Into::into).or(self.data_dir.take());
        if let Some(address) = variable("TURND_ADVERTISE") {
            self.node.advertise = Some(address.parse().context("TURND_ADVERTISE must be an IP address and a port")?);
        }
        Ok(())
    }

    /// Gives a configuration that names no producer one: the model that `OPENAI_MODEL` names, or else the demo.
    pub fn ensure_a_producer(&mut self) -> Result<()> {
        if !self.producers.is_empty() || !self.models.is_empty() {
            return Ok(());
        }
        let (name, entry, producer) = match variable("OPENAI_MODEL") {
            Some(model) => {
                let base_url = variable("OPENAI_BASE_URL").map(|url| url.parse()).transpose();
                let provider = Provider {
                    base_url: base_url.context("OPENAI_BASE_URL must be a URL, such as http://127.0.0.1:11434/v1")?,
                    api_key_env: variable("OPENAI_API_KEY").map(|_| "OPENAI_API_KEY".into()),
                    ..Provider::default()
                };
                ("openai", format!("openai/{model}"), ProducerConfig::Openai(provider))
            }
            None => ("demo", "demo".into(), ProducerConfig::Demo {}),
        };
        self.producers.insert(name.into(), producer);
        self.models.insert(DEFAULT_MODEL.into(), Model { chain: vec![entry], ..Model::default() });
        Ok(())
    }
}

/// A variable's value without the white space that files and secret stores add. An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The secret in the variable that the key `setting` names.
pub fn secret_from_env(setting: &str, name: &str) -> Result<String> {
    // A secret that was pasted here by mistake must not be printed.
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') && !name.starts_with("whsec_");
    ensure!(is_name, "{setting} takes the name of an environment variable, not the secret itself");
    variable(name).with_context(|| format!("{setting} names the environment variable {name}, which is not set"))
}

/// Picks the nearest name out of serde's "unknown field `a`, expected one of `b`, `c`".
fn suggestion(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    let Some(typed) = names.next().filter(|_| message.starts_with("unknown ")) else { return String::new() };
    let nearest = names.map(|name| (strsim::jaro_winkler(typed, name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.filter(|(score, _)| *score > 0.75).map_or(String::new(), |(_, name)| format!("; did you mean `{name}`?"))
}
