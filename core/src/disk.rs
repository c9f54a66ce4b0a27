//! How much of a disk a tier may take, when others use the disk too.

use crate::ByteSize;

/// A tier stops growing this far before it would have to shrink, so that it does not do both in turn.
const MAX_MARGIN: u64 = 256 << 20;
const INODES_PER_UNIT: u64 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Supply {
    /// 0 if the file system does not tell.
    pub total: u64,
    pub free: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub bytes: Supply,
    pub inodes: Supply,
}

/// What a tier holds, or may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub bytes: u64,
    pub units: u64,
}

impl Supply {
    fn reserve(self, percent: u8) -> u64 {
        (u128::from(self.total) * u128::from(percent.min(100)) / 100) as u64
    }

    fn margin(self) -> u64 {
        (self.total / 100).min(MAX_MARGIN)
    }

    fn allowance(self, held: u64, percent: u8) -> u64 {
        match self.free.checked_sub(self.reserve(percent)) {
            _ if self.total == 0 => u64::MAX,
            Some(above) => held.saturating_add(above.saturating_sub(self.margin())),
            None => held.saturating_sub(self.reserve(percent) - self.free),
        }
    }

    fn is_short(self, percent: u8) -> bool {
        let enough = self.reserve(percent).saturating_add(2 * self.margin());
        self.total > 0 && self.free <= enough.max(INODES_PER_UNIT)
    }
}

impl Space {
    /// The most that leaves `percent` of the disk free. Less than `held` if others have filled it.
    pub fn allowance(&self, held: Holding, percent: u8) -> Holding {
        let inodes = held.units.saturating_mul(INODES_PER_UNIT);
        Holding {
            bytes: self.bytes.allowance(held.bytes, percent),
            units: self.inodes.allowance(inodes, percent) / INODES_PER_UNIT,
        }
    }

    /// Why the tier cannot grow, and the fix.
    pub fn shortage(&self, percent: u8) -> Option<String> {
        let cause = if self.bytes.is_short(percent) {
            let [free, total] = [self.bytes.free, self.bytes.total].map(ByteSize::new);
            format!("is too full, with {free} of {total} free")
        } else if self.inodes.is_short(percent) {
            let Supply { free, total } = self.inodes;
            format!("is short of inodes, with {free} of {total} free")
        } else {
            return None;
        };
        Some(format!(
            "the disk {cause}. Larder leaves {percent}% free, so the cache does not grow. Free some \
             room, or lower --keep-free-percent (the chart value node.keepFreePercent)."
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tier_grows_then_rests_then_gives_room_back() {
        // Free of 1,000, of which 200 stay free; what a tier with 100 may hold; whether it says so.
        let cases = [
            (500, 390, false),
            (210, 100, true),
            (200, 100, true),
            (170, 70, true),
            (0, 0, true),
        ];
        let (bytes, units) = (100, 50);
        for (free, allowed, is_short) in cases {
            let (told, untold) = (Supply { total: 1000, free }, Supply::default());
            let [by_bytes, by_inodes] =
                [(told, untold), (untold, told)].map(|(bytes, inodes)| Space { bytes, inodes });
            let allowance = |space: Space| space.allowance(Holding { bytes, units }, 20);
            assert_eq!(allowance(by_bytes).bytes, allowed);
            assert_eq!(allowance(by_bytes).units, u64::MAX / 2);
            assert_eq!(allowance(by_inodes).units, allowed / 2);
            assert_eq!(by_bytes.shortage(20).is_some(), is_short);
            assert_eq!(by_inodes.shortage(20).is_some(), is_short);
        }
    }
}
