//! The server's side of an answer. Frames gather for as long as the handler has more at hand, and
//! leave together as soon as it waits, so neither small files nor slow ones cost extra.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use larder_core::chunk::Sum;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use crate::connection::{Connection, Stream};
use crate::message::Progress;
use crate::socket::BATCH;
use crate::wire::Packet;
use crate::{Contact, Error, Frame, Request};

/// What a frame counts as beyond its body, so that empty ones are bounded too.
const OVERHEAD: usize = 64;
/// Four chunks.
const ROOM: usize = BATCH + 4 * OVERHEAD;

pub trait Handler: Send + Sync + 'static {
    /// Answers every want in order, or ends with `Busy`; otherwise the connection closes. A ping
    /// comes here too, and needs no frame. The caller may send its next request as soon as it has
    /// the last frame, so return then.
    fn answer(
        &self,
        caller: &Contact,
        request: Request,
        reply: &mut Reply,
    ) -> impl Future<Output = io::Result<()>> + Send;
}

pub struct Reply {
    progress: Progress,
    /// Bounded by `room`, in bytes.
    queue: mpsc::UnboundedSender<Packet>,
    room: Arc<Semaphore>,
}

impl Reply {
    /// The next chunks, which may run on into the wants that follow.
    pub async fn chunks(&mut self, chunks: &[Bytes]) -> io::Result<()> {
        self.summed(chunks, &[]).await
    }

    /// The same, with the checksums that the first of them were stored with.
    pub async fn summed(&mut self, chunks: &[Bytes], sums: &[Sum]) -> io::Result<()> {
        for (number, chunk) in chunks.iter().enumerate() {
            self.put(Frame::Chunk(chunk.clone()), sums.get(number).copied())
                .await?;
        }
        Ok(())
    }

    /// Waits while 256 KiB are unsent. Fails once the caller has gone or stopped reading, and on a
    /// frame that does not fit the request. Cancel safe.
    pub async fn send(&mut self, frame: Frame) -> io::Result<()> {
        self.put(frame, None).await
    }

    async fn put(&mut self, frame: Frame, sum: Option<Sum>) -> io::Result<()> {
        let len = match &frame {
            Frame::Chunk(bytes) => bytes.len(),
            _ => 0,
        };
        let room = self.room.acquire_many((len + OVERHEAD).min(ROOM) as u32);
        let room = room.await.map_err(|_| gone())?;
        let place = self.progress.pass(&frame).map_err(io::Error::other)?;
        let sum = match (place, &frame) {
            (Some(place), Frame::Chunk(bytes)) => sum.unwrap_or_else(|| place.sum(bytes)),
            _ => Sum::default(),
        };
        room.forget();
        (self.queue.send(Packet::frame(frame, sum))).map_err(|_| gone())
    }
}

fn gone() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "the caller has gone")
}

/// Has `handler` answer one request. `stall` is how long the caller may take over one batch.
pub(crate) async fn answer(
    connection: &mut Connection,
    handler: &impl Handler,
    request: Request,
    stall: Duration,
) -> Result<(), Error> {
    let (queue, queued) = mpsc::unbounded_channel();
    let room = Arc::new(Semaphore::new(ROOM));
    let reply = Reply {
        progress: Progress::of(&request),
        queue,
        room: room.clone(),
    };
    let handle = async {
        // Its drop ends the queue.
        let mut reply = reply;
        (handler.answer(&connection.peer, request, &mut reply)).await?;
        match (reply.progress.is_over(), reply.progress.is_ping()) {
            (true, _) => Ok(()),
            (false, true) => Ok(reply.send(Frame::Lacks).await?),
            (false, false) => Err(Error::Protocol("an answer that leaves out a want")),
        }
    };
    let write = async {
        let written = write(&mut connection.stream, queued, &room, stall).await;
        room.close();
        written
    };
    let (handled, written) = tokio::join!(biased; handle, write);
    written.and(handled)
}

async fn write(
    stream: &mut Stream,
    mut queued: mpsc::UnboundedReceiver<Packet>,
    room: &Semaphore,
    stall: Duration,
) -> Result<(), Error> {
    let mut batch = Vec::new();
    while queued.recv_many(&mut batch, ROOM / OVERHEAD).await > 0 {
        let sent = timeout(stall, stream.send(&batch)).await;
        sent.map_err(|_| Error::TimedOut("read an answer"))??;
        room.add_permits(batch.drain(..).map(|p| p.chunk_len() + OVERHEAD).sum());
    }
    Ok(())
}
