//! Scrapes a Prometheus endpoint.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// The text of one scrape.
#[derive(Clone, Debug)]
pub struct Metrics(pub String);

impl Metrics {
    pub fn scrape(address: SocketAddr) -> Metrics {
        let mut stream = TcpStream::connect(address).expect("connect to the metrics port");
        stream
            .set_read_timeout(Some(Duration::from_secs(30)))
            .expect("set a timeout");
        // HTTP/1.0, so that the body is not chunked.
        stream
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .expect("ask for metrics");
        let mut answer = String::new();
        stream
            .read_to_string(&mut answer)
            .expect("read the metrics");
        let (head, body) = answer.split_once("\r\n\r\n").expect("an HTTP answer");
        assert_eq!(head.split(' ').nth(1), Some("200"), "{answer}");
        Metrics(body.to_owned())
    }

    /// The sum of the samples called `name` that have all of `labels`; `None` if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let sample = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(key, value): &(&str, &str)| {
                ['{', ',']
                    .iter()
                    .any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
            };
            let matches = (series.is_empty() || series.starts_with('{')) && labels.iter().all(has);
            value.parse::<f64>().ok().filter(|_| matches)
        };
        self.0.lines().filter_map(sample).reduce(|a, b| a + b)
    }
}
