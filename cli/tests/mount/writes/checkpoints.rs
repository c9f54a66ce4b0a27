//! What the checkpoints of a killed job hold, and a watcher that judges the bucket by it.

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use fastrand::Rng;
use larder_testbed::s3::{Change, Contents};
use larder_testbed::{S3Server, content};

use super::folder::PREFIX;

/// Over the size at which an upload goes in parts.
const LARGE: usize = 9 << 20;
/// Every shard and result is a piece of this.
pub static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| content::bytes(0, LARGE + (1 << 20)));
/// One that Larder knows by its name, and one that it does not.
const MARKERS: [&str; 2] = [".metadata", "done.json"];
pub const POINTERS: [&str; 2] = ["latest", "newest"];

/// Where in the pool the bytes of a rank's shard are.
pub fn shard(step: u64, rank: usize) -> Range<usize> {
    let mut rng = Rng::with_seed(step << 8 | rank as u64);
    let (start, is_large) = (rng.usize(..1 << 19), rng.u8(..16) == 0);
    start..start + rng.usize(1..300_000) + if is_large { LARGE } else { 0 }
}

/// The same for a small file that is never deleted.
pub fn result(step: u64, rank: usize) -> Range<usize> {
    let start = shard(step, rank).start + 1;
    start..start + 70_000
}

pub fn marker(step: u64) -> &'static str {
    MARKERS[step as usize % 2]
}

/// The bytes that belong under any name but a pointer's.
pub fn bytes_of(path: &str) -> Vec<u8> {
    let numbers = path.split(|it: char| !it.is_ascii_digit());
    let numbers: Vec<u64> = numbers.filter_map(|it| it.parse().ok()).collect();
    match numbers[..] {
        [step, rank] if path.starts_with("results/") => POOL[result(step, rank as usize)].into(),
        [step, rank] => POOL[shard(step, rank as usize)].into(),
        [step] => format!("step-{step}").into(),
        _ => b"no job writes this".into(),
    }
}

#[derive(Default)]
pub struct Seen {
    pub changes: u64,
    /// The last step that was whole in the bucket.
    pub newest: Option<u64>,
    pub faults: Vec<String>,
}

/// Judges the bucket after each single change.
pub fn watch(server: &S3Server, ranks: usize) -> Arc<Mutex<Seen>> {
    let seen = Arc::<Mutex<Seen>>::default();
    let shared = seen.clone();
    server.watch(move |change, bucket| {
        let seen = &mut *shared.lock().unwrap();
        seen.changes += 1;
        if let Err(fault) = judge(change, bucket, ranks, &mut seen.newest) {
            let (Change::Written(key) | Change::Deleted(key)) = change;
            let verb = ["deleted", "written"][usize::from(change == Change::Written(key))];
            seen.faults
                .push(format!("{fault}, once {} was {verb}", path_of(key)));
        }
    });
    seen
}

fn path_of(key: &[u8]) -> &str {
    str::from_utf8(&key[PREFIX.len()..]).unwrap()
}

fn judge(
    change: Change,
    bucket: Contents,
    ranks: usize,
    newest: &mut Option<u64>,
) -> Result<(), String> {
    // So an object that is there is whole.
    if let Change::Written(key) = change
        && let path = path_of(key)
        && !path.ends_with('/')
        && !POINTERS.contains(&path)
        && bucket.get(key) != Some(bytes_of(path))
    {
        return Err("an object has the wrong bytes".into());
    }
    let mut whole = Vec::new();
    for (folder, name) in bucket.keys().filter_map(|it| path_of(it).split_once('/')) {
        if MARKERS.contains(&name) {
            let has = |rank| {
                bucket
                    .size(format!("{PREFIX}{folder}/shard-{rank}"))
                    .is_some()
            };
            if !(0..ranks).all(has) {
                return Err(format!("the marker of {folder} lacks a shard"));
            }
            let step = folder.strip_prefix("step-");
            whole.extend(step.map(|it| it.parse::<u64>().unwrap()));
        }
    }
    if whole.iter().max() < newest.as_ref() {
        return Err("the newest whole checkpoint is gone".into());
    }
    *newest = whole.iter().max().copied();
    for pointer in POINTERS {
        match bucket.get(format!("{PREFIX}{pointer}")) {
            Some(to) if whole.iter().any(|it| to == format!("step-{it}").as_bytes()) => {}
            None if *newest <= Some(0) => {}
            _ => return Err(format!("{pointer} names no whole checkpoint")),
        }
    }
    Ok(())
}

#[test]
fn the_watcher_finds_each_kind_of_fault() {
    let whole = ["+step-0/shard-0", "+step-0/shard-1", "+step-0/.metadata"];
    for (change, fault) in [
        ("+step-1/done.json", "the marker of step-1 lacks a shard"),
        ("-step-0/shard-1", "the marker of step-0 lacks a shard"),
        ("-step-0/.metadata", "the newest whole checkpoint is gone"),
        ("+latest", "latest names no whole checkpoint"),
        ("~step-1/shard-0", "an object has the wrong bytes"),
    ] {
        let server = S3Server::start("data");
        let seen = watch(&server, 2);
        for (sign, path) in whole.iter().chain([&change]).map(|it| it.split_at(1)) {
            let (key, bytes) = (format!("{PREFIX}{path}"), bytes_of(path));
            match sign {
                "+" => server.put(key, bytes),
                "~" => server.put(key, &bytes[1..]),
                _ => server.delete(key),
            }
        }
        let faults = &seen.lock().unwrap().faults;
        assert!(
            faults.len() == 1 && faults[0].starts_with(fault),
            "{faults:?}"
        );
    }
}
