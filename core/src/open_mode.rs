//! Chooses how the kernel reads a snapshot's files: by itself, from the cache file, or by asking.

use crate::chunk::SMALL;
use crate::index::Summary;

/// A smaller file is read before filling the page cache with it costs much.
const DIRECT_MIN_SIZE: u64 = 16 << 20;
/// Below this, a round trip for each read costs more than the page cache does.
const DIRECT_MIN_READ: u64 = 32 << 10;
/// A header or an index takes a few small reads, whatever the program does next.
const SMALL_READS_FORGIVEN: u64 = 32;

/// The kernel skips `open` for a whole mount or not at all, and passthrough needs `open`. Its round
/// trips cost the same for each file, while passthrough saves by the byte, and on no packed file.
pub fn wants_passthrough(summary: &Summary) -> bool {
    summary.bytes / summary.files.max(1) > SMALL
}

/// Whether a cold file is read past the mount's page cache.
///
/// Its bytes are about to enter the page cache anyway, as the cache file that later opens pass
/// through to. A second copy would halve the speed of the first read. But each direct read is a round
/// trip, so a snapshot whose readers take small bites loses the privilege.
#[derive(Default)]
pub struct DirectReads {
    small: u64,
    large: u64,
}

impl DirectReads {
    /// For a file that nobody has open, and that no tier has any of. `spare` is the tiers' room.
    pub fn suit(&self, size: u64, spare: u64) -> bool {
        (DIRECT_MIN_SIZE..=spare).contains(&size) && self.small <= SMALL_READS_FORGIVEN + self.large
    }

    pub fn observe(&mut self, len: u64) {
        if len < DIRECT_MIN_READ {
            self.small += 1;
        } else {
            self.large += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn only_a_large_file_that_will_be_kept_is_read_directly() {
        let policy = DirectReads::default();
        assert!(policy.suit(GIB, GIB));
        assert!(!policy.suit(GIB, GIB - 1));
        assert!(!policy.suit(1 << 20, GIB));
    }

    #[test]
    fn small_reads_end_it_unless_large_ones_outnumber_them() {
        let mut policy = DirectReads::default();
        for _ in 0..1000 {
            [8, 1 << 20].into_iter().for_each(|len| policy.observe(len));
        }
        assert!(policy.suit(GIB, GIB));
        (0..100).for_each(|_| policy.observe(8192));
        assert!(!policy.suit(GIB, GIB));
    }
}
