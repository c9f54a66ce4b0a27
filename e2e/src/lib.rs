//! End-to-end tests on a kind cluster.
