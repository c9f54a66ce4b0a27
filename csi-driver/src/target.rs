//! A volume's folder in its pod, and the system calls on it. The image has no `mount` program.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use larder_proto::mount_point;
use rustix::fs::{StatVfs, statvfs};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind, mount_remount};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use crate::error::Error;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// Bounds the threads that wait on a frozen daemon.
static ASKING: Semaphore = Semaphore::const_new(64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target(PathBuf);

pub enum State {
    /// No folder, or a bare one, as after a reboot.
    Unmounted,
    Serving(StatVfs),
    /// Its daemon is there, but does not answer now.
    Silent,
    /// No daemon will ever serve it again.
    Dead,
}

impl Target {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub async fn state(&self) -> Result<State, Error> {
        let device = |path| mount_point::device(path).map_err(self.failed("inspect"));
        let own = device(&self.0)?;
        if own.is_none() || own == device(self.0.parent().unwrap_or(&self.0))? {
            return Ok(State::Unmounted);
        }
        timeout(ANSWER_TIMEOUT, self.ask())
            .await
            .unwrap_or(Ok(State::Silent))
            .map_err(self.failed("inspect"))
    }

    /// Fails if the mount here is known to be of another Dataset.
    pub fn check_dataset(&self, name: &str) -> Result<(), Error> {
        let mounts = mount_point::list().map_err(self.failed("inspect"))?;
        match mounts.iter().rfind(|it| it.path == self.0) {
            Some(mount) if mount.label != name => Err(Error::Taken(self.0.clone())),
            _ => Ok(()),
        }
    }

    async fn ask(&self) -> io::Result<State> {
        let permit = ASKING.acquire().await.map_err(io::Error::other)?;
        let (answer, answered) = oneshot::channel();
        let path = self.0.clone();
        // Not on tokio's pool, which the process waits for when it ends: this call may never return.
        thread::Builder::new().spawn(move || {
            let _ = answer.send(statvfs(path));
            drop(permit);
        })?;
        match answered.await.map_err(io::Error::other)? {
            Ok(usage) => Ok(State::Serving(usage)),
            Err(Errno::NOTCONN | Errno::CONNABORTED) => Ok(State::Dead),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Binds the mount of `device` at `source` here, in place of any that is here.
    pub fn bind(&self, source: &Path, device: u64, is_writable: bool) -> Result<(), Error> {
        // A bare folder would look like an empty Dataset to the pod.
        let expect_mount = |path| match mount_point::device(path) {
            Ok(found) if found == Some(device) => Ok(()),
            Ok(_) => Err(Error::MountNotVisible(source.to_owned())),
            Err(cause) => Err(self.failed("inspect the mount for")(cause)),
        };
        expect_mount(source)?;
        self.remove()?;
        let bound = self
            .attach(source, is_writable)
            .map_err(self.failed("mount"))
            .and_then(|()| expect_mount(&self.0));
        if bound.is_err() {
            self.remove()?;
        }
        bound
    }

    fn attach(&self, source: &Path, is_writable: bool) -> io::Result<()> {
        DirBuilder::new().mode(0o750).create(&self.0)?;
        mount_bind(source, &self.0)?;
        // A bind ignores flags, hence the remount. The copies that propagate to other mount
        // namespaces keep the source's flags. For a live folder, it is thus the kubelet that makes
        // a read-only volume so in the pod's containers.
        let mut flags = MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV;
        flags.set(MountFlags::RDONLY, !is_writable);
        Ok(mount_remount(&self.0, flags, "")?)
    }

    /// Leaves neither mount nor folder, whatever state the daemon is in.
    pub fn remove(&self) -> Result<(), Error> {
        mount_point::remove(&self.0).map_err(self.failed("unmount and remove"))
    }

    pub fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::System {
            action,
            path: self.0.clone(),
            cause,
        }
    }
}
