//! The bytes inside the TLS stream. Pure; numbers are little-endian.
//!
//! Each side first sends one byte, `VERSION`, and a hello. Then the caller sends a request, reads
//! the whole answer, and may send the next. All of these are packets:
//!
//! ```text
//! packet   kind u8, length u32, checksum [8] (zero but for a chunk), body [length]
//!
//! kind     body
//! 1 hello    contact (an unspecified IP stands for the one that the connection came from)
//! 2 request  share [16], ask u8 (0 home, 1 deputy, 2 copy, 3 probe),
//!            flags u8 (1 urgent, 2 keeps, 4 a failed referral follows), [contact], want...
//! 3 chunk    the bytes
//! 4 waiting, 6 lacks, 7 unknown, 8 busy: none
//! 5 refer    contact
//! 9 message  topic [16], length u32; pieces of that many bytes in all follow
//! 10 piece   the bytes
//!
//! contact  name text, zone text, family u8 (4 or 6), IP [4 or 16], port u16
//! text     length u8, UTF-8
//! want     entry u32, object [16], size u64, start u64, end u64
//! ```
//!
//! An answer takes the wants in order, and ends with the last, or at `busy`. A request with no
//! wants is a ping, and `lacks` answers it.
//!
//! A message is answered by a message, or by `unknown`. Release 0.2 would hang up on one, so the
//! caller first pings with the share `larder-exchange1`, which later releases answer with a message.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use larder_core::ObjectId;
use larder_core::chunk::Sum;

use crate::{Ask, Contact, Error, Frame, Request, Want};

pub const VERSION: u8 = 1;
pub const HEAD_LEN: usize = 13;
pub const MAX_TEXT: usize = u8::MAX as usize;
/// Room for a chunk, and for the longest request.
const MAX_BODY: usize = 96 << 10;

const HELLO: u8 = 1;
const REQUEST: u8 = 2;
const CHUNK: u8 = 3;
const WAITING: u8 = 4;
const REFER: u8 = 5;
const LACKS: u8 = 6;
const UNKNOWN: u8 = 7;
const BUSY: u8 = 8;
const MESSAGE: u8 = 9;
const PIECE: u8 = 10;

const URGENT: u8 = 1;
const KEEPS: u8 = 2;
const REFERRED: u8 = 4;

pub type Topic = [u8; 16];

#[derive(Clone, Debug)]
pub struct Packet {
    pub head: [u8; HEAD_LEN],
    pub body: Bytes,
}

pub fn body_len(head: &[u8; HEAD_LEN]) -> Result<usize, Error> {
    let [_, a, b, c, d, ..] = *head;
    Some(u32::from_le_bytes([a, b, c, d]) as usize)
        .filter(|len| *len <= MAX_BODY)
        .ok_or(Error::Protocol("a packet of more than 96 KiB"))
}

impl Packet {
    fn new(kind: u8, sum: Sum, body: Bytes) -> Self {
        let mut head = [kind; HEAD_LEN];
        head[1..5].copy_from_slice(&(body.len() as u32).to_le_bytes());
        head[5..].copy_from_slice(&sum);
        Self { head, body }
    }

    pub fn sum(&self) -> Sum {
        let [_, _, _, _, _, sum @ ..] = self.head;
        sum
    }

    /// Zero for what is not a chunk.
    pub fn chunk_len(&self) -> usize {
        match self.head[0] {
            CHUNK => self.body.len(),
            _ => 0,
        }
    }

    pub fn hello(contact: &Contact) -> Self {
        Self::new(HELLO, Sum::default(), encode_contact(contact).into())
    }

    pub fn request(request: &Request) -> Self {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let mut body = request.share.to_vec();
        body.put_u8(match request.ask {
            Ask::Home => 0,
            Ask::Deputy => 1,
            Ask::Copy => 2,
            Ask::Probe => 3,
        });
        body.put_u8(
            flag(request.is_urgent, URGENT)
                | flag(request.keeps, KEEPS)
                | flag(request.failed_referral.is_some(), REFERRED),
        );
        body.extend(request.failed_referral.iter().flat_map(encode_contact));
        for want in &request.wants {
            body.put_u32_le(want.entry);
            body.put_slice(&want.object.to_bytes());
            body.put_u64_le(want.size);
            body.put_u64_le(want.span.start);
            body.put_u64_le(want.span.end);
        }
        Self::new(REQUEST, Sum::default(), body.into())
    }

    pub fn frame(frame: Frame, sum: Sum) -> Self {
        let (kind, body) = match frame {
            Frame::Chunk(bytes) => (CHUNK, bytes),
            Frame::Waiting => (WAITING, Bytes::new()),
            Frame::Refer(contact) => (REFER, encode_contact(&contact).into()),
            Frame::Lacks => (LACKS, Bytes::new()),
            Frame::Unknown => (UNKNOWN, Bytes::new()),
            Frame::Busy => (BUSY, Bytes::new()),
        };
        Self::new(kind, sum, body)
    }

    pub fn message(topic: Topic, len: usize) -> Self {
        let len = u32::try_from(len).unwrap_or(u32::MAX).to_le_bytes();
        Self::new(MESSAGE, Sum::default(), [&topic[..], &len].concat().into())
    }

    pub fn piece(bytes: Bytes) -> Self {
        Self::new(PIECE, Sum::default(), bytes)
    }

    /// The topic, and the length of what follows.
    pub fn as_message(&self) -> Option<(Topic, usize)> {
        self.parse(MESSAGE, |body| {
            Some((body.take()?, u32::from_le_bytes(body.take()?) as usize))
        })
    }

    pub fn into_piece(self, most: usize) -> Result<Bytes, Error> {
        let fits = self.head[0] == PIECE && (1..=most).contains(&self.body.len());
        (fits.then_some(self.body)).ok_or(Error::Protocol("a malformed piece of a message"))
    }

    pub fn into_hello(self) -> Result<Contact, Error> {
        (self.parse(HELLO, Body::contact)).ok_or(Error::Protocol("a malformed hello"))
    }

    pub fn into_request(self) -> Result<Request, Error> {
        let request = self.parse(REQUEST, Body::request);
        let request = request.ok_or(Error::Protocol("a malformed request"))?;
        request.check()?;
        Ok(request)
    }

    pub fn into_frame(self) -> Result<Frame, Error> {
        match (self.head[0], self.body.len()) {
            (CHUNK, _) => Some(Frame::Chunk(self.body)),
            (WAITING, 0) => Some(Frame::Waiting),
            (LACKS, 0) => Some(Frame::Lacks),
            (UNKNOWN, 0) => Some(Frame::Unknown),
            (BUSY, 0) => Some(Frame::Busy),
            _ => self.parse(REFER, Body::contact).map(Frame::Refer),
        }
        .ok_or(Error::Protocol("a malformed frame"))
    }

    fn parse<'a, T>(&'a self, kind: u8, parse: fn(&mut Body<'a>) -> Option<T>) -> Option<T> {
        let mut body = Body(&self.body);
        parse(&mut body).filter(|_| self.head[0] == kind && body.0.is_empty())
    }
}

fn encode_contact(contact: &Contact) -> Vec<u8> {
    let mut body = Vec::new();
    for text in [&contact.name, &contact.zone] {
        let text = &text[..text.floor_char_boundary(MAX_TEXT)];
        body.put_u8(text.len() as u8);
        body.put_slice(text.as_bytes());
    }
    match contact.address.ip() {
        IpAddr::V4(ip) => body.extend([4].into_iter().chain(ip.octets())),
        IpAddr::V6(ip) => body.extend([6].into_iter().chain(ip.octets())),
    }
    body.put_u16_le(contact.address.port());
    body
}

/// What is left to parse.
struct Body<'a>(&'a [u8]);

impl Body<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> Option<Arc<str>> {
        let [len] = self.take()?;
        let text = self.0.split_off(..usize::from(len))?;
        str::from_utf8(text).ok().map(Arc::from)
    }

    fn contact(&mut self) -> Option<Contact> {
        let (name, zone) = (self.text()?, self.text()?);
        let ip = match self.take()? {
            [4] => IpAddr::from(self.take::<4>()?),
            [6] => IpAddr::from(self.take::<16>()?),
            _ => return None,
        };
        Some(Contact {
            name,
            zone,
            address: SocketAddr::new(ip, u16::from_le_bytes(self.take()?)),
        })
    }

    fn request(&mut self) -> Option<Request> {
        let share = self.take()?;
        let [ask, flags] = self.take()?;
        let ask = *[Ask::Home, Ask::Deputy, Ask::Copy, Ask::Probe].get(usize::from(ask))?;
        let failed_referral = match flags & !(URGENT | KEEPS) {
            0 => None,
            REFERRED => Some(self.contact()?),
            _ => return None,
        };
        let mut wants = Vec::new();
        while !self.0.is_empty() {
            wants.push(Want {
                entry: u32::from_le_bytes(self.take()?),
                object: ObjectId::from_bytes(self.take()?),
                size: self.u64()?,
                span: self.u64()?..self.u64()?,
            });
        }
        Some(Request {
            share,
            ask,
            is_urgent: flags & URGENT != 0,
            keeps: flags & KEEPS != 0,
            failed_referral,
            wants,
        })
    }
}
