//! Walks the small, regular XML that stores send, borrowing text where it can.

use std::borrow::Cow;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::Malformed;

const BROKEN: Malformed = Malformed::Broken("is not whole XML");

pub(crate) struct Xml<'a>(Reader<&'a [u8]>);

impl<'a> Xml<'a> {
    /// Enters the root element, which must have this name.
    pub fn open(document: &'a str, root: &str) -> Result<Self, Malformed> {
        let mut xml = Self(Reader::from_str(document));
        match xml.child() {
            Ok(Some(element)) if name(&element) == root => Ok(xml),
            _ => Err(Malformed::Foreign),
        }
    }

    /// Enters the next child of the current element, or leaves that element. An empty child counts
    /// as absent. The caller ends each child with `text`, `skip` or more calls of this.
    pub fn child(&mut self) -> Result<Option<BytesStart<'a>>, Malformed> {
        loop {
            match self.0.read_event() {
                Ok(Event::Start(element)) => return Ok(Some(element)),
                Ok(Event::End(_)) => return Ok(None),
                Ok(Event::Eof) | Err(_) => return Err(BROKEN),
                Ok(_) => {}
            }
        }
    }

    /// The text of the child just entered, with every space and line end as it came.
    pub fn text(&mut self, element: &BytesStart<'_>) -> Result<Cow<'a, str>, Malformed> {
        let raw = self
            .0
            .read_text(element.name())
            .map_err(|_| BROKEN)?
            .into_inner();
        if let Some(data) = raw
            .strip_prefix("<![CDATA[")
            .and_then(|rest| rest.strip_suffix("]]>"))
        {
            return Ok(data.replace("]]><![CDATA[", "").into());
        }
        if !raw.contains('&') {
            return Ok(raw);
        }
        // A reference that XML forbids, such as a null, must not cost the other keys.
        let unescaped = quick_xml::escape::unescape(&raw).map(Cow::into_owned);
        Ok(unescaped.map_or(raw, Cow::Owned))
    }

    pub fn skip(&mut self, element: &BytesStart<'_>) -> Result<(), Malformed> {
        self.0
            .read_to_end(element.name())
            .map(drop)
            .map_err(|_| BROKEN)
    }
}

pub(crate) fn name<'a>(element: &'a BytesStart<'_>) -> &'a str {
    element.local_name().into_inner()
}

/// Checks first, since that is many times faster than the lossy conversion.
pub(crate) fn as_text(body: &[u8]) -> Cow<'_, str> {
    str::from_utf8(body).map_or_else(|_| String::from_utf8_lossy(body), Cow::Borrowed)
}
