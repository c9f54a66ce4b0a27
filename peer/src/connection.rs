//! One connection between two nodes that have proved who they are. It moves packets.

use std::io::IoSlice;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::BufMut;
use rustls::pki_types::{CertificateDer, UnixTime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::socket::Socket;
use crate::tls::Credentials;
use crate::wire::{self, HEAD_LEN, Packet, VERSION};
use crate::{Contact, Error, Trust};

pub struct Connection {
    pub peer: Contact,
    pub stream: Stream,
    /// The peer has said so, on this connection.
    pub takes_messages: bool,
    /// What the peer was told.
    own: Contact,
    /// Those that last accepted the peer's certificate, and when that ends.
    accepted_by: Arc<Credentials>,
    expiry: UnixTime,
}

impl Connection {
    pub async fn open(to: SocketAddr, own: Contact, trust: &Trust) -> Result<Box<Self>, Error> {
        let credentials = trust.credentials(SystemTime::now())?;
        let socket = Socket::new(TcpStream::connect(to).await?)?;
        let connector = TlsConnector::from(credentials.client.clone());
        let tls = connector.connect_with(credentials.realm(), socket, |tls| {
            tls.set_buffer_limit(None);
        });
        let tls = tls.await.map_err(|error| match error.into() {
            Error::Closed => Error::Refused,
            other => other,
        })?;
        let mut connection = Self::greet(tls.into(), own, credentials).await?;
        connection.peer.address = to;
        Ok(connection)
    }

    pub async fn accept(tcp: TcpStream, own: Contact, trust: &Trust) -> Result<Box<Self>, Error> {
        let credentials = trust.credentials(SystemTime::now())?;
        let from = tcp.peer_addr()?.ip().to_canonical();
        let acceptor = TlsAcceptor::from(credentials.server.clone());
        let tls = acceptor.accept_with(Socket::new(tcp)?, |tls| tls.set_buffer_limit(None));
        let mut connection = Self::greet(tls.await?.into(), own, credentials).await?;
        if connection.peer.address.ip().is_unspecified() {
            connection.peer.address.set_ip(from);
        }
        Ok(connection)
    }

    async fn greet(
        tls: TlsStream<Socket>,
        own: Contact,
        credentials: Arc<Credentials>,
    ) -> Result<Box<Self>, Error> {
        let mut stream = Stream {
            tls,
            head: [0; HEAD_LEN],
            head_len: 0,
            body: Vec::new(),
        };
        let hello = Packet::hello(&own);
        let greeting = [&[VERSION][..], &hello.head, &hello.body];
        stream.write(&mut greeting.map(IoSlice::new)).await?;
        let peer = match stream.tls.read_u8().await? {
            VERSION => stream.receive().await?.into_hello()?,
            other => return Err(Error::Version(other)),
        };
        let certificate = (stream.certificate())
            .filter(|certificate| credentials.is_for_node(certificate, &peer.name))
            .ok_or_else(|| Error::WrongName(peer.name.to_string()))?;
        let expiry = credentials.expiry(certificate).ok_or(Error::WrongRealm)?;
        Ok(Box::new(Self {
            peer,
            stream,
            takes_messages: false,
            own,
            accepted_by: credentials,
            expiry,
        }))
    }

    /// Whether the peer is still trusted, and what it knows of this node is still true.
    pub fn is_current(&mut self, own: &Contact, trust: &Trust) -> bool {
        let Ok(credentials) = trust.credentials(SystemTime::now()) else {
            return false;
        };
        if !Arc::ptr_eq(&self.accepted_by, &credentials) {
            if !(self.stream.certificate()).is_some_and(|cert| credentials.accepts(cert)) {
                return false;
            }
            self.accepted_by = credentials;
        }
        self.own == *own && UnixTime::now() <= self.expiry
    }
}

pub struct Stream {
    tls: TlsStream<Socket>,
    /// The packet that is coming in.
    head: [u8; HEAD_LEN],
    head_len: usize,
    body: Vec<u8>,
}

impl Stream {
    fn certificate(&self) -> Option<&CertificateDer<'static>> {
        self.tls.get_ref().1.peer_certificates()?.first()
    }

    /// Cancel safe. rustls hands out plaintext only by copy, so it costs no more to give each
    /// body a buffer of its own size, and then no chunk keeps another's memory alive.
    pub async fn receive(&mut self) -> Result<Packet, Error> {
        while self.head_len < HEAD_LEN {
            match self.tls.read(&mut self.head[self.head_len..]).await? {
                0 => return Err(Error::Closed),
                len => self.head_len += len,
            }
        }
        let len = wire::body_len(&self.head)?;
        while let left @ 1.. = len - self.body.len() {
            self.body.reserve_exact(left);
            if self.tls.read_buf(&mut (&mut self.body).limit(left)).await? == 0 {
                return Err(Error::Closed);
            }
        }
        self.head_len = 0;
        Ok(Packet {
            head: self.head,
            body: std::mem::take(&mut self.body).into(),
        })
    }

    /// Fills whole TLS records across the packets, and writes them together.
    pub async fn send(&mut self, packets: &[Packet]) -> Result<(), Error> {
        let parts = packets.iter().flat_map(|p| [&p.head[..], &p.body]);
        self.write(&mut parts.map(IoSlice::new).collect::<Vec<_>>())
            .await
    }

    async fn write(&mut self, mut slices: &mut [IoSlice<'_>]) -> Result<(), Error> {
        while !slices.is_empty() {
            match self.tls.write_vectored(slices).await? {
                0 => return Err(Error::Closed),
                len => IoSlice::advance_slices(&mut slices, len),
            }
        }
        Ok(self.tls.flush().await?)
    }
}
