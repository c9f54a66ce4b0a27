//! Serves each connection on a thread of its own, at the shaped pace.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::answer::answer;
use super::response::{Payload, Response};
use super::store::Place;
use super::{Fault, Kind, Request, State};

/// Bodies are paced and counted in pieces of this size.
const PIECE: u64 = 512 << 10;
/// The most that is set aside for a body on the word of its head.
const RESERVED: u64 = 128 << 20;
/// How much lost time a connection may make up. Enough for a late wake-up on a busy machine, and
/// too little for a stalled reader to earn a burst above the cap.
const CATCH_UP: Duration = Duration::from_millis(10);

pub(super) fn accept(listener: &TcpListener, state: &Arc<State>) {
    for (id, stream) in listener.incoming().enumerate() {
        if state.stopped.load(Ordering::Relaxed) {
            return;
        }
        let Ok(stream) = stream.map(Arc::new) else {
            // Out of descriptors, most likely; the client waits in the backlog.
            std::thread::sleep(Duration::from_millis(10));
            continue;
        };
        state.connections.lock().insert(id, stream.clone());
        let state = state.clone();
        std::thread::spawn(move || {
            // However the client leaves, there is no one to tell.
            let _ = serve(&stream, &state);
            state.connections.lock().remove(&id);
        });
    }
}

fn serve(mut stream: &TcpStream, state: &State) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    loop {
        let request = Request::read(&mut reader)?;
        state.counters.arrived(&request);
        let hook = state.hook.lock().clone();
        let mut fault = hook.and_then(|hook| hook(&request));
        if let Some(keys) = &*state.access_keys.lock()
            && !keys.iter().any(|key| request.access_key() == Some(key))
        {
            fault = Some(Fault::Error(400, "ExpiredToken"));
        }
        let seat = (request.kind != Kind::List).then(|| state.throttle.seat());
        if matches!(seat, Some(None)) {
            state.counters.throttled(&request.key);
            fault = Some(Fault::Status(503));
        }
        // rclone would wait a second for this before each part.
        if request.header("expect") == Some("100-continue") {
            stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let shaping = *state.shaping.lock();
        let mut upload = Vec::with_capacity(request.body_len().min(RESERVED) as usize);
        let mut pace = Pace::new(shaping.bytes_per_second);
        let mut receive = |until| receive(&mut reader, &mut upload, until, &mut pace);
        let len = request.body_len();
        match fault
            .as_ref()
            .filter(|_| matches!(request.kind, Kind::Put | Kind::Part))
        {
            Some(Fault::CloseAfter(cut)) => return receive(len.min(*cut)),
            Some(Fault::ResetAfter(cut)) => {
                return receive(len.min(*cut)).and(reset_on_close(stream));
            }
            Some(Fault::HoldAfter(cut, gate)) => {
                receive(len.min(*cut))?;
                gate.pass(&state.stopped);
            }
            _ => {}
        }
        receive(len)?;
        std::thread::sleep(shaping.latency);
        match &fault {
            Some(Fault::Raw(bytes)) => return stream.write_all(bytes),
            Some(Fault::Reset) => return reset_on_close(stream),
            Some(Fault::Hold(gate)) => gate.pass(&state.stopped),
            Some(Fault::Stall(time)) => std::thread::sleep(*time),
            _ => {}
        }
        // Before the answer, or a client that keeps to the limit could find the seat still taken.
        drop(seat);
        let response = answer(state, &request, upload, fault.as_ref());
        if matches!(fault, Some(Fault::LoseAnswer)) {
            return reset_on_close(stream);
        }
        stream.write_all(response.head().as_bytes())?;

        let len = if request.method == "HEAD" {
            0
        } else {
            response.len()
        };
        let mut pace = Pace::new(shaping.bytes_per_second);
        let mut send = |part| send(stream, state, &request, &response, part, &mut pace);
        match fault {
            Some(Fault::CloseAfter(cut)) => return send(0..len.min(cut)),
            Some(Fault::ResetAfter(cut)) => {
                return send(0..len.min(cut)).and(reset_on_close(stream));
            }
            Some(Fault::HoldAfter(cut, gate)) => {
                send(0..len.min(cut))?;
                gate.pass(&state.stopped);
                send(len.min(cut)..len)?;
            }
            Some(Fault::StallAfter(cut, time)) => {
                send(0..len.min(cut))?;
                std::thread::sleep(time);
                send(len.min(cut)..len)?;
            }
            _ => send(0..len)?,
        }
        if request
            .header("connection")
            .is_some_and(|value| value.eq_ignore_ascii_case("close"))
        {
            return Ok(());
        }
    }
}

/// Reads the request's body until `upload` has that many bytes.
fn receive(
    reader: &mut impl Read,
    upload: &mut Vec<u8>,
    until: u64,
    pace: &mut Pace,
) -> io::Result<()> {
    for start in (upload.len() as u64..until).step_by(PIECE as usize) {
        let len = PIECE.min(until - start);
        pace.wait_for(len);
        if reader.take(len).read_to_end(upload)? as u64 != len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

/// Sends `part` of the response's payload.
fn send(
    mut stream: &TcpStream,
    state: &State,
    request: &Request,
    response: &Response,
    part: Range<u64>,
    pace: &mut Pace,
) -> io::Result<()> {
    let mut file = None;
    for start in part.clone().step_by(PIECE as usize) {
        let len = PIECE.min(part.end - start);
        pace.wait_for(len);
        match &response.payload {
            Payload::Xml(bytes) => stream.write_all(&bytes[start as usize..][..len as usize])?,
            Payload::Object(body, range) => {
                state.counters.sending(&request.key, len);
                let start = range.start + start;
                match body.place() {
                    Place::Memory(bytes) => {
                        stream.write_all(&bytes[start as usize..][..len as usize])?
                    }
                    Place::File(path) => {
                        let file = match &file {
                            Some(file) => file,
                            None => file.insert(File::open(path)?),
                        };
                        send_file(stream, file, start..start + len)?;
                    }
                }
            }
        }
    }
    Ok(())
}

fn send_file(
    stream: &TcpStream,
    file: &File,
    Range { mut start, end }: Range<u64>,
) -> io::Result<()> {
    while start < end {
        let left = (end - start) as usize;
        match rustix::fs::sendfile(stream, file, Some(&mut start), left) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn reset_on_close(stream: &TcpStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_linger(
        stream,
        Some(Duration::ZERO),
    )?)
}

struct Pace {
    bytes_per_second: Option<u64>,
    due: Instant,
}

impl Pace {
    fn new(bytes_per_second: Option<u64>) -> Pace {
        let due = Instant::now();
        Pace {
            bytes_per_second,
            due,
        }
    }

    /// Sleeps until `bytes` more would have crossed a link of this speed.
    fn wait_for(&mut self, bytes: u64) {
        let Some(rate) = self.bytes_per_second else {
            return;
        };
        let now = Instant::now();
        self.due =
            self.due.max(now - CATCH_UP) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        std::thread::sleep(self.due.saturating_duration_since(now));
    }
}
