//! The bytes on the wire, and what is made of any others.

use larder_core::chunk::BLOCK;
use proptest::prelude::*;

use super::*;
use crate::message::Progress;
use crate::wire::{self, Packet};

fn contact(address: &str) -> Contact {
    Contact {
        name: "n".into(),
        zone: "zz".into(),
        address: address.parse().unwrap(),
    }
}

fn full_request() -> Request {
    Request {
        share: [0xaa; 16],
        ask: Ask::Copy,
        is_urgent: true,
        keeps: false,
        failed_referral: Some(contact("10.0.0.1:258")),
        wants: vec![Want {
            span: CHUNK..CHUNK + 5,
            ..want(9, CHUNK + 5)
        }],
    }
}

#[test]
fn version_1_is_these_bytes() {
    let frame = |frame| Packet::frame(frame, [0; 8]);
    let pinned = [
        (
            Packet::hello(&contact("10.0.0.1:258")),
            "01 0c000000 0000000000000000 016e 027a7a 04 0a000001 0201",
        ),
        (
            Packet::request(&full_request()),
            "02 4a000000 0000000000000000 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 02 05
             016e 027a7a 04 0a000001 0201 09000000 09090909090909090909090909090909
             0500010000000000 0000010000000000 0500010000000000",
        ),
        (
            Packet::frame(Frame::Chunk("hi".into()), *b"checksum"),
            "03 02000000 636865636b73756d 6869",
        ),
        (frame(Frame::Waiting), "04 00000000 0000000000000000"),
        (
            frame(Frame::Refer(contact("[::1]:258"))),
            "05 18000000 0000000000000000 016e 027a7a 06 00000000000000000000000000000001 0201",
        ),
        (frame(Frame::Lacks), "06 00000000 0000000000000000"),
        (frame(Frame::Unknown), "07 00000000 0000000000000000"),
        (frame(Frame::Busy), "08 00000000 0000000000000000"),
    ];
    assert_eq!(wire::VERSION, 1);
    for (packet, expected) in pinned {
        let bytes = packet.head.iter().chain(&packet.body);
        let hex: String = bytes.map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, expected.split_whitespace().collect::<String>());
    }
    for (ask, byte) in [(Ask::Home, 0), (Ask::Deputy, 1), (Ask::Probe, 3)] {
        let request = Request {
            ask,
            keeps: true,
            ..Request::ping()
        };
        assert_eq!(Packet::request(&request).body[16..], [byte, 2]);
    }
}

#[test]
fn a_request_beyond_the_bounds_is_refused() {
    let part = |size, span| {
        vec![Want {
            span,
            ..want(1, size)
        }]
    };
    for wants in [
        part(0, 0..0),
        part(CHUNK, 1..CHUNK),
        part(CHUNK, 0..5),
        part(5, 0..CHUNK),
        part(u64::MAX, u64::MAX - CHUNK + 1..u64::MAX),
        vec![want(1, BLOCK + 1)],
        vec![want(1, BLOCK), want(2, BLOCK), want(3, 1)],
        vec![want(1, 1); MAX_WANTS + 1],
    ] {
        assert!(Packet::request(&request(wants)).into_request().is_err());
    }
    assert!(wire::body_len(&[0xff; wire::HEAD_LEN]).is_err());
}

#[test]
fn the_longest_request_fits_a_packet_and_long_text_is_cut_between_characters() {
    let text: Arc<str> = "é".repeat(200).into();
    let longest = Packet::request(&Request {
        failed_referral: Some(Contact {
            name: text.clone(),
            zone: text,
            ..contact("[::1]:1")
        }),
        ..request(vec![want(1, 1); MAX_WANTS])
    });
    assert_eq!(wire::body_len(&longest.head).unwrap(), longest.body.len());
    assert_eq!(
        longest
            .into_request()
            .unwrap()
            .failed_referral
            .unwrap()
            .zone
            .len(),
        254
    );
}

/// Whatever decodes must encode to the same body, so no byte is passed over.
fn decode(packet: &Packet) {
    if let Ok(contact) = packet.clone().into_hello() {
        assert_eq!(Packet::hello(&contact).body, packet.body);
    }
    if let Ok(request) = packet.clone().into_request() {
        assert_eq!(Packet::request(&request).body, packet.body);
        assert!(Progress::of(&request).bytes_left() <= MAX_BYTES);
    }
    if let Ok(frame) = packet.clone().into_frame() {
        assert_eq!(Packet::frame(frame, [0; 8]).body, packet.body);
    }
}

proptest! {
    #[test]
    fn any_bytes_decode_or_are_refused(kind in 0..10u8, body: Vec<u8>) {
        decode(&Packet { head: [kind; wire::HEAD_LEN], body: body.into() });
    }

    #[test]
    fn a_damaged_packet_decodes_or_is_refused(at: usize, byte: u8, len in 0..160usize) {
        let refer = Packet::frame(Frame::Refer(contact("[::1]:1")), [0; 8]);
        for packet in [Packet::request(&full_request()), Packet::hello(&contact("10.0.0.1:1")), refer] {
            let mut body = packet.body.to_vec();
            body[at % packet.body.len()] = byte;
            body.truncate(len);
            decode(&Packet { body: body.into(), ..packet });
        }
    }

    #[test]
    fn no_order_of_frames_gives_more_than_was_asked(picks in prop::collection::vec(0..6usize, 0..12)) {
        let chunk = |len| Frame::Chunk(vec![0; len].into());
        let frames = [chunk(CHUNK as usize), chunk(5), chunk(0), Frame::Waiting, Frame::Lacks, Frame::Busy];
        let (mut progress, mut given) = (Progress::of(&request([want(1, CHUNK + 5), want(2, 5)])), 0);
        for pick in picks {
            if let (Ok(Some(_)), Frame::Chunk(bytes)) = (progress.pass(&frames[pick]), &frames[pick]) {
                given += bytes.len() as u64;
            }
            prop_assert!(given + progress.bytes_left() <= CHUNK + 10);
        }
    }
}
