//! Uploads in parts, with S3's limits on their number, size and order.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::response::{NAMESPACE, Response, Xml};
use super::store::Object;
use super::write::{original, stored, tagged, verified};
use super::{Fault, Labels, Request, State};

const MIN_PART: usize = 5 << 20;
const MAX_PARTS: u64 = 10_000;
const PAGE: usize = 1000;

/// A key and an upload's id.
type Name = (Vec<u8>, String);

#[derive(Default)]
pub(super) struct Uploads(Mutex<Open>);

#[derive(Default)]
struct Open {
    uploads: BTreeMap<Name, Upload>,
    /// Numbers the uploads, and the parts for their ETags.
    serial: u64,
}

#[derive(Clone)]
struct Upload {
    began: Timestamp,
    labels: Labels,
    wants_crc: bool,
    parts: BTreeMap<u64, Arc<Part>>,
}

struct Part {
    bytes: Vec<u8>,
    tag: String,
    crc: Option<String>,
    modified: Timestamp,
}

fn text(request: &Request, parameter: &str) -> String {
    String::from_utf8_lossy(request.query(parameter).unwrap_or_default()).into_owned()
}

fn name(request: &Request) -> Name {
    (request.key.clone(), text(request, "uploadId"))
}

fn no_such_upload() -> Response {
    Response::error(404, "NoSuchUpload")
}

fn element<'a>(xml: &'a str, tag: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{tag}>"))?;
    Some(rest.split_once('<')?.0)
}

impl Uploads {
    pub fn names(&self) -> Vec<Name> {
        self.0.lock().uploads.keys().cloned().collect()
    }

    fn get(&self, request: &Request) -> Result<Upload, Response> {
        let upload = self.0.lock().uploads.get(&name(request)).cloned();
        upload.ok_or_else(no_such_upload)
    }

    pub fn begin(&self, request: &Request, fault: Option<&Fault>) -> Response {
        let mut open = self.0.lock();
        open.serial += 1;
        // A client must escape these characters, as it must those of a real id.
        let id = format!("{:016x}+/=", open.serial);
        let mut xml = Xml::new();
        xml.format(format_args!("<InitiateMultipartUploadResult {NAMESPACE}>"));
        xml.text("Bucket", &request.bucket);
        xml.text("Key", &request.key);
        xml.text("UploadId", &id);
        xml.raw("</InitiateMultipartUploadResult>");
        let upload = Upload {
            began: Timestamp::now(),
            labels: request.labels(),
            wants_crc: request.header("x-amz-checksum-algorithm") == Some("CRC32C")
                && !matches!(fault, Some(Fault::IgnoreChecksum)),
            parts: BTreeMap::new(),
        };
        open.uploads.insert((request.key.clone(), id), upload);
        Response::xml(200, xml)
    }

    /// Gives the part's ETag.
    fn add(
        &self,
        request: &Request,
        bytes: Vec<u8>,
        crc: Option<String>,
    ) -> Result<String, Response> {
        let number = text(request, "partNumber").parse().ok();
        let number = number.filter(|number| (1..=MAX_PARTS).contains(number));
        let number = number.ok_or_else(|| Response::status(400))?;
        let mut open = self.0.lock();
        open.serial += 1;
        let tag = format!("{:032x}", open.serial);
        let upload = open.uploads.get_mut(&name(request));
        let upload = upload.ok_or_else(no_such_upload)?;
        if upload.wants_crc && crc.is_none() {
            return Err(Response::error(400, "InvalidRequest"));
        }
        let part = Part {
            bytes,
            tag: tag.clone(),
            crc,
            modified: Timestamp::now(),
        };
        upload.parts.insert(number, Arc::new(part));
        Ok(tag)
    }

    pub fn abort(&self, request: &Request) -> Result<Response, Response> {
        let upload = self.0.lock().uploads.remove(&name(request));
        upload.ok_or_else(no_such_upload)?;
        Ok(Response::empty(204, String::new()))
    }

    pub fn list(&self, request: &Request, fault: Option<&Fault>) -> Response {
        let parameter = |name| request.query(name).unwrap_or_default();
        let after = (
            parameter("key-marker").to_vec(),
            text(request, "upload-id-marker"),
        );
        let open = self.0.lock();
        let mut uploads = (open.uploads.iter())
            .filter(|(name, _)| **name > after && name.0.starts_with(parameter("prefix")));
        let limit = match fault {
            Some(Fault::ShortPage(limit)) => *limit,
            _ => PAGE,
        };
        let is_encoded = parameter("encoding-type") == b"url";
        let mut xml = Xml::new();
        xml.format(format_args!("<ListMultipartUploadsResult {NAMESPACE}>"));
        for ((key, id), upload) in uploads.by_ref().take(limit) {
            xml.raw("<Upload>");
            match is_encoded {
                true => xml.url_encoded("Key", key),
                false => xml.text("Key", key),
            }
            xml.text("UploadId", id);
            xml.text("Initiated", format!("{:.3}", upload.began));
            xml.raw("</Upload>");
        }
        if is_encoded {
            xml.text("EncodingType", "url");
        }
        xml.text("IsTruncated", uploads.next().is_some().to_string());
        xml.raw("</ListMultipartUploadsResult>");
        Response::xml(200, xml)
    }

    pub fn list_parts(&self, request: &Request) -> Result<Response, Response> {
        let upload = self.get(request)?;
        let after: u64 = text(request, "part-number-marker").parse().unwrap_or(0);
        let mut parts = upload.parts.iter().filter(|(number, _)| **number > after);
        let mut xml = Xml::new();
        xml.format(format_args!("<ListPartsResult {NAMESPACE}>"));
        for (number, part) in parts.by_ref().take(PAGE) {
            xml.format(format_args!(
                "<Part><PartNumber>{number}</PartNumber><LastModified>{:.3}</LastModified>\
                 <ETag>&quot;{}&quot;</ETag><Size>{}</Size></Part>",
                part.modified,
                part.tag,
                part.bytes.len()
            ));
        }
        xml.text("IsTruncated", parts.next().is_some().to_string());
        xml.raw("</ListPartsResult>");
        Ok(Response::xml(200, xml))
    }
}

pub(super) fn part(
    state: &State,
    request: &Request,
    mut body: Vec<u8>,
    fault: Option<&Fault>,
) -> Result<Response, Response> {
    if request.header("x-amz-copy-source").is_some() {
        let body = original(state, request)?.body;
        let range = request.range_in("x-amz-copy-source-range", body.len());
        let range = Some(range.unwrap_or(0..body.len())).filter(|range| !range.is_empty());
        let bytes = body.read(range.ok_or_else(|| Response::status(400))?);
        return Ok(tagged(
            "CopyPartResult",
            &state.uploads.add(request, bytes, None)?,
        ));
    }
    let (crc, len) = (verified(request, &mut body, fault)?, body.len());
    let tag = state.uploads.add(request, body, crc.clone())?;
    state.counters.stored(&request.key, len as u64);
    Ok(stored(&tag, crc.as_deref()))
}

pub(super) fn complete(
    state: &State,
    request: &Request,
    list: &[u8],
) -> Result<Response, Response> {
    let upload = state.uploads.get(request)?;
    let (mut chosen, mut last) = (Vec::<&[u8]>::new(), 0);
    for item in String::from_utf8_lossy(list).split("<Part>").skip(1) {
        let number = element(item, "PartNumber").and_then(|number| number.parse().ok());
        let number: u64 = number.ok_or_else(|| Response::error(400, "MalformedXML"))?;
        let part = upload.parts.get(&number).filter(|part| {
            element(item, "ETag").is_some_and(|tag| tag.contains(&part.tag))
                && (!upload.wants_crc || element(item, "ChecksumCRC32C") == part.crc.as_deref())
        });
        let part = part.ok_or_else(|| Response::error(400, "InvalidPart"))?;
        if number <= last {
            return Err(Response::error(400, "InvalidPartOrder"));
        } else if chosen.last().is_some_and(|before| before.len() < MIN_PART) {
            return Err(Response::error(400, "EntityTooSmall"));
        }
        chosen.push(&part.bytes);
        last = number;
    }
    if chosen.is_empty() {
        return Err(Response::error(400, "MalformedXML"));
    }
    let object = Object::new(chosen.concat().into(), upload.labels);
    // Fails if an abort, or another completion, came first.
    state.uploads.abort(request)?;
    let response = tagged("CompleteMultipartUploadResult", &object.tag(&request.key));
    state.set(&request.key, Some(object));
    Ok(response)
}
