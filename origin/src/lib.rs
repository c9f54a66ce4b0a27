//! Listing and conditional reads of buckets and folders.
//!
//! A [`Source`] makes a snapshot of a prefix, and reads ranges of the very versions that it listed.

mod auth;
mod bucket;
mod collect;
mod dialect;
mod error;
mod folder;
mod list;
mod net;
mod source;
mod spec;
mod url;

pub use error::{Error, ErrorKind};
pub use source::{Download, Source};
pub use spec::{Credentials, ObjectRef, SourceSpec};
pub use url::SourceUrl;
