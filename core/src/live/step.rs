//! What a change to a live folder asks of the bucket. Journals hold these, so fields are only added.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::roster::MemberId;

/// Microseconds since 1970 by the coordinator's clock, which never gives one twice or goes back.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Stamp(pub u64);

impl Stamp {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    pub fn nanoseconds(self) -> i64 {
        i64::try_from(self.0.saturating_mul(1000)).unwrap_or(i64::MAX)
    }
}

/// A file on a member's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlobId(pub u64);

/// A file while it is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DraftId(pub u64);

/// One version of a file's bytes. It outlasts renames, but not always a change of coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentId(pub u64);

/// The first `size` bytes of a file on a member's disk. They never change, though the file may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub id: BlobId,
    pub size: u64,
    /// The checksum of what follows the last whole chunk.
    pub tail: u64,
}

/// One version of an object in the bucket.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    pub path: String,
    pub version: String,
}

/// Where a file's bytes can be read. With neither place, the file is empty or a symlink.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub id: ContentId,
    pub size: u64,
    pub staged: Option<(MemberId, Blob)>,
    pub object: Option<Object>,
}

/// When a file was opened for writing, and when it was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub opened: Stamp,
    pub closed: Stamp,
}

/// What is kept beside an object's bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// The permission bits.
    pub mode: u32,
    /// Nanoseconds since 1970.
    pub mtime: i64,
    /// A symlink's target.
    pub link: Option<String>,
    /// `None` for what Larder did not write.
    pub span: Option<Span>,
}

impl Meta {
    pub fn plain(mode: u32, mtime: i64) -> Self {
        Self {
            mode: mode & 0o7777,
            mtime,
            link: None,
            span: None,
        }
    }

    /// Another tool's object is taken as written in the moment of its mtime.
    pub(super) fn age(&self) -> Span {
        let at = Stamp(u64::try_from(self.mtime / 1000).unwrap_or(0));
        self.span.unwrap_or(Span {
            opened: at,
            closed: at,
        })
    }
}

/// How an upload stands in the order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pace {
    /// It waits for all that was closed before its file was opened.
    Firm,
    /// A file was opened again, only added to, and closed. These do not wait for each other.
    Append,
    /// A look at a log that is still open. It waits for nothing, and nothing for it.
    Lazy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// With no blob, the object is the target of `meta.link`.
    Put {
        content: ContentId,
        blob: Option<Blob>,
        meta: Meta,
        pace: Pace,
    },
    /// `from` may be the step's own path, to change `meta` alone.
    Copy {
        content: ContentId,
        from: String,
        meta: Meta,
    },
    Delete {
        /// When the file was written.
        closed: Stamp,
        /// It is the second half of a rename, so no more of its kind are to come.
        is_moved: bool,
    },
    /// The marker of a folder, if that is still empty when its turn comes.
    Mark { meta: Meta },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub stamp: Stamp,
    /// Rises when the step is changed before its grant.
    pub revision: u32,
    /// It waits for the steps that are stamped before this.
    pub since: Stamp,
    /// A folder's marker ends in a slash.
    pub path: String,
    pub action: Action,
}

impl Step {
    pub(super) fn new(stamp: Stamp, path: String, action: Action) -> Self {
        Self {
            stamp,
            revision: 0,
            since: stamp,
            path,
            action,
        }
    }

    pub fn blob(&self) -> Option<Blob> {
        match self.action {
            Action::Put { blob, .. } => blob,
            _ => None,
        }
    }

    pub fn pace(&self) -> Pace {
        match self.action {
            Action::Put { pace, .. } => pace,
            Action::Mark { .. } => Pace::Lazy,
            Action::Copy { .. } | Action::Delete { .. } => Pace::Firm,
        }
    }

    /// The objects that it changes or reads.
    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        let from = match &self.action {
            Action::Copy { from, .. } => Some(from.as_str()),
            _ => None,
        };
        from.into_iter().chain([self.path.as_str()])
    }

    /// About how many bytes it takes in a message.
    pub(super) fn weight(&self) -> usize {
        let link = match &self.action {
            Action::Put { meta, .. } => meta.link.as_ref().map_or(0, String::len),
            _ => 0,
        };
        300 + link + self.keys().map(str::len).sum::<usize>()
    }
}

/// The right to carry out a step now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub stamp: Stamp,
    pub revision: u32,
    /// It is not needed after all.
    pub is_void: bool,
}

/// A step that has been carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {
    pub stamp: Stamp,
    /// Of the object that it made.
    pub version: Option<String>,
}
