//! The names of a live folder, as its mounts show them.

use std::collections::BTreeMap;

use super::op::Refusal;
use super::paths;
use super::step::{Content, DraftId, Meta};

pub(super) const FILE_MODE: u32 = 0o666;
pub(super) const FOLDER_MODE: u32 = 0o777;

#[derive(Clone, Debug)]
pub(super) struct File {
    pub content: Content,
    pub meta: Meta,
    /// A listing has no metadata, so until this is set `meta` is a guess.
    pub is_described: bool,
    /// The bucket has it, or will. Otherwise it is only being created.
    pub is_published: bool,
    pub claim: Option<DraftId>,
}

#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub meta: Meta,
    /// The bucket may have an object for the folder itself.
    pub has_marker: bool,
    pub children: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug)]
pub(super) enum Entry {
    File(File),
    Folder(Folder),
}

impl Entry {
    pub fn meta_mut(&mut self) -> &mut Meta {
        match self {
            Self::File(file) => &mut file.meta,
            Self::Folder(folder) => &mut folder.meta,
        }
    }

    /// Visits it and all below it, folders first, each with its path.
    pub fn walk<'a>(&'a self, path: &str, visit: &mut impl FnMut(&str, &'a Self)) {
        visit(path, self);
        if let Self::Folder(folder) = self {
            for (name, child) in &folder.children {
                child.walk(&paths::join(path, name), visit);
            }
        }
    }
}

impl Folder {
    pub fn new(meta: Meta) -> Self {
        Self {
            meta,
            has_marker: false,
            children: BTreeMap::new(),
        }
    }

    /// Whether the bucket will show it without a marker.
    pub fn is_occupied(&self) -> bool {
        let stays = |child: &Entry| !matches!(child, Entry::File(file) if !file.is_published);
        self.children.values().any(stays)
    }
}

pub(super) struct Tree(Entry);

impl Tree {
    pub fn new() -> Self {
        Self(Entry::Folder(Folder::new(Meta::plain(FOLDER_MODE, 0))))
    }

    pub fn get(&self, path: &str) -> Result<&Entry, Refusal> {
        names(path).try_fold(&self.0, |entry, name| match entry {
            Entry::Folder(folder) => folder.children.get(name).ok_or(Refusal::NotFound),
            Entry::File(_) => Err(Refusal::NotFolder),
        })
    }

    pub fn get_mut(&mut self, path: &str) -> Result<&mut Entry, Refusal> {
        names(path).try_fold(&mut self.0, |entry, name| match entry {
            Entry::Folder(folder) => folder.children.get_mut(name).ok_or(Refusal::NotFound),
            Entry::File(_) => Err(Refusal::NotFolder),
        })
    }

    pub fn folder(&self, path: &str) -> Result<&Folder, Refusal> {
        match self.get(path)? {
            Entry::Folder(folder) => Ok(folder),
            Entry::File(_) => Err(Refusal::NotFolder),
        }
    }

    pub fn folder_mut(&mut self, path: &str) -> Result<&mut Folder, Refusal> {
        match self.get_mut(path)? {
            Entry::Folder(folder) => Ok(folder),
            Entry::File(_) => Err(Refusal::NotFolder),
        }
    }

    pub fn file_mut(&mut self, path: &str) -> Result<&mut File, Refusal> {
        match self.get_mut(path)? {
            Entry::File(file) => Ok(file),
            Entry::Folder(_) => Err(Refusal::IsFolder),
        }
    }

    /// Puts `entry` in place of whatever has that name, or with `None` removes it.
    pub fn replace(
        &mut self,
        path: &str,
        entry: Option<Entry>,
        mtime: i64,
    ) -> Result<Option<Entry>, Refusal> {
        let (parent, name) = paths::split(path);
        let parent = self.folder_mut(parent)?;
        parent.meta.mtime = mtime;
        Ok(match entry {
            Some(entry) => parent.children.insert(name.to_owned(), entry),
            None => parent.children.remove(name),
        })
    }

    /// The folder at `path`, made with its parents. As in a snapshot, a folder hides a file of its name.
    pub fn make_folder(&mut self, path: &str) -> Option<&mut Folder> {
        let empty = || Entry::Folder(Folder::new(Meta::plain(FOLDER_MODE, 0)));
        let mut entry = &mut self.0;
        for name in names(path) {
            let Entry::Folder(folder) = entry else {
                return None;
            };
            entry = folder.children.entry(name.to_owned()).or_insert_with(empty);
            if matches!(entry, Entry::File(_)) {
                *entry = empty();
            }
        }
        match entry {
            Entry::Folder(folder) => Some(folder),
            Entry::File(_) => None,
        }
    }

    /// Adds a file and its folders, unless a folder has its name.
    pub fn plant(&mut self, path: &str, file: File) {
        let (parent, name) = paths::split(path);
        let Some(parent) = self.make_folder(parent) else {
            return;
        };
        parent.meta.mtime = parent.meta.mtime.max(file.meta.mtime);
        if !matches!(parent.children.get(name), Some(Entry::Folder(_))) {
            parent.children.insert(name.to_owned(), Entry::File(file));
        }
    }

    /// Gives each folder that has only folders the time of the newest.
    pub fn date_folders(&mut self) {
        fn date(entry: &mut Entry) -> i64 {
            let Entry::Folder(folder) = entry else {
                return 0;
            };
            let newest = folder.children.values_mut().map(date).max();
            if folder.meta.mtime == 0 {
                folder.meta.mtime = newest.unwrap_or(0);
            }
            folder.meta.mtime
        }
        date(&mut self.0);
    }

    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&str, &'a Entry)) {
        self.0.walk("", visit);
    }
}

fn names(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(move |_| !path.is_empty())
}
