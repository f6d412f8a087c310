//! Tokens for a browser's `EventSource`, which cannot send a header. One reads one stream, and does nothing else.

use std::time::Duration;

use actix_web::{FromRequest, HttpMessage, HttpRequest, dev::Payload};
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    access::{Access, Subject, app_of},
    extract::{Body, Id, Named, Query},
    openapi::{Describe, Operation},
    reply::{Json, Typed},
};
use crate::{
    model::{Code, Refusal, Scope, TenantId, ThreadId, TurnId, UserId},
    seam::Intent,
};

const AUDIENCE: &str = "turnd:stream";
const DEFAULT_SECONDS: u64 = 3600;
/// Only an API key may ask for more than the default, or a user could prolong their own token.
const LONGEST_SECONDS: u64 = 86_400;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Turn(TurnId),
    Thread(ThreadId),
}

impl From<TurnId> for Stream {
    fn from(turn: TurnId) -> Self {
        Self::Turn(turn)
    }
}

impl From<ThreadId> for Stream {
    fn from(thread: ThreadId) -> Self {
        Self::Thread(thread)
    }
}

impl Stream {
    fn subject(&self) -> Subject<'_> {
        match self {
            Self::Turn(turn) => Subject::Turn(*turn),
            Self::Thread(thread) => Subject::Thread(thread),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Claims {
    stream: Stream,
    tenant: TenantId,
    user: Option<UserId>,
    /// The key behind the credential that asked for it, with which it dies.
    key: Option<String>,
    /// When its thread was made. Once that is deleted, another user may take its id.
    made: Option<Timestamp>,
}

/// Names a turn or a thread.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StreamOrder {
    turn_id: Option<TurnId>,
    thread_id: Option<ThreadId>,
    ttl_seconds: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StreamToken {
    /// The stream's path, with the token.
    url: String,
    token: String,
    #[schema(value_type = String, format = DateTime)]
    expires_at: Timestamp,
}

pub async fn issue(access: Access, body: Body<StreamOrder>) -> Typed<StreamToken> {
    let StreamOrder { turn_id, thread_id, ttl_seconds } = body.read().await?;
    let stream = match (turn_id, thread_id) {
        (Some(turn), None) => Stream::Turn(turn),
        (None, Some(thread)) => Stream::Thread(thread),
        _ => return Err(Code::InvalidRequest.because("The body needs exactly one of turnId and threadId.")),
    };
    let seconds = ttl_seconds.unwrap_or(DEFAULT_SECONDS);
    if !(1..=LONGEST_SECONDS).contains(&seconds) {
        return Err(Code::InvalidRequest.because(format!("ttlSeconds must be from 1 to {LONGEST_SECONDS}.")));
    } else if seconds > DEFAULT_SECONDS {
        access.api_key(&format!("A ttlSeconds over {DEFAULT_SECONDS}"))?;
    }
    let scope = access.scope(Intent::Replay, stream.subject()).await?;
    let cluster = &access.app.cluster;
    let (path, made) = match &stream {
        Stream::Turn(turn) => {
            cluster.subscribe(&scope, *turn, 0).await?;
            (format!("/api/chat/replay/{turn}"), None)
        }
        Stream::Thread(thread) => {
            let found = cluster.store().thread(&scope, thread).await?.ok_or_else(|| Refusal::not_found("thread"))?;
            let id = utf8_percent_encode(thread.as_str(), NON_ALPHANUMERIC);
            (format!("/api/threads/{id}/stream"), Some(found.created_at))
        }
    };
    let claims =
        Claims { stream, tenant: scope.tenant().clone(), user: scope.user().cloned(), key: access.issuer(), made };
    let (token, expires_at) = cluster.tokens.issue(AUDIENCE, claims, Duration::from_secs(seconds));
    Ok(Json(StreamToken { url: format!("{path}?token={token}"), token, expires_at }))
}

/// A request for the stream that its path names, with a stream token or with any other credential. A refusal is left
/// to the handler, since an `EventSource` must not be shown one that will pass.
pub struct Reading<T>(pub Result<(Scope, T), Refusal>);

impl<T: Named + Clone + Into<Stream> + 'static> FromRequest for Reading<T> {
    type Error = Refusal;
    type Future = LocalBoxFuture<'static, Result<Self, Refusal>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let (id, request) = (Id::from_request(request, payload).into_inner(), request.clone());
        Box::pin(async move { Ok(Self(admit(&request, id).await)) })
    }
}

impl<T> Describe for Reading<T> {
    fn describe(operation: &mut Operation) {
        Access::describe(operation);
        Query::<Given>::describe(operation);
    }
}

#[derive(Deserialize, IntoParams)]
struct Given {
    /// A stream token, in place of `Authorization`.
    token: Option<String>,
}

async fn admit<T: Clone + Into<Stream>>(http: &HttpRequest, id: Result<Id<T>, Refusal>) -> Result<(Scope, T), Refusal> {
    let Query(Given { token }) = Query::from_request(http, &mut Payload::None).await?;
    let Some(token) = token else {
        let access = Access::from_request(http, &mut Payload::None).await?;
        let Id(id) = id?;
        return Ok((access.scope(Intent::Replay, id.clone().into().subject()).await?, id));
    };
    let Id(id) = id?;
    let stream = id.clone().into();
    let app = app_of(http);
    let refused = || Code::Unauthenticated.because("The URL's token has expired, or is not one for this stream.");
    let claims = app.cluster.tokens.verify::<Claims>(AUDIENCE, &token).filter(|claims| claims.stream == stream);
    let Claims { tenant, user, key, made, .. } = claims.ok_or_else(refused)?;
    let pass = match key {
        Some(key) => app.engine().tenants.by_key(&key, None).await?.map(|(_, pass)| pass),
        None => app.engine().tenants.by_id(&tenant).await?,
    };
    http.extensions_mut().insert(pass.ok_or_else(refused)?);
    let scope = Scope::authenticated(tenant, user);
    if let Stream::Thread(thread) = &stream
        && app.cluster.store().thread(&scope, thread).await?.map(|thread| thread.created_at) != made
    {
        return Err(Refusal::not_found("thread"));
    }
    Ok((scope, id))
}
