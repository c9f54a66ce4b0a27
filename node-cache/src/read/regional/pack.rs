//! A miss on a small file fetches its whole pack from the store, if the tiers have room for it. A
//! million images then cost the store as many requests as their bytes do.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use larder_core::blocks::{Block, BlockStart, format};
use larder_core::chunk;
use larder_core::eviction::Need;
use larder_core::index::EntryId;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Shelf;
use super::read::{Lack, Reader};
use crate::read::flight::{Flight, Purpose};
use crate::read::flights::Held;
use crate::read::{Object, Snapshot};

/// A reader waits this long for memory for the pack, and then reads its file alone.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct PackDownloads(Mutex<HashMap<BlockStart, PackDownload>>);

#[derive(Default)]
struct Arrived {
    members: HashMap<EntryId, Vec<Bytes>>,
    is_over: bool,
}

#[derive(Clone)]
pub(super) struct PackDownload(watch::Receiver<Arrived>);

impl PackDownload {
    /// Waits for that file, and not for those after it.
    pub async fn member(mut self, entry: EntryId) -> Option<Vec<Bytes>> {
        let is_known = |arrived: &Arrived| arrived.is_over || arrived.members.contains_key(&entry);
        self.0
            .wait_for(is_known)
            .await
            .ok()?
            .members
            .get(&entry)
            .cloned()
    }
}

impl Snapshot {
    /// Joins the download of `block`, or starts it. `None` if a file is better read alone.
    pub(super) async fn whole_pack(
        self: &Arc<Self>,
        shelf: &Shelf,
        block: &Block,
    ) -> Option<PackDownload> {
        let (start, len) = (block.start(), block.stored_len());
        if let Some(download) = self.packs.0.lock().get(&start) {
            return Some(download.clone());
        }
        if !block.is_pack() || !self.may_guess(len) {
            return None;
        }
        let memory = self
            .cache
            .pack_memory
            .clone()
            .acquire_many_owned(len as u32);
        let memory = tokio::time::timeout(PATIENCE, memory).await;
        let mut downloads = self.packs.0.lock();
        if let Some(download) = downloads.get(&start) {
            return Some(download.clone());
        }
        let memory = memory.ok()?.ok()?;
        let (arrived, download) = watch::channel(Arrived::default());
        downloads.insert(start, PackDownload(download.clone()));
        let (snapshot, shelf, block) = (self.clone(), shelf.clone(), block.clone());
        let fetching = self.cache.fetching.subscribe();
        tokio::spawn(async move {
            snapshot.download_pack(&shelf, &block, &arrived).await;
            snapshot.packs.0.lock().remove(&start);
            drop((memory, fetching));
        });
        Some(PackDownload(download))
    }

    async fn download_pack(
        self: &Arc<Self>,
        shelf: &Shelf,
        pack: &Block,
        arrived: &watch::Sender<Arrived>,
    ) {
        let objects: Vec<_> = pack.members.iter().map(|it| self.member(it)).collect();
        let publish = |object: &Object, chunks| {
            arrived.send_modify(|arrived| drop(arrived.members.insert(object.entry, chunks)));
        };
        let read = async {
            let mut reader =
                Reader::open(self, shelf, &shelf.key(pack), 0..pack.stored_len()).await?;
            reader.take(format::HEADER.len() as u64).await?;
            for object in &objects {
                reader.take(format::HEAD_LEN).await?;
                let mut chunks = Vec::new();
                for number in chunk::numbers(&(0..object.size())) {
                    chunks.push(reader.chunk(object, number).await?);
                }
                publish(object, chunks);
            }
            Ok(())
        };
        let lack = read.await.err();
        if let Some(Lack::Absent | Lack::Damaged) = lack {
            let mut salvaged = self.salvage(shelf, pack).await;
            for object in &objects {
                if let Some(chunks) = salvaged.remove(&object.id) {
                    publish(object, chunks);
                }
            }
        }
        arrived.send_modify(|arrived| arrived.is_over = true);

        // Files that a reader has asked for meanwhile are stored by their own flights.
        let (held, mut unasked) = (Held::new(&self.cache), Vec::new());
        for object in objects {
            let chunks = arrived.borrow().members.get(&object.entry).cloned();
            let (mut flights, span) = (self.cache.flights.lock(), 0..object.size());
            if let Some(chunks) = chunks
                && self
                    .cache
                    .first_gap(&flights, object.id, span.clone())
                    .is_some()
            {
                let flight = Flight::new(object.id, span.clone(), Purpose::Hydration);
                flight.came_from_store();
                flight.arrived(&chunks);
                held.add(&mut flights, flight);
                unasked.push((object, span, chunks));
            }
        }
        if let Some(lack) = lack {
            self.note_lack(pack.start(), &lack);
        }
        let tiers = self.cache.tiers.clone();
        self.keep(unasked, tiers, Need::Guess, Purpose::Hydration)
            .await;
    }
}
