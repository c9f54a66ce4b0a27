//! What a node's certificate says, and the authority that a shared secret stands for.
//!
//! TLS shows a server's certificate before it checks the caller's, so the certificate holds only
//! digests of the realm and the node. They lie under `.invalid`, where no service has its name.

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm, SigningKey,
};
use ring::{digest, pbkdf2};

use crate::Error;

/// A certificate is dated back by this much, for the sake of clocks that are behind.
pub const SKEW: Duration = Duration::from_secs(24 * 60 * 60);
/// With the salt, part of the protocol: peers that differ in it do not trust each other.
const ROUNDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(50_000 - 1);
const SALT: &[u8] = b"larder peer authority 1";
/// What comes before an Ed25519 seed in PKCS #8 (RFC 8410, section 7).
const SEED_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// Signs a daemon's [`crate::Trust::public_key`], valid until `lifetime` after `now`. Gives PEM.
///
/// The daemon is trusted only within `realm`, and only if its endpoint's name is `node`.
pub fn issue(
    issuer: &Issuer<'_, impl SigningKey>,
    public_key: &[u8],
    node: &str,
    realm: &str,
    now: SystemTime,
    lifetime: Duration,
) -> Result<String, Error> {
    if !matches!((public_key.len(), public_key.first()), (65, Some(4))) {
        return Err(Error::certificate(
            "the public key is not an uncompressed P-256 point",
        ));
    }
    sign(issuer, &Point(public_key), Some(node), realm, now, lifetime)
}

/// P-256, which makes a handshake far cheaper than rcgen's default does.
pub(crate) fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(Error::certificate)
}

/// With no `node`, the holder may take any name.
pub(crate) fn sign(
    issuer: &Issuer<'_, impl SigningKey>,
    key: &impl PublicKeyData,
    node: Option<&str>,
    realm: &str,
    now: SystemTime,
    lifetime: Duration,
) -> Result<String, Error> {
    let date = |time: Option<SystemTime>| {
        let since = time?.duration_since(UNIX_EPOCH).unwrap_or_default();
        rcgen::date_time_ymd(1970, 1, 1).checked_add(since.try_into().ok()?)
    };
    let (from, until) = date(now.checked_sub(SKEW))
        .zip(date(now.checked_add(lifetime)))
        .ok_or_else(|| Error::certificate("it would end after the year 9999"))?;
    let realm = realm_name(realm);
    let node = node.map_or_else(|| format!("*.{realm}"), |node| node_name(node, &realm));
    let mut params = CertificateParams::new([realm, node]).map_err(Error::certificate)?;
    (params.not_before, params.not_after) = (from, until);
    (params.distinguished_name).push(DnType::CommonName, "Larder peer");
    params.extended_key_usages = vec![
        ExtendedKeyUsagePurpose::ServerAuth,
        ExtendedKeyUsagePurpose::ClientAuth,
    ];
    let signed = params.signed_by(key, issuer).map_err(Error::certificate)?;
    Ok(signed.pem())
}

pub(crate) fn realm_name(realm: &str) -> String {
    format!("{}.peer.larder.invalid", label(realm))
}

pub(crate) fn node_name(node: &str, realm_name: &str) -> String {
    format!("{}.{realm_name}", label(node))
}

fn label(text: &str) -> String {
    let digest = digest::digest(&digest::SHA256, text.as_bytes());
    let bytes = digest.as_ref().iter().take(16);
    bytes.map(|byte| format!("{byte:02x}")).collect()
}

/// The same authority for all who know `secret`. The stretching slows down whoever tries guesses
/// against a certificate that a node has shown.
pub(crate) fn authority_of(secret: &[u8]) -> Result<CertifiedIssuer<'static, KeyPair>, Error> {
    let mut secret = secret;
    while let [rest @ .., b'\n' | b'\r'] = secret {
        secret = rest;
    }
    if secret.is_empty() {
        return Err(Error::EmptySecret);
    }
    let mut seed = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, SALT, secret, &mut seed);
    let key = KeyPair::try_from([SEED_PREFIX, &seed].concat()).map_err(Error::certificate)?;
    let mut params = CertificateParams::default();
    (params.distinguished_name).push(DnType::CommonName, "Larder peer key");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(params, key).map_err(Error::certificate)
}

struct Point<'a>(&'a [u8]);

impl PublicKeyData for Point<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}
