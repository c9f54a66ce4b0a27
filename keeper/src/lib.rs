//! Holds a daemon's descriptors while it restarts.
//!
//! The daemon's **worker** gives all that must outlast it, as named [`Parcel`]s, to two holders: its
//! parent process ([`supervise`]), and the keeper in another pod ([`keep`]). Neither knows what a
//! parcel means, so an old keeper serves a new worker.

mod holders;
mod keeper;
mod keeper_link;
mod parcel;
mod parent;
mod process;
mod restart;
mod store;
#[cfg(test)]
mod tests;
mod wire;
mod worker;

pub use holders::Holders;
pub use keeper::keep;
pub use parcel::{Parcel, memory_file, sealed};
pub use parent::supervise;
pub use process::raise_open_file_limit;
pub use worker::{BEAT_INTERVAL, Parent};
