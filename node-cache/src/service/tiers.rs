//! The node's tiers, in the operator's terms.

use std::collections::BTreeMap;
use std::time::Duration;

use larder_core::eviction::{Cause, Rules};
use larder_proto::operator::{self as proto, Eviction, EvictionRules, TierUsage, eviction};

use crate::{LocalTier, Node};

pub fn local(tier: proto::Tier) -> Option<LocalTier> {
    match tier {
        proto::Tier::Unspecified => None,
        proto::Tier::Disk => Some(LocalTier::Disk),
        proto::Tier::Memory => Some(LocalTier::Memory),
    }
}

fn on_wire(tier: LocalTier) -> proto::Tier {
    match tier {
        LocalTier::Disk => proto::Tier::Disk,
        LocalTier::Memory => proto::Tier::Memory,
    }
}

pub fn rules(rules: EvictionRules) -> Rules {
    Rules {
        high_watermark_percent: rules.high_watermark_percent,
        low_watermark_percent: rules.low_watermark_percent,
        expire_after_idle: rules.expire_after_idle_seconds.map(Duration::from_secs),
    }
}

pub fn usage(node: &Node) -> Vec<TierUsage> {
    let tiers = node.tiers().map(|(name, tier)| TierUsage {
        tier: on_wire(name).into(),
        capacity_bytes: tier.budget(),
        used_bytes: tier.used(),
        fault: tier.fault().unwrap_or_default(),
    });
    tiers.collect()
}

/// Evicted bytes that the operator has not heard of.
#[derive(Default)]
pub struct Evictions(BTreeMap<(proto::Tier, eviction::Cause), u64>);

impl Evictions {
    /// Adds what the tiers have evicted since the last call, and gives the sums.
    pub fn gather(&mut self, node: &Node) -> Vec<Eviction> {
        for (name, tier) in node.tiers() {
            for (cause, bytes) in tier.take_evictions() {
                let cause = match cause {
                    Cause::Room => eviction::Cause::Room,
                    Cause::Watermark => eviction::Cause::Watermark,
                    Cause::Expiry => eviction::Cause::Expiry,
                };
                let sum = self.0.entry((on_wire(name), cause)).or_default();
                *sum = sum.saturating_add(bytes);
            }
        }
        let sums = self.0.iter().map(|(&(tier, cause), &bytes)| Eviction {
            tier: tier.into(),
            cause: cause.into(),
            bytes,
        });
        sums.collect()
    }
}
