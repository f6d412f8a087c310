//! The S3 bucket that holds the bytes of uploads, if there is one.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use object_store::{
    ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};
use url::Url;
use uuid::Uuid;

use crate::model::TenantId;

#[derive(Clone)]
pub struct Bucket {
    client: AmazonS3,
    prefix: Path,
}

impl Bucket {
    /// The credentials, the region and the endpoint come from the standard `AWS_*` variables.
    pub fn open(url: &Url) -> Result<Self> {
        let form = "files.s3_url must look like s3://bucket/prefix, with the keys in the AWS_* variables";
        ensure!(url.scheme() == "s3" && url.username().is_empty() && url.port().is_none(), form);
        // A person is waiting, and the library's default goes on for minutes.
        let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(15), ..RetryConfig::default() };
        let builder = AmazonS3Builder::from_env().with_bucket_name(url.host_str().context(form)?).with_retry(retry);
        // Several stores that speak S3 lack the bulk call.
        let client = builder.with_disable_bulk_delete(true).build().context("cannot use files.s3_url")?;
        Ok(Self { client, prefix: Path::from_url_path(url.path()).context(form)? })
    }

    fn key(&self, tenant: &TenantId, id: Uuid) -> Path {
        self.prefix.parts().chain([tenant.as_str().into(), id.to_string().into()]).collect()
    }

    pub async fn put(&self, tenant: &TenantId, id: Uuid, bytes: Bytes) -> Result<()> {
        self.client.put(&self.key(tenant, id), bytes.into()).await.map_err(flat)?;
        Ok(())
    }

    pub async fn get(&self, tenant: &TenantId, id: Uuid) -> Result<Option<Bytes>> {
        match self.client.get(&self.key(tenant, id)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found.map_err(flat)?.bytes().await.map_err(flat)?)),
        }
    }

    /// Safe to repeat.
    pub async fn delete(&self, tenant: &TenantId, id: Uuid) -> Result<()> {
        match self.client.delete(&self.key(tenant, id)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.map_err(flat),
        }
    }

    /// Writes, reads and deletes an object, since uploads need all three.
    pub async fn check(&self) -> Result<()> {
        let (folder, id) = ("turnd-check".parse().expect("it is a valid id"), Uuid::new_v4());
        self.put(&folder, id, Bytes::new()).await?;
        self.get(&folder, id).await?.context("an object that was just written is not there")?;
        self.delete(&folder, id).await
    }
}

/// The library's message already quotes each of its causes.
fn flat(error: object_store::Error) -> anyhow::Error {
    anyhow!("{error}")
}
