//! The operator's Prometheus metrics. No label names a Dataset, so their number is fixed.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

type By<const LABELS: usize, M> = Family<[(&'static str, String); LABELS], M>;

pub struct Metrics {
    pub(crate) leader: Gauge,
    pub(crate) datasets: By<2, Gauge>,
    pub(crate) groups: Gauge,
    pub(crate) reconciles: By<1, Counter>,
    pub(crate) status_writes: Counter,
    pub(crate) listings: By<1, Counter>,
    pub(crate) listings_pending: Gauge,
    pub(crate) listing_seconds: Histogram,
    pub(crate) catalog_indexes: Gauge,
    pub(crate) catalog_bytes: Gauge,
    pub(crate) indexes_recovered: Counter,
    pub(crate) requests: By<2, Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let r = registry.sub_registry_with_prefix("larder_operator");
        let listing_seconds = Histogram::new(exponential_buckets(0.1, 3.0, 10));
        let help = "How long listings took, without their wait for a turn";
        r.register("listing_seconds", help, listing_seconds.clone());
        Self {
            leader: add(r, "leader", "1 on the replica that leads"),
            datasets: add(r, "datasets", "Datasets, by their Ready condition"),
            groups: add(r, "groups", "Groups of pods that are held to a snapshot"),
            reconciles: add(r, "reconciles", "Passes over a Dataset, by result"),
            status_writes: add(r, "status_writes", "Writes of a Dataset's status"),
            listings: add(r, "listings", "Listings that ended, by reason"),
            listings_pending: add(r, "listings_pending", "Listings that run or wait"),
            listing_seconds,
            catalog_indexes: add(r, "catalog_indexes", "Indexes in the catalog"),
            catalog_bytes: add(r, "catalog_bytes", "The size of those indexes"),
            indexes_recovered: add(r, "indexes_recovered", "Indexes that nodes gave back"),
            requests: add(r, "requests", "Calls from nodes, by method and code"),
        }
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
