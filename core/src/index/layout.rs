//! Turns sorted keys into a tree, in the order that the index stores it.

use std::ops::Range;

use super::keys::{Arena, Key, SEPARATOR};
use super::{SkipReason, Skipped};

pub struct Layout {
    pub entries: Vec<PlacedEntry>,
    pub folders: Vec<PlacedFolder>,
}

#[derive(Default)]
pub struct PlacedEntry {
    /// A key that has this entry's name in it.
    pub key: u32,
    name_at: u16,
    name_len: u8,
    pub folder: Option<u32>,
}

impl PlacedEntry {
    pub fn name<'a>(&self, arena: &'a Arena, keys: &[Key]) -> &'a [u8] {
        // The root of an empty snapshot has no key.
        keys.get(self.key as usize).map_or(&[], |key| {
            &key.path(arena)[self.name_at.into()..][..self.name_len.into()]
        })
    }
}

pub struct PlacedFolder {
    pub entry: u32,
    pub first_child: u32,
    pub end: u32,
    pub subfolders: u32,
    parent: usize,
}

/// A folder that has its entry, but whose children have none yet.
struct Waiting {
    entry: usize,
    parent: usize,
    keys: Range<usize>,
    prefix_len: usize,
}

pub fn arrange(arena: &Arena, keys: &[Key], skipped: &mut Skipped) -> Layout {
    let mut entries = Vec::with_capacity(keys.len() + keys.len() / 16 + 1);
    entries.push(PlacedEntry::default());
    let mut folders: Vec<PlacedFolder> = Vec::new();
    let mut stack = vec![Waiting {
        entry: 0,
        parent: 0,
        keys: 0..keys.len(),
        prefix_len: 0,
    }];
    while let Some(folder) = stack.pop() {
        let (first_child, first_subfolder) = (entries.len(), stack.len());
        let rest = |key: &Key| &key.path(arena)[folder.prefix_len..];
        let mut at = folder.keys.start;
        while at < folder.keys.end {
            let here = &keys[at..folder.keys.end];
            let path = rest(&here[0]);
            let name = path.split(|&byte| byte == SEPARATOR).next().unwrap_or(path);
            let inside = |key: &Key| {
                let after = rest(key).strip_prefix(name);
                after.is_some_and(|after| after.first() == Some(&SEPARATOR))
            };
            let is_file = name.len() == path.len();
            let is_shadowed = is_file && here.get(1).is_some_and(inside);
            // An empty object with a folder's name is how Azure and Hadoop mark the folder.
            if is_shadowed && here[0].size_and_mtime(arena).0 > 0 {
                skipped.add(
                    &with_slashes(here[0].path(arena)),
                    SkipReason::FolderOfSameName,
                );
            }
            if name.is_empty() || is_shadowed {
                at += 1;
                continue;
            }
            let count = if is_file {
                1
            } else {
                here.partition_point(inside)
            };
            if !is_file {
                stack.push(Waiting {
                    entry: entries.len(),
                    parent: folders.len(),
                    keys: at..at + count,
                    prefix_len: folder.prefix_len + name.len() + 1,
                });
            }
            entries.push(PlacedEntry {
                key: at as u32,
                name_at: folder.prefix_len as u16,
                name_len: name.len() as u8,
                folder: None,
            });
            at += count;
        }
        stack[first_subfolder..].reverse();
        entries[folder.entry].folder = Some(folders.len() as u32);
        folders.push(PlacedFolder {
            entry: folder.entry as u32,
            first_child: first_child as u32,
            end: entries.len() as u32,
            subfolders: (stack.len() - first_subfolder) as u32,
            parent: folder.parent,
        });
    }
    for number in (1..folders.len()).rev() {
        let (parent, end) = (folders[number].parent, folders[number].end);
        folders[parent].end = folders[parent].end.max(end);
    }
    Layout { entries, folders }
}

fn with_slashes(path: &[u8]) -> Vec<u8> {
    let slash = |&byte: &u8| if byte == SEPARATOR { b'/' } else { byte };
    path.iter().map(slash).collect()
}
