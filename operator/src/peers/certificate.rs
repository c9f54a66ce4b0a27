//! Signs the daemons' keys. It remembers nothing: a daemon shows the receipt of what it has.

use std::time::Duration;

use jiff::Timestamp;
use larder_proto::operator as wire;
use rcgen::{Issuer, KeyPair};

const LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// So peers outlast an operator that is down for four days.
const RENEW_AFTER_SECONDS: u64 = LIFETIME.as_secs() / 3;

pub struct Signer {
    pub issuer: Issuer<'static, KeyPair>,
    pub authority_pem: String,
}

impl Signer {
    /// None if the daemon's own will do.
    pub fn renew(
        &self,
        node: &str,
        realm: &str,
        peering: &wire::Peering,
        now: Timestamp,
    ) -> Result<Option<wire::Certificate>, larder_peer::Error> {
        let key = &peering.public_key;
        let mut subject = blake3::Hasher::new();
        for part in [&self.authority_pem, realm, node] {
            subject.update(part.as_bytes()).update(&[0]);
        }
        let receipt = wire::Receipt {
            subject: subject.update(key).finalize().as_bytes().to_vec(),
            signed_at_unix_seconds: now.as_second(),
        };
        let is_good = |held: &wire::Receipt| {
            // One from far ahead is not valid yet.
            let age = held.signed_at_unix_seconds.abs_diff(now.as_second());
            held.subject == receipt.subject && age < RENEW_AFTER_SECONDS
        };
        if peering.receipt.as_ref().is_some_and(is_good) {
            return Ok(None);
        }
        Ok(Some(wire::Certificate {
            pem: larder_peer::issue(&self.issuer, key, node, realm, now.into(), LIFETIME)?,
            authority_pem: self.authority_pem.clone(),
            realm: realm.to_owned(),
            receipt: Some(receipt),
        }))
    }
}
