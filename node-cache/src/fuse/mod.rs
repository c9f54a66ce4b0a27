//! A small FUSE protocol layer: mounting, the handshake, and threads that answer requests.
//!
//! It is our own because no crate has all three of passthrough, ioctl replies, and resuming a
//! connection that another process set up. A read-only file system needs a dozen messages.

pub(crate) mod abi;
mod backing;
mod caller;
mod connection;
mod deposit;
mod mounting;
mod probe;
mod server;
mod slots;
#[cfg(test)]
mod tests;

pub(crate) use backing::BackingId;
pub(crate) use caller::{Caller, Exit};
pub use connection::{Connection, Features};
pub(crate) use connection::{Reply, Request};
pub use deposit::abandon_all;
pub(crate) use deposit::{Deposit, Left, left};
pub use mounting::{clear_dead_mount, unmount};
pub(crate) use mounting::{mount, mount_writable, unmount_device};
pub use probe::{Abilities, probe};
pub(crate) use server::{Handler, serve};
