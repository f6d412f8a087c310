//! The parts of a request, each with errors in turnd's own form.

use std::{marker::PhantomData, str::FromStr, time::Duration};

use actix_web::{
    FromRequest, HttpRequest,
    dev::Payload,
    http::header::CONTENT_LENGTH,
    web::{self, Bytes},
};
use futures_util::future::{Ready, ready};
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::access::app_of;
use crate::model::{Code, Refusal, TenantId, ThreadId, TurnId, UserId, json};

/// How long a body may take to arrive.
pub const BODY_DEADLINE: Duration = Duration::from_mins(2);

/// A body that is not read until the handler asks, which is after authentication. `T` is what it holds.
pub struct Body<T = Untyped> {
    payload: web::Payload,
    declared: Option<usize>,
    limit: usize,
    holds: PhantomData<T>,
}

/// Stands for a body that the OpenAPI document says no more about.
pub enum Untyped {}

impl<T> FromRequest for Body<T> {
    type Error = actix_web::Error;
    type Future = Ready<Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let limit = app_of(request).engine().config.limits.request_bytes;
        let declared = header(request, CONTENT_LENGTH.as_str());
        ready(web::Payload::from_request(request, payload).into_inner().map(|payload| Self {
            payload,
            declared,
            limit,
            holds: PhantomData,
        }))
    }
}

impl<T> Body<T> {
    pub async fn bytes(self) -> Result<Bytes, Refusal> {
        let too_large =
            || Refusal::over_limit(Code::RequestTooLarge, "The size of the body", "request_bytes", self.limit);
        if self.declared.is_some_and(|length| length > self.limit) {
            return Err(too_large());
        }
        match tokio::time::timeout(BODY_DEADLINE, self.payload.to_bytes_limited(self.limit)).await {
            Ok(Ok(Ok(bytes))) => Ok(bytes),
            Ok(Err(_)) => Err(too_large()),
            Ok(Ok(Err(_))) | Err(_) => Err(Code::InvalidRequest.because("The body did not arrive whole.")),
        }
    }

    pub async fn read(self) -> Result<T, Refusal>
    where
        T: DeserializeOwned,
    {
        self.json().await
    }

    /// An empty body counts as `{}`.
    pub async fn json<U: DeserializeOwned>(self) -> Result<U, Refusal> {
        let bytes = self.bytes().await?;
        let parsed = json::parse(if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes });
        parsed.map_err(|why| Code::InvalidRequest.because(format!("The body is not valid: {why}.")))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequest for Query<T> {
    type Error = Refusal;
    type Future = Ready<Result<Self, Refusal>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let query = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(request.query_string().as_bytes()));
        let parsed = serde_path_to_error::deserialize(query);
        ready(parsed.map(Self).map_err(|why| Code::InvalidRequest.because(format!("The query is not valid: {why}."))))
    }
}

/// `?limit=&offset=`
#[derive(Clone, Copy, serde::Deserialize, IntoParams)]
pub struct Page {
    /// At most 200. The default is 50.
    limit: Option<i64>,
    offset: Option<i64>,
}

impl Page {
    pub fn limit(self) -> i64 {
        self.limit.unwrap_or(50).clamp(1, 200)
    }

    pub fn offset(self) -> i64 {
        self.offset.unwrap_or(0).max(0)
    }
}

/// The id in a path. One that is not even well formed names nothing, like any other unknown one.
pub struct Id<T>(pub T);

pub trait Named: FromStr {
    const NOUN: &str;
}

impl Named for TurnId {
    const NOUN: &str = "turn";
}

impl Named for TenantId {
    const NOUN: &str = "tenant";
}

impl Named for UserId {
    const NOUN: &str = "user";
}

impl Named for ThreadId {
    const NOUN: &str = "thread";
}

impl Named for uuid::Uuid {
    const NOUN: &str = "file";
}

impl<T: Named> FromRequest for Id<T> {
    type Error = Refusal;
    type Future = Ready<Result<Self, Refusal>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        // The router has left the escapes of `%`, `/` and `+` as they were.
        let id =
            request.match_info().get(T::NOUN).map(|id| percent_encoding::percent_decode_str(id).decode_utf8_lossy());
        ready(id.and_then(|id| id.parse().ok()).map(Self).ok_or_else(|| Refusal::not_found(T::NOUN)))
    }
}

pub fn header<T: FromStr>(request: &HttpRequest, name: &str) -> Option<T> {
    request.headers().get(name)?.to_str().ok()?.trim().parse().ok()
}

/// The value of a preference in `Prefer` (RFC 7240), which is empty if it has none.
pub fn preference<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    let all = request
        .headers()
        .get_all("prefer")
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split([',', ';']));
    all.map(|item| item.split_once('=').unwrap_or((item, "")))
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim().trim_matches('"'))
}
