//! Other tests trust these fixtures, so the fixtures have tests too.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod fixtures;
mod listing;
mod reading;
mod writing;

use larder_testbed::S3Server;
use larder_testbed::s3::{Client, Reply};

fn get(
    server: &S3Server,
    target: &str,
    headers: &[(&str, &str)],
) -> std::io::Result<(Reply, Vec<u8>)> {
    let mut body = Vec::new();
    let reply = Client::connect(server.address())?.send("GET", target, headers, &mut body)?;
    Ok((reply, body))
}
