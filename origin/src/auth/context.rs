//! What reqsign may touch. This is the fence around a Secret: its context has no environment, no
//! files and no commands, and speaks only to the clouds' own token services.

use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result,
};

use super::crypto::Ring;
use crate::Credentials;
use crate::net::{self, Client, Reach};

const TOKEN_SERVICES: [&str; 5] = [
    "oauth2.googleapis.com",
    "login.microsoftonline.com",
    "login.microsoftonline.us",
    "login.chinacloudapi.cn",
    "login.partner.microsoftonline.cn",
];
const MAX_TOKEN_ANSWER: usize = 1 << 20;

pub(crate) fn context(credentials: &Credentials) -> Context {
    let context = Context::new().with_crypto(Ring);
    match credentials {
        Credentials::Keys(_) => {
            context.with_http_send(TokenServices(Http(Client::new(Reach::NoMetadata))))
        }
        Credentials::Ambient => context
            .with_http_send(Http(Client::new(Reach::Anywhere)))
            .with_env(OsEnv)
            .with_file_read(Process)
            .with_command_execute(Process),
    }
}

#[derive(Debug)]
struct Http(Client);

impl HttpSend for Http {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let failed = |fault| Error::unexpected(format!("cannot reach {host}: {fault}"));
        // Plain HTTP is a metadata service: next door, or else not there at all.
        let is_remote = request.uri().scheme_str() == Some("https");
        let patience = Duration::from_secs(if is_remote { 5 } else { 2 });
        let answer = self.0.send(request, patience).await;
        let outcome = answer.as_ref().map(Response::status);
        // reqsign's chains drop a provider's error and try the next, so only this tells of it.
        if is_remote && !outcome.is_ok_and(|status| status.is_success()) {
            tracing::warn!(%host, ?outcome, "a token service gave no credentials");
        }
        let (head, body) = answer.map_err(failed)?.into_parts();
        let body = net::collect(body, MAX_TOKEN_ANSWER, patience).await;
        let mut body = body.map_err(failed)?;
        if !head.status.is_success() {
            body = only_the_code(&body).unwrap_or_default().into();
        }
        Ok(Response::from_parts(head, body.into()))
    }
}

/// reqsign quotes a token service's refusal, which may repeat what it was sent.
fn only_the_code(body: &[u8]) -> Option<String> {
    let refusal: serde_json::Value = serde_json::from_slice(body).ok()?;
    let code = refusal.get("error")?.as_str()?;
    let is_code = code.len() <= 32 && code.bytes().all(|it| matches!(it, b'a'..=b'z' | b'_'));
    is_code.then(|| format!(r#"{{"error":"{code}"}}"#))
}

#[derive(Debug)]
struct TokenServices(Http);

fn is_token_service(uri: &Uri) -> bool {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    uri.scheme_str() == Some("https") && TOKEN_SERVICES.contains(&authority)
}

impl HttpSend for TokenServices {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        if !is_token_service(request.uri()) {
            let message = "a Secret may name only the cloud's own token service";
            return Err(Error::permission_denied(message));
        }
        self.0.http_send(request).await
    }
}

#[derive(Debug)]
struct Process;

impl FileRead for Process {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        // The path stays out of the message: people put the key itself where its path belongs.
        tokio::fs::read(path).await.map_err(|error| {
            Error::config_invalid(format!("cannot read a credentials file: {error}"))
                .with_source(error)
        })
    }
}

impl CommandExecute for Process {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        let running = command.args(args).stdin(Stdio::null()).kill_on_drop(true);
        let output = running.output().await.map_err(|error| {
            Error::command_unavailable(format!("cannot run {program}: {error}"))
        })?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            // reqsign would quote it, and a script that is traced prints its keys there.
            stderr: Vec::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_secret_reaches_no_variable_file_or_command() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        for (credentials, open) in [
            (Credentials::Keys(Default::default()), false),
            (Credentials::Ambient, true),
        ] {
            let context = context(&credentials);
            assert_eq!(context.env_var("PATH").is_some(), open);
            assert_eq!(context.file_read(path).await.is_ok(), open);
            assert_eq!(context.command_execute("true", &[]).await.is_ok(), open);
        }
    }

    #[test]
    fn of_a_token_services_refusal_only_the_code_is_kept() {
        let refusal = br#"{"error": "invalid_grant", "error_description": "hunter2 is wrong"}"#;
        let kept = only_the_code(refusal).unwrap();
        assert_eq!(kept, r#"{"error":"invalid_grant"}"#);
        assert_eq!(only_the_code(br#"{"error": "hunter2"}"#), None);
    }

    #[test]
    fn a_token_service_is_known_by_its_whole_name_and_tls() {
        for (uri, known) in [
            ("https://oauth2.googleapis.com/token", true),
            ("http://oauth2.googleapis.com/token", false),
            ("https://oauth2.googleapis.com.example/token", false),
            ("https://oauth2.googleapis.com@example/token", false),
        ] {
            assert_eq!(is_token_service(&uri.parse().unwrap()), known, "{uri}");
        }
    }
}
