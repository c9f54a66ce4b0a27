//! Events: posted in the background, never twice alike, and never in a flood.
//!
//! `kube`'s recorder folds events by their reason alone, and so would drop the name of every
//! changed object but the first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use larder_crds::{Dataset, DatasetCache, Region};
use tokio::sync::mpsc;

use crate::memo::Memo;
use crate::trouble::clip;

const WINDOW: Duration = Duration::from_secs(600);
/// For one reason, on one object, in one window.
const MAX_EVENTS: usize = 20;
/// The gates of a large job open within seconds, each with an event.
const MAX_QUEUED: usize = 8192;
/// The API server refuses more.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: &str, message: String) -> Self {
        Self {
            warning: false,
            reason: reason.to_owned(),
            message,
        }
    }

    pub fn warning(reason: &str, message: String) -> Self {
        Self {
            warning: true,
            ..Self::normal(reason, message)
        }
    }
}

/// What an event can be about.
pub trait Subject {
    fn reference(&self) -> ObjectReference;
}

macro_rules! subjects {
    ($($resource:ty),*) => {$(
        impl Subject for $resource {
            fn reference(&self) -> ObjectReference {
                self.object_ref(&())
            }
        }
    )*};
}

subjects!(Dataset, DatasetCache, Region);

impl Subject for ObjectReference {
    fn reference(&self) -> ObjectReference {
        self.clone()
    }
}

impl<S: Subject> Subject for Arc<S> {
    fn reference(&self) -> ObjectReference {
        S::reference(self)
    }
}

pub struct Events {
    queue: mpsc::Sender<Event>,
    limiter: Limiter,
}

impl Events {
    pub fn start(client: Client) -> Self {
        let (queue, mut queued) = mpsc::channel::<Event>(MAX_QUEUED);
        tokio::spawn(async move {
            while let Some(event) = queued.recv().await {
                post_or_log(&client, &event).await;
            }
        });
        Self {
            queue,
            limiter: Limiter::default(),
        }
    }

    pub fn publish(&self, subject: &impl Subject, notice: Notice) {
        let regarding = subject.reference();
        let uid = regarding.uid.as_deref().unwrap_or_default();
        if !self.limiter.admits(uid, &notice, Instant::now()) {
            return;
        }
        if self.queue.try_send(event(regarding, notice)).is_err() {
            tracing::warn!("an event was dropped: the API server takes them too slowly");
        }
    }
}

/// For a replica that does not lead, and so has no `Events`.
pub async fn post_now(client: &Client, subject: &impl Subject, notice: Notice) {
    post_or_log(client, &event(subject.reference(), notice)).await;
}

/// Logs it too.
fn event(regarding: ObjectReference, notice: Notice) -> Event {
    let (kind, namespace) = (regarding.kind.as_deref(), regarding.namespace.clone());
    let name = regarding.name.as_deref().unwrap_or_default();
    let type_ = if notice.warning { "Warning" } else { "Normal" };
    let note = clip(notice.message, MAX_NOTE_BYTES);
    tracing::info!(kind, namespace, name, reason = notice.reason, note);
    Event {
        metadata: ObjectMeta {
            generate_name: Some(format!(
                "{}-",
                name[..name.floor_char_boundary(50)].replace('.', "-")
            )),
            // Where kubectl looks for the events of an object that has no namespace.
            namespace: namespace.or_else(|| Some("default".to_owned())),
            ..ObjectMeta::default()
        },
        regarding: Some(regarding),
        event_time: Some(MicroTime(Timestamp::now())),
        type_: Some(type_.to_owned()),
        action: Some("Reconcile".to_owned()),
        reason: Some(notice.reason),
        note: Some(note),
        reporting_controller: Some("larder.dev/operator".to_owned()),
        reporting_instance: Some("leader".to_owned()),
        ..Event::default()
    }
}

async fn post_or_log(client: &Client, event: &Event) {
    if let Err(error) = post(client, event).await {
        tracing::warn!(%error, "an event was not posted");
    }
}

async fn post(client: &Client, event: &Event) -> Result<(), crate::Error> {
    let api = Api::namespaced(client.clone(), &event.namespace().unwrap_or_default());
    let params = PostParams::default();
    match tokio::time::timeout(Duration::from_secs(10), api.create(&params, event)).await? {
        Err(kube::Error::Api(refusal)) if namespace_is_going(&refusal) => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

fn namespace_is_going(refusal: &kube::core::Status) -> bool {
    let mut causes = refusal.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}

/// The hashes of the messages that were posted lately, by object and reason.
struct Limiter(Memo<(String, String), Vec<blake3::Hash>>);

impl Default for Limiter {
    fn default() -> Self {
        Self(Memo::new(WINDOW, 16_384))
    }
}

impl Limiter {
    fn admits(&self, uid: &str, notice: &Notice, now: Instant) -> bool {
        let key = (uid.to_owned(), notice.reason.clone());
        let message = blake3::hash(notice.message.as_bytes());
        let mut posted = self.0.get(&key, now).unwrap_or_default();
        if posted.len() >= MAX_EVENTS || posted.contains(&message) {
            return false;
        }
        posted.push(message);
        self.0.put(key, posted, now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(object: usize) -> Notice {
        Notice::warning("ObjectChanged", format!("object {object}"))
    }

    #[test]
    fn a_repeat_is_dropped_until_the_window_ends() {
        let (limiter, now) = (Limiter::default(), Instant::now());
        assert!(limiter.admits("a", &changed(1), now));
        assert!(!limiter.admits("a", &changed(1), now));
        assert!(limiter.admits("a", &changed(1), now + WINDOW));
    }

    #[test]
    fn a_flood_is_cut_short_and_silences_no_other_reason_or_dataset() {
        let (limiter, now) = (Limiter::default(), Instant::now());
        let admitted = (0..1000).filter(|&object| limiter.admits("a", &changed(object), now));
        assert_eq!(admitted.count(), MAX_EVENTS);
        assert!(limiter.admits("b", &changed(1), now));
        assert!(limiter.admits("a", &Notice::warning("ReadFailed", "x".into()), now));
    }
}
