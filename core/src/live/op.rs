//! What a member asks of the coordinator, and what it is answered.

use serde::{Deserialize, Serialize};

use super::locks::Lock;
use super::roster::MemberId;
use super::step::{Blob, Content, ContentId, DraftId, Meta, Object, Pace, Stamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    Stat(String),
    /// The names that follow `after`.
    List {
        path: String,
        after: Option<String>,
    },
    /// The file that has this content, or else the one at `path`.
    Locate {
        content: ContentId,
        path: String,
    },
    Conflict(Lock),
    /// Hurries the steps up to a stamp, by default now, and counts those under `path`.
    Flush {
        path: String,
        until: Option<Stamp>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// An empty file, claimed for `draft`.
    Create {
        path: String,
        mode: u32,
        draft: DraftId,
    },
    /// Becomes a file's one writer.
    Claim {
        path: String,
        draft: DraftId,
    },
    /// Makes what a draft holds the file's content.
    Publish {
        draft: DraftId,
        blob: Blob,
        mode: u32,
        mtime: i64,
        pace: Pace,
    },
    /// Ends a claim. A file that was never published goes with it.
    Release(DraftId),
    Mkdir {
        path: String,
        mode: u32,
    },
    Symlink {
        path: String,
        target: String,
    },
    Unlink(String),
    Rmdir(String),
    Rename {
        from: String,
        to: String,
        may_replace: bool,
    },
    Change {
        path: String,
        mode: Option<u32>,
        mtime: Option<i64>,
    },
    Lock(Lock),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Folder,
    Symlink,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub meta: Meta,
    /// `None` for a folder.
    pub content: Option<Content>,
    /// Who is writing it. Others see what was last published.
    pub claim: Option<(MemberId, DraftId)>,
}

impl Stat {
    pub fn kind(&self) -> Kind {
        match (&self.content, &self.meta.link) {
            (None, _) => Kind::Folder,
            (_, Some(_)) => Kind::Symlink,
            _ => Kind::File,
        }
    }

    pub fn size(&self) -> u64 {
        self.content.as_ref().map_or(0, |content| content.size)
    }

    /// Whether both are files with the very same bytes, even across a change of coordinator.
    pub fn has_same_content(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (&self.content, &other.content) else {
            return false;
        };
        let is_same_write = self.meta.span.is_some() && self.meta.span == other.meta.span;
        ours.size == theirs.size && (ours.id == theirs.id || is_same_write)
    }
}

/// One name of a listing. An object's kind is unknown until somebody has asked about it.
pub type Named = (String, Option<Kind>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Stat(Stat),
    Names { names: Vec<Named>, has_more: bool },
    Conflict(Option<Lock>),
    Pending { until: Stamp, steps: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NotFound,
    Exists,
    NotFolder,
    IsFolder,
    NotEmpty,
    Invalid,
    TooLong,
    /// Another draft writes the file.
    Claimed,
    /// The draft's file is gone, or was never its own.
    Unclaimed,
    Locked,
    TooManyLocks,
    TooManyDrafts,
    /// The folder holds as many files as it can.
    Full,
    /// A folder too large to rename at once.
    TooLarge,
    /// Too many steps are pending. Ask again.
    Backlog,
    /// The metadata of these objects must be fetched first.
    Undescribed(Vec<Object>),
}

/// A file's one writer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    pub draft: DraftId,
    pub path: String,
    pub since: Stamp,
}

/// What a member has open. It keeps a copy, for the next coordinator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holdings {
    pub claims: Vec<Claim>,
    pub locks: Vec<Lock>,
}
