//! Which other nodes show signs of life, as of this node's last renewal.
//!
//! When a node dies, all mirrors of its turns wait here, and so leave the database to the takeover.

use std::collections::HashMap;

use tokio::time::Instant;

use crate::store::nodes::{NodeId, Peer};

pub struct Peers {
    /// When the database was asked.
    asked: Instant,
    /// Each node's lease, and a time before its latest renewal.
    leases: HashMap<NodeId, (f64, Instant)>,
}

impl Peers {
    pub fn new() -> Self {
        Self { asked: Instant::now(), leases: HashMap::new() }
    }

    pub fn update(&mut self, asked: Instant, peers: &[Peer]) {
        let lease = |peer: &Peer| match self.leases.get(&peer.node) {
            Some(known) if known.0 == peer.expires_at => (peer.node, *known),
            _ => (peer.node, (peer.expires_at, self.asked)),
        };
        *self = Self { asked, leases: peers.iter().map(lease).collect() };
    }

    pub fn has_renewed(&self, node: NodeId, since: Instant) -> bool {
        self.leases.get(&node).is_some_and(|(_, renewed)| *renewed > since)
    }

    /// Whether a node that was there at `known` has been buried, so that its turns are orphans or have new owners.
    pub fn is_gone(&self, node: NodeId, known: Instant) -> bool {
        self.asked > known && !self.leases.contains_key(&node)
    }
}
