//! Some Go clients send their socket's path as HTTP/2's `:authority`. That is no host name, so the
//! `h2` crate resets the call before any layer of ours could see it. This rewrites it on the way in.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::UnixStream;

const PREFACE_LENGTH: usize = 24;
/// What HTTP/2 allows until a server asks for more, which ours does not.
const MAX_PAYLOAD: usize = 16 * 1024;

const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// In HPACK's static table.
const AUTHORITY_INDEX: usize = 1;
/// The HPACK string "x". Being no longer than what it replaces, it never makes the server evict an
/// entry of the dynamic table that the client still refers to.
const REPLACEMENT: [u8; 2] = [1, b'x'];

/// The same connection, but every request's authority is valid.
pub fn mend(client: UnixStream) -> DuplexStream {
    let (outer, inner) = tokio::io::duplex(MAX_PAYLOAD);
    tokio::spawn(async move {
        let (from_client, mut to_client) = client.into_split();
        let (mut from_server, to_server) = tokio::io::split(inner);
        // Whichever side ends, and why, the other sees its connection close.
        tokio::select! {
            _ = forward(BufReader::new(from_client), to_server) => {}
            _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
        }
    });
    outer
}

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

impl Frame {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let length_and_kind = from.read_u32().await?;
        let length = (length_and_kind >> 8) as usize;
        if length > MAX_PAYLOAD {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut frame = Self {
            kind: length_and_kind as u8,
            flags: from.read_u8().await?,
            stream: from.read_u32().await?,
            payload: vec![0; length],
        };
        from.read_exact(&mut frame.payload).await?;
        Ok(frame)
    }

    async fn write(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        to.write_u32((self.payload.len() as u32) << 8 | u32::from(self.kind))
            .await?;
        to.write_u8(self.flags).await?;
        to.write_u32(self.stream).await?;
        to.write_all(&self.payload).await
    }

    /// A HEADERS frame's payload without its padding and priority.
    fn header_fragment(&self) -> Option<&[u8]> {
        let mut rest = self.payload.as_slice();
        if self.flags & PADDED != 0 {
            let padding = usize::from(*rest.split_off_first()?);
            rest = rest.get(..rest.len().checked_sub(padding)?)?;
        }
        rest.get(if self.flags & PRIORITY != 0 { 5 } else { 0 }..)
    }
}

async fn forward(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut preface = [0; PREFACE_LENGTH];
    from.read_exact(&mut preface).await?;
    to.write_all(&preface).await?;
    loop {
        let mut frame = Frame::read(&mut from).await?;
        if frame.kind == HEADERS {
            let block = header_block(&frame, &mut from).await?;
            frame.payload = rewrite(&block).ok_or(io::ErrorKind::InvalidData)?;
            frame.flags = frame.flags & END_STREAM | END_HEADERS;
        }
        frame.write(&mut to).await?;
    }
}

/// The headers that `first` begins. They must fit one frame, as the server wants no more than that.
async fn header_block(first: &Frame, from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let fragment = first.header_fragment().ok_or(io::ErrorKind::InvalidData)?;
    let mut block = fragment.to_vec();
    let mut flags = first.flags;
    while flags & END_HEADERS == 0 {
        let next = Frame::read(from).await?;
        block.extend(next.payload);
        flags = next.flags;
        if next.kind != CONTINUATION || next.stream != first.stream || block.len() > MAX_PAYLOAD {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
    Ok(block)
}

/// Replaces each literal authority in an HPACK block (RFC 7541, section 6). `None` if it is malformed.
fn rewrite(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut mended = Vec::with_capacity(rest.len());
    while let Some(first) = rest.first() {
        let field = rest;
        let (prefix_bits, is_literal) = match first {
            0x80.. => (7, false), // an entry of a table
            0x40.. => (6, true),  // a literal that enters the dynamic table
            0x20.. => (5, false), // a new size for that table
            _ => (4, true),
        };
        let index = integer(&mut rest, prefix_bits)?;
        let is_authority = match index {
            0 if is_literal => string(&mut rest)? == b":authority",
            index => index == AUTHORITY_INDEX,
        };
        let before_value = field.len() - rest.len();
        if is_literal && !string(&mut rest)?.is_empty() && is_authority {
            mended.extend(&field[..before_value]);
            mended.extend(REPLACEMENT);
        } else {
            mended.extend(&field[..field.len() - rest.len()]);
        }
    }
    Some(mended)
}

fn integer(rest: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let full = (1 << prefix_bits) - 1;
    let mut value = usize::from(*rest.split_off_first()?) & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = usize::from(*rest.split_off_first()?);
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// A string's bytes as sent, Huffman-coded or not.
fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = integer(rest, 7)?;
    rest.split_off(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authority_is_rewritten() {
        let long = [b"\x41\x7f\x49".as_slice(), &[b'/'; 200], b"\x83"].concat();
        let cases: [(&[u8], &[u8]); 8] = [
            (b"\x83\x41\x04/a/b\x86", b"\x83\x41\x01x\x86"),
            (b"\x41\x83\x60\x6c\x47", b"\x41\x01x"),
            (b"\x01\x02/a\x11\x02/b", b"\x01\x01x\x11\x01x"),
            (b"\x40\x0a:authority\x02/a", b"\x40\x0a:authority\x01x"),
            (&long, b"\x41\x01x\x83"),
            (b"\x41\x00", b"\x41\x00"),
            (b"\x21\x3f\xe1\x1f\x81\xbe", b"\x21\x3f\xe1\x1f\x81\xbe"),
            (b"\x44\x02/a\x00\x01k\x01v", b"\x44\x02/a\x00\x01k\x01v"),
        ];
        for (block, expected) in cases {
            assert_eq!(rewrite(block).as_deref(), Some(expected), "{block:x?}");
        }
    }

    #[test]
    fn a_malformed_block_is_refused() {
        let cases: [&[u8]; 4] = [b"\x41", b"\x41\x05/a", b"\x00\x03a", &[0xff; 12]];
        for block in cases {
            assert_eq!(rewrite(block), None, "{block:x?}");
        }
    }

    #[tokio::test]
    async fn padded_and_continued_headers_become_one_frame() {
        let preface = [b'P'; PREFACE_LENGTH].as_slice();
        let headers = b"\0\0\x0b\x01\x29\0\0\0\x01\x02PRIOR\x41\x04/\0\0";
        let continuation = b"\0\0\x03\x09\x04\0\0\0\x01a/b";
        let data = b"\0\0\x03\x00\x00\0\0\0\x03\x41\x01/";
        let sent = [preface, headers, continuation, data].concat();
        let mut received = Vec::new();
        let end = forward(sent.as_slice(), &mut received).await.unwrap_err();
        assert_eq!(end.kind(), io::ErrorKind::UnexpectedEof);
        let mended = b"\0\0\x03\x01\x05\0\0\0\x01\x41\x01x";
        assert_eq!(received, [preface, mended, data].concat());
    }
}
