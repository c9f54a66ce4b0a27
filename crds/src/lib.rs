//! The custom resources of the API group `larder.dev`, and the YAML that the chart installs.

mod spec;
mod status;
mod yaml;

pub use spec::{Access, Dataset, DatasetSpec, SecretRef, Source};
pub use status::{DatasetStatus, Group, RecentSnapshot, SkippedKeys};
pub use yaml::{YamlError, dataset_yaml};

/// On a Dataset: each new value asks for one refresh.
pub const REFRESH_ANNOTATION: &str = "larder.dev/refresh";

/// On a pod: the pods that share a value read one snapshot.
pub const RUN_LABEL: &str = "larder.dev/run";

/// The condition that says whether a new pod can mount the Dataset.
pub const READY: &str = "Ready";

/// The condition that says whether the latest listing worked.
pub const REFRESHED: &str = "Refreshed";
