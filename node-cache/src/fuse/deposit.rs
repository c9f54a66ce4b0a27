//! Leaves a connection with the holders, and finds those that an earlier worker left. It knows nothing
//! of the file system, which adds a parcel of its own.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use larder_keeper::{Holders, Parcel};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Connection, Features};

const VERSION: u8 = 1;

/// How a note starts. The path and the file system's note follow. The descriptors are the device,
/// the slots if there are any, and the file system's.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    version: u8,
    has_slots: u8,
    path_len: u16,
    request_size: u32,
    features: u64,
    device: u64,
}

/// A connection's place with the holders. Dropping it gives that up, so keep it until the
/// connection has ended: a process that exits drops nothing.
pub struct Deposit {
    holders: Holders,
    name: String,
}

impl Drop for Deposit {
    fn drop(&mut self) {
        self.holders.remove(&self.name);
    }
}

/// A connection that nobody serves. Dropping it leaves it with the holders.
pub struct Left {
    pub path: PathBuf,
    pub device: u64,
    holders: Holders,
    name: String,
    head: Head,
    descriptor: OwnedFd,
    slots: Option<OwnedFd>,
}

impl Connection {
    /// Call it before the first request is taken. `kind` names the file system, whose state `own` is.
    pub(crate) fn deposit(
        &self,
        holders: &Holders,
        kind: &str,
        (path, device): (&Path, u64),
        own: Parcel,
    ) -> io::Result<Deposit> {
        let path = path.as_os_str().as_bytes();
        let head = Head {
            version: VERSION,
            has_slots: self.slots().is_some().into(),
            path_len: path.len().try_into().map_err(io::Error::other)?,
            request_size: self.request_size() as u32,
            features: self.features().0,
            device,
        };
        let mut descriptors = vec![self.device().try_clone_to_owned()?];
        if let Some(slots) = self.slots() {
            descriptors.push(slots.file().try_clone_to_owned()?);
        }
        descriptors.extend(own.descriptors);
        // A path or a device number can be in use again before the last one's parcel has gone.
        let name = format!("fuse/{kind}/{:016x}", RandomState::new().hash_one(path));
        let note = [head.as_bytes(), path, &own.note].concat();
        holders.put(&name, Parcel { note, descriptors });
        Ok(Deposit {
            holders: holders.clone(),
            name,
        })
    }
}

/// The living connections of `kind`, each with its file system's parcel. The rest are given up.
pub fn left(holders: &Holders, kind: &str) -> Vec<(Left, Parcel)> {
    find(holders, &format!("fuse/{kind}/"))
}

/// Ends and unmounts every connection that the holders have.
pub fn abandon_all(holders: &Holders) {
    for (left, _) in find(holders, "fuse/") {
        left.abandon();
    }
}

fn find(holders: &Holders, prefix: &str) -> Vec<(Left, Parcel)> {
    let living = |name: String| {
        let found = Left::unpack(holders, &name, holders.get(&name)?);
        if found.is_none() {
            tracing::error!("a newer Larder left a mount, which ends now. Restart its readers");
        }
        let found = found.filter(|(left, _)| left.is_connected());
        if found.is_none() {
            holders.remove(&name);
        }
        found
    };
    holders
        .names(prefix)
        .into_iter()
        .filter_map(living)
        .collect()
}

impl Left {
    fn unpack(holders: &Holders, name: &str, parcel: Parcel) -> Option<(Self, Parcel)> {
        let (head, rest) = Head::read_from_prefix(&parcel.note).ok()?;
        let (path, note) = rest.split_at_checked(head.path_len.into())?;
        let mut descriptors = parcel.descriptors.into_iter();
        let left = Self {
            path: OsStr::from_bytes(path).into(),
            device: head.device,
            holders: holders.clone(),
            name: name.to_owned(),
            descriptor: descriptors.next()?,
            slots: (head.has_slots != 0).then(|| descriptors.next()).flatten(),
            head,
        };
        let own = Parcel {
            note: note.to_vec(),
            descriptors: descriptors.collect(),
        };
        (left.head.version == VERSION).then_some((left, own))
    }

    fn is_connected(&self) -> bool {
        let mut device = [PollFd::new(&self.descriptor, PollFlags::empty())];
        let _ = poll(&mut device, Some(&Timespec::default()));
        !device[0].revents().contains(PollFlags::ERR)
    }

    /// The requests that the last server had not answered come again, and perhaps one that it just
    /// had. So the file system must take any request twice.
    pub fn adopt(self) -> io::Result<(Connection, Deposit)> {
        let deposit = Deposit {
            holders: self.holders,
            name: self.name,
        };
        let connection = Connection::adopt(self.descriptor, Features(self.head.features))?;
        let connection = connection.with_buffers(self.head.request_size as usize, self.slots)?;
        Ok((connection, deposit))
    }

    /// Ends the connection, so that its readers get an error and do not wait, and unmounts it.
    pub fn abandon(self) {
        self.holders.remove(&self.name);
        drop(self.descriptor);
        if let Err(error) = super::unmount_device(&self.path, self.device) {
            tracing::warn!(path = ?self.path, %error, "cannot unmount an abandoned mount");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_of_version_1_is_read_and_a_later_one_is_not() {
        let unpack = |version: &[u8]| {
            let rest = b"\x01\x02\0\0\0\x01\0\x05\0\0\0\0\0\0\0\x2a\0\0\0\0\0\0\0/mown";
            let file = || larder_keeper::memory_file("test").unwrap().into();
            let (note, descriptors) = ([version, rest].concat(), vec![file(), file(), file()]);
            Left::unpack(&Holders::default(), "name", Parcel { note, descriptors })
        };
        let (left, own) = unpack(b"\x01").unwrap();
        assert_eq!((left.path.to_str(), left.device), (Some("/m"), 42));
        assert_eq!((left.head.request_size, left.head.features), (65536, 5));
        assert_eq!((&own.note[..], own.descriptors.len()), (&b"own"[..], 1));
        assert!(unpack(b"\x02").is_none());
    }
}
