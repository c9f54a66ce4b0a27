//! Which peers have failed. Readers pass them over until a ping answers, so each costs one hedge.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use larder_peer::{Contact, Endpoint};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{sleep, timeout};

/// It doubles each time that a peer fails again soon, as one with bad memory answers pings.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(60);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A peer that never answers has probably left. If not, it costs one more hedge.
const MAX_PINGS: u32 = 300;
/// A record that has not changed for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(120);
/// More than there can be calls under way.
const MAX_PULSES: usize = 8192;
const RACES_TO_LOSE: u32 = 3;

pub struct Health {
    endpoint: Endpoint,
    records: Mutex<HashMap<SocketAddr, Record>>,
    pulses: Mutex<HashMap<SocketAddr, Weak<Mutex<Instant>>>>,
    down: Gauge,
}

/// When a peer last said anything, on any of the calls that are under way.
pub type Pulse = Arc<Mutex<Instant>>;

struct Record {
    is_down: bool,
    rest: Duration,
    lost_races: u32,
    changed: Instant,
}

impl Health {
    pub fn new(endpoint: Endpoint, down: Gauge) -> Self {
        Self {
            endpoint,
            records: Mutex::default(),
            pulses: Mutex::default(),
            down,
        }
    }

    pub fn pulse(&self, peer: &Contact) -> Pulse {
        let mut pulses = self.pulses.lock();
        if pulses.len() >= MAX_PULSES {
            pulses.retain(|_, pulse| pulse.strong_count() > 0);
        }
        let known = pulses.entry(peer.address).or_default();
        let pulse = known
            .upgrade()
            .unwrap_or_else(|| Arc::new(Mutex::new(Instant::now())));
        *known = Arc::downgrade(&pulse);
        pulse
    }

    pub fn is_down(&self, peer: &Contact) -> bool {
        self.records
            .lock()
            .get(&peer.address)
            .is_some_and(|it| it.is_down)
    }

    pub fn served(&self, peer: &Contact) {
        if let Some(record) = self.records.lock().get_mut(&peer.address) {
            record.lost_races = 0;
        }
    }

    pub fn lost_race(self: &Arc<Self>, peer: &Contact) {
        let lost = self.change(peer.address, |record| {
            record.lost_races += 1;
            record.lost_races
        });
        if lost >= RACES_TO_LOSE {
            self.failed(peer, "it is slow");
        }
    }

    pub fn failed(self: &Arc<Self>, peer: &Contact, why: impl Display) {
        let rest = self.change(peer.address, |record| {
            let rest = (!record.is_down).then_some(record.rest)?;
            (record.is_down, record.lost_races) = (true, 0);
            record.rest = (rest * 2).min(LONGEST_REST);
            Some(rest)
        });
        if let Some(rest) = rest {
            tracing::warn!(peer = %peer.name, address = %peer.address, "reads go past a peer: {why}");
            self.down.inc();
            tokio::spawn(self.clone().await_recovery(peer.address, rest));
        }
    }

    async fn await_recovery(self: Arc<Self>, address: SocketAddr, rest: Duration) {
        sleep(rest).await;
        for _ in 0..MAX_PINGS {
            if let Ok(Ok(peer)) = timeout(PING_INTERVAL, self.endpoint.ping(address)).await {
                tracing::info!(peer = %peer.name, %address, "a peer answers again");
                break;
            }
            sleep(PING_INTERVAL).await;
        }
        self.change(address, |record| record.is_down = false);
        self.down.dec();
    }

    fn change<T>(&self, address: SocketAddr, change: impl FnOnce(&mut Record) -> T) -> T {
        let (mut records, now) = (self.records.lock(), Instant::now());
        records.retain(|_, it| it.is_down || now - it.changed < MEMORY);
        let record = records.entry(address).or_insert(Record {
            is_down: false,
            rest: FIRST_REST,
            lost_races: 0,
            changed: now,
        });
        record.changed = now;
        change(record)
    }
}
