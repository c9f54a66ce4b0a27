//! The node's connection to its Region's store. Without one, reads go to the source.

use std::time::{Duration, Instant};

use larder_origin::Store;
use larder_proto::operator as proto;
use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::{info, warn};

use super::Error;
use super::sources::{for_origin, spec_of};

/// A mount waits this long for the store at most.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct StoreLink(Mutex<State>);

#[derive(Default)]
struct State {
    /// When the request was sent whose answer this follows. Answers can overtake each other.
    as_of: Option<Instant>,
    connection: Option<Connection>,
}

struct Connection {
    location: proto::Source,
    credentials: proto::Credentials,
    store: Result<Store, Error>,
}

impl StoreLink {
    /// Connects if the location is new or the last attempt failed, and else rotates the credentials.
    pub async fn follow(&self, wanted: Option<&proto::Store>, sent: Instant) {
        let location = wanted.and_then(|it| it.location.as_ref());
        let credentials = wanted.and_then(|it| it.credentials.as_ref());
        let mut fresh = None;
        if let Some(location) = location.filter(|it| self.at(it).is_none()) {
            fresh = Some(connect(location, credentials.cloned().unwrap_or_default()).await);
        }
        let state = &mut *self.0.lock();
        if state.as_of > Some(sent) {
            return;
        }
        state.as_of = Some(sent);
        let former = state.connection.take();
        let former = former.filter(|it| Some(&it.location) == location);
        state.connection = match (former, fresh) {
            (Some(mut working), _) if working.store.is_ok() => {
                working.rotate(credentials);
                Some(working)
            }
            (failed, Some(fresh)) => {
                match &fresh.store {
                    Ok(store) => info!(url = %store.url(), "using the Region's store"),
                    Err(error) if failed.is_none() => warn!("reads go to the source: {error}"),
                    Err(_) => {}
                }
                Some(fresh)
            }
            (failed, None) => failed,
        };
    }

    /// The store, if it is the one at `location` and can be used.
    pub fn at(&self, location: &proto::Source) -> Option<Store> {
        let state = self.0.lock();
        let connection = state.connection.as_ref()?;
        let store = connection.store.as_ref().ok()?;
        (connection.location == *location).then(|| store.clone())
    }

    pub fn failure(&self) -> Option<Error> {
        let state = self.0.lock();
        state.connection.as_ref()?.store.as_ref().err().cloned()
    }
}

impl Connection {
    fn rotate(&mut self, credentials: Option<&proto::Credentials>) {
        let changed = credentials.filter(|&it| *it != self.credentials);
        if let (Some(credentials), Ok(store)) = (changed, &self.store) {
            store.set_credentials(for_origin(credentials));
            self.credentials.clone_from(credentials);
        }
    }
}

async fn connect(location: &proto::Source, credentials: proto::Credentials) -> Connection {
    let attempt = async { Ok(Store::connect(spec_of(location)?, for_origin(&credentials)).await?) };
    let store = timeout(CONNECT_TIMEOUT, attempt).await;
    Connection {
        store: store.unwrap_or(Err(Error::StoreSilent)),
        location: location.clone(),
        credentials,
    }
}
