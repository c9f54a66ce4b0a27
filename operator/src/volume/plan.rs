//! What to do about a Dataset's volume and claim. A claim is only ever created, never changed.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use larder_crds::Dataset;

use super::UID_LABEL;
use crate::context::uid;
use crate::trouble::{Reason, Trouble};

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    CreateVolume { claim_uid: Option<String> },
    CreateClaim,
    DeleteVolume,
}

pub fn plan(
    dataset: &Dataset,
    volume: Option<&PersistentVolume>,
    claim: Option<&PersistentVolumeClaim>,
) -> (Vec<Change>, Option<Trouble>) {
    let name = dataset.name_any();
    let unavailable = |why: &str| {
        let message = format!("the PersistentVolumeClaim {name:?} {why}");
        Some(Trouble::new(Reason::ClaimUnavailable, message))
    };
    let leaving = volume.is_some_and(|volume| volume.metadata.deletion_timestamp.is_some());
    let delete_volume =
        || Vec::from_iter((volume.is_some() && !leaving).then_some(Change::DeleteVolume));
    let bound_to = volume.and_then(|volume| volume.spec.as_ref()?.claim_ref.as_ref()?.uid.as_ref());

    if let Some(claim) = claim {
        let ours = claim
            .owner_references()
            .iter()
            .any(|owner| owner.uid == uid(dataset));
        let deleted = claim.metadata.deletion_timestamp.is_some();
        if !ours {
            let why = match (claim.labels().contains_key(UID_LABEL), deleted) {
                (_, true) => {
                    "of an earlier owner is being deleted. Delete the pods that still use it, finished ones too, and Larder makes a new one."
                }
                (true, false) => {
                    "belongs to an earlier Dataset of this name. Delete it, and Larder makes a new one."
                }
                (false, false) => {
                    "exists already, and Larder did not make it. Give the Dataset another name, or delete that claim."
                }
            };
            // A volume that waited for a claim of this name would be bound to the foreign one.
            return (delete_volume(), unavailable(why));
        }
        if deleted {
            let why = "is being deleted. Delete the pods that still use it, finished ones too, and Larder makes it again.";
            return (Vec::new(), unavailable(why));
        }
    }

    let claim_uid = claim.and_then(ResourceExt::uid);
    let released = bound_to.is_some() && bound_to != claim_uid.as_ref();
    match (volume, claim) {
        (None, None) => (
            vec![Change::CreateVolume { claim_uid }, Change::CreateClaim],
            None,
        ),
        (None, Some(_)) => (vec![Change::CreateVolume { claim_uid }], None),
        // A released volume never binds again. Its deletion wakes the Dataset, to make another.
        (Some(_), _) if released => (delete_volume(), None),
        (Some(_), None) if !leaving => (vec![Change::CreateClaim], None),
        (Some(_), _) => (Vec::new(), None),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use kube::Resource;

    use super::Change::*;
    use super::*;
    use crate::fixtures::{at, dataset};
    use crate::volume::objects;

    fn volume(bound_to: Option<&str>) -> Option<PersistentVolume> {
        Some(objects::volume(&dataset(), bound_to.map(str::to_owned)))
    }

    fn claim(owner: &str) -> Option<PersistentVolumeClaim> {
        let mut dataset = dataset();
        dataset.metadata.uid = Some(owner.into());
        let mut claim = objects::claim(&dataset);
        claim.metadata.uid = Some("claim".into());
        Some(claim)
    }

    fn deleted<K: Resource>(mut object: Option<K>) -> Option<K> {
        object.as_mut()?.meta_mut().deletion_timestamp = Some(Time(at(0)));
        object
    }

    #[test]
    fn what_is_missing_is_made_and_a_foreign_claim_is_never_adopted() {
        let create = |uid: Option<&str>| CreateVolume {
            claim_uid: uid.map(str::to_owned),
        };
        let foreign = || Some(PersistentVolumeClaim::default());
        #[rustfmt::skip]
        let cases = [
            ("new", None, None, vec![create(None), CreateClaim], None),
            ("half made", volume(None), None, vec![CreateClaim], None),
            ("binding", volume(None), claim("uid-1"), vec![], None),
            ("bound", volume(Some("claim")), claim("uid-1"), vec![], None),
            ("volume lost", None, claim("uid-1"), vec![create(Some("claim"))], None),
            ("volume deleted in use", deleted(volume(Some("claim"))), claim("uid-1"), vec![], None),
            ("claim deleted", volume(Some("old")), None, vec![DeleteVolume], None),
            ("claim restored", volume(Some("old")), claim("uid-1"), vec![DeleteVolume], None),
            ("volume leaving", deleted(volume(Some("old"))), None, vec![], None),
            ("claim deleted in use", volume(Some("claim")), deleted(claim("uid-1")), vec![], Some("Delete the pods")),
            ("foreign", None, foreign(), vec![], Some("did not make it")),
            ("foreign won a race", volume(None), foreign(), vec![DeleteVolume], Some("did not make it")),
            ("made again", None, deleted(claim("uid-0")), vec![], Some("Delete the pods")),
            ("orphan", None, claim("uid-0"), vec![], Some("an earlier Dataset")),
        ];
        for (name, volume, claim, expected, words) in cases {
            let (changes, trouble) = plan(&dataset(), volume.as_ref(), claim.as_ref());
            assert_eq!(changes, expected, "{name}");
            match (trouble, words) {
                (Some(trouble), Some(words)) => assert!(trouble.message.contains(words), "{name}"),
                (trouble, words) => assert!(trouble.is_none() && words.is_none(), "{name}"),
            }
        }
    }
}
