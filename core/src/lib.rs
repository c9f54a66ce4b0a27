//! Ids, the snapshot index and pure policies.
