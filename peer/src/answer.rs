//! The caller's side of an answer: frames in order, with every chunk checked.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::connection::Connection;
use crate::message::{Place, Progress};
use crate::wire::Packet;
use crate::{Contact, Endpoint, Error, Frame};

/// A rest of this size costs about as much to read as a handshake does.
const DRAIN_BYTES: u64 = 512 << 10;
const DRAIN_WITHIN: Duration = Duration::from_millis(250);

/// Its connection goes back to the pool with the last frame. If it is dropped before that, a
/// small rest that comes soon is read and thrown away; any other closes the connection.
pub struct Answer {
    peer: Contact,
    is_over: bool,
    /// None after the end, and after an error.
    rest: Option<Rest>,
}

struct Rest {
    endpoint: Endpoint,
    connection: Box<Connection>,
    progress: Progress,
    first: Option<Packet>,
}

impl Answer {
    pub(crate) fn new(
        endpoint: Endpoint,
        connection: Box<Connection>,
        progress: Progress,
        first: Packet,
    ) -> Self {
        Self {
            peer: connection.peer.clone(),
            is_over: false,
            rest: Some(Rest {
                endpoint,
                connection,
                progress,
                first: Some(first),
            }),
        }
    }

    pub fn peer(&self) -> &Contact {
        &self.peer
    }

    /// The next frame, with the index of the want that it belongs to. None at the end.
    ///
    /// Cancel safe: a call that is dropped, as by a timeout, loses nothing.
    pub async fn next(&mut self) -> Result<Option<(usize, Frame)>, Error> {
        let Some(rest) = &mut self.rest else {
            return self.is_over.then_some(None).ok_or(Error::Closed);
        };
        let next = rest.next().await;
        self.is_over = next.is_ok() && rest.progress.is_over();
        if next.is_err() {
            self.rest = None;
        } else if let Some(rest) = self.rest.take_if(|_| self.is_over) {
            rest.endpoint.put_idle(rest.connection);
        }
        next.map(Some)
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take()
            && rest.progress.bytes_left() <= DRAIN_BYTES
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async { timeout(DRAIN_WITHIN, rest.drain()).await });
        }
    }
}

impl Rest {
    async fn next(&mut self) -> Result<(usize, Frame), Error> {
        let packet = match self.first.take() {
            Some(packet) => packet,
            None => self.connection.stream.receive().await?,
        };
        let (want, sum) = (self.progress.current(), packet.sum());
        let frame = packet.into_frame()?;
        if let (Some(place), Frame::Chunk(bytes)) = (self.progress.pass(&frame)?, &frame)
            && place.sum(bytes) != sum
        {
            let Place(object, number) = place;
            return Err(Error::Corrupt { object, number });
        }
        Ok((want, frame))
    }

    async fn drain(mut self) -> Result<(), Error> {
        while !self.progress.is_over() {
            self.next().await?;
        }
        self.endpoint.put_idle(self.connection);
        Ok(())
    }
}
