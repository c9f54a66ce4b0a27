//! The address of a store, checked once and written one way.

use std::fmt;
use std::str::FromStr;

use http::Uri;

use crate::Error;

/// `scheme://host[:port][/path]`, with no default port and no last slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    origin: String,
    pub host: String,
    pub path: String,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.path)
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.contains(['@', '?', '#']) {
            return Err(Error::invalid(
                "the endpoint holds a login or a query. Write only https://host:port, and give \
                 credentials by themselves.",
            ));
        }
        let invalid = |cause: &str| {
            Error::invalid(format!(
                "the endpoint {text:?} {cause}. Write https://host:port or http://host:port."
            ))
        };
        if !text.contains("://") {
            return Err(Error::invalid(format!(
                "the endpoint {text:?} has no scheme. Write https://{text} or http://{text}."
            )));
        }
        let uri: Uri = text.parse().map_err(|_| invalid("is not a URL"))?;
        let (scheme, default_port) = match uri.scheme_str() {
            Some("http") => ("http", 80),
            Some("https") => ("https", 443),
            _ => return Err(invalid("is neither http nor https")),
        };
        let authority = uri
            .authority()
            .filter(|authority| !authority.host().is_empty());
        let authority = authority.ok_or_else(|| invalid("has no host"))?;
        let host = authority.host().to_ascii_lowercase();
        let origin = match authority.port_u16() {
            Some(port) if port == default_port => format!("{scheme}://{host}"),
            Some(port @ 1..) => format!("{scheme}://{host}:{port}"),
            None if authority.as_str().len() == host.len() => format!("{scheme}://{host}"),
            _ => return Err(invalid("has a port that is not 1 to 65535")),
        };
        let path = uri.path().trim_end_matches('/').to_owned();
        Ok(Self { origin, host, path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_server_has_one_spelling() {
        for (text, shown) in [
            ("http://MinIO:9000/", "http://minio:9000"),
            ("HTTPS://store.example:443", "https://store.example"),
            (" http://[::1]:80/account/\n", "http://[::1]/account"),
        ] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_wrong_endpoint_names_its_fault_and_no_password() {
        for (text, says) in [
            ("minio:9000", "http://minio:9000"),
            ("s3://minio", "neither http nor https"),
            ("http://", "not a URL"),
            ("http://:9000", "no host"),
            ("http://minio:99999", "port"),
            ("http://minio:0", "port"),
            ("http://mi nio", "not a URL"),
            ("http://me:hunter2@minio", "login"),
            ("https://host/?sig=hunter2", "query"),
        ] {
            let message = text.parse::<Endpoint>().unwrap_err().to_string();
            assert!(message.contains(says), "{text}: {message}");
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
