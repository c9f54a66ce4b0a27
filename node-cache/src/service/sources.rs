//! The sources that mounts and Tasks read, and the rotation of their credentials.

use std::sync::{Arc, Weak};

use larder_origin::{Credentials, Source, SourceSpec};
use larder_proto::operator::{self as proto, Grant};
use parking_lot::Mutex;

use super::Error;
use super::table::Key;

#[derive(Default)]
pub struct Sources(Mutex<Vec<Weak<SourceLink>>>);

/// Gets each new set of credentials for as long as it is held.
pub struct SourceLink {
    pub key: Key,
    /// The latest credentials, and the source that has them, once there is one.
    access: Mutex<(proto::Credentials, Option<Source>)>,
}

impl Sources {
    pub fn link(&self, key: Key, credentials: proto::Credentials) -> Arc<SourceLink> {
        let access = Mutex::new((credentials, None));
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
                all.push((link.key.clone(), link.access.lock().0.clone()));
            }
        }
        all
    }

    pub fn rotate(&self, grant: &Grant) {
        let (Some(dataset), Some(source), Some(credentials)) =
            (&grant.dataset, &grant.source, &grant.credentials)
        else {
            return;
        };
        for link in self.0.lock().iter().filter_map(Weak::upgrade) {
            if link.key.dataset == *dataset && is_same_place(&link.key.source, source) {
                link.set_credentials(credentials);
            }
        }
    }
}

impl SourceLink {
    pub async fn connect(&self) -> Result<Source, Error> {
        let first = self.access.lock().0.clone();
        let source = Source::connect(spec_of(&self.key.source)?, for_origin(&first)).await?;
        let (latest, slot) = &mut *self.access.lock();
        if *latest != first {
            source.set_credentials(for_origin(latest));
        }
        Ok(slot.insert(source).clone())
    }

    pub fn set_credentials(&self, credentials: &proto::Credentials) {
        let (current, source) = &mut *self.access.lock();
        // Setting the same ones again would discard the tokens that were made from them.
        if current != credentials {
            current.clone_from(credentials);
            if let Some(source) = source {
                source.set_credentials(for_origin(credentials));
            }
        }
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
