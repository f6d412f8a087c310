//! Tests through the real binary and a real PostgreSQL.

mod asks;
mod cases;
mod chat;
mod cluster;
mod embedded;
mod failover;
mod files;
mod hooks;
mod platform;
mod producers;
mod queue;
mod redaction;
mod seams;
mod support;
mod telemetry;
mod threads;
mod tls;
