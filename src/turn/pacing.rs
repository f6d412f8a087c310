//! Spaces a flooding tenant's turns out while quieter tenants use the node, so that their turns find the CPU free.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::model::TenantId;

/// How far a tenant may run ahead of the rate before it counts as flooding.
const BURST: Duration = Duration::from_millis(100);
/// A turn that would wait longer is refused.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// How long a quiet tenant counts as present after it has started a turn.
const MEMORY: Duration = Duration::from_secs(10);

pub struct Pacing {
    gap: Duration,
    /// When each tenant's next turn would start if all had kept to the rate.
    due: HashMap<TenantId, Instant>,
    /// The last two quiet tenants, the later first. For any tenant, one of them is another.
    quiet: [Option<(TenantId, Instant)>; 2],
}

impl Pacing {
    pub fn new(per_second: usize) -> Self {
        Self { gap: Duration::from_secs(1).div_f64(per_second as f64), due: HashMap::new(), quiet: [None, None] }
    }

    /// How long a turn waits before its admission. `None` if it is refused.
    pub fn wait(&mut self, tenant: &TenantId, now: Instant) -> Option<Duration> {
        let due = self.due.entry(tenant.clone()).or_insert(now);
        let ahead = due.saturating_duration_since(now);
        if ahead <= BURST {
            *due = now + ahead + self.gap;
            if self.quiet[0].as_ref().is_some_and(|(last, _)| last != tenant) {
                self.quiet.swap(0, 1);
            }
            self.quiet[0] = Some((tenant.clone(), now));
            Some(Duration::ZERO)
        } else if self.quiet.iter().flatten().any(|(other, seen)| other != tenant && now < *seen + MEMORY) {
            let wait = Some(ahead - BURST).filter(|wait| *wait <= LONGEST_WAIT)?;
            *due += self.gap;
            Some(wait)
        } else {
            // It disturbs nobody, and runs up no debt.
            *due = now + (ahead + self.gap).min(2 * BURST);
            Some(Duration::ZERO)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::Pacing;

    #[test]
    fn a_flood_waits_only_while_a_quiet_tenant_is_there() {
        let (mut pacing, start) = (Pacing::new(10), Instant::now());
        let mut waits = |tenant: &str, second: u64, turns: usize| -> Vec<_> {
            let (tenant, now) = (tenant.parse().unwrap(), start + Duration::from_secs(second));
            (0..turns).map(|_| pacing.wait(&tenant, now).map(|wait| wait.as_millis())).collect()
        };
        assert_eq!(waits("flood", 0, 1000), [Some(0); 1000]);
        assert_eq!(waits("quiet", 1, 1), [Some(0)]);
        let paced = waits("flood", 2, 24);
        assert_eq!(paced[..4], [0, 0, 100, 200].map(Some));
        assert_eq!(paced[21..], [Some(2000), None, None]);
        assert_eq!(waits("quiet", 2, 1), [Some(0)]);
        assert_eq!(waits("flood", 12, 1000), [Some(0); 1000]);
    }
}
