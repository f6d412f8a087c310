//! Who may do what. A [`Scope`] on tenant data comes from here alone.

use actix_web::{FromRequest, HttpRequest, dev::Payload, http::header::AUTHORIZATION, web::Data};
use futures_util::future::{LocalBoxFuture, Ready, ready};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::App;
use crate::{
    model::{Code, Refusal, Scope, TenantId, ThreadId, TurnId, TurnRequest, UserId},
    seam::{AccessRequest, Grant, Intent},
    tenant::{Keys, is_same_secret},
};

pub const USER_AUDIENCE: &str = "turnd:user";

/// A user token. It names the key that issued it, and so its tenant, and dies with that key.
#[derive(Serialize, Deserialize)]
pub struct UserClaims {
    pub key: String,
    pub sub: UserId,
}

/// A request that has a valid credential, or that the authorize seam may yet let in.
pub struct Access {
    request: HttpRequest,
    pub app: Data<App>,
    credential: Option<Credential>,
}

struct Credential {
    tenant: TenantId,
    user: Option<UserId>,
    /// Set if the caller holds the key itself, and so is the product's own server.
    key_id: Option<String>,
}

/// What a request is about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Any,
    Thread(&'a ThreadId),
    Turn(TurnId),
    Request(&'a TurnRequest),
}

/// A request that was let in.
pub struct Caller {
    pub scope: Scope,
    pub context: Value,
    pub skip_user_message: bool,
}

pub fn app_of(request: &HttpRequest) -> Data<App> {
    request.app_data::<Data<App>>().expect("the routes come with their state").clone()
}

pub fn bearer(request: &HttpRequest) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn unauthenticated() -> Refusal {
    Code::Unauthenticated.because("This needs `Authorization: Bearer` with a valid API key or an unexpired user token.")
}

impl FromRequest for Access {
    type Error = Refusal;
    type Future = LocalBoxFuture<'static, Result<Self, Refusal>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let (app, request) = (app_of(request), request.clone());
        Box::pin(async move {
            let credential = authenticate(&app, &request).await?;
            if credential.is_none() && app.engine().seams.authorize.is_none() {
                return Err(unauthenticated());
            }
            Ok(Self { request, app, credential })
        })
    }
}

/// `None` if the request has no credential that is turnd's.
async fn authenticate(app: &App, request: &HttpRequest) -> Result<Option<Credential>, Refusal> {
    let Some(token) = bearer(request) else { return Ok(None) };
    // An empty header is refused, since reading it as absent would widen the scope to the whole tenant.
    let named_user = request.headers().get("x-user-id").map(|id| {
        let id = str::from_utf8(id.as_bytes()).map_err(|_| "must be UTF-8".to_owned()).and_then(str::parse::<UserId>);
        id.map_err(|why| Code::InvalidRequest.because(format!("X-User-Id {why}.")))
    });
    if let Some(key_id) = Keys::id_of(token) {
        let tenant = app.keys.verify(token).await?.ok_or_else(unauthenticated)?;
        return Ok(Some(Credential { tenant, user: named_user.transpose()?, key_id: Some(key_id.into()) }));
    }
    let Some(UserClaims { key, sub }) = app.cluster.tokens.verify(USER_AUDIENCE, token) else { return Ok(None) };
    let tenant = app.keys.tenant_of(&key).await?.ok_or_else(unauthenticated)?;
    if named_user.transpose()?.is_some_and(|user| user != sub) {
        return Err(Code::Forbidden.because("A user token cannot act as another user."));
    }
    Ok(Some(Credential { tenant, user: Some(sub), key_id: None }))
}

impl Access {
    /// The id of the caller's API key. `what` names that which needs one.
    pub fn api_key(&self, what: &str) -> Result<&str, Refusal> {
        let key = self.credential.as_ref().and_then(|credential| credential.key_id.as_deref());
        key.ok_or_else(|| Code::Forbidden.because(format!("{what} needs a tenant's API key.")))
    }

    /// The id of the key that is the caller's credential, or that issued it.
    pub fn issuer(&self) -> Option<String> {
        let token = bearer(&self.request).filter(|_| self.credential.is_some())?;
        let of_user = || self.app.cluster.tokens.verify(USER_AUDIENCE, token).map(|claims: UserClaims| claims.key);
        Keys::id_of(token).map(Into::into).or_else(of_user)
    }

    /// The user of the credential, before any seam has had a say.
    pub fn named_user(&self) -> Option<&UserId> {
        self.credential.as_ref()?.user.as_ref()
    }

    pub async fn scope(&self, intent: Intent, subject: Subject<'_>) -> Result<Scope, Refusal> {
        Ok(self.allow(intent, subject).await?.scope)
    }

    pub async fn allow(&self, intent: Intent, subject: Subject<'_>) -> Result<Caller, Refusal> {
        let Grant { tenant_id, user_id, context, skip_user_message } = self.ask_seam(intent, subject).await?;
        let tenant = match (self.credential.as_ref().map(|credential| &credential.tenant), tenant_id) {
            (Some(own), Some(granted)) if *own != granted => {
                return Err(
                    Code::Forbidden.because("The product's authorize hook named another tenant than the credential's.")
                );
            }
            (Some(own), _) => own.clone(),
            (None, Some(granted)) => self.app.keys.admit_tenant(granted).await?,
            (None, None) => return Err(unauthenticated()),
        };
        let scope = Scope::authenticated(tenant, user_id.or_else(|| self.named_user().cloned()));
        Ok(Caller { scope, context, skip_user_message })
    }

    async fn ask_seam(&self, intent: Intent, subject: Subject<'_>) -> Result<Grant, Refusal> {
        let engine = self.app.engine();
        let Some(seam) = &engine.seams.authorize else { return Ok(Grant::default()) };
        let headers =
            self.request.headers().iter().filter(|(name, _)| self.credential.is_none() || *name != AUTHORIZATION);
        let (thread_id, turn_id, body) = match subject {
            Subject::Any => (None, None, None),
            Subject::Thread(thread) => (Some(thread), None, None),
            Subject::Turn(turn) => (None, Some(turn), None),
            Subject::Request(body) => (Some(&body.thread_id), None, Some(body)),
        };
        let request = AccessRequest {
            intent,
            method: self.request.method().as_str(),
            path: self.request.path(),
            headers: headers
                .filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)))
                .collect(),
            tenant_id: self.credential.as_ref().map(|credential| &credential.tenant),
            user_id: self.named_user(),
            thread_id,
            turn_id,
            body,
        };
        let verdict = Box::pin(engine.seam("authorize", seam.authorize(&request))).await;
        Ok(verdict.map_err(|_| Code::HookFailed.because("The product's authorize hook failed."))??)
    }
}

/// A request with the admin key.
pub struct Admin(pub Data<App>);

impl FromRequest for Admin {
    type Error = Refusal;
    type Future = Ready<Result<Self, Refusal>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let app = app_of(request);
        ready(match (bearer(request), &app.engine().config.admin_key) {
            (Some(given), Some(key)) if is_same_secret(given, key) => Ok(Self(app)),
            _ => Err(Code::Unauthenticated
                .because("This needs `Authorization: Bearer` with the admin key (TURND_ADMIN_KEY).")),
        })
    }
}
