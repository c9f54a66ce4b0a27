//! Gets chunks out of the store's blocks, and checks each against its checksum.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use larder_core::blocks::{Block, BlockStart, Item, Key, format};
use larder_core::chunk::{self, CHUNK};
use larder_origin::{Body, Error, Stored, Urgency};

use super::{Members, Shelf};
use crate::metrics::RegionalMetrics;
use crate::read::{Object, Snapshot};

/// How many older packs of the same anchor are searched for unchanged files.
const MAX_RELATIVES: usize = 2;
/// Larger than any pack.
const MAX_PACK_LEN: u64 = 9 << 20;

/// Why the store did not give what was asked.
pub(super) enum Lack {
    Absent,
    Damaged,
    Failed(Error),
}

/// A range of a block, as it arrives.
pub(super) struct Reader<'a> {
    body: Body,
    buffer: BytesMut,
    metrics: &'a RegionalMetrics,
}

impl<'a> Reader<'a> {
    pub async fn open(
        snapshot: &'a Snapshot,
        shelf: &Shelf,
        key: &str,
        range: Range<u64>,
        urgency: &Urgency,
    ) -> Result<Self, Lack> {
        let metrics = &snapshot.metrics().regional;
        metrics.reads.inc();
        let len = range.end - range.start;
        let body = shelf
            .store
            .get_with(key, range, urgency.clone())
            .await
            .map_err(Lack::Failed)?;
        Ok(Self {
            body: body.ok_or(Lack::Absent)?,
            buffer: BytesMut::with_capacity(len as usize),
            metrics,
        })
    }

    pub async fn take(&mut self, len: u64) -> Result<Bytes, Lack> {
        while (self.buffer.len() as u64) < len {
            let frame = self.body.next().await.map_err(Lack::Failed)?;
            let frame = frame.ok_or(Lack::Damaged)?;
            self.metrics.read_bytes.inc_by(frame.len() as u64);
            self.buffer.extend_from_slice(&frame);
        }
        Ok(self.buffer.split_to(len as usize).freeze())
    }

    /// The next chunk, which is that number of `object`.
    pub async fn chunk(&mut self, object: &Object, number: u64) -> Result<Bytes, Lack> {
        let len = (object.size() - number * CHUNK).min(CHUNK);
        let framed = self.take(format::framed_len(len)).await?;
        format::checked(object.id, number, &framed).ok_or(Lack::Damaged)
    }
}

impl Snapshot {
    /// Gives `sink` the chunks of `span` that the store has, from the first on.
    pub(in crate::read) async fn read_regional(
        self: &Arc<Self>,
        object: &Object,
        span: &Range<u64>,
        urgency: &Urgency,
        sink: &mut (impl FnMut(&[Bytes]) + Send),
    ) -> Option<()> {
        let shelf = self.regional.shelf()?.ok()?;
        let layout = self.regional.layout(self.index()).await?;
        let start_of = |at| layout.start_of(object.entry, object.size(), at);
        let mut at = span.start;
        while at < span.end {
            let start = start_of(at)?;
            if self.regional.is_absent(start) {
                break;
            }
            let block = layout.block(start)?;
            let number = block
                .members
                .iter()
                .position(|it| it.entry == object.entry)?;
            let part = at..span.end.min(block.members[number].span.end);
            if let Some(download) = self.whole_pack(&shelf, &block).await {
                sink(&download.member(object.entry, urgency).await?);
                return Some(());
            }
            let range = format::range_of(&block.members, number, &part)?;
            let read = async {
                let mut reader =
                    Reader::open(self, &shelf, &shelf.key(&block), range, urgency).await?;
                for number in chunk::numbers(&part) {
                    sink(&[reader.chunk(object, number).await?]);
                }
                Ok(())
            };
            if let Err(lack) = read.await {
                self.note_lack(start, &lack);
                break;
            }
            at = part.end;
        }
        // The source gives the rest, also where that lies in the next block.
        if at < span.end {
            self.queue_fill(start_of(span.end - 1)?, false);
        }
        Some(())
    }

    pub(super) fn note_lack(self: &Arc<Self>, block: BlockStart, lack: &Lack) {
        let metrics = &self.metrics().regional;
        match lack {
            Lack::Absent => metrics.absent.inc(),
            Lack::Damaged => metrics.damaged.inc(),
            Lack::Failed(error) => {
                metrics.errors.inc();
                return self.regional.failed(error);
            }
        };
        self.regional.found_absent(block);
        self.queue_fill(block, matches!(lack, Lack::Damaged));
    }

    /// Whether the store has the block now, at its right length.
    pub(in crate::read) async fn is_in_store(
        &self,
        shelf: &Shelf,
        block: &Block,
    ) -> Result<bool, Error> {
        let size = shelf
            .store
            .size(&shelf.key(block))
            .await
            .inspect_err(|error| {
                self.metrics().regional.errors.inc();
                self.regional.failed(error);
            });
        Ok(size? == Some(block.stored_len()))
    }

    /// What the packs of earlier snapshots hold of a pack that is missing or damaged.
    pub(in crate::read) async fn salvage(
        &self,
        shelf: &Shelf,
        pack: &Block,
        objects: &[Object],
        urgency: &Urgency,
    ) -> Members {
        let mut newest: Vec<Stored> = Vec::new();
        let note = |stored: Stored| {
            let is_block =
                Key::parse(&stored.key).is_some_and(|it| matches!(it.item, Item::Block(_)));
            if is_block && (1..=MAX_PACK_LEN).contains(&stored.size) {
                newest.push(stored);
                newest.sort_by_key(|it| std::cmp::Reverse(it.mtime));
                newest.truncate(MAX_RELATIVES);
            }
        };
        // A listing is more patient than a reader can be.
        let prefix = shelf.id.prefix_of_relatives(pack.name());
        let listing = shelf.store.list(&prefix, note);
        let _ = tokio::time::timeout(std::time::Duration::from_secs(2), listing).await;
        let mut found = HashMap::new();
        for Stored { key, size, .. } in newest {
            let read = async {
                Reader::open(self, shelf, &key, 0..size, urgency)
                    .await?
                    .take(size)
                    .await
            };
            found.extend(format::members(read.await.unwrap_or_default()));
        }
        // No checksum covers a member's length.
        let whole = |object: &Object| {
            let chunks = found.remove(&object.id)?;
            let len: usize = chunks.iter().map(Bytes::len).sum();
            (len as u64 == object.size()).then_some((object.entry, chunks))
        };
        objects.iter().filter_map(whole).collect()
    }
}
