//! `turnd tenant`: the admin API from the shell.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::client::Client;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a tenant, and print its API key
    Create {
        /// Its id
        id: String,
    },
}

pub async fn run(client: Client, Command::Create { id }: Command) -> Result<()> {
    println!("{:#}", client.json(Method::POST, "/admin/tenants", Some(&json!({ "id": id }))).await?);
    Ok(())
}
