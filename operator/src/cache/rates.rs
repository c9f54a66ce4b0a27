//! Divides a Region's rate among its nodes that have work.

use std::collections::HashMap;

/// What each node of one Region was last told. A node gets more only after the others have been
/// told less, so the parts never add up to more than the rate.
#[derive(Default)]
pub struct Rates(HashMap<String, u64>);

impl Rates {
    /// A node with no work gets 0, so that work which it finds between two calls waits for a part.
    pub fn part(&mut self, node: &str, has_work: bool, rate: u64) -> u64 {
        self.0.remove(node);
        if !has_work {
            return 0;
        }
        let given = self.0.values().copied().fold(0, u64::saturating_add);
        let even = rate.div_ceil(self.0.len() as u64 + 1);
        let part = even.min(rate.saturating_sub(given));
        self.0.insert(node.to_owned(), part);
        part
    }

    /// A silent node may still be fetching, so it has its part until it leaves the Region. Says
    /// whether any node is left.
    pub fn retain(&mut self, is_member: impl Fn(&str) -> bool) -> bool {
        self.0.retain(|node, _| is_member(node));
        !self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_never_pass_the_rate_and_settle_evenly_on_the_nodes_with_work() {
        let (mut rates, mut told) = (Rates::default(), HashMap::new());
        for (node, has_work, expected) in [
            ("a", false, 0),
            ("a", true, 900),
            ("b", true, 0),
            ("c", true, 0),
            ("a", true, 300),
            ("b", true, 300),
            ("c", true, 300),
            ("a", false, 0),
            ("b", true, 450),
            ("c", true, 450),
        ] {
            told.insert(node, rates.part(node, has_work, 900));
            assert_eq!(told[node], expected);
            assert!(told.values().sum::<u64>() <= 900);
        }
        rates.retain(|node| node != "b");
        assert_eq!(rates.part("c", true, 900), 900);
    }

    #[test]
    fn a_rate_below_the_number_of_nodes_still_moves() {
        let mut rates = Rates::default();
        for _ in 0..3 {
            let parts = ["a", "b", "c"].map(|node| rates.part(node, true, 2));
            assert_eq!(parts.iter().sum::<u64>(), 2);
        }
    }
}
