//! Changes the bucket one object at a time, and shows each change to a watcher.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::store::{Object, Objects};
use super::{Labels, State};

pub(super) type Watcher = Box<dyn FnMut(Change<'_>, Contents<'_>) + Send>;

#[derive(Default)]
pub(super) struct Watch {
    pub watcher: Option<Watcher>,
    /// On the server's thread it would fail no test, so it waits for the test's own.
    pub panic: Option<Box<dyn Any + Send>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    /// The key was put, copied to or completed.
    Written(&'a [u8]),
    Deleted(&'a [u8]),
}

/// The whole bucket at one moment.
#[derive(Clone, Copy)]
pub struct Contents<'a>(pub(super) &'a Objects);

impl<'a> Contents<'a> {
    /// Sorted.
    pub fn keys(self) -> impl Iterator<Item = &'a [u8]> {
        self.0.keys().map(|key| &**key)
    }

    pub fn size(self, key: impl AsRef<[u8]>) -> Option<u64> {
        Some(self.0.get(key.as_ref())?.body.len())
    }

    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        let body = &self.0.get(key.as_ref())?.body;
        Some(body.read(0..body.len()))
    }

    pub fn labels(self, key: impl AsRef<[u8]>) -> Option<Labels> {
        Some(self.0.get(key.as_ref())?.labels.clone())
    }
}

impl State {
    /// Every change goes through here. `None` deletes.
    pub(super) fn set(&self, key: &[u8], object: Option<Object>) {
        let mut objects = self.objects.write();
        let change = match object {
            Some(object) => {
                objects.insert(key.into(), object);
                Change::Written(key)
            }
            None if objects.remove(key).is_some() => Change::Deleted(key),
            None => return,
        };
        let watch = &mut *self.watch.lock();
        if let Some(watcher) = &mut watch.watcher
            && let Err(panic) =
                catch_unwind(AssertUnwindSafe(|| watcher(change, Contents(&objects))))
        {
            (watch.watcher, watch.panic) = (None, Some(panic));
        }
    }
}
