//! turnd runs the turns of a chat or agent product. A turn outlives the browser tab, the deploy, the provider's
//! outage and turnd's own crash, with PostgreSQL as the only dependency.
//!
//! As a library, it is [`Turnd::builder`]: add a [`Producer`](producer::Producer) and any [seams](seam), start it,
//! and [mount](Turnd::mount) its routes in an actix-web app.
//!
//! # The path of a turn
//!
//! 1. A handler in `http` authenticates the request and sends it to the supervisor in `turn`.
//! 2. The admission rides the next group commit of the journal in [`store`], which takes the thread's lock.
//! 3. The turn's actor calls a [`producer`], and its state machine merges and numbers the events.
//! 4. Each batch of lines is committed, and only then published to the turn's feed.
//! 5. A subscription in `cluster` reads that feed, the database or another node, and an encoder in `http` writes it out.
//! 6. The last commit stores the message, the receipt and the ledger's rows, and frees the thread.

mod builder;
pub mod cli;
mod cluster;
pub mod config;
mod http;
pub mod model;
pub mod outbound;
pub mod producer;
pub mod seam;
mod service;
pub mod store;
pub mod telemetry;
mod tenant;
mod turn;

pub use async_trait::async_trait;

pub use self::{builder::Builder, config::Config, http::on_connect, service::Turnd};
