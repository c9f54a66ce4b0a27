//! The TLS settings for one certificate: version 1.3, and both sides of one authority and realm.

use std::sync::Arc;
use std::time::Duration;

use rcgen::KeyPair;
use rustls::CertificateError::ExpiredContext;
use rustls::Error::InvalidCertificate;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::client::{Resumption, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig,
    SignatureScheme, version::TLS13,
};

use crate::Error;
use crate::certificate::{node_name, realm_name};

/// The ciphers that peers use. AES-128-GCM is the fastest where the processor has AES.
#[allow(deprecated, reason = "only for its lack of post-quantum key exchange")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: vec![
            cipher_suite::TLS13_AES_128_GCM_SHA256,
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ],
        ..rustls::crypto::ring::default_provider()
    })
}

pub struct Credentials {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
    members: Arc<Members>,
}

impl Credentials {
    pub fn new(authority: &str, own: &str, key: &KeyPair, realm: &str) -> Result<Self, Error> {
        Self::build(authority, own, key, realm).map_err(Error::certificate)
    }

    fn build(
        authority: &str,
        own: &str,
        key: &KeyPair,
        realm: &str,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let mut roots = RootCertStore::empty();
        for root in CertificateDer::pem_slice_iter(authority.as_bytes()) {
            roots.add(root?)?;
        }
        let roots = Arc::new(roots);
        let members = Arc::new(Members {
            signed: WebPkiClientVerifier::builder_with_provider(roots.clone(), provider())
                .build()?,
            realm: realm_name(realm).try_into()?,
        });
        let own = CertificateDer::from_pem_slice(own.as_bytes())?;
        members.verify_client_cert(&own, &[], UnixTime::now())?;
        let key = || PrivatePkcs8KeyDer::from(key.serialize_der()).into();

        let mut client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![own.clone()], key())?;
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(members.clone())
            .with_single_cert(vec![own], key())?;
        // A resumed session would skip the check of the certificate.
        client.resumption = Resumption::disabled();
        server.send_tls13_tickets = 0;
        client.enable_sni = false;
        Ok(Self {
            client: Arc::new(client),
            server: Arc::new(server),
            members,
        })
    }

    pub fn realm(&self) -> ServerName<'static> {
        self.members.realm.clone()
    }

    /// Whether a handshake would accept `certificate` now.
    pub fn accepts(&self, certificate: &CertificateDer<'_>) -> bool {
        (self.members)
            .verify_client_cert(certificate, &[], UnixTime::now())
            .is_ok()
    }

    /// When `certificate` ends. rustls tells that only as the reason for a refusal, which it gives
    /// before it checks any signature.
    pub fn expiry(&self, certificate: &CertificateDer<'_>) -> Option<UnixTime> {
        let end_of_time = UnixTime::since_unix_epoch(Duration::MAX);
        match (self.members).verify_client_cert(certificate, &[], end_of_time) {
            Err(InvalidCertificate(ExpiredContext { not_after, .. })) => Some(not_after),
            _ => None,
        }
    }

    pub fn is_for_node(&self, certificate: &CertificateDer<'_>, node: &str) -> bool {
        ServerName::try_from(node_name(node, &self.members.realm.to_str()))
            .is_ok_and(|name| check_name(certificate, &name).is_ok())
    }
}

fn check_name(cert: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), rustls::Error> {
    verify_server_name(&ParsedCertificate::try_from(cert)?, name)
}

/// Adds the realm to the usual check of a caller, which looks at no name.
#[derive(Debug)]
struct Members {
    signed: Arc<dyn ClientCertVerifier>,
    realm: ServerName<'static>,
}

impl ClientCertVerifier for Members {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.signed.verify_client_cert(certificate, &[], now)?;
        check_name(certificate, &self.realm).map(|()| verified)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        (self.signed).verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        (self.signed).verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.signed.supported_verify_schemes()
    }
}
