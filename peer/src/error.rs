//! What goes wrong between two nodes. No message holds the peer's address: the caller knows it.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::net::SocketAddr;

use larder_core::ObjectId;
use rustls::{AlertDescription as Alert, CertificateError as Flaw};

use crate::wire::VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot listen for peers on {0}: {1}. Choose a free port on an address of this machine"
    )]
    Listen(SocketAddr, io::Error),
    #[error("a peer's name takes at most 255 bytes, and this one has {0}")]
    LongName(usize),
    #[error("the peer key is empty. Put a secret in it, such as 32 random bytes")]
    EmptySecret,
    #[error("the certificate for peers is of no use: {0}")]
    Certificate(String),
    #[error("this node has no certificate for peers yet")]
    Pending,
    #[error(
        "the peer has another key. Give every peer the same --peer-key; in Kubernetes, both nodes \
         need a certificate from the same operator"
    )]
    WrongKey,
    #[error("the peer's certificate is not that of a node in this Region")]
    WrongRealm,
    #[error("the peer calls itself {0:?}, but its certificate is for another node")]
    WrongName(String),
    #[error(
        "this node's certificate or the peer's has expired or is not valid yet. Check both clocks \
         and, in Kubernetes, that the operator runs"
    )]
    Expired,
    #[error(
        "the peer speaks version {0} of the peer protocol, and this node version {VERSION}. Run \
         the same release of Larder on both"
    )]
    Version(u8),
    #[error("the peer protocol does not allow {0}")]
    Protocol(&'static str),
    #[error("chunk {number} of object {object} came from the peer with a wrong checksum")]
    Corrupt { object: ObjectId, number: u64 },
    #[error("the peer closed the connection")]
    Closed,
    #[error("the peer hung up during the handshake, as one does that has no certificate yet")]
    Refused,
    #[error("the peer took too long to {0}")]
    TimedOut(&'static str),
    #[error("a message between peers takes at most 32 MiB, and this one has {0} bytes")]
    LongMessage(usize),
    #[error("the peer runs an older release of Larder, which cannot share writes. Upgrade it")]
    TakesNoMessages,
    #[error("the peer does not have this folder open")]
    NobodyListens,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use rustls::Error::{AlertReceived, InvalidCertificate};
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(InvalidCertificate(Flaw::UnknownIssuer | Flaw::BadSignature))
            | Some(InvalidCertificate(Flaw::UnsupportedSignatureAlgorithmForPublicKeyContext {
                ..
            }))
            | Some(AlertReceived(Alert::UnknownCA | Alert::DecryptError)) => Self::WrongKey,
            Some(InvalidCertificate(Flaw::NotValidForNameContext { .. })) => Self::WrongRealm,
            Some(InvalidCertificate(
                Flaw::ExpiredContext { .. } | Flaw::NotValidYetContext { .. },
            ))
            | Some(AlertReceived(Alert::CertificateExpired)) => Self::Expired,
            _ if matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe) => {
                Self::Closed
            }
            _ => Self::Io(error),
        }
    }
}

impl Error {
    pub(crate) fn certificate(cause: impl ToString) -> Self {
        Self::Certificate(cause.to_string())
    }
}
