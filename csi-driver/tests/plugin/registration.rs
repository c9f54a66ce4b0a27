//! How the kubelet finds the plugin, and how its pod's probes check that.

use std::fs;
use std::path::Path;

use larder_csi_driver::{PluginError, check};
use larder_proto::csi::NodeGetInfoRequest;
use larder_proto::csi::node_client::NodeClient;
use larder_proto::registration::registration_client::RegistrationClient;
use larder_proto::registration::{InfoRequest, RegistrationStatus};
use larder_proto::socket;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::rig::{Rig, eventually, start_plugin};

/// Does what a kubelet does on seeing the socket, on new connections. Returns the node's id.
async fn register(rig: &Rig, plugin_registered: bool) -> String {
    let mut client = RegistrationClient::new(socket::channel(&rig.kubelet.registration_socket()));
    let info = client.get_info(InfoRequest {}).await.unwrap().into_inner();
    assert_eq!(
        (&*info.r#type, &*info.name),
        ("CSIPlugin", "csi.larder.dev")
    );
    assert_eq!(info.supported_versions, ["1.0.0"]);
    let mut node = NodeClient::new(socket::channel(Path::new(&info.endpoint)));
    let node = node.node_get_info(NodeGetInfoRequest {}).await.unwrap();
    let status = RegistrationStatus {
        plugin_registered,
        error: String::new(),
    };
    client.notify_registration_status(status).await.unwrap();
    node.into_inner().node_id
}

async fn is_unregistered(rig: &Rig) -> bool {
    matches!(check(&rig.kubelet).await, Err(PluginError::NotRegistered))
}

#[tokio::test]
async fn the_check_follows_what_each_kubelet_says() {
    let rig = Rig::start().await;
    assert!(is_unregistered(&rig).await);
    for accepted in [true, false, true] {
        assert_eq!(register(&rig, accepted).await, "node-1");
        assert_eq!(check(&rig.kubelet).await.is_ok(), accepted);
    }
}

#[tokio::test]
async fn removed_sockets_come_back_to_be_registered_again() {
    let rig = Rig::start().await;
    register(&rig, true).await;
    fs::remove_file(rig.kubelet.registration_socket()).unwrap();
    fs::remove_file(rig.kubelet.csi_socket()).unwrap();
    eventually(async || is_unregistered(&rig).await).await;
    register(&rig, true).await;
    check(&rig.kubelet).await.unwrap();
}

#[tokio::test]
async fn a_plugin_that_ends_unregisters_and_fails_the_check() {
    let rig = Rig::start().await;
    rig.plugin.abort();
    eventually(async || !rig.kubelet.registration_socket().exists()).await;
    let failure = check(&rig.kubelet).await;
    assert!(matches!(failure, Err(PluginError::NoAnswer(_))));
}

#[tokio::test]
async fn a_second_plugin_serves_only_after_the_first_has_left() {
    let rig = Rig::start().await;
    let _second = start_plugin(&rig.kubelet, "second");
    tokio::task::yield_now().await;
    assert_eq!(register(&rig, true).await, "node-1");
    rig.plugin.abort();
    eventually(async || is_unregistered(&rig).await).await;
    assert_eq!(register(&rig, true).await, "second");
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = &(payload.len() as u32).to_be_bytes()[1..];
    [length, &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// By hand, since no Rust client will send such an authority.
#[tokio::test]
async fn a_client_that_sends_the_sockets_path_as_authority_is_served() {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    let rig = Rig::start().await;
    let path = rig.kubelet.registration_socket();
    let mut connection = UnixStream::connect(&path).await.unwrap();
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let opening = [preface, frame(SETTINGS, 0, 0, &[])].concat();
    connection.write_all(&opening).await.unwrap();

    // As in Go, the first call enters its headers into the dynamic table, and the second cites them.
    let literal =
        |name: u8, text: &str| [&[0x40 | name, text.len() as u8], text.as_bytes()].concat();
    let first = [
        vec![0x83, 0x86],
        literal(4, "/pluginregistration.Registration/GetInfo"),
        literal(1, "/var/lib/kubelet/plugins_registry/larder.sock"),
        literal(31, "application/grpc"),
    ];
    let second = vec![0x83, 0x86, 0x80 | 64, 0x80 | 63, 0x80 | 62];
    for (stream, headers) in [(1, first.concat()), (3, second)] {
        let call = [
            frame(HEADERS, 0x4, stream, &headers),
            frame(DATA, 0x1, stream, &[0; 5]),
        ];
        connection.write_all(&call.concat()).await.unwrap();
        let answer = loop {
            let mut head = [0; 9];
            connection.read_exact(&mut head).await.unwrap();
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            connection.read_exact(&mut payload).await.unwrap();
            if head[5..] == stream.to_be_bytes() && head[3] != HEADERS {
                break String::from_utf8_lossy(&payload).into_owned();
            }
        };
        assert!(answer.contains("csi.larder.dev"), "{answer:?}");
    }
}
