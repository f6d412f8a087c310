//! What a caller can learn of itself, and deleting a user.

use actix_web::HttpResponse;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Answer, App,
    access::{Access, CredentialKind, Subject},
    extract::Id,
    reply::{Json, Typed},
};
use crate::{
    model::{Refusal, Scope, TenantId, UserId},
    seam::Intent,
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    tenant_id: TenantId,
    user_id: Option<UserId>,
    credential: CredentialKind,
}

pub async fn me(access: Access) -> Typed<Identity> {
    let scope = access.scope(Intent::Account, Subject::Any).await?;
    Ok(Json(Identity { tenant_id: scope.tenant().clone(), user_id: scope.user().cloned(), credential: access.kind() }))
}

#[derive(Serialize, ToSchema)]
pub struct Models {
    models: Vec<String>,
}

pub async fn models(access: Access) -> Typed<Models> {
    let scope = access.scope(Intent::Account, Subject::Any).await?;
    Ok(Json(Models { models: access.app.engine().models_of(scope.tenant()) }))
}

#[derive(Serialize, ToSchema)]
pub struct Deletion {
    /// False while it goes on.
    done: bool,
}

pub async fn delete_user(access: Access, Id(user): Id<UserId>) -> Answer {
    let by = access.author("Deleting a user")?;
    let scope = access.scope(Intent::Account, Subject::Any).await?;
    if !scope.covers(scope.tenant(), Some(&user)) {
        return Err(Refusal::not_found("user"));
    }
    let scope = Scope::authenticated(scope.tenant().clone(), Some(user));
    access.app.cluster.store().erase_user(&by, &scope).await?;
    deletion(&access.app, &scope).await
}

/// Answers a request whose job is stored.
pub async fn deletion(app: &App, scope: &Scope) -> Answer {
    let done = app.cluster.await_erasure(scope).await?;
    Ok(if done { HttpResponse::Ok() } else { HttpResponse::Accepted() }.json(Deletion { done }))
}
