//! The worker's view of those who hold its parcels.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::net::SendFlags;

use crate::keeper_link::{self, GREETING_LIMIT, Greeting, KeeperLink};
use crate::store::Store;
use crate::wire::{self, Kind};
use crate::{Parcel, Parent, sealed};

/// A parent with a parcel of this name has been given everything, and so knows best.
const WHOLE: &str = ".whole";
/// How long a change waits to be with a keeper that had kept up so far.
const KEEPER_PATIENCE: Duration = Duration::from_millis(250);

/// Cheap to clone. The default has no parent and no keeper: parcels last as long as it does.
#[derive(Clone, Default)]
pub struct Holders {
    shared: Arc<Shared>,
    parent: Option<&'static Parent>,
    bell: Option<Arc<UnixStream>>,
}

#[derive(Default)]
pub(crate) struct Shared {
    pub state: Mutex<State>,
    pub kept: Condvar,
    /// Held through a change, so that the parent sees changes in the same order.
    changing: Mutex<()>,
}

#[derive(Default)]
pub(crate) struct State {
    pub parcels: BTreeMap<String, Arc<Parcel>>,
    /// The names that the keeper is wrong about. `None` while there is no keeper.
    pub unsent: Option<BTreeSet<String>>,
    pub is_kept: bool,
}

impl Shared {
    pub fn next_unsent(&self) -> Option<(String, Option<Arc<Parcel>>)> {
        let mut state = self.state.lock();
        let name = state.unsent.as_mut()?.pop_first()?;
        let parcel = state.parcels.get(&name).cloned();
        Some((name, parcel))
    }
}

impl Holders {
    /// Takes back what an earlier worker left: from the parent, or if that is new, from the keeper.
    /// From then on both are given every change, and a keeper that comes later is given everything.
    /// Call it once in a process. It blocks.
    pub fn connect(keeper_socket: Option<&Path>) -> Self {
        Self::connect_patiently(keeper_socket, || false)
    }

    /// The same, but it waits for a keeper that does not answer for as long as `is_needed`.
    pub fn connect_patiently(keeper_socket: Option<&Path>, is_needed: impl Fn() -> bool) -> Self {
        let mut holders = Self {
            parent: Parent::get(),
            ..Self::default()
        };
        let from_parent = holders.parent.map(|parent| Store::take(&parent.link));
        let mut held = from_parent
            .transpose()
            .unwrap_or_else(|error| {
                tracing::error!("cannot take back what the parent holds: {error}");
                None
            })
            .unwrap_or_default();
        let is_whole = held.0.remove(WHOLE).is_some();
        let mut greeting = keeper_socket
            .filter(|_| !is_whole)
            .and_then(|path| keeper_link::take_back(path, GREETING_LIMIT, is_needed));
        if let Some(greeting) = &mut greeting {
            held.0.append(&mut greeting.held.0);
        }
        if !is_whole {
            for (name, parcel) in &held.0 {
                holders.tell_parent(name, Some(parcel));
            }
            holders.tell_parent(WHOLE, Some(&Parcel::default()));
        }
        let parcels = held
            .0
            .into_iter()
            .map(|(name, parcel)| (name, Arc::new(parcel)));
        holders.shared.state.lock().parcels = parcels.collect();
        if let Some(path) = keeper_socket
            && let Err(error) = holders.follow_keeper(path, greeting)
        {
            tracing::error!("mounts will end with this pod: cannot talk to the keeper: {error}");
        }
        holders
    }

    fn follow_keeper(&mut self, path: &Path, first: Option<Greeting>) -> io::Result<()> {
        let (ringer, bell) = UnixStream::pair()?;
        let (path, shared) = (path.to_owned(), self.shared.clone());
        let thread = std::thread::Builder::new().name("keeper".into());
        thread.spawn(move || KeeperLink { path, shared, bell }.run(first))?;
        self.bell = Some(Arc::new(ringer));
        Ok(())
    }

    /// In order.
    pub fn names(&self, prefix: &str) -> Vec<String> {
        let state = self.shared.state.lock();
        let names = state.parcels.keys().filter(|name| name.starts_with(prefix));
        names.cloned().collect()
    }

    /// A copy. The parcel stays held.
    pub fn get(&self, name: &str) -> Option<Parcel> {
        let parcel = self.shared.state.lock().parcels.get(name)?.clone();
        let copy = parcel.try_clone();
        copy.inspect_err(|error| tracing::error!(name, %error, "cannot copy a parcel"))
            .ok()
    }

    /// Replaces the parcel of that name. On return it outlasts the worker.
    pub fn put(&self, name: &str, parcel: Parcel) {
        match wire::fits(name, &parcel) {
            true => self.set(name, Some(Arc::new(parcel))),
            false => tracing::error!(name, "a parcel is too large to be handed over"),
        }
    }

    pub fn remove(&self, name: &str) {
        self.set(name, None);
    }

    /// A parcel of any size.
    pub fn put_bytes(&self, name: &str, bytes: &[u8]) {
        match sealed("parcel", bytes) {
            Ok(file) => {
                let descriptors = vec![file.into()];
                self.put(
                    name,
                    Parcel {
                        descriptors,
                        ..Parcel::default()
                    },
                );
            }
            Err(error) => tracing::error!(name, %error, "cannot hand a parcel over"),
        }
    }

    pub fn get_bytes(&self, name: &str) -> Option<Vec<u8>> {
        let file = File::from(self.get(name)?.descriptors.pop()?);
        let mut bytes = vec![0; file.metadata().ok()?.len().try_into().ok()?];
        file.read_exact_at(&mut bytes, 0).ok()?;
        Some(bytes)
    }

    /// Whether it was told of a keeper, which may be away.
    pub fn expects_keeper(&self) -> bool {
        self.bell.is_some()
    }

    /// Whether the keeper has everything now.
    pub fn is_kept(&self) -> bool {
        self.shared.state.lock().is_kept
    }

    /// Tells the parent that the start worked, so that from now on it replaces a worker that fails.
    pub fn ready(&self) {
        if let Some(parent) = self.parent {
            let _ = parent.link.say(Kind::READY);
        }
    }

    /// How many workers of this parent came before this one.
    pub fn restarts(&self) -> u64 {
        self.parent.map_or(0, |parent| parent.restarts)
    }

    fn set(&self, name: &str, parcel: Option<Arc<Parcel>>) {
        let changing = self.shared.changing.lock();
        self.tell_parent(name, parcel.as_deref());
        let mut state = self.shared.state.lock();
        // Closed after the lock is released: the last descriptor of a large file takes a while.
        let _replaced = match parcel {
            Some(parcel) => state.parcels.insert(name.to_owned(), parcel),
            None => state.parcels.remove(name),
        };
        drop(changing);
        if let Some((unsent, bell)) = state.unsent.as_mut().zip(self.bell.as_ref()) {
            unsent.insert(name.to_owned());
            // If it is full, it is ringing.
            let _ = rustix::net::send(bell, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            if std::mem::take(&mut state.is_kept) {
                let is_sending = |state: &mut State| !state.is_kept && state.unsent.is_some();
                (self.shared.kept).wait_while_for(&mut state, is_sending, KEEPER_PATIENCE);
            }
        }
        drop(state);
    }

    fn tell_parent(&self, name: &str, parcel: Option<&Parcel>) {
        if let Some(Err(error)) = self.parent.map(|parent| parent.link.set(name, parcel)) {
            tracing::error!(name, %error, "cannot hand a parcel to the parent");
        }
    }
}
