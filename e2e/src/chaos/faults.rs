//! The faults of a chaos run.

use std::thread::sleep;
use std::time::Duration;

use larder_testbed::s3::Fault as Answer;

use super::World;
use crate::source::SPARES;
use crate::{ApiOutage, Damage, Disk, FIRST, Role, SECOND, release};

/// What a fault ends. A process that ends takes its leaks with it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Ends {
    Nothing,
    Worker,
    Anything,
}

impl Ends {
    pub(super) fn spares(self, role: Role) -> bool {
        self == Ends::Nothing || (self == Ends::Worker && role != Role::Worker)
    }
}

pub struct Fault {
    pub name: &'static str,
    pub ends: Ends,
    pub(super) strike: fn(&mut World),
}

const fn fault(name: &'static str, ends: Ends, strike: fn(&mut World)) -> Fault {
    Fault { name, ends, strike }
}

#[rustfmt::skip]
pub static FAULTS: &[Fault] = &[
    fault("source-5xx", Ends::Nothing, |it| {
        let status = it.random.choice([500, 502, 503, 504]).unwrap();
        it.source.suffer(Answer::Status(status), || ());
    }),
    fault("source-reset", Ends::Nothing, |it| {
        let answer = it.random.choice([Answer::Reset, Answer::ResetAfter(3000)]).unwrap();
        it.source.suffer(answer, || ());
    }),
    fault("source-short-body", Ends::Nothing, |it| it.source.suffer(Answer::CloseAfter(3000), || ())),
    fault("source-ignores-range", Ends::Nothing, |it| it.source.suffer(Answer::IgnoreRange, || ())),
    fault("source-ignores-if-match", Ends::Nothing, overwrite_behind_a_proxy),
    fault("source-keys-expire", Ends::Nothing, |it| it.source.rotate_keys()),
    fault("source-outage", Ends::Nothing, |it| {
        let length = Duration::from_secs(it.seconds * 6);
        let answer = it.random.choice([Answer::Reset, Answer::Stall(length)]).unwrap();
        it.source.suffer(answer, || sleep(length));
    }),
    fault("disk-full", Ends::Nothing, |it| it.disks[it.random.usize(..2)].fill(it.seconds)),
    fault("disk-no-inodes", Ends::Nothing, |it| it.disks[it.random.usize(..2)].use_up_inodes(it.seconds)),
    fault("disk-slow", Ends::Nothing, |it| it.disks[it.random.usize(..2)].slow_down(it.seconds)),
    fault("files-flipped", Ends::Nothing, |it| damage(it, Damage::Flip)),
    fault("files-cut", Ends::Nothing, |it| damage(it, Damage::Cut)),
    fault("files-deleted", Ends::Nothing, |_| {
        FIRST.damage(Damage::Delete, "");
        SECOND.damage(Damage::Delete, "");
    }),
    fault("pod-deleted-by-force", Ends::Nothing, |it| it.replace_guest(|guest| guest.pod.delete_by_force())),
    fault("worker-killed", Ends::Worker, |_| [FIRST, SECOND].into_iter().for_each(|node| node.crash(Role::Worker))),
    fault("worker-out-of-memory", Ends::Anything, |_| FIRST.exhaust_memory()),
    fault("daemon-killed", Ends::Anything, |_| FIRST.crash(Role::Parent)),
    fault("plugin-killed", Ends::Anything, |_| FIRST.crash(Role::Plugin)),
    fault("keeper-killed", Ends::Anything, |_| FIRST.crash(Role::Keeper)),
    fault("operator-killed", Ends::Anything, |_| release::crash_leader()),
    fault("kubelet-restarted", Ends::Anything, |_| FIRST.restart_kubelet()),
    fault("helm-upgrade", Ends::Anything, |_| release::upgrade_image()),
    fault("control-plane-down", Ends::Anything, |it| {
        release::scale_operator(0);
        let outage = ApiOutage::begin();
        FIRST.crash(Role::Worker);
        it.source.serves(3);
        drop(outage);
        release::scale_operator(2);
    }),
    fault("disk-read-only", Ends::Anything, |it| ruin(&it.disks[0], Disk::turn_read_only)),
    // On the node where nothing is passed through.
    fault("disk-lost", Ends::Anything, |it| ruin(&it.disks[1], Disk::lose)),
    fault("all-holders-killed", Ends::Anything, |it| it.replace_guest(|guest| {
        SECOND.kill_all_holders();
        guest.pod.event("MountLost");
        guest.pod.delete();
    })),
    fault("node-drained", Ends::Anything, |it| it.replace_guest(|_| SECOND.drain())),
    fault("node-rebooted", Ends::Anything, |it| {
        let team = it.team;
        it.replace_guest(|guest| {
            SECOND.reboot();
            // The cache's disk is not mounted again, and the next pod comes before the driver.
            let early = team.reader_of_small_files(SECOND);
            early.goes_on();
            early.pod.delete();
            guest.pod.delete();
        });
        it.disks[1].replace();
    }),
];

/// Larder cannot guard against this, so it runs only by name: to see the verdict fail.
pub static OPEN_FILES_FLIPPED: Fault = fault("open-files-flipped", Ends::Nothing, |it| {
    FIRST.damage(Damage::Flip, "");
    sleep(Duration::from_secs(it.seconds));
});

fn damage(world: &mut World, damage: Damage) {
    world.listen();
    let damaged = world.job.damage_all_but_open_files(damage) + SECOND.damage(damage, "");
    assert!(damaged > 0, "the caches are empty");
    // The job was stopped, which is no pause of Larder's.
    let mut report = world.job.progress();
    report.longest_pause = Duration::ZERO;
    world.seen.add(&report);
}

fn ruin(disk: &Disk, how: fn(&Disk)) {
    how(disk);
    disk.is_reported();
    disk.replace();
    Disk::all_are_healthy();
}

/// A read of an object that has changed must fail, unless its old bytes are cached.
fn overwrite_behind_a_proxy(world: &mut World) {
    let spare = world.random.usize(..SPARES);
    world.source.suffer(Answer::IgnoreIfMatch, || {
        world.source.write_spare(spare, "new");
        match world.job.pod.sh(&format!("cat /large/spare/{spare}")) {
            Ok(text) if text == "old" => {}
            Ok(text) => world.seen.wrong.note(format!("spare/{spare}: {text}")),
            Err(error) => assert!(error.contains("cat: "), "{error}"),
        }
    });
}
