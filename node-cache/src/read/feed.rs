//! Lets several downloads race to fill one flight: each chunk counts from whoever brings it first.

use bytes::Bytes;
use parking_lot::Mutex;

use super::Object;
use super::flight::{Flight, Origin};

type Sink<'a> = &'a mut (dyn FnMut(&[Bytes]) + Send);

pub(super) struct Feed<'a> {
    pub flight: &'a Flight,
    pub object: &'a Object,
    /// The offset of the next chunk, and who sees it just before the flight's readers do.
    next: Mutex<(u64, Sink<'a>)>,
}

impl<'a> Feed<'a> {
    pub fn new(flight: &'a Flight, object: &'a Object, sink: Sink<'a>) -> Self {
        Self {
            flight,
            object,
            next: Mutex::new((flight.span.start, sink)),
        }
    }

    pub fn at(&self) -> u64 {
        self.next.lock().0
    }

    /// `chunks` start at `offset`, which is not past [`Self::at`]. Returns where they end.
    pub fn offer(&self, mut offset: u64, mut chunks: &[Bytes], origin: Origin) -> u64 {
        let (at, sink) = &mut *self.next.lock();
        while offset < *at
            && let Some(known) = chunks.split_off_first()
        {
            offset += known.len() as u64;
        }
        let end = offset + chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
        if offset == *at && end > offset {
            *at = end;
            sink(chunks);
            self.flight.arrived(chunks, origin);
        }
        end
    }
}
