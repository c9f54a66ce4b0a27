//! The process's own environment. Each test runs itself again in a process that has only the
//! variables it names.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use larder_origin::Credentials::Ambient;
use larder_origin::ErrorKind::*;
use larder_testbed::S3Server;
use larder_testbed::s3::{Fault, Kind};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::minio;
use crate::snapshot::{Snapshot, assert_fails, keys, spec};

/// Set only in the second process.
const ENDPOINT: &str = "LARDER_TEST_ENDPOINT";

fn endpoint_from_parent() -> Option<String> {
    std::env::var(ENDPOINT).ok()
}

fn run_again(endpoint: &str, home: &Path, vars: &[(&str, &str)]) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    command
        .env_clear()
        .envs(vars.iter().copied())
        .env("HOME", home);
    command.envs([
        (ENDPOINT, endpoint),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("PATH", ""),
    ]);
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "{output}");
}

fn one_object() -> (S3Server, TempDir) {
    let (server, home) = (S3Server::start("data"), TempDir::new().unwrap());
    server.put("x", b"x".to_vec());
    fs::create_dir(home.path().join(".aws")).unwrap();
    (server, home)
}

#[tokio::test]
async fn the_environment_serves_the_process_and_never_a_secret() {
    if let Some(endpoint) = endpoint_from_parent() {
        // Checked before any request, so that a fault here cannot send one to AWS.
        let source = larder_origin::Source::connect(spec("s3://data", ""), Ambient)
            .await
            .unwrap();
        assert_eq!(source.identity(), format!("s3 {endpoint}/data"));
        Snapshot::take(spec("s3://data", ""), Ambient)
            .await
            .unwrap()
            .assert_holds(&["x"])
            .await;
        assert_fails(
            Snapshot::take(spec("s3://data", &endpoint), keys(&[])),
            Denied,
            &["Secret"],
        )
        .await;
        return;
    }
    let (server, home) = one_object();
    server.on_request(|request| {
        let signed = request.header("authorization").unwrap();
        let is_right = signed.contains("Credential=mine/") && signed.contains("/eu-west-3/");
        (!is_right || request.header("x-amz-security-token") != Some("token"))
            .then_some(Fault::Status(403))
    });
    let endpoint = server.endpoint();
    let vars = [
        ("AWS_ENDPOINT_URL", &*endpoint),
        ("AWS_REGION", "eu-west-3"),
        ("AWS_ACCESS_KEY_ID", "mine"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_SESSION_TOKEN", "token"),
    ];
    run_again(&endpoint, home.path(), &vars);
    assert_eq!(server.counts().requests(), 2);
}

#[tokio::test]
async fn missing_credentials_are_named_for_each_cloud() {
    if let Some(endpoint) = endpoint_from_parent() {
        for (url, variable) in [
            ("s3://data", "AWS_ACCESS"),
            ("gs://data", "GOOGLE_"),
            ("az://data", "AZURE_"),
        ] {
            let words = ["no credentials", variable, "anonymous"];
            assert_fails(
                Snapshot::take(spec(url, &endpoint), Ambient),
                Denied,
                &words,
            )
            .await;
        }
        return;
    }
    let (server, home) = one_object();
    run_again(&server.endpoint(), home.path(), &[]);
    assert_eq!(server.counts().requests(), 0);
}

#[tokio::test]
async fn a_key_replaced_in_the_profile_is_picked_up_when_the_old_one_is_refused() {
    let profile = |id| format!("[default]\naws_access_key_id={id}\naws_secret_access_key=s\n");
    if let Some(endpoint) = endpoint_from_parent() {
        let snapshot = Snapshot::take(spec("s3://data", &endpoint), Ambient)
            .await
            .unwrap();
        fs::write(
            std::env::home_dir().unwrap().join(".aws/credentials"),
            profile("new"),
        )
        .unwrap();
        return snapshot.assert_holds(&["x"]).await;
    }
    let (server, home) = one_object();
    fs::write(home.path().join(".aws/credentials"), profile("old")).unwrap();
    fs::write(
        home.path().join(".aws/config"),
        "[default]\nregion=sa-east-1\n",
    )
    .unwrap();
    server.on_request(|request| {
        let signed = request.header("authorization").unwrap();
        let is_stale = request.kind == Kind::Get && signed.contains("Credential=old/");
        (is_stale || !signed.contains("/sa-east-1/")).then_some(Fault::Error(400, "ExpiredToken"))
    });
    run_again(&server.endpoint(), home.path(), &[]);
    assert_eq!(server.counts().gets, 2);
}

#[tokio::test]
async fn credentials_about_to_expire_are_renewed_and_lasting_ones_are_kept() {
    if let Some(endpoint) = endpoint_from_parent() {
        let snapshot = Snapshot::take(spec("s3://data", &endpoint), Ambient)
            .await
            .unwrap();
        return snapshot.assert_holds(&["x", "x"]).await;
    }
    let ((server, home), issuer) = (one_object(), S3Server::start("issuer"));
    let lifetimes = Mutex::new([60, 3600, 7200].into_iter());
    issuer.on_request(move |_| {
        let seconds = lifetimes.lock().next()?;
        let expiry = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
        let json = serde_json::json!({
            "AccessKeyId": "id", "SecretAccessKey": "secret",
            "Token": seconds.to_string(), "Expiration": expiry.to_string(),
        });
        Some(Fault::Raw(format!("HTTP/1.0 200 OK\r\n\r\n{json}").into()))
    });
    let tokens = Arc::new(Mutex::new(Vec::new()));
    server.on_request({
        let tokens = tokens.clone();
        move |request| {
            tokens
                .lock()
                .extend(request.header("x-amz-security-token").map(str::to_owned));
            None
        }
    });
    let uri = format!("{}/role", issuer.endpoint());
    run_again(
        &server.endpoint(),
        home.path(),
        &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &uri)],
    );
    assert_eq!(*tokens.lock(), ["60", "3600", "3600"]);
}

#[tokio::test]
async fn tls_trusts_only_the_named_authority_and_host() {
    let take = |endpoint: &str| Snapshot::take(spec("s3://data", endpoint), minio::right_keys());
    if let Some(endpoint) = endpoint_from_parent() {
        // MinIO listens before it has started.
        let is_starting =
            |error: larder_origin::Error| error.to_string().contains("NotInitialized");
        let started = async { while take(&endpoint).await.is_err_and(is_starting) {} };
        let waited = tokio::time::timeout(Duration::from_secs(120), started).await;
        waited.expect("MinIO starts");
        assert_fails(take(&endpoint), NotFound, &["NoSuchBucket"]).await;
        let misnamed = take(&endpoint.replace("127.0.0.1", "localhost"));
        assert_fails(misnamed, Unreachable, &["certificate"]).await;
        return;
    }
    let home = TempDir::new().unwrap();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let certificate = home.path().join("public.crt");
    fs::write(&certificate, made.cert.pem()).unwrap();
    fs::write(
        home.path().join("private.key"),
        made.signing_key.serialize_pem(),
    )
    .unwrap();
    let server = minio::launch(Some(home.path()));
    let endpoint = server.endpoint().replace("http", "https");
    assert_fails(take(&server.endpoint()), InvalidSpec, &["with https://"]).await;
    assert_fails(
        take(&endpoint),
        Unreachable,
        &["certificate", "SSL_CERT_FILE"],
    )
    .await;
    run_again(
        &endpoint,
        home.path(),
        &[("SSL_CERT_FILE", certificate.to_str().unwrap())],
    );
}
