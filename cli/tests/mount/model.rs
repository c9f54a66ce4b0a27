//! Any operations on any tree give the same answers on a mount as on a plain folder.

use std::ffi::CString;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use larder_testbed::{MountCommand, S3Server, content, page_cache};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rustix::fs::{Advice, Dir, FileType, fadvise};

#[derive(Clone, Debug)]
enum Op {
    /// Of a known path with a name after it, which is mostly missing.
    Lookup(Index, String),
    Stat(Index),
    Open(Index),
    Pread(Index, Index, usize),
    Map(Index, bool),
    Close(Index),
    /// Reads that many more names of an open folder.
    ReadDir(Index, usize),
    Rewind(Index),
    /// Back to a name that was read.
    Seek(Index, Index),
    DropPageCache,
    KillWorker,
}

fn name() -> impl Strategy<Value = String> {
    let odd = select(
        &[
            "a", "a.txt", "a b", "a+b", "a%20b", "A", "語", "-", ".h", "a\tb",
        ][..],
    );
    prop_oneof![4 => odd.prop_map(String::from), 1 => "[a-c]{255}"]
}

/// Files with their sizes, and the number of files in one wide folder.
fn tree() -> impl Strategy<Value = (Vec<(String, usize)>, usize)> {
    let path = prop::collection::vec(name(), 1..4).prop_map(|names| names.join("/"));
    // Around a page, a chunk, the largest packed file and a block.
    let edge = (
        select(&[1, 4096, 64 << 10, 512 << 10, 4 << 20][..]),
        0..3usize,
    );
    let size = prop_oneof![edge.prop_map(|(edge, off)| edge + off - 1), 1..200_000usize];
    // With a wide folder the files are small on average, so the mount skips `open`.
    let wide = prop_oneof![Just(0), 100..300usize];
    (prop::collection::vec((path, size), 1..8), wide)
}

fn op() -> impl Strategy<Value = Op> {
    let one = any::<Index>;
    prop_oneof![
        2 => (one(), name()).prop_map(|(path, name)| Op::Lookup(path, name)),
        2 => one().prop_map(Op::Stat),
        6 => one().prop_map(Op::Open),
        8 => (one(), one(), 0..700_000usize).prop_map(|(it, at, len)| Op::Pread(it, at, len)),
        2 => (one(), any::<bool>()).prop_map(|(it, shared)| Op::Map(it, shared)),
        2 => one().prop_map(Op::Close),
        4 => (one(), 1..120usize).prop_map(|(it, count)| Op::ReadDir(it, count)),
        1 => one().prop_map(Op::Rewind),
        2 => (one(), one()).prop_map(|(it, to)| Op::Seek(it, to)),
        2 => Just(Op::DropPageCache),
        1 => Just(Op::KillWorker),
    ]
}

/// An open folder of the mount. A plain folder has no order, so its names are sorted as a mount's.
struct Listing {
    dir: Dir,
    expected: Vec<(CString, FileType)>,
    /// The offset after each name before the present position.
    offsets: Vec<i64>,
}

impl Listing {
    fn new([mounted, plain]: [File; 2]) -> Self {
        let entries = Dir::new(plain).unwrap().map(Result::unwrap);
        let mut expected: Vec<_> =
            (entries.map(|it| (it.file_name().to_owned(), it.file_type()))).collect();
        expected.sort_by_key(|(name, _)| (!matches!(name.to_bytes(), b"." | b".."), name.clone()));
        Self {
            dir: Dir::new(mounted).unwrap(),
            expected,
            offsets: Vec::new(),
        }
    }

    fn read(&mut self, count: usize) {
        for _ in 0..count {
            let entry = self.dir.read().map(Result::unwrap);
            let seen = (entry.as_ref()).map(|it| (it.file_name().to_owned(), it.file_type()));
            assert_eq!(seen.as_ref(), self.expected.get(self.offsets.len()));
            self.offsets.extend(entry.map(|it| it.offset()));
        }
    }
}

fn stat(path: PathBuf) -> Result<(bool, Option<u64>), Option<i32>> {
    let found = path.metadata().map_err(|it| it.raw_os_error())?;
    Ok((found.is_dir(), found.is_file().then_some(found.size())))
}

fn pread(file: &File, at: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    let len = file.read_at(&mut bytes, at).unwrap();
    bytes.truncate(len);
    bytes
}

fn pick<T>(all: &mut [T], which: Index) -> Option<&mut T> {
    (!all.is_empty()).then(|| which.get_mut(all))
}

/// Puts the tree into both, and gives its paths. A file that another is in the way of is left out.
fn plant(
    files: Vec<(String, usize)>,
    wide: usize,
    server: &S3Server,
    plain: &Path,
) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from(if wide > 0 { "wide" } else { "" })];
    let named = files.len();
    let wide = (0..wide).map(|number| (format!("wide/{number:090}"), number));
    for (seed, (key, size)) in files.into_iter().chain(wide).enumerate() {
        let (path, bytes) = (plain.join(&key), content::bytes(seed as u64, size));
        if std::fs::create_dir_all(path.parent().unwrap()).is_ok()
            && std::fs::write(&path, &bytes).is_ok()
        {
            server.put(&key, bytes);
            paths.extend(
                Path::new(&key)
                    .ancestors()
                    .filter(|_| seed < named)
                    .map(PathBuf::from),
            );
        }
    }
    paths
}

fn agree((files, wide): (Vec<(String, usize)>, usize), ops: Vec<Op>) {
    let (server, plain) = (S3Server::start("bucket"), tempfile::tempdir().unwrap());
    let paths = plant(files, wide, &server, plain.path());
    let mount = MountCommand::s3(env!("CARGO_BIN_EXE_larder"), &server, "").start();
    let both = |path: &Path| [mount.path(), plain.path()].map(|root| root.join(path));
    let same_stat = |path: &Path| {
        let [mounted, plain] = both(path).map(stat);
        assert_eq!(mounted, plain, "{path:?}");
    };
    let (mut files, mut listings) = (Vec::<[File; 2]>::new(), Vec::<Listing>::new());
    let mut maps = Vec::new();
    for op in ops {
        match op {
            Op::Lookup(path, name) => same_stat(&path.get(&paths).join(name)),
            Op::Stat(path) => same_stat(path.get::<PathBuf>(&paths)),
            Op::Open(path) => {
                let pair = both(path.get::<PathBuf>(&paths)).map(|it| File::open(it).unwrap());
                match pair[1].metadata().unwrap().is_dir() {
                    true => listings.push(Listing::new(pair)),
                    false => files.push(pair),
                }
            }
            Op::Pread(which, at, len) if let Some(pair) = pick(&mut files, which) => {
                let at = at.index(pair[1].metadata().unwrap().size() as usize + 100) as u64;
                assert!(
                    pread(&pair[0], at, len) == pread(&pair[1], at, len),
                    "{len} at {at}"
                );
            }
            // Compared only at the end, so that it must outlast closes and kills.
            Op::Map(which, is_shared) if let Some(pair) = pick(&mut files, which) => {
                maps.push(pair.each_ref().map(|it| page_cache::map(it, is_shared)));
            }
            Op::Close(which) if !files.is_empty() => drop(files.remove(which.index(files.len()))),
            Op::ReadDir(which, count) if let Some(it) = pick(&mut listings, which) => {
                it.read(count)
            }
            Op::Rewind(which) if let Some(it) = pick(&mut listings, which) => {
                it.dir.rewind();
                it.offsets.clear();
            }
            Op::Seek(which, to) if let Some(it) = pick(&mut listings, which) => {
                it.offsets.truncate(to.index(it.offsets.len() + 1));
                it.dir
                    .seek(it.offsets.last().copied().unwrap_or(0))
                    .unwrap();
            }
            Op::DropPageCache => {
                for path in &paths {
                    let file = File::open(mount.path().join(path)).unwrap();
                    fadvise(file, 0, None, Advice::DontNeed).unwrap();
                }
            }
            Op::KillWorker => mount.kill_worker(),
            // Nothing of its kind is open.
            _ => {}
        }
    }
    for [mounted, plain] in maps {
        assert!(mounted[..] == plain[..], "a map of {} bytes", plain.len());
    }
    listings
        .iter_mut()
        .for_each(|it| it.read(it.expected.len()));
}

proptest! {
    #![proptest_config(ProptestConfig {
        // PROPTEST_CASES asks for a longer run.
        cases: std::env::var("PROPTEST_CASES").map_or(12, |it| it.parse().unwrap()),
        max_shrink_time: 30_000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mount_agrees_with_a_plain_folder(tree in tree(), ops in prop::collection::vec(op(), 40..100)) {
        agree(tree, ops);
    }
}
