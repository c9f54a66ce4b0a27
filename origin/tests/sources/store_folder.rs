//! A real folder as a regional store.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use larder_origin::ErrorKind::*;
use larder_origin::{Credentials, Store};
use tempfile::TempDir;

use crate::folder::fifo;
use crate::snapshot::{assert_fails, keys, spec};
use crate::store::{
    assert_keeps_an_empty_object, assert_keeps_objects, block, listed, names, read,
};

async fn connect(root: &Path, credentials: Credentials) -> Store {
    let spec = spec(&format!("file://{}", root.display()), "");
    Store::connect(spec, credentials).await.unwrap()
}

/// A store whose folder has yet to be made.
async fn start() -> (TempDir, PathBuf, Store) {
    let top = TempDir::new().unwrap();
    let root = top.path().canonicalize().unwrap().join("store");
    let store = connect(&root, keys(&[])).await;
    (top, root, store)
}

fn children(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    entries.map(Result::unwrap).map(name).collect()
}

#[tokio::test]
async fn a_folder_keeps_objects_and_drops_the_folders_that_it_empties() {
    let (_top, root, store) = start().await;
    assert_keeps_objects(store.clone()).await;
    assert_keeps_an_empty_object(&store).await;
    assert_eq!(children(&root), ["v10"]);
    store.delete(&["v10/used".into()]).await.unwrap();
    assert!(children(&root).is_empty());
}

#[tokio::test]
async fn the_folder_is_made_only_if_its_parent_is_there() {
    let (_top, root, store) = start().await;
    assert_eq!(store.size("k").await, Ok(None));
    assert!(listed(&store, "").await.is_empty());

    let orphan = connect(&root.join("below"), keys(&[])).await;
    let words = ["the regional store", "does not exist", "mounted"];
    assert_fails(orphan.check(), NotFound, &words).await;
    assert_fails(orphan.put("k", block()), NotFound, &words).await;
    assert_fails(orphan.list("", drop), NotFound, &words).await;
    assert!(!root.exists());

    store.put("k", block()).await.unwrap();
    assert_eq!(children(&root), ["k"]);
}

#[tokio::test]
async fn no_link_leads_out_of_the_store() {
    let (top, root, store) = start().await;
    let outside = top.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("k"), "foreign").unwrap();
    store.check().await.unwrap();
    symlink(&outside, root.join("folder")).unwrap();
    symlink(outside.join("k"), root.join("file")).unwrap();
    fifo(root.join("fifo"));

    for key in ["folder/k", "file", "fifo"] {
        assert_eq!(read(&store, key, 0..9).await, Ok(None), "{key}");
    }
    for prefix in ["", "folder/"] {
        assert!(listed(&store, prefix).await.is_empty());
    }
    assert_fails(store.put("folder/k", block()), InvalidSpec, &["link"]).await;
    store.put("file", "ours".into()).await.unwrap();
    store.delete(&["folder/k".into()]).await.unwrap();
    assert_eq!(fs::read(outside.join("k")).unwrap(), b"foreign");

    let linked = root.join("folder");
    assert_fails(
        connect(&linked, keys(&[])).await.check(),
        InvalidSpec,
        &["link"],
    )
    .await;
    let own = connect(&linked, Credentials::Ambient).await;
    assert_eq!(names(&own, "").await, ["k"]);
}

#[tokio::test]
async fn temporaries_are_never_listed_and_abandoned_ones_are_swept() {
    let (_top, root, store) = start().await;
    let temporary = format!(".larder-part-{}", "0".repeat(32));
    let crashed = format!("crashed/{temporary}");
    let live = format!("live/{temporary}");
    for (key, hours) in [(&*crashed, 2), (&*live, 0), ("foreign/.larder-part-x", 2)] {
        fs::create_dir_all(root.join(key).parent().unwrap()).unwrap();
        let then = SystemTime::now() - Duration::from_hours(hours);
        File::create(root.join(key))
            .unwrap()
            .set_modified(then)
            .unwrap();
    }
    assert_eq!(names(&store, "").await, ["foreign/.larder-part-x"]);
    assert!(!root.join("crashed").exists());
    assert!(root.join(live).exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_outlasts_the_deletes_that_drop_its_folder() {
    let (_top, root, store) = start().await;
    let writers = (0..3).map(|writer| {
        let store = store.clone();
        tokio::spawn(async move {
            let key = [format!("a/b/c/{writer}")];
            for _ in 0..200 {
                store.put(&key[0], "whole".into()).await.unwrap();
                assert_eq!(listed(&store, "a/").await[&key[0]], 5);
                store.delete(&key).await.unwrap();
            }
        })
    });
    join_all(writers).await.into_iter().for_each(Result::unwrap);
    assert!(!root.join("a/b/c").exists());
}

#[tokio::test]
async fn a_read_under_way_outlives_its_key() {
    let (_top, _root, store) = start().await;
    store.put("a/k", "old".into()).await.unwrap();
    let mut body = store.get("a/k", 0..9).await.unwrap().unwrap();
    store.put("a/k", "new".into()).await.unwrap();
    store.delete(&["a/k".into()]).await.unwrap();
    assert_eq!(body.next().await, Ok(Some("old".into())));
}

#[tokio::test]
async fn folders_of_many_batches_are_listed_whole() {
    let (_top, root, store) = start().await;
    for number in 0..1_300 {
        let folder = root.join(format!("blocks/{number}"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("block"), "").unwrap();
        fs::write(folder.with_extension("flat"), "").unwrap();
    }
    assert_eq!(listed(&store, "blocks/").await.len(), 2_600);
}

#[tokio::test]
async fn what_is_written_takes_after_the_stores_folder_whatever_the_umask() {
    let (_top, root, store) = start().await;
    fs::create_dir(&root).unwrap();
    if rustix::process::geteuid().is_root() {
        chown(&root, Some(65532), Some(65532)).unwrap();
    }
    fs::set_permissions(&root, Permissions::from_mode(0o2770)).unwrap();
    store.put("a/b/k", "x".into()).await.unwrap();
    let model = root.metadata().unwrap();
    for (path, mode) in [("a", 0o2770), ("a/b", 0o2770), ("a/b/k", 0o640)] {
        let made = root.join(path).metadata().unwrap();
        assert_eq!(
            (made.mode() & 0o7777, made.uid(), made.gid()),
            (mode, model.uid(), model.gid()),
            "{path}"
        );
    }
}
