//! Who may do what. A [`Scope`] on tenant data comes from here alone.

use actix_web::{FromRequest, HttpMessage, HttpRequest, dev::Payload, http::header::AUTHORIZATION, web::Data};
use futures_util::future::{LocalBoxFuture, Ready, ready};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::App;
use crate::{
    model::{Code, Refusal, Scope, TenantId, ThreadId, TurnId, TurnRequest, UserId},
    seam::{AccessRequest, Grant, Intent},
    store::{Store, audit::Author, tenants::Tenant},
    tenant::{is_same_secret, key_id},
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
    kind: CredentialKind,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum CredentialKind {
    ApiKey,
    UserToken,
    IdentityProvider,
    Authorize,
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

/// `None` if the request has no credential that is turnd's. It leaves the credential's pass on the request.
async fn authenticate(app: &App, request: &HttpRequest) -> Result<Option<Credential>, Refusal> {
    let Some(token) = bearer(request) else { return Ok(None) };
    // An empty header is refused, since reading it as absent would widen the scope to the whole tenant.
    let named_user = request.headers().get("x-user-id").map(|id| {
        let id = str::from_utf8(id.as_bytes()).map_err(|_| "must be UTF-8".to_owned()).and_then(str::parse::<UserId>);
        id.map_err(|why| Code::InvalidRequest.because(format!("X-User-Id {why}.")))
    });
    let tenants = &app.engine().tenants;
    if let Some(id) = key_id(token) {
        let (tenant, pass) = tenants.by_key(id, Some(token)).await?.ok_or_else(unauthenticated)?;
        request.extensions_mut().insert(pass);
        let (user, key_id) = (named_user.transpose()?, Some(id.into()));
        return Ok(Some(Credential { tenant, user, key_id, kind: CredentialKind::ApiKey }));
    }
    let (tenant, user, pass, kind) = match app.cluster.tokens.verify(USER_AUDIENCE, token) {
        Some(UserClaims { key, sub }) => {
            let (tenant, pass) = tenants.by_key(&key, None).await?.ok_or_else(unauthenticated)?;
            (tenant, sub, pass, CredentialKind::UserToken)
        }
        None => {
            let Some((tenant, user)) = Box::pin(app.issuers.verify(token)).await? else { return Ok(None) };
            let unknown = || Code::Unauthenticated.because("The identity provider's token names an unknown tenant.");
            let pass = tenants.by_id(&tenant).await?.ok_or_else(unknown)?;
            (tenant, user, pass, CredentialKind::IdentityProvider)
        }
    };
    request.extensions_mut().insert(pass);
    if named_user.transpose()?.is_some_and(|named| named != user) {
        return Err(Code::Forbidden.because("A user token cannot act as another user."));
    }
    Ok(Some(Credential { tenant, user: Some(user), key_id: None, kind }))
}

/// Who is named in the audit record of a request.
fn author(request: &HttpRequest) -> Author {
    let actor = request.headers().get("x-actor").map(|name| String::from_utf8_lossy(name.as_bytes()));
    let address = request.peer_addr().map(|peer| peer.ip().to_string());
    Author { actor: actor.map(|name| name.chars().take(256).collect()), address }
}

impl Access {
    pub fn kind(&self) -> CredentialKind {
        self.credential.as_ref().map_or(CredentialKind::Authorize, |credential| credential.kind)
    }

    /// For an act that is audited, and so needs an API key. `what` names it.
    pub fn author(&self, what: &str) -> Result<Author, Refusal> {
        let (key, named) = (self.api_key(what)?, author(&self.request));
        Ok(Author { actor: Some(format!("key {key}")), ..named })
    }

    /// The id of the caller's API key. `what` names that which needs one.
    pub fn api_key(&self, what: &str) -> Result<&str, Refusal> {
        let key = self.credential.as_ref().and_then(|credential| credential.key_id.as_deref());
        key.ok_or_else(|| Code::Forbidden.because(format!("{what} needs a tenant's API key.")))
    }

    /// The id of the key that is the caller's credential, or that issued it.
    pub fn issuer(&self) -> Option<String> {
        let token = bearer(&self.request).filter(|_| self.credential.is_some())?;
        let of_user = || self.app.cluster.tokens.verify(USER_AUDIENCE, token).map(|claims: UserClaims| claims.key);
        key_id(token).map(Into::into).or_else(of_user)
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
            (None, Some(granted)) => {
                let pass = Box::pin(self.app.engine().tenants.vouched_for(&granted)).await?;
                self.request.extensions_mut().insert(pass);
                granted
            }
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
pub struct Admin {
    pub app: Data<App>,
    pub by: Author,
}

impl Admin {
    pub fn store(&self) -> &Store {
        self.app.cluster.store()
    }

    pub async fn tenant(&self, id: &TenantId) -> Result<Tenant, Refusal> {
        self.store().tenant(id).await?.ok_or_else(|| Refusal::not_found("tenant"))
    }

    /// Makes a change hold on this node before it is answered. If that fails, it holds as soon as on the others.
    pub async fn apply(&self) {
        self.app.engine().tenants.catch_up().await;
    }
}

impl FromRequest for Admin {
    type Error = Refusal;
    type Future = Ready<Result<Self, Refusal>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let app = app_of(request);
        ready(match (bearer(request), &app.engine().config.admin_key) {
            (Some(given), Some(key)) if is_same_secret(given, key) => Ok(Self { app, by: author(request) }),
            _ => Err(Code::Unauthenticated
                .because("This needs `Authorization: Bearer` with the admin key (TURND_ADMIN_KEY).")),
        })
    }
}
