//! The node daemon: FUSE, the read path and the local tiers.
