//! Tries a source or a peer, for `larder doctor` and for the daemon that answers it.

use std::net::SocketAddr;
use std::time::Duration;

use larder_core::PathFilter;
use larder_origin::{Error, ErrorKind, ObjectRef, Source};
use larder_peer::Endpoint;
use larder_proto::daemon::Finding;
use tokio::time::timeout;

const SOURCE_LIMIT: Duration = Duration::from_secs(15);
const PING_LIMIT: Duration = Duration::from_secs(3);
pub const SOURCE: &str = "credentials.source";
pub const PEER: &str = "peers.ping";

/// What to read.
pub enum Specimen {
    Known(ObjectRef),
    /// The first that a listing gives.
    Listed(PathFilter),
}

/// Reads one byte. `name` says whose source it is.
pub async fn source(name: &str, source: Result<Source, Error>, specimen: Specimen) -> Finding {
    let trying = async {
        let source = source?;
        let (object, done) = match specimen {
            Specimen::Known(object) => (Some(object), "read"),
            Specimen::Listed(filter) => (source.sample(filter).await?, "listed, and read"),
        };
        let Some(object) = object else {
            let detail = format!("{name}: listed, but found no file to read");
            return Ok(Finding::warn(
                SOURCE,
                detail,
                "Check the prefix and the globs.",
            ));
        };
        let path = String::from_utf8_lossy(&object.path).into_owned();
        match source.read(object, 0..1).next().await {
            // The store would not say so to just anyone.
            Err(error) if error.kind() == ErrorKind::Changed => Ok(Finding::warn(
                SOURCE,
                format!("{name}: {error}"),
                "Refresh the Dataset.",
            )),
            read => read.map(|_| Finding::ok(SOURCE, format!("{name}: {done} {path:?}"))),
        }
    };
    let (cause, kind) = match timeout(SOURCE_LIMIT, trying).await {
        Ok(Ok(finding)) => return finding,
        Ok(Err(error)) => (error.to_string(), error.kind()),
        Err(_) => (
            format!("no byte came in {SOURCE_LIMIT:?}"),
            ErrorKind::Unreachable,
        ),
    };
    let fix = match kind {
        ErrorKind::Denied => "Use credentials that may list and read this prefix.",
        ErrorKind::Unreachable => "Check the endpoint, and the network and proxy on the way to it.",
        ErrorKind::Throttled => "Try again when the store is less busy.",
        _ => "Check the URL, the endpoint and the region.",
    };
    Finding::fail(SOURCE, format!("{name}: {cause}"), fix)
}

/// The name of the peer that answers at `address`, or why none does.
pub async fn ping(endpoint: &Endpoint, address: SocketAddr) -> Result<String, String> {
    match timeout(PING_LIMIT, endpoint.ping(address)).await {
        Ok(answer) => (answer.map(|peer| peer.name.to_string())).map_err(|it| it.to_string()),
        Err(_) => Err(format!("no answer in {PING_LIMIT:?}")),
    }
}
