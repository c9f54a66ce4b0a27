//! Warm reads: everyone is mounted and filled, then takes turns.

use anyhow::{Context, Result, anyhow, bail};

use super::{Case, Speed};
use crate::arena::{Arena, Mounted};
use crate::dataset::Dataset;
use crate::entrant::{Contestant, Entrant, rounds};
use crate::machine::disk_reads;
use crate::reader::Workload;
use crate::row::{Row, Sample, Target};
use crate::scale::{KIB, PATIENCE, READERS};

/// How often a pass that turns out not to be warm is tried.
const ATTEMPTS: usize = 5;

/// Whether the timed pass opens its files anew, as the next epoch does, or keeps them open, as a
/// reader of one large array does.
#[derive(Clone, Copy, PartialEq)]
enum Handles {
    Reopened,
    Kept,
}

pub fn large(arena: &Arena) -> Vec<Row> {
    let dataset = Dataset::shards(
        &arena.server,
        arena.folder(),
        "large",
        2,
        arena.scale.large_file,
    );
    let sequential = Workload::sequential(&dataset);
    let field = Field::fill(
        arena,
        Case::WarmLarge,
        &dataset,
        &sequential,
        Speed::Megabytes,
    );
    let mut rows = vec![field.row(
        "warm large files, sequential",
        &sequential,
        Handles::Reopened,
        0.95,
    )];
    for kib in [128, 4] {
        let title = format!("warm large files, random {kib} KiB");
        rows.push(field.row(
            &title,
            &Workload::random(&dataset, kib * KIB),
            Handles::Kept,
            0.9,
        ));
    }
    rows
}

pub fn small(arena: &Arena) -> Vec<Row> {
    let dataset = arena.images();
    let field = Field::fill(
        arena,
        Case::WarmSmall,
        dataset,
        &Workload::epoch(dataset, 0, 1),
        Speed::Files,
    );
    let row = |(readers, label)| {
        let title = format!("warm 100 KB files, shuffled, {label}");
        field.row(
            &title,
            &Workload::epoch(dataset, 1, readers),
            Handles::Reopened,
            0.8,
        )
    };
    [(1, "1 reader"), (READERS, "8 readers")].map(row).into()
}

/// Every entrant's mount, with the whole dataset in its cache.
struct Field<'a> {
    arena: &'a Arena,
    mounts: Vec<(Entrant, Result<Mounted>)>,
    speed: Speed,
}

impl<'a> Field<'a> {
    fn fill(
        arena: &'a Arena,
        case: Case,
        dataset: &Dataset,
        everything: &Workload,
        speed: Speed,
    ) -> Self {
        let fill = |entrant| {
            let mounted = arena.mount(entrant, dataset, None)?;
            // The second time, the bytes come the way that will be timed.
            for _ in 0..2 {
                everything.compare(mounted.path(), everything.steps())?;
                arena.settle(&mounted)?;
            }
            Ok(mounted)
        };
        let entrants = arena
            .entrants(case)
            .into_iter()
            .chain([Entrant::plain(Contestant::Local)]);
        Field {
            arena,
            mounts: entrants.map(|entrant| (entrant, fill(entrant))).collect(),
            speed,
        }
    }

    fn row(&self, title: &str, workload: &Workload, handles: Handles, share: f64) -> Row {
        let entrants: Vec<_> = self.mounts.iter().map(|(entrant, _)| *entrant).collect();
        let figures = rounds(title, &entrants, 3, 3 * self.arena.runs, |entrant| {
            self.sample(entrant, workload, handles)
        });
        Row::judge(title, self.speed.unit(), Target::OfLocal(share), figures)
    }

    fn sample(&self, entrant: Entrant, workload: &Workload, handles: Handles) -> Result<Sample> {
        let (_, mounted) = self
            .mounts
            .iter()
            .find(|(who, _)| *who == entrant)
            .context("not entered")?;
        let mounted = mounted.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let limit = if entrant.contestant.is_rival() {
            self.arena.scale.rival_warm_pass
        } else {
            PATIENCE
        };
        let from_disk = || {
            let pids = mounted
                .daemon()
                .map(|daemon| daemon.pid())
                .into_iter()
                .chain([std::process::id()]);
            pids.map(disk_reads).sum::<Result<u64>>()
        };
        let mut reached = (0, 0);
        for _ in 0..ATTEMPTS {
            // Some machines reclaim idle pages, so each timed pass repeats an untimed one.
            let mut reader = workload.under(mounted.path());
            let steps = reader.pass(workload.steps(), limit)?.steps;
            if handles == Handles::Reopened {
                reader = workload.under(mounted.path());
            }
            let before = (from_disk()?, self.arena.server.counts().body_bytes);
            let pass = reader.pass(steps, PATIENCE)?;
            reached = (
                from_disk()? - before.0,
                self.arena.server.counts().body_bytes - before.1,
            );
            workload.check(&pass)?;
            if reached.0 <= pass.bytes / 1000 && reached.1 == 0 {
                let note = (steps < workload.steps())
                    .then(|| format!("timed over the first {steps} of {} reads", workload.steps()));
                return Ok(Sample {
                    note,
                    ..Sample::new(self.speed.of(&pass, pass.time))
                });
            }
        }
        bail!(
            "it was never warm: its last pass read {} bytes from disk and {} from the source",
            reached.0,
            reached.1
        )
    }
}
