//! Which indexes to delete.

use std::time::Duration;

/// An index is on the disk a moment before a status names it.
const ALWAYS_KEPT: Duration = Duration::from_secs(120);
/// Long enough to delete a pinned Dataset and make it again.
const KEPT: Duration = Duration::from_secs(3600);
const MAX_UNUSED: usize = 32;

/// `indexes` says for how long no status and no node has named each.
pub fn victims<K>(mut indexes: Vec<(K, Duration)>) -> Vec<K> {
    indexes.retain(|(_, unused)| *unused > ALWAYS_KEPT);
    indexes.sort_by_key(|(_, unused)| *unused);
    let ranked = indexes.into_iter().enumerate();
    let doomed = ranked.filter(|(rank, (_, unused))| *rank >= MAX_UNUSED || *unused > KEPT);
    doomed.map(|(_, (key, _))| key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_indexes_go_by_age_and_by_number_and_used_ones_never() {
        let cases: [(Vec<u64>, Vec<u64>); 3] = [
            (vec![0; 1000], vec![]),
            (vec![3601, 0, 3599], vec![3601]),
            ((200..234).rev().collect(), vec![232, 233]),
        ];
        for (ages, expected) in cases {
            let indexes = ages.iter().map(|&age| (age, Duration::from_secs(age)));
            assert_eq!(victims(indexes.collect()), expected);
        }
    }
}
