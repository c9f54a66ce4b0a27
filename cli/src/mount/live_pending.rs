//! Where a live folder's uploads wait: `<cache folder>/pending/<hash of the store and the prefix>`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::bail;
use larder_core::{ByteSize, Scope};
use larder_origin::Source;

const FOLDER: &str = "pending";
/// Beside the journal, for messages. The version, a space, the URL.
const URL_FILE: &str = "url";

pub type Topic = [u8; 16];

pub struct Pending {
    cache_dir: PathBuf,
    topic: Topic,
    url: String,
}

fn dir_of(cache_dir: &Path, topic: Topic) -> PathBuf {
    let name = format!("{:032x}", u128::from_be_bytes(topic));
    cache_dir.join(FOLDER).join(name)
}

impl Pending {
    pub fn topic(source: &Source) -> Topic {
        let scope = Scope::new("", source.identity());
        scope.object(source.prefix(), b"", "live", 0).to_bytes()
    }

    pub fn new(cache_dir: &Path, topic: Topic, url: &str) -> Self {
        Self {
            cache_dir: cache_dir.to_owned(),
            topic,
            url: url.to_owned(),
        }
    }

    pub fn dir(&self) -> PathBuf {
        dir_of(&self.cache_dir, self.topic)
    }

    /// A full disk must not stop the uploads that empty it, so this may fail.
    pub fn label(&self) {
        let _ = fs::write(self.dir().join(URL_FILE), format!("1 {}", self.url));
    }

    pub fn advice(&self) -> String {
        advice(&self.url, &self.cache_dir)
    }

    /// The default cache folder in which an earlier mount of `topic` has left the most to do.
    pub fn default_cache_dir(topic: Topic, has_peers: bool) -> anyhow::Result<Option<PathBuf>> {
        let mut found = Vec::new();
        for cache_dir in super::default_cache_dirs()? {
            let dir = dir_of(&cache_dir, topic);
            let Ok(lock) = File::open(&dir) else {
                continue;
            };
            if !is_in_use(&lock) {
                found.push((larder_live::pending_in(&dir).unwrap_or_default(), cache_dir));
            } else if !has_peers {
                bail!(
                    "another `larder mount --read-write` of this URL is running, with the cache folder \
                     {cache_dir:?}. Use that mount, or join the two with --peer."
                );
            }
        }
        Ok(found.into_iter().max().map(|(_, cache_dir)| cache_dir))
    }

    pub fn warn_of_others(cache_dir: &Path, own: Option<Topic>) {
        let own = own.map(|topic| dir_of(cache_dir, topic));
        let entries = fs::read_dir(cache_dir.join(FOLDER)).into_iter().flatten();
        for dir in entries.flatten().map(|entry| entry.path()) {
            if Some(&dir) != own.as_ref()
                && let Ok((bytes, steps @ 1..)) = larder_live::pending_in(&dir)
            {
                let label = fs::read_to_string(dir.join(URL_FILE)).unwrap_or_default();
                let url = label.strip_prefix("1 ").unwrap_or("URL");
                tracing::warn!(
                    "{steps} changes ({}) in {dir:?} have not reached their bucket. {}",
                    ByteSize::new(bytes),
                    advice(url, cache_dir)
                );
            }
        }
    }
}

/// The worker of a mount that was just killed holds its lock a moment longer.
fn is_in_use(lock: &File) -> bool {
    (0..super::LOCK_ATTEMPTS).all(|_| {
        let is_held = lock.try_lock_shared().is_err();
        if is_held {
            std::thread::sleep(super::LOCK_PAUSE);
        }
        is_held
    })
}

fn advice(url: &str, cache_dir: &Path) -> String {
    format!(
        "To finish them, run `larder mount --read-write {url} DIR --cache-dir {cache_dir:?}` with the flags that it had."
    )
}
