//! `larder mount --read-write`.

mod checkpoints;
mod folder;
mod kills;
mod members;
mod model;
mod posix;
mod uploads;
