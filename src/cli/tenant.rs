//! `turnd tenant` and `turnd key`: the admin API from the shell.

use std::io::{Write, stdout};

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo};
use reqwest::Method;
use serde_json::{Value, json};

use super::client::Client;
use crate::{model::TenantId, tenant::is_key_id};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a tenant, and print its API key
    Create {
        id: TenantId,
        #[command(flatten)]
        settings: Settings,
    },
    /// List all tenants
    List,
    /// Print a tenant and its settings
    Show { id: TenantId },
    /// Change some settings. The value `none` removes one
    Set {
        id: TenantId,
        #[command(flatten)]
        settings: Settings,
    },
    /// Refuse its requests, and abort its streams
    Suspend { id: TenantId },
    /// End a suspension
    Resume { id: TenantId },
    /// Print its threads, messages, receipts and ledger as NDJSON
    Export { id: TenantId },
    /// Delete it with all its content
    Delete {
        id: TenantId,
        /// Confirm that this cannot be undone
        #[arg(long, required = true)]
        yes: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// Make another key, and print it
    Create {
        tenant: TenantId,
        /// What it is for
        #[arg(long)]
        name: Option<String>,
    },
    /// List a tenant's keys
    List { tenant: TenantId },
    /// Replace a key, and print the new one
    Rotate {
        tenant: TenantId,
        #[arg(value_parser = key_id)]
        id: String,
        /// How long the old key goes on working
        #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = seconds)]
        overlap: Value,
    },
    /// End a key, its user tokens and their streams
    Revoke {
        tenant: TenantId,
        #[arg(value_parser = key_id)]
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    /// concurrentTurns, turnsPerMinute, tokensPerDay or costUsdPerMonth, for the whole tenant
    #[arg(long, value_name = "NAME=VALUE", value_parser = limit)]
    limit: Vec<(String, Value)>,
    /// The same, for each of its users
    #[arg(long, value_name = "NAME=VALUE", value_parser = limit)]
    user_limit: Vec<(String, Value)>,
    /// The only models that it may use, with commas
    #[arg(long, value_name = "NAMES")]
    models: Option<String>,
    /// How long its turns can be replayed, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    keep_logs: Option<Value>,
    /// How long its idle threads are kept, such as 90d
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    keep_threads: Option<Value>,
}

const NONE: &str = "none";

fn limit(text: &str) -> Result<(String, Value)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE, such as concurrentTurns=5")?;
    // Money goes as a string.
    let value = value.parse::<u64>().map_or_else(|_| json!((value != NONE).then_some(value)), Value::from);
    Ok((name.into(), value))
}

fn seconds(text: &str) -> Result<Value> {
    if text == NONE {
        return Ok(Value::Null);
    }
    let length = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    Ok(length.ok().context("expected a duration such as 30s, 1h or 90d")?.as_secs().into())
}

fn key_id(text: &str) -> Result<String> {
    is_key_id(text).then(|| text.into()).context("expected a key's id, which `turnd key list` shows")
}

impl Settings {
    fn add_to(self, mut body: Value) -> Value {
        for (group, limits) in [("limits", self.limit), ("userLimits", self.user_limit)] {
            limits.into_iter().for_each(|(name, value)| body[group][name] = value);
        }
        for (name, seconds) in [("logSeconds", self.keep_logs), ("threadSeconds", self.keep_threads)] {
            if let Some(seconds) = seconds {
                body["retention"][name] = seconds;
            }
        }
        if let Some(models) = self.models {
            body["models"] = json!((models != NONE).then(|| models.split(',').map(str::trim).collect::<Vec<_>>()));
        }
        body
    }
}

pub async fn run(client: Client, command: Command) -> Result<()> {
    let (method, path, body) = match command {
        Command::Create { id, settings } => (Method::POST, String::new(), Some(settings.add_to(json!({ "id": id })))),
        Command::List => return list(&client).await,
        Command::Show { id } => (Method::GET, format!("/{id}"), None),
        Command::Set { id, settings } => (Method::PATCH, format!("/{id}"), Some(settings.add_to(json!({})))),
        Command::Suspend { id } => (Method::POST, format!("/{id}/suspend"), None),
        Command::Resume { id } => (Method::POST, format!("/{id}/resume"), None),
        Command::Export { id } => return export(&client, &id).await,
        Command::Delete { id, .. } => (Method::DELETE, format!("/{id}"), None),
    };
    print(client.json(method, &format!("/admin/tenants{path}"), body.as_ref()).await?)
}

pub async fn run_key(client: Client, command: KeyCommand) -> Result<()> {
    let (method, tenant, path, body) = match command {
        KeyCommand::Create { tenant, name } => (Method::POST, tenant, String::new(), Some(json!({ "name": name }))),
        KeyCommand::List { tenant } => (Method::GET, tenant, String::new(), None),
        KeyCommand::Rotate { tenant, id, overlap } => {
            (Method::POST, tenant, format!("/{id}/rotate"), Some(json!({ "overlapSeconds": overlap })))
        }
        KeyCommand::Revoke { tenant, id } => (Method::DELETE, tenant, format!("/{id}"), None),
    };
    print(client.json(method, &format!("/admin/tenants/{tenant}/keys{path}"), body.as_ref()).await?)
}

async fn list(client: &Client) -> Result<()> {
    let mut tenants = Vec::new();
    loop {
        let page =
            client.json(Method::GET, &format!("/admin/tenants?limit=200&offset={}", tenants.len()), None).await?;
        match page["tenants"].as_array().filter(|page| !page.is_empty()) {
            Some(page) => tenants.extend_from_slice(page),
            None => return print(json!({ "tenants": tenants })),
        }
    }
}

async fn export(client: &Client, id: &TenantId) -> Result<()> {
    let mut response = client.send(Method::GET, &format!("/admin/tenants/{id}/export"), None).await?;
    while let Some(piece) = client.wait(response.chunk()).await? {
        stdout().write_all(&piece)?;
    }
    Ok(())
}

fn print(answer: Value) -> Result<()> {
    Ok(writeln!(stdout(), "{answer:#}")?)
}
