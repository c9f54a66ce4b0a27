//! Seeded random operations over two mounts do what they do in a local folder.
//!
//! `LARDER_TEST_SEED` picks the operations, and `LARDER_TEST_ROUNDS` says how many hundreds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use larder_testbed::content;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, Timespec, Timestamps};

use super::folder::{Folder, flush, setting, succeeds};

const NAMES: [&str; 4] = ["a", "b c", "latest", "é.log"];
/// Times that are set lie before this second. All later ones count as one, "now".
const PAST: i64 = 1_000_000_000;

#[test]
fn random_operations_on_two_mounts_agree_with_a_local_folder_and_reach_the_bucket() {
    let mut rng = Rng::with_seed(setting("LARDER_TEST_SEED", 1));
    let (folder, local) = (Folder::new(2), tempfile::tempdir().unwrap());
    let mounts = folder.start::<2>(&[]);
    let mut run = Run {
        local: local.path(),
        mounts: [mounts[0].path(), mounts[1].path()],
        held: Vec::new(),
        errors: BTreeSet::new(),
    };
    for round in 0..setting("LARDER_TEST_ROUNDS", 4) {
        (0..70).for_each(|_| run.step(&mut rng));
        // Not the coordinator's, which would forget the folders' modes and times.
        mounts[1].kill_worker();
        (0..30).for_each(|_| run.step(&mut rng));
        while !run.held.is_empty() {
            run.close(0);
        }
        let expected = tree(run.local);
        for mount in run.mounts {
            assert_eq!(tree(mount), expected, "round {round}");
        }
        // Other rounds begin with steps pending.
        if round % 2 == 1 {
            succeeds(flush(run.mounts[rng.usize(..2)]));
            assert_in_bucket(&folder, &expected);
            let fresh = tree(folder.alone(2).start().path());
            assert_eq!(lasting(fresh), lasting(expected), "on a fresh mount");
        }
    }
    assert!(run.errors.len() >= 5, "met only {:?}", run.errors);
}

/// Where the two differ, and which the random operations therefore leave out.
#[test]
fn a_first_write_fails_if_its_file_was_deleted_or_moved_by_another_node_after_the_open() {
    let folder = Folder::new(2);
    let mounts = folder.start::<2>(&[]);
    let [here, there] = mounts.each_ref().map(|mount| mount.path());
    let files = ["deleted", "moved"].map(|name| {
        fs::write(here.join(name), "old").unwrap();
        File::options().write(true).open(here.join(name)).unwrap()
    });
    fs::remove_file(here.join("deleted")).unwrap();
    fs::rename(there.join("moved"), there.join("away")).unwrap();
    for mut file in files {
        let error = file.write(b"new").unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StaleNetworkFileHandle);
    }
    assert_eq!(fs::read(here.join("away")).unwrap(), b"old");
}

#[derive(Debug)]
enum Op {
    /// Opens, writes and closes.
    Save(OFlags, u32, Edit),
    Truncate(u64),
    Read,
    Stat,
    List,
    Mkdir(u32),
    Rename(String, RenameFlags),
    Unlink,
    Rmdir,
    Symlink(String),
    Chmod(u32),
    Touch(i64),
}

/// What is done through a handle.
#[derive(Clone, Copy, Debug)]
enum Edit {
    /// With no offset it writes at the handle's own, or at the end under `O_APPEND`.
    Write(Option<u64>, usize),
    Resize(u64),
    Sync,
    Chmod(u32),
    Touch(i64),
    Read,
}

/// A file that stays open, in the local folder and on one mount.
struct Held {
    files: [File; 2],
    mount: usize,
}

struct Run<'a> {
    local: &'a Path,
    mounts: [&'a Path; 2],
    held: Vec<Held>,
    errors: BTreeSet<i32>,
}

impl Run<'_> {
    fn step(&mut self, rng: &mut Rng) {
        let path = self.path(rng);
        let which = rng.usize(..self.held.len().max(1));
        let op = match rng.u8(..32) {
            0..6 if !self.held.is_empty() => return self.edit(which, any_edit(rng)),
            6 if !self.held.is_empty() => return self.close(which),
            7..10 if self.held.len() < 4 => return self.hold(&path, rng),
            0..14 => Op::Save(any_flags(rng), any_mode(rng), any_write(rng)),
            14 => Op::Truncate(any_size(rng)),
            15 => Op::Read,
            16 => Op::Stat,
            17 => Op::List,
            18..21 => Op::Mkdir(any_mode(rng)),
            21..25 => Op::Rename(self.path(rng), RenameFlags::empty()),
            25 => Op::Rename(self.path(rng), RenameFlags::NOREPLACE),
            26..28 => Op::Unlink,
            28 => Op::Rmdir,
            29 => Op::Symlink(any_name(rng).into()),
            30 => Op::Chmod(any_mode(rng)),
            _ => Op::Touch(rng.i64(0..PAST)),
        };
        let mount = match op {
            Op::Rename(..) | Op::Unlink | Op::Rmdir | Op::List => rng.usize(..2),
            _ => self.mount_for(&path, rng),
        };
        println!("mount {mount}: {path:?} {op:?}");
        let results = [self.local, self.mounts[mount]].map(|root| op.apply(root, &path));
        self.agree(results);
    }

    /// Mostly one that exists, or a name in a folder that does.
    fn path(&self, rng: &mut Rng) -> String {
        let mut path = any_name(rng).to_owned();
        while path.matches('/').count() < 2
            && rng.u8(..20)
                < if self.local.join(&path).is_dir() {
                    13
                } else {
                    1
                }
        {
            path = format!("{path}/{}", any_name(rng));
        }
        path
    }

    /// A file that is open has one writer node, and only that one sees what is not yet synced.
    fn mount_for(&self, path: &str, rng: &mut Rng) -> usize {
        let inode = fs::metadata(self.local.join(path)).map(|it| it.ino()).ok();
        let has_it = |held: &&Held| Some(held.files[0].metadata().unwrap().ino()) == inode;
        let any = rng.usize(..2);
        self.held.iter().find(has_it).map_or(any, |held| held.mount)
    }

    /// It writes at once, since only a change ties a handle to its file.
    fn hold(&mut self, path: &str, rng: &mut Rng) {
        let (mount, flags, mode) = (self.mount_for(path, rng), any_flags(rng), any_mode(rng));
        println!("mount {mount}: {path:?} held, {flags:?} {mode:o}");
        match [self.local, self.mounts[mount]].map(|root| open(&root.join(path), flags, mode)) {
            [Ok(local), Ok(file)] => {
                let files = [local, file];
                self.held.push(Held { files, mount });
                self.edit(self.held.len() - 1, any_write(rng));
            }
            results => self.agree(results.map(|it| it.map(|_| String::new()))),
        }
    }

    fn edit(&mut self, which: usize, edit: Edit) {
        println!("handle {which}: {edit:?}");
        let files = self.held[which].files.each_ref();
        self.agree(files.map(|file| edit.apply(file)));
    }

    fn close(&mut self, which: usize) {
        println!("handle {which}: close");
        self.held.remove(which);
    }

    #[track_caller]
    fn agree(&mut self, results: [io::Result<String>; 2]) {
        let [local, mount] = results.map(|it| it.map_err(|error| error.raw_os_error().unwrap()));
        assert_eq!(mount, local, "the mount, and the local folder");
        self.errors.extend(local.err());
    }
}

impl Op {
    fn apply(&self, root: &Path, path: &str) -> io::Result<String> {
        let path = &root.join(path);
        match self {
            Op::Save(flags, mode, write) => return write.apply(&open(path, *flags, *mode)?),
            Op::Truncate(len) => {
                let file = open(path, OFlags::empty(), 0)?;
                // With no write, a close publishes only after it has returned.
                Edit::Resize(*len).apply(&file)?;
                file.sync_all()?;
            }
            Op::Read => return fs::read(path).map(|bytes| digest(&bytes)),
            Op::Stat => return fs::metadata(path).map(|it| describe(&it)),
            Op::List => return Ok(format!("{:?}", names(path)?)),
            Op::Mkdir(mode) => rustix::fs::mkdir(path, Mode::from_raw_mode(*mode))?,
            Op::Rename(to, flags) => {
                rustix::fs::renameat_with(CWD, path, CWD, root.join(to), *flags)?;
            }
            Op::Unlink => fs::remove_file(path)?,
            Op::Rmdir => fs::remove_dir(path)?,
            Op::Symlink(target) => symlink(target, path)?,
            Op::Chmod(mode) => fs::set_permissions(path, Permissions::from_mode(*mode))?,
            &Op::Touch(tv_sec) => {
                let time = Timespec { tv_sec, tv_nsec: 7 };
                let times = Timestamps {
                    last_access: time,
                    last_modification: time,
                };
                rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?;
            }
        }
        Ok(String::new())
    }
}

impl Edit {
    fn apply(self, mut file: &File) -> io::Result<String> {
        match self {
            Edit::Write(offset, len) => {
                let bytes = content::bytes(len as u64, len);
                match offset {
                    Some(offset) => file.write_all_at(&bytes, offset)?,
                    None => file.write_all(&bytes)?,
                }
            }
            // A truncate that changes nothing leaves the time alone, which on ext4 it does not.
            Edit::Resize(len) if len == file.metadata()?.len() => {}
            Edit::Resize(len) => file.set_len(len)?,
            Edit::Sync => file.sync_all()?,
            Edit::Chmod(mode) => file.set_permissions(Permissions::from_mode(mode))?,
            Edit::Touch(second) => {
                file.set_modified(SystemTime::UNIX_EPOCH + Duration::new(second as u64, 9))?;
            }
            Edit::Read => {
                let mut bytes = vec![0; file.metadata()?.len() as usize];
                return file.read_exact_at(&mut bytes, 0).map(|()| digest(&bytes));
            }
        }
        file.metadata().map(|it| describe(&it))
    }
}

fn open(path: &Path, flags: OFlags, mode: u32) -> io::Result<File> {
    let flags = flags | OFlags::RDWR | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::from_raw_mode(mode))?.into())
}

fn any_name(rng: &mut Rng) -> &'static str {
    NAMES[rng.usize(..NAMES.len())]
}

fn any_flags(rng: &mut Rng) -> OFlags {
    let more = [OFlags::EXCL, OFlags::TRUNC, OFlags::APPEND, OFlags::empty()];
    more[rng.usize(..4)] | [OFlags::CREATE, OFlags::empty()][rng.usize(..5) / 4]
}

fn any_mode(rng: &mut Rng) -> u32 {
    0o700 | rng.u32(..0o100)
}

/// On either side of the 64 KiB that one checksum covers.
fn any_size(rng: &mut Rng) -> u64 {
    [0, rng.u64(..100), 1 << 16, rng.u64(..200_000)][rng.usize(..4)]
}

fn any_write(rng: &mut Rng) -> Edit {
    let offset = rng.bool().then(|| any_size(rng));
    Edit::Write(offset, any_size(rng).max(1) as usize)
}

fn any_edit(rng: &mut Rng) -> Edit {
    match rng.u8(..9) {
        0 => Edit::Resize(any_size(rng)),
        1 | 2 => Edit::Sync,
        3 => Edit::Chmod(any_mode(rng)),
        4 => Edit::Touch(rng.i64(0..PAST)),
        5 => Edit::Read,
        _ => any_write(rng),
    }
}

fn digest(bytes: &[u8]) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes);
    format!("{} bytes, {hash:x}", bytes.len())
}

fn describe(meta: &Metadata) -> String {
    let size = (!meta.is_dir()).then_some(meta.len());
    let time = (meta.mtime() < PAST).then_some((meta.mtime(), meta.mtime_nsec()));
    format!("mode {:o}, size {size:?}, time {time:?}", meta.mode())
}

fn names(folder: &Path) -> io::Result<BTreeSet<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().into_string().unwrap());
    fs::read_dir(folder)?.map(name).collect()
}

/// Each path's attributes and bytes. A folder's path ends in a slash.
type Tree = BTreeMap<String, (String, String)>;

fn tree(root: &Path) -> Tree {
    let (mut tree, mut folders) = (Tree::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        for name in names(&root.join(&folder)).unwrap() {
            let (mut key, path) = (format!("{folder}{name}"), root.join(&folder).join(&name));
            let meta = fs::symlink_metadata(&path).unwrap();
            let bytes = if meta.is_dir() {
                key.push('/');
                folders.push(key.clone());
                Vec::new()
            } else if meta.is_symlink() {
                let target = fs::read_link(&path).unwrap();
                target.into_os_string().into_encoded_bytes()
            } else {
                fs::read(&path).unwrap()
            };
            tree.insert(key, (describe(&meta), digest(&bytes)));
        }
    }
    tree
}

/// The bucket does not keep a folder's mode and time.
fn lasting(mut tree: Tree) -> Tree {
    let folders = tree.iter_mut().filter(|(path, _)| path.ends_with('/'));
    folders.for_each(|(_, (attributes, _))| attributes.clear());
    tree
}

/// Every file and every empty folder is an object, and no object is left over.
fn assert_in_bucket(folder: &Folder, expected: &Tree) {
    let keys = folder.keys();
    for key in &keys {
        let bytes = folder.object(key).unwrap();
        let wanted = expected.get(key).map(|(_, bytes)| bytes);
        assert_eq!(Some(&digest(&bytes)), wanted, "the object {key:?}");
    }
    for path in expected.keys() {
        let stands_for = |key: &String| key == path || path.ends_with('/') && key.starts_with(path);
        assert!(keys.iter().any(stands_for), "{path:?} is not in {keys:?}");
    }
}
