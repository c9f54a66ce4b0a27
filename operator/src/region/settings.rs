//! A Region's spec, checked. Pure.

use std::path::PathBuf;
use std::sync::Arc;

use kube::ResourceExt;
use larder_crds::{Region, RegionStore, StoreSecretRef};
use larder_origin::{SourceSpec, SourceUrl};

use crate::store::Rules;
use crate::trouble::{Reason, Trouble};

#[derive(Debug, PartialEq)]
pub struct StoreSettings {
    pub source: SourceSpec,
    pub secret: Option<StoreSecretRef>,
    pub rules: Rules,
}

fn invalid(error: impl ToString) -> Trouble {
    Trouble::new(Reason::InvalidSpec, error)
}

/// None for a Region without a store. `regions` has them all, the oldest first.
pub fn check(
    region: &Region,
    regions: &[Arc<Region>],
    store_paths: &[PathBuf],
) -> Result<Option<StoreSettings>, Trouble> {
    let eviction = &region.spec.eviction;
    let expire_after_idle = eviction.expire_after_idle().map_err(invalid)?;
    region.spec.hydration_rate().map_err(invalid)?;
    let Some(store) = &region.spec.store else {
        return Ok(None);
    };
    let url = store.url.parse::<SourceUrl>();
    let url = url.map_err(|error| invalid(format!("spec.store.url: {error}")))?;
    let capacity = store.capacity().map_err(invalid)?.bytes();
    if let Some(folder) = url.folder()
        && !store_paths.iter().any(|path| folder.starts_with(path))
    {
        let message = format!(
            "the store's folder {folder:?} is not under a path that Larder may write to. Add the \
             path to the chart value storePaths."
        );
        return Err(Trouble::new(Reason::NotAllowed, message));
    }
    let mut older = regions
        .iter()
        .take_while(|it| it.metadata.name != region.metadata.name);
    if let Some(owner) = older.find(|it| it.spec.store.as_ref().and_then(place) == place(store)) {
        let message = format!(
            "the Region {:?} already uses the store {url}, and each would delete the other's data. \
             Give spec.store.url another prefix.",
            owner.name_any()
        );
        return Err(Trouble::new(Reason::StoreInUse, message));
    }
    let share = |percent: u8| (u128::from(capacity) * u128::from(percent.min(100)) / 100) as u64;
    let high = share(eviction.high_watermark_percent);
    Ok(Some(StoreSettings {
        source: SourceSpec {
            url,
            endpoint: store.endpoint.clone(),
            region: store.region.clone(),
            anonymous: false,
        },
        secret: store.secret_ref.clone(),
        rules: Rules {
            low: share(eviction.low_watermark_percent).min(high),
            capacity,
            high,
            expire_after_idle,
        },
    }))
}

/// What makes two stores the same one.
fn place(store: &RegionStore) -> Option<(SourceUrl, String)> {
    let endpoint = store.endpoint.as_deref().unwrap_or_default();
    let endpoint = endpoint.trim_end_matches('/').to_ascii_lowercase();
    Some((store.url.parse().ok()?, endpoint))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::object;

    fn region(name: &str, store: Value) -> Arc<Region> {
        Arc::new(object(
            json!({"metadata": {"name": name}, "spec": {"store": store}}),
        ))
    }

    #[test]
    fn a_store_that_cannot_work_is_refused_with_its_field_or_its_owner() {
        let taken = json!({"url": "s3://flash/a", "endpoint": "http://Minio/", "capacity": 1});
        #[rustfmt::skip]
        let cases = [
            (json!(null), None),
            (json!({"url": "s3://flash/a", "capacity": "1Ti"}), None),
            (json!({"url": "s3://flash/a/b", "endpoint": "http://minio", "capacity": "1Ti"}), None),
            (json!({"url": "file:///mnt/fast/larder", "capacity": 4096}), None),
            (json!({"url": "s3://flash/a/", "endpoint": "http://minio", "capacity": 1}), Some((Reason::StoreInUse, "\"old\""))),
            (json!({"url": "s3://my bucket", "capacity": 1}), Some((Reason::InvalidSpec, "spec.store.url"))),
            (json!({"url": "s3://b", "capacity": "lots"}), Some((Reason::InvalidSpec, "spec.store.capacity"))),
            (json!({"url": "file:///mnt/faster", "capacity": 1}), Some((Reason::NotAllowed, "storePaths"))),
            (json!({"url": "file:///mnt/fast/../etc", "capacity": 1}), Some((Reason::InvalidSpec, ".."))),
        ];
        for (store, expected) in cases {
            let regions = [region("old", taken.clone()), region("new", store.clone())];
            let check = |at: usize| check(&regions[at], &regions, &["/mnt/fast".into()]);
            assert!(check(0).is_ok());
            match (check(1), expected) {
                (Ok(_), None) => {}
                (Err(it), Some((reason, says)))
                    if it.reason == reason && it.message.contains(says) => {}
                (found, _) => panic!("{store}: {found:?}"),
            }
        }
    }

    #[test]
    fn watermarks_are_shares_of_any_capacity() {
        let region = region("r", json!({"url": "s3://b", "capacity": "5E"}));
        let rules = check(&region, &[], &[]).unwrap().unwrap().rules;
        let unit = 5 * 10_u64.pow(17);
        assert_eq!((rules.high, rules.low), (9 * unit, 8 * unit));
    }
}
