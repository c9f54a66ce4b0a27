use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::PathFilter;

fn encode<'a>(objects: impl IntoIterator<Item = (&'a str, u64)>) -> Vec<u8> {
    let mut builder = IndexBuilder::new(PathFilter::default());
    for (path, size) in objects {
        let object = Listed {
            path: path.as_bytes(),
            size,
            mtime: 1_700_000_000,
            version: &format!("{size:032x}-7"),
        };
        builder.add(object).unwrap();
    }
    builder.finish()
}

fn build<'a>(objects: impl IntoIterator<Item = (&'a str, u64)>) -> Index {
    Index::open(encode(objects).into()).unwrap()
}

fn find(index: &Index, path: &str) -> Option<Entry> {
    path.split('/')
        .try_fold(index.entry(EntryId::ROOT)?, |entry, name| {
            index.lookup(&index.folder(entry.id)?, name.as_bytes())
        })
}

/// Every path in index order, with a slash after each folder.
fn paths(index: &Index) -> Vec<String> {
    let show = |entry: Entry| {
        let path = String::from_utf8(index.path(&entry).unwrap()).unwrap();
        match entry.kind {
            Kind::File(_) => path,
            Kind::Folder(_) => path + "/",
        }
    };
    index.entries(index.all()).skip(1).map(show).collect()
}

#[test]
fn one_odd_key_never_hides_the_others() {
    let long = "n".repeat(256);
    let odd = [
        "/abs", "a//b", "./x", "a/../b", "nul\0", &long, "out", "full/",
    ];
    let plain = ["a b", "a+b", "a%20b", "a\x03b", "é", "out.txt", "out/x"];
    let sized = odd.into_iter().chain(plain).map(|key| (key, 1));
    let empty = [("", 0), ("d/", 0), ("zero", 0), ("az", 0), ("az/y", 0)];
    let index = build(sized.chain(empty));
    assert_eq!(
        paths(&index),
        [
            "a\x03b", "a b", "a%20b", "a+b", "az/", "d/", "full/", "out/", "out.txt", "zero", "é",
            "az/y", "out/x"
        ]
    );
    let summary = index.summary();
    assert_eq!((summary.files, summary.bytes), (9, 7));
    assert_eq!(summary.skipped.count, 8);
    let named = summary.skipped.examples.iter().map(|skipped| &skipped.key);
    let expected: BTreeSet<_> = odd.map(|key| key.as_bytes().to_vec()).into();
    assert_eq!(named.cloned().collect::<BTreeSet<_>>(), expected);
}

#[test]
fn versions_come_back_exactly() {
    for version in [
        "", "abc", "00ff", "ABCD", "0x8DC1", "d41d-12", "12é", "\"q\"",
    ] {
        let mut builder = IndexBuilder::new(PathFilter::default());
        let object = Listed {
            path: b"f",
            size: 1,
            mtime: -5,
            version,
        };
        builder.add(object).unwrap();
        let index = Index::open(builder.finish().into()).unwrap();
        let expected = File {
            size: 1,
            mtime: -5,
            version: version.to_owned(),
            place: 0,
        };
        assert_eq!(find(&index, "f").unwrap().kind, Kind::File(expected));
    }
}

#[test]
fn a_file_with_a_long_key_costs_under_forty_bytes() {
    let keys: Vec<_> = (0..20_000)
        .map(|n| {
            format!(
                "imagenet/ILSVRC2012/train/n{:08}/n01440764_{n:08}.JPEG",
                n / 1000
            )
        })
        .collect();
    let bytes = encode(keys.iter().map(|key| (key.as_str(), 110_000)));
    assert!(bytes.len() < 40 * keys.len(), "{}", bytes.len());
}

#[test]
fn the_enclosing_range_is_the_smallest_tree() {
    let index = build([("README", 1), ("t/a/1", 1), ("t/b/2", 1), ("v/3", 1)]);
    let id = |path| find(&index, path).unwrap().id;
    let tree = |id| index.folder(id).unwrap().descendants;
    assert_eq!(
        index.enclosing(id("t/a/1"), id("t/b/2")),
        Some(tree(id("t")))
    );
    assert_eq!(
        index.enclosing(id("t/b/2"), id("v/3")),
        Some(tree(EntryId::ROOT))
    );
    assert_eq!(
        index.enclosing(id("v/3"), id("v/3")),
        Some(id("v/3")..id("v/3").next())
    );
}

/// Pins and stored indexes depend on these bytes.
#[test]
fn format_one_never_changes() {
    let index = build([("a/b", 3), ("a/c", 300), ("d/", 0), ("x//y", 1)]);
    assert_eq!(index.id().to_string(), "b69b0081765b6b355f4a18c116b5deb6");
}

#[test]
fn a_later_format_is_told_apart_from_damage() {
    let mut bytes = encode([("a", 1)]);
    bytes[0] = 2;
    assert_eq!(
        Index::open(bytes.into()).unwrap_err(),
        IndexError::UnknownVersion(2)
    );
    assert_eq!(Index::open("junk".into()).unwrap_err(), IndexError::Damaged);
}

fn keys() -> impl Strategy<Value = BTreeMap<String, u64>> {
    prop::collection::btree_map("[ab.!/]{1,7}", 0..3u64, 0..200)
}

proptest! {
    #[test]
    fn the_index_matches_a_model_folder(objects in keys()) {
        let index = build(objects.iter().map(|(key, &size)| (key.as_str(), size)));
        let valid = objects.keys().filter(|key| {
            let path = key.strip_suffix('/').unwrap_or(key);
            path.split('/').all(|name| !matches!(name, "" | "." | ".."))
        });
        let mut model = BTreeSet::new();
        for key in valid {
            model.extend(key.match_indices('/').map(|(at, _)| key[..=at].to_owned()));
            model.insert(key.clone());
        }
        let all = model.clone();
        model.retain(|path| !all.contains(&format!("{path}/")));

        let listed = paths(&index);
        prop_assert_eq!(listed.len(), model.len());
        prop_assert_eq!(&listed.iter().cloned().collect::<BTreeSet<_>>(), &model);
        let mut place = 0;
        for (path, entry) in listed.iter().zip(index.entries(index.all()).skip(1)) {
            let found = find(&index, path.trim_end_matches('/'));
            prop_assert_eq!(found.as_ref(), Some(&entry));
            prop_assert_eq!(find(&index, &format!("{}c", path.trim_end_matches('/'))), None);
            if let Kind::File(file) = entry.kind {
                prop_assert_eq!((file.size, file.place), (objects[path], place));
                place += file.size;
            }
        }
    }

    #[test]
    fn the_order_of_a_listing_does_not_change_the_id(objects in keys(), seed: u64) {
        let mut objects: Vec<_> = objects.iter().map(|(key, &size)| (key.as_str(), size)).collect();
        let sorted = build(objects.clone()).id();
        fastrand::Rng::with_seed(seed).shuffle(&mut objects);
        prop_assert_eq!(build(objects).id(), sorted);
    }

    #[test]
    fn damage_changes_the_id_and_never_panics(
        objects in keys(),
        flips in prop::collection::btree_map(0..64usize, (any::<prop::sample::Index>(), 1..=255u8), 1..4),
    ) {
        let whole = encode(objects.iter().map(|(key, &size)| (key.as_str(), size)));
        let mut bytes = whole.clone();
        for (at, bits) in flips.values() {
            *at.get_mut(&mut bytes) ^= bits;
        }
        prop_assume!(bytes != whole);
        if let Ok(index) = Index::open(bytes.into()) {
            prop_assert_ne!(index.id(), crate::SnapshotId::of(&whole));
            for entry in index.entries(index.all()) {
                index.path(&entry);
                index.enclosing(entry.id, index.all().end);
                if let Kind::Folder(folder) = entry.kind {
                    index.lookup(&folder, b"ab");
                }
            }
        }
    }
}
