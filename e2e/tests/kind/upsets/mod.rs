//! Faults of Larder's processes, of nodes, of disks and of sources.

// These two upset a worker each, and so run side by side.
mod daemon;
mod node_life;

mod pending;
mod short_chaos;
mod upgrade;
