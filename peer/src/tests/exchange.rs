//! Messages and their answers.

use super::*;
use crate::connection::Connection;
use crate::wire::Packet;

const TOPIC: [u8; 16] = [7; 16];

fn echo(endpoint: &Endpoint) -> Listening {
    endpoint.listen(TOPIC, Arc::new(|message| Box::pin(async { message })))
}

#[tokio::test]
async fn messages_of_any_allowed_size_share_a_connection_with_requests() {
    let (server, caller) = (Server::start(&SECRET).await, endpoint("a", &SECRET).await);
    let (_listening, relay) = (echo(&server.endpoint), Relay::to(server.address()).await);
    let noise = chunks(&want(1, 4 << 20)).concat().repeat(8);
    for len in [0, 1, 65_536, 65_537, MAX_EXCHANGE] {
        let message = Bytes::copy_from_slice(&noise[..len]);
        let answer = soon(caller.exchange(relay.address, TOPIC, message.clone())).await;
        assert!(answer.unwrap() == message, "{len}");
        soon(caller.ping(relay.address)).await.unwrap();
    }
    assert_eq!((relay.opened(), server.requests()), (1, 5));
}

#[tokio::test]
async fn a_topic_is_answered_only_while_somebody_listens_and_only_within_the_limit() {
    let (server, caller) = (Server::start(&SECRET).await, endpoint("a", &SECRET).await);
    let ask = |topic, len| soon(caller.exchange(server.address(), topic, vec![0; len].into()));
    let long = |_| Box::pin(async { Bytes::from(vec![0; MAX_EXCHANGE + 1]) }) as _;
    let replaced = server.endpoint.listen(TOPIC, Arc::new(long));
    assert!(matches!(ask(TOPIC, 1).await, Err(Error::LongMessage(_))));
    let listening = echo(&server.endpoint);
    drop(replaced);
    assert_eq!(ask(TOPIC, 1).await.unwrap().len(), 1);
    assert!(matches!(
        ask(TOPIC, MAX_EXCHANGE + 1).await,
        Err(Error::LongMessage(_))
    ));
    assert!(matches!(ask([8; 16], 1).await, Err(Error::NobodyListens)));
    drop(listening);
    assert!(matches!(ask(TOPIC, 1).await, Err(Error::NobodyListens)));
}

#[tokio::test]
async fn a_peer_that_knows_only_requests_is_named_as_older_and_goes_on_serving() {
    let (old, caller) = (endpoint("old", &SECRET).await, endpoint("a", &SECRET).await);
    let (address, handler) = (old.address(), Server::start(&SECRET).await.handler);
    // It takes one connection only.
    tokio::spawn(async move {
        let (tcp, _) = old.0.listener.accept().await.unwrap();
        let mut connection = Connection::accept(tcp, old.contact(), &SECRET)
            .await
            .unwrap();
        while let Ok(request) = connection
            .stream
            .receive()
            .await
            .and_then(Packet::into_request)
        {
            crate::reply::answer(&mut connection, &*handler, request, DEADLINE)
                .await
                .unwrap();
        }
    });
    let answer = soon(caller.exchange(address, TOPIC, "hello".into())).await;
    assert!(matches!(answer, Err(Error::TakesNoMessages)));
    assert_eq!(&*soon(caller.ping(address)).await.unwrap().name, "old");
}

#[test]
fn the_packets_of_a_message_keep_their_format() {
    let bytes = |packet: Packet| [&packet.head[..], &packet.body].concat();
    let message = [&[9, 20, 0, 0, 0][..], &[0; 8], &TOPIC, &[2, 1, 0, 0]].concat();
    assert_eq!(bytes(Packet::message(TOPIC, 258)), message);
    assert_eq!(
        bytes(Packet::piece("x".into())),
        b"\x0a\x01\0\0\0\0\0\0\0\0\0\0\0x"
    );
}
