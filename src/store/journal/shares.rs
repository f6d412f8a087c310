//! How many changes a flush takes, and whose. A flush stays short, and no tenant waits for another's backlog.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::model::TenantId;

/// What a flush takes in all. A tenant that has the node to itself may use the whole of it.
const WHOLE: Load = Load { changes: 256, bytes: 8 << 20 };
/// What it takes from one tenant among several.
const SHARE: Load = Load { changes: 32, bytes: 1 << 20 };
/// A tenant's first change gets into a full flush if it is no larger than this, until the flush has twice its changes.
const SMALL_BYTES: usize = 64 << 10;
/// How long a node counts as shared after it has seen two tenants.
const MEMORY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
struct Load {
    changes: usize,
    bytes: usize,
}

impl Load {
    fn is_under(self, bound: Self) -> bool {
        self.changes < bound.changes && self.bytes < bound.bytes
    }

    fn plus(self, bytes: usize) -> Self {
        Self { changes: self.changes + 1, bytes: self.bytes + bytes }
    }
}

#[derive(Default)]
pub struct Shares {
    total: Load,
    taken: HashMap<TenantId, Load>,
    last: Option<TenantId>,
    shared_until: Option<Instant>,
}

impl Shares {
    pub fn begin_flush(&mut self) {
        self.total = Load::default();
        self.taken.clear();
        self.shared_until.take_if(|until| *until < Instant::now());
    }

    /// Whether this flush takes the change. Once it has refused a tenant it goes on doing so, which keeps their order.
    pub fn take(&mut self, tenant: &TenantId, bytes: usize) -> bool {
        if self.last.as_ref() != Some(tenant) && self.last.replace(tenant.clone()).is_some() {
            self.shared_until = Some(Instant::now() + MEMORY);
        }
        let own = self.taken.entry(tenant.clone()).or_default();
        let fits = self.total.is_under(WHOLE) && own.is_under(if self.shared_until.is_some() { SHARE } else { WHOLE });
        let slips_in = own.changes == 0 && bytes <= SMALL_BYTES && self.total.changes < 2 * WHOLE.changes;
        (*own, self.total) =
            if fits || slips_in { (own.plus(bytes), self.total.plus(bytes)) } else { (WHOLE, self.total) };
        fits || slips_in
    }
}

#[cfg(test)]
mod tests {
    use super::Shares;

    /// Offers each tenant's changes to one flush, and returns how many of them it took.
    fn flush<const N: usize>(shares: &mut Shares, offers: [(&str, usize, usize); N]) -> [usize; N] {
        shares.begin_flush();
        offers.map(|(tenant, count, bytes)| (0..count).filter(|_| shares.take(&tenant.parse().unwrap(), bytes)).count())
    }

    #[test]
    fn a_lone_tenant_fills_a_flush_until_another_comes() {
        let shares = &mut Shares::default();
        assert_eq!(flush(shares, [("flood", 1000, 100)]), [256]);
        assert_eq!(flush(shares, [("flood", 1000, 100), ("quiet", 1, 100)]), [256, 1]);
        assert_eq!(flush(shares, [("flood", 1000, 100), ("quiet", 5, 100)]), [32, 5]);
        assert_eq!(flush(shares, [("flood", 1000, 100)]), [32]);
    }

    #[test]
    fn a_small_change_passes_large_ones_but_not_its_own_tenants() {
        let offers = [("flood", 9, 9 << 20), ("other", 1, 1 << 20), ("other", 1, 100), ("quiet", 1, 100)];
        assert_eq!(flush(&mut Shares::default(), offers), [1, 0, 0, 1]);
    }
}
