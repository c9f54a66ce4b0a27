//! What is wanted of one folder on this node, and how it stands.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use larder_live::{Notice, Roster, Status};
use larder_proto::operator::folder::Durability;
use larder_proto::operator::{self as proto, Grant, Pod, folder_report};
use tonic::Code;

use crate::LeftLiveMount;
use crate::service::Error;
use crate::service::shared_mount::{Location, is_on};
use crate::service::table::BIND_GRACE;

/// A folder stays this long after its last pod, for the job's next one.
const LINGER: Duration = Duration::from_secs(10);
/// As many as the operator takes in one report.
const MAX_NOTICES: usize = 16;

pub struct Volume {
    pub pod: Pod,
    /// `None` while it waits for its mount.
    pub offered: Option<Instant>,
}

pub struct State {
    /// `None` after a reboot, until the operator answers.
    pub grant: Option<Grant>,
    pub durability: Durability,
    /// The operator's latest, and whether it has vouched for that since the folder last heard.
    pub roster: Option<Roster>,
    pub is_vouched: bool,
    pub is_spare: bool,
    pub refusal: Option<String>,
    /// Its Dataset no longer exists.
    pub is_gone: bool,
    /// By target.
    pub volumes: BTreeMap<PathBuf, Volume>,
    last_wanted: Instant,

    pub left: Option<LeftLiveMount>,
    pub location: Option<Location>,
    /// `None` unless the folder is open.
    pub status: Option<Status>,
    /// Why it cannot be opened or mounted.
    pub failure: Option<Error>,
    notices: Vec<Notice>,
    /// How many of those the last report had.
    notices_sent: usize,
}

impl State {
    pub fn new(now: Instant) -> Self {
        Self {
            grant: None,
            durability: Durability::Node,
            roster: None,
            is_vouched: false,
            is_spare: false,
            refusal: None,
            is_gone: false,
            volumes: BTreeMap::new(),
            last_wanted: now,
            left: None,
            location: None,
            status: None,
            failure: None,
            notices: Vec::new(),
            notices_sent: 0,
        }
    }

    pub fn dataset(&self) -> Option<&proto::Dataset> {
        self.grant.as_ref()?.dataset.as_ref()
    }

    pub fn is_bound_at(&self, target: &Path) -> bool {
        (self.location.as_ref()).is_some_and(|it| is_on(target, it.device))
    }

    /// Forgets the volumes whose release was lost. Says whether the folder has been of no use for a while.
    pub fn is_spent(&mut self, now: Instant) -> bool {
        let mut volumes = std::mem::take(&mut self.volumes);
        volumes.retain(|target, volume| {
            volume.offered.is_none_or(|at| now < at + BIND_GRACE) || self.is_bound_at(target)
        });
        self.volumes = volumes;
        if !self.volumes.is_empty() {
            self.last_wanted = now;
        }
        now >= self.last_wanted + LINGER
    }

    pub fn is_listed(&self) -> Option<bool> {
        let (roster, status) = self.roster.as_ref().zip(self.status.as_ref())?;
        Some(roster.member(status.member).is_some())
    }

    /// Whether a pod's `close` could keep its promise.
    pub fn is_admitted(&self) -> bool {
        let has_company = self.roster.as_ref().is_some_and(|it| it.members.len() > 1);
        self.is_listed() == Some(true)
            && self.status.as_ref().is_some_and(|it| !it.is_leaving)
            && (has_company || self.durability != Durability::Peer)
    }

    /// `None` while the volume must wait. Starts the plugin's time to bind.
    pub fn offer(&mut self, target: &Path, now: Instant) -> Option<Result<Location, Error>> {
        let Some(volume) = self.volumes.get_mut(target) else {
            return Some(Err(Error::Withdrawn));
        };
        if let Some(location) = self
            .location
            .clone()
            .filter(|it| is_on(&it.path, it.device))
        {
            volume.offered = Some(now);
            return Some(Ok(location));
        }
        let refusal = self.refusal.as_ref().zip(self.dataset());
        let refusal = refusal.map(|(why, dataset)| Error::Refused {
            code: Code::FailedPrecondition,
            message: format!("Dataset {}/{}: {why}", dataset.namespace, dataset.name),
        });
        refusal.or_else(|| self.failure.clone()).map(Err)
    }

    pub fn add_notices(&mut self, notices: Vec<Notice>) {
        self.notices.extend(notices);
        self.notices.truncate(MAX_NOTICES);
    }

    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub fn trouble(&self) -> Option<String> {
        match (&self.status, &self.failure) {
            (Some(status), _) => status.failure.clone(),
            (None, Some(error)) => Some(error.to_string()),
            // The operator has answered, and had no credentials to give.
            (None, None) if self.grant.is_none() && self.roster.is_some() => {
                Some(Error::NoGrant.to_string())
            }
            (None, None) => None,
        }
    }

    pub fn report(&mut self, uid: &str) -> proto::FolderReport {
        self.notices_sent = self.notices.len();
        let notices = self.notices.iter().map(|notice| folder_report::Notice {
            reason: notice.reason.to_owned(),
            message: notice.message.clone(),
        });
        let unnamed = || proto::Dataset {
            uid: uid.to_owned(),
            ..Default::default()
        };
        let status = self.status.as_ref();
        proto::FolderReport {
            dataset: Some(self.dataset().cloned().unwrap_or_else(unnamed)),
            member: status.map(|it| it.member.0),
            revision: self.roster.as_ref().map(|it| it.revision),
            pods: self.volumes.values().map(|it| it.pod.clone()).collect(),
            is_leaving: status.is_some_and(|it| it.is_leaving),
            pending_bytes: status.map_or(0, |it| it.pending_bytes),
            pending_changes: status.map_or(0, |it| it.pending_steps),
            oldest_pending_seconds: status.and_then(|it| it.oldest).map_or(0, |it| it.as_secs()),
            failure: self.trouble().unwrap_or_default(),
            notices: notices.collect(),
        }
    }

    pub fn follow(&mut self, folder: &proto::Folder, grant: Option<&Grant>) {
        self.notices.drain(..std::mem::take(&mut self.notices_sent));
        if let Some(grant) = grant {
            self.grant = Some(grant.clone());
        }
        if let Some(roster) = &folder.roster {
            self.roster = Some(roster.clone().into());
        }
        (self.durability, self.is_spare) = (folder.durability(), folder.is_spare);
        self.refusal = Some(folder.refusal.clone()).filter(|it| !it.is_empty());
        self.is_vouched = true;
    }
}
