//! The kernel and its FUSE. What they can do is tried, since vendors backport and turn off features.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use larder_node_cache::fuse::{self, Abilities};
use larder_proto::daemon::Finding;
use rustix::io::Errno;

const PASSTHROUGH: &str = "kernel.passthrough";
const RESEND: &str = "kernel.resend";

pub fn check(cache_dir: &Path) -> Vec<Finding> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let is_root = rustix::process::geteuid().is_root();
    let mut findings = vec![version(release.trim()), device(), helper(is_root)];
    match probe(cache_dir) {
        Ok(can) => findings.extend([
            Finding::ok("fuse.mount", "a trial mount answered"),
            passthrough(can.passthrough),
            resend(can.resend),
        ]),
        Err(error) => {
            let fix =
                "Run as root or install fuse3. A container needs /dev/fuse and CAP_SYS_ADMIN.";
            findings.push(Finding::fail("fuse.mount", error, fix));
            findings.extend([PASSTHROUGH, RESEND].map(|it| Finding::skip(it, "it takes a mount")));
        }
    }
    findings
}

fn probe(cache_dir: &Path) -> io::Result<Abilities> {
    // The daemon's container has no /tmp.
    let at = tempfile::tempdir().or_else(|_| tempfile::tempdir_in("/dev/shm"))?;
    let file = tempfile::tempfile_in(super::disks::nearest(cache_dir));
    let file = file.or_else(|_| tempfile::tempfile_in(&at))?;
    fuse::probe(at.path(), file.as_fd())
}

fn version(release: &str) -> Finding {
    const CHECK: &str = "kernel.version";
    const FIX: &str = "Upgrade to Linux 6.9 or later.";
    let mut numbers = release.split(|it: char| !it.is_ascii_digit());
    let mut number = || numbers.next()?.parse::<u32>().ok();
    match number().zip(number()) {
        None => Finding::warn(CHECK, "it cannot be read", "Mount /proc."),
        Some(it) if it < (3, 15) => {
            Finding::fail(CHECK, format!("Linux {release} is too old"), FIX)
        }
        Some(it) if it < (6, 9) => {
            let detail = format!("Linux {release} works, but passthrough and resend came in 6.9");
            Finding::warn(CHECK, detail, FIX)
        }
        Some(_) => Finding::ok(CHECK, format!("Linux {release}")),
    }
}

fn passthrough(tried: Option<Result<(), Errno>>) -> Finding {
    let (why, fix) = match tried {
        Some(Ok(())) => return Finding::ok(PASSTHROUGH, "the kernel took a cache file"),
        None => (
            "the kernel does not offer it".to_owned(),
            "Use Linux 6.9 or later, built with CONFIG_FUSE_PASSTHROUGH.",
        ),
        Some(Err(Errno::PERM)) => ("it needs CAP_SYS_ADMIN".to_owned(), "Run as root."),
        Some(Err(errno)) => (
            format!("the kernel refused a cache file: {errno}"),
            "Put the cache folder on a local file system, such as ext4 or XFS.",
        ),
    };
    let detail = format!("{why}, so large files are read through the daemon");
    Finding::warn(PASSTHROUGH, detail, fix)
}

fn resend(works: bool) -> Finding {
    match works {
        true => Finding::ok(
            RESEND,
            "the kernel sends again what a dead daemon left unanswered",
        ),
        false => Finding::warn(
            RESEND,
            "the kernel cannot send again what a dead daemon left unanswered",
            "Upgrade to Linux 6.9 or later. docs/operations.md says what holds until then.",
        ),
    }
}

fn device() -> Finding {
    const CHECK: &str = "fuse.device";
    let Err(error) = File::options().read(true).write(true).open("/dev/fuse") else {
        return Finding::ok(CHECK, "/dev/fuse opens");
    };
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "Run `chmod 666 /dev/fuse`, or allow the container the device."
        }
        _ => "Run `modprobe fuse`, and in a container add the device.",
    };
    Finding::fail(CHECK, format!("/dev/fuse: {error}"), fix)
}

fn helper(is_root: bool) -> Finding {
    const CHECK: &str = "fuse.fusermount3";
    match Command::new("fusermount3").arg("--version").output() {
        Ok(output) if output.status.success() => {
            Finding::ok(CHECK, String::from_utf8_lossy(&output.stdout).trim())
        }
        _ if is_root => Finding::skip(CHECK, "root mounts without it"),
        _ => Finding::fail(
            CHECK,
            "fusermount3 does not run",
            "Install fuse3, or run as root.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use larder_proto::daemon::Verdict::{Fail, Ok as Fine, Warn};

    use super::*;

    #[test]
    fn a_kernel_that_lacks_something_gets_its_fix() {
        for (found, verdict, fix) in [
            (version("3.10.0-1160.el7.x86_64"), Fail, "6.9"),
            (version("6.8.0-45-generic"), Warn, "6.9"),
            (version("6.12+"), Fine, ""),
            (version(""), Warn, "/proc"),
            (passthrough(None), Warn, "CONFIG_FUSE_PASSTHROUGH"),
            (passthrough(Some(Err(Errno::PERM))), Warn, "root"),
            (passthrough(Some(Err(Errno::LOOP))), Warn, "ext4"),
            (resend(false), Warn, "6.9"),
        ] {
            assert!(
                found.verdict() == verdict && found.fix.contains(fix),
                "{found:?}"
            );
        }
    }
}
