//! An answer before it is sent, and the XML that goes in one.

use std::io::Write;
use std::ops::Range;

use super::Body;

pub(super) const NAMESPACE: &str = r#"xmlns="http://s3.amazonaws.com/doc/2006-03-01/""#;

pub(super) struct Response {
    pub status: u16,
    /// Whole lines, each with its line end.
    pub headers: String,
    pub payload: Payload,
}

pub(super) enum Payload {
    Xml(Vec<u8>),
    Object(Body, Range<u64>),
}

impl Response {
    pub fn xml(status: u16, xml: Xml) -> Response {
        let headers = "Content-Type: application/xml\r\n".to_owned();
        Response {
            status,
            headers,
            payload: Payload::Xml(xml.0),
        }
    }

    pub fn empty(status: u16, headers: String) -> Response {
        Response {
            status,
            headers,
            payload: Payload::Xml(Vec::new()),
        }
    }

    pub fn error(status: u16, code: &str) -> Response {
        let mut xml = Xml::new();
        xml.raw("<Error>");
        xml.text("Code", code);
        xml.text("Message", describe(status).0);
        xml.text("RequestId", "testbed");
        xml.raw("</Error>");
        Response::xml(status, xml)
    }

    /// The error that S3 usually gives with `status`.
    pub fn status(status: u16) -> Response {
        Response::error(status, describe(status).1)
    }

    pub fn len(&self) -> u64 {
        match &self.payload {
            Payload::Xml(bytes) => bytes.len() as u64,
            Payload::Object(_, range) => range.end - range.start,
        }
    }

    pub fn head(&self) -> String {
        let Response {
            status, headers, ..
        } = self;
        let (reason, len) = (describe(*status).0, self.len());
        format!("HTTP/1.1 {status} {reason}\r\n{headers}Content-Length: {len}\r\n\r\n")
    }
}

/// The reason phrase and the usual error code.
fn describe(status: u16) -> (&'static str, &'static str) {
    match status {
        200 => ("OK", ""),
        204 => ("No Content", ""),
        206 => ("Partial Content", ""),
        301 => ("Moved Permanently", "PermanentRedirect"),
        400 => ("Bad Request", "InvalidArgument"),
        403 => ("Forbidden", "AccessDenied"),
        404 => ("Not Found", "NoSuchKey"),
        405 => ("Method Not Allowed", "MethodNotAllowed"),
        412 => ("Precondition Failed", "PreconditionFailed"),
        416 => ("Range Not Satisfiable", "InvalidRange"),
        429 => ("Too Many Requests", "SlowDown"),
        503 => ("Service Unavailable", "SlowDown"),
        _ => ("Error", "InternalError"),
    }
}

/// A document in bytes, since keys need not be UTF-8.
pub(super) struct Xml(Vec<u8>);

impl Xml {
    pub fn new() -> Xml {
        Xml(b"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".to_vec())
    }

    pub fn raw(&mut self, markup: &str) {
        self.0.extend_from_slice(markup.as_bytes());
    }

    pub fn format(&mut self, markup: std::fmt::Arguments) {
        self.0.write_fmt(markup).expect("write to memory");
    }

    /// Like S3, it writes references to control characters that XML 1.0 forbids.
    pub fn text(&mut self, tag: &str, text: impl AsRef<[u8]>) {
        self.format(format_args!("<{tag}>"));
        for &byte in text.as_ref() {
            match byte {
                b'&' => self.raw("&amp;"),
                b'<' => self.raw("&lt;"),
                b'>' => self.raw("&gt;"),
                b'"' => self.raw("&quot;"),
                0..0x20 => self.format(format_args!("&#x{byte:x};")),
                _ => self.0.push(byte),
            }
        }
        self.format(format_args!("</{tag}>"));
    }

    /// As S3 does for `encoding-type=url`: a space becomes `+`, and `/` stays.
    pub fn url_encoded(&mut self, tag: &str, text: &[u8]) {
        self.format(format_args!("<{tag}>"));
        for &byte in text {
            match byte {
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'/' | b'-' | b'_' | b'.' | b'*' => {
                    self.0.push(byte)
                }
                b' ' => self.0.push(b'+'),
                _ => self.raw(percent_encoding::percent_encode_byte(byte)),
            }
        }
        self.format(format_args!("</{tag}>"));
    }
}
