//! What members say to each other: a version byte, the length of a JSON value, the value, and raw
//! bytes of a file. Fields are only added.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use larder_core::live::roster::{MemberId, Roster};
use larder_core::live::{
    Account, Answer, Blob, BlobId, Busy, Done, Grant, Holdings, Op, Query, Refusal, Stamp, Step,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Token;

const VERSION: u8 = 1;
/// The most bytes of a file that one message holds. A whole number of chunks.
pub const PIECE: u64 = 4 << 20;

/// One joining of one member. The coordinator hears only the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    pub member: MemberId,
    pub nonce: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Join(Box<Join>),
    Query(Pass, Query),
    Op {
        pass: Pass,
        token: Token,
        op: Op,
        is_awaited: bool,
    },
    /// Answered when the view differs from `seen`, or after a while.
    Poll {
        pass: Pass,
        seen: u64,
        revision: u64,
    },
    Report(Pass, Vec<Done>),
    Read(Blob, Range<u64>),
    /// For a buddy: the next bytes of a blob, which follow. With `is_last` it syncs them.
    Piece {
        blob: BlobId,
        offset: u64,
        is_last: bool,
    },
    Mirror(Box<Mirror>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub pass: Pass,
    /// Its locks end with the boot that they are of.
    pub boot: String,
    pub roster: Roster,
    pub account: Account,
    pub finished: Vec<Done>,
}

/// How a member's steps have changed, for its buddy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mirror {
    pub owner: MemberId,
    /// Rises with each, so that one that arrives late undoes nothing.
    pub number: u64,
    /// `steps` are all that there are.
    pub is_whole: bool,
    /// No more will come.
    pub is_last: bool,
    pub steps: Vec<Step>,
    pub finished: Vec<Stamp>,
    pub busy: Busy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Response {
    Joined {
        view: View,
        steps: Vec<Step>,
        last: Option<(Token, Answer)>,
    },
    Answer(Result<Answer, Refusal>),
    Applied {
        answer: Answer,
        steps: Vec<Step>,
        view: View,
    },
    Polled {
        view: View,
        digest: u64,
        grants: Vec<Grant>,
        roster: Option<Roster>,
    },
    Done,
    /// The caller's roster is old.
    Outdated(Roster),
    /// Join, or join again. It says what the coordinator waits for.
    NotJoined(String),
    /// A buddy that is leaving, or that has no such steps as `Mirror` builds on.
    Declined {
        is_leaving: bool,
    },
    Failed(String),
}

/// What a member must know of the books, to tell a later coordinator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub clock: Stamp,
    pub holdings: Holdings,
    pub busy: Busy,
}

pub fn encode(value: &impl Serialize, bytes: &[u8]) -> Bytes {
    let json = serde_json::to_vec(value).unwrap_or_default();
    let mut out = Vec::with_capacity(5 + json.len() + bytes.len());
    out.put_u8(VERSION);
    out.put_u32_le(json.len() as u32);
    out.put_slice(&json);
    out.put_slice(bytes);
    out.into()
}

pub fn decode<T: DeserializeOwned>(message: &Bytes) -> Result<(T, Bytes), String> {
    let unknown =
        || "a node sent what this one cannot read. Run one release of Larder on all.".to_owned();
    let Some((&[VERSION, a, b, c, d], rest)) = message.split_first_chunk() else {
        return Err(unknown());
    };
    let len = u32::from_le_bytes([a, b, c, d]) as usize;
    let value = rest
        .get(..len)
        .and_then(|json| serde_json::from_slice(json).ok());
    Ok((value.ok_or_else(unknown)?, message.slice(5 + len..)))
}
