//! A live folder: the policies of a Dataset that pods write.

pub mod roster;
