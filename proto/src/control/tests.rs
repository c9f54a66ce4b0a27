use super::*;

// python/tests/test_control.py pins the same bytes.
const REQUEST: &[u8] = b"\x01\x01\x02\x02\x01\0\0\0\x07\0\0\0\0\0\0\0\
    \x05\0\0\0\0\0\0\0\x00\x01\0\0\0\0\0\0\x03\0a/\xff";
const ANSWER: &[u8] = b"\x01\x03\x09\0\x02\0\0\0\x07\0\0\0\0\0\0\0\
    \x00\x01\0\0\0\0\0\0\x05\0\0\0\0\0\0\0no";

fn prefetch(tier: Tier, then: Then, items: Vec<Item<'_>>) -> Request<'_> {
    Request::Prefetch {
        ticket: Some(Ticket(7)),
        tier,
        then,
        items,
    }
}

#[test]
fn version_1_has_these_bytes() {
    assert_eq!(COMMAND, 0xDFF8_4CA0);
    let item = Item {
        path: b"a/\xff",
        offset: 5,
        length: 256,
    };
    let request = prefetch(Tier::Disk, Then::Detach, vec![item]);
    assert_eq!(&request.encode().unwrap()[..REQUEST.len()], REQUEST);
    assert_eq!(Request::decode(REQUEST), Ok(request));

    let answer = Answer {
        status: Status::NO_SUCH_PATH,
        item: 9,
        ticket: Some(Ticket(7)),
        total_bytes: 256,
        done_bytes: 5,
        message: "no".into(),
    };
    assert_eq!(answer.encode(), ANSWER);
    assert_eq!(Answer::decode(ANSWER), Some(answer));
}

#[test]
fn each_request_has_its_numbers_and_is_read_back() {
    let items = vec![Item::whole(b""), Item::whole(b"b")];
    for (request, head) in [
        (prefetch(Tier::Local, Then::Watch, vec![]), [1, 1, 0, 0]),
        (prefetch(Tier::Regional, Then::More, vec![]), [1, 1, 1, 1]),
        (prefetch(Tier::Memory, Then::Detach, vec![]), [1, 1, 3, 2]),
        (Request::Progress(Ticket(1)), [1, 2, 0, 0]),
        (Request::Cancel(Ticket(2)), [1, 3, 0, 0]),
        (Request::Announce { stream: 3, items }, [1, 4, 0, 0]),
    ] {
        let bytes = request.encode().unwrap();
        assert_eq!(bytes[..4], head);
        assert_eq!(Request::decode(&bytes), Ok(request));
    }
}

#[test]
fn what_cannot_be_understood_is_told_why() {
    for (at, byte, status, words) in [
        (0, 2, Status::UNKNOWN_VERSION, "version 2"),
        (1, 6, Status::UNKNOWN_OPERATION, "operation 6"),
        (2, 4, Status::MALFORMED, "malformed"),
        (3, 4, Status::MALFORMED, "malformed"),
        (5, 255, Status::MALFORMED, "malformed"),
        (33, 255, Status::MALFORMED, "malformed"),
    ] {
        let mut bytes = REQUEST.to_vec();
        bytes[at] = byte;
        let answer = Request::decode(&bytes).unwrap_err();
        assert_eq!(answer.status, status, "byte {at}");
        assert!(answer.message.contains(words), "{}", answer.message);
    }
    for len in 0..REQUEST.len() {
        let answer = Request::decode(&REQUEST[..len]).unwrap_err();
        assert_eq!(answer.status, Status::MALFORMED);
    }
}

#[test]
fn a_request_holds_exactly_the_items_that_fit() {
    let items = vec![Item::whole(&[b'x'; 1003]); 20];
    assert_eq!(Item::fitting(&items), 8);
    let encode = |count| prefetch(Tier::Local, Then::More, items[..count].to_vec()).encode();
    assert_eq!(encode(8).unwrap().last(), Some(&b'x'));
    assert_eq!(encode(9), None);
}

#[test]
fn a_long_message_is_cut_between_characters() {
    let bytes = Answer::refusal(Status::FAILED, "€".repeat(SIZE)).encode();
    assert!(bytes.len() <= SIZE);
    assert_eq!(Answer::decode(&bytes).unwrap().message, "€".repeat(2717));
}
