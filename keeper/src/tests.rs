use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::{JoinHandle, spawn};
use std::time::Duration;

use larder_testbed::holds_within;
use tempfile::TempDir;

use crate::keeper_link::take_back;
use crate::store::Store;
use crate::wire::{self, Kind, Link};
use crate::{Holders, Parcel};

struct Keeper(UnixStream, JoinHandle<()>);

impl Keeper {
    fn start(socket: &Path) -> Self {
        let ((stop, stopped), path) = (UnixStream::pair().unwrap(), socket.to_owned());
        let _ = std::fs::remove_file(socket);
        let thread = spawn(move || crate::keeper::serve(&path, stopped.as_fd()).unwrap());
        Self(stop, thread)
    }

    fn end(self) {
        drop(self.0);
        self.1.join().unwrap();
    }
}

fn socket() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keeper/keeper.sock");
    (folder, path)
}

#[track_caller]
fn wait(condition: impl FnMut() -> bool) {
    assert!(holds_within(Duration::from_secs(30), condition));
}

fn listen(socket: &Path) -> std::os::fd::OwnedFd {
    std::fs::create_dir(socket.parent().unwrap()).unwrap();
    let listener = wire::socket().unwrap();
    rustix::net::bind(
        &listener,
        &rustix::net::SocketAddrUnix::new(socket).unwrap(),
    )
    .unwrap();
    rustix::net::listen(&listener, 1).unwrap();
    listener
}

#[test]
fn keeper_and_worker_give_back_to_each_other() {
    let (_folder, socket) = socket();
    let mut worker = Holders::connect(Some(&socket));
    worker.put_bytes("large", &vec![7; 1 << 20]);
    for round in 0..3u8 {
        wait(|| !worker.is_kept());
        worker.put_bytes("round", &[round]);
        let keeper = Keeper::start(&socket);
        wait(|| worker.is_kept());
        worker.put_bytes("gone", b"");
        worker.remove("gone");
        wait(|| worker.is_kept());
        drop(worker);
        worker = Holders::connect(Some(&socket));
        assert_eq!(worker.names(""), ["large", "round"]);
        assert_eq!(worker.get_bytes("round").unwrap(), [round]);
        assert_eq!(worker.get_bytes("large").unwrap(), vec![7; 1 << 20]);
        keeper.end();
    }
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(&socket), mode(socket.parent().unwrap())),
        (0o600, 0o700)
    );
}

#[test]
fn a_late_keeper_drops_what_is_stale_and_a_frozen_one_holds_up_nothing() {
    let (_folder, socket) = socket();
    let worker = Holders::connect(Some(&socket));
    worker.put("live", Parcel::default());
    let link = Link(rustix::net::accept(listen(&socket)).unwrap());
    let mut held = Store([("stale".into(), Parcel::default())].into());
    held.give(&link).unwrap();
    while held.hear(&link).unwrap() != Kind::END {}
    assert_eq!(held.0.keys().collect::<Vec<_>>(), ["live"]);

    // Far more than the socket takes while nobody reads it.
    for number in 0..1000 {
        let note = vec![0; 4096];
        worker.put(
            &number.to_string(),
            Parcel {
                note,
                ..Parcel::default()
            },
        );
    }
    assert!(!worker.is_kept());
    while held.0.len() < 1001 {
        held.hear(&link).unwrap();
    }
}

#[test]
fn a_keeper_that_is_needed_is_waited_for_when_it_is_frozen_or_hangs_up() {
    let (_folder, socket) = socket();
    let (listener, limit) = (listen(&socket), Duration::from_millis(20));
    let accept = || Link(rustix::net::accept(&listener).unwrap());
    assert!(take_back(&socket, limit, || false).is_none());
    drop(accept());

    let (asked, has_timed_out) = std::sync::mpsc::channel();
    let worker = spawn(move || take_back(&socket, limit, || asked.send(()).is_ok()));
    has_timed_out.recv().unwrap();
    drop(accept());
    drop(accept());
    let held = Store([("mount".into(), Parcel::default())].into());
    rustix::io::ioctl_fionbio(&listener, true).unwrap();
    wait(|| {
        let _ = rustix::net::accept(&listener).map(|it| held.give(&Link(it)));
        worker.is_finished()
    });
    assert!(worker.join().unwrap().unwrap().held.0.contains_key("mount"));
}

#[test]
fn what_a_worker_sent_as_it_died_is_held() {
    let (holder, worker) = Link::pair().unwrap();
    let mut held = Store::default();
    held.give(&holder).unwrap();
    worker.set("last", Some(&Parcel::default())).unwrap();
    drop(worker);
    while held.hear(&holder).is_ok() {}
    assert!(held.0.contains_key("last"));
}

#[test]
fn messages_keep_their_bytes_and_unknown_kinds_are_skipped() {
    let (holder, worker) = Link::pair().unwrap();
    let note = b"note".to_vec();
    worker
        .set(
            "ab",
            Some(&Parcel {
                note,
                ..Parcel::default()
            }),
        )
        .unwrap();
    worker.set("ab", None).unwrap();
    worker.say(Kind::END).unwrap();
    worker.say(Kind::BUSY).unwrap();
    let pinned: [&[u8]; 4] = [
        b"\x01\x01\x02\0abnote",
        b"\x01\x02\x02\0ab",
        b"\x01\x03\0\0",
        b"\x01\x04\0\0",
    ];
    for expected in pinned {
        let mut bytes = [0; 32];
        let len = rustix::io::read(&holder.0, &mut bytes).unwrap();
        assert_eq!(&bytes[..len], expected);
    }
    let hears = |bytes: &[u8]| {
        rustix::io::write(&worker.0, bytes).unwrap();
        Store::default().hear(&holder).is_ok()
    };
    assert!(hears(b"\x01\x63\0\0"));
    assert!(!hears(b"\x02\x01\0\0") && !hears(b"\x01\x01\x09\0a") && !hears(b"\x01"));
}
