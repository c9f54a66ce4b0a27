//! What the light server promises about uploads and deletes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use larder_testbed::S3Server;
use larder_testbed::s3::{Client, Counts, Fault};

/// Announces five bytes, sends `body`, and gives the whole answer.
fn upload(server: &S3Server, body: &str) -> String {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    let request = format!("PUT /b/k HTTP/1.1\r\nContent-Length: 5\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).unwrap();
    // The server may have reset the connection by now.
    let _ = stream.shutdown(Shutdown::Write);
    let mut answer = String::new();
    let _ = stream.read_to_string(&mut answer);
    answer
}

#[test]
fn uploads_and_deletes_are_applied_and_counted() {
    let server = S3Server::start("b");
    let answer = upload(&server, "whole");
    assert!(answer.contains(&server.etag("k").unwrap()), "{answer}");
    assert_eq!(server.get("k").unwrap(), b"whole");
    assert_eq!(server.objects(), [(b"k".to_vec(), 5)]);

    let mut client = Client::connect(server.address()).unwrap();
    for _ in 0..2 {
        assert_eq!(client.ask("DELETE", "/b/k", &[]).unwrap().status, 204);
    }
    assert_eq!(server.get("k"), None);
    let expected = Counts {
        puts: 1,
        deletes: 2,
        put_bytes: 5,
        ..Counts::default()
    };
    assert_eq!(server.counts(), expected);
}

#[test]
fn an_upload_that_is_cut_or_refused_stores_nothing() {
    let server = S3Server::start("b");
    assert_eq!(upload(&server, "cut"), "");
    for fault in [
        Fault::Status(503),
        Fault::Reset,
        Fault::ResetAfter(2),
        Fault::CloseAfter(2),
    ] {
        server.on_request(move |_| Some(fault.clone()));
        assert!(!upload(&server, "whole").contains("200 OK"));
    }
    assert_eq!(server.objects(), []);
    assert_eq!((server.counts().puts, server.counts().put_bytes), (5, 0));
}
