use std::collections::BTreeMap;

use proptest::prelude::*;

use super::tree::{CHILDREN, FIRST_FEW, MAX_HOLDERS};
use super::*;

const WHOLE: Range<u64> = 0..BLOCK;

/// The home is in zone 0. Peer 100 and up to 199 are in zone 1, and so on.
struct Home {
    referrals: Referrals<u32>,
    object: ObjectId,
    now: Instant,
    keeps: bool,
    is_busy: bool,
}

impl Home {
    fn new() -> Self {
        Self {
            referrals: Referrals::new("0"),
            object: ObjectId::from_bytes([0; 16]),
            now: Instant::now(),
            keeps: true,
            is_busy: false,
        }
    }

    fn ask_for(&mut self, peer: u32, span: Range<u64>) -> Option<u32> {
        let (object, zone) = (self.object, zone(peer).to_string());
        let (keeps, is_busy) = (self.keeps, self.is_busy);
        self.referrals
            .route(object, &span, &peer, &zone, keeps, is_busy, self.now)
    }

    fn ask(&mut self, peer: u32) -> Option<u32> {
        self.ask_for(peer, WHOLE)
    }

    fn remembered(&self) -> usize {
        let Referrals { young, old, .. } = &self.referrals;
        young.values().chain(old.values()).map(Tree::weight).sum()
    }
}

fn zone(peer: u32) -> u32 {
    peer / 100 % 3
}

#[test]
fn a_thousand_callers_make_a_shallow_tree_that_enters_each_zone_once() {
    for (seed, is_busy) in [(1, false), (2, true), (3, false), (4, true)] {
        let (mut home, mut peers) = (Home::new(), Vec::from_iter(0..1000));
        home.is_busy = is_busy;
        fastrand::Rng::with_seed(seed).shuffle(&mut peers);
        let (mut depths, mut children) = (BTreeMap::new(), BTreeMap::new());
        let mut crossings = 0;
        for peer in peers {
            let parent = home.ask(peer);
            depths.insert(peer, parent.map_or(1, |parent| depths[&parent] + 1));
            *children.entry(parent).or_insert(0) += 1;
            crossings += u32::from(parent.map_or(0, zone) != zone(peer));
        }
        assert!(children.remove(&None).unwrap() <= FIRST_FEW);
        assert!(children.values().all(|&count| count <= CHILDREN.into()));
        assert!(depths.values().all(|&depth| depth <= 11));
        assert_eq!(crossings, 2);
    }
}

#[test]
fn an_idle_home_serves_its_first_neighbours_but_another_zone_only_once() {
    let mut home = Home::new();
    let routes = [1, 2, 3, 101, 102, 201].map(|peer| home.ask(peer));
    assert_eq!(routes, [None, None, Some(1), None, Some(101), None]);
}

#[test]
fn a_later_caller_of_cold_bytes_is_served_unless_the_home_is_busy() {
    let mut home = Home::new();
    for peer in 101..110 {
        assert_eq!(home.ask(peer), None);
        home.now += HOT;
    }
    home.is_busy = true;
    assert_eq!(home.ask(110), Some(101));
    home.now += 2 * GENERATION;
    assert_eq!((home.ask(111), home.remembered()), (None, 1));
}

#[test]
fn nobody_is_sent_to_a_peer_that_will_not_have_all_of_the_bytes() {
    let mut home = Home::new();
    (home.is_busy, home.keeps) = (true, false);
    home.ask(1);
    home.keeps = true;
    assert_eq!(home.ask_for(2, 0..100), None);
    assert_eq!(home.ask_for(3, 50..101), None);
    assert_eq!(home.ask_for(4, BLOCK..BLOCK + 100), None);
    assert_eq!(home.ask_for(5, 10..100), Some(2));
    home.referrals.failed(home.object, &(10..100), &2);
    assert_eq!(home.ask_for(6, 0..100), None);
    home.object = ObjectId::from_bytes([1; 16]);
    assert_eq!(home.ask_for(7, 0..100), None);
}

#[test]
fn memory_is_bounded_and_a_hot_block_outlives_a_flood_of_cold_ones() {
    let mut home = Home::new();
    home.ask(100);
    for block in 1..4 * GENERATION_CALLERS as u64 {
        home.ask_for(1, block * BLOCK..block * BLOCK + 1);
        if block % 10_000 == 0 {
            assert!(home.ask(100 + (block / 10_000) as u32).is_some());
            assert!(home.remembered() <= 2 * (GENERATION_CALLERS + MAX_HOLDERS));
        }
    }
    let mut home = Home::new();
    let served = (0..5000).filter(|&peer| home.ask(peer).is_none()).count();
    assert!(served <= 3 * FIRST_FEW && home.remembered() <= MAX_HOLDERS);
}

proptest! {
    #[test]
    fn no_byte_ever_waits_for_itself(
        calls in prop::collection::vec((0..12u32, 0..3u64, 1..4u64, any::<[bool; 3]>()), 0..200),
    ) {
        let (mut home, mut upstream) = (Home::new(), BTreeMap::new());
        for (peer, start, len, [keeps, is_busy, has_failed]) in calls {
            let (peer, span) = (peer * 25, start..start + len);
            (home.keeps, home.is_busy) = (keeps, is_busy);
            if let Some(Some(parent)) = upstream.get(&(peer, start)).filter(|_| has_failed) {
                home.referrals.failed(home.object, &span, parent);
            }
            let parent = home.ask_for(peer, span.clone());
            for byte in span {
                upstream.insert((peer, byte), parent);
                let chain = std::iter::successors(parent, |&at| upstream[&(at, byte)]);
                prop_assert!(chain.take(13).count() < 13);
            }
        }
    }
}
