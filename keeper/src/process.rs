//! What a holder needs of the process it is: signals that can be polled for, and many descriptors.
#![allow(
    unsafe_code,
    reason = "signal handlers and inherited descriptors have no safe wrapper"
)]

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::io::FdFlags;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

pub const STOPPING: [Signal; 3] = [Signal::TERM, Signal::INT, Signal::HUP];

static SINK: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note(signal: libc::c_int) {
    let byte = signal as u8;
    // SAFETY: `write` may be called in a handler, and the sink is never closed. errno is put back.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(SINK.load(Relaxed), (&raw const byte).cast(), 1);
        *libc::__errno_location() = errno;
    }
}

/// Readable when a signal has come. A process has one.
pub struct Signals(UnixStream);

impl Signals {
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let (source, sink) = UnixStream::pair()?;
        source.set_nonblocking(true)?;
        sink.set_nonblocking(true)?;
        SINK.store(sink.into_raw_fd(), Relaxed);
        for signal in signals {
            // SAFETY: `note` does only what a handler may.
            unsafe {
                let before = libc::signal(signal.as_raw(), note as *const () as libc::sighandler_t);
                // Under nohup.
                if before == libc::SIG_IGN && signal == Signal::HUP {
                    libc::signal(signal.as_raw(), libc::SIG_IGN);
                }
            }
        }
        Ok(Self(source))
    }

    /// Takes all that have come, and gives one that asks the process to stop.
    pub fn take_stop(&self) -> Option<Signal> {
        let mut numbers = [0; 64];
        let len = (&self.0).read(&mut numbers).unwrap_or(0);
        let has_come = |signal: &Signal| numbers[..len].contains(&(signal.as_raw() as u8));
        STOPPING.into_iter().find(has_come)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Call it once, for a descriptor that the parent left open for this process.
pub fn inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: F_GETFD only asks. A descriptor that survived exec lacks the flag that all of ours
    // have, so nothing in this process owns it.
    let descriptor = unsafe {
        if libc::fcntl(number, libc::F_GETFD) != 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        OwnedFd::from_raw_fd(number)
    };
    rustix::io::fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    Ok(descriptor)
}

/// Each mount is several descriptors, as is each request to a source and each passed-through file.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    if let Err(errno) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!(%errno, "cannot raise the limit on open files");
    }
}

/// The user at a socket's other end. rustix cannot tell it if that process is outside our PID
/// namespace, as the daemon is for the keeper: the kernel then gives the process id 0.
pub fn peer_user(socket: &OwnedFd) -> io::Result<libc::uid_t> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: libc::uid_t::MAX,
        gid: libc::gid_t::MAX,
    };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let socket = socket.as_raw_fd();
    let (level, name) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: `peer` has room for the `len` bytes that the kernel may write.
    match unsafe { libc::getsockopt(socket, level, name, (&raw mut peer).cast(), &mut len) } {
        0 => Ok(peer.uid),
        _ => Err(io::Error::last_os_error()),
    }
}
