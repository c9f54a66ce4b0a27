//! The live folders' part of a call: who may join one, and what its members are told.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use kube::Api;
use larder_core::live::roster::MemberId;
use larder_crds::{Dataset, Durability};
use larder_proto::operator as wire;
use tonic::Status;

use super::auth::Node;
use super::verdict::{self, Refusal};
use super::{Service, grant};
use crate::Error;
use crate::context::{to_wire, uid};
use crate::events::Notice;
use crate::folder::{self, Heard, Report};

const MAX_FOLDERS: usize = 4096;
const MAX_NOTICES: usize = 16;
const MAX_NAME_BYTES: usize = 64;

#[derive(Default)]
pub struct Answer {
    pub folders: Vec<wire::Folder>,
    pub gone: Vec<String>,
    /// Those whose credentials the node has a right to.
    pub granted: Vec<Arc<Dataset>>,
    /// The node waits for a change of some roster.
    pub is_busy: bool,
}

impl Service {
    pub(super) async fn offer_folder(
        &self,
        node: &Node,
        dataset: &Dataset,
        request: &wire::ResolveRequest,
    ) -> Result<Result<wire::ResolveResponse, Refusal>, Status> {
        let access = match self.cx.gate.open(dataset).await? {
            Ok(access) => access,
            Err(trouble) => {
                self.cx.wake(dataset);
                return Ok(Err(Refusal::Broken(trouble.message)));
            }
        };
        let obstacle = match request.takes_folders {
            true => folder::obstacle(&self.cx, dataset, node.name()),
            false => Some(format!(
                "the daemon on the node {} is of a release that cannot write. Upgrade it.",
                node.name()
            )),
        };
        if let Some(why) = obstacle {
            return Ok(Err(Refusal::Broken(why)));
        }
        let granted = grant(dataset, access.credentials);
        Ok(verdict::ready(dataset).map(|()| wire::ResolveResponse {
            folder: Some(describe(dataset)),
            source: granted.source,
            credentials: granted.credentials,
            read_timeout_millis: granted.read_timeout_millis,
            ..Default::default()
        }))
    }

    pub(super) async fn sync_folders(
        &self,
        node: &Node,
        request: &wire::SyncRequest,
    ) -> Result<Answer, Status> {
        let (cx, name) = (&self.cx, node.name());
        let reports = request.folders.as_ref().map_or(&[][..], |it| &it.folders);
        let spare_of = cx.folders.spare_of(name).into_iter();
        let mut spare_of: HashMap<_, _> = spare_of.map(|it| (uid(&it).to_owned(), it)).collect();
        let (mut answer, mut folders) = (Answer::default(), HashMap::new());
        for report in reports.iter().take(MAX_FOLDERS) {
            let named = report.dataset.clone().unwrap_or_default();
            let Some(dataset) = self.live_dataset(&named) else {
                answer
                    .gone
                    .extend(report.pods.is_empty().then_some(named.uid));
                continue;
            };
            let is_spare = spare_of.remove(&named.uid).is_some();
            let has_right = is_spare
                || folder::has_named(&dataset, name)
                || (self.auth.may_read(node, &to_wire(&dataset), &report.pods)).await?;
            folders.insert(named.uid, Report::new(report, has_right, Timestamp::now()));

            let roster = folder::roster_of(&dataset);
            let is_member = (report.member).is_some_and(|id| roster.member(MemberId(id)).is_some());
            let refusal = cx.folders.refusal(&dataset, name);
            let is_opening = report.member.is_none() && !report.failure.is_empty();
            answer.is_busy |=
                has_right && refusal.is_none() && !is_opening && (!is_member || report.is_leaving);
            answer.folders.push(wire::Folder {
                roster: (report.revision != Some(roster.revision)).then(|| roster.into()),
                is_spare,
                refusal: refusal.unwrap_or_default(),
                ..describe(&dataset)
            });
            if has_right {
                for notice in report.notices.iter().take(MAX_NOTICES) {
                    cx.events.publish(&dataset, event(notice, name));
                }
                answer.granted.push(dataset);
            }
        }
        for dataset in spare_of.into_values() {
            answer.folders.push(wire::Folder {
                is_spare: true,
                ..describe(&dataset)
            });
            answer.granted.push(dataset);
        }
        let is_complete = request.folders.as_ref().is_some_and(|it| it.is_complete);
        let heard = Heard {
            at: Instant::now(),
            wants_peers: request.peering.is_some(),
            address: cx.peers.read().address(name),
            is_complete: is_complete && reports.len() <= MAX_FOLDERS,
            folders,
        };
        cx.folders.heard(name, heard);
        self.confirm_gone(&mut answer.gone).await?;
        Ok(answer)
    }

    fn live_dataset(&self, named: &wire::Dataset) -> Option<Arc<Dataset>> {
        let is_it = |dataset: &Dataset| uid(dataset) == named.uid && dataset.spec.is_live();
        let by_name = self.cx.cached(&named.namespace, &named.name);
        (by_name.filter(|it| is_it(it))).or_else(|| self.cx.datasets.find(is_it))
    }

    /// The node discards these, so the watch's word is not enough.
    async fn confirm_gone(&self, uids: &mut Vec<String>) -> Result<(), Error> {
        if !uids.is_empty() {
            let datasets = Api::<Dataset>::all(self.cx.client.clone());
            let all = datasets.list_metadata(&Default::default()).await?;
            let existing: HashSet<_> = all.into_iter().flat_map(|it| it.metadata.uid).collect();
            uids.retain(|uid| !existing.contains(uid));
        }
        Ok(())
    }
}

fn describe(dataset: &Dataset) -> wire::Folder {
    let durability = match dataset.spec.durability() {
        Durability::Node => wire::folder::Durability::Node,
        Durability::Peer => wire::folder::Durability::Peer,
        // No promise of a later version can be stronger.
        Durability::Source | Durability::Unknown => wire::folder::Durability::Source,
    };
    wire::Folder {
        dataset: Some(to_wire(dataset)),
        durability: durability.into(),
        ..Default::default()
    }
}

fn event(notice: &wire::folder_report::Notice, node: &str) -> Notice {
    let reason = &notice.reason;
    let is_word = (1..=MAX_NAME_BYTES).contains(&reason.len())
        && reason.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let message = format!("on the node {node}: {}", notice.message);
    Notice::warning(if is_word { reason } else { "WriteProblem" }, message)
}
