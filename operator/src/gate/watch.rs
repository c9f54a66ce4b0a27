//! The pods that wait at the gate. Only unscheduled pods are watched, and only gated ones kept.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use parking_lot::Mutex;

use super::pod::GatedPod;

/// By uid.
pub type GatedPods = HashMap<String, Arc<GatedPod>>;

#[derive(Default)]
pub struct Watch(Mutex<Option<GatedPods>>);

impl Watch {
    /// None until the first listing has ended.
    pub fn pods(&self) -> Option<GatedPods> {
        self.0.lock().clone()
    }

    /// For a pod whose gate is gone, before the watch says so.
    pub fn forget(&self, uid: &str) {
        if let Some(pods) = &mut *self.0.lock() {
            pods.remove(uid);
        }
    }

    pub async fn run(&self, client: Client) {
        let config = watcher::Config::default().fields("spec.nodeName=,status.phase=Pending");
        let events = watcher::watcher(Api::<Pod>::all(client), config).default_backoff();
        let (mut events, mut listed) = (pin!(events), GatedPods::new());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(pod)) => record(&mut listed, pod),
                Ok(Event::InitDone) => *self.0.lock() = Some(std::mem::take(&mut listed)),
                Ok(Event::Apply(pod)) => record(self.0.lock().get_or_insert_default(), pod),
                Ok(Event::Delete(pod)) => self.forget(&pod.metadata.uid.unwrap_or_default()),
                Err(error) => tracing::warn!(%error, "the watch of pods failed, and starts again"),
            }
        }
    }
}

fn record(pods: &mut GatedPods, pod: Pod) {
    let uid = pod.metadata.uid.clone().unwrap_or_default();
    match GatedPod::of(pod) {
        Some(pod) => pods.insert(uid, Arc::new(pod)),
        None => pods.remove(&uid),
    };
}
