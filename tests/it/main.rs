//! Tests through the real binary and a real PostgreSQL.

mod embedded;
mod producers;
mod support {
    pub mod upstream;
}
mod tls;
