//! The catalog's promises, on a real folder.

use std::time::Duration;

use super::*;
use crate::fixtures::{dataset, index};

async fn with_one_index(root: &Path) -> (Catalog, Key) {
    let (catalog, index) = (Catalog::open(root).await.unwrap(), index(3));
    let key = Shelf::of(&dataset()).key(index.id());
    catalog.put(key, &index).await.unwrap();
    (catalog, key)
}

#[tokio::test]
async fn the_next_leader_finds_the_indexes_and_clears_only_what_was_half_written() {
    let root = tempfile::tempdir().unwrap();
    let (catalog, key) = with_one_index(root.path()).await;
    let (partial, foreign) = (catalog.dir.join("partial-x"), catalog.dir.join("notes"));
    std::fs::write(&partial, "half").unwrap();
    std::fs::write(&foreign, "mine").unwrap();
    let reopened = Catalog::open(root.path()).await.unwrap();
    assert_eq!(reopened.summary(key).await.unwrap().files, 3);
    assert!(!partial.exists() && foreign.exists());
}

#[tokio::test]
async fn a_damaged_swapped_or_deleted_index_counts_as_lost_and_can_be_put_back() {
    let damages: [fn(&Path); 3] = [
        |path| std::fs::write(path, "junk").unwrap(),
        |path| std::fs::write(path, index(4).as_bytes()).unwrap(),
        |path| std::fs::remove_dir_all(path.parent().unwrap()).unwrap(),
    ];
    for damage in damages {
        let root = tempfile::tempdir().unwrap();
        let (catalog, key) = with_one_index(root.path()).await;
        damage(&catalog.path(key));
        assert!(catalog.read(key).await.is_none());
        assert_eq!(catalog.usage(), (0, 0));
        catalog.put(key, &index(3)).await.unwrap();
        assert!(catalog.read(key).await.is_some());
    }
}

#[tokio::test]
async fn another_namespace_does_not_find_an_index_by_its_id() {
    let root = tempfile::tempdir().unwrap();
    let (catalog, key) = with_one_index(root.path()).await;
    let mut other = dataset();
    other.metadata.namespace = Some("other".into());
    assert_eq!(catalog.summary(Shelf::of(&other).key(key.id)).await, None);
}

#[tokio::test]
async fn an_index_leaves_the_disk_only_once_nothing_names_it() {
    let root = tempfile::tempdir().unwrap();
    let (catalog, key) = with_one_index(root.path()).await;
    let (now, day) = (Instant::now(), Duration::from_secs(86_400));
    catalog.touch(key, now + day);
    catalog.collect(now + day).await;
    assert!(catalog.path(key).exists());
    catalog.collect(now + day * 2).await;
    assert!(!catalog.path(key).exists());
}

#[tokio::test]
async fn an_index_in_use_outlasts_its_file_and_counts_as_memory() {
    let root = tempfile::tempdir().unwrap();
    let (mut catalog, key) = with_one_index(root.path()).await;
    let bytes = index(3).as_bytes().clone();
    catalog.memory = Pool::within(larder_core::ByteSize::new(2 * bytes.len() as u64));
    let loaded = catalog.load(key).await.unwrap();
    // Reading a mapping of it would now raise SIGBUS, as a bad sector does.
    std::fs::write(catalog.path(key), "").unwrap();
    assert_eq!(*loaded.as_bytes(), bytes);
    assert!(!catalog.has_room_for(key));
    drop(loaded);
    assert!(catalog.has_room_for(key));
}
