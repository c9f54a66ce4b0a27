//! Strikes a cluster with faults in a seeded order, while a job on each worker checks what it reads.
//!
//! The job on the first worker lives through it all. Faults that end pods by their nature, or take
//! the disk from under open files, strike the second, whose reader is the guest.

mod faults;
mod growth;
mod verdict;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

pub use self::faults::{Ends, FAULTS, Fault, OPEN_FILES_FLIPPED};
pub use self::verdict::Verdict;
use crate::{Disk, FIRST, Reader, Report, SECOND, Source, Team};
use crate::{canary, eventually, require};

pub struct Plan {
    pub seed: u64,
    /// Each fault strikes at least once, however long that takes.
    pub length: Duration,
    pub faults: Vec<&'static Fault>,
}

/// The stretches of a run: the most that its faults end, and by what share of the run it is over.
/// Leaks show in the later ones: in the parent and the keeper as workers come and go, then in a worker.
const STRETCHES: [(Ends, f64); 3] = [
    (Ends::Anything, 0.45),
    (Ends::Worker, 0.65),
    (Ends::Nothing, 1.0),
];

struct World<'a> {
    team: &'a Team,
    source: Source<'a>,
    job: Reader<'a>,
    guest: Reader<'a>,
    disks: [Disk; 2],
    random: fastrand::Rng,
    /// How long a fault of the disk lasts.
    seconds: u64,
    /// What the readers have reported since the last fault began.
    seen: Report,
}

impl World<'_> {
    fn listen(&mut self) {
        self.seen.add(&self.job.progress());
        let mut guest = self.guest.progress();
        guest.longest_pause = Duration::ZERO;
        self.seen.add(&guest);
    }

    /// `end` must get rid of the guest, whose reads no longer count.
    fn replace_guest(&mut self, end: impl FnOnce(&Reader)) {
        self.listen();
        end(&self.guest);
        SECOND.forgets(&self.guest.uid);
        self.guest = self.team.reader_of_small_files(SECOND);
    }
}

pub fn run(plan: &Plan) -> Verdict {
    let team = Team::alone("chaos");
    team.clear_out_others();
    let (disks, source) = thread::scope(|scope| {
        let disks = [FIRST, SECOND].map(|node| scope.spawn(move || Disk::attach(node)));
        let source = team.source();
        (disks.map(|disk| disk.join().unwrap()), source)
    });
    let (job, guest) = thread::scope(|scope| {
        let guest = scope.spawn(|| team.reader_of_small_files(SECOND));
        (team.reader(FIRST), guest.join().unwrap())
    });
    let mut world = World {
        team: &team,
        source,
        job,
        guest,
        disks,
        random: fastrand::Rng::new(),
        seconds: (plan.length.as_secs() / 180).clamp(1, 10),
        seen: Report::default(),
    };
    let mut verdict = Verdict::default();
    // A wait that runs out has said why, and what was seen until then is still worth telling.
    let struck = catch_unwind(AssertUnwindSafe(|| strike(plan, &mut world, &mut verdict)));
    if struck.is_err() {
        verdict.read.add(&world.seen);
        verdict.problems.push("the run broke off: see above".into());
    }
    thread::scope(|scope| {
        for disk in world.disks {
            scope.spawn(|| drop(disk));
        }
    });
    verdict
}

fn strike(plan: &Plan, world: &mut World, verdict: &mut Verdict) {
    let mounts = || [FIRST, SECOND].map(|node| node.mounts().len());
    let (start, mounts_before) = (Instant::now(), mounts());
    let has_own_faults = |most| plan.faults.iter().any(|fault| fault.ends >= most);
    let stretches = STRETCHES
        .into_iter()
        .filter(|(most, _)| has_own_faults(*most));
    for (number, (most, share)) in stretches.enumerate() {
        // Each stretch has its own order, so one that got further does not change the next.
        world.random.seed(plan.seed.wrapping_add(number as u64));
        let mut deck = Vec::from_iter(plan.faults.iter().filter(|fault| fault.ends <= most));
        if most == Ends::Worker && number > 0 {
            let kills = Vec::from_iter(deck.iter().copied().filter(|it| it.ends == most));
            deck.extend(kills.repeat(deck.len() / 2));
        }
        let is_over = || start.elapsed() >= plan.length.mul_f64(share);
        let mut is_owed = number == 0;
        while !deck.is_empty() && (is_owed || !is_over()) {
            world.random.shuffle(&mut deck);
            for fault in deck.iter().take_while(|_| is_owed || !is_over()) {
                print!("{:>5} s  {:<26}", start.elapsed().as_secs(), fault.name);
                std::io::Write::flush(&mut std::io::stdout()).unwrap();
                strike_once(fault, world, verdict);
                sample(most, verdict);
            }
            is_owed = false;
        }
    }
    canary::assert_nowhere();
    eventually(&format!("{mounts_before:?} mounts, as at first"), || {
        require(mounts() == mounts_before, format!("{:?}", mounts()))
    });
}

fn strike_once(fault: &Fault, world: &mut World, verdict: &mut Verdict) {
    let holders = || {
        let all = [FIRST, SECOND].map(|node| node.processes()).concat();
        let spared = all.iter().filter(|it| fault.ends.spares(it.role));
        Vec::from_iter(spared.map(|it| (it.role, it.pid)))
    };
    let before = holders();
    (fault.strike)(world);
    world.listen();
    if fault.ends == Ends::Anything {
        FIRST.settle();
        SECOND.settle();
        canary::assert_not_on_nodes();
    }
    let after = holders();
    for (role, _) in before.iter().filter(|it| !after.contains(it)) {
        let problem = format!("a {role:?} ended during {}", fault.name);
        verdict.problems.push(problem);
    }
    let seen = std::mem::take(&mut world.seen);
    let (wrong, failed) = (seen.wrong.count, seen.failed.count);
    let pause = seen.longest_pause;
    println!(
        "pause {:.2} s, {wrong} wrong, {failed} failed",
        pause.as_secs_f64()
    );
    verdict.pauses.entry(fault.name).or_default().push(pause);
    verdict.read.add(&seen);
}

fn sample(most: Ends, verdict: &mut Verdict) {
    for node in [FIRST, SECOND] {
        let processes = node.processes().into_iter();
        for process in processes.filter(|process| most.spares(process.role)) {
            let key = (node.name(), process.role, process.pid);
            verdict.samples.entry(key).or_default().push(process);
        }
    }
}
