//! Sums up what a Region's nodes evict, so that a thousand of them make one event. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use larder_core::ByteSize;
use larder_proto::operator::eviction::Cause;
use larder_proto::operator::{Eviction, Tier};

use crate::events::Notice;

/// Time for the other nodes to report the same decision.
const GATHER: Duration = Duration::from_secs(6);
/// Between two events for one tier and cause.
const SPACING: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Evictions(BTreeMap<(Tier, Cause), Sum>);

struct Sum {
    bytes: u64,
    nodes: BTreeSet<String>,
    due: Instant,
}

impl Evictions {
    pub fn add(&mut self, node: &str, evictions: &[Eviction], now: Instant) {
        for eviction in evictions.iter().filter(|it| it.bytes > 0) {
            let sum = self.0.entry((eviction.tier(), eviction.cause()));
            let sum = sum.or_insert_with(|| Sum::due(now + GATHER));
            sum.bytes = sum.bytes.saturating_add(eviction.bytes);
            sum.nodes.insert(node.to_owned());
        }
    }

    pub fn take(&mut self, now: Instant) -> Vec<Notice> {
        self.0.retain(|_, sum| now < sum.due || sum.bytes > 0);
        let due = self.0.iter_mut().filter(|(_, sum)| now >= sum.due);
        let take = |sum| std::mem::replace(sum, Sum::due(now + SPACING));
        due.map(|(kind, sum)| take(sum).notice(*kind)).collect()
    }
}

impl Sum {
    fn due(due: Instant) -> Self {
        Self {
            bytes: 0,
            nodes: BTreeSet::new(),
            due,
        }
    }

    fn notice(self, (tier, cause): (Tier, Cause)) -> Notice {
        let first = self.nodes.first().map_or("", String::as_str);
        let who = match self.nodes.len() {
            ..=1 => format!("the node {first}"),
            nodes => format!("{nodes} nodes, such as {first},"),
        };
        let tier = match tier {
            Tier::Memory => "memory",
            Tier::Disk | Tier::Unspecified => "disk",
        };
        let why = match cause {
            Cause::Room | Cause::Unspecified => "readers or a DatasetCache needed the room",
            Cause::Watermark => {
                "it passed its high watermark, and this was the least recently used"
            }
            Cause::Expiry => "this was idle for longer than expireAfterIdle",
        };
        let bytes = ByteSize::new(self.bytes);
        let message = format!("{who} evicted {bytes} from the {tier} tier: {why}.");
        Notice::normal("NodeEvicted", message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_nodes_that_evict_all_the_time_make_an_event_a_minute() {
        let (mut evictions, start) = (Evictions::default(), Instant::now());
        let eviction = Eviction {
            tier: Tier::Disk.into(),
            cause: Cause::Watermark.into(),
            bytes: 1024,
        };
        let mut notices = Vec::new();
        for second in 0..300 {
            let now = start + Duration::from_secs(second);
            for node in (0..1024).filter(|_| second < 100 && second % 10 == 0) {
                evictions.add(&format!("n{node}"), &[eviction], now);
            }
            notices.extend(evictions.take(now));
        }
        assert_eq!(notices.len(), 3);
        let expected = "1024 nodes, such as n0, evicted 1Mi from the disk tier: it passed its high";
        assert!(notices[0].message.starts_with(expected), "{notices:?}");
        assert!(evictions.0.is_empty());
    }
}
