//! The CSI spec's rules for a node plugin. `volumes.rs` has those on idempotency and on the target.

use larder_proto::csi::identity_client::IdentityClient;
use larder_proto::csi::node_service_capability::rpc::Type;
use larder_proto::csi::volume_capability::{AccessType, BlockVolume};
use larder_proto::{csi, socket};
use tonic::Code;

use crate::rig::{Rig, eventually};

#[tokio::test]
async fn a_call_without_a_required_field_is_an_invalid_argument() {
    let rig = Rig::start().await;
    let changes: [fn(&mut csi::NodePublishVolumeRequest); 3] = [
        |it| it.volume_id.clear(),
        |it| it.target_path.clear(),
        |it| it.volume_capability = None,
    ];
    for change in changes {
        let mut request = rig.publish_request("a", "imagenet");
        change(&mut request);
        let refusal = rig.client().node_publish_volume(request).await;
        assert_eq!(refusal.unwrap_err().code(), Code::InvalidArgument);
    }
    for (id, path) in [("", &*rig.target_path("a")), ("volume", "")] {
        let request = csi::NodeUnpublishVolumeRequest {
            volume_id: id.into(),
            target_path: path.into(),
        };
        let refusal = rig.client().node_unpublish_volume(request).await;
        assert_eq!(refusal.unwrap_err().code(), Code::InvalidArgument);
        let request = csi::NodeGetVolumeStatsRequest {
            volume_id: id.into(),
            volume_path: path.into(),
        };
        let refusal = rig.client().node_get_volume_stats(request).await;
        assert_eq!(refusal.unwrap_err().code(), Code::InvalidArgument);
    }
    assert!(!rig.target("a").exists());
}

#[tokio::test]
async fn a_block_volume_exceeds_the_capabilities() {
    let rig = Rig::start().await;
    let mut request = rig.publish_request("a", "imagenet");
    request.volume_capability = Some(csi::VolumeCapability {
        access_type: Some(AccessType::Block(BlockVolume {})),
    });
    let refusal = rig.client().node_publish_volume(request).await;
    assert_eq!(refusal.unwrap_err().code(), Code::FailedPrecondition);
}

#[tokio::test]
async fn a_target_that_has_another_dataset_already_exists() {
    let rig = Rig::start().await;
    let _fuse = rig.freeze("a");
    let refusal = rig.publish("a", "coco").await.unwrap_err();
    assert_eq!(
        (refusal.code(), rig.mounts_on("a")),
        (Code::AlreadyExists, 1)
    );
}

#[tokio::test]
async fn stats_of_a_path_with_no_volume_are_not_found() {
    let rig = Rig::start().await;
    std::fs::create_dir(rig.target("a")).unwrap();
    for volume_path in [rig.target_path("a"), "some/path".into()] {
        let request = csi::NodeGetVolumeStatsRequest {
            volume_id: "volume".into(),
            volume_path,
        };
        let refusal = rig.client().node_get_volume_stats(request).await;
        assert_eq!(refusal.unwrap_err().code(), Code::NotFound);
    }
}

#[tokio::test]
async fn a_call_for_a_volume_with_one_pending_is_aborted() {
    let rig = Rig::start().await;
    let daemon = rig.start_daemon();
    let second = async {
        eventually(async || !daemon.acquired.lock().is_empty()).await;
        assert_eq!(rig.unpublish("a").await.unwrap_err().code(), Code::Aborted);
        daemon.unstick.notify_one();
    };
    tokio::join!(rig.publish("a", "stuck"), second).0.unwrap();
    rig.unpublish("a").await.unwrap();
    assert!(rig.target("a").parent().unwrap().exists() && !rig.target("a").exists());
}

#[tokio::test]
async fn the_plugin_names_itself_and_claims_only_what_it_serves() {
    let rig = Rig::start().await;
    let mut identity = IdentityClient::new(socket::channel(&rig.kubelet.csi_socket()));
    let info = identity.get_plugin_info(csi::GetPluginInfoRequest {}).await;
    let info = info.unwrap().into_inner();
    assert_eq!(
        (&*info.name, &*info.vendor_version),
        ("csi.larder.dev", env!("CARGO_PKG_VERSION"))
    );
    let request = csi::NodeGetCapabilitiesRequest {};
    let answer = rig.client().node_get_capabilities(request).await.unwrap();
    let claimed = answer.into_inner().capabilities.into_iter();
    let claimed: Vec<_> = claimed.map(|it| it.rpc.unwrap().r#type()).collect();
    assert_eq!(claimed, [Type::GetVolumeStats, Type::VolumeCondition]);
}
