//! Servers and fixtures for tests and benchmarks.
