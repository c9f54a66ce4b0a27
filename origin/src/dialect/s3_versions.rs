//! The old versions of an S3 object. A plain listing has no version ids, so one is sought by its
//! ETag, and only once a read has found the object changed.

use http::request::Builder;

use super::s3::{bucket_url, decode};
use super::xml::{self, Xml};
use super::{Malformed, bare_etag, push_param};

/// Newest first. An object overwritten more often than this under one snapshot counts as gone.
const MAX_VERSIONS: usize = 100;

pub(crate) fn list(root: &str, key: &[u8]) -> Builder {
    let mut url = format!(
        "{}?versions=&encoding-type=url&max-keys={MAX_VERSIONS}",
        bucket_url(root)
    );
    push_param(&mut url, "prefix", Some(key));
    http::Request::get(url)
}

/// The id of the version of `key` that has this ETag.
pub(crate) fn find(body: &[u8], key: &[u8], etag: &str) -> Result<Option<String>, Malformed> {
    let text = xml::as_text(body);
    let mut xml = Xml::open(&text, "ListVersionsResult")?;
    let (mut candidates, mut encoded) = (Vec::new(), false);
    while let Some(element) = xml.child()? {
        match xml::name(&element) {
            "Version" => candidates.extend(version_with(&mut xml, etag)?),
            "EncodingType" => encoded = xml.text(&element)?.trim() == "url",
            _ => xml.skip(&element)?,
        }
    }
    Ok(candidates.into_iter().find_map(|(mut listed, id)| {
        if encoded {
            decode(&mut listed);
        }
        (listed == key).then_some(id)
    }))
}

fn version_with(xml: &mut Xml<'_>, etag: &str) -> Result<Option<(Vec<u8>, String)>, Malformed> {
    let (mut key, mut id, mut matches) = (None, None, false);
    while let Some(element) = xml.child()? {
        let text = xml.text(&element)?;
        match xml::name(&element) {
            "Key" => key = Some(text.into_owned().into()),
            "VersionId" => id = Some(text.into_owned()),
            "ETag" => matches = bare_etag(&text) == etag,
            _ => {}
        }
    }
    Ok(key.zip(id).filter(|_| matches))
}

/// Still conditional on the ETag, which is what the index holds.
pub(crate) fn read(root: &str, key: &[u8], etag: &str, id: &str) -> Builder {
    let (key, id) = (
        super::encode_path(key),
        percent_encoding::utf8_percent_encode(id, super::VALUE),
    );
    super::read_if_match(format!("{root}/{key}?versionId={id}"), etag)
}
