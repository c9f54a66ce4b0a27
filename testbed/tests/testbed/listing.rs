//! What the light server promises about listings.

use larder_testbed::S3Server;
use larder_testbed::s3::Fault;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

fn server() -> S3Server {
    let server = S3Server::start("b");
    for key in ["a", "d/", "d//x", "d/1", "d/e/2", "d0", "z +%\u{3}<"] {
        server.put(key, key);
    }
    server
}

fn page(server: &S3Server, query: &str) -> String {
    let (reply, body) = crate::get(server, &format!("/b?{query}"), &[]).unwrap();
    assert_eq!(reply.status, 200);
    String::from_utf8(body).unwrap()
}

fn texts(xml: &str, opening: &str) -> Vec<String> {
    xml.split(opening)
        .skip(1)
        .map(|rest| rest.split('<').next().unwrap().to_owned())
        .collect()
}

fn names(xml: &str) -> Vec<String> {
    [texts(xml, "<Key>"), texts(xml, "<CommonPrefixes><Prefix>")].concat()
}

#[test]
fn parameters_select_what_they_do_on_s3() {
    let server = server();
    let cases: [(&str, &[&str]); 7] = [
        ("prefix=d/", &["d/", "d//x", "d/1", "d/e/2"]),
        ("prefix=d%2F&delimiter=/", &["d/", "d/1", "d//", "d/e/"]),
        ("prefix=d&start-after=d/1", &["d/e/2", "d0"]),
        ("max-keys=2", &["a", "d/"]),
        ("prefix=z", &["z +%&#x3;&lt;"]),
        ("prefix=z&encoding-type=url", &["z+%2B%25%03%3C"]),
        ("prefix=nothing", &[]),
    ];
    for (query, expected) in cases {
        assert_eq!(
            names(&page(&server, &format!("list-type=2&{query}"))),
            expected,
            "{query}"
        );
    }
}

#[test]
fn paging_names_each_entry_once_in_both_versions() {
    let server = server();
    for (version, parameter, next) in [
        (2, "continuation-token", "<NextContinuationToken>"),
        (1, "marker", "<NextMarker>"),
    ] {
        let query = format!("list-type={version}&delimiter=/&max-keys=1");
        let mut xml = page(&server, &query);
        let mut seen = names(&xml);
        while let Some(token) = texts(&xml, next).pop() {
            let token = utf8_percent_encode(&token, NON_ALPHANUMERIC);
            xml = page(&server, &format!("{query}&{parameter}={token}"));
            seen.extend(names(&xml));
        }
        assert_eq!(seen, ["a", "d/", "d0", "z +%&#x3;&lt;"]);
    }
}

#[test]
fn an_empty_page_is_not_the_last() {
    let server = server();
    server.on_request(|_| Some(Fault::ShortPage(0)));
    let xml = page(&server, "list-type=2");
    assert!(names(&xml).is_empty());
    assert_eq!(texts(&xml, "<IsTruncated>"), ["true"]);
    assert_eq!(texts(&xml, "<NextContinuationToken>").len(), 1);
}
