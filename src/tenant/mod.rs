//! Who is calling: tenants and their API keys, user tokens, identity providers, and the admin key.

mod directory;
mod issuers;
mod keys;
mod pass;
mod tokens;

pub use self::{
    directory::Directory,
    issuers::Issuers,
    keys::{is_key_id, is_same_secret, key_id, new_key, random_secret},
    pass::{Pass, PassWatch},
    tokens::Tokens,
};
