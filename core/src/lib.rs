//! Ids, the snapshot index and pure policies. Nothing here does I/O, and time is an argument.

mod filter;
mod id;
pub mod index;
mod size;

pub use filter::{FilterError, PathFilter};
pub use id::{ObjectId, ParseSnapshotIdError, Scope, SnapshotId};
pub use size::{ByteSize, ParseSizeError};
