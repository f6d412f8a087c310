//! Who is calling: API keys, user tokens, and the admin key.

mod keys;
mod tokens;

pub use self::{
    keys::{Keys, is_same_secret, random_secret},
    tokens::Tokens,
};
