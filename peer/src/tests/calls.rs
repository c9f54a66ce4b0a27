//! What a caller gets, and what it costs in connections.

use larder_core::chunk::BLOCK;
use tokio::time::timeout;

use super::*;
use crate::connection::Connection;
use crate::wire::Packet;

#[tokio::test]
async fn an_answer_takes_the_wants_in_order() {
    let (server, caller) = (
        Server::start(&SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    let tail = Want {
        span: BLOCK + CHUNK..2 * BLOCK + 7,
        ..want(1, 2 * BLOCK + 7)
    };
    let others = [LACKED, REFERRED, UNKNOWN, BUSY, 2].map(|entry| want(entry, 9));
    let asked = Request {
        share: [7; 16],
        ask: Ask::Deputy,
        is_urgent: true,
        keeps: true,
        failed_referral: Some(server.endpoint.contact()),
        wants: [&[tail.clone()][..], &others].concat(),
    };
    let answer = caller.call(server.address(), &asked).await.unwrap();

    let mut expected: Vec<_> = chunks(&tail)
        .into_iter()
        .map(|it| (0, Frame::Chunk(it)))
        .collect();
    let refer = Frame::Refer(caller.contact());
    expected.extend((1..).zip([Frame::Lacks, refer, Frame::Unknown, Frame::Busy]));
    assert!(frames(answer).await.unwrap() == expected);
    assert_eq!(*server.handler.heard.lock(), [(caller.contact(), asked)]);
}

#[tokio::test]
async fn the_largest_request_passes_and_a_larger_one_is_not_sent() {
    let (server, caller) = (
        Server::start(&SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    let mut asked = request(vec![want(1, MAX_BYTES / MAX_WANTS as u64); MAX_WANTS]);
    let answer = caller.call(server.address(), &asked).await.unwrap();
    assert!(
        frames(answer)
            .await
            .unwrap()
            .iter()
            .map(|it| it.0)
            .eq(0..MAX_WANTS)
    );
    asked.wants.push(want(1, 1));
    let refused = caller.call(server.address(), &asked).await;
    assert!(matches!(refused, Err(Error::Protocol(_))));
    assert_eq!(server.requests(), 1);
}

#[tokio::test]
async fn frames_leave_while_the_handler_waits_and_a_timeout_loses_none() {
    let (server, caller) = (
        Server::start(&SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    let slow = want(GATED, BLOCK);
    let asked = request([slow.clone()]);
    let mut answer = soon(caller.call(server.address(), &asked)).await.unwrap();
    assert_eq!(answer.next().await.unwrap(), Some((0, Frame::Waiting)));
    server.handler.gate.add_permits(1);
    let (mut seen, mut given_up) = (Vec::new(), 0);
    soon(async {
        loop {
            // Polls once, so it gives up in the middle of chunks too.
            tokio::select! {
                biased;
                next = answer.next() => match next.unwrap() {
                    Some((_, Frame::Chunk(chunk))) => seen.push(chunk),
                    _ => break,
                },
                () = async {} => given_up += 1,
            }
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert!(given_up > 0 && seen == chunks(&slow));
}

#[tokio::test]
async fn a_second_burst_pays_no_handshake() {
    let (server, caller) = (
        Server::start(&SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    let (relay, asked) = (
        Relay::to(server.address()).await,
        request([want(GATED, 100)]),
    );
    // Four descriptors each, within the usual limit of 1,024.
    const BURST: usize = 100;
    for _ in 0..2 {
        let mut answers = Vec::new();
        for _ in 0..BURST {
            answers.push(caller.call(relay.address, &asked).await.unwrap());
        }
        server.handler.gate.add_permits(BURST);
        for answer in answers {
            assert_eq!(frames(answer).await.unwrap().len(), 2);
        }
        assert_eq!(relay.opened(), BURST);
    }
}

#[tokio::test]
async fn a_dropped_answer_keeps_its_connection_only_if_little_is_left() {
    let (server, caller) = (
        Server::start(&SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    let relay = Relay::to(server.address()).await;
    // A busy machine may miss the moment for draining, so this has several tries.
    eventually(async || {
        drop(
            caller
                .call(relay.address, &request([want(1, 100_000)]))
                .await
                .unwrap(),
        );
        tokio::time::sleep(Duration::from_millis(50)).await;
        caller.take_idle(relay.address).is_some()
    })
    .await;
    drop(
        caller
            .call(relay.address, &request([want(ENDLESS, BLOCK)]))
            .await
            .unwrap(),
    );
    eventually(async || server.handler.failures.load(Relaxed) > 0).await;
}

#[tokio::test]
async fn a_peer_that_started_again_is_reached_at_the_first_call() {
    let (mut server, caller) = (
        Server::start(&SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    caller.ping(server.address()).await.unwrap();
    server.task.shutdown().await;
    let again = Server::on(server.endpoint.clone(), Limits::DEFAULT);
    soon(caller.ping(again.address())).await.unwrap();
    assert_eq!(again.requests(), 1);
}

#[tokio::test]
async fn each_side_learns_the_others_new_zone() {
    let (server, caller) = (
        Server::start(&SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    caller.ping(server.address()).await.unwrap();
    server.endpoint.set_zone("east");
    assert_eq!(&*caller.ping(server.address()).await.unwrap().zone, "east");
    caller.set_zone("west");
    caller.ping(server.address()).await.unwrap();
    assert_eq!(&*server.handler.heard.lock().pop().unwrap().0.zone, "west");
}

#[tokio::test]
async fn a_caller_that_listens_everywhere_is_known_by_where_it_called_from() {
    for host in ["127.0.0.1", "[::1]"] {
        let address = format!("{host}:0").parse().unwrap();
        let bound = Endpoint::bind(address, "server", SECRET.clone())
            .await
            .unwrap();
        let server = Server::on(bound, Limits::DEFAULT);
        let own = Contact {
            address: "[::]:7".parse().unwrap(),
            ..server.endpoint.contact()
        };
        let mut connection = Connection::open(server.address(), own, &SECRET)
            .await
            .unwrap();
        assert_eq!(connection.peer, server.endpoint.contact());
        connection
            .stream
            .send(&[Packet::request(&Request::ping())])
            .await
            .unwrap();
        connection.stream.receive().await.unwrap();
        assert_eq!(
            server.handler.heard.lock()[0].0.address.to_string(),
            format!("{host}:7")
        );
    }
}

#[tokio::test]
async fn an_answer_that_is_cut_short_is_an_error_each_time_it_is_asked() {
    let (server, caller) = (
        Server::start(&SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    let asked = request([want(1, 5), want(LEFT_OUT, 5)]);
    let mut answer = caller.call(server.address(), &asked).await.unwrap();
    assert!(matches!(
        answer.next().await,
        Ok(Some((0, Frame::Chunk(_))))
    ));
    for _ in 0..2 {
        assert!(matches!(
            timeout(DEADLINE, answer.next()).await,
            Ok(Err(Error::Closed))
        ));
    }
}

#[tokio::test]
async fn a_chunk_that_is_spoiled_misplaced_or_short_is_never_handed_out() {
    let (liar, caller) = (
        endpoint("liar", &SECRET).await,
        endpoint("caller", &SECRET).await,
    );
    let asked = request([want(1, 4)]);
    let sum = |number, bytes| larder_core::chunk::checksum(asked.wants[0].object, number, bytes);
    for (bytes, sum, complaint) in [
        ("evil", sum(0, b"good"), "wrong checksum"),
        ("good", sum(1, b"good"), "wrong checksum"),
        ("goo", sum(0, b"goo"), "another length"),
    ] {
        let lie = async {
            let (tcp, _) = liar.0.listener.accept().await.unwrap();
            let mut connection = Connection::accept(tcp, liar.contact(), &SECRET)
                .await
                .unwrap();
            connection.stream.receive().await.unwrap();
            let packet = Packet::frame(Frame::Chunk(bytes.into()), sum);
            connection.stream.send(&[packet]).await.unwrap();
        };
        let (answer, ()) = tokio::join!(caller.call(liar.address(), &asked), lie);
        let error = answer.unwrap().next().await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
