//! What a Region and its Nodes say of the nodes' disks. Pure.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;

use super::Member;
use crate::events::Notice;

/// The status, reason and message of `DisksHealthy`. None while that is not known.
pub fn verdict(members: &[Member]) -> Option<(&'static str, &'static str, String)> {
    let mut faulty = members
        .iter()
        .filter_map(|it| Some((&it.name, it.fault.as_ref()?)));
    let Some((node, fault)) = faulty.next() else {
        let is_known = members.iter().all(|it| it.disk.is_some());
        let message = "no node reports a fault of its cache.".to_owned();
        return is_known.then_some(("True", "DisksHealthy", message));
    };
    let message = match faulty.count() {
        0 => format!("on the node {node}, {fault}"),
        others => format!("{} nodes have a fault. On {node}, {fault}", others + 1),
    };
    Some(("False", "DiskFault", message))
}

/// The fault that each Node has had an event for.
#[derive(Default)]
pub struct Told(BTreeMap<String, String>);

impl Told {
    pub fn news(&mut self, members: &[Member]) -> Vec<(ObjectReference, Notice)> {
        let (before, mut news) = (std::mem::take(&mut self.0), Vec::new());
        for Member { name, fault, .. } in members {
            self.0.extend(fault.clone().map(|it| (name.clone(), it)));
            let notice = match fault {
                _ if fault.as_ref() == before.get(name) => continue,
                Some(fault) => Notice::warning("DiskFault", format!("Larder's cache: {fault}")),
                None => Notice::normal("DiskRecovered", "Larder's cache works again.".into()),
            };
            let node = ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Node".into()),
                name: Some(name.clone()),
                // As the kubelet does, and as `kubectl describe node` expects.
                uid: Some(name.clone()),
                ..ObjectReference::default()
            };
            news.push((node, notice));
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::region::members::Presence;

    #[test]
    fn a_fault_and_its_end_are_each_told_once() {
        let mut told = Told::default();
        let steps = [
            (None, "True", None),
            (Some("full"), "False", Some("DiskFault")),
            (Some("full"), "False", None),
            (None, "True", Some("DiskRecovered")),
        ];
        for (fault, status, event) in steps {
            let members = [Member {
                name: "a".into(),
                labels: BTreeMap::new(),
                presence: Presence::Fresh,
                disk: Some(1),
                memory: Some(0),
                used: 0,
                fault: fault.map(String::from),
            }];
            assert_eq!(verdict(&members).unwrap().0, status);
            let news = told.news(&members);
            assert_eq!(news.first().map(|it| it.1.reason.as_str()), event);
        }
    }
}
