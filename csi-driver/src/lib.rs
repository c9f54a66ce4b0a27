//! The CSI node plugin. It parses the kubelet's request, asks the daemon for a mount, and binds that
//! into the pod. It keeps no state, so it can restart at any time.

mod authority;
mod error;
mod identity;
mod listener;
mod node;
mod plugin;
mod request;
mod target;
mod turns;

pub use plugin::{Config, PluginError, check, serve};
