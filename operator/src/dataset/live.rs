//! Whether pods can mount a ReadWrite Dataset. It has no snapshot: its listing only shows that the
//! bucket answers. Pure. The rest of its status is `folder`'s.

use jiff::Timestamp;
use larder_crds::{Dataset, READY};

use super::plan::{HEALTHY_POLL, Need, Plan, Seen, TROUBLED_POLL, step};
use super::{notices, set_condition};
use crate::listing::{Inputs, Job};
use crate::trouble::Reason;

pub fn plan(dataset: &Dataset, seen: &Seen, now: Timestamp) -> Plan {
    let before = dataset.status.clone().unwrap_or_default();
    let (mut status, spec) = (before.clone(), Some(Inputs::of(dataset).spec));
    if seen.job.as_ref().and_then(Job::listed).is_some() {
        status.observed_spec.clone_from(&spec);
    }
    let need = (status.observed_spec != spec).then_some(Need::Spec);
    let failure = need.and(seen.job.as_ref()).and_then(Job::failure);
    let trouble = seen.barred.as_ref().or(failure.map(|it| &it.trouble));
    let trouble = trouble.or(seen.claim.as_ref().filter(|_| need.is_none()));
    let (reason, message) = match (trouble, need) {
        (Some(trouble), _) => (trouble.reason, &*trouble.message),
        (None, Some(_)) => (Reason::Listing, "the bucket is being tried."),
        (None, None) => (Reason::Writable, "pods share it as a live folder."),
    };
    let ready = (reason == Reason::Writable, reason, message.to_owned());
    set_condition(&mut status, dataset, READY, ready, now);
    status.observed_generation = dataset.metadata.generation;
    Plan {
        notices: notices::between(&before, &status),
        step: step(seen, need, failure, now),
        again: trouble.map_or(HEALTHY_POLL, |_| TROUBLED_POLL),
        status,
    }
}
