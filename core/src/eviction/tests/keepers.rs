//! Keepers, watermarks and expiry.

use std::ops::Range;

use super::*;

const KEEPER: Holder = Holder(3);
const SUCCESSOR: Holder = Holder(4);
const HOUR: Duration = Duration::from_secs(3600);
const WATERMARKS: Rules = Rules {
    high_watermark_percent: 90,
    low_watermark_percent: 70,
    expire_after_idle: None,
};

impl Cache {
    fn census(&mut self, keeper: Holder, files: Range<u64>) {
        self.ledger.join_keeper(keeper);
        self.ledger.begin_census(keeper);
        files.for_each(|file| self.ledger.keep(keeper, UnitId(file)));
        while !self.ledger.finish_census(keeper, 3) {}
    }

    /// Returns how many were stored.
    fn fill(&mut self, holder: Holder, files: Range<u64>, need: Need) -> usize {
        files.filter(|&file| self.fetch(holder, file, need)).count()
    }

    /// Leaves the files as cache that nothing holds.
    fn read_once(&mut self, files: Range<u64>) {
        self.mount(A, files.clone());
        self.fill(A, files, Need::Read);
        self.ledger.leave(A);
    }

    fn trim(&mut self, rules: &Rules) -> Vec<(u64, Cause)> {
        let victims = std::iter::from_fn(|| self.ledger.trim(rules, self.now));
        victims.map(|(id, _, cause)| (id.0, cause)).collect()
    }
}

#[test]
fn no_reader_takes_kept_room_however_long_it_has_been_idle() {
    let mut cache = Cache::new(10);
    cache.census(KEEPER, 0..8);
    assert_eq!(cache.fill(KEEPER, 0..8, Need::Kept), 8);
    assert_eq!(cache.ledger.spare(), 2);
    cache.now += 100 * IDLE;
    cache.mount(A, 10..20);
    assert_eq!(cache.fill(A, 10..20, Need::Read), 2);
    assert_eq!(cache.ledger.losses(KEEPER), 0);
}

#[test]
fn a_keeper_takes_unheld_room_then_a_busy_mounts_and_never_another_keepers() {
    let mut cache = Cache::new(6);
    cache.census(KEEPER, 0..2);
    cache.fill(KEEPER, 0..2, Need::Kept);
    cache.mount(B, 2..4);
    cache.epoch(B, 2..4);
    cache.read_once(4..6);
    cache.census(SUCCESSOR, 10..20);
    assert_eq!(cache.fill(SUCCESSOR, 10..12, Need::Kept), 2);
    assert_eq!(cache.held, [0, 1, 2, 3, 10, 11].into());
    assert_eq!(cache.fill(SUCCESSOR, 12..20, Need::Kept), 2);
    assert_eq!(cache.held, [0, 1, 10, 11, 12, 13].into());
}

#[test]
fn nothing_goes_before_a_new_keeper_has_counted() {
    let mut cache = Cache::new(2);
    cache.read_once(0..2);
    cache.ledger.join_keeper(KEEPER);
    cache.mount(B, 5..6);
    assert!(!cache.fetch(B, 5, Need::Read));
    assert_eq!(cache.trim(&WATERMARKS), []);
    cache.census(KEEPER, 0..1);
    assert!(cache.fetch(B, 5, Need::Read));
    assert_eq!(cache.held, [0, 5].into());
}

#[test]
fn across_a_refresh_only_what_the_new_snapshot_lacks_is_let_go() {
    let mut cache = Cache::new(10);
    cache.census(KEEPER, 0..10);
    cache.fill(KEEPER, 0..10, Need::Kept);
    cache.census(SUCCESSOR, 2..12);
    assert_eq!(cache.ledger.spare(), 0);
    cache.ledger.leave(KEEPER);
    assert_eq!(cache.fill(SUCCESSOR, 10..13, Need::Kept), 2);
    assert_eq!(cache.held, (2..12).collect());
}

#[test]
fn what_a_keeper_lets_go_ranks_by_its_last_real_use() {
    let mut cache = Cache::new(10);
    cache.read_once(0..10);
    cache.census(KEEPER, 0..2);
    assert_eq!(cache.ledger.spare(), 8);
    cache.census(KEEPER, 1..2);
    assert_eq!(cache.ledger.spare(), 9);
    cache.ledger.leave(KEEPER);
    let oldest = [0, 1, 2].map(|file| (file, Cause::Watermark));
    assert_eq!(cache.trim(&WATERMARKS), oldest);
}

#[test]
fn a_partly_unwanted_unit_goes_last_and_only_for_a_keeper() {
    let mut cache = Cache::new(3);
    cache.read_once(0..3);
    cache.census(KEEPER, 0..2);
    cache.ledger.set_wants_all(KEEPER, UnitId(0), false);
    assert!(cache.fetch(KEEPER, 10, Need::Kept));
    cache.mount(B, 20..21);
    assert!(!cache.fetch(B, 20, Need::Read));
    assert_eq!(cache.ledger.losses(KEEPER), 0);
    assert_eq!(cache.fill(KEEPER, 11..13, Need::Kept), 1);
    assert_eq!(cache.held, [1, 10, 11].into());
    assert_eq!(cache.ledger.losses(KEEPER), 1);
}

#[test]
fn inspection_comes_round_to_every_kept_unit() {
    let mut cache = Cache::new(10);
    cache.census(KEEPER, 0..3);
    cache.fill(KEEPER, 0..3, Need::Kept);
    for (limit, expected) in [(2, &[0, 1][..]), (2, &[2, 0]), (9, &[1, 2, 0])] {
        let next = cache.ledger.next_to_inspect(KEEPER, limit);
        assert_eq!(next.iter().map(|id| id.0).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn trimming_starts_above_the_high_watermark_and_ends_at_the_low_one() {
    let mut cache = Cache::new(10);
    cache.read_once(0..9);
    assert_eq!(cache.trim(&WATERMARKS), []);
    cache.read_once(9..10);
    assert_eq!(cache.trim(&WATERMARKS).len(), 3);
    cache.read_once(10..12);
    assert_eq!(cache.trim(&WATERMARKS), []);
}

#[test]
fn only_idle_unheld_units_expire_and_a_mount_is_a_use_until_it_ends() {
    let rules = Rules {
        expire_after_idle: Some(HOUR),
        ..WATERMARKS
    };
    let mut cache = Cache::new(100);
    cache.read_once(0..5);
    cache.census(KEEPER, 0..1);
    cache.mount(B, 1..2);
    cache.ledger.claim(B, UnitId(2), 1, 10);
    cache.ledger.pin(UnitId(3));
    cache.now += HOUR;
    assert_eq!(cache.trim(&rules), []);
    cache.now += HOUR;
    assert_eq!(cache.trim(&rules), [(4, Cause::Expiry)]);
    cache.ledger.touch_all(B, cache.now);
    cache.ledger.leave(B);
    assert_eq!(cache.trim(&rules), [(2, Cause::Expiry)]);
}
