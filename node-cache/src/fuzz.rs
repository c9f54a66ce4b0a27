//! What `fuzz/` feeds with any bytes. It says whether they were sound, and panics on a bug.

use std::fs::{self, File};
use std::io;

use larder_core::chunk::CHUNK;
use prometheus_client::registry::Registry;

use crate::metrics::Metrics;
use crate::tier::{DiskHome, Tier};

const BUDGET: u64 = 16 << 20;

/// Starts a tier on a folder whose one unit has these bytes as its table of contents.
pub fn toc(bytes: &[u8]) -> bool {
    let opened = || -> io::Result<u64> {
        let dir = tempfile::tempdir_in("/dev/shm")?;
        let home = DiskHome::open(dir.path()).map_err(io::Error::other)?;
        fs::write(dir.path().join("blocks/0000000000000001.toc"), bytes)?;
        File::create(dir.path().join("blocks/0000000000000001.data"))?.set_len(1 << 20)?;
        let (_, [metrics, _]) = Metrics::register(&mut Registry::default());
        Ok(Tier::open(home.folder()?, |_| BUDGET, CHUNK, metrics)?.used())
    };
    let used = opened();
    assert!(matches!(used, Ok(..=BUDGET)), "{used:?}");
    used.is_ok_and(|used| used > 0)
}
