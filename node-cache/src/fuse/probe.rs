//! Finds out what this kernel's FUSE can do, by doing it on a mount that lasts a moment.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::io::Errno;

use super::abi::{NOTIFY_RESEND, OutHeader, StatfsOut, opcode};
use super::connection::REQUEST_BUFFER;
use super::{Connection, mount, unmount};
use zerocopy::IntoBytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    /// `None` if the kernel does not offer it. Otherwise, whether it took the file.
    pub passthrough: Option<Result<(), Errno>>,
    pub resend: bool,
}

/// Mounts on the empty folder `at`, serves a request, and unmounts. `file` is like a cache file.
pub fn probe(at: &Path, file: BorrowedFd<'_>) -> io::Result<Abilities> {
    let device = mount("larder-doctor", at)?;
    // As deep as the daemon ever asks for.
    let tried = Connection::establish(device, Some(2)).and_then(|connection| {
        let server = connection.clone();
        std::thread::Builder::new().spawn(move || serve(&server))?;
        rustix::fs::statfs(at)?;
        let offered = connection.features().passthrough();
        let notice = OutHeader {
            len: size_of::<OutHeader>() as u32,
            error: NOTIFY_RESEND,
            unique: 0,
        };
        Ok(Abilities {
            passthrough: offered.then(|| connection.open_backing(file).map(drop)),
            resend: rustix::io::write(connection.device(), notice.as_bytes()).is_ok(),
        })
    });
    unmount(at).and(tried)
}

/// Ends with the mount.
fn serve(connection: &Connection) {
    let mut buffer = vec![0; REQUEST_BUFFER];
    while let Ok(Some(request)) = connection.receive(&mut buffer) {
        let reply = connection.reply_to(&request);
        match request.header.opcode {
            opcode::STATFS => drop(reply.send(&StatfsOut::default())),
            _ => reply.fail(Errno::NOSYS),
        }
    }
}
