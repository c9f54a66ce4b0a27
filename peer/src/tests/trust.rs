//! Who is served, and what the others learn.

use std::time::SystemTime;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;
use crate::certificate::{SKEW, realm_name, sign};

const HOUR: Duration = Duration::from_secs(3600);
const REALM: &str = "region-east";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, trust: &Trust, node: &str, realm: &str, lifetime: Duration) -> String {
        let key = trust.public_key().unwrap();
        issue(&self.0, &key, node, realm, SystemTime::now(), lifetime).unwrap()
    }

    fn renew(&self, trust: &Trust, node: &str, realm: &str, lifetime: Duration) {
        let pem = self.issue(trust, node, realm, lifetime);
        trust.install(&self.0.pem(), &pem, realm).unwrap();
    }

    fn trust(&self, node: &str, realm: &str) -> Trust {
        let trust = Trust::pending();
        self.renew(&trust, node, realm, HOUR);
        trust
    }

    /// What a TLS client reads that trusts this authority and shows `certificate`.
    async fn shown(&self, to: SocketAddr, certificate: Option<&str>, key: &KeyPair) -> Vec<u8> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(provider());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots);
        let config = match certificate {
            Some(pem) => {
                let chain = vec![CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()];
                let key = PrivatePkcs8KeyDer::from(key.serialize_der());
                config.with_client_auth_cert(chain, key.into()).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let tcp = TcpStream::connect(to).await.unwrap();
        let connector = TlsConnector::from(Arc::new(config));
        let name = realm_name(REALM).try_into().unwrap();
        let mut tls = connector.connect(name, tcp).await.unwrap();
        let theirs = String::from_utf8_lossy(&tls.get_ref().1.peer_certificates().unwrap()[0]);
        assert!(!theirs.contains("server") && !theirs.contains(REALM));
        let mut read = Vec::new();
        let _ = soon(tls.read_buf(&mut read)).await;
        read
    }
}

#[tokio::test]
async fn a_caller_without_the_right_certificate_gets_not_even_a_name() {
    let (ours, key) = (Authority::new(), KeyPair::generate().unwrap());
    let server = Server::start(&ours.trust("server", REALM)).await;
    let now = SystemTime::now();
    let signed = |by: &Authority, realm, at| sign(&by.0, &key, Some("a"), realm, at, HOUR).unwrap();
    let for_a_server = |name: String| {
        let mut params = CertificateParams::new([name]).unwrap();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.signed_by(&key, &ours.0).unwrap().pem()
    };
    for (what, certificate) in [
        ("none", None),
        ("expired", Some(signed(&ours, REALM, now - 2 * HOUR))),
        ("early", Some(signed(&ours, REALM, now + SKEW + HOUR))),
        (
            "another authority",
            Some(signed(&Authority::new(), REALM, now)),
        ),
        ("another realm", Some(signed(&ours, "region-west", now))),
        (
            "the operator's",
            Some(for_a_server("larder-operator.larder.svc".into())),
        ),
        ("only for serving", Some(for_a_server(realm_name(REALM)))),
    ] {
        let read = ours
            .shown(server.address(), certificate.as_deref(), &key)
            .await;
        assert_eq!(read, b"", "{what}");
    }
    let from_a_fast_clock = signed(&ours, REALM, now + SKEW - HOUR);
    let read = ours
        .shown(server.address(), Some(&from_a_fast_clock), &key)
        .await;
    assert!(String::from_utf8_lossy(&read).contains("server"));
}

#[tokio::test]
async fn a_caller_is_told_what_is_wrong_with_the_peer() {
    let ours = Authority::new();
    let caller = endpoint("caller", &ours.trust("caller", REALM)).await;
    for (trust, complaint) in [
        (Authority::new().trust("server", REALM), "another key"),
        (SECRET.clone(), "another key"),
        (ours.trust("server", "region-west"), "this Region"),
        (ours.trust("another", REALM), "for another node"),
        (Trust::pending(), "no certificate yet"),
    ] {
        let server = Server::start(&trust).await;
        let error = soon(caller.ping(server.address()))
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(complaint), "{error}");
        assert_eq!(server.requests(), 0);
    }
}

#[tokio::test]
async fn a_caller_cannot_take_another_nodes_name() {
    let ours = Authority::new();
    let server = Server::start(&ours.trust("server", REALM)).await;
    let caller = endpoint("b", &ours.trust("a", REALM)).await;
    assert!(soon(caller.ping(server.address())).await.is_err());
    assert_eq!(server.requests(), 0);
}

#[tokio::test]
async fn a_secret_is_the_same_with_a_line_end_and_another_is_named_as_wrong() {
    let server = Server::start(&SECRET).await;
    let ping = async |secret: &[u8]| {
        let caller = endpoint("caller", &Trust::from_secret(secret)?).await;
        caller.ping(server.address()).await
    };
    assert_eq!(ping(b"secret\n").await.unwrap(), server.endpoint.contact());
    assert!(
        ping(b"secreT")
            .await
            .unwrap_err()
            .to_string()
            .contains("--peer-key")
    );
    assert!(matches!(ping(b"\r\n").await, Err(Error::EmptySecret)));
}

#[test]
fn a_secret_stands_for_the_same_authority_in_every_release() {
    let authority = crate::certificate::authority_of(b"secret").unwrap();
    // The seed, by Python's hashlib.pbkdf2_hmac.
    let seed = authority.key().serialize_der().split_off(16);
    let hex: String = seed.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(
        hex,
        "715a3b043d9a0ad70de0b1640578d5fede63fc7d383ae330f87473d68eec22de"
    );
    assert_eq!(
        realm_name(""),
        "e3b0c44298fc1c149afbf4c8996fb924.peer.larder.invalid"
    );
}

#[test]
fn a_secret_gives_a_new_certificate_each_hour_and_when_the_clock_goes_back() {
    let (trust, now) = (Trust::from_secret(b"x").unwrap(), SystemTime::now());
    let at = |time| trust.credentials(time).unwrap();
    let first = at(now);
    assert!(Arc::ptr_eq(&first, &at(now + HOUR / 2)));
    let second = at(now + 2 * HOUR);
    assert!(!Arc::ptr_eq(&first, &second) && !Arc::ptr_eq(&second, &at(now)));
}

#[tokio::test]
async fn a_rotation_disturbs_no_answer_and_costs_no_connection() {
    let ours = Authority::new();
    let trusts = ["server", "caller"].map(|node| (node, ours.trust(node, REALM)));
    let (server, caller) = (
        Server::start(&trusts[0].1).await,
        endpoint("caller", &trusts[1].1).await,
    );
    let relay = Relay::to(server.address()).await;
    let answer = caller
        .call(relay.address, &request([want(GATED, 9)]))
        .await
        .unwrap();
    for (node, trust) in &trusts {
        ours.renew(trust, node, REALM, HOUR);
    }
    server.handler.gate.add_permits(1);
    assert_eq!(frames(answer).await.unwrap().len(), 2);
    caller.ping(relay.address).await.unwrap();
    assert_eq!(relay.opened(), 1);

    ours.renew(&trusts[0].1, "server", "region-west", HOUR);
    assert!(matches!(
        caller.ping(relay.address).await,
        Err(Error::WrongRealm)
    ));
    trusts[1].1.withdraw();
    assert!(matches!(
        caller.ping(relay.address).await,
        Err(Error::Pending)
    ));
}

#[tokio::test]
async fn a_busy_connection_ends_with_its_certificate() {
    let (ours, trust) = (Authority::new(), Trust::pending());
    let server = Server::start(&ours.trust("server", REALM)).await;
    let caller = endpoint("caller", &trust).await;
    eventually(async || {
        ours.renew(&trust, "caller", REALM, Duration::from_secs(2));
        caller.ping(server.address()).await.is_ok()
    })
    .await;
    eventually(async || matches!(caller.ping(server.address()).await, Err(Error::Expired))).await;
    ours.renew(&trust, "caller", REALM, HOUR);
    caller.ping(server.address()).await.unwrap();
}

#[test]
fn a_certificate_that_would_not_work_is_refused_and_the_last_one_stays() {
    let ours = Authority::new();
    let (trust, root, now) = (ours.trust("a", REALM), ours.0.pem(), SystemTime::now());
    let before = trust.credentials(now).unwrap();
    for (authority, certificate) in [
        (&*root, ours.issue(&Trust::pending(), "a", REALM, HOUR)),
        (&root, ours.issue(&trust, "a", "region-west", HOUR)),
        (&root, Authority::new().issue(&trust, "a", REALM, HOUR)),
        (&root, "not PEM".into()),
        ("", ours.issue(&trust, "a", REALM, HOUR)),
    ] {
        assert!(trust.install(authority, &certificate, REALM).is_err());
    }
    assert!(Arc::ptr_eq(&before, &trust.credentials(now).unwrap()));
    assert!(issue(&ours.0, b"short", "a", REALM, now, HOUR).is_err());
    let key = trust.public_key().unwrap();
    assert!(issue(&ours.0, &key, "a", REALM, now, HOUR * 100_000_000).is_err());
}

#[tokio::test]
async fn another_version_is_named_and_aes_128_is_chosen() {
    let (newer, caller) = (
        endpoint("newer", &SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    let greet = async {
        let (tcp, _) = newer.0.listener.accept().await.unwrap();
        let config = SECRET
            .credentials(SystemTime::now())
            .unwrap()
            .server
            .clone();
        let mut tls = TlsAcceptor::from(config).accept(tcp).await.unwrap();
        assert_eq!(tls.read_u8().await.unwrap(), 1);
        tls.write_u8(2).await.unwrap();
        tls
    };
    let (pinged, tls) = tokio::join!(caller.ping(newer.address()), greet);
    assert!(pinged.unwrap_err().to_string().contains("speaks version 2"));
    let suite = tls.get_ref().1.negotiated_cipher_suite().unwrap().suite();
    assert_eq!(suite, rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
}
