//! Benchmarks against a local folder and rival mounts.
