//! Jobs write checkpoints over several mounts while their processes, the workers and whole mounts are
//! killed. Nothing that was closed is lost, and the bucket is sound after every change.
//!
//! `LARDER_TEST_KILLS` is the number for each job. `LARDER_TEST_SEED` picks them and what the job does.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{scope, sleep};
use std::time::Duration;

use fastrand::Rng;
use larder_testbed::s3::{Fault, Shaping};
use larder_testbed::{LarderMount, holds_within};
use tempfile::NamedTempFile;

use super::checkpoints::{self, POINTERS, POOL, Seen, bytes_of, marker};
use super::folder::{Folder, flush, setting, succeeds};

const RANK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mount/writes/rank.py");
const DEADLINE: Duration = Duration::from_secs(120);
/// How many checkpoints a job may be ahead of the bucket, so that kills meet all of them on their way.
const LEAD: u64 = 3;

/// They run side by side, since most of their time is waiting.
#[test]
fn killed_jobs_lose_no_closed_file_and_always_have_a_whole_checkpoint_in_the_bucket() {
    let seed = setting("LARDER_TEST_SEED", 1);
    let jobs = [
        (2, "node", false),
        (3, "node", true),
        (3, "peer", false),
        (2, "source", true),
    ];
    scope(|threads| {
        for (seed, (size, durability, syncs)) in (seed * 100..).zip(jobs) {
            threads.spawn(move || {
                Job::new(size, durability, syncs).endure(seed);
            });
        }
    });
}

struct Job {
    nodes: Vec<Mutex<Node>>,
    folder: Folder,
    seen: Arc<Mutex<Seen>>,
    durability: &'static str,
    syncs: bool,
    pool: NamedTempFile,
    /// Orders that were carried out.
    done: AtomicU64,
    /// The results whose close has returned.
    results: Mutex<BTreeSet<String>>,
}

struct Node {
    mount: LarderMount,
    rank: Option<Child>,
    is_busy: bool,
}

impl Job {
    fn new(size: usize, durability: &'static str, syncs: bool) -> Job {
        let folder = Folder::new(size);
        folder.server.shape(Shaping {
            latency: Duration::from_millis(10),
            bytes_per_second: None,
        });
        // Requests overtake each other, and some take effect unanswered.
        folder.server.on_request(|_| match fastrand::u64(..100) {
            0 => Some(Fault::LoseAnswer),
            time @ 1..30 => Some(Fault::Stall(Duration::from_millis(time))),
            _ => None,
        });
        let node = |place| Node {
            mount: folder
                .node(place)
                .args(["--durability", durability])
                .start(),
            rank: None,
            is_busy: false,
        };
        let mut pool = NamedTempFile::new().unwrap();
        pool.write_all(&POOL).unwrap();
        Job {
            seen: checkpoints::watch(&folder.server, size),
            nodes: (0..size).map(node).map(Mutex::new).collect(),
            folder,
            durability,
            syncs,
            pool,
            done: AtomicU64::new(0),
            results: Mutex::default(),
        }
    }

    fn name(&self) -> String {
        format!("{} mounts, {}", self.nodes.len(), self.durability)
    }

    fn node(&self, place: usize) -> MutexGuard<'_, Node> {
        let node = self.nodes[place].lock();
        node.unwrap_or_else(PoisonError::into_inner)
    }

    fn endure(&self, seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let (killers, mut steps) = (rng.fork(), 0);
        let kills = scope(|threads| {
            let killer = threads.spawn(|| self.kill_at_random(killers));
            while !killer.is_finished() || steps < 3 {
                self.checkpoint(steps, &mut rng);
                steps += 1;
                let has_caught_up = || {
                    let seen = self.seen.lock().unwrap();
                    assert_eq!(seen.faults, [""; 0]);
                    steps < LEAD + seen.newest.unwrap_or(0)
                };
                assert!(holds_within(DEADLINE, has_caught_up), "uploads stand still");
            }
            killer.join().unwrap()
        });
        let mut flush = flush(self.node(0).mount.path());
        flush.arg("--timeout=120s");
        succeeds(flush);
        self.assert_arrived(steps - 1);
        let changes = self.seen.lock().unwrap().changes;
        let name = self.name();
        println!(
            "{name}: {steps} checkpoints, {changes} changes of the bucket, kills of {kills:?}"
        );
    }

    /// A kill comes after a seeded amount of progress, which may be none since the last.
    fn kill_at_random(&self, mut rng: Rng) -> BTreeMap<&'static str, u64> {
        let progress = || self.done.load(Relaxed) + self.seen.lock().unwrap().changes;
        let mut kills = BTreeMap::new();
        while kills.values().sum::<u64>() < setting("LARDER_TEST_KILLS", 52) {
            let due = progress() + rng.u64(..10);
            if !holds_within(DEADLINE, || progress() >= due) {
                // The job may be stuck in a call, which only this ends.
                (0..self.nodes.len()).for_each(|place| drop(self.node(place).mount.kill()));
                panic!("the job stands still after {kills:?}");
            }
            sleep(Duration::from_micros(rng.u64(..10_000)));
            let (place, choice) = (rng.usize(..self.nodes.len()), rng.u8(..5));
            let kind = match choice {
                0 | 1 => {
                    let mut places = (0..self.nodes.len()).cycle().skip(place);
                    let kill = || self.node(places.next().unwrap()).kill_busy_rank();
                    assert!(holds_within(DEADLINE, kill), "nothing writes");
                    "a writing process"
                }
                2 | 3 => {
                    self.node(place).mount.kill_worker();
                    ["the coordinator's worker", "a member's worker"][place.min(1)]
                }
                _ => {
                    let node = &mut *self.node(place);
                    eprint!("{}", node.mount.kill().stderr);
                    node.end_rank();
                    node.mount = self
                        .folder
                        .node(place)
                        .args(["--durability", self.durability])
                        .start();
                    ["the coordinator's mount", "a member's mount"][place.min(1)]
                }
            };
            println!("{}: killed {kind}, at {place}", self.name());
            *kills.entry(kind).or_default() += 1;
        }
        kills
    }

    fn checkpoint(&self, step: u64, rng: &mut Rng) {
        let (name, syncs, ranks) = (format!("step-{step}"), self.syncs, self.nodes.len());
        // In place; each file under another name first; the folder under another name first.
        let style = rng.u8(..3);
        let folder = [name.clone(), format!("tmp-{step}")][usize::from(style == 2)].clone();
        let save = |place, path: &str, order: &dyn Fn(&str) -> String| {
            let first = format!("{path}{}", if style == 1 { ".tmp" } else { "" });
            self.insist(place, &order(&first));
            if style == 1 {
                self.insist(place, &format!("rename {first} {path}"));
            }
        };
        let write = |path: &str, at: Range<usize>| {
            format!("write {path} {} {} {syncs}", at.start, at.len())
        };
        scope(|threads| {
            for rank in 0..ranks {
                let (folder, save, write) = (&folder, &save, &write);
                threads.spawn(move || {
                    let shard = |path: &str| write(path, checkpoints::shard(step, rank));
                    save(rank, &format!("{folder}/shard-{rank}"), &shard);
                    // This one is not tried again, so what a kill leaves of it stays to be seen.
                    let path = format!("results/{step}-{rank}");
                    if self.attempt(rank, &write(&path, checkpoints::result(step, rank))) {
                        self.results.lock().unwrap().insert(path);
                    }
                });
            }
        });
        let (mut any, text) = (
            || rng.usize(..ranks),
            |path: &str| format!("text {path} {name} {syncs}"),
        );
        save(any(), &format!("{folder}/{}", marker(step)), &text);
        if style == 2 {
            self.insist(any(), &format!("rename {folder} {name}"));
        }
        match style {
            0 => self.insist(any(), &text("latest")),
            _ => {
                self.insist(any(), &text(&format!("latest-{step}")));
                self.insist(any(), &format!("rename latest-{step} latest"));
            }
        }
        self.insist(any(), &format!("link newest-{step} {name}"));
        self.insist(any(), &format!("rename newest-{step} newest"));
        if let Some(old) = step.checked_sub(2) {
            // No folder can list first a marker that it does not know.
            self.insist(any(), &format!("remove step-{old}/done.json"));
            self.insist(any(), &format!("remove step-{old}"));
        }
    }

    fn insist(&self, place: usize, order: &str) {
        while !self.attempt(place, order) {}
    }

    /// False if the rank or its mount was killed. No other kill may show as an error.
    fn attempt(&self, place: usize, order: &str) -> bool {
        let (id, mut input, mut output) = {
            let node = &mut *self.node(place);
            if node.rank.is_none() {
                node.rank = Some(self.start_rank(&node.mount));
            }
            node.is_busy = true;
            let rank = node.rank.as_mut().unwrap();
            let pipes = (rank.stdin.take().unwrap(), rank.stdout.take().unwrap());
            (rank.id(), pipes.0, pipes.1)
        };
        let mut answer = String::new();
        let _ = writeln!(input, "{order}");
        BufReader::new(&mut output).read_line(&mut answer).unwrap();
        println!("{}: rank {place}: {order}: {}", self.name(), answer.trim());
        let node = &mut *self.node(place);
        node.is_busy = false;
        if let Some(rank) = node.rank.as_mut().filter(|rank| rank.id() == id) {
            assert_eq!(answer, "done\n", "rank {place}: {order}");
            (rank.stdin, rank.stdout) = (Some(input), Some(output));
        }
        self.done.fetch_add(u64::from(answer == "done\n"), Relaxed);
        answer == "done\n"
    }

    fn start_rank(&self, mount: &LarderMount) -> Child {
        let mut rank = Command::new("python3")
            .args(["-I", "-S", RANK])
            .args([mount.path(), self.pool.path()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(rank.stdout.as_mut().unwrap());
        output.read_line(&mut String::new()).unwrap();
        rank
    }

    /// The watcher has checked the bytes of each object as it came.
    fn assert_arrived(&self, last: u64) {
        assert_eq!(self.seen.lock().unwrap().faults, [""; 0]);
        let mut wanted = self.results.lock().unwrap().clone();
        for step in [last - 1, last] {
            wanted.extend((0..self.nodes.len()).map(|rank| format!("step-{step}/shard-{rank}")));
            wanted.insert(format!("step-{step}/{}", marker(step)));
        }
        wanted.extend(POINTERS.map(String::from));
        // A result whose close a kill cut short may be there or not.
        let counts = |key: &String| match key.starts_with("results/") {
            true => wanted.contains(key),
            false => !key.ends_with('/') || !wanted.iter().any(|it| it.starts_with(key)),
        };
        let keys = BTreeSet::from_iter(self.folder.keys().into_iter().filter(counts));
        let odd = Vec::from_iter(keys.symmetric_difference(&wanted));
        assert!(odd.is_empty(), "missing or left over: {odd:?}");
        for (path, place) in wanted.iter().zip((0..self.nodes.len()).cycle()) {
            let is_pointer = POINTERS.contains(&path.as_str());
            let bytes = bytes_of(&[path.clone(), last.to_string()][usize::from(is_pointer)]);
            assert!(self.folder.object(path).unwrap() == bytes);
            let shown = || std::fs::read(self.node(place).mount.path().join(path)).unwrap();
            assert!(path == "newest" || shown() == bytes, "{path} on {place}");
        }
    }
}

impl Node {
    fn kill_busy_rank(&mut self) -> bool {
        self.is_busy && self.end_rank()
    }

    fn end_rank(&mut self) -> bool {
        self.rank.take().is_some_and(|mut rank| {
            rank.kill().unwrap();
            rank.wait().unwrap().signal().is_some()
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.mount.kill();
        self.end_rank();
    }
}
