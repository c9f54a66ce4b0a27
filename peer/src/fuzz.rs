//! What `fuzz/` feeds with any bytes. It says whether they were sound, and panics on a bug.

use bytes::Bytes;

use crate::message::Progress;
use crate::wire::{self, Packet};

/// Takes the bytes as the packets of a connection. Whatever parses must encode to the same body,
/// and each frame is taken as a part of the answer to the last request.
pub fn messages(mut bytes: &[u8]) -> bool {
    let (mut progress, mut is_sound) = (None, true);
    while let Some((&head, rest)) = bytes.split_first_chunk()
        && let Ok(len) = wire::body_len(&head)
        && let Some((body, rest)) = rest.split_at_checked(len)
    {
        let packet = Packet {
            head,
            body: Bytes::copy_from_slice(body),
        };
        let again = if let Ok(contact) = packet.clone().into_hello() {
            Packet::hello(&contact)
        } else if let Ok(request) = packet.clone().into_request() {
            progress = Some(Progress::of(&request));
            Packet::request(&request)
        } else if let Ok(frame) = packet.clone().into_frame() {
            is_sound &= progress.as_mut().is_some_and(|it| it.pass(&frame).is_ok());
            Packet::frame(frame, packet.sum())
        } else {
            return false;
        };
        assert_eq!((again.head[0], again.body), (head[0], packet.body));
        bytes = rest;
    }
    is_sound && bytes.is_empty() && progress.is_some_and(|it| it.is_over() && it.bytes_left() == 0)
}
