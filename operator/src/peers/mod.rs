//! Which nodes share each snapshot's blocks, and the certificates that they know each other by.

mod certificate;
mod homes;
mod roll;
#[cfg(test)]
mod tests;

pub use certificate::Signer;
pub use homes::{Holding, describe};
pub use roll::Roll;
