//! What a writer promises of every store, and of folders.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use larder_origin::ErrorKind::*;
use larder_origin::{Credentials, Error, Labels, Listed, ObjectRef, Payload, Writer};
use larder_testbed::content;
use tempfile::TempDir;

use crate::snapshot::{ODD_NAMES, Snapshot, assert_fails, keys, spec};

/// Two parts.
pub const LARGE: usize = 9 << 20;

pub fn labels(mode: &str) -> Labels {
    [
        ("mode".into(), mode.into()),
        ("link".into(), "a%20b c".into()),
    ]
    .into()
}

pub fn payload(bytes: &[u8]) -> Payload {
    Bytes::copy_from_slice(bytes).into()
}

pub async fn write(
    writer: &Writer,
    path: &str,
    mode: &str,
    payload: Payload,
) -> Result<String, Error> {
    writer
        .stage(path, &labels(mode), payload, drop)
        .await?
        .commit()
        .await
}

pub async fn listing(writer: &Writer) -> BTreeMap<String, Listed> {
    let mut all = BTreeMap::new();
    let found = |listed: Listed| assert!(all.insert(listed.path.clone(), listed).is_none());
    writer.list(found).await.unwrap();
    all
}

/// The listing, the head and a read all agree with what the commit said.
pub async fn assert_holds(
    writer: &Writer,
    path: &str,
    version: &str,
    mode: &str,
    bytes: &[u8],
) -> Listed {
    let (head, found) = writer.head(path).await.unwrap().expect(path);
    let size = bytes.len() as u64;
    assert_eq!(
        (&*head.version, head.size, found),
        (version, size, labels(mode)),
        "{path}"
    );
    let listed = listing(writer).await.remove(path).expect(path);
    assert_eq!((&*listed.version, listed.size), (version, size), "{path}");
    let object = ObjectRef {
        path: path.into(),
        size,
        version: version.into(),
    };
    let (mut download, mut read) = (writer.source().read(object, 0..size), Vec::new());
    while let Some(piece) = download.next().await.unwrap() {
        read.extend_from_slice(&piece);
    }
    assert!(read == bytes, "{path}");
    listed
}

pub async fn assert_writes_small_objects(writer: &Writer) {
    assert!(listing(writer).await.is_empty());
    let files = ODD_NAMES.iter().map(|name| (*name, name.as_bytes()));
    for (path, bytes) in files.chain([("deep/er/empty", &b""[..]), ("hollow/", b"")]) {
        let staged = writer
            .stage(path, &labels("644"), payload(bytes), drop)
            .await;
        assert!(listing(writer).await.is_empty(), "{path}");
        let version = staged.unwrap().commit().await.unwrap();
        assert_holds(writer, path, &version, "644", bytes).await;
        assert_eq!(writer.head("hollow").await, Ok(None));
        for _ in 0..2 {
            writer.delete(path).await.unwrap();
        }
        assert_eq!(writer.head(path).await, Ok(None));
    }
    assert!(listing(writer).await.is_empty());
}

pub async fn assert_writes_in_parts(writer: &Writer) {
    let (path, bytes) = ("a b+%/large", content::bytes(1, LARGE));
    let old = write(writer, path, "600", payload(b"old")).await.unwrap();
    let mut upload = None;
    let began = |id| upload = Some(id);
    let staged = writer
        .stage(path, &labels("644"), payload(&bytes), began)
        .await;
    assert_holds(writer, path, &old, "600", b"old").await;
    let version = staged.unwrap().commit().await.unwrap();
    writer.abort(path, &upload.unwrap()).await.unwrap();
    assert_holds(writer, path, &version, "644", &bytes).await;
}

pub async fn assert_copies(writer: &Writer, bytes: &[u8]) {
    let (from, to) = ("from a+%b", "to/猫 +");
    let version = write(writer, from, "600", payload(bytes)).await.unwrap();
    let original = Payload::Copy(assert_holds(writer, from, &version, "600", bytes).await);
    let version = write(writer, to, "644", original.clone()).await.unwrap();
    let copy = Payload::Copy(assert_holds(writer, to, &version, "644", bytes).await);
    let version = write(writer, to, "755", copy).await.unwrap();
    assert_holds(writer, to, &version, "755", bytes).await;

    write(writer, from, "600", payload(b"other")).await.unwrap();
    assert_fails(
        write(writer, "late", "644", original.clone()),
        Changed,
        &[from],
    )
    .await;
    writer.delete(from).await.unwrap();
    assert_fails(write(writer, "late", "644", original), Changed, &[from]).await;
    assert_eq!(writer.head("late").await, Ok(None));
}

/// Leaves an upload behind as a crash would, and gives its id.
pub async fn abandon(writer: &Writer, path: &str) -> String {
    let (mut upload, bytes) = (None, payload(&vec![7; LARGE]));
    let staged = writer
        .stage(path, &labels("644"), bytes, |id| upload = Some(id))
        .await;
    std::mem::forget(staged.unwrap());
    upload.unwrap()
}

pub async fn assert_sweeps(writer: &Writer) {
    let (none, hour) = (HashSet::new(), Duration::from_secs(3600));
    let spare = [abandon(writer, "spared").await].into();
    abandon(writer, "d/a b+%").await;
    writer
        .abort("aborted", &abandon(writer, "aborted").await)
        .await
        .unwrap();
    assert_eq!(writer.sweep(hour, &none).await, Ok(0));
    assert_eq!(writer.sweep(Duration::ZERO, &spare).await, Ok(1));
    assert_eq!(writer.sweep(Duration::ZERO, &none).await, Ok(1));
    assert_eq!(writer.sweep(Duration::ZERO, &none).await, Ok(0));
}

async fn folder() -> (TempDir, String, Writer) {
    let dir = TempDir::new().unwrap();
    let url = format!("file://{}/out", dir.path().display());
    let writer = Writer::connect(spec(&url, ""), keys(&[])).await.unwrap();
    (dir, url, writer)
}

#[tokio::test]
async fn a_folder_is_written_as_a_bucket_is() {
    let (_dir, _, writer) = folder().await;
    assert_writes_small_objects(&writer).await;
    assert_writes_in_parts(&writer).await;
    assert_copies(&writer, b"bytes").await;
    assert_sweeps(&writer).await;
}

#[tokio::test]
async fn a_marked_folder_outlasts_its_last_file_and_its_labels_keep_their_format() {
    let (dir, _, writer) = folder().await;
    for path in ["a/b/file", "a/"] {
        write(&writer, path, "755", payload(b"")).await.unwrap();
    }
    writer.delete("a/b/file").await.unwrap();
    assert!(listing(&writer).await.keys().eq(["a/"]));
    let mut value = [0; 64];
    let len = rustix::fs::getxattr(
        dir.path().join("out/a"),
        "user.larder.labels",
        &mut value[..],
    );
    assert_eq!(
        &value[..len.unwrap()],
        b"\x01{\"link\":\"a%20b c\",\"mode\":\"755\"}"
    );
}

#[tokio::test]
async fn a_snapshot_of_a_folder_has_no_unfinished_file() {
    let (_dir, url, writer) = folder().await;
    write(&writer, "whole", "644", payload(b"1")).await.unwrap();
    abandon(&writer, "half").await;
    let snapshot = Snapshot::take(spec(&url, ""), Credentials::Ambient).await;
    assert_eq!(snapshot.unwrap().names(), ["whole"]);
}

#[tokio::test]
async fn what_cannot_be_stored_is_refused_and_nothing_lands_outside_the_folder() {
    let (dir, _, writer) = folder().await;
    std::os::unix::fs::symlink(dir.path(), dir.path().join("out/link")).unwrap();
    for path in ["", "../x", "/x", "a//x", "link/x", &"x/".repeat(600)] {
        assert_fails(write(&writer, path, "644", payload(b"")), InvalidSpec, &[]).await;
    }
    assert_fails(
        write(&writer, "x", "6\n4", payload(b"")),
        InvalidSpec,
        &["label"],
    )
    .await;
    assert_fails(
        write(&writer, "x/", "644", payload(b"1")),
        TooLarge,
        &["at most 0"],
    )
    .await;
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}
