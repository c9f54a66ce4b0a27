//! A TCP relay in front of MinIO, which counts what one test asks of its bucket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

/// What has passed the relay.
#[derive(Debug, Default)]
pub struct Traffic {
    /// The first line of each request.
    pub requests: Vec<String>,
    /// The bytes of all answers, headers included.
    pub bytes: usize,
}

pub(crate) struct Relay {
    pub address: SocketAddr,
    traffic: Arc<Mutex<Traffic>>,
}

impl Relay {
    /// Listens on this machine's address in the cluster's network, and on no other.
    pub fn start(minio: SocketAddr) -> Self {
        let route = UdpSocket::bind("0.0.0.0:0").unwrap();
        route.connect(minio).unwrap();
        let listener = TcpListener::bind((route.local_addr().unwrap().ip(), 0)).unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap(),
            traffic: Arc::default(),
        };
        let traffic = Arc::clone(&relay.traffic);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let traffic = Arc::clone(&traffic);
                thread::spawn(move || serve(&client, minio, &traffic));
            }
        });
        relay
    }

    pub fn take(&self) -> Traffic {
        std::mem::take(&mut self.traffic.lock().unwrap())
    }
}

fn serve(client: &TcpStream, minio: SocketAddr, traffic: &Mutex<Traffic>) -> io::Result<()> {
    let server = TcpStream::connect(minio)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = pass_requests(client, &server, traffic);
            server.shutdown(Shutdown::Both)
        });
        let _ = pass_answers(&server, client, traffic);
        client.shutdown(Shutdown::Both)
    })
}

/// Larder only lists and reads, so a request has no body and ends at its first empty line.
fn pass_requests(from: &TcpStream, mut to: &TcpStream, traffic: &Mutex<Traffic>) -> io::Result<()> {
    let (mut from, mut head) = (BufReader::new(from), String::new());
    while from.read_line(&mut head)? > 0 {
        if head.ends_with("\r\n\r\n") {
            let line = head.lines().next().unwrap_or_default();
            traffic.lock().unwrap().requests.push(line.to_owned());
            to.write_all(head.as_bytes())?;
            head.clear();
        }
    }
    Ok(())
}

fn pass_answers(
    mut from: &TcpStream,
    mut to: &TcpStream,
    traffic: &Mutex<Traffic>,
) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        traffic.lock().unwrap().bytes += length;
        to.write_all(&buffer[..length])?;
    }
}
