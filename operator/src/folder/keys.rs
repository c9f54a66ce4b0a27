//! The credentials of a folder's members. A namespace that is deleted loses its Secrets at once,
//! while its files may wait for hours. So the last keys of a Dataset that is being deleted are kept
//! in a Secret of Larder's own, until its members have left.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::PostParams;
use larder_crds::Dataset;
use larder_origin::Credentials;
use parking_lot::Mutex;

use crate::Error;
use crate::context::{Context, uid};
use crate::trouble::{Reason, Trouble};

/// Of the 1 MiB that a Secret holds. Keys past it are only in the leader's memory.
const MAX_STORED_BYTES: usize = 900 << 10;
const FORMAT: u8 = 1;

type Data = BTreeMap<String, ByteString>;

/// The last that were read, by the Dataset's uid.
#[derive(Default)]
pub struct Keys(Mutex<HashMap<String, BTreeMap<String, String>>>);

impl Keys {
    pub async fn get(
        &self,
        cx: &Context,
        dataset: &Dataset,
    ) -> Result<Result<Credentials, Trouble>, Error> {
        let opened = cx.gate.open_recent(dataset).await?;
        let is_going = dataset.metadata.deletion_timestamp.is_some();
        let mut last = self.0.lock();
        Ok(match opened {
            Ok(access) => {
                if let Credentials::Keys(keys) = &access.credentials {
                    last.insert(uid(dataset).to_owned(), keys.clone());
                }
                Ok(access.credentials)
            }
            Err(trouble) if is_going && trouble.reason == Reason::SecretNotFound => {
                let keys = last.get(uid(dataset)).cloned();
                keys.map(Credentials::Keys).ok_or(trouble)
            }
            Err(trouble) => Err(trouble),
        })
    }
}

/// The Secret that outlasts the leader.
pub struct Vault {
    api: Api<Secret>,
    name: String,
    /// None until it has been read.
    stored: Option<Data>,
}

impl Vault {
    pub fn new(api: Api<Secret>, name: String) -> Self {
        let stored = None;
        Self { api, name, stored }
    }

    /// `in_use` are the folders that have members.
    pub async fn keep(&mut self, keys: &Keys, in_use: &[Arc<Dataset>]) -> Result<(), Error> {
        let unusable = |error| Error::ChartObject(format!("Secret {}", self.name), error);
        if self.stored.is_none() {
            let secret = self.api.get(&self.name).await.map_err(unusable)?;
            let data = secret.data.unwrap_or_default();
            for (uid, value) in &data {
                if let Some(found) = decode(&value.0) {
                    keys.0.lock().entry(uid.clone()).or_insert(found);
                }
            }
            self.stored = Some(data);
        }
        let wanted = Some(wanted(keys, in_use));
        if self.stored != wanted {
            let mut secret = self.api.get(&self.name).await.map_err(unusable)?;
            secret.data.clone_from(&wanted);
            let params = PostParams::default();
            self.api.replace(&self.name, &params, &secret).await?;
            self.stored = wanted;
        }
        Ok(())
    }
}

/// Also forgets the keys that no member needs.
fn wanted(keys: &Keys, in_use: &[Arc<Dataset>]) -> Data {
    let in_use: BTreeMap<_, _> = in_use.iter().map(|it| (uid(it), it)).collect();
    let mut last = keys.0.lock();
    last.retain(|uid, _| in_use.contains_key(uid.as_str()));
    let going = in_use.iter();
    let going = going.filter(|(_, dataset)| dataset.metadata.deletion_timestamp.is_some());
    let entries = going.filter_map(|(uid, _)| Some((uid.to_string(), encode(last.get(*uid)?))));
    let mut size = 0;
    let fitting = entries.take_while(|(_, value)| {
        size += value.0.len();
        size <= MAX_STORED_BYTES
    });
    fitting.collect()
}

fn encode(keys: &BTreeMap<String, String>) -> ByteString {
    let json = serde_json::json!(keys).to_string();
    ByteString([&[FORMAT], json.as_bytes()].concat())
}

fn decode(value: &[u8]) -> Option<BTreeMap<String, String>> {
    serde_json::from_slice(value.strip_prefix(&[FORMAT])?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_of_keys_never_changes() {
        let (keys, stored) = ([("A".into(), "b".into())].into(), b"\x01{\"A\":\"b\"}");
        assert_eq!(encode(&keys).0, stored);
        assert_eq!(decode(stored), Some(keys));
    }
}
