//! What is simulated: the choices of a run, and the hardware that all runs share.

use std::time::Duration;

use larder_core::chunk::BLOCK;
use serde::Serialize;

pub const ZONES: [&str; 3] = ["a", "b", "c"];
/// Bytes a second, each way: 25 Gbit/s.
pub const NIC: u64 = 3_125_000_000;
pub const SLOW_NIC: u64 = NIC / 20;
/// One way.
pub const WITHIN_ZONE: Duration = Duration::from_micros(100);
pub const ACROSS_ZONES: Duration = Duration::from_micros(600);
/// Nodes start to read within this time.
pub const STARTS: Duration = Duration::from_millis(10);
/// Half of the dead nodes are so from the start, and the others freeze within this time.
pub const DEATHS: Duration = Duration::from_millis(100);
/// In blocks.
pub const READAHEAD: usize = 32;
/// A block moves in pieces, and a node passes each on as soon as it has it.
pub const PIECE: u64 = 1 << 20;
pub const PIECES: u8 = (BLOCK / PIECE) as u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Referrals,
    /// A home serves every caller itself.
    NoReferrals,
    /// Every node reads from the source.
    NoPeers,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Scenario {
    pub seed: u64,
    pub nodes: usize,
    pub blocks: usize,
    #[serde(skip)]
    pub variant: Variant,
    pub dead_percent: u8,
    pub slow_percent: u8,
    pub stall_percent: u8,
}

impl Scenario {
    pub fn bytes(&self) -> u64 {
        self.blocks as u64 * BLOCK
    }
}

/// How long a piece takes at `rate` bytes a second.
pub fn piece_time(rate: u64) -> Duration {
    Duration::from_nanos(PIECE * 1_000_000_000 / rate)
}
