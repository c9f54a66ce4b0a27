//! What `fuzz/` feeds with any bytes. Each says whether they were sound, and panics on a bug.

use bytes::Bytes;

use crate::blocks::{Layout, format};
use crate::index::{Index, IndexBuilder, Kind, Listed};
use crate::{PathFilter, Selection};

/// A damaged index may claim billions of entries or blocks.
const MOST: usize = 256;

/// Asks an index all that a mount and the operator do.
pub fn index(bytes: &[u8]) -> bool {
    let Ok(index) = Index::open(Bytes::copy_from_slice(bytes)) else {
        return false;
    };
    for entry in index.entries(index.all()).take(MOST) {
        if let Some(parent) = index.parent(entry.id) {
            index.lookup(&parent, &entry.name);
            index.enclosing(parent.children.start, entry.id);
        }
        if let Some(path) = index.path(&entry) {
            index.find(index.all().start, &path);
        }
        index.files(entry.tree()).take(4).for_each(drop);
    }
    let (all, layout) = (Selection::all(&index), Layout::new(index));
    for block in layout.blocks(&all).take(MOST) {
        for member in &block.members {
            layout.start_of(member.entry, member.size, member.span.start);
        }
        if let Some(first) = block.members.first() {
            layout.block((first.entry, first.span.start));
            layout.slot((first.entry, first.span.start));
        }
    }
    true
}

/// Takes each line as a key. Every file of the index must be one of them, and be found again.
pub fn keys(bytes: &[u8]) -> bool {
    let keys = || bytes.split(|&byte| byte == b'\n');
    let mut builder = IndexBuilder::new(PathFilter::default());
    for path in keys() {
        let added = builder.add(Listed {
            path,
            size: path.len() as u64,
            mtime: 0,
            version: "0a-1",
        });
        assert_eq!(added, Ok(()));
    }
    let opened = Index::open(builder.finish().into());
    assert!(opened.is_ok(), "{opened:?}");
    opened.is_ok_and(|index| {
        let files = index.files(index.all()).inspect(|it| {
            assert!(keys().any(|key| key == it.path));
            let found = index.find(index.all().start, &it.path);
            assert_eq!(found.map(|it| it.kind), Some(Kind::File(it.file.clone())));
        });
        assert_eq!(files.count() as u64, index.summary().files);
        index.summary().skipped.count == 0
    })
}

/// Takes the members out of a block of a regional store.
pub fn block(bytes: &[u8]) -> bool {
    let members = format::members(Bytes::copy_from_slice(bytes));
    let chunks = members.flat_map(|(_, chunks)| chunks);
    let len: usize = chunks.map(|chunk| chunk.len()).sum();
    assert!(len <= bytes.len());
    len > 0
}
