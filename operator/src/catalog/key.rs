//! The name of an index in the catalog.

use std::fmt;

use larder_core::SnapshotId;
use larder_crds::Dataset;

use crate::context::namespace;

/// A namespace and a URL. An index names every file, so only Datasets of the same namespace and URL
/// share it: knowing an id is no right to pin it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shelf(u128);

impl Shelf {
    pub fn of(dataset: &Dataset) -> Self {
        let url = &dataset.spec.source.url;
        let mut hasher = blake3::Hasher::new_derive_key("larder.dev catalog shelf 1");
        hasher.update(namespace(dataset).as_bytes());
        hasher.update(b"\0");
        hasher.update(url.strip_suffix('/').unwrap_or(url).as_bytes());
        let mut hash = [0; 16];
        hasher.finalize_xof().fill(&mut hash);
        Self(u128::from_be_bytes(hash))
    }

    pub fn key(self, id: SnapshotId) -> Key {
        Key { shelf: self, id }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub shelf: Shelf,
    pub id: SnapshotId,
}

impl Key {
    /// The indexes that the Dataset's status names. Only the operator writes those, so it is safe
    /// to take them from any node. A pin is not among them until it has been found once.
    pub fn recorded(dataset: &Dataset) -> impl Iterator<Item = Self> {
        let shelf = Shelf::of(dataset);
        let ids = dataset.status.iter().flat_map(|status| status.snapshots());
        ids.filter_map(move |id| Some(shelf.key(id.parse().ok()?)))
    }

    pub(super) fn from_file_name(name: &str) -> Option<Self> {
        let (shelf, id) = name.strip_suffix(".index")?.split_once('-')?;
        let key = Shelf(u128::from_str_radix(shelf, 16).ok()?).key(id.parse().ok()?);
        (key.to_string() == name).then_some(key)
    }
}

/// The file's name.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}-{}.index", self.shelf.0, self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::dataset;

    #[test]
    fn datasets_share_a_shelf_only_with_the_same_namespace_and_url() {
        let shelf = |namespace: &str, name: &str, url: &str| {
            let mut dataset = dataset();
            dataset.metadata.namespace = Some(namespace.into());
            dataset.metadata.name = Some(name.into());
            dataset.spec.source.url = url.into();
            Shelf::of(&dataset)
        };
        let first = shelf("a", "one", "s3://b/p");
        assert_eq!(first, shelf("a", "two", "s3://b/p/"));
        assert_ne!(first, shelf("b", "one", "s3://b/p"));
        assert_ne!(first, shelf("a", "one", "s3://b/q"));
    }
}
