//! `turnd check` and `turnd migrate`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;

use crate::{
    Turnd,
    config::Config,
    store::{
        Store, Target,
        embedded::{self, Embedded},
    },
};

const PRODUCER_DEADLINE: Duration = Duration::from_secs(10);

/// Prints a line for each check, and fails if any did.
pub async fn check(config: Config) -> Result<()> {
    let parts = Turnd::builder(config).assemble()?;
    println!("ok    configuration");
    let database = with_store(&parts.config, async |store| {
        Ok(match store.pending_migrations().await? {
            0 => "database".into(),
            pending => format!("database ({pending} migrations will be applied at the next start)"),
        })
    });
    let producers = parts.catalog.producers.iter().map(async |(name, producer)| {
        let name = format!("producer {name}");
        producer.check(PRODUCER_DEADLINE).await.context(name.clone()).map(|()| name)
    });
    let bucket =
        parts.bucket.iter().map(async |bucket| bucket.check().await.context("bucket").map(|()| "bucket".into()));
    let mut failed = 0;
    for result in [database.await].into_iter().chain(join_all(bucket).await).chain(join_all(producers).await) {
        match result {
            Ok(what) => println!("ok    {what}"),
            Err(error) => {
                failed += 1;
                println!("FAIL  {error:#}");
            }
        }
    }
    ensure!(failed == 0, "{failed} of the checks failed");
    Ok(())
}

pub async fn migrate(config: Config) -> Result<()> {
    match with_store(&config, async |store| store.migrate().await).await? {
        0 => println!("The database is up to date."),
        applied => println!("Applied {applied} migrations."),
    }
    Ok(())
}

/// Starts the embedded PostgreSQL for the while, unless a running turnd has done so.
async fn with_store<T>(config: &Config, work: impl AsyncFnOnce(Store) -> Result<T>) -> Result<T> {
    let data_dir = embedded::data_dir(config);
    let mut started = None;
    let url = match config.database_url.clone() {
        Some(url) => url,
        None => match embedded::running_url(&data_dir).await {
            Some(url) => url,
            None => started.insert(Embedded::start(&data_dir).await?).url().into(),
        },
    };
    let target = Target::parse(&url)?;
    let result = work(Store::new(target.clone(), 1)).await.with_context(|| format!("database at {target}"));
    if let Some(embedded) = started {
        embedded.stop().await;
    }
    result
}
