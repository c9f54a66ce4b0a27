//! The messages between a worker and a holder, one to a packet: the version, the kind, the name's
//! length in two bytes, the name, and the note. Descriptors travel beside them.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

use crate::Parcel;

/// A keeper runs for years beside ever newer workers. Add kinds, which it skips, and leave this.
const VERSION: u8 = 1;
const MAX_NAME: usize = 8 << 10;
const MAX_NOTE: usize = 32 << 10;
const MAX_DESCRIPTORS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(u8);

impl Kind {
    /// Either way. A holder starts by sending all that it has.
    pub const PUT: Self = Self(1);
    pub const REMOVE: Self = Self(2);
    /// From a holder after its parcels, and as its echo of a worker's.
    pub const END: Self = Self(3);
    /// From a keeper that serves another worker.
    pub const BUSY: Self = Self(4);
    pub const READY: Self = Self(5);
    pub const BEAT: Self = Self(6);
}

pub struct Message {
    pub kind: Kind,
    pub name: String,
    pub parcel: Parcel,
}

pub fn fits(name: &str, parcel: &Parcel) -> bool {
    name.len() <= MAX_NAME
        && parcel.note.len() <= MAX_NOTE
        && parcel.descriptors.len() <= MAX_DESCRIPTORS
}

pub fn socket() -> io::Result<OwnedFd> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    Ok(rustix::net::socket_with(
        family,
        kind,
        SocketFlags::CLOEXEC,
        None,
    )?)
}

/// Waits until some of `sources` can be read or have ended, and says which. A signal ends the wait.
pub fn readable<const N: usize>(
    sources: [BorrowedFd<'_>; N],
    limit: Option<Duration>,
) -> io::Result<[bool; N]> {
    let mut polled = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    match poll(&mut polled, limit.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(polled.map(|fd| !fd.revents().is_empty())),
        Err(errno) => Err(errno.into()),
    }
}

pub struct Link(pub OwnedFd);

impl Link {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (one, other) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    /// Parcels hold credentials, and every pod's files.
    pub fn with_own_user(socket: OwnedFd) -> io::Result<Self> {
        match crate::process::peer_user(&socket)? == rustix::process::geteuid().as_raw() {
            true => Ok(Self(socket)),
            false => Err(io::Error::other("another user is at its other end")),
        }
    }

    pub fn limit(&self, direction: Timeout, limit: Option<Duration>) -> io::Result<()> {
        Ok(sockopt::set_socket_timeout(&self.0, direction, limit)?)
    }

    pub fn say(&self, kind: Kind) -> io::Result<()> {
        self.send(kind, "", &Parcel::default(), SendFlags::empty())
    }

    /// Never waits.
    pub fn try_say(&self, kind: Kind) -> io::Result<()> {
        self.send(kind, "", &Parcel::default(), SendFlags::DONTWAIT)
    }

    /// `None` removes it.
    pub fn set(&self, name: &str, parcel: Option<&Parcel>) -> io::Result<()> {
        match parcel {
            Some(parcel) => self.send(Kind::PUT, name, parcel, SendFlags::empty()),
            None => self.send(Kind::REMOVE, name, &Parcel::default(), SendFlags::empty()),
        }
    }

    fn send(&self, kind: Kind, name: &str, parcel: &Parcel, flags: SendFlags) -> io::Result<()> {
        let [low, high] = (name.len() as u16).to_le_bytes();
        let head = [VERSION, kind.0, low, high];
        let parts = [&head[..], name.as_bytes(), &parcel.note].map(IoSlice::new);
        let descriptors: Vec<_> = parcel.descriptors.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&descriptors)) {
            return Err(Errno::MSGSIZE.into());
        }
        let flags = flags | SendFlags::NOSIGNAL;
        retry_on_intr(|| rustix::net::sendmsg(&self.0, &parts, &mut control, flags))?;
        Ok(())
    }

    /// `UnexpectedEof` once the other side has gone, and all that it sent has been read.
    pub fn receive(&self) -> io::Result<Message> {
        let mut bytes = vec![0; 4 + MAX_NAME + MAX_NOTE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = loop {
            let parts = &mut [IoSliceMut::new(&mut bytes)];
            match rustix::net::recvmsg(&self.0, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
                // A reset is told once, and ahead of the messages that are still queued.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                other => break other?,
            }
        };
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(some) = message {
                descriptors.extend(some);
            }
        }
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if (received.flags).intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC) {
            let cause = "a parcel arrived in part. Raise the limit on open files";
            return Err(io::Error::other(cause));
        }
        bytes.truncate(received.bytes);
        decode(&bytes, descriptors).ok_or_else(|| {
            io::Error::other("a message is of another version. Delete this node's keeper pod")
        })
    }
}

fn decode(bytes: &[u8], descriptors: Vec<OwnedFd>) -> Option<Message> {
    let (&[VERSION, kind, low, high], rest) = bytes.split_first_chunk()? else {
        return None;
    };
    let (name, note) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
    let note = note.to_vec();
    Some(Message {
        kind: Kind(kind),
        name: String::from_utf8(name.to_vec()).ok()?,
        parcel: Parcel { note, descriptors },
    })
}
