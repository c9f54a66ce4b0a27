//! The side of the node that is asked: it refers, declines, or sends pieces within its bound.

use std::rc::Rc;

use larder_core::ObjectId;
use larder_core::chunk::BLOCK;
use larder_core::referral::{SERVING_BYTES, SERVING_REQUESTS};

use crate::ask::{Ask, Call, Standing};
use crate::scenario::{PIECE, PIECES, Variant, ZONES};
use crate::world::{Event, Want, World};

/// How many pieces a node sends at once.
fn turns() -> u64 {
    (SERVING_BYTES / PIECE).min(SERVING_REQUESTS as u64)
}

impl Call {
    /// The same block, at the peer.
    fn supply(&self) -> Want {
        let (node, block) = (self.peer, self.want.block);
        Want { node, block }
    }
}

impl World {
    pub fn answer(&mut self, call: Rc<Call>) {
        if self.is_dead(call.peer) {
            return;
        }
        self.nodes[call.peer].requests += 1;
        let (supply, latency) = (call.supply(), self.latency(call.peer, call.want.node));
        // The first frame leaves at once, if only to say that the peer is waiting.
        let wait = self.clock.now() + latency - call.began;
        self.nodes[call.want.node].hedge.observe(wait);
        let holder = self.referral(&call);
        let is_here = self.pieces(supply) == PIECES;
        let is_past_peers = self.flight(supply).map(|flight| flight.is_past_peers);
        let declines = match call.ask {
            Ask::Home | Ask::Deputy => holder.is_some(),
            Ask::Copy => !is_here && is_past_peers.is_none(),
            Ask::Probe => !is_here && is_past_peers != Some(true),
        };
        if declines {
            return self.clock.after(latency, Event::Declined(call, holder));
        }
        if call.ask == Ask::Deputy {
            self.launch(supply, Standing::Deputy);
            self.pass_peers(supply);
        } else {
            self.launch(supply, Standing::Home);
        }
        self.send(call);
    }

    fn referral(&mut self, call: &Call) -> Option<usize> {
        let (object, start) = (
            ObjectId::from_bytes([0; 16]),
            call.want.block as u64 * BLOCK,
        );
        let span = start + u64::from(call.piece.get()) * PIECE..start + BLOCK;
        let (caller, now) = (call.want.node, self.clock.instant());
        let zone = ZONES[self.nodes[caller].zone];
        let node = &mut self.nodes[call.peer];
        if let Some(failed) = call.after {
            node.referrals.failed(object, &span, &failed);
        }
        let stands_in = call.ask == Ask::Deputy && call.after.is_none();
        if !(call.ask == Ask::Home || stands_in) || self.scenario.variant != Variant::Referrals {
            return None;
        }
        let is_busy = turns() - node.serving < turns() / 8;
        (node.referrals).route(object, &span, &caller, zone, true, is_busy, now)
    }

    /// Sends the call's next piece, or has it wait for that piece or for a turn.
    pub fn send(&mut self, call: Rc<Call>) {
        let has_hung_up = self.pieces(call.want) == PIECES;
        if has_hung_up || call.piece.get() == PIECES {
            return;
        }
        call.silent_since.set(None);
        if call.piece.get() >= self.pieces(call.supply()) {
            if let Some(flight) = self.flight(call.supply()) {
                flight.joined.push(call);
            }
            return;
        }
        let (now, node) = (self.clock.now(), &mut self.nodes[call.peer]);
        if node.serving == turns() {
            return node.queued.push_back(call);
        }
        node.serving += 1;
        call.silent_since.set(Some(now));
        self.clock.at(node.egress.send(now), Event::Sent(call));
    }

    pub fn sent(&mut self, call: Rc<Call>) {
        let (peer, caller) = (call.peer, call.want.node);
        if self.is_dead(peer) {
            return;
        }
        self.crossed += u64::from(self.nodes[peer].zone != self.nodes[caller].zone);
        let piece = call.piece.replace(call.piece.get() + 1);
        call.advanced.set(self.clock.now());
        self.deliver(call.want, piece, self.latency(peer, caller));
        let node = &mut self.nodes[peer];
        node.served += 1;
        node.serving -= 1;
        while self.nodes[peer].serving < turns()
            && let Some(next) = self.nodes[peer].queued.pop_front()
        {
            self.send(next);
        }
        self.send(call);
    }
}
