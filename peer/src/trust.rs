//! A node's key and certificate, which may be replaced under live traffic.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rcgen::{CertifiedIssuer, KeyPair};

use crate::Error;
use crate::certificate::{self, SKEW};
use crate::tls::Credentials;

/// How often a node that is its own authority takes a new key and certificate.
const ROTATE_EVERY: Duration = Duration::from_secs(60 * 60);
/// The secret already sets its holders apart.
const SECRET_REALM: &str = "";

/// Who this node is to its peers, and whom it takes for one. Clones share their state.
#[derive(Clone)]
pub struct Trust(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Made at first use. It never leaves the node's memory.
    key: Option<KeyPair>,
    credentials: Option<Arc<Credentials>>,
    /// The authority of a secret, and when it last signed.
    own: Option<(CertifiedIssuer<'static, KeyPair>, SystemTime)>,
}

impl Trust {
    /// Has no certificate until `install`, and so serves nobody and asks nobody.
    pub fn pending() -> Self {
        Self(Arc::default())
    }

    /// As [`Self::pending`], with what [`Self::private_key`] gave an earlier process.
    pub fn with_key(pkcs8: &[u8]) -> Result<Self, Error> {
        let trust = Self::pending();
        trust.0.lock().key = Some(KeyPair::try_from(pkcs8).map_err(Error::certificate)?);
        Ok(trust)
    }

    /// Only for the process that takes this one's place. Keep it off disks.
    pub fn private_key(&self) -> Result<Vec<u8>, Error> {
        Ok(self.0.lock().key()?.serialize_der())
    }

    /// Trusts all who know `secret`, less any line ends at its end. Issues its own certificates.
    pub fn from_secret(secret: &[u8]) -> Result<Self, Error> {
        let (authority, now) = (certificate::authority_of(secret)?, SystemTime::now());
        Ok(Self(Arc::new(Mutex::new(State {
            key: None,
            credentials: Some(self_issue(&authority, now)?),
            own: Some((authority, now)),
        }))))
    }

    /// What [`crate::issue`] signs. It stays the same for as long as this `Trust` lives.
    pub fn public_key(&self) -> Result<Vec<u8>, Error> {
        Ok(self.0.lock().key()?.public_key_raw().to_vec())
    }

    /// Takes a certificate for `public_key`, or fails and keeps the last one. Connections stay
    /// open for as long as this authority and realm vouch for the other side.
    pub fn install(
        &self,
        authority_pem: &str,
        certificate_pem: &str,
        realm: &str,
    ) -> Result<(), Error> {
        let mut state = self.0.lock();
        let new = Credentials::new(authority_pem, certificate_pem, state.key()?, realm)?;
        (state.credentials, state.own) = (Some(Arc::new(new)), None);
        Ok(())
    }

    /// Goes back to having no certificate, as when a node leaves its Region.
    pub fn withdraw(&self) {
        let mut state = self.0.lock();
        (state.credentials, state.own) = (None, None);
    }

    pub(crate) fn credentials(&self, now: SystemTime) -> Result<Arc<Credentials>, Error> {
        let state = &mut *self.0.lock();
        if let Some((authority, signed)) = &mut state.own {
            // A clock that was set back needs a new certificate too.
            let age = (now.duration_since(*signed)).unwrap_or_else(|back| back.duration());
            if age >= ROTATE_EVERY {
                state.credentials = Some(self_issue(authority, now)?);
                *signed = now;
            }
        }
        state.credentials.clone().ok_or(Error::Pending)
    }
}

impl State {
    fn key(&mut self) -> Result<&KeyPair, Error> {
        let key = self.key.take().map_or_else(certificate::new_key, Ok)?;
        Ok(self.key.insert(key))
    }
}

fn self_issue(
    authority: &CertifiedIssuer<'static, KeyPair>,
    now: SystemTime,
) -> Result<Arc<Credentials>, Error> {
    let key = certificate::new_key()?;
    let lifetime = ROTATE_EVERY + SKEW;
    let pem = certificate::sign(authority, &key, None, SECRET_REALM, now, lifetime)?;
    Credentials::new(&authority.pem(), &pem, &key, SECRET_REALM).map(Arc::new)
}
