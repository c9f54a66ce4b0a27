//! What a caller says about a source and its objects.

use std::collections::BTreeMap;
use std::fmt;

use crate::SourceUrl;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceSpec {
    pub url: SourceUrl,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Send no credentials.
    pub anonymous: bool,
}

/// What a bucket is to Larder. That sets the rights that it asks for, and the advice in its errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Source,
    Store,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    /// A Secret's keys, named as the cloud's variables. Their author is not trusted with the
    /// process: they never reach its environment, files or metadata service, nor run a command.
    Keys(BTreeMap<String, String>),
    /// The process's own environment, profile files and cloud identity.
    Ambient,
}

impl Credentials {
    /// The first of these variables that is set. A Secret made with `echo` ends in a newline, so
    /// values are trimmed.
    pub(crate) fn var(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|&name| {
            let value = match self {
                Self::Keys(keys) => keys.get(name)?.trim().to_owned(),
                Self::Ambient => std::env::var(name).ok()?.trim().to_owned(),
            };
            (!value.is_empty()).then_some(value)
        })
    }

    pub(crate) fn is_ambient(&self) -> bool {
        matches!(self, Self::Ambient)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys(keys) => write!(f, "Keys({} redacted)", keys.len()),
            Self::Ambient => f.write_str("Ambient"),
        }
    }
}

/// One version of one object, as the index has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectRef {
    /// Relative to the source's prefix.
    pub path: Vec<u8>,
    pub size: u64,
    pub version: String,
}
