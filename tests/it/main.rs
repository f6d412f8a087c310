//! Tests through the real binary and a real PostgreSQL.

mod chat;
mod embedded;
mod producers;
mod support;
mod tls;
