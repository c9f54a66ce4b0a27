//! The regional store, as one snapshot sees it. Reads are optimistic: whatever is missing, damaged or
//! slow there comes from the source, so the operator may delete any block at any time.

mod fill;
mod link;
mod pack;
mod read;

pub use self::fill::Fills;
pub use self::link::{Regional, StoreAccess};
pub(super) use self::link::{Shelf, UploadError};
pub(super) use self::pack::Members;
