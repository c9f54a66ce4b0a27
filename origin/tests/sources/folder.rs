//! A real folder as a source.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use larder_core::PathFilter;
use larder_origin::ErrorKind::*;
use larder_origin::{Credentials, Error, Source};
use larder_testbed::content;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use tempfile::TempDir;

use crate::snapshot::{ODD_NAMES, Snapshot, assert_fails, keys, spec};

/// A root that holds `names`, each with its name as content, beside a folder `outside`.
fn root_with(names: &[&str]) -> (TempDir, PathBuf) {
    let top = TempDir::new().unwrap();
    let root = top.path().canonicalize().unwrap().join("root");
    for name in names.iter().chain(&["../outside/x"]) {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    (top, root)
}

async fn take(root: &Path) -> Result<Snapshot, Error> {
    Snapshot::take(spec(&format!("file://{}", root.display()), ""), keys(&[])).await
}

pub fn fifo(path: PathBuf) {
    mknodat(CWD, path, FileType::Fifo, Mode::RWXU, 0).unwrap();
}

#[tokio::test]
async fn a_tree_is_listed_whole_and_read_in_ranges() {
    let many: Vec<_> = (0..3000)
        .map(|n| format!("{}/{n}", ["flat", "a/b/c"][n % 2]))
        .collect();
    let names: Vec<_> = many.iter().map(String::as_str).chain(ODD_NAMES).collect();
    let (_top, root) = root_with(&names);
    fs::create_dir(root.join("hollow")).unwrap();
    fs::write(root.join(OsStr::from_bytes(b"latin\xe9")), "latin\u{fffd}").unwrap();
    content::write_file(&root.join("large"), 1, 3 << 20);

    let snapshot = take(&root).await.unwrap();
    assert_eq!(snapshot.files.len(), names.len() + 2);
    snapshot.assert_holds(&names).await;
    snapshot.assert_holds(&["latin\u{fffd}"]).await;
    assert!(snapshot.folders.contains(&"hollow".into()));
    let range = snapshot
        .read_range("large", 7..(3 << 20) - 1)
        .await
        .unwrap();
    assert!(range == content::at(1, 7, (3 << 20) - 8));
}

#[tokio::test]
async fn only_links_to_files_under_the_root_are_followed() {
    let (_top, root) = root_with(&["sub/x"]);
    fifo(root.join("fifo"));
    for (link, target) in [
        ("relative", "sub/x".into()),
        ("absolute", root.join("sub/x")),
        ("chained", "relative".into()),
        ("escape", "../outside/x".into()),
        ("escape-folder", root.join("../outside")),
        ("escape-chained", "escape-folder/x".into()),
        ("sub/up", "..".into()),
        ("loop", "loop".into()),
        ("dangling", "nothing".into()),
        ("to-fifo", "fifo".into()),
    ] {
        symlink::<PathBuf, _>(target, root.join(link)).unwrap();
    }
    let snapshot = take(&root).await.unwrap();
    assert_eq!(
        snapshot.names(),
        ["absolute", "chained", "relative", "sub/x"]
    );
    for name in snapshot.names() {
        assert_eq!(snapshot.read(name).await.unwrap(), b"sub/x");
    }
}

#[tokio::test]
async fn a_link_or_a_fifo_swapped_in_after_the_listing_is_not_read() {
    let (_top, root) = root_with(&["file", "pipe", "sub/x"]);
    let mut snapshot = take(&root).await.unwrap();
    // With the outside file's own version, only the confinement stands in the way.
    let outside = take(&root.with_file_name("outside"))
        .await
        .unwrap()
        .files
        .remove("x")
        .unwrap();
    for name in ["file", "sub/x", "../outside/x"] {
        let object = larder_origin::ObjectRef {
            path: name.into(),
            ..outside.clone()
        };
        snapshot.files.insert(name.into(), object);
    }
    fs::remove_dir_all(&root).unwrap();
    fs::create_dir(&root).unwrap();
    symlink("../outside/x", root.join("file")).unwrap();
    symlink("../outside", root.join("sub")).unwrap();
    fifo(root.join("pipe"));
    for name in snapshot.names() {
        assert_fails(snapshot.read(name), Changed, &["replaced"]).await;
    }
}

#[tokio::test]
async fn a_file_written_during_a_read_fails_it_even_with_its_mtime_set_back() {
    let (_top, root) = root_with(&[]);
    content::write_file(&root.join("x"), 1, 3 << 20);
    let snapshot = take(&root).await.unwrap();
    let mut download = snapshot
        .source
        .read(snapshot.files["x"].clone(), 0..3 << 20);
    download.next().await.unwrap().unwrap();

    let file = File::options().write(true).open(root.join("x")).unwrap();
    let mtime = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"new", 2 << 20).unwrap();
    file.set_modified(mtime).unwrap();
    assert_fails(download.next(), Changed, &["root/x", "has changed"]).await;
}

#[tokio::test]
async fn only_the_process_itself_may_name_a_root_through_a_link() {
    let (_top, root) = root_with(&["x"]);
    let link = root.join("link");
    symlink("../outside", &link).unwrap();
    assert_fails(take(&link), Denied, &["symbolic link", "real path"]).await;
    let own = Snapshot::take(
        spec(&format!("file://{}", link.display()), ""),
        Credentials::Ambient,
    );
    assert_eq!(own.await.unwrap().read("x").await.unwrap(), b"../outside/x");
}

#[tokio::test]
async fn each_mistake_is_named_with_its_fix() {
    let (_top, root) = root_with(&["x"]);
    fs::create_dir_all(root.join("hollow/sub")).unwrap();
    fifo(root.join("fifo"));
    assert_fails(
        take(&root.join("nope")),
        NotFound,
        &["root/nope", "does not exist"],
    )
    .await;
    assert_fails(take(&root.join("fifo")), NotFound, &["does not exist"]).await;
    assert_fails(take(&root.join("x")), Empty, &["one file"]).await;
    assert_fails(take(&root.join("hollow")), Empty, &["no files"]).await;
}

#[tokio::test]
async fn what_the_lister_may_not_read_fails_the_listing_unless_it_is_unwanted() {
    if rustix::process::geteuid().is_root() {
        // Root reads everything, so the test runs again as the operator's user.
        let mut again = Command::new("/proc/self/exe");
        again
            .arg("what_the_lister_may_not_read")
            .env_remove("TMPDIR");
        let output = again.uid(65532).gid(65532).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(said.contains("ok. 1 passed"), "{said}");
        return;
    }
    let (_top, root) = root_with(&["open/a.jpg", "closed/b.jpg", "private.jpg"]);
    let chmod = |name, mode| {
        fs::set_permissions(root.join(name), fs::Permissions::from_mode(mode)).unwrap()
    };
    chmod("closed", 0);
    chmod("private.jpg", 0);
    let list = async |include: &str, exclude: &[&str]| {
        let exclude: Vec<_> = exclude.iter().map(ToString::to_string).collect();
        let filter = PathFilter::new(&[include.to_owned()], &exclude).unwrap();
        let spec = spec(&format!("file://{}", root.display()), "");
        let source = Source::connect(spec, keys(&[])).await?;
        source.snapshot(filter).await.map(drop)
    };
    for (excluded, named) in [
        ("private.jpg", "root/closed"),
        ("closed", "root/private.jpg"),
    ] {
        assert_fails(list("*.jpg", &[excluded]), Denied, &[named, "exclude"]).await;
    }
    list("*.jpg", &["closed", "private.jpg"]).await.unwrap();
    list("open/**", &[]).await.unwrap();
    chmod("closed", 0o755);
}

#[tokio::test]
async fn an_empty_mount_point_is_an_outage_and_not_a_deletion() {
    let (_top, root) = root_with(&["x", "y"]);
    let (snapshot, away) = (take(&root).await.unwrap(), root.with_file_name("away"));
    fs::rename(&root, &away).unwrap();
    fs::create_dir(&root).unwrap();
    let not_found = larder_origin::ErrorKind::NotFound;
    assert_fails(snapshot.read("x"), not_found, &["is empty", "Mount"]).await;
    fs::rename(&away, &root).unwrap();
    assert_eq!(snapshot.read("x").await.unwrap(), b"x");
    fs::remove_file(root.join("x")).unwrap();
    assert_fails(snapshot.read("x"), Changed, &["was deleted"]).await;
}
