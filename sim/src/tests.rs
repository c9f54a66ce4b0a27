use super::*;
use crate::report::doublings;
use crate::scenario::{ACROSS_ZONES, NIC, PIECES, piece_time};
use crate::world::{Outcome, run};

/// Far fewer blocks than nodes, so the homes alone cannot share the load.
const FEW_BLOCKS: Scenario = Scenario {
    seed: 1,
    nodes: 1000,
    blocks: 8,
    variant: Variant::Referrals,
    dead_percent: 0,
    slow_percent: 0,
    stall_percent: 1,
};

fn outcome(scenario: Scenario, change: impl FnOnce(&mut Scenario)) -> Outcome {
    let mut scenario = scenario;
    change(&mut scenario);
    run(scenario).unwrap()
}

/// Whether twice the nodes never cost more than one more level of a tree: a referral across zones,
/// and two copies of each block that is on its way at once.
fn grows_as_the_logarithm(scenario: Scenario) -> bool {
    let pieces = 2 * scenario.blocks.min(scenario::READAHEAD) as u32 * u32::from(PIECES);
    let level = (4 * ACROSS_ZONES + pieces * piece_time(NIC)).as_secs_f64();
    let seconds = |nodes| outcome(scenario, |it| it.nodes = nodes).seconds;
    let times: Vec<_> = doublings(scenario.nodes).map(seconds).collect();
    times.windows(2).all(|pair| pair[1] - pair[0] <= level)
}

#[test]
fn the_time_grows_as_the_logarithm_of_the_nodes_and_only_with_referrals() {
    for (seed, blocks) in [(1, 1), (2, 8), (3, 8), (4, 64)] {
        let with = |variant| Scenario {
            seed,
            blocks,
            variant,
            // What a stall costs depends on the home's history, and would drown a level's cost.
            stall_percent: 0,
            ..FEW_BLOCKS
        };
        assert!(grows_as_the_logarithm(with(Variant::Referrals)), "{seed}");
        assert!(
            !grows_as_the_logarithm(with(Variant::NoReferrals)),
            "{seed}"
        );
    }
}

#[test]
fn each_byte_leaves_the_source_once_and_enters_each_zone_once_and_no_node_serves_much() {
    for blocks in [8, 64] {
        let it = outcome(FEW_BLOCKS, |it| it.blocks = blocks);
        assert!((1.0..1.1).contains(&it.source_copies), "{it:?}");
        assert!((1.0..=4.0).contains(&it.busiest_copies), "{it:?}");
        assert!(
            (1.9..2.5).contains(&(999.0 * it.cross_zone_share)),
            "{it:?}"
        );
    }
}

#[test]
fn without_peers_each_node_reads_it_all_from_a_source_that_throttles() {
    let it = outcome(FEW_BLOCKS, |it| it.variant = Variant::NoPeers);
    assert!(
        it.source_copies >= 1000.0 && it.source_throttled > 0,
        "{it:?}"
    );
    assert_eq!(it.busiest_copies, 0.0);
}

#[test]
fn dead_and_slow_nodes_cost_hedges_and_hold_nobody_up_for_ever() {
    for seed in 0..8 {
        let it = outcome(FEW_BLOCKS, |it| {
            (it.seed, it.nodes, it.dead_percent, it.slow_percent) = (seed, 200, 10, 10);
        });
        assert!(it.peer_hedges > 0 && it.seconds < 10.0, "{seed}: {it:?}");
        assert!(it.source_copies < 1.1, "{seed}: {it:?}");
    }
}

#[test]
fn the_same_seed_gives_the_same_report_and_another_does_not() {
    let report = |seed| {
        let report = Report::up_to(Scenario {
            seed,
            nodes: 100,
            dead_percent: 5,
            slow_percent: 5,
            ..FEW_BLOCKS
        });
        assert!(report.to_string().starts_with("Simulation"));
        serde_json::to_value(report).unwrap()["rows"].take()
    };
    assert_eq!(report(7), report(7));
    assert_ne!(report(7), report(8));
    assert_eq!(report(7)[7]["nodes"], 100);
}

#[test]
fn a_size_or_a_count_that_cannot_be_run_is_refused() {
    let parse = |flag, value| Args::try_parse_from(["larder-sim", flag, value]);
    assert_eq!(parse("--size", "5Mi").unwrap().size, [2]);
    for (flag, value) in [
        ("--size", "0"),
        ("--size", "1Ti"),
        ("--nodes", "0"),
        ("--dead", "99"),
    ] {
        assert!(parse(flag, value).is_err(), "{flag} {value}");
    }
}
