mod keepers;
mod model;

use super::*;

const A: Holder = Holder(1);
const B: Holder = Holder(2);

/// A cache of one-byte files.
struct Cache {
    ledger: Ledger,
    held: BTreeSet<u64>,
    now: Instant,
    random: fastrand::Rng,
}

impl Cache {
    fn new(budget: u64) -> Self {
        Self {
            ledger: Ledger::new(budget),
            held: BTreeSet::new(),
            now: Instant::now(),
            random: fastrand::Rng::with_seed(7),
        }
    }

    fn mount(&mut self, holder: Holder, files: std::ops::Range<u64>) {
        self.ledger.join(holder, files.end - files.start, self.now);
        files.for_each(|file| self.ledger.claim(holder, UnitId(file), 1, 1));
        self.ledger.finish_claims(holder);
    }

    fn fetch(&mut self, holder: Holder, file: u64, need: Need) -> bool {
        let victims = self.ledger.admit(holder, UnitId(file), 1, need, self.now);
        for victim in victims.iter().flatten() {
            assert!(self.held.remove(&victim.0));
        }
        victims.is_some() && self.held.insert(file)
    }

    /// Reads the files in a new order, and returns how many were hits.
    fn epoch(&mut self, holder: Holder, files: std::ops::Range<u64>) -> usize {
        let mut order: Vec<_> = files.collect();
        self.random.shuffle(&mut order);
        order.retain(|&file| {
            let is_hit = self.held.contains(&file);
            if is_hit {
                self.ledger.touch(holder, UnitId(file), self.now);
            } else {
                self.fetch(holder, file, Need::Read);
            }
            is_hit
        });
        order.len()
    }
}

#[test]
fn with_room_for_half_every_later_epoch_hits_half() {
    let mut cache = Cache::new(500);
    cache.mount(A, 0..1000);
    let hits: Vec<_> = (0..20).map(|_| cache.epoch(A, 0..1000)).collect();
    assert_eq!(hits[1..], [500; 19]);
}

#[test]
fn what_a_refresh_replaced_makes_room_at_once() {
    let mut cache = Cache::new(100);
    cache.mount(A, 0..100);
    cache.epoch(A, 0..100);
    cache.ledger.leave(A);
    cache.mount(B, 10..110);
    assert_eq!(cache.epoch(B, 10..110), 90);
    assert_eq!(cache.epoch(B, 10..110), 100);
}

#[test]
fn two_busy_datasets_end_up_level_and_stay_so() {
    let mut cache = Cache::new(100);
    cache.mount(A, 0..200);
    cache.mount(B, 200..400);
    cache.epoch(A, 0..200);
    cache.epoch(B, 200..400);
    for _ in 0..5 {
        assert_eq!((cache.epoch(A, 0..200), cache.epoch(B, 200..400)), (50, 50));
    }
}

#[test]
fn an_idle_dataset_gives_way_entirely() {
    let mut cache = Cache::new(100);
    cache.mount(A, 0..100);
    cache.mount(B, 100..200);
    cache.epoch(A, 0..100);
    cache.now += IDLE;
    cache.epoch(B, 100..200);
    assert_eq!(cache.epoch(B, 100..200), 100);
}

#[test]
fn a_job_that_moves_to_another_part_of_its_dataset_takes_the_cache_along() {
    let mut cache = Cache::new(100);
    cache.mount(A, 0..200);
    cache.epoch(A, 0..100);
    let hits: Vec<_> = (0..7).map(|_| cache.epoch(A, 100..200)).collect();
    assert_eq!(hits.last(), Some(&100), "{hits:?}");
}

#[test]
fn a_guess_displaces_only_what_is_not_mounted() {
    let mut cache = Cache::new(10);
    cache.mount(A, 0..10);
    cache.mount(B, 10..20);
    cache.epoch(A, 0..10);
    assert_eq!(cache.ledger.spare(), 0);
    assert!(!cache.fetch(B, 10, Need::Guess));
    cache.ledger.leave(A);
    assert_eq!(cache.ledger.spare(), 10);
    assert!(cache.fetch(B, 10, Need::Guess));
}

#[test]
fn copies_fill_only_spare_room_and_go_before_anything_that_is_mounted() {
    let (mut ledger, now) = (Ledger::new(10), Instant::now());
    ledger.restore(UnitId(0), 2);
    for holder in [A, B] {
        ledger.join(holder, 100, now);
        ledger.finish_claims(holder);
    }
    let later = now + IDLE;
    let steps: [(_, _, _, _, Option<&[u64]>); 10] = [
        (B, 1, 2, Need::Read, Some(&[])),
        (A, 2, 2, Need::Away, Some(&[])),
        (A, 3, 3, Need::Away, Some(&[])),
        (A, 3, 1, Need::Read, Some(&[])),
        (A, 4, 3, Need::Away, None),
        (A, 4, 2, Need::Read, Some(&[0])),
        (A, 5, 1, Need::Guess, None),
        (A, 5, 2, Need::Read, Some(&[2])),
        (A, 6, 3, Need::Read, Some(&[3])),
        (A, 7, 2, Need::Read, Some(&[1])),
    ];
    for (holder, unit, bytes, need, expected) in steps {
        let now = if holder == A { later } else { now };
        let victims = ledger.admit(holder, UnitId(unit), bytes, need, now);
        let expected = expected.map(|ids| ids.iter().copied().map(UnitId).collect());
        assert_eq!(victims, expected, "{unit} {need:?}");
    }
    assert!(ledger.has(UnitId(3)) && !ledger.has(UnitId(2)));
    assert_eq!(ledger.used(), 10);
}

#[test]
fn after_a_restart_nothing_goes_before_it_could_be_claimed() {
    let (mut ledger, now) = (Ledger::new(2), Instant::now());
    let dropped: Vec<_> = (0..3)
        .flat_map(|id| ledger.restore(UnitId(id), 1))
        .collect();
    assert_eq!(dropped, [UnitId(0)]);
    ledger.join(A, 100, now);
    assert_eq!(ledger.admit(A, UnitId(9), 1, Need::Read, now), None);
    ledger.claim(A, UnitId(1), 1, 1);
    ledger.finish_claims(A);
    assert_eq!(
        ledger.admit(A, UnitId(9), 1, Need::Read, now),
        Some(vec![UnitId(2)])
    );
}

#[test]
fn a_pack_that_is_much_dead_makes_room_even_while_it_is_read() {
    let (mut ledger, now) = (Ledger::new(200), Instant::now());
    ledger.join(A, 1000, now);
    for (id, wanted) in [(0, 99), (1, 10)] {
        ledger.restore(UnitId(id), 100);
        ledger.claim(A, UnitId(id), wanted, 100);
        ledger.touch(A, UnitId(id), now);
    }
    ledger.finish_claims(A);
    assert_eq!(
        ledger.admit(A, UnitId(2), 100, Need::Read, now),
        Some(vec![UnitId(1)])
    );
    assert_eq!(ledger.admit(A, UnitId(3), 100, Need::Read, now), None);
}
