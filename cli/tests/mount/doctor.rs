//! `larder doctor` on a sound machine, and with each thing broken in a mount namespace of its own.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use larder_testbed::s3::{Fault, Kind};
use larder_testbed::{MountCommand, S3Server, free_address, wait_until};
use serde_json::Value;

const LARDER: &str = env!("CARGO_BIN_EXE_larder");

#[derive(Debug)]
struct Report(Vec<Value>);

/// Runs `script` in an empty folder that is also the home, with `doctor` as a command.
fn shell(script: &str) -> std::process::Output {
    let home = tempfile::tempdir().unwrap();
    let script = format!("doctor() {{ $AS \"$LARDER\" doctor \"$@\"; }}; {script}");
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-ec", &script])
        .current_dir(&home);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", home.path()).env("LARDER", LARDER);
    command
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_ACCESS_KEY_ID", "id");
    command
        .env("AWS_SECRET_ACCESS_KEY", "hunter2")
        .output()
        .unwrap()
}

#[track_caller]
fn run(script: &str) -> Report {
    let output = shell(&format!("{script} --json"));
    assert!(!format!("{output:?}").contains("hunter2"));
    let json: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let checks = json["checks"].as_array().unwrap().clone();
    let passed = checks.iter().all(|it| it["status"] != "fail");
    assert_eq!(
        (output.status.success(), json["ok"] == true),
        (passed, passed)
    );
    Report(checks)
}

impl Report {
    #[track_caller]
    fn has(&self, check: &str, status: &str, words: &str) -> &Self {
        let found = self
            .0
            .iter()
            .find(|it| it["check"] == check && it["status"] == status);
        let found = found.unwrap_or_else(|| panic!("no {status} of {check}: {self:#?}"));
        assert!(found.to_string().contains(words), "{found}");
        assert_eq!(found["fix"].is_string(), matches!(status, "warn" | "fail"));
        self
    }
}

#[test]
fn a_sound_machine_passes_and_nothing_is_left_on_it() {
    let doctor = "doctor --only kernel,fuse,disks,credentials,peers";
    run(doctor)
        .has("fuse.mount", "ok", "")
        .has("kernel.passthrough", "ok", "")
        .has("kernel.resend", "ok", "")
        .has("disks.writable", "ok", ".cache/larder")
        .has("credentials.source", "skip", "URL")
        .has("peers.ping", "skip", "--peer");
    let output = shell(&format!("TMPDIR=$HOME {doctor}; rmdir $HOME; mkdir $HOME"));
    assert!(
        output.status.success() && output.stdout.starts_with(b"ok    kernel.version"),
        "{output:?}"
    );
}

#[test]
fn a_machine_that_cannot_mount_is_told_what_it_lacks() {
    run("mount -t tmpfs none /dev; doctor --only kernel,fuse")
        .has("fuse.device", "fail", "modprobe")
        .has("fuse.mount", "fail", "/dev/fuse")
        .has("kernel.resend", "skip", "");
    run("touch x; mount --bind $LARDER x; chmod 755 .; LARDER=./x
         AS='setpriv --reuid 65534 env PATH=/nowhere'; doctor --only fuse")
    .has("fuse.fusermount3", "fail", "Install fuse3");
    run("echo 3.10.0 >old; mount --bind old /proc/sys/kernel/osrelease; doctor --only kernel")
        .has("kernel.version", "fail", "3.10.0")
        .has("kernel.passthrough", "ok", "");
}

#[test]
fn each_fault_of_a_disk_is_named() {
    for (options, check, status, words) in [
        ("ro", "disks.writable", "fail", "read-only"),
        ("size=1m", "disks.room", "fail", "--cache-dir"),
        ("nr_inodes=9", "disks.inodes", "fail", "of 9"),
        ("size=1g", "disks.file-system", "warn", "tmpfs"),
    ] {
        let setup = format!("mkdir d; mount -t tmpfs -o {options} none d");
        run(&format!("{setup}; doctor --only disks --cache-dir d/new")).has(check, status, words);
    }
    run(
        "mkdir d; mount -t tmpfs -o size=100m none d; fallocate -l 20m d/x
         doctor --only disks --cache-dir d --keep-free-percent 90",
    )
    .has("disks.kept-free", "warn", "90%");
}

#[test]
fn credentials_must_both_list_and_read() {
    let server = S3Server::start("bucket");
    server.put("data/a-empty", "");
    server.put("data/file", "bytes");
    let (url, endpoint) = (server.url("data"), server.endpoint());
    let doctor = format!("doctor --only credentials {url} --endpoint {endpoint}");
    run(&doctor).has("credentials.source", "ok", "file");
    run(&format!("{doctor} --exclude file")).has("credentials.source", "warn", "no file");
    for (denied, right) in [(Kind::List, "s3:ListBucket"), (Kind::Get, "s3:GetObject")] {
        server.on_request(move |it| (it.kind == denied).then_some(Fault::Status(403)));
        run(&doctor).has("credentials.source", "fail", right);
    }
    run("mkdir -p a/b; echo x >a/b/c; doctor --only credentials file://$HOME/a").has(
        "credentials.source",
        "ok",
        "b/c",
    );
    run("doctor --only credentials ftp://me:hunter2@127.0.0.1").has(
        "credentials.source",
        "fail",
        "URL",
    );
}

#[test]
fn a_peer_must_answer_and_have_the_same_key() {
    let (server, key) = (
        S3Server::start("bucket"),
        tempfile::NamedTempFile::new().unwrap(),
    );
    server.put("file", "bytes");
    std::fs::write(&key, "hunter2").unwrap();
    let (key, live, dead) = (key.path().to_str().unwrap(), free_address(), free_address());
    let flags = ["--peer-key", key, "--peer-listen", &live.to_string()];
    let _mount = MountCommand::s3(LARDER, &server, "").args(flags).start();
    let doctor = format!("doctor --only peers --peer {live}");
    run(&format!("{doctor} --peer {dead} --peer-key {key}"))
        .has("peers.ping", "ok", &live.to_string())
        .has("peers.ping", "fail", &dead.to_string());
    run(&format!("echo other >k; {doctor} --peer-key k")).has("peers.ping", "fail", "another key");
    run(&format!("{doctor} --peer-key missing")).has("peers.key", "fail", "missing");
}

struct Running(std::process::Child);

impl Running {
    fn until(socket: &Path, command: &mut Command) -> Self {
        let running = Self(command.env_clear().spawn().unwrap());
        wait_until(Duration::from_secs(60), || socket.exists());
        running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn each_missing_part_of_the_driver_is_named() {
    let kubelet = tempfile::tempdir().unwrap();
    let (root, plugin) = (
        kubelet.path(),
        kubelet.path().join("plugins/csi.larder.dev"),
    );
    for folder in [&plugin, &root.join("plugins_registry"), &root.join("pods")] {
        std::fs::create_dir_all(folder).unwrap();
    }
    let flag = format!("--kubelet-dir={}", root.display());
    let doctor = format!("doctor {flag}");
    run(&doctor).has("driver.plugin", "fail", "csi.sock").has(
        "driver.daemon",
        "fail",
        "daemon.sock",
    );

    let csi = ["csi", &flag, "--node-name=n"];
    let _plugin = Running::until(&plugin.join("csi.sock"), Command::new(LARDER).args(csi));
    let mut node = Command::new(LARDER);
    node.args([
        "node",
        &flag,
        "--memory-size=0",
        "--ca-file=ca",
        "--token-file=token",
    ]);
    node.arg(format!("--operator={}", free_address()))
        .current_dir(root);
    node.arg("--cache-dir").arg(root.join("its-cache"));
    let _daemon = Running::until(&plugin.join("daemon.sock"), &mut node);
    run(&doctor)
        .has("driver.plugin", "ok", "")
        .has("driver.daemon", "ok", "")
        .has("driver.registration", "fail", "node.kubeletDir")
        .has("driver.operator", "fail", "7443")
        .has("driver.keeper", "fail", "Ready")
        .has("disks.writable", "ok", "its-cache")
        .has("disks.disk-tier", "ok", "");
}
