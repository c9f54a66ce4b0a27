//! What goes into one answer to a Sync. A node refuses an answer that is too large, and so would
//! never hear from the operator again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use larder_crds::Dataset;
use larder_proto::operator as wire;
use prost::Message;
use tonic::Status;

use crate::cache::Order;
use crate::context::{namespace, uid};

/// The most that a node decodes.
const MESSAGE_LIMIT: usize = 4 << 20;
/// For grants and Tasks. The rest is for the peers, the store and the shelves of mounts.
const BUDGET: usize = 3 << 20;
/// A list item's tag and length.
const FRAMING: usize = 5;

#[derive(Default)]
pub struct Packed {
    pub grants: Vec<wire::Grant>,
    pub orders: Vec<Order>,
    /// The DatasetCaches whose Tasks wait until others are done, which makes those smaller.
    pub held_back: HashSet<String>,
}

/// The grants of mounts go first, and then Tasks with theirs, for as long as they fit.
pub async fn pack<F: Future<Output = Result<Option<wire::Grant>, Status>>>(
    mounted: Vec<Arc<Dataset>>,
    orders: Vec<Order>,
    grant_for: impl Fn(Arc<Dataset>) -> F,
) -> Result<Packed, Status> {
    let mounts = in_turns(mounted, |it| it).into_iter().map(|it| (it, None));
    let tasks = in_turns(orders, |it| &it.dataset).into_iter();
    let tasks = tasks.map(|order| (order.dataset.clone(), Some(order)));
    let items: Vec<(_, Option<Order>)> = mounts.chain(tasks).collect();
    let (mut packed, mut asked, mut left) = (Packed::default(), HashSet::new(), Some(BUDGET));
    for (dataset, order) in items {
        // A Task that is done fetches nothing, so caches at rest cost no read of a Secret.
        let is_needed = left.is_some() && order.as_ref().is_none_or(|it| !it.is_done);
        let grant = match is_needed && asked.insert(uid(&dataset).to_owned()) {
            true => grant_for(dataset).await?,
            false => None,
        };
        let size = grant.as_ref().map_or(0, |it| it.encoded_len() + FRAMING)
            + order.as_ref().map_or(0, |it| task_size(&it.task));
        left = left.and_then(|left| left.checked_sub(size));
        if left.is_some() {
            packed.grants.extend(grant);
            packed.orders.extend(order);
        } else {
            packed.held_back.extend(order.map(|it| it.task.cache));
        }
    }
    Ok(packed)
}

/// With its shelf, which repeats the ranges and the names.
fn task_size(task: &wire::Task) -> usize {
    task.keep_slots.len() + task.fill_slots.len() + 28 * task.selection.len() + 1024
}

/// Each namespace's first, then each one's second, so that none crowds the others out.
fn in_turns<T>(items: Vec<T>, dataset: impl Fn(&T) -> &Arc<Dataset>) -> Vec<T> {
    let mut counts = HashMap::<String, usize>::new();
    let turn = |item: T| {
        let count = counts.entry(namespace(dataset(&item)).to_owned());
        (*count.and_modify(|count| *count += 1).or_default(), item)
    };
    let mut turns: Vec<_> = items.into_iter().map(turn).collect();
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, item)| item).collect()
}

/// Drops what else is too much: a shelf may be wider than its Task, and mounts have them too. The
/// node's next report ends the lease of a shelf that it did not get.
pub fn trim(answer: &mut wire::SyncResponse) {
    let mut excess = answer.encoded_len().saturating_sub(MESSAGE_LIMIT);
    while excess > 0 {
        let shelf = answer.plan.as_mut().and_then(|plan| plan.shelves.pop());
        let size = shelf.map(|shelf| shelf.encoded_len());
        let Some(size) = size.or_else(|| Some(answer.wanted_indexes.pop()?.len())) else {
            return;
        };
        excess = excess.saturating_sub(size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::to_wire;
    use crate::fixtures::{dataset, id};

    fn named(namespace: &str, number: usize) -> Arc<Dataset> {
        let mut dataset = dataset();
        dataset.metadata.namespace = Some(namespace.to_owned());
        dataset.metadata.uid = Some(format!("{namespace}-{number}"));
        Arc::new(dataset)
    }

    fn orders(namespace: &str, count: usize, is_done: bool) -> Vec<Order> {
        let order = |dataset: Arc<Dataset>| Order {
            task: wire::Task {
                cache: uid(&dataset).to_owned(),
                keep_slots: vec![255; 2048],
                ..Default::default()
            },
            snapshot: id(1),
            is_fetching: !is_done,
            is_done,
            dataset,
        };
        (0..count).map(|it| order(named(namespace, it))).collect()
    }

    async fn largest_grant(dataset: Arc<Dataset>) -> Result<Option<wire::Grant>, Status> {
        let credentials = wire::Credentials {
            keys: [("KEY".to_owned(), "x".repeat(16_000))].into(),
            ambient: false,
        };
        Ok(Some(wire::Grant {
            dataset: Some(to_wire(&dataset)),
            credentials: Some(credentials),
            ..Default::default()
        }))
    }

    #[tokio::test]
    async fn large_credentials_hold_tasks_back_and_mounts_get_theirs_first() {
        for (mounts, expected) in [(0, (164, 164)), (100, (180, 80)), (400, (196, 0))] {
            let mounted = (0..mounts).map(|it| named("read", it)).collect();
            let packed = pack(mounted, orders("team", 500, false), largest_grant);
            let packed = packed.await.unwrap();
            assert_eq!((packed.grants.len(), packed.orders.len()), expected);
            assert_eq!(packed.held_back.len(), 500 - expected.1);
            let size: usize = packed.grants.iter().map(Message::encoded_len).sum();
            assert!(size <= BUDGET);
        }
    }

    #[tokio::test]
    async fn one_namespaces_tasks_do_not_crowd_out_anothers() {
        let mut all = orders("many", 2000, true);
        all.extend(orders("few", 3, true));
        let packed = pack(Vec::new(), all, largest_grant).await.unwrap();
        assert_eq!((packed.grants.len(), packed.orders.len()), (0, 1024));
        assert!(packed.held_back.iter().all(|it| it.starts_with("many")));
        assert!(!packed.held_back.contains("many-1020") && packed.held_back.contains("many-1021"));
    }

    #[test]
    fn wide_shelves_do_not_take_an_answer_past_the_limit() {
        let shelf = wire::Shelf {
            writable: vec![wire::EntryRange { start: 1, end: 2 }; 100_000],
            ..Default::default()
        };
        let plan = wire::Plan {
            shelves: vec![shelf; 10],
            ..Default::default()
        };
        let mut answer = wire::SyncResponse {
            plan: Some(plan),
            ..Default::default()
        };
        trim(&mut answer);
        assert!(answer.encoded_len() <= MESSAGE_LIMIT);
        assert_eq!(answer.plan.unwrap().shelves.len(), 6);
    }
}
