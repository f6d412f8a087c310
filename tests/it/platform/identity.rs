//! Callers from elsewhere: an identity provider's users, and pages of other origins.

use aws_lc_rs::{
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, World, assert_has, eventually, node::turnd};

const ISSUER: &str = r#"
[[issuers]]
issuer = "https://login.example.com/"
audience = "turnd"
jwks_url = "{product}/jwks"
tenant_claim = "org"
"#;

struct Signer(&'static str, Ed25519KeyPair);

impl Signer {
    fn new(id: &'static str) -> Self {
        Self(id, Ed25519KeyPair::generate().unwrap())
    }

    fn published(&self) -> Value {
        let key = json!({ "kty": "OKP", "crv": "Ed25519", "kid": self.0, "x": BASE64.encode(self.1.public_key()) });
        json!({ "keys": [{ "kty": "unheard of" }, key] })
    }

    /// A good token, but for `changes`. A null removes a claim.
    fn token(&self, algorithm: &str, changes: Value) -> String {
        let exp = jiff::Timestamp::now().as_second() + 600;
        let good =
            json!({ "iss": "https://login.example.com/", "aud": ["turnd"], "exp": exp, "org": "acme", "sub": "ada" });
        let mut claims = good.as_object().unwrap().clone();
        claims.extend(changes.as_object().unwrap().clone());
        claims.retain(|_, value| !value.is_null());
        let parts = [json!({ "alg": algorithm, "kid": self.0 }), claims.into()];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        let as_secret = hmac::Key::new(hmac::HMAC_SHA256, self.1.public_key().as_ref());
        let signature = match algorithm {
            "EdDSA" => BASE64.encode(self.1.sign(signed.as_bytes())),
            "HS256" => BASE64.encode(hmac::sign(&as_secret, signed.as_bytes())),
            _ => String::new(),
        };
        format!("{signed}.{signature}")
    }
}

#[actix_web::test]
async fn a_providers_token_needs_its_issuer_its_audience_and_its_signature() {
    let World { product, node, .. } = &World::with(ISSUER).await;
    let signer = Signer::new("one");
    product.always("/jwks", signer.published());
    let ada = Api::new(&node.url, &signer.token("EdDSA", json!({})));
    let identity = json!({ "tenantId": "acme", "userId": "ada", "credential": "identityProvider" });
    assert_eq!(ada.get("/api/me").await.expect(200), identity);
    ada.with_header("x-user-id", "bob").get("/api/me").await.refused(403, "FORBIDDEN");
    ada.post("/api/tokens", json!({ "userId": "ada" })).await.refused(403, "FORBIDDEN");

    let bad_claims = [
        json!({ "iss": null }),
        json!({ "iss": "https://login.example.org/" }),
        json!({ "aud": null }),
        json!({ "aud": "another service" }),
        json!({ "exp": null }),
        json!({ "exp": 1_000_000_000 }),
        json!({ "nbf": 9_000_000_000_u64 }),
        json!({ "sub": null }),
        json!({ "sub": "" }),
        json!({ "org": null }),
        json!({ "org": "unknown" }),
    ];
    let badly_signed = [(&signer, "HS256"), (&signer, "none"), (&Signer::new("one"), "EdDSA")];
    let badly_signed = badly_signed.map(|(signer, algorithm)| signer.token(algorithm, json!({})));
    for token in bad_claims.map(|changes| signer.token("EdDSA", changes)).iter().chain(&badly_signed) {
        assert_eq!(Api::new(&node.url, token).get("/api/me").await.status, 401, "{token}");
    }
    assert_eq!(product.calls("/jwks").len(), 1);

    let mut stream = ada.say("t", "Hi").await;
    assert_has(&product.turn().await.body, json!({ "tenantId": "acme", "userId": "ada" }));
    node.admin().post("/admin/tenants/acme/suspend", json!({})).await.expect(200);
    stream.breaks().await;
    ada.get("/api/me").await.refused(403, "TENANT_SUSPENDED");
}

#[actix_web::test]
async fn a_providers_new_key_is_fetched_and_its_old_one_dropped() {
    let World { product, node, .. } = &World::with(ISSUER).await;
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let ask = async |signer: &Signer| Api::new(&node.url, &signer.token("EdDSA", json!({}))).get("/api/me").await;
    product.always("/jwks", old.published());
    ask(&old).await.expect(200);
    product.always("/jwks", new.published());
    eventually("the new key", async || (ask(&new).await.status == 200).then_some(())).await;
    assert_eq!(product.calls("/jwks").len(), 2);
    ask(&old).await.expect(401);
}

#[actix_web::test]
async fn a_provider_that_is_down_is_not_blamed_on_the_token() {
    let World { product, node, .. } = &World::with(ISSUER).await;
    product.on("/jwks", async |call| call.reply(500, json!({})));
    let ada = Api::new(&node.url, &Signer::new("one").token("EdDSA", json!({})));
    ada.get("/api/me").await.refused(503, "ISSUER_UNAVAILABLE");
}

#[test]
fn an_unsafe_issuer_or_origin_stops_the_start() {
    let issuer = ISSUER.replace("{product}", "https://login.example.com");
    for (config, named) in [
        (issuer.replace("audience = \"turnd\"", ""), "audience"),
        (issuer.replace("tenant_claim = \"org\"", ""), "tenant_claim"),
        (issuer.replace("jwks_url = \"https", "jwks_url = \"http"), "https://"),
        ("cors.origins = [\"*\"]".into(), "cors.origins"),
        ("cors.origins = [\"https://app.example.com/\"]".into(), "cors.origins"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("turnd.toml"), config).unwrap();
        let output = turnd(dir.path()).args(["check", "--data-dir", "data"]).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && complaint.contains(named), "{complaint}");
    }
}

#[actix_web::test]
async fn only_listed_origins_may_read_and_never_the_admin_routes() {
    const APP: &str = "https://app.example.com";
    let World { api, node, .. } = &World::with(&format!("[cors]\norigins = [\"{APP}\"]")).await;
    let preflight = async |origin: &str, path: &str| {
        let page = Api::new(&node.url, "").with_header("origin", origin);
        let page = page.with_header("access-control-request-method", "POST");
        page.with_header("access-control-request-headers", "authorization").call(Method::OPTIONS, path, None).await
    };
    let allowed = preflight(APP, "/api/chat").await;
    assert_eq!(allowed.headers["access-control-allow-origin"], APP);
    assert_eq!(allowed.headers["access-control-allow-headers"], "authorization");
    allowed.expect(200);
    let refusal = Api::new(&node.url, "wrong").with_header("origin", APP).get("/api/me").await;
    assert_eq!((refusal.status, refusal.headers["access-control-allow-origin"].to_str().unwrap()), (401, APP));
    assert!(refusal.headers["access-control-expose-headers"].to_str().unwrap().contains("x-turn-id"));

    for reply in [
        preflight("https://app.example.com.example.org", "/api/chat").await,
        preflight("null", "/api/chat").await,
        preflight(APP, "/admin/tenants").await,
        api.with_header("origin", "https://example.org").get("/api/me").await,
    ] {
        assert!(!reply.headers.contains_key("access-control-allow-origin"), "{reply:?}");
    }
    // The console's own requests carry an origin too.
    api.with_header("origin", &node.url).post("/api/threads", json!({})).await.expect(200);
}
