//! TCP beneath TLS: its options, and a buffer, since rustls reads as little as 4 KiB at a time.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// The most that one system call moves. It fits the processor's cache, where the copies that
/// follow cost little.
pub const BATCH: usize = 256 << 10;
const BACKLOG: u32 = 4096;
/// A silent connection is probed this often, and ends after `PROBES` get no answer.
const PROBE_EVERY: Duration = Duration::from_secs(10);
const PROBES: u32 = 3;

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        let socket = TcpSocket::new_v6()?;
        sockopt::set_ipv6_v6only(&socket, false)?;
        socket
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub struct Socket {
    tcp: TcpStream,
    /// Freed whenever it runs empty, so that thousands of idle connections hold none.
    buffer: Vec<u8>,
    taken: usize,
}

impl Socket {
    pub fn new(tcp: TcpStream) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&tcp, true)?;
        sockopt::set_tcp_keepidle(&tcp, PROBE_EVERY)?;
        sockopt::set_tcp_keepintvl(&tcp, PROBE_EVERY)?;
        sockopt::set_tcp_keepcnt(&tcp, PROBES)?;
        Ok(Self {
            tcp,
            buffer: Vec::new(),
            taken: 0,
        })
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            ready!(self.tcp.poll_read_ready(cx))?;
            let mut buffer = Vec::with_capacity(BATCH);
            ready!(pin!(self.tcp.read_buf(&mut buffer)).poll(cx))?;
            self.buffer = buffer;
        }
        let rest = &self.buffer[self.taken..];
        let len = rest.len().min(out.remaining());
        out.put_slice(&rest[..len]);
        self.taken += len;
        if self.taken == self.buffer.len() {
            (self.buffer, self.taken) = (Vec::new(), 0);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
