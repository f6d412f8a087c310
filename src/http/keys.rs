//! The operator's routes for a tenant's API keys.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    access::Admin,
    extract::{Body, Id, Named},
    reply::{DONE, Done, Json, Typed},
};
use crate::{
    model::{Code, Refusal, TenantId},
    store::tenants::Key,
    tenant::{is_key_id, key_id, new_key},
};

pub struct KeyId(String);

impl FromStr for KeyId {
    type Err = ();

    fn from_str(id: &str) -> Result<Self, ()> {
        is_key_id(id).then(|| Self(id.into())).ok_or(())
    }
}

impl Named for KeyId {
    const NOUN: &str = "key";
}

#[derive(Serialize, ToSchema)]
pub struct Keys {
    keys: Vec<Key>,
}

pub async fn list(admin: Admin, Id(tenant): Id<TenantId>) -> Typed<Keys> {
    admin.tenant(&tenant).await?;
    Ok(Json(Keys { keys: admin.store().keys(&tenant).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyOrder {
    name: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct IssuedKey {
    #[serde(flatten)]
    key: Key,
    /// It is shown this once.
    api_key: String,
}

pub async fn create(admin: Admin, Id(tenant): Id<TenantId>, body: Body<KeyOrder>) -> Typed<IssuedKey, 201> {
    let KeyOrder { name } = body.read().await?;
    if name.as_ref().is_some_and(|name| name.chars().count() > 256 || name.contains(char::is_control)) {
        return Err(Code::InvalidRequest.because("name must have at most 256 characters, and no control character."));
    }
    let (key, record) = new_key();
    if !admin.store().add_key(&admin.by, &tenant, &record, name.as_deref()).await? {
        return Err(Refusal::not_found("tenant"));
    }
    issued(&admin, &tenant, key).await
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rotation {
    /// How long the old key goes on working.
    #[serde(default)]
    overlap_seconds: u32,
}

pub async fn rotate(
    admin: Admin,
    Id(tenant): Id<TenantId>,
    Id(KeyId(old)): Id<KeyId>,
    body: Body<Rotation>,
) -> Typed<IssuedKey, 201> {
    let (Rotation { overlap_seconds }, (key, record)) = (body.read().await?, new_key());
    if !admin.store().rotate_key(&admin.by, &tenant, &old, &record, overlap_seconds).await? {
        return Err(Refusal::not_found("key"));
    }
    issued(&admin, &tenant, key).await
}

async fn issued(admin: &Admin, tenant: &TenantId, api_key: String) -> Typed<IssuedKey, 201> {
    admin.apply().await;
    let key = admin.store().keys(tenant).await?.into_iter().find(|key| Some(&*key.id) == key_id(&api_key));
    Ok(Json(IssuedKey { key: key.ok_or_else(|| Refusal::not_found("key"))?, api_key }))
}

pub async fn revoke(admin: Admin, Id(tenant): Id<TenantId>, Id(KeyId(key)): Id<KeyId>) -> Typed<Done> {
    if !admin.store().revoke_key(&admin.by, &tenant, &key).await? {
        return Err(Refusal::not_found("key"));
    }
    admin.apply().await;
    Ok(DONE)
}
