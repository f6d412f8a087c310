//! The commands.

mod chat;
mod check;
mod client;
mod local;
mod serve;
mod tenant;

use std::{
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::{
    config::Config,
    telemetry::{Telemetry, start_logging},
};

/// Runs the turns of chat and agent products, durably and for many tenants.
#[derive(Parser)]
#[command(name = "turnd", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Migrate the database and serve (the default)
    Serve(serve::Args),
    /// Stream an answer to the terminal, or hold a conversation
    Chat {
        #[command(flatten)]
        args: chat::Args,
        #[command(flatten)]
        server: local::Server,
        /// A tenant's API key or a user token [default: the key of the turnd on this machine]
        #[arg(long, env = "TURND_API_KEY", hide_env_values = true)]
        key: Option<String>,
    },
    /// Manage tenants
    Tenant {
        #[command(subcommand)]
        command: tenant::Command,
        #[command(flatten)]
        admin: local::Admin,
    },
    /// Manage tenants' API keys
    Key {
        #[command(subcommand)]
        command: tenant::KeyCommand,
        #[command(flatten)]
        admin: local::Admin,
    },
    /// Check the configuration, the database and the producers
    Check(Settings),
    /// Apply the database's migrations
    Migrate(Settings),
    /// Print the OpenAPI document
    Openapi,
}

#[derive(Args)]
struct Settings {
    /// The configuration file [default: turnd.toml, if it is there]
    #[arg(long, value_name = "FILE", env = "TURND_CONFIG")]
    config: Option<PathBuf>,
    /// Where the embedded PostgreSQL and the first keys are kept
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Settings {
    fn load(self) -> Result<Config> {
        let config = Config::load(self.config.as_deref())?;
        Ok(Config { data_dir: self.data_dir.or(config.data_dir), ..config })
    }
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let Cli { command, serve } = Cli::parse();
    let command = command.unwrap_or(Command::Serve(serve));
    let telemetry = match command {
        Command::Serve(_) => Telemetry::start().map(Some),
        _ => start_logging().map(|()| None),
    };
    // The exporters outlive the runtime, so that they get the spans of all that it still held.
    match telemetry.and_then(|_exporters| actix::System::new().block_on(run(command))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("turnd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(args) => serve::run(args).await,
        Command::Chat { args, server, key } => chat::run(server.client(key)?, args).await,
        Command::Tenant { command, admin } => tenant::run(admin.client()?, command).await,
        Command::Key { command, admin } => tenant::run_key(admin.client()?, command).await,
        Command::Check(settings) => check::check(settings.load()?).await,
        Command::Migrate(settings) => check::migrate(settings.load()?).await,
        Command::Openapi => Ok(stdout().write_all(crate::http::DOCUMENT.as_bytes())?),
    }
}
