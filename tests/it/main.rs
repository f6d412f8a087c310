//! Tests through the real binary and a real PostgreSQL.

mod cases;
mod chat;
mod embedded;
mod files;
mod producers;
mod queue;
mod support;
mod tls;
