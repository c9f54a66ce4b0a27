//! The sources that mounts and Tasks read, and the rotation of their credentials.

use std::sync::{Arc, Weak};
use std::time::Duration;

use larder_origin::{Credentials, DEFAULT_READ_TIMEOUT, Source, SourceSpec};
use larder_proto::operator::{self as proto, Grant};
use parking_lot::Mutex;

use super::Error;
use super::table::Key;

#[derive(Default)]
pub struct Sources(Mutex<Vec<Weak<SourceLink>>>);

/// Gets each new set of credentials for as long as it is held.
pub struct SourceLink {
    pub key: Key,
    /// The latest terms, and the source that has them, once there is one.
    access: Mutex<(Terms, Option<Source>)>,
}

/// What the operator may change under a live mount.
#[derive(Clone)]
pub struct Terms {
    pub credentials: proto::Credentials,
    pub read_timeout_millis: Option<u64>,
}

impl Terms {
    pub fn of(grant: &Grant) -> Self {
        Self {
            credentials: grant.credentials.clone().unwrap_or_default(),
            read_timeout_millis: grant.read_timeout_millis,
        }
    }

    pub fn read_timeout(&self) -> Duration {
        (self.read_timeout_millis).map_or(DEFAULT_READ_TIMEOUT, Duration::from_millis)
    }

    fn apply(&self, source: &Source, before: &Self) {
        source.set_read_timeout(self.read_timeout());
        // Setting the same ones again would discard the tokens that were made from them.
        if self.credentials != before.credentials {
            source.set_credentials(for_origin(&self.credentials));
        }
    }
}

impl Sources {
    pub fn link(&self, key: Key, terms: Terms) -> Arc<SourceLink> {
        let access = Mutex::new((terms, None));
        let link = Arc::new(SourceLink { key, access });
        let mut links = self.0.lock();
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(&link));
        link
    }

    /// Each Dataset's source once, with its latest credentials.
    pub fn in_use(&self) -> Vec<(Key, proto::Credentials)> {
        let mut all = Vec::<(Key, _)>::new();
        for link in self.0.lock().iter().filter_map(Weak::upgrade) {
            let is_same = |it: &Key| it.dataset == link.key.dataset && it.source == link.key.source;
            if !all.iter().any(|(key, _)| is_same(key)) {
                all.push((link.key.clone(), link.terms().credentials));
            }
        }
        all
    }

    pub fn rotate(&self, grant: &Grant) {
        let (Some(dataset), Some(source), Some(_)) =
            (&grant.dataset, &grant.source, &grant.credentials)
        else {
            return;
        };
        for link in self.0.lock().iter().filter_map(Weak::upgrade) {
            if link.key.dataset == *dataset && is_same_place(&link.key.source, source) {
                link.set_terms(Terms::of(grant));
            }
        }
    }
}

impl SourceLink {
    /// A mount or a Task that is resumed must hold on to what is cached, whatever state its source is in.
    pub async fn connect(&self, is_resumed: bool) -> Result<Source, Error> {
        let first = self.terms();
        let credentials = for_origin(&first.credentials);
        let spec = spec_of(&self.key.source)?;
        let source = match is_resumed {
            true => Source::reconnect(spec, credentials).await?,
            false => Source::connect(spec, credentials).await?,
        };
        let (latest, slot) = &mut *self.access.lock();
        latest.apply(&source, &first);
        Ok(slot.insert(source).clone())
    }

    pub fn terms(&self) -> Terms {
        self.access.lock().0.clone()
    }

    pub fn set_terms(&self, terms: Terms) {
        let (current, source) = &mut *self.access.lock();
        if let Some(source) = source {
            terms.apply(source, current);
        }
        *current = terms;
    }
}

/// A region only says how to reach the bucket, so an edit of it must not end a mount's rotation.
fn is_same_place(linked: &proto::Source, granted: &proto::Source) -> bool {
    let region = linked.region.clone();
    *linked
        == proto::Source {
            region,
            ..granted.clone()
        }
}

pub fn spec_of(source: &proto::Source) -> Result<SourceSpec, Error> {
    Ok(SourceSpec {
        url: source.url.parse()?,
        endpoint: source.endpoint.clone(),
        region: source.region.clone(),
        anonymous: source.anonymous,
    })
}

pub fn for_origin(credentials: &proto::Credentials) -> Credentials {
    if credentials.ambient {
        Credentials::Ambient
    } else {
        Credentials::Keys(credentials.keys.clone())
    }
}
