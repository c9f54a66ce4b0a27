//! What a waiting pod does before the cache controller has its bearings.

use super::*;
use crate::catalog::Catalog;
use crate::context::Context;
use crate::fixtures::cluster::Cluster;
use crate::gate::{Gatekeeper, Watch};
use crate::{Metrics, Policy};

#[tokio::test]
async fn a_pod_uses_its_dataset_only_where_it_can_run_and_its_wait_has_yet_to_begin() {
    let (cluster, dir) = (Cluster::new(dataset()), tempfile::tempdir().unwrap());
    let (cx, _) = Context::new(
        cluster.client(),
        Policy::default(),
        Catalog::open(dir.path()).await.unwrap(),
        cluster.store(),
        Metrics::register(&mut Default::default()),
    );
    let regions = ["a", "b"].map(|pool| {
        let spec = json!({"nodeSelector": {"pool": pool}});
        Arc::new(object(json!({"metadata": {"name": pool}, "spec": spec})))
    });
    cx.regions.survey(regions.into(), std::iter::empty());
    let pod = Arc::new(pod(json!({"nodeSelector": {"pool": "a"}})));
    let (mut gate, pods) = (Gatekeeper::default(), [("pod-1".to_owned(), pod)].into());

    gate.turn(&cx, &Watch::default(), pods).await;

    let is_used = |region| cx.regions.last_use(region, &dataset()).is_in_use;
    assert_eq!(["a", "b"].map(is_used), [true, false]);
    assert!(gate.waiters.is_empty());
}
