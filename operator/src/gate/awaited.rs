//! The Datasets that gated pods wait for. Admission counts them as in use, in the Regions where
//! those pods can run.

use std::collections::HashSet;

use parking_lot::RwLock;

use super::world::Name;

/// A Region's name, and a Dataset's.
pub type Place = (String, Name);

#[derive(Default)]
pub struct Awaited(RwLock<HashSet<Place>>);

impl Awaited {
    pub fn contains(&self, region: &str, namespace: &str, dataset: &str) -> bool {
        let name = (namespace.to_owned(), dataset.to_owned());
        self.0.read().contains(&(region.to_owned(), name))
    }

    pub(super) fn replace(&self, places: HashSet<Place>) {
        *self.0.write() = places;
    }
}
