//! turnd runs the turns of a chat or agent product.

pub mod cli;
pub mod config;
pub mod model;
pub mod outbound;
pub mod producer;
pub mod seam;
pub mod store;
