//! One opaque message and its answer, between callers and listeners of a topic.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::connection::{Connection, Stream};
use crate::socket::BATCH;
use crate::wire::{Packet, Topic};
use crate::{Endpoint, Error, Frame, Request};

/// The most bytes in a message, and in its answer.
pub const MAX_EXCHANGE: usize = 32 << 20;
/// The share of the ping that asks whether a peer takes messages.
const OFFER: [u8; 16] = *b"larder-exchange1";
const PIECE: usize = 64 << 10;

type Answerer = Arc<dyn Fn(Bytes) -> Pin<Box<dyn Future<Output = Bytes> + Send>> + Send + Sync>;
/// Each [`Listening`] owns what its topic points to.
pub(crate) type Topics = Mutex<HashMap<Topic, Weak<Answerer>>>;

/// The topic is answered until this is dropped. Answers under way are finished.
#[must_use]
pub struct Listening {
    _answer: Arc<Answerer>,
}

impl Endpoint {
    /// Answers the messages for `topic` while `serve` runs, in place of any earlier listener. An
    /// answer runs to its end even if its caller has gone.
    pub fn listen(&self, topic: [u8; 16], answer: Answerer) -> Listening {
        let answer = Arc::new(answer);
        let mut topics = self.0.topics.lock();
        topics.retain(|_, answer| answer.strong_count() > 0);
        topics.insert(topic, Arc::downgrade(&answer));
        Listening { _answer: answer }
    }

    /// Only connecting has a time limit. A message whose connection breaks may be delivered again.
    pub async fn exchange(
        &self,
        to: SocketAddr,
        topic: [u8; 16],
        message: Bytes,
    ) -> Result<Bytes, Error> {
        let message = &message;
        if message.len() > MAX_EXCHANGE {
            return Err(Error::LongMessage(message.len()));
        }
        let start = |mut connection: Box<Connection>| async move {
            let answer = ask(&mut connection, topic, message).await?;
            self.put_idle(connection);
            Ok(answer)
        };
        self.on_connection(to, start).await?
    }
}

/// The inner error is the peer's last word, and leaves the connection fit for use.
async fn ask(
    connection: &mut Connection,
    topic: Topic,
    message: &Bytes,
) -> Result<Result<Bytes, Error>, Error> {
    let stream = &mut connection.stream;
    if !connection.takes_messages {
        let offer = Request {
            share: OFFER,
            ..Request::ping()
        };
        stream.send(&[Packet::request(&offer)]).await?;
        loop {
            let packet = stream.receive().await?;
            if packet.as_message().is_some() {
                break;
            } else if packet.into_frame()? != Frame::Waiting {
                return Ok(Err(Error::TakesNoMessages));
            }
        }
        connection.takes_messages = true;
    }
    send(stream, topic, message, Duration::MAX).await?;
    let first = stream.receive().await?;
    match first.as_message() {
        Some((_, len)) => receive(stream, len, Duration::MAX).await.map(Ok),
        None if first.into_frame()? == Frame::Unknown => Ok(Err(Error::NobodyListens)),
        None => Err(Error::Protocol("a frame in answer to a message")),
    }
}

/// Answers the ping that offers messages. Says whether `request` was that.
pub(crate) async fn accept_offer(stream: &mut Stream, request: &Request) -> Result<bool, Error> {
    let is_offer = request.share == OFFER && request.wants.is_empty();
    if is_offer {
        stream.send(&[Packet::message(OFFER, 0)]).await?;
    }
    Ok(is_offer)
}

/// Takes the rest of a message, and answers it. `stall` is how long the caller may take over a piece.
pub(crate) async fn answer(
    topics: &Topics,
    stream: &mut Stream,
    (topic, len): (Topic, usize),
    stall: Duration,
) -> Result<(), Error> {
    let message = receive(stream, len, stall).await?;
    let listener = topics.lock().get(&topic).and_then(Weak::upgrade);
    let Some(answering) = listener.map(|answer| answer(message)) else {
        let nobody = Packet::frame(Frame::Unknown, Default::default());
        return stream.send(&[nobody]).await;
    };
    send(stream, topic, &answering.await, stall).await
}

/// Of a message that is too long only the length goes, which tells the other side why it ends.
async fn send(
    stream: &mut Stream,
    topic: Topic,
    message: &Bytes,
    stall: Duration,
) -> Result<(), Error> {
    let mut packets = vec![Packet::message(topic, message.len())];
    if message.len() <= MAX_EXCHANGE {
        let pieces = message.chunks(PIECE).map(|piece| message.slice_ref(piece));
        packets.extend(pieces.map(Packet::piece));
    }
    for batch in packets.chunks(BATCH / PIECE) {
        let sent = timeout(stall, stream.send(batch)).await;
        sent.map_err(|_| Error::TimedOut("read an answer"))??;
    }
    Ok(())
}

async fn receive(stream: &mut Stream, len: usize, stall: Duration) -> Result<Bytes, Error> {
    if len > MAX_EXCHANGE {
        return Err(Error::LongMessage(len));
    }
    let mut message = Vec::with_capacity(len);
    while message.len() < len {
        let packet = timeout(stall, stream.receive()).await;
        let packet = packet.map_err(|_| Error::TimedOut("send its message"))??;
        message.extend_from_slice(&packet.into_piece(len - message.len())?);
    }
    Ok(message.into())
}
