//! The keys of a regional store, version 1. Larder counts and deletes no key of another form.
//!
//! ```text
//! larder-v1/SHELF/blocks/ANCHOR/CONTENT    a block
//! larder-v1/SHELF/indexes/SNAPSHOT         a snapshot's index
//! larder-v1/SHELF/used                     rewritten by `larder mount`, for its mtime
//! ```

use std::fmt;

use crate::SnapshotId;

/// All of Larder's keys start with this.
pub const ROOT: &str = "larder-v1/";

/// The folder of one Dataset, or of one source of `larder mount`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShelfId(u128);

impl ShelfId {
    /// `source` tells a Dataset from an earlier one of the same name. `larder mount` has neither a
    /// namespace nor a name.
    pub fn new(namespace: &str, name: &str, source: &[u8]) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("larder.dev store shelf 1");
        for text in [namespace, name] {
            hasher.update(&(text.len() as u64).to_le_bytes());
            hasher.update(text.as_bytes());
        }
        let mut hash = [0; 16];
        hasher.update(source).finalize_xof().fill(&mut hash);
        Self(u128::from_be_bytes(hash))
    }

    pub fn parse(text: &str) -> Option<Self> {
        hex(text, 32).map(Self)
    }

    pub fn key(self, item: Item) -> Key {
        Key { shelf: self, item }
    }

    pub fn prefix(self) -> String {
        format!("{ROOT}{self}/")
    }

    /// Where the packs are that start with the same file, in any snapshot.
    pub fn prefix_of_relatives(self, name: BlockName) -> String {
        format!("{ROOT}{self}/blocks/{:016x}/", name.anchor)
    }
}

impl fmt::Display for ShelfId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for ShelfId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockName {
    /// A hash of the first member's path.
    pub anchor: u64,
    /// A hash of each member's path, version and span.
    pub content: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Item {
    Block(BlockName),
    Index(SnapshotId),
    Used,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub shelf: ShelfId,
    pub item: Item,
}

impl Key {
    /// `None` for anything that Larder would not have written just so.
    pub fn parse(key: &str) -> Option<Self> {
        let (shelf, rest) = key.strip_prefix(ROOT)?.split_once('/')?;
        let item = match rest.split_once('/') {
            None if rest == "used" => Item::Used,
            Some(("indexes", id)) => Item::Index(hex(id, 32).and(id.parse().ok())?),
            Some(("blocks", name)) => {
                let (anchor, content) = name.split_once('/')?;
                Item::Block(BlockName {
                    anchor: hex(anchor, 16)?.try_into().ok()?,
                    content: hex(content, 32)?,
                })
            }
            _ => return None,
        };
        Some(ShelfId::parse(shelf)?.key(item))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{ROOT}{}/", self.shelf)?;
        match self.item {
            Item::Block(name) => write!(f, "blocks/{:016x}/{:032x}", name.anchor, name.content),
            Item::Index(id) => write!(f, "indexes/{id}"),
            Item::Used => write!(f, "used"),
        }
    }
}

fn hex(text: &str, digits: usize) -> Option<u128> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let is_exact = text.len() == digits && text.bytes().all(is_digit);
    u128::from_str_radix(text, 16).ok().filter(|_| is_exact)
}
