//! The connections between nodes: mutual TLS, and the messages that move chunks.
//!
//! A connection carries one request at a time, so a slow answer holds up no other. `wire` has the
//! format. What to ask of whom, and what to answer, is the node cache's business.

mod answer;
mod certificate;
mod connection;
mod endpoint;
mod error;
mod exchange;
#[doc(hidden)]
pub mod fuzz;
mod message;
mod pool;
mod reply;
mod server;
mod socket;
#[cfg(test)]
mod tests;
mod tls;
mod trust;
mod wire;

pub use answer::Answer;
pub use certificate::issue;
pub use endpoint::Endpoint;
pub use error::Error;
pub use exchange::{Listening, MAX_EXCHANGE};
pub use message::{Ask, Contact, Frame, MAX_BYTES, MAX_WANTS, Request, Want};
pub use reply::{Handler, Reply};
pub use tls::provider;
pub use trust::Trust;
