//! HTTP: endpoints, the connection pool, and what to say when a server cannot be reached.

mod client;
mod connect;
mod endpoint;
mod fault;

pub(crate) use client::{Client, collect, next_chunk};
pub(crate) use connect::Reach;
pub(crate) use endpoint::Endpoint;
pub(crate) use fault::Fault;
