//! What the benchmark needs to know of the machine, and to do to it.

use std::time::Duration;

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut};

/// Lines for the head of the report.
pub fn describe() -> Vec<String> {
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| "unknown CPU".into());
    let memory = number("/proc/meminfo", "MemTotal").unwrap_or(0) >> 20;
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let user = if rustix::process::geteuid().is_root() {
        "root"
    } else {
        "not root, so Larder has no FUSE passthrough"
    };
    vec![format!(
        "{cores} cores ({model}), {memory} GiB, Linux {}, {user}",
        kernel.trim()
    )]
}

/// Bytes that a process has had read from a disk.
pub fn disk_reads(pid: u32) -> Result<u64> {
    number(&format!("/proc/{pid}/io"), "read_bytes")
}

/// User and system time of this process so far.
pub fn own_cpu_time() -> Result<Duration> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let (_, fields) = stat
        .rsplit_once(')')
        .context("no name in /proc/self/stat")?;
    let ticks = fields.split_whitespace().skip(11).take(2);
    let ticks: u64 = ticks.map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(Duration::from_millis(10 * ticks))
}

/// Touches and frees `bytes` of memory.
///
/// Some virtual machines hand free pages back to their host and are slow to get them again. Who
/// runs just after another has freed memory would win by that alone, so everyone does.
pub fn touch_free_memory(bytes: u64) -> Result<()> {
    let available = number("/proc/meminfo", "MemAvailable")? << 10;
    let mut memory = MmapMut::map_anon(bytes.min(available / 2) as usize)?;
    // Huge pages, where there are any: large folios of the page cache come from the same free lists.
    let _ = memory.advise(Advice::HugePage);
    memory.chunks_mut(4096).for_each(|page| page[0] = 1);
    Ok(())
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields
        .find(|(key, _)| key.trim() == name)
        .with_context(|| format!("{file} has no {name}"))?;
    Ok(value.trim().to_owned())
}

fn number(file: &str, name: &str) -> Result<u64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse()?)
}
