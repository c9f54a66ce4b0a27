//! The calls that programs make on a read-only folder, in both open modes.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use larder_testbed::{LarderMount, content};
use rustix::fs::{Dir, FlockOperation, OFlags};
use rustix::io::Errno;

use crate::bucket::{Bucket, MIB};

/// On files that need no open, are cached, and are read directly; cold, then warm.
fn in_every_mode(test: impl Fn(&Bucket, &LarderMount, usize)) {
    for size in [100_001, MIB + 1, 16 * MIB + 1] {
        let bucket = Bucket::new(3, size);
        let mount = bucket.command().start();
        test(&bucket, &mount, size);
        bucket.epoch(&mount, 1);
        mount.drop_page_cache();
        test(&bucket, &mount, size);
    }
}

#[test]
fn every_kind_of_write_fails_as_read_only() {
    in_every_mode(|_, mount, _| {
        let (old, new) = (mount.path().join("0"), mount.path().join("new"));
        for result in [
            File::options().write(true).open(&old).map(drop),
            File::create(&new).map(drop),
            std::fs::create_dir(&new),
            std::fs::remove_file(&old),
            std::fs::rename(&old, &new),
            std::os::unix::fs::symlink(&old, &new),
        ] {
            assert_eq!(
                Errno::from_io_error(&result.unwrap_err()),
                Some(Errno::ROFS)
            );
        }
    });
}

#[test]
fn reads_at_any_offset_match_and_end_at_the_end() {
    in_every_mode(|bucket, mount, size| {
        let mut file = File::open(mount.path().join("1")).unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..50 {
            let at = random.usize(..size);
            bucket.check_range(&file, 1, at, random.usize(..=size - at));
        }
        assert_eq!(file.read_at(&mut [0; 9], size as u64 - 4).unwrap(), 4);
        assert_eq!(file.read_at(&mut [0; 9], 1 << 50).unwrap(), 0);
        assert_eq!(file.seek(SeekFrom::End(0)).unwrap(), size as u64);
        assert_eq!(
            rustix::fs::seek(&file, rustix::fs::SeekFrom::Hole(0)),
            Ok(size as u64)
        );
    });
}

#[test]
fn direct_reads_give_the_same_bytes() {
    in_every_mode(|_, mount, size| {
        let flags = OFlags::RDONLY | OFlags::DIRECT;
        let file = rustix::fs::open(mount.path().join("2"), flags, rustix::fs::Mode::empty());
        let mut buffer = vec![0; 18 * MIB];
        let aligned = buffer.as_ptr().align_offset(4096);
        let buffer = &mut buffer[aligned..][..17 * MIB];
        assert_eq!(File::from(file.unwrap()).read(buffer).unwrap(), size);
        assert!(buffer[..size] == content::bytes(2, size));
    });
}

#[test]
fn locks_work_and_a_file_is_no_terminal() {
    in_every_mode(|_, mount, _| {
        let open = || File::open(mount.path().join("0")).unwrap();
        let (first, second) = (open(), open());
        rustix::fs::flock(&first, FlockOperation::LockShared).unwrap();
        let refused = rustix::fs::flock(&second, FlockOperation::NonBlockingLockExclusive);
        assert_eq!(refused, Err(Errno::WOULDBLOCK));
        rustix::fs::fcntl_lock(&second, FlockOperation::LockShared).unwrap();
        assert_eq!(rustix::io::ioctl_fionread(&first).map(drop), Ok(()));
        assert!(!std::io::IsTerminal::is_terminal(&first));
        first.sync_all().unwrap();
    });
}

#[test]
fn a_folder_rewinds_and_agrees_with_stat_and_statfs() {
    in_every_mode(|bucket, mount, size| {
        let mut folder = Dir::new(File::open(mount.path()).unwrap()).unwrap();
        for _ in 0..2 {
            let entries = folder.by_ref().map(Result::unwrap);
            let listed: Vec<_> = entries
                .map(|e| (e.file_name().to_str().unwrap().to_owned(), e.ino()))
                .collect();
            let names: Vec<_> = listed.iter().map(|(name, _)| name).collect();
            assert_eq!(names, [".", "..", "0", "1", "2"]);
            for (name, inode) in &listed[2..] {
                let stat = mount.path().join(name).metadata().unwrap();
                assert_eq!(
                    (stat.ino(), stat.len(), stat.nlink()),
                    (*inode, size as u64, 1)
                );
            }
            folder.rewind();
        }
        let usage = rustix::fs::statvfs(mount.path()).unwrap();
        let blocks = bucket.bytes().div_ceil(usage.f_frsize);
        assert_eq!(
            (usage.f_files, usage.f_blocks, usage.f_bavail),
            (3, blocks, 0)
        );
        assert!(!mount.path().join("missing").try_exists().unwrap());
    });
}

#[test]
fn any_user_can_read() {
    in_every_mode(|_, mount, size| {
        let mut cat = Command::new("cat");
        let output = cat
            .arg(mount.path().join("0"))
            .uid(4242)
            .gid(4242)
            .output()
            .unwrap();
        assert!(
            output.stdout == content::bytes(0, size),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    });
}

/// Shared and private, for which the standard library has no call.
#[test]
fn mappings_give_the_same_bytes() {
    const MAP: &str = "import mmap, sys
file = open(sys.argv[1], 'rb')
for access in (mmap.ACCESS_READ, mmap.ACCESS_COPY):
    sys.stdout.buffer.write(mmap.mmap(file.fileno(), 0, access=access))";
    in_every_mode(|_, mount, size| {
        let mut python = Command::new("python3");
        let output = python
            .args(["-c", MAP])
            .arg(mount.path().join("0"))
            .output()
            .unwrap();
        let is_right = output.stdout == content::bytes(0, size).repeat(2);
        assert!(is_right, "{}", String::from_utf8_lossy(&output.stderr));
    });
}
