//! The scheduling gate `larder.dev/warm`: observe, plan, apply.

mod awaited;

pub use awaited::Awaited;
