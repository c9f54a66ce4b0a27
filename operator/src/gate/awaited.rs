//! The Datasets that gated pods wait for. Admission counts them as in use.

use std::collections::{HashMap, HashSet};

use parking_lot::RwLock;

/// Names of Datasets, by namespace.
#[derive(Default)]
pub struct Awaited(RwLock<HashMap<String, HashSet<String>>>);

impl Awaited {
    pub fn contains(&self, namespace: &str, dataset: &str) -> bool {
        let awaited = self.0.read();
        let names = awaited.get(namespace);
        names.is_some_and(|names| names.contains(dataset))
    }

    /// Takes namespaces and names.
    pub fn replace<'a>(&self, datasets: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let mut awaited = HashMap::<String, HashSet<String>>::new();
        for (namespace, name) in datasets {
            let names = awaited.entry(namespace.to_owned()).or_default();
            names.insert(name.to_owned());
        }
        *self.0.write() = awaited;
    }
}
