//! Short-lived tokens, signed with the secret that the nodes share: for users, and for calls between nodes.

use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Clone)]
pub struct Tokens {
    signing: EncodingKey,
    checking: DecodingKey,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    /// What the token is for, so that one kind never passes for another.
    aud: String,
    exp: i64,
    #[serde(flatten)]
    claims: T,
}

impl Tokens {
    pub fn new(secret: &[u8]) -> anyhow::Result<Self> {
        Ok(Self { signing: EncodingKey::from_secret(secret)?, checking: DecodingKey::from_secret(secret)? })
    }

    /// Returns the token and the time at which it expires.
    pub fn issue(&self, audience: &str, claims: impl Serialize, lifetime: Duration) -> (String, Timestamp) {
        let exp = Timestamp::now().as_second() + lifetime.as_secs() as i64;
        let envelope = Envelope { aud: audience.into(), exp, claims };
        let token = jsonwebtoken::encode(&Header::default(), &envelope, &self.signing).expect("HMAC signs anything");
        (token, Timestamp::from_second(exp).expect("a lifetime is bounded"))
    }

    /// The claims of a token that is ours, is for this audience, and has not expired.
    pub fn verify<T: DeserializeOwned>(&self, audience: &str, token: &str) -> Option<T> {
        let mut rules = Validation::new(Algorithm::HS256);
        rules.leeway = 0;
        rules.set_audience(&[audience]);
        rules.set_required_spec_claims(&["exp", "aud"]);
        jsonwebtoken::decode::<Envelope<T>>(token, &self.checking, &rules).ok().map(|token| token.claims.claims)
    }
}
