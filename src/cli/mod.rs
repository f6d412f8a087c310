//! The commands.

pub mod chat;
pub mod client;
