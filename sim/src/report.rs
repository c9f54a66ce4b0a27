//! Runs a scenario at each number of nodes and in each variant, and sets the figures side by side.

use std::fmt;

use larder_core::ByteSize;
use serde::Serialize;

use crate::scenario::{Scenario, Variant};
use crate::world::{Outcome, run};

#[derive(Serialize)]
pub struct Report {
    scenario: Scenario,
    rows: Vec<Row>,
}

/// An outcome is `None` if its run never ended.
#[derive(Serialize)]
struct Row {
    nodes: usize,
    referrals: Option<Outcome>,
    no_referrals: Option<Outcome>,
    no_peers: Option<Outcome>,
}

/// 1, 2, 4 and so on, and last `most`.
pub fn doublings(most: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), move |&n| (n < most).then(|| most.min(2 * n)))
}

impl Report {
    pub fn up_to(scenario: Scenario) -> Self {
        let row = |nodes| {
            let run = |variant| {
                run(Scenario {
                    nodes,
                    variant,
                    ..scenario
                })
            };
            Row {
                nodes,
                referrals: run(Variant::Referrals),
                no_referrals: run(Variant::NoReferrals),
                no_peers: run(Variant::NoPeers),
            }
        };
        let rows = doublings(scenario.nodes).map(row).collect();
        Self { scenario, rows }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let it = &self.scenario;
        writeln!(
            f,
            "Simulation, not a measurement: {} in {} blocks, seed {}, {}% stalls, {}% dead, {}% slow",
            ByteSize::new(it.bytes()),
            it.blocks,
            it.seed,
            it.stall_percent,
            it.dead_percent,
            it.slow_percent,
        )?;
        let (all, few) = (
            "seconds  source  busiest  calls  cross",
            "seconds    source",
        );
        writeln!(
            f,
            "      | {:38} | {:38} | no peers",
            "Larder", "no referrals"
        )?;
        writeln!(f, "nodes | {all} | {all} | {few}")?;
        for row in &self.rows {
            let with_peers = |it: Outcome| {
                format!(
                    "{:7.3} {:6.2}x {:7.2}x {:6} {:5.1}%",
                    it.seconds,
                    it.source_copies,
                    it.busiest_copies,
                    it.busiest_requests,
                    100.0 * it.cross_zone_share,
                )
            };
            let alone = |it: Outcome| format!("{:7.3} {:8.2}x", it.seconds, it.source_copies);
            let [referrals, no_referrals, no_peers] = [
                row.referrals.map(with_peers),
                row.no_referrals.map(with_peers),
                row.no_peers.map(alone),
            ]
            .map(|cell| cell.unwrap_or_else(|| "never ends".into()));
            let nodes = row.nodes;
            writeln!(
                f,
                "{nodes:5} | {referrals:38} | {no_referrals:38} | {no_peers}"
            )?;
        }
        Ok(())
    }
}
