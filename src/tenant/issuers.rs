//! User tokens from the product's own identity providers, checked against their published keys.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Header, Validation,
    jwk::{Jwk, PublicKeyUse},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    config::Issuer,
    model::{Code, Refusal, TenantId, UserId},
    outbound,
};

const FRESH_FOR: Duration = Duration::from_mins(5);
/// No token can make turnd ask a provider more often.
const PAUSE: Duration = Duration::from_secs(5);
const CLOCK_SKEW_SECONDS: u64 = 30;
const LARGEST_SET: usize = 1 << 20;

/// Keys, with their ids.
type Keys = Vec<(Option<String>, DecodingKey)>;

pub struct Issuers(Vec<Arc<Provider>>);

struct Provider {
    config: Issuer,
    /// With the time at which they were fetched.
    keys: Mutex<Option<(Instant, Keys)>>,
    /// Held during a fetch. It is the time at which the last one ended.
    fetching: tokio::sync::Mutex<Option<Instant>>,
}

impl Issuers {
    pub fn new(issuers: &[Issuer]) -> Self {
        let provider = |config: &Issuer| Provider { config: config.clone(), keys: None.into(), fetching: None.into() };
        Self(issuers.iter().map(|config| provider(config).into()).collect())
    }

    /// `None` if the token does not claim to be from one of the issuers.
    pub async fn verify(&self, token: &str) -> Result<Option<(TenantId, UserId)>, Refusal> {
        #[derive(Deserialize)]
        struct Origin {
            iss: String,
        }
        let Ok(claimed) = jsonwebtoken::dangerous::insecure_decode::<Origin>(token) else { return Ok(None) };
        match self.0.iter().find(|provider| provider.config.issuer == claimed.claims.iss) {
            Some(provider) => provider.verify(token, &claimed.header).await.map(Some),
            None => Ok(None),
        }
    }
}

fn invalid(why: impl std::fmt::Display) -> Refusal {
    Code::Unauthenticated.because(format!("The identity provider's token is not valid: {why}."))
}

impl Provider {
    async fn verify(self: &Arc<Self>, token: &str, header: &Header) -> Result<(TenantId, UserId), Refusal> {
        let Issuer { issuer, audience, tenant, tenant_claim, user_claim, .. } = &self.config;
        // A published key is no secret, so it must never serve as one.
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(invalid("it needs an RSA, ECDSA or EdDSA signature"));
        }
        if self.key(header).is_none() {
            self.refresh().await;
        }
        if self.keys.lock().is_none() {
            return Err(Code::IssuerUnavailable.because("The identity provider's keys could not be fetched."));
        }
        let key = self.key(header).ok_or_else(|| invalid("its key is not among the published ones"))?;
        let mut rules = Validation::new(header.alg);
        (rules.leeway, rules.validate_nbf) = (CLOCK_SKEW_SECONDS, true);
        rules.set_issuer(&[issuer]);
        rules.set_audience(&[audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        let claims = jsonwebtoken::decode::<Value>(token, &key, &rules).map_err(invalid)?.claims;

        fn claim<T: std::str::FromStr<Err = String>>(claims: &Value, name: &str) -> Result<T, Refusal> {
            let text = claims[name].as_str().ok_or_else(|| invalid(format!("it needs a string as {name}")))?;
            text.parse().map_err(|why| invalid(format!("its {name} {why}")))
        }
        let tenant = match tenant {
            Some(tenant) => tenant.clone(),
            None => claim(&claims, tenant_claim.as_deref().unwrap_or_default())?,
        };
        Ok((tenant, claim(&claims, user_claim.as_deref().unwrap_or("sub"))?))
    }

    /// Stale keys are still used, while new ones are fetched.
    fn key(self: &Arc<Self>, header: &Header) -> Option<DecodingKey> {
        let keys = self.keys.lock();
        let (fetched, keys) = keys.as_ref()?;
        if fetched.elapsed() > FRESH_FOR && self.fetching.try_lock().is_ok_and(|ended| is_due(*ended)) {
            let this = self.clone();
            actix::spawn(async move { this.refresh().await });
        }
        let mut usable = keys.iter().filter(|(_, key)| key.family() == header.alg.family());
        usable.find(|(id, _)| header.kid.is_none() || *id == header.kid).map(|(_, key)| key.clone())
    }

    async fn refresh(&self) {
        let mut ended = self.fetching.lock().await;
        if is_due(*ended) {
            // Also now, since a client that hangs up ends this call.
            *ended = Some(Instant::now());
            match self.fetch().await {
                Ok(keys) => *self.keys.lock() = Some((Instant::now(), keys)),
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), issuer = self.config.issuer, "no keys were fetched");
                }
            }
            *ended = Some(Instant::now());
        }
    }

    async fn fetch(&self) -> anyhow::Result<Keys> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let request = outbound::client().get(self.config.jwks_url.clone()).timeout(PAUSE);
        let (mut response, mut body) = (request.send().await?.error_for_status()?, Vec::new());
        while let Some(piece) = response.chunk().await? {
            body.extend_from_slice(&piece);
            ensure!(body.len() <= LARGEST_SET, "the key set is over {LARGEST_SET} bytes");
        }
        // One key of an unknown kind must not spoil the others.
        let keys = serde_json::from_slice::<Set>(&body)?.keys.into_iter();
        let keys = keys.filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        let signing = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
        Ok(signing.filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))).collect())
    }
}

fn is_due(last_ended: Option<Instant>) -> bool {
    last_ended.is_none_or(|ended| ended.elapsed() >= PAUSE)
}
