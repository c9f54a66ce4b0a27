//! How an object is cut into parts, and how Larder knows its own uploads by them. Pure.

use std::ops::Range;

const MIB: u64 = 1 << 20;
/// Other tools cut at whole mebibytes, and Larder this far past one. Sweeps rely on it for good.
const MARK: u64 = 704 << 10;
const MAX_PARTS: u64 = 10_000;

pub const LARGEST_OBJECT: u64 = 5 << 40;
/// The smallest part, and so the largest object that goes in one request.
pub const SENT: u64 = 8 * MIB + MARK;
/// The same for a copy, which costs no memory.
pub const COPIED: u64 = 64 * MIB + MARK;

/// The parts, numbered from 1. `least` is [`SENT`] or [`COPIED`].
pub fn cut(size: u64, least: u64) -> impl Iterator<Item = (u64, Range<u64>)> + Send {
    let needed = size.div_ceil(MAX_PARTS).saturating_sub(MARK);
    let len = least.max(needed.next_multiple_of(MIB) + MARK);
    (0..size.div_ceil(len)).map(move |n| (n + 1, n * len..size.min((n + 1) * len)))
}

/// Whether parts of these sizes, in order and with any missing, are as [`cut`] makes them.
pub fn are_larders(sizes: &[u64]) -> bool {
    let (Some(&first), Some((&last, others))) = (sizes.first(), sizes.split_last()) else {
        return false;
    };
    first >= SENT && first % MIB == MARK && last <= first && others.iter().all(|&len| len == first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_any_object_within_the_limits_and_bear_the_mark() {
        let edge = SENT * MAX_PARTS;
        for size in [COPIED + 1, 3 * COPIED, edge, edge + 1, LARGEST_OBJECT] {
            for least in [SENT, COPIED] {
                let (mut end, mut sizes) = (0, Vec::new());
                for (number, range) in cut(size, least) {
                    sizes.push(range.end - range.start);
                    assert_eq!((number, range.start), (sizes.len() as u64, end));
                    assert!(range.start % (64 << 10) == 0 && !range.is_empty());
                    end = range.end;
                }
                assert!(end == size && sizes.len() <= 10_000 && are_larders(&sizes));
            }
        }
    }

    #[test]
    fn the_mark_never_changes_and_other_tools_lack_it() {
        assert!(are_larders(&[9_109_504]));
        for sizes in [
            &[][..],
            &[5 * MIB, 5 * MIB],
            &[8 * MIB],
            &[16 * MIB, SENT],
            &[SENT, 16 * MIB],
            &[SENT, 5 * MIB, 1],
            &[MARK],
        ] {
            assert!(!are_larders(sizes), "{sizes:?}");
        }
    }
}
