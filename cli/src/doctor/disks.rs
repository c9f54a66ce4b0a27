//! The disk of the cache folder. Nothing is left on it, and a missing folder is not made.

use std::io::{self, Write};
use std::path::Path;

use larder_core::ByteSize;
use larder_proto::daemon::Finding;

const MOVE: &str = "put the cache folder on another disk (--cache-dir, or node.cacheDir)";
/// Room for a few packs, and their files.
const LEAST_ROOM: u64 = 64 << 20;
const LEAST_INODES: u64 = 1000;

pub fn check(cache_dir: &Path, keep_free_percent: u64) -> Vec<Finding> {
    let dir = nearest(cache_dir);
    let mut findings = vec![writable(cache_dir, dir)];
    // If these fail, so has the write.
    if let (Ok(usage), Ok(kind)) = (rustix::fs::statvfs(dir), rustix::fs::statfs(dir)) {
        let [size, free] =
            [usage.f_blocks, usage.f_bavail].map(|it| it.saturating_mul(usage.f_frsize));
        findings.extend([
            room(size, free),
            kept_free(size, free, keep_free_percent),
            inodes(usage.f_files, usage.f_favail),
            file_system(kind.f_type as u32),
        ]);
    }
    findings
}

/// The folder itself, or the one that it would be made in.
pub fn nearest(cache_dir: &Path) -> &Path {
    let is_missing = |it: &Path| {
        it.metadata()
            .is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
    };
    (cache_dir.ancestors().find(|it| !is_missing(it))).unwrap_or(Path::new("."))
}

fn writable(cache_dir: &Path, dir: &Path) -> Finding {
    const CHECK: &str = "disks.writable";
    let written = tempfile::tempfile_in(dir).and_then(|mut file| {
        file.write_all(&[1; 4096])?;
        file.sync_data()
    });
    match written {
        Ok(()) => Finding::ok(CHECK, format!("{cache_dir:?} can be written")),
        Err(error) => Finding::fail(
            CHECK,
            format!("cannot write in {dir:?}: {}", error.kind()),
            &format!("Make it a folder that this user can write, or {MOVE}."),
        ),
    }
}

fn room(size: u64, free: u64) -> Finding {
    const CHECK: &str = "disks.room";
    let detail = format!(
        "{} of {} are free",
        ByteSize::new(free),
        ByteSize::new(size)
    );
    match (size, free) {
        (0, _) => Finding::skip(CHECK, "the file system reports no size"),
        (_, ..LEAST_ROOM) => Finding::fail(CHECK, detail, &format!("Free some room, or {MOVE}.")),
        _ => Finding::ok(CHECK, detail),
    }
}

/// Only a warning: a cache that has filled its disk up to this line is healthy.
fn kept_free(size: u64, free: u64, percent: u64) -> Finding {
    const CHECK: &str = "disks.kept-free";
    let kept = ByteSize::new((size / 100).saturating_mul(percent));
    let rule = format!("Larder keeps {percent}% free, which is {kept}");
    match free.checked_sub(kept.bytes()) {
        Some(left) => Finding::ok(
            CHECK,
            format!("{rule}, and leaves it {}", ByteSize::new(left)),
        ),
        None => Finding::warn(
            CHECK,
            format!("{rule}. Less is free now, so the cache does not grow"),
            &format!(
                "Free some room, lower --keep-free-percent or node.keepFreePercent, or {MOVE}."
            ),
        ),
    }
}

fn inodes(all: u64, free: u64) -> Finding {
    const CHECK: &str = "disks.inodes";
    let detail = format!("{free} of {all} are free");
    match (all, free) {
        (0, _) => Finding::ok(CHECK, "the file system sets no limit"),
        (_, ..LEAST_INODES) => {
            Finding::fail(CHECK, detail, &format!("Delete some files, or {MOVE}."))
        }
        _ => Finding::ok(CHECK, detail),
    }
}

/// The numbers are those of `linux/magic.h`.
fn file_system(magic: u32) -> Finding {
    const CHECK: &str = "disks.file-system";
    let flaw = match magic {
        0xef53 => return Finding::ok(CHECK, "ext4"),
        0x5846_5342 => return Finding::ok(CHECK, "XFS"),
        0x9123_683e => return Finding::ok(CHECK, "Btrfs"),
        0x0102_1994 => "tmpfs takes memory, and is lost at a reboot",
        0x794c_7630 => "overlayfs is lost with its container",
        0x6969 | 0xff53_4d42 | 0xfe53_4d42 | 0x00c3_6400 => {
            "a network file system is slow for a cache"
        }
        0x6573_5546 => "FUSE is slow for a cache",
        other => return Finding::ok(CHECK, format!("type {other:#x}")),
    };
    Finding::warn(CHECK, flaw, &format!("Use a local disk: {MOVE}."))
}
