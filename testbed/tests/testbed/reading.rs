//! What the light server promises about reads, counts and faults.

use std::io::ErrorKind;
use std::time::Duration;

use larder_testbed::s3::{Body, Counts, Fault, Gate};
use larder_testbed::{S3Server, content, wait_until};

use crate::get;

#[test]
fn ranges_and_conditions_are_honoured_and_counted() {
    let server = S3Server::start("b");
    server.put("a/../k +", "0123456789");
    let tag = server.etag("a/../k +").unwrap();
    let read = |headers: &[(&str, &str)]| {
        let (reply, body) = get(&server, "/b/a/../k%20%2B", headers).unwrap();
        (reply.status, String::from_utf8(body).unwrap())
    };
    assert_eq!(
        read(&[("Range", "bytes=2-4"), ("If-Match", &tag)]),
        (206, "234".into())
    );
    assert_eq!(read(&[("Range", "bytes=8-99")]), (206, "89".into()));
    assert_eq!(read(&[("Range", "bytes=-1")]), (206, "9".into()));
    assert_eq!(read(&[("Range", "bytes=10-")]).0, 416);
    server.put("a/../k +", "new");
    assert_eq!(read(&[("If-Match", &tag)]).0, 412);
    server.delete("a/../k +");
    assert!(read(&[]).1.contains("<Code>NoSuchKey</Code>"));

    let expected = Counts {
        gets: 6,
        body_bytes: 6,
        ..Counts::default()
    };
    assert_eq!(
        (server.counts(), server.counts_for("a/../k +")),
        (expected, expected)
    );
    server.reset_counts();
    assert_eq!(server.counts(), Counts::default());
}

#[test]
fn a_file_body_is_served_from_any_offset() {
    let folder = tempfile::tempdir().unwrap();
    content::write_file(&folder.path().join("f"), 7, 5_000_001);
    let server = S3Server::start("b");
    server.put("f", Body::file(folder.path().join("f")));
    let (reply, body) = get(&server, "/b/f", &[("Range", "bytes=1001-")]).unwrap();
    assert_eq!(
        reply.header("content-range"),
        Some("bytes 1001-5000000/5000001")
    );
    assert!(body == content::at(7, 1001, 4_999_000));
}

#[test]
fn each_fault_spoils_the_answer_in_its_own_way() {
    let server = S3Server::start("b");
    server.put("k", "0123456789");
    let range = ("Range", "bytes=0-4");
    let cases = [
        (Fault::Status(503), range, Ok(503)),
        (Fault::IgnoreRange, range, Ok(200)),
        (Fault::IgnoreIfMatch, ("If-Match", "\"old\""), Ok(200)),
        (Fault::CloseAfter(2), range, Err(ErrorKind::UnexpectedEof)),
        (Fault::ResetAfter(2), range, Err(ErrorKind::ConnectionReset)),
        (Fault::Reset, range, Err(ErrorKind::ConnectionReset)),
    ];
    for (fault, header, expected) in cases {
        let name = format!("{fault:?}");
        server.on_request(move |_| Some(fault.clone()));
        let seen = get(&server, "/b/k", &[header]);
        assert_eq!(
            seen.map(|(reply, _)| reply.status).map_err(|e| e.kind()),
            expected,
            "{name}"
        );
    }
}

#[test]
fn a_held_request_sees_the_bucket_as_it_is_on_release() {
    let server = S3Server::start("b");
    let gate = Gate::new();
    let held = gate.clone();
    server.on_request(move |_| Some(Fault::Hold(held.clone())));
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| get(&server, "/b/k", &[]).unwrap().1);
        wait_until(Duration::from_secs(30), || gate.waiting() == 1);
        server.put("k", "late");
        gate.release();
        assert_eq!(reader.join().unwrap(), b"late");
    });
}
