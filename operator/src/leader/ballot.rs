//! The rules of the election. Clocks of different machines are never compared: a Lease has expired
//! when this replica has itself seen it unchanged for its whole duration.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;

pub const LEASE_SECONDS: u16 = 15;
/// On the Lease: where its holder listens.
const ADDRESS: &str = "larder.dev/address";

pub struct Candidate {
    pub identity: String,
    pub address: SocketAddr,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    /// Take the Lease, or renew it.
    Claim,
    Follow(Option<SocketAddr>),
}

/// The last renewal that this replica saw, and when it first saw it.
#[derive(Default)]
pub struct Ballot(Option<(Option<MicroTime>, Instant)>);

impl Ballot {
    pub fn decide(&mut self, lease: &Lease, me: &Candidate, now: Instant) -> Move {
        let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.clone());
        self.0.take_if(|(seen, _)| *seen != renewed);
        let (_, since) = self.0.get_or_insert((renewed, now));
        let expired = now - *since >= Duration::from_secs(LEASE_SECONDS.into());
        // A Lease in this pod's own name is that of its earlier container, which has ended.
        if expired || holder(lease).is_none_or(|holder| holder == me.identity) {
            return Move::Claim;
        }
        let address = lease
            .annotations()
            .get(ADDRESS)
            .and_then(|text| text.parse().ok());
        // A new pod may have been given the dead leader's address.
        Move::Follow(address.filter(|address| *address != me.address))
    }
}

pub fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

pub fn claim(lease: &mut Lease, me: &Candidate, now: Timestamp) {
    let new_holder = holder(lease) != Some(&me.identity);
    lease
        .annotations_mut()
        .insert(ADDRESS.to_owned(), me.address.to_string());
    let spec = lease.spec.get_or_insert_default();
    if new_holder {
        spec.holder_identity = Some(me.identity.clone());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
    }
    spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
    spec.renew_time = Some(MicroTime(now));
}

pub fn release(lease: &mut Lease) {
    lease.annotations_mut().remove(ADDRESS);
    lease.spec.get_or_insert_default().holder_identity = None;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    fn candidate(number: u8) -> Candidate {
        Candidate {
            identity: format!("pod-{number}"),
            address: ([127, 0, 0, number], 7443).into(),
        }
    }

    fn held_by(holder: &Candidate) -> Lease {
        let mut lease = Lease::default();
        claim(&mut lease, holder, at(0));
        lease
    }

    #[test]
    fn a_lease_is_claimed_at_once_only_if_it_is_free_or_our_own() {
        let (me, other) = (candidate(1), candidate(2));
        let mut released = held_by(&other);
        release(&mut released);
        let dead_at_my_address = Candidate {
            address: me.address,
            ..candidate(3)
        };
        for (lease, expected) in [
            (Lease::default(), Move::Claim),
            (released, Move::Claim),
            (held_by(&me), Move::Claim),
            (held_by(&other), Move::Follow(Some(other.address))),
            (held_by(&dead_at_my_address), Move::Follow(None)),
        ] {
            assert_eq!(
                Ballot::default().decide(&lease, &me, Instant::now()),
                expected
            );
        }
    }

    #[test]
    fn a_leader_is_followed_while_it_renews_whatever_its_clock_says() {
        let (me, other) = (candidate(1), candidate(2));
        let (mut ballot, mut lease, start) = (Ballot::default(), Lease::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        let follow = Move::Follow(Some(other.address));
        for step in 0..=10 {
            claim(&mut lease, &other, at(-1000 * step as i64));
            assert_eq!(ballot.decide(&lease, &me, after(step * 10)), follow);
        }
        assert_eq!(ballot.decide(&lease, &me, after(114)), follow);
        assert_eq!(ballot.decide(&lease, &me, after(115)), Move::Claim);
    }
}
