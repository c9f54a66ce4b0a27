//! From paths to entries, and from runs of entries to paths.

use std::ops::Range;

use super::{Entry, EntryId, File, Index, Kind};

/// A file, with its path from the snapshot's root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    pub entry: EntryId,
    pub path: Vec<u8>,
    pub file: File,
}

impl Index {
    /// Follows `path` down from `from`. Empty names and `.` are skipped, and `..` names nothing.
    pub fn find(&self, from: EntryId, path: &[u8]) -> Option<Entry> {
        let names = path.split(|&byte| byte == b'/');
        let mut names = names.filter(|name| !matches!(*name, b"" | b"."));
        names.try_fold(self.entry(from)?, |entry, name| match &entry.kind {
            Kind::Folder(folder) => self.lookup(folder, name),
            Kind::File(_) => None,
        })
    }

    /// The files among `range`. Quicker than [`Index::path`] for each.
    pub fn files(&self, range: Range<EntryId>) -> impl Iterator<Item = Located> + Send + '_ {
        let (mut siblings, mut folder_path) = (EntryId::ROOT..EntryId::ROOT, Vec::new());
        self.entries(range).filter_map(move |entry| {
            if matches!(entry.kind, Kind::File(_)) && !siblings.contains(&entry.id) {
                folder_path = self.path(&entry)?;
                folder_path.truncate(folder_path.len() - entry.name.len());
                siblings = self.parent(entry.id)?.children;
            }
            let Kind::File(file) = entry.kind else {
                return None;
            };
            Some(Located {
                entry: entry.id,
                path: [&folder_path[..], &entry.name].concat(),
                file,
            })
        })
    }
}

impl Entry {
    /// The file itself, or all that is below the folder.
    pub fn tree(&self) -> Range<EntryId> {
        match &self.kind {
            Kind::File(_) => self.id..self.id.next(),
            Kind::Folder(folder) => folder.descendants.clone(),
        }
    }
}
