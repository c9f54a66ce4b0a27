//! Takes each node's connection to the leader. A follower relays the bytes, TLS and all, so every
//! replica can be Ready and behind the Service, and a rolling update needs no special order.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;

use super::Role;

/// Twice the nodes that Kubernetes supports.
const MAX_RELAYS: usize = 10_000;
const PATIENCE: Duration = Duration::from_secs(3);

/// Connections that this replica should answer itself go to `accepted`.
pub async fn route(
    listener: TcpListener,
    roles: watch::Receiver<Role>,
    accepted: mpsc::Sender<TcpStream>,
) -> Infallible {
    let relays = Arc::new(Semaphore::new(MAX_RELAYS));
    loop {
        match listener.accept().await {
            Ok((connection, _)) => {
                let Ok(permit) = relays.clone().try_acquire_owned() else {
                    continue;
                };
                let delivery = deliver(connection, roles.clone(), accepted.clone());
                tokio::spawn(async move {
                    // On any failure the connection closes, and the node dials again.
                    delivery.await;
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "a connection was not accepted");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn deliver(
    mut connection: TcpStream,
    mut roles: watch::Receiver<Role>,
    accepted: mpsc::Sender<TcpStream>,
) -> Option<()> {
    connection.set_nodelay(true).ok()?;
    let elected = roles.wait_for(|role| *role != Role::Follower(None));
    let role = *timeout(PATIENCE, elected).await.ok()?.ok()?;
    let Role::Follower(Some(address)) = role else {
        return accepted.send_timeout(connection, PATIENCE).await.ok();
    };
    let mut leader = timeout(PATIENCE, TcpStream::connect(address))
        .await
        .ok()?
        .ok()?;
    leader.set_nodelay(true).ok()?;
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut connection, &mut leader) => {}
        // A leader whose machine died closes nothing.
        _ = roles.changed() => {}
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn replica(role: Role) -> (SocketAddr, watch::Sender<Role>, mpsc::Receiver<TcpStream>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let ((role, roles), (accepted, connections)) = (watch::channel(role), mpsc::channel(1));
        tokio::spawn(route(listener, roles, accepted));
        (address, role, connections)
    }

    #[tokio::test]
    async fn a_node_reaches_the_leader_through_a_follower_until_the_leader_changes() {
        let story = async {
            let (leader, _role, mut at_leader) = replica(Role::Leader).await;
            let (follower, role, mut at_follower) = replica(Role::Follower(Some(leader))).await;

            let mut node = TcpStream::connect(follower).await.unwrap();
            node.write_u8(1).await.unwrap();
            let mut served = at_leader.recv().await.unwrap();
            assert_eq!(served.read_u8().await.unwrap(), 1);
            served.write_u8(2).await.unwrap();
            assert_eq!(node.read_u8().await.unwrap(), 2);

            role.send(Role::Leader).unwrap();
            assert!(node.read_u8().await.is_err());
            let mut node = TcpStream::connect(follower).await.unwrap();
            node.write_u8(3).await.unwrap();
            assert_eq!(
                at_follower.recv().await.unwrap().read_u8().await.unwrap(),
                3
            );
        };
        timeout(Duration::from_secs(60), story).await.unwrap();
    }
}
