//! Cold reads from a distant store, timed from before the daemon starts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use larder_testbed::s3::Shaping;

use super::{Case, Speed, download};
use crate::arena::Arena;
use crate::dataset::Dataset;
use crate::entrant::{Contestant, Entrant, rounds};
use crate::reader::{Workload, walk};
use crate::row::{Row, Sample, Target};
use crate::scale::{MIB, PATIENCE, READERS};

pub fn large(arena: &Arena) -> Row {
    let size = arena.scale.huge_file;
    let dataset = Dataset::shards(&arena.server, arena.folder(), "huge", 1, size);
    let race = Race {
        arena,
        dataset: &dataset,
        workload: Workload::sequential(&dataset),
        speed: Speed::Megabytes,
        rival_limit: PATIENCE,
    };
    let mut entrants = arena.entrants(Case::ColdLarge);
    entrants.extend([Contestant::Local, Contestant::Download].map(Entrant::plain));
    race.row(
        &format!("cold {} MiB file, 1 reader", size / MIB),
        &entrants,
        1.5,
    )
}

pub fn small(arena: &Arena) -> Row {
    let dataset = arena.images();
    let race = Race {
        arena,
        dataset,
        workload: Workload::epoch(dataset, 0, READERS),
        speed: Speed::Files,
        rival_limit: arena.scale.rival_cold_epoch,
    };
    let mut entrants = arena.entrants(Case::ColdSmall);
    entrants.push(Entrant::plain(Contestant::Local));
    race.row(
        &format!(
            "cold epoch, {} files of 100 KB, {READERS} readers",
            dataset.files.len()
        ),
        &entrants,
        4.0,
    )
}

struct Race<'a> {
    arena: &'a Arena,
    dataset: &'a Dataset,
    workload: Workload<'a>,
    speed: Speed,
    rival_limit: Duration,
}

impl Race<'_> {
    fn row(&self, title: &str, entrants: &[Entrant], times: f64) -> Row {
        let figures = rounds(title, entrants, 1, self.arena.runs, |entrant| {
            self.prepare(entrant)?;
            match entrant.contestant {
                Contestant::Download => download::sample(&self.arena.server, self.dataset),
                _ => self.sample(entrant),
            }
        });
        Row::judge(
            title,
            self.speed.unit(),
            Target::TimesBestRival(times),
            figures,
        )
    }

    /// Puts the machine in the same state before each run.
    fn prepare(&self, entrant: Entrant) -> Result<()> {
        let Race {
            arena,
            dataset,
            workload,
            ..
        } = self;
        if entrant.contestant == Contestant::Local {
            arena.flush_disk()?;
            larder_testbed::page_cache::evict([&dataset.folder]);
        } else {
            // The server sends from the page cache, so that its disk is never the limit.
            workload
                .under(&dataset.folder)
                .pass(workload.steps(), PATIENCE)?;
        }
        // Room for the mount's pages and those of its cache.
        arena.prepare_cold(2 * dataset.bytes())
    }

    fn sample(&self, entrant: Entrant) -> Result<Sample> {
        let Race {
            arena,
            dataset,
            workload,
            ..
        } = self;
        let limit = if entrant.contestant.is_rival() {
            self.rival_limit
        } else {
            PATIENCE
        };
        let start = Instant::now();
        let mounted = arena.mount(entrant, dataset, None)?;
        let listed = walk(mounted.path(), PATIENCE, |_| Ok(()))?;
        let (setup, setup_cpu) = (start.elapsed(), mounted.cpu_time());
        let pass = workload
            .under(mounted.path())
            .pass(workload.steps(), limit)?;
        let (cpu, counts) = (mounted.cpu_time() - setup_cpu, arena.server.counts());

        ensure!(
            listed == dataset.files.len(),
            "it listed {listed} of {} files",
            dataset.files.len()
        );
        workload.check(&pass)?;
        // Of a pass that was cut short, only its share of the setup counts.
        let share = pass.steps as f64 / workload.steps() as f64;
        let value = self.speed.of(&pass, pass.time + setup.mul_f64(share));
        if mounted.daemon().is_none() {
            return Ok(Sample {
                note: Some("from its disk".into()),
                ..Sample::new(value)
            });
        }
        // Reading again would have most rivals download again.
        if entrant.contestant == Contestant::Larder {
            arena.server.shape(Shaping::default());
            workload.compare(mounted.path(), pass.steps)?;
        }
        let mut note = format!(
            "mounted and listed in {:.2} s; {} requests, {} MB",
            setup.as_secs_f64(),
            counts.requests(),
            counts.body_bytes / 1_000_000
        );
        if pass.steps < workload.steps() {
            note += &format!(
                " in the first {} of {} reads, from which speed and CPU are projected",
                pass.steps,
                workload.steps()
            );
        }
        let cpu = setup_cpu.as_secs_f64() + cpu.as_secs_f64() / share;
        Ok(Sample {
            value,
            daemon_cpu_seconds: Some(cpu),
            note: Some(note),
        })
    }
}
