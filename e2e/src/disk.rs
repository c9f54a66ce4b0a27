//! A small disk for a node's cache, and what can go wrong with it.

use std::path::Path;

use crate::command::{condition, kubectl, program, setting, text};
use crate::{Node, Reader, Role, eventually, release, require};

const CACHE: &str = "/var/lib/larder";
const IMAGE: &str = "/var/cache-disk.img";

/// An ext4 file system on a loop device, over the node's cache folder for as long as this lives.
pub struct Disk {
    pub node: Node,
}

#[derive(Clone, Copy)]
pub enum Damage {
    Flip,
    Cut,
    Delete,
}

impl Damage {
    /// A command that does this to `$file`. A flip leaves the size and the time of change alone.
    fn command(self) -> &'static str {
        match self {
            Damage::Flip => {
                r#"{ size=$(stat -c %s $file) && was=$(stat -c %y $file) &&
                    head -c $((size < 8 ? size : 8)) /dev/urandom |
                    dd of=$file seek=$((size > 16 ? size / 2 : 0))B conv=notrunc,nocreat status=none &&
                    touch -c -d "$was" $file; }"#
            }
            Damage::Cut => "{ size=$(stat -c %s $file) && truncate -c -s $((size / 2)) $file; }",
            Damage::Delete => "rm $file",
        }
    }
}

impl Node {
    /// Damages the cache's files that pass these tests of `find`, and returns how many.
    pub fn damage(self, damage: Damage, tests: &str) -> usize {
        // Files come and go meanwhile.
        let script = format!(
            "for file in $(find {CACHE} -type f {tests}); do ! {} || echo; done 2> /dev/null",
            damage.command()
        );
        self.sh(&script).lines().count()
    }
}

impl Reader<'_> {
    /// Damages each cache file on its node, except the large ones that it has open. Those may be
    /// passed through, and are then as safe as the disk.
    pub fn damage_all_but_open_files(&self, damage: Damage) -> usize {
        let pid = self.pid();
        self.node.while_stopped(pid, || {
            // A large file's copy in the cache has its size.
            let script =
                format!("find -L /proc/{pid}/fd -type f -size +512k -printf '! -size %sc '");
            self.node.damage(damage, &self.node.sh(&script))
        })
    }
}

impl Disk {
    pub fn attach(node: Node) -> Self {
        let disk = Self { node };
        disk.replace();
        disk
    }

    /// Puts in an empty disk, and restarts the daemon's pod so that it sees it.
    pub fn replace(&self) {
        let blank = format!("{}.img", self.node.name());
        let path = Path::new(&setting("LARDER_E2E_SHARED")).join(&blank);
        let mkfs = program("mkfs.ext4", "-qF -b 4096 -m 0 -N 2048 -e remount-ro");
        mkfs.arg(&path).arg("192M").run();
        self.remove();
        // A node has only the loop devices that there were when it started.
        self.node.sh(&format!(
            "cp --sparse=always /mnt/shared/{blank} {IMAGE}
            for _ in 1 2 3 4 5; do
                device=$(losetup --find | cut -d' ' -f1)
                [ -e $device ] || mknod $device b 7 ${{device#/dev/loop}}
                ! mount -o loop {IMAGE} {CACHE} || exit 0
            done
            exit 1"
        ));
        std::fs::remove_file(path).unwrap();
        release::restart_daemon(self.node);
    }

    fn remove(&self) {
        let script = format!("! mountpoint -q {CACHE} || umount --lazy {CACHE}; rm -f {IMAGE}");
        self.node.sh(&script);
    }

    /// Takes all the free room, over and over, for that many seconds.
    pub fn fill(&self, seconds: u64) {
        self.hog(seconds, "! cat /dev/zero >> filler");
    }

    pub fn use_up_inodes(&self, seconds: u64) {
        self.hog(seconds, "while : > $((++n)); do :; done");
    }

    fn hog(&self, seconds: u64, grab: &str) {
        self.node.sh(&format!(
            "mkdir {CACHE}/hog; cd {CACHE}/hog; n=0
            while ((SECONDS <= {seconds})); do {grab}; sleep 0.2; done 2> /dev/null
            rm -r {CACHE}/hog"
        ));
    }

    /// For that many seconds, writes hang and the daemon gets five reads a second.
    pub fn slow_down(&self, seconds: u64) {
        let worker = self.node.pid(Role::Worker);
        self.node.sh(&format!(
            r#"{}
            cgroup=$(cgroup_of {worker} '(io\.max|blkio\.throttle\.read_iops_device)')
            cd "${{cgroup:?}}"
            device=$(mountpoint -d {CACHE})
            limit() {{
                if [ -e io.max ]; then echo $device riops=${{1/#0/max}} > io.max
                else echo $device $1 > blkio.throttle.read_iops_device; fi
            }}
            trap 'fsfreeze --unfreeze {CACHE}; limit 0' EXIT
            fsfreeze --freeze {CACHE}
            {}
            limit 5
            sleep {seconds}"#,
            Node::CGROUP_OF,
            Self::forget_pages(),
        ));
    }

    fn forget_pages() -> String {
        format!(
            "find {CACHE} -type f -exec dd if={{}} iflag=nocache count=0 status=none ';' || true"
        )
    }

    /// As ext4 does when it finds an error. Only `replace` ends it.
    pub fn turn_read_only(&self) {
        self.node.sh(&format!(
            "device=$(findmnt -no SOURCE {CACHE})
            echo test > /sys/fs/ext4/${{device#/dev/}}/trigger_fs_error"
        ));
    }

    /// The device fails every read and write. Only `replace` ends it.
    pub fn lose(&self) {
        self.node.sh(&format!(
            "sync --file-system {CACHE}
            truncate -s 0 {IMAGE}
            losetup --set-capacity $(findmnt -no SOURCE {CACHE})
            {}",
            Self::forget_pages()
        ));
    }

    /// Waits until the Region says that this disk has a fault, and returns its words.
    #[track_caller]
    pub fn is_reported(&self) -> String {
        disks_healthy("False", &self.node.name())
    }

    #[track_caller]
    pub fn all_are_healthy() {
        disks_healthy("True", "");
    }
}

#[track_caller]
fn disks_healthy(status: &str, words: &str) -> String {
    eventually(&format!("DisksHealthy to be {status}"), || {
        let region = kubectl("get region default -o json").json();
        let healthy = condition(&region, "DisksHealthy");
        let message = text(&healthy["message"]);
        require(
            healthy["status"] == status && message.contains(words),
            healthy,
        )?;
        Ok(message)
    })
}

impl Drop for Disk {
    fn drop(&mut self) {
        // A second panic would abort the other tests.
        let _ = std::thread::scope(|scope| {
            let restore = || {
                self.remove();
                release::restart_daemon(self.node);
            };
            scope.spawn(restore).join()
        });
    }
}
