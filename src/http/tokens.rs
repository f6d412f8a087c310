//! User tokens, which a product's server hands to its browsers.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    access::{Access, USER_AUDIENCE, UserClaims},
    extract::Body,
    reply::{Json, Typed},
};
use crate::model::{Code, UserId};

const DEFAULT_SECONDS: u64 = 3600;
const LONGEST_SECONDS: u64 = 86_400;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TokenOrder {
    user_id: UserId,
    ttl_seconds: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserToken {
    token: String,
    expires_at: Timestamp,
}

pub async fn issue(access: Access, body: Body<TokenOrder>) -> Typed<UserToken> {
    let key = access.api_key("Issuing a token")?.into();
    let TokenOrder { user_id, ttl_seconds } = body.read().await?;
    if access.named_user().is_some_and(|user| *user != user_id) {
        return Err(Code::Forbidden.because("With X-User-Id, a key issues tokens for that user alone."));
    }
    let seconds = ttl_seconds.unwrap_or(DEFAULT_SECONDS);
    if !(1..=LONGEST_SECONDS).contains(&seconds) {
        return Err(Code::InvalidRequest.because(format!("ttlSeconds must be from 1 to {LONGEST_SECONDS}.")));
    }
    let claims = UserClaims { key, sub: user_id };
    let (token, expires_at) = access.app.cluster.tokens.issue(USER_AUDIENCE, claims, Duration::from_secs(seconds));
    Ok(Json(UserToken { token, expires_at }))
}
