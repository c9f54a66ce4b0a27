//! What nodes say to each other, and the order that an answer comes in.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use larder_core::ObjectId;
use larder_core::chunk::{self, BLOCK, CHUNK, Sum};

use crate::Error;

/// The most wants in one request.
pub const MAX_WANTS: usize = 2048;
/// The most bytes that one request asks for.
pub const MAX_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contact {
    pub name: Arc<str>,
    pub zone: Arc<str>,
    /// Where it listens.
    pub address: SocketAddr,
}

/// How far the peer is to go for bytes that it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    /// You may fetch them, or refer me.
    Home,
    /// Those above you failed me: fetch them. After a failed referral, refer me nowhere.
    Deputy,
    /// Only if you have them, or they are on their way.
    Copy,
    /// As `Copy`, but not if they are on their way from a peer.
    Probe,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Want {
    /// The file's number in the snapshot.
    pub entry: u32,
    pub object: ObjectId,
    /// Of the whole object.
    pub size: u64,
    /// Whole chunks: at least one, and at most a block.
    pub span: Range<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Names the snapshot and its scope.
    pub share: [u8; 16],
    pub ask: Ask,
    /// A reader waits for it.
    pub is_urgent: bool,
    /// The caller will keep the bytes, and so can serve others.
    pub keeps: bool,
    /// The caller was sent there, and came back empty-handed.
    pub failed_referral: Option<Contact>,
    /// Within `MAX_WANTS` and `MAX_BYTES`. None is a ping.
    pub wants: Vec<Want>,
}

impl Request {
    pub fn ping() -> Self {
        Self {
            share: [0; 16],
            ask: Ask::Probe,
            is_urgent: false,
            keeps: false,
            failed_referral: None,
            wants: Vec::new(),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let mut bytes = 0;
        for Want { size, span, .. } in &self.wants {
            let is_whole = span.start % CHUNK == 0 && (span.end % CHUNK == 0 || span.end == *size);
            if span.is_empty() || !is_whole || span.end > *size || *size > i64::MAX as u64 {
                return Err(Error::Protocol("a span that is not whole chunks of a file"));
            }
            if span.end - span.start > BLOCK {
                return Err(Error::Protocol("a span of more than 4 MiB"));
            }
            bytes += span.end - span.start;
        }
        if self.wants.len() > MAX_WANTS || bytes > MAX_BYTES {
            return Err(Error::Protocol("a request for over 2048 spans or 8 MiB"));
        }
        Ok(())
    }
}

/// `Refer`, `Lacks` and `Unknown` end the current want, also after some of its chunks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The next chunk of the current want. The caller gets it only if its checksum holds.
    Chunk(Bytes),
    /// The peer is well, and waits for the bytes itself.
    Waiting,
    Refer(Contact),
    Lacks,
    /// The share is not open there.
    Unknown,
    /// Ends the answer.
    Busy,
}

/// How far an answer has come. Both sides keep one, so no frame says what it is part of.
pub(crate) struct Progress {
    /// With the spans cut to what is still to come.
    wants: Vec<Want>,
    current: usize,
    is_over: bool,
}

/// A chunk's place: its object and its number.
pub(crate) struct Place(pub ObjectId, pub u64);

impl Place {
    pub fn sum(&self, bytes: &[u8]) -> Sum {
        chunk::checksum(self.0, self.1, bytes)
    }
}

impl Progress {
    /// `request` has passed its check.
    pub fn of(request: &Request) -> Self {
        Self {
            wants: request.wants.clone(),
            current: 0,
            is_over: false,
        }
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn is_ping(&self) -> bool {
        self.wants.is_empty()
    }

    pub fn bytes_left(&self) -> u64 {
        let left = self.wants.iter().skip(self.current);
        left.map(|want| want.span.end - want.span.start).sum()
    }

    /// Steps over `frame`, and gives its place if it is a chunk.
    pub fn pass(&mut self, frame: &Frame) -> Result<Option<Place>, Error> {
        if self.is_over {
            return Err(Error::Protocol("a frame after the end of an answer"));
        }
        match frame {
            Frame::Chunk(bytes) => return self.pass_chunk(bytes.len() as u64).map(Some),
            Frame::Waiting => {}
            Frame::Refer(_) | Frame::Lacks | Frame::Unknown => self.end_want(),
            Frame::Busy => self.is_over = true,
        }
        Ok(None)
    }

    fn pass_chunk(&mut self, len: u64) -> Result<Place, Error> {
        let Want { object, span, .. } = (self.wants.get_mut(self.current))
            .filter(|want| len == CHUNK.min(want.span.end - want.span.start))
            .ok_or(Error::Protocol("a chunk of another length than was asked"))?;
        let place = Place(*object, span.start / CHUNK);
        span.start += len;
        if span.is_empty() {
            self.end_want();
        }
        Ok(place)
    }

    fn end_want(&mut self) {
        self.current += 1;
        self.is_over = self.current >= self.wants.len();
    }
}
