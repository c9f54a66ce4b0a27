//! The callers of one block, and who serves whom.
//!
//! A caller is only ever sent to one that asked before it first did, so there is no cycle. The
//! earliest holder with room gets it, so each level fills before the next, and the tree is shallow.

use std::ops::Range;
use std::time::Instant;

use super::{HOT, Zone};

/// How many callers are sent to one holder. Each gets that part of its bandwidth.
pub(super) const CHILDREN: u8 = 2;
/// How many callers of hot bytes the home serves, unless nobody else can.
pub(super) const FIRST_FEW: usize = 4;
/// With more holders than this, a tree starts again. It bounds the work of one call.
pub(super) const MAX_HOLDERS: usize = 2048;

pub(super) struct Call<'a, P> {
    pub span: &'a Range<u64>,
    pub caller: &'a P,
    pub zone: Zone,
    /// It comes from the home's own zone.
    pub is_near: bool,
    pub keeps: bool,
    pub is_busy: bool,
}

struct Holder<P> {
    peer: P,
    zone: Zone,
    span: Range<u64>,
    children: u8,
    /// The home serves it.
    is_root: bool,
    has_failed: bool,
}

impl<P> Holder<P> {
    fn offers(&self, span: &Range<u64>) -> bool {
        !self.has_failed && self.span.start <= span.start && span.end <= self.span.end
    }

    fn overlaps(&self, span: &Range<u64>) -> bool {
        self.span.start < span.end && span.start < self.span.end
    }
}

pub(super) struct Tree<P> {
    /// In the order of their calls.
    holders: Vec<Holder<P>>,
    last_call: Instant,
}

impl<P: Clone + PartialEq> Tree<P> {
    pub fn new(now: Instant) -> Self {
        Self {
            // Most blocks have one caller.
            holders: Vec::with_capacity(1),
            last_call: now,
        }
    }

    /// What it counts as against the bound on memory.
    pub fn weight(&self) -> usize {
        self.holders.len().max(1)
    }

    pub fn route(&mut self, call: &Call<'_, P>, now: Instant) -> Option<P> {
        let is_hot = now.duration_since(self.last_call) < HOT;
        self.last_call = now;
        if self.holders.len() >= MAX_HOLDERS {
            self.holders = Vec::new();
        }
        // The zone spares most comparisons of peers, which are what a call costs.
        let is_caller = |it: &Holder<P>| {
            it.zone == call.zone && it.overlaps(call.span) && it.peer == *call.caller
        };
        let first_call = self.holders.iter().position(is_caller);
        let (earlier, later) = {
            let at = first_call.unwrap_or(self.holders.len());
            self.holders.split_at_mut(at)
        };
        let parent = (is_hot || call.is_busy).then(|| parent(earlier, call));
        let parent = parent.flatten().map(|parent| {
            parent.children += 1;
            parent.peer.clone()
        });
        let is_known = |it: &Holder<P>| it.span == *call.span && is_caller(it);
        if call.keeps && !later.iter().any(is_known) {
            self.holders.push(Holder {
                peer: call.caller.clone(),
                zone: call.zone,
                span: call.span.clone(),
                children: 0,
                is_root: parent.is_none(),
                has_failed: false,
            });
        }
        parent
    }

    pub fn failed(&mut self, span: &Range<u64>, peer: &P) {
        for holder in &mut self.holders {
            holder.has_failed |= holder.overlaps(span) && holder.peer == *peer;
        }
    }
}

/// Which of the `earlier` callers is to serve this one, if the home is not.
fn parent<'a, P>(earlier: &'a mut [Holder<P>], call: &Call<'_, P>) -> Option<&'a mut Holder<P>> {
    let (mut roots, mut near_roots, mut in_zone, mut anywhere) = (0, 0, None, None);
    for holder in earlier.iter_mut().filter(|it| it.offers(call.span)) {
        let is_in_zone = holder.zone == call.zone;
        roots += usize::from(holder.is_root);
        near_roots += u8::from(holder.is_root && is_in_zone && near_roots < CHILDREN);
        if holder.children < CHILDREN {
            let best = if is_in_zone {
                &mut in_zone
            } else {
                &mut anywhere
            };
            best.get_or_insert(holder);
        }
        if in_zone.is_some() && (!call.is_near || near_roots == CHILDREN || roots >= FIRST_FEW) {
            return in_zone;
        }
    }
    match call.is_busy || roots >= FIRST_FEW {
        // Bytes that leave the home's zone only to come back would be paid for twice.
        true if call.is_near => in_zone,
        true => in_zone.or(anywhere),
        false => None,
    }
}
