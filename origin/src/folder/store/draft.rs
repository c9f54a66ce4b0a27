//! A folder as a writer's target. A file is written and synced under a temporary name at the top,
//! so that not even its folder shows, and is then renamed.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{FuturesUnordered, StreamExt};
use rustix::fs;

use super::FolderStore;
use super::names::{MARKER_VERSION, check_path, set_labels};
use super::tree::{TEMPORARY, Tree, create};
use crate::folder::root::version;
use crate::folder::walk::WIDTH;
use crate::writer::{Read, Share, parts, read_exactly};
use crate::{Error, Labels, Listed, Payload};

/// Parts between syncs, so that no sync outlasts the time that a file system is given to answer.
const SYNC_EVERY: u64 = 16;

pub(crate) struct Draft {
    store: Arc<FolderStore>,
    path: String,
    labels: Labels,
    /// The id in the temporary name, while that is there.
    upload: Option<String>,
    /// What a copy onto itself expects to find.
    relabelled: Option<Listed>,
}

impl FolderStore {
    pub async fn list_all(&self, found: &mut (dyn FnMut(Listed) + Send)) -> Result<(), Error> {
        let (mut ready, mut running) = (vec![String::new()], FuturesUnordered::new());
        loop {
            while running.len() < WIDTH
                && let Some(path) = ready.pop()
            {
                running.push(self.run(&self.chores, move |tree| tree.read_folder(&path)));
            }
            let Some((objects, folders)) = running.next().await.transpose()? else {
                return Ok(());
            };
            ready.extend(folders);
            objects.into_iter().for_each(&mut *found);
        }
    }

    async fn at<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Tree, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        check_path(path)?;
        let path = path.to_owned();
        self.run(&self.chores, move |tree| work(tree, &path)).await
    }

    pub async fn head(&self, path: &str) -> Result<Option<(Listed, Labels)>, Error> {
        self.at(path, Tree::head).await
    }

    pub async fn remove(&self, path: &str) -> Result<(), Error> {
        self.at(path, Tree::remove).await
    }

    pub async fn abort(&self, upload: &str) -> Result<(), Error> {
        let upload = upload.to_owned();
        self.run(&self.chores, move |tree| tree.discard(&upload))
            .await
    }

    pub async fn sweep(&self, until: i64, spare: HashSet<String>) -> Result<usize, Error> {
        self.run(&self.chores, move |tree| tree.sweep(until, &spare))
            .await
    }

    pub async fn stage(
        self: &Arc<Self>,
        share: &Share,
        path: &str,
        labels: &Labels,
        payload: Payload,
        began: impl FnOnce(String) + Send,
    ) -> Result<Draft, Error> {
        check_path(path)?;
        let mut draft = Draft {
            store: self.clone(),
            path: path.to_owned(),
            labels: labels.clone(),
            upload: None,
            relabelled: None,
        };
        let size = payload.size();
        let (read, original) = match payload {
            _ if path.ends_with('/') => return Ok(draft),
            Payload::Copy(from) if from.path == path => {
                draft.relabelled = Some(from);
                return Ok(draft);
            }
            Payload::Copy(from) => (reader(self.open_version(&from).await?), Some(from)),
            Payload::Bytes { read, .. } => (read, None),
        };
        let upload = format!("{:032x}", fastrand::u128(..));
        let (name, labels) = (format!("{TEMPORARY}{upload}"), labels.clone());
        draft.upload = Some(upload.clone());
        began(upload);
        let creating = self.at(path, move |tree, path| {
            let root = tree.top()?;
            let creating = || {
                let file = create(&root, &name, &fs::fstat(&root)?)?;
                set_labels(&file, &labels)?;
                Ok(Arc::new(file))
            };
            creating().map_err(|error| tree.failed("write", path, &error))
        });
        let file = creating.await?;
        for (number, range) in parts::cut(size, parts::SENT) {
            let _room = share.for_part(range.end - range.start).await;
            let (file, read) = (file.clone(), read.clone());
            let writing = self.at(path, move |tree, path| {
                let bytes = read_exactly(&read, range.clone(), path)?;
                let mut written = file.write_all_at(&bytes, range.start);
                if number % SYNC_EVERY == 0 {
                    written = written.and_then(|()| file.sync_data());
                }
                written.map_err(|error| tree.failed("write", path, &error))
            });
            writing.await?;
        }
        if let Some(from) = original {
            self.open_version(&from).await?;
        }
        let syncing = self.at(path, move |tree, path| {
            (file.sync_all()).map_err(|error| tree.failed("write", path, &error))
        });
        syncing.await.map(|()| draft)
    }

    async fn open_version(&self, wanted: &Listed) -> Result<File, Error> {
        let expected = wanted.version.clone();
        let opening = self.at(&wanted.path, move |tree, path| {
            let file = tree.open(path)?.map(|(file, _)| file);
            file.filter(|file| fs::fstat(file).is_ok_and(|stat| version(&stat) == expected))
                .ok_or_else(|| Error::overtaken("copying", path.as_bytes()))
        });
        opening.await
    }
}

fn reader(file: File) -> Read {
    Arc::new(move |range| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start)?;
        Ok(Bytes::from(bytes))
    })
}

impl Draft {
    pub async fn commit(mut self) -> Result<String, Error> {
        let (upload, labels) = (self.upload.clone(), std::mem::take(&mut self.labels));
        let relabelled = match &self.relabelled {
            Some(from) => Some(self.store.open_version(from).await?),
            None => None,
        };
        // The thread outlives a dropped future, and must not bring the file out after that.
        let waiter = Arc::new(());
        let waiting = Arc::downgrade(&waiter);
        let committing = self.store.at(&self.path, move |tree, path| {
            if let Some(file) = relabelled {
                let set = set_labels(&file, &labels).and_then(|()| file.sync_all());
                set.map_err(|error| tree.failed("write", path, &error))?;
            } else if let Some(upload) = upload {
                let temporary = format!("{TEMPORARY}{upload}");
                if tree.open(&temporary)?.is_none() {
                    return Err(Error::overtaken("writing", path.as_bytes()));
                }
                tree.place(path, |root, folder, name| match waiting.strong_count() {
                    0 => Err(io::ErrorKind::TimedOut.into()),
                    _ => Ok(fs::renameat(root, &temporary, folder, name)?),
                })?;
            } else {
                return tree.mark(path, &labels).map(|()| MARKER_VERSION.to_owned());
            }
            // The version holds the ctime, which both of these have moved.
            let version = tree.head(path)?.map(|(listed, _)| listed.version);
            version.ok_or_else(|| Error::overtaken("writing", path.as_bytes()))
        });
        let version = committing.await?;
        self.upload = None;
        Ok(version)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(upload) = self.upload.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let store = self.store.clone();
            runtime.spawn(async move { store.abort(&upload).await });
        }
    }
}
