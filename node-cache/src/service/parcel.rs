//! One part of the service's state, left with the holders for the next daemon.

use larder_keeper::Holders;
use parking_lot::Mutex;
use tokio::task::block_in_place;

pub struct Parcel {
    holders: Holders,
    name: &'static str,
    saving: Mutex<()>,
}

impl Parcel {
    pub fn new(holders: &Holders, name: &'static str) -> Self {
        Self {
            holders: holders.clone(),
            name,
            saving: Mutex::default(),
        }
    }

    pub fn load<T>(&self, unpack: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let state = unpack(&self.holders.get_bytes(self.name)?);
        if state.is_none() {
            tracing::error!(self.name, "cannot read what a newer Larder saved");
        }
        state
    }

    /// `pack` runs in turn with other saves, so an older state never replaces a newer one.
    pub fn save(&self, pack: impl FnOnce() -> Option<Vec<u8>>) {
        block_in_place(|| {
            let _turn = self.saving.lock();
            let is_news = |it: &Vec<u8>| self.holders.get_bytes(self.name).as_ref() != Some(it);
            if let Some(bytes) = pack().filter(is_news) {
                self.holders.put_bytes(self.name, &bytes);
            }
        });
    }
}
