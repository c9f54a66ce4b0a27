//! The connections between nodes: mutual TLS, and the messages that move chunks.
