use std::collections::HashSet;

use bytes::Bytes;
use proptest::prelude::*;

use super::*;
use crate::chunk::{BLOCK, CHUNK};
use crate::index::{Index, IndexBuilder, Listed};
use crate::{ObjectId, PathFilter, SnapshotId};

fn layout(files: impl IntoIterator<Item = (String, u64, &'static str)>) -> Layout {
    let mut builder = IndexBuilder::new(PathFilter::default());
    for (path, size, version) in files {
        let path = path.as_bytes();
        builder
            .add(Listed {
                path,
                size,
                mtime: 0,
                version,
            })
            .unwrap();
    }
    Layout::new(Index::open(builder.finish().into()).unwrap())
}

fn images() -> impl Iterator<Item = (String, u64, &'static str)> {
    (0..10_000).map(|n| (format!("{}/{n}.jpg", n / 100), 100_000, "v1"))
}

fn all_blocks(layout: &Layout) -> Vec<Block> {
    layout.blocks(&Selection::all(layout.index())).collect()
}

fn names(layout: &Layout) -> HashSet<BlockName> {
    all_blocks(layout).iter().map(Block::name).collect()
}

#[test]
fn small_files_make_few_blocks_and_a_refresh_changes_only_those_nearby() {
    let before = names(&layout(images()));
    assert!((200..300).contains(&before.len()), "{}", before.len());

    let added = images().chain([("0/new.jpg".into(), 400_000, "v1")]);
    assert!(names(&layout(added)).difference(&before).count() <= 3);

    let rewrite = |(path, size, old): (String, _, _)| {
        let version = if path == "50/5000.jpg" { "v2" } else { old };
        (path, size, version)
    };
    let after = names(&layout(images().map(rewrite)));
    let new: Vec<_> = after.difference(&before).collect();
    assert_eq!(new.len(), 1);
    assert!(before.iter().any(|old| old.anchor == new[0].anchor));
}

/// Stores that are already filled depend on these values.
#[test]
fn format_one_never_changes() {
    let blocks = all_blocks(&layout(images().chain([("big".into(), BLOCK + 1, "v1")])));
    let shelf = ShelfId::new("team", "images", b"s3://bucket");
    let describe = |block: &Block| {
        let key = shelf.key(Item::Block(block.name()));
        format!("{key} {} {}", block.slot().number(), block.stored_len())
    };
    let folder = "larder-v1/43916021375c5850deeee2adec3401a8/blocks";
    let part = "7c660a1adea13c66/f9f0ee6be7cf40907909fa58bf8f422a 9194 49";
    let pack = "1ebc73766a609dfc/fc2db8676f44ec1e9dcfdc1a02b67cd2 14149 7603656";
    assert_eq!(blocks.len(), 256);
    assert_eq!(describe(&blocks[1]), format!("{folder}/{part}"));
    assert_eq!(describe(&blocks[9]), format!("{folder}/{pack}"));
    let mut bytes = format::HEADER.to_vec();
    let object = ObjectId::from_bytes(*b"0123456789abcdef");
    format::put_member(&mut bytes, object, CHUNK, &[Bytes::from("hi")]);
    let head = b"\x01LARDBLK0123456789abcdef\0\0\x01\0\0\0\0\0\x02\0\0\0\0\0\0\0";
    let sum = chunk::checksum(object, 1, b"hi");
    assert_eq!(bytes, [&head[..], &sum, b"hi"].concat());
}

#[test]
fn only_keys_that_larder_writes_are_its_own() {
    let shelf = ShelfId::new("team", "images", b"");
    let name = BlockName {
        anchor: 0xa,
        content: 0xb,
    };
    for item in [
        Item::Used,
        Item::Index(SnapshotId::of(b"")),
        Item::Block(name),
    ] {
        let key = shelf.key(item).to_string();
        assert_eq!(Key::parse(&key), Some(shelf.key(item)));
        let (folder, last) = key.rsplit_once('/').unwrap();
        let shouted = format!("{folder}/{}", last.to_uppercase());
        for foreign in [
            format!("{key}.bak"),
            format!("{key}/"),
            format!("x/{key}"),
            shouted,
        ] {
            assert_eq!(Key::parse(&foreign), None, "{foreign}");
        }
    }
}

#[test]
fn a_damaged_or_cut_pack_gives_only_its_sound_members() {
    let chunks = [Bytes::from(vec![7; CHUNK as usize]), Bytes::from("tail")];
    let mut pack = format::HEADER.to_vec();
    for number in 1..=3 {
        format::put_member(&mut pack, ObjectId::from_bytes([number; 16]), 0, &chunks);
    }
    let sound = |pack: &[u8]| -> Vec<u8> {
        let members = format::members(Bytes::copy_from_slice(pack));
        let members = members.inspect(|(_, found)| assert_eq!(found, &chunks));
        members.map(|(object, _)| object.to_bytes()[0]).collect()
    };
    assert_eq!(sound(&pack), [1, 2, 3]);
    assert_eq!(sound(&pack[..pack.len() - 1]), [1, 2]);
    pack[100] ^= 1;
    assert_eq!(sound(&pack), [2, 3]);
    pack[32..40].fill(0xff);
    assert_eq!(sound(&pack), []);
}

#[test]
fn shares_are_even_and_a_new_node_takes_only_its_own() {
    let (three, four) = (spread(&["a", "b", "c"]), spread(&["d", "a", "b", "c"]));
    for share in &four {
        assert!((3900..4300).contains(&share.iter().count()), "{share:?}");
        assert_eq!(&Slots::from_bytes(&share.to_bytes()), share);
    }
    assert_eq!(four.iter().flat_map(Slots::iter).count(), SLOTS);
    for (before, after) in three.iter().zip(&four[1..]) {
        assert!(after.iter().all(|slot| before.contains(slot)));
    }
}

proptest! {
    #[test]
    fn every_selected_byte_is_in_one_block_that_a_reader_finds_too(
        sizes in prop::collection::vec(prop_oneof![0..3u64, 1..=SMALL, SMALL..3 * BLOCK], 1..80),
        cuts in prop::collection::vec((0..90u32, 0..20u32), 0..4),
    ) {
        let files = sizes.iter().enumerate();
        let layout = layout(files.map(|(n, &size)| (format!("{}/{n}", n % 3), size, "")));
        let ranges = cuts.iter().map(|&(at, len)| EntryId(at)..EntryId(at + len));
        let selection = Selection::from_ranges(ranges);
        let mut bytes = 0;
        for block in layout.blocks(&selection) {
            prop_assert!(block.bytes_in(&selection) > 0);
            bytes += block.bytes_in(&selection);
            for member in &block.members {
                let start = layout.start_of(member.entry, member.size, member.span.end - 1);
                prop_assert_eq!(start, Some(block.start()));
            }
            prop_assert_eq!(layout.slot(block.start()), Some(block.slot()));
            prop_assert_eq!(layout.block(block.start()), Some(block));
        }
        let files = layout.index().files(layout.index().all());
        let selected = files.filter(|file| selection.contains(file.entry));
        prop_assert_eq!(bytes, selected.map(|file| file.file.size).sum::<u64>());
    }
}
