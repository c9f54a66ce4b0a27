//! The yardstick for peers: one process sends another bytes from memory over one TLS connection,
//! with the peers' library and cipher. Nothing is framed, checked or kept.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};

use crate::machine::own_cpu_time;
use crate::program;

/// As the first argument, it makes this program the sender.
pub const SEND: &str = "send-tls-stream";
const NAME: &str = "stream.invalid";
/// For each write and each read of the socket, as between peers.
const BUFFER: usize = 256 << 10;

/// What a stream took, less its handshake.
pub struct Cost {
    pub time: Duration,
    pub sender_cpu: Duration,
    pub receiver_cpu: Duration,
}

pub fn measure(bytes: u64) -> Result<Cost> {
    let identity = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let mut config = ServerConfig::builder_with_provider(larder_peer::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    // The sender reads nothing, and a close with bytes unread would reset the connection.
    config.send_tls13_tickets = 0;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let mut sender = Command::new(std::env::current_exe()?);
    sender.arg(SEND);
    sender.args([address.to_string(), bytes.to_string(), identity.cert.pem()]);
    std::thread::scope(|scope| {
        let receiver = scope.spawn(move || receive(listener.accept()?.0, config, bytes));
        // The receiver must not wait for a sender that never came.
        let printed = program::run(&mut sender).inspect_err(|_| drop(TcpStream::connect(address)));
        let received = receiver.join();
        let sender_cpu = Duration::from_millis(printed?.trim().parse()?);
        let (time, receiver_cpu) = received.map_err(|_| anyhow!("the receiver panicked"))??;
        Ok(Cost {
            time,
            sender_cpu,
            receiver_cpu,
        })
    })
}

/// Gives the time that it took, and the CPU time.
fn receive(mut tcp: TcpStream, config: ServerConfig, bytes: u64) -> Result<(Duration, Duration)> {
    let mut tls = ServerConnection::new(Arc::new(config))?;
    tls.complete_io(&mut tcp)?;
    let mut tcp = BufReader::with_capacity(BUFFER, tcp);
    let (cpu, start, mut received) = (own_cpu_time()?, Instant::now(), 0);
    while received < bytes {
        let len = tls.reader().fill_buf().map(<[u8]>::len);
        match len {
            Ok(0) => bail!("the stream ended after {received} of {bytes} bytes"),
            Ok(len) => {
                tls.reader().consume(len);
                received += len as u64;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tls.read_tls(&mut tcp)?;
                tls.process_new_packets()?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok((start.elapsed(), own_cpu_time()? - cpu))
}

/// Takes an address, a count of bytes and a certificate. Prints its CPU time in milliseconds.
pub fn send(mut args: impl Iterator<Item = OsString>) -> Result<()> {
    let mut next = || (args.next()?.into_string()).ok();
    let ((address, bytes), pem) = (next().zip(next()).zip(next()))
        .context("the sender takes an address, a size and a certificate")?;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(pem.as_bytes())?)?;
    let config = ClientConfig::builder_with_provider(larder_peer::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tls = ClientConnection::new(Arc::new(config), NAME.try_into()?)?;
    let mut tcp = TcpStream::connect(address)?;
    let buffer = larder_testbed::content::bytes(1, BUFFER);
    tcp.set_nodelay(true)?;
    tls.set_buffer_limit(None);
    tls.complete_io(&mut tcp)?;
    let (cpu, mut left) = (own_cpu_time()?, bytes.parse::<usize>()?);
    while left > 0 {
        left -= tls.writer().write(&buffer[..left.min(BUFFER)])?;
        while tls.wants_write() {
            ensure!(tls.write_tls(&mut tcp)? > 0, "the receiver has gone");
        }
    }
    println!("{}", (own_cpu_time()? - cpu).as_millis());
    Ok(())
}
