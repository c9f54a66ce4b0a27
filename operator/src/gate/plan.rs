//! Whether one pod goes on waiting, given how long it has and what has advanced meanwhile. Pure.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::PreferredSchedulingTerm;
use larder_crds::PATIENCE_ANNOTATION;

use super::nodes;
use super::state::{Finding, Progress, State};
use crate::events::Notice;

/// A pod's wait raises its data's rank. Admission takes a few turns to act on that.
pub const SETTLE: SignedDuration = SignedDuration::from_secs(10);
/// A listing shows no progress, and that of a huge bucket is slow.
const LISTING_PATIENCE: SignedDuration = SignedDuration::from_hours(1);
/// A Dataset that is refreshed faster than it is fetched must not hold a pod for ever.
const MAX_FRESH_STARTS: u8 = 3;

/// The history of one pod's wait.
pub struct Wait {
    since: Timestamp,
    advanced: Timestamp,
    /// The best progress of each cache, and how often it has begun again.
    marks: HashMap<String, (Progress, u8)>,
    was_listing: bool,
    listings: u8,
}

impl Wait {
    pub fn new(now: Timestamp) -> Self {
        Self {
            since: now,
            advanced: now,
            marks: HashMap::new(),
            was_listing: false,
            listings: 0,
        }
    }

    pub fn age(&self, now: Timestamp) -> SignedDuration {
        now.duration_since(self.since)
    }

    fn observe(&mut self, findings: &[Finding], now: Timestamp) {
        let is_listing = findings.iter().any(|found| found.state == State::Listing);
        if self.was_listing && !is_listing && self.listings < MAX_FRESH_STARTS {
            self.listings += 1;
            self.advanced = now;
        }
        self.was_listing = is_listing;
        for finding in findings {
            if let State::Scheduled(start) = finding.state {
                self.advanced = self.advanced.max(start.min(now));
            }
            let progress = finding.progress.as_ref();
            if progress.is_some_and(|progress| self.is_advance(progress)) {
                self.advanced = now;
            }
        }
    }

    /// Only a new best counts, so that bytes that come and go do not pass for progress.
    fn is_advance(&mut self, progress: &Progress) -> bool {
        let Some((best, starts)) = self.marks.get_mut(&progress.cache) else {
            let mark = (progress.clone(), 0);
            self.marks.insert(progress.cache.clone(), mark);
            return true;
        };
        let starts_anew = best.goal != progress.goal && *starts < MAX_FRESH_STARTS;
        let is_advance = starts_anew || progress.parts > best.parts;
        if is_advance {
            *starts += u8::from(starts_anew);
            *best = progress.clone();
        }
        is_advance
    }
}

#[derive(Debug)]
pub enum Step {
    Wait(Notice),
    Open(Notice, Vec<PreferredSchedulingTerm>),
}

pub fn plan(
    findings: &[Finding],
    wait: &mut Wait,
    patience: SignedDuration,
    now: Timestamp,
) -> Step {
    wait.observe(findings, now);
    let is_pending = |finding: &&Finding| match finding.state {
        State::Warm | State::Stored | State::Cold => false,
        State::Crowded { .. } => wait.age(now) < SETTLE,
        State::Listing | State::Scheduled(_) | State::Coming | State::Broken => true,
    };
    let pending: Vec<_> = findings.iter().filter(is_pending).collect();
    let any = |state: State| pending.iter().any(|finding| finding.state == state);
    let limit = match any(State::Listing) {
        true => patience.max(LISTING_PATIENCE),
        false => patience,
    };
    let open = |notice| {
        let terms = findings.iter().filter_map(|finding| finding.term.clone());
        Step::Open(notice, nodes::preferences(terms))
    };
    if pending.is_empty() {
        open(opening(findings))
    } else if now.duration_since(wait.advanced) > limit {
        let message = format!(
            "The gate is open, since nothing has advanced for {limit:#}. {} To wait longer, set \
             the pod's annotation {PATIENCE_ANNOTATION}.",
            story(pending)
        );
        open(Notice::warning("GaveUpWaiting", message))
    } else if any(State::Broken) {
        let message = format!(
            "{} The gate opens once nothing has advanced for {limit:#}.",
            story(pending)
        );
        Step::Wait(Notice::warning("DataNotComing", message))
    } else {
        Step::Wait(Notice::normal("WaitingForData", story(pending)))
    }
}

fn opening(findings: &[Finding]) -> Notice {
    let those = |test: fn(&State) -> bool| -> Vec<_> {
        findings.iter().filter(|found| test(&found.state)).collect()
    };
    let cold = those(|state| matches!(state, State::Cold | State::Crowded { is_stored: false }));
    let stored = those(|state| matches!(state, State::Stored | State::Crowded { is_stored: true }));
    if findings.is_empty() {
        let message = "The gate is open, since this pod mounts no Dataset.";
        Notice::normal("NoDataset", message.to_owned())
    } else if !cold.is_empty() {
        let message = format!(
            "The gate is open, since waiting would not make the data warm. {}",
            story(cold)
        );
        Notice::warning("DataNotWarm", message)
    } else if !stored.is_empty() {
        let message = format!(
            "The gate is open, since the regional store is warm. {}",
            story(stored)
        );
        Notice::normal("StoreWarm", message)
    } else {
        Notice::normal("DataWarm", format!("The gate is open. {}", story(findings)))
    }
}

fn story<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let sentences = findings.into_iter().map(|finding| finding.why.as_str());
    sentences.collect::<Vec<_>>().join(" ")
}
