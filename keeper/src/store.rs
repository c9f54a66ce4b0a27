//! A set of parcels, as both holders keep it and as a worker takes it back.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use rustix::net::sockopt::Timeout;

use crate::Parcel;
use crate::wire::{Kind, Link};

/// A worker that takes no message for this long is given up.
const SEND_LIMIT: Duration = Duration::from_secs(20);
pub const MAX_PARCELS: usize = 1 << 16;

#[derive(Default)]
pub struct Store(pub BTreeMap<String, Parcel>);

impl Store {
    /// How a holder greets a worker.
    pub fn give(&self, link: &Link) -> io::Result<()> {
        link.limit(Timeout::Send, Some(SEND_LIMIT))?;
        for (name, parcel) in &self.0 {
            link.set(name, Some(parcel))?;
        }
        link.say(Kind::END)
    }

    /// The worker's side of [`Self::give`]. `ResourceBusy` if the holder serves another.
    pub fn take(link: &Link) -> io::Result<Self> {
        let mut store = Self::default();
        loop {
            let message = link.receive()?;
            match message.kind {
                Kind::PUT => drop(store.0.insert(message.name, message.parcel)),
                Kind::END => return Ok(store),
                Kind::BUSY => return Err(io::ErrorKind::ResourceBusy.into()),
                _ => {}
            }
        }
    }

    /// Takes one message from a worker, and does what it asks of any holder.
    pub fn hear(&mut self, link: &Link) -> io::Result<Kind> {
        let message = link.receive()?;
        match message.kind {
            Kind::PUT if self.0.len() >= MAX_PARCELS && !self.0.contains_key(&message.name) => {
                return Err(io::Error::other(format!("over {MAX_PARCELS} parcels")));
            }
            Kind::PUT => drop(self.0.insert(message.name, message.parcel)),
            Kind::REMOVE => drop(self.0.remove(&message.name)),
            // If the worker has died, what it sent after this still counts.
            Kind::END => drop(link.try_say(Kind::END)),
            _ => {}
        }
        Ok(message.kind)
    }
}
