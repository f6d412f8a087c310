//! Tests through the real binary and a real PostgreSQL.

mod embedded;
mod tls;
