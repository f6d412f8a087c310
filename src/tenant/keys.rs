//! Tenants' API keys. A key is `turnd_<id>_<secret>`, and only its hash is stored.

use aws_lc_rs::{
    constant_time,
    digest::{SHA256, digest},
};

use crate::store::tenants::KeyRecord;

const PREFIX: &str = "turnd_";

/// A key, and what is stored of it.
pub fn new_key() -> (String, KeyRecord) {
    let id = random_secret(8);
    let key = format!("{PREFIX}{id}_{}", random_secret(24));
    let hash = digest(&SHA256, key.as_bytes()).as_ref().to_vec();
    (key, KeyRecord { id, hash })
}

/// The id within something that has the form of a key.
pub fn key_id(key: &str) -> Option<&str> {
    key.strip_prefix(PREFIX)?.split_once('_').map(|(id, _)| id).filter(|id| is_key_id(id))
}

pub fn is_key_id(id: &str) -> bool {
    id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `bytes` random bytes, in hex.
pub fn random_secret(bytes: usize) -> String {
    let mut secret = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut secret).expect("the system has a source of randomness");
    hex::encode(secret)
}

/// Compares in constant time, whatever the lengths.
pub fn is_same_secret(given: &str, expected: &str) -> bool {
    has_hash(given, digest(&SHA256, expected.as_bytes()).as_ref())
}

pub(super) fn has_hash(secret: &str, hash: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(digest(&SHA256, secret.as_bytes()).as_ref(), hash).is_ok()
}
