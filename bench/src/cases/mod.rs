//! The cases, each of which gives one or more rows.

mod cold;
mod copy;
mod download;
mod facets;
mod half_cache;
mod memory;
mod peer;
mod peer_faults;
pub mod peer_stream;
mod sampler;
mod start;
mod tail;
mod throttled;
mod warm;
mod write;

use std::time::Duration;

use larder_testbed::s3::Shaping;

use crate::arena::Arena;
use crate::reader::Pass;
use crate::row::Row;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Case {
    WarmLarge,
    WarmSmall,
    ColdLarge,
    ColdSmall,
    HalfCache,
    Memory,
    FirstBatch,
    Hydration,
    Sampler,
    Tail,
    Throttled,
    Peer,
    PeerFaults,
    WriteLarge,
    WriteBucket,
}

impl Case {
    pub fn run(self, arena: &Arena) -> Vec<Row> {
        arena.server.shape(Shaping::default());
        match self {
            Case::WarmLarge => warm::large(arena),
            Case::WarmSmall => warm::small(arena),
            Case::ColdLarge => vec![cold::large(arena)],
            Case::ColdSmall => vec![cold::small(arena)],
            Case::HalfCache => vec![half_cache::run(arena)],
            Case::Memory => vec![memory::run(arena)],
            Case::FirstBatch => start::first_batch(arena),
            Case::Hydration => vec![start::hydration(arena)],
            Case::Sampler => vec![sampler::run(arena)],
            Case::Tail => tail::run(arena),
            Case::Throttled => throttled::run(arena),
            Case::Peer => peer::run(arena),
            Case::PeerFaults => peer_faults::run(arena),
            Case::WriteLarge => vec![write::large(arena)],
            Case::WriteBucket => write::to_bucket(arena),
        }
    }
}

/// What a speed counts.
#[derive(Clone, Copy)]
enum Speed {
    Megabytes,
    Files,
}

impl Speed {
    fn unit(self) -> &'static str {
        match self {
            Speed::Megabytes => "MB/s",
            Speed::Files => "files/s",
        }
    }

    fn of(self, pass: &Pass, time: Duration) -> f64 {
        let amount = match self {
            Speed::Megabytes => pass.bytes as f64 / 1e6,
            Speed::Files => pass.steps as f64,
        };
        amount / time.as_secs_f64()
    }
}
