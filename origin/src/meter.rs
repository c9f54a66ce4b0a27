//! Lets a caller put a bound on the memory that a listing takes.

use std::sync::Arc;

use crate::{Error, ErrorKind};

/// Is told of a listing's memory as it grows, long before most of it is allocated.
pub trait Meter: Send + Sync {
    /// A refusal ends the listing with these words.
    fn take(&self, bytes: u64) -> Result<(), String>;

    fn give_back(&self, bytes: u64);

    /// The index is now made, on a thread that goes on even if the listing is dropped.
    fn finishing(&self);
}

/// The memory of one part of a listing, until it is dropped. The default has no meter.
#[derive(Default)]
pub(crate) struct Charge {
    meter: Option<Arc<dyn Meter>>,
    bytes: u64,
}

impl Charge {
    pub fn on(meter: Arc<dyn Meter>) -> Self {
        Self {
            meter: Some(meter),
            bytes: 0,
        }
    }

    /// An empty one on the same meter.
    pub fn another(&self) -> Self {
        self.meter.clone().map_or_else(Self::default, Self::on)
    }

    pub fn raise_to(&mut self, bytes: u64) -> Result<(), Error> {
        /// So that the meter is not asked for each key.
        const STEP: u64 = 64 << 10;
        if let Some(meter) = self.meter.as_ref().filter(|_| bytes > self.bytes) {
            let more = (bytes - self.bytes).max(STEP);
            (meter.take(more)).map_err(|why| Error::new(ErrorKind::TooLarge, why))?;
            self.bytes += more;
        }
        Ok(())
    }

    pub fn finishing(&self) {
        self.meter.iter().for_each(|meter| meter.finishing());
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(meter) = &self.meter {
            meter.give_back(self.bytes);
        }
    }
}
