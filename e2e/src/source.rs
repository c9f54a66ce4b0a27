//! A bucket that misbehaves on request, with the Datasets that `larder-reader` checks.

use std::sync::{Arc, Mutex, MutexGuard};

use larder_testbed::s3::{Body, Fault, Kind, Request};
use larder_testbed::{S3Server, content};
use serde_json::json;

use crate::canary::CANARY;
use crate::{Team, bucket, eventually, relay, require};

/// A Dataset. Its files are in `files/0` and `files/1`, and share their bodies to save memory.
pub(crate) struct Data {
    pub name: &'static str,
    bodies: usize,
    copies: usize,
    size: fn(usize) -> usize,
}

pub(crate) const SMALL: Data = Data {
    name: "small",
    bodies: 64,
    copies: 16,
    size: |n| 5000 + n * 3001,
};

/// Larger than the tiers of a chaos run, so that some reads are always cold. One body is large
/// enough to be read directly.
pub(crate) const LARGE: Data = Data {
    name: "large",
    bodies: 24,
    copies: 16,
    size: |n| {
        if n == 23 {
            17 << 20
        } else {
            600_000 + n * 100_003
        }
    },
};

impl Data {
    pub fn files(&self) -> usize {
        self.bodies * self.copies
    }
}

/// How many objects the Dataset `large` has in `spare/`, for tests to overwrite.
pub(crate) const SPARES: usize = 100;

#[derive(Default)]
struct State {
    /// Keys older than this have expired.
    generation: usize,
    fault: Option<Fault>,
    faulted: usize,
    served: usize,
}

pub struct Source<'a> {
    team: &'a Team,
    server: S3Server,
    state: Arc<Mutex<State>>,
}

impl Team {
    /// Makes the Datasets `small` and `large`, whose credentials are canaries.
    pub fn source(&self) -> Source<'_> {
        let address = relay::own_address(bucket::minio());
        let source = Source {
            team: self,
            server: S3Server::start_at(&self.namespace, address),
            state: Arc::default(),
        };
        let state = Arc::clone(&source.state);
        (source.server).on_request(move |request| state.lock().unwrap().answer(request));
        source.store_keys();
        for spare in 0..SPARES {
            source.write_spare(spare, "old");
        }
        let datasets = [SMALL, LARGE].map(|data| {
            source.fill(&data);
            let spec = json!({"url": source.server.url(data.name), "endpoint": source.server.endpoint(),
                "secretRef": {"name": "keys"}});
            self.dataset_with(data.name, json!({"source": spec}))
        });
        for dataset in datasets {
            dataset.ready();
        }
        source
    }
}

fn key_id(generation: usize) -> String {
    format!("{CANARY}id{generation}x")
}

impl State {
    fn answer(&mut self, request: &Request) -> Option<Fault> {
        let signed = request.header("authorization").unwrap_or_default();
        let fault = if signed.contains(&key_id(self.generation)) {
            self.fault.clone().filter(|_| request.kind == Kind::Get)
        } else {
            // S3, too, repeats the token in its answer.
            let token = request.header("x-amz-security-token").unwrap_or_default();
            let body = format!(
                "<Error><Code>ExpiredToken</Code><Message>The provided token has expired.</Message>\
                 <Token-0>{token}</Token-0></Error>"
            );
            let head = format!("HTTP/1.1 400 Bad Request\r\ncontent-length: {}", body.len());
            Some(Fault::Raw(format!("{head}\r\n\r\n{body}").into()))
        };
        match fault {
            Some(_) => self.faulted += 1,
            None => self.served += 1,
        }
        fault
    }
}

impl Source<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn fill(&self, data: &Data) {
        for n in 0..data.bodies {
            let bytes = content::bytes(n as u64, (data.size)(n));
            let (hash, body) = (blake3::hash(&bytes), Body::from(bytes));
            for copy in 0..data.copies {
                let key = format!("{}/files/{}/{copy}-{n:02}-{hash}", data.name, copy % 2);
                self.server.put(key, body.clone());
            }
        }
    }

    pub(crate) fn write_spare(&self, spare: usize, text: &str) {
        self.server.put(format!("large/spare/{spare}"), text);
    }

    fn store_keys(&self) {
        let generation = self.state().generation;
        let keys = json!({
            "AWS_ACCESS_KEY_ID": key_id(generation),
            "AWS_SECRET_ACCESS_KEY": format!("{CANARY}secret{generation}"),
            "AWS_SESSION_TOKEN": format!("{CANARY}token{generation}"),
        });
        let metadata = json!({"name": "keys"});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys});
        self.team.apply(secret);
    }

    /// Waits until it has answered that many more requests well.
    #[track_caller]
    pub fn serves(&self, requests: usize) {
        self.wait("cold reads", requests, |state| state.served);
    }

    #[track_caller]
    fn wait(&self, what: &str, more: usize, count: fn(&State) -> usize) {
        let before = count(&self.state());
        eventually(&format!("{more} {what} at the source"), || {
            let seen = count(&self.state()) - before;
            require(seen >= more, seen)
        });
    }

    /// Gives every read this fault, while `meanwhile` runs and until some have met it.
    #[track_caller]
    pub fn suffer(&self, fault: Fault, meanwhile: impl FnOnce()) {
        self.state().fault = Some(fault);
        self.wait("faulty answers", 3, |state| state.faulted);
        meanwhile();
        self.state().fault = None;
    }

    /// Lets the keys expire under a reader, and then puts new ones in the Secret.
    #[track_caller]
    pub fn rotate_keys(&self) {
        self.state().generation += 1;
        self.wait("refusals", 2, |state| state.faulted);
        self.store_keys();
        self.serves(1);
    }
}
