//! `larder mount` as a user meets it: the real binary and real FUSE, with requests counted at the
//! source. These tests need root.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bad_input;
mod bucket;
mod caching;
mod fetching;
mod integrity;
mod lifecycle;
mod names;
mod peers;
mod posix;
mod prefetch;
mod regional;
mod tail;
