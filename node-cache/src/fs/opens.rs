//! Chooses, at each `open`, between the page cache, direct reads, and passthrough to a cache file.
//!
//! The kernel fails an open that is passed through while another of that inode is not, so a file
//! changes sides only while nobody has it open. A second node id for passthrough would lift that,
//! but replacing a name's inode detaches every `subPath` mount of it, and splits its locks.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use larder_core::open_mode::DirectReads;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::object_of;
use crate::fuse::abi::{OpenOut, ReadIn, open};
use crate::fuse::{BackingId, Connection, Reply};
use crate::read::{Object, Snapshot};
use crate::tier::{Whole, WholeFile};

/// How long an `open` waits for a whole file's checksums. After that it reads through the daemon.
const CHECK_PATIENCE: Duration = Duration::from_millis(200);

/// A handle says only how it was opened.
const DIRECT_HANDLE: u64 = 1;

/// How a file would best be opened, if this is its only open.
enum Wish {
    Cached,
    Direct,
    Passthrough(WholeFile),
}

struct OpenFile {
    count: u64,
    /// Holding the file keeps it from eviction, which would free no space while it is open.
    backing: Option<(BackingId, WholeFile)>,
}

pub struct Opens {
    snapshot: Arc<Snapshot>,
    connection: Connection,
    files: Mutex<HashMap<u64, OpenFile>>,
    is_refused: AtomicBool,
    direct: Mutex<DirectReads>,
}

impl Opens {
    pub fn new(snapshot: Arc<Snapshot>, connection: Connection) -> Arc<Self> {
        Arc::new(Self {
            snapshot,
            connection,
            files: Mutex::default(),
            is_refused: AtomicBool::new(false),
            direct: Mutex::default(),
        })
    }

    pub fn open(self: &Arc<Self>, node: u64, reply: Reply) {
        let is_decided = self.is_refused.load(Relaxed) || self.files.lock().contains_key(&node);
        let object = (!is_decided).then(|| object_of(&self.snapshot, node));
        let Some(object) = object.flatten() else {
            return self.finish(node, Wish::Cached, reply);
        };
        match self.snapshot.whole(&object) {
            None if self.suits_direct(&object) => self.finish(node, Wish::Direct, reply),
            None => self.finish(node, Wish::Cached, reply),
            Some(Whole::Checked(file)) => self.finish(node, Wish::Passthrough(file), reply),
            Some(Whole::Unchecked(check)) => {
                // A job that opens every shard for its footer must not have them all read at once.
                let Some(turn) = self.snapshot.turn_to_check() else {
                    return self.finish(node, Wish::Cached, reply);
                };
                let (opens, runtime) = (self.clone(), self.snapshot.runtime());
                let checking = runtime.spawn(async move {
                    let _turn = turn;
                    check.run().await
                });
                runtime.spawn(async move {
                    let file = tokio::time::timeout(CHECK_PATIENCE, checking).await;
                    let file = file.ok().and_then(Result::ok).flatten();
                    opens.finish(node, file.map_or(Wish::Cached, Wish::Passthrough), reply);
                });
            }
        }
    }

    pub fn release(&self, node: u64) {
        let mut files = self.files.lock();
        let Some(file) = files.get_mut(&node) else {
            return;
        };
        file.count -= 1;
        if file.count > 0 {
            return;
        }
        let backing = files.remove(&node).and_then(|file| file.backing);
        drop(files);
        if let Some((id, _file)) = backing
            && let Err(errno) = self.connection.close_backing(id)
        {
            tracing::debug!(%errno, "cannot close a passthrough file");
        }
    }

    pub fn observe(&self, read: &ReadIn) {
        if read.handle == DIRECT_HANDLE {
            self.direct.lock().observe(read.size.into());
        }
    }

    fn suits_direct(&self, object: &Object) -> bool {
        let spare = self.snapshot.room_if_cold(object);
        spare.is_some_and(|spare| self.direct.lock().suit(object.size(), spare))
    }

    fn finish(&self, node: u64, wish: Wish, reply: Reply) {
        let mut files = self.files.lock();
        let is_direct = matches!(wish, Wish::Direct) && !files.contains_key(&node);
        let file = files.entry(node).or_insert_with(|| OpenFile {
            count: 0,
            backing: match wish {
                Wish::Passthrough(file) => self.register(file),
                Wish::Cached | Wish::Direct => None,
            },
        });
        file.count += 1;
        let backing = file.backing.as_ref().map(|&(id, _)| id);
        drop(files);
        let opens = &self.snapshot.metrics().opens;
        let (flags, counter) = match backing {
            Some(_) => (open::PASSTHROUGH, &opens.passthrough),
            None if is_direct => (open::DIRECT, &opens.direct),
            None => (open::KEEP_CACHE, &opens.cached),
        };
        counter.inc();
        let answer = OpenOut {
            handle: if is_direct { DIRECT_HANDLE } else { 0 },
            flags: flags | open::NO_FLUSH,
            backing_id: backing.map_or(0, |id| id.0),
        };
        if !reply.send(&answer) {
            self.release(node);
        }
    }

    fn register(&self, file: WholeFile) -> Option<(BackingId, WholeFile)> {
        match self.connection.open_backing(file.as_fd()) {
            Ok(id) => return Some((id, file)),
            Err(errno @ (Errno::PERM | Errno::LOOP | Errno::OPNOTSUPP)) => {
                if !self.is_refused.swap(true, Relaxed) {
                    tracing::warn!(%errno, "the kernel refuses passthrough, so warm reads are slower");
                }
            }
            Err(errno) => tracing::debug!(%errno, "cannot pass a file through"),
        }
        None
    }
}
