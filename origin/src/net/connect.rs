//! Opens a connection: name, TCP and TLS under one deadline.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::Uri;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, oneshot};
use tower::Service;

use super::Fault;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Ends a connection whose peer takes no more bytes, which would else keep an upload for ever.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// Which addresses a client may dial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Anywhere,
    /// For an endpoint whose author is not trusted with this machine's cloud identity.
    NoMetadata,
}

impl Reach {
    fn check(self, address: IpAddr) -> Result<(), Fault> {
        const ALIBABA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
        const AZURE: Ipv4Addr = Ipv4Addr::new(168, 63, 129, 16);
        const GOOGLE: Ipv6Addr = Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254);
        let is_metadata = match address.to_canonical() {
            IpAddr::V4(v4) => v4.is_link_local() || v4 == ALIBABA || v4 == AZURE,
            IpAddr::V6(v6) => {
                let is_aws = matches!(v6.segments(), [0xfd00, 0xec2, ..]);
                v6.is_unicast_link_local() || is_aws || v6 == GOOGLE
            }
        };
        if self == Self::NoMetadata && is_metadata {
            return Err(Fault::Forbidden);
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Connector {
    tcp: HttpConnector<Resolver>,
    reach: Reach,
}

impl Connector {
    pub fn new(reach: Reach) -> Self {
        let mut tcp = HttpConnector::new_with_resolver(Resolver(reach));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_tcp_user_timeout(Some(SEND_TIMEOUT));
        // Shared out among a name's addresses, so that one dead address does not use it all.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Self { tcp, reach }
    }

    async fn connect(mut self, uri: Uri) -> Result<MaybeHttpsStream<TokioIo<TcpStream>>, Fault> {
        // An address in the URL never passes the resolver.
        if let Ok(address) = uri
            .host()
            .unwrap_or_default()
            .trim_matches(['[', ']'])
            .parse()
        {
            self.reach.check(address)?;
        }
        if uri.scheme_str() == Some("https") {
            let mut tls = HttpsConnector::from((self.tcp, tls_config().await?));
            tls.call(uri).await.map_err(|error| Fault::of(&*error))
        } else {
            let stream = self.tcp.call(uri).await;
            stream
                .map(MaybeHttpsStream::Http)
                .map_err(|error| Fault::of(&error))
        }
    }
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<TokioIo<TcpStream>>;
    type Error = Fault;
    type Future = BoxFuture<'static, Result<Self::Response, Fault>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, self.clone().connect(uri));
        Box::pin(async { connecting.await.unwrap_or(Err(Fault::NoConnection)) })
    }
}

/// One for the process, made at first use: it holds the roots and the sessions to resume.
async fn tls_config() -> Result<Arc<ClientConfig>, Fault> {
    static CONFIG: OnceCell<Arc<ClientConfig>> = OnceCell::const_new();
    let load = || {
        #[allow(deprecated, reason = "only for its lack of post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().ok()?;
        Some(Arc::new(
            builder.with_native_roots().ok()?.with_no_client_auth(),
        ))
    };
    let config = CONFIG.get_or_try_init(|| async {
        let loaded = tokio::task::spawn_blocking(load).await;
        loaded.ok().flatten().ok_or(Fault::NoRoots)
    });
    config.await.cloned()
}

#[derive(Clone)]
struct Resolver(Reach);

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = Fault;
    type Future = BoxFuture<'static, Result<Self::Response, Fault>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let reach = self.0;
        Box::pin(async move {
            // Not tokio's pool: a runtime waits for that at exit, and a lookup can hang for long.
            let (sender, receiver) = oneshot::channel();
            std::thread::Builder::new()
                .spawn(move || sender.send((name.as_str(), 0).to_socket_addrs()).is_ok())
                .map_err(|error| Fault::of(&error))?;
            let found = receiver.await.ok().and_then(Result::ok);
            let found = found.ok_or(Fault::Unresolved)?;
            (found.as_slice().iter()).try_for_each(|address| reach.check(address.ip()))?;
            Ok(found)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_metadata_addresses_are_out_of_reach() {
        for (address, allowed) in [
            ("169.254.0.1", false),
            ("::ffff:169.254.0.1", false),
            ("fe80::1", false),
            ("fd00:ec2::1", false),
            ("127.0.0.1", true),
            ("10.96.0.12", true),
            ("fd00:10:96::a", true),
        ] {
            let address = address.parse().unwrap();
            assert_eq!(
                Reach::NoMetadata.check(address).is_ok(),
                allowed,
                "{address}"
            );
            assert!(Reach::Anywhere.check(address).is_ok());
        }
    }
}
