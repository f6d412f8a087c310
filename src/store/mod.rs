//! All SQL.

pub mod embedded;
mod target;

pub use target::Target;
