//! A TCP relay that can be cut, so that nothing more gets through, or can flip bits.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Sound,
    Cut,
    Garbling,
}

/// It listens until the process ends.
pub struct Wire {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Wire {
    pub fn to(target: SocketAddr) -> Wire {
        let listener = TcpListener::bind(crate::free_address()).expect("bind a loopback port");
        let wire = Wire {
            address: listener.local_addr().expect("a bound address"),
            state: Arc::new(Mutex::new(State::Sound)),
        };
        let state = wire.state.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let Ok(far) = TcpStream::connect(target) {
                    let (near, far) = (Arc::new(near), Arc::new(far));
                    for (from, into) in [(near.clone(), far.clone()), (far, near)] {
                        let state = state.clone();
                        std::thread::spawn(move || pump(&from, &into, &state));
                    }
                }
            }
        });
        wire
    }

    pub fn cut(&self) {
        *self.state.lock() = State::Cut;
    }

    pub fn garble(&self) {
        *self.state.lock() = State::Garbling;
    }
}

fn pump(mut from: &TcpStream, mut into: &TcpStream, state: &Mutex<State>) {
    let _ = into.set_nodelay(true);
    let mut buffer = vec![0; 64 << 10];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let state = *state.lock();
        buffer[len / 2] ^= u8::from(state == State::Garbling);
        if state != State::Cut && into.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    if *state.lock() != State::Cut {
        let _ = into.shutdown(std::net::Shutdown::Write);
    }
}
