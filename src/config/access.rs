//! Who else may call: the users of an identity provider, and pages of other origins.

use anyhow::ensure;
use serde::Deserialize;
use url::{Host, Url};

use crate::model::TenantId;

/// An identity provider whose JWTs count as user tokens.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    pub issuer: String,
    pub audience: String,
    pub jwks_url: Url,
    pub tenant: Option<TenantId>,
    pub tenant_claim: Option<String>,
    pub user_claim: Option<String>,
}

/// The origins whose pages may call the API.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cors {
    pub origins: Vec<String>,
}

pub(super) fn check(issuers: &[Issuer], cors: &Cors) -> anyhow::Result<()> {
    for (at, Issuer { issuer, audience, jwks_url, tenant, tenant_claim, .. }) in issuers.iter().enumerate() {
        ensure!(!issuer.is_empty() && !audience.is_empty(), "issuers[{at}] needs an issuer and an audience");
        ensure!(issuers[..at].iter().all(|other| other.issuer != *issuer), "issuers[{at}] repeats an earlier issuer");
        ensure!(tenant.is_some() != tenant_claim.is_some(), "issuers[{at}] needs either tenant or tenant_claim");
        let is_local = match jwks_url.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };
        let is_safe = jwks_url.scheme() == "https" || (jwks_url.scheme() == "http" && is_local);
        ensure!(is_safe, "issuers[{at}].jwks_url must begin with https://");
    }
    for origin in &cors.origins {
        // Not `Url::origin`, which knows no schemes such as an app's `capacitor:`.
        let as_sent =
            Url::parse(origin).ok().filter(Url::has_host).map(|url| url[..url::Position::BeforePath].to_owned());
        ensure!(
            as_sent.as_ref() == Some(origin) && origin.is_ascii() && !origin.contains(['*', '@']),
            "cors.origins has {origin:?}; write it as a browser sends it, such as \"https://app.example.com\""
        );
    }
    Ok(())
}
