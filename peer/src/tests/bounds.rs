//! No caller holds a server's room for long.

use tokio::io::AsyncReadExt;

use super::*;

const MOMENT: Duration = Duration::from_millis(100);
const NEVER: Duration = Duration::from_secs(3600);

async fn pair(limits: Limits) -> (Server, Endpoint) {
    let server = Server::on(endpoint("server", &SECRET).await, limits);
    (server, endpoint("caller", &SECRET).await)
}

#[tokio::test]
async fn a_handshake_that_never_comes_is_ended() {
    let (server, _) = pair(Limits {
        handshake_within: MOMENT,
        ..Limits::DEFAULT
    })
    .await;
    let mut silent = TcpStream::connect(server.address()).await.unwrap();
    assert_eq!(soon(silent.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn silent_connections_make_way_for_a_peer() {
    let limits = Limits {
        handshakes: 4,
        handshake_within: NEVER,
        ..Limits::DEFAULT
    };
    let (server, caller) = pair(limits).await;
    let mut silent = Vec::new();
    for _ in 0..10 {
        silent.push(TcpStream::connect(server.address()).await.unwrap());
    }
    soon(caller.ping(server.address())).await.unwrap();
    for ended in &mut silent[..7] {
        assert_eq!(soon(ended.read(&mut [0])).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_caller_that_stops_reading_is_cut_off() {
    let (server, caller) = pair(Limits {
        stall: MOMENT,
        ..Limits::DEFAULT
    })
    .await;
    let unread = caller
        .call(server.address(), &request([want(ENDLESS, 1)]))
        .await
        .unwrap();
    eventually(async || server.handler.failures.load(Relaxed) == 1).await;
    drop(unread);
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let (server, caller) = pair(Limits {
        idle: MOMENT,
        ..Limits::DEFAULT
    })
    .await;
    let open = crate::connection::Connection::open(server.address(), caller.contact(), &SECRET);
    let mut idle = open.await.unwrap();
    assert!(matches!(
        soon(idle.stream.receive()).await,
        Err(Error::Closed)
    ));
}

#[tokio::test]
async fn a_full_server_turns_callers_away_and_keeps_no_room_for_idle_ones() {
    let (server, caller) = pair(Limits {
        connections: 4,
        idle: NEVER,
        ..Limits::DEFAULT
    })
    .await;
    let (asked, mut answers) = (request([want(GATED, 1)]), Vec::new());
    for _ in 0..4 {
        answers.push(caller.call(server.address(), &asked).await.unwrap());
    }
    let other = endpoint("other", &SECRET).await;
    assert!(matches!(
        soon(other.ping(server.address())).await,
        Err(Error::Closed)
    ));
    server.handler.gate.add_permits(4);
    for answer in answers {
        assert_eq!(frames(answer).await.unwrap().len(), 2);
    }
    eventually(async || other.ping(server.address()).await.is_ok()).await;
}
