//! What the kernel's node ids and handles stand for. An id is that of the request that made it, so
//! none is used twice, and a request that comes again finds its own.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use larder_core::live::{Content, ContentId, Meta, Span, paths};
use larder_live::{Draft, DraftId, Folder, Kind, Reader, Stamp, Stat};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::records::{Handle, InodeRecord, Place, Record, Records};

pub const ROOT: u64 = 1;
/// More folders than the longest path has.
const MAX_DEPTH: usize = 1024;

pub struct Inode {
    parent: u64,
    name: String,
    /// Its name leads to it. One that is not is still open, with a version that has been replaced.
    pub is_current: bool,
    pub stat: Stat,
    /// When `stat` was asked for, by [`Table::moment`]: answers can overtake each other.
    as_of: u64,
    pub draft: Option<Draft>,
    /// Its writer died with it open.
    pub is_killed: bool,
    pub reader: Option<Arc<Reader>>,
    pub readers: u32,
    pub writers: u32,
    /// Held while its draft is made or ended.
    pub gate: Arc<tokio::sync::Mutex<()>>,
    lookups: u64,
    place: Option<Place>,
}

impl Inode {
    fn new(parent: u64, name: &str, stat: Stat, place: Option<Place>) -> Self {
        Self {
            parent,
            name: name.to_owned(),
            is_current: true,
            stat,
            as_of: 0,
            draft: None,
            is_killed: false,
            reader: None,
            readers: 0,
            writers: 0,
            gate: Arc::default(),
            lookups: 0,
            place,
        }
    }

    pub fn has_name(&self) -> bool {
        self.parent != 0
    }

    /// Whether it can show `stat` from now on. An open file never changes under its reader, but to grow.
    fn can_become(&self, stat: &Stat) -> bool {
        let staged = |stat: &Stat| stat.content.as_ref()?.staged.map(|(_, blob)| blob);
        let grows = staged(&self.stat)
            .zip(staged(stat))
            .is_some_and(|(old, new)| old.id == new.id && old.size <= new.size);
        match &self.draft {
            _ if self.stat.kind() != stat.kind() => false,
            Some(draft) => {
                stat.claim.is_none_or(|(_, id)| id == draft.id()) && draft.path().is_some()
                    || self.stat.has_same_content(stat)
            }
            None => {
                self.readers == 0
                    || self.stat.size() == 0
                    || grows
                    || self.stat.has_same_content(stat)
            }
        }
    }

    pub fn show(&mut self, stat: Stat, as_of: u64) {
        if as_of >= self.as_of {
            if !self.stat.has_same_content(&stat) {
                self.reader = None;
            }
            (self.stat, self.as_of) = (stat, as_of);
        }
    }
}

pub struct Table {
    inodes: HashMap<u64, Inode>,
    names: HashMap<(u64, String), u64>,
    drafts: HashMap<DraftId, u64>,
    handles: HashMap<u64, (Handle, Place)>,
    records: Records,
    moment: u64,
}

impl Table {
    pub fn open(file: File, folder: &Folder) -> io::Result<Self> {
        let (records, found) = Records::open(file)?;
        let root = Stat {
            meta: Meta::plain(0o777, 0),
            content: None,
            claim: None,
        };
        let mut table = Self {
            inodes: HashMap::from([(ROOT, Inode::new(ROOT, "", root, None))]),
            names: HashMap::new(),
            drafts: HashMap::new(),
            handles: HashMap::new(),
            records,
            moment: 0,
        };
        for (place, record) in found {
            match record {
                Record::Inode(record) => table.restore(&record, place, folder),
                Record::Handle(handle) => drop(table.handles.insert(handle.id, (handle, place))),
            }
        }
        for (handle, _) in table.handles.values() {
            if let Some(inode) = table.inodes.get_mut(&handle.node) {
                inode.readers += u32::from(handle.can_read);
                inode.writers += u32::from(handle.can_write);
            }
        }
        Ok(table)
    }

    /// Only what tells its version is kept. The coordinator knows where that is.
    fn restore(&mut self, record: &InodeRecord, place: Place, folder: &Folder) {
        let kind = FileType::from_raw_mode(record.mode);
        let [opened, closed] = record.span.map(Stamp);
        let meta = Meta {
            link: (kind == FileType::Symlink).then(String::new),
            span: (closed.0 != 0).then_some(Span { opened, closed }),
            ..Meta::plain(record.mode, record.mtime)
        };
        let content = Content {
            id: ContentId(record.content),
            size: record.size,
            staged: None,
            object: None,
        };
        let stat = Stat {
            meta,
            content: (kind != FileType::Directory).then_some(content),
            claim: None,
        };
        let name = String::from_utf8_lossy(&record.name[..record.name_len.into()]);
        let inode = Inode {
            is_current: record.is_current != 0,
            draft: (record.has_draft != 0)
                .then(|| folder.draft(DraftId(record.draft)))
                .flatten(),
            is_killed: record.is_killed != 0,
            lookups: record.lookups,
            ..Inode::new(record.parent, &name, stat, Some(place))
        };
        if inode.is_current {
            self.names
                .insert((inode.parent, inode.name.clone()), record.id);
        }
        self.drafts
            .extend(inode.draft.as_ref().map(|draft| (draft.id(), record.id)));
        self.inodes.insert(record.id, inode);
    }

    pub fn drafts(&self) -> Vec<Draft> {
        self.inodes
            .values()
            .filter_map(|inode| inode.draft.clone())
            .collect()
    }

    pub fn moment(&mut self) -> u64 {
        self.moment += 1;
        self.moment
    }

    pub fn get(&self, node: u64) -> Result<&Inode, Errno> {
        self.inodes.get(&node).ok_or(Errno::STALE)
    }

    /// Changes an inode, and saves it.
    pub fn edit<T>(&mut self, id: u64, edit: impl FnOnce(&mut Inode) -> T) -> Result<T, Errno> {
        let inode = self.inodes.get_mut(&id).ok_or(Errno::STALE)?;
        inode
            .draft
            .as_ref()
            .map(|draft| self.drafts.remove(&draft.id()));
        let result = edit(inode);
        self.drafts
            .extend(inode.draft.as_ref().map(|draft| (draft.id(), id)));
        let (meta, content) = (&inode.stat.meta, inode.stat.content.as_ref());
        let mut name = [0; 256];
        name.iter_mut()
            .zip(inode.name.bytes())
            .for_each(|(to, byte)| *to = byte);
        let record = InodeRecord {
            id,
            parent: inode.parent,
            lookups: inode.lookups,
            draft: inode.draft.as_ref().map_or(0, |draft| draft.id().0),
            content: content.map_or(0, |content| content.id.0),
            size: inode.stat.size(),
            span: meta
                .span
                .map_or([0; 2], |span| [span.opened.0, span.closed.0]),
            mtime: meta.mtime,
            mode: file_type(inode.stat.kind()).as_raw_mode() | meta.mode,
            has_draft: inode.draft.is_some().into(),
            is_current: inode.is_current.into(),
            is_killed: inode.is_killed.into(),
            name_len: inode.name.len().min(255) as u8,
            name,
        };
        inode
            .place
            .inspect(|&place| self.records.save_inode(place, &record));
        Ok(result)
    }

    /// `ENOENT` if it, or a folder above it, has been removed.
    pub fn path(&self, mut node: u64) -> Result<String, Errno> {
        let mut names = Vec::new();
        while node != ROOT {
            let inode = self.get(node)?;
            if !inode.has_name() || names.len() > MAX_DEPTH {
                return Err(Errno::NOENT);
            }
            names.push(inode.name.as_str());
            node = inode.parent;
        }
        names.reverse();
        Ok(names.join("/"))
    }

    pub fn child_path(&self, parent: u64, name: &str) -> Result<String, Errno> {
        Ok(paths::join(&self.path(parent)?, name))
    }

    /// The inode that a name is answered with, which the kernel then counts. A new one gets `id`.
    pub fn enter(
        &mut self,
        id: u64,
        (parent, name): (u64, &str),
        stat: Stat,
        as_of: u64,
    ) -> Result<u64, Errno> {
        let named = self.names.get(&(parent, name.to_owned())).copied();
        // Another node may have renamed a file that is being written here.
        let writing = stat
            .claim
            .and_then(|(_, draft)| self.drafts.get(&draft).copied());
        let fits = |id: &u64| {
            self.get(*id)
                .is_ok_and(|it| it.as_of > as_of || it.can_become(&stat))
        };
        let found = writing.or(named.filter(fits));
        if let Some(old) = named.filter(|&old| Some(old) != found) {
            self.supersede(old);
        }
        let id = found.unwrap_or(id);
        if !self.inodes.contains_key(&id) {
            let inode = Inode::new(parent, name, stat.clone(), Some(self.records.take()));
            self.inodes.insert(id, inode);
        }
        self.give_name(id, parent, name)?;
        self.edit(id, |inode| {
            inode.lookups += 1;
            inode.show(stat, as_of);
            id
        })
    }

    /// Takes a newer look at an inode's file. Returns whether it is still that file.
    pub fn refresh(&mut self, node: u64, stat: Stat, as_of: u64) -> Result<bool, Errno> {
        let is_same = self.get(node)?.can_become(&stat);
        if is_same {
            self.edit(node, |inode| inode.show(stat, as_of))?;
        }
        Ok(is_same)
    }

    fn give_name(&mut self, id: u64, parent: u64, name: &str) -> Result<(), Errno> {
        self.unlist(id);
        self.names.insert((parent, name.to_owned()), id);
        let inode = self.inodes.get_mut(&id).ok_or(Errno::STALE)?;
        (inode.parent, inode.name, inode.is_current) = (parent, name.to_owned(), true);
        Ok(())
    }

    fn unlist(&mut self, id: u64) {
        if let Some(inode) = self.inodes.get(&id)
            && let key = (inode.parent, inode.name.clone())
            && self.names.get(&key) == Some(&id)
        {
            self.names.remove(&key);
        }
    }

    /// Its name gets another inode. It keeps the name, for the locks and appends of its handles.
    pub fn supersede(&mut self, id: u64) {
        self.unlist(id);
        let _ = self.edit(id, |inode| inode.is_current = false);
    }

    pub fn unlink(&mut self, parent: u64, name: &str) {
        if let Some(id) = self.names.remove(&(parent, name.to_owned())) {
            let _ = self.edit(id, |inode| (inode.parent, inode.is_current) = (0, false));
        }
    }

    pub fn rename(&mut self, from: (u64, &str), to: (u64, &str)) -> Result<(), Errno> {
        // If it is not there, this request has come before.
        let Some(&id) = self
            .names
            .get(&(from.0, from.1.to_owned()))
            .filter(|_| from != to)
        else {
            return Ok(());
        };
        self.unlink(to.0, to.1);
        self.give_name(id, to.0, to.1)?;
        self.edit(id, |_| {})
    }

    pub fn forget(&mut self, id: u64, lookups: u64) {
        let _ = self.edit(id, |inode| {
            inode.lookups = inode.lookups.saturating_sub(lookups)
        });
        self.drop_if_unused(id);
    }

    /// The kernel can forget an inode while its release is still being answered.
    fn drop_if_unused(&mut self, id: u64) {
        if id != ROOT
            && self
                .get(id)
                .is_ok_and(|it| it.lookups == 0 && it.readers + it.writers == 0)
        {
            self.unlist(id);
            let _ = self.edit(id, |inode| inode.draft = None);
            let place = self.inodes.remove(&id).and_then(|inode| inode.place);
            place.into_iter().for_each(|place| self.records.free(place));
        }
    }

    pub fn handle(&self, id: u64) -> Result<Handle, Errno> {
        self.handles
            .get(&id)
            .map(|&(handle, _)| handle)
            .ok_or(Errno::BADF)
    }

    pub fn add_handle(&mut self, handle: Handle) -> Result<(), Errno> {
        let inode = self.inodes.get_mut(&handle.node).ok_or(Errno::STALE)?;
        if !self.handles.contains_key(&handle.id) {
            inode.readers += u32::from(handle.can_read);
            inode.writers += u32::from(handle.can_write);
            let place = self.records.take();
            self.records.save_handle(place, &handle);
            self.handles.insert(handle.id, (handle, place));
        }
        Ok(())
    }

    pub fn edit_handle(&mut self, id: u64, edit: impl FnOnce(&mut Handle)) {
        if let Some((handle, place)) = self.handles.get_mut(&id) {
            let before = *handle;
            edit(handle);
            if *handle != before {
                self.records.save_handle(*place, handle);
            }
        }
    }

    pub fn remove_handle(&mut self, id: u64) {
        let Some((handle, place)) = self.handles.remove(&id) else {
            return;
        };
        self.records.free(place);
        let _ = self.edit(handle.node, |inode| {
            inode.readers = inode.readers.saturating_sub(handle.can_read.into());
            inode.writers = inode.writers.saturating_sub(handle.can_write.into());
            if inode.readers + inode.writers == 0 {
                (inode.reader, inode.draft) = (None, None);
            }
        });
        self.drop_if_unused(handle.node);
    }
}

pub fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Folder => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
    }
}
