use larder_core::PathFilter;
use larder_core::index::{IndexBuilder, Listed};

use super::*;

const MIB: u64 = 1 << 20;

#[test]
fn the_large_the_suspect_and_the_young_give_way_first() {
    const NO: Option<Reason> = None;
    const DEFERRED: Option<Reason> = Some(Reason::ListingDeferred);
    // Oldest first, each with its mebibytes and its kind. The pool has 3,072.
    for (listings, expected) in [
        ([(1000, ""), (1000, ""), (1000, "")], [NO, NO, NO]),
        ([(1000, ""), (2050, ""), (40, "")], [NO, DEFERRED, NO]),
        ([(2050, ""), (1000, ""), (40, "")], [NO, DEFERRED, NO]),
        ([(1000, "suspect"), (2500, ""), (1, "")], [DEFERRED, NO, NO]),
        ([(2050, ""), (1000, "fixed"), (40, "")], [DEFERRED, NO, NO]),
        (
            [(1, ""), (3050, ""), (1, "")],
            [NO, Some(Reason::TooLarge), NO],
        ),
    ] {
        let pool = Pool {
            bytes: 3072 * MIB,
            books: Arc::default(),
        };
        let accounts = listings.map(|(size, kind)| {
            let account = pool.open(kind == "suspect");
            assert_eq!(
                account.take(size * MIB).is_ok(),
                account.refusal().is_none()
            );
            if kind == "fixed" {
                account.finishing();
            }
            account
        });
        let reasons = accounts.map(|it| it.refusal().map(|it| it.reason));
        assert_eq!(reasons, expected, "{listings:?}");
        assert!(pool.books.lock().rows.is_empty());
    }
}

#[test]
fn the_limit_of_release_0_2_still_lists_what_fitted_in_it() {
    let pool = Pool::within(ByteSize::new(2048 * MIB));
    assert!(pool.open(false).take(1880 * MIB).is_ok());
}

#[test]
fn indexes_push_listings_out_and_lists_of_blocks_leave_them_half() {
    let pool = Pool::default();
    let (_kept, listing) = (pool.keep(1900 * MIB).unwrap(), pool.open(false));
    assert!(pool.keep(100 * MIB).is_none() && listing.take(1900 * MIB).is_ok());
    let index = pool.seize(1000 * MIB);
    assert_eq!(listing.refusal().unwrap().reason, Reason::ListingDeferred);
    assert!(!pool.could_hold(1000 * MIB) && pool.seize(4096 * MIB).is_none());
    drop(index);
    assert!(pool.could_hold(1000 * MIB));
}

#[test]
fn ten_million_files_with_keys_of_60_bytes_fit_the_default_chart() {
    let values = include_str!("../../../../charts/larder/values.yaml");
    let limit = values.split_once("limits:\n      memory: ").unwrap().1;
    assert_eq!(limit.lines().next().unwrap().parse(), Ok(DEFAULT_LIMIT));
    // The worst kind: names that share nothing, with multipart ETags.
    let mut builder = IndexBuilder::new(PathFilter::default());
    for number in 0..1000u32 {
        let hex = blake3::hash(&number.to_le_bytes()).to_hex();
        let listed = Listed {
            path: hex[..60].as_bytes(),
            size: 1 << 25,
            mtime: 1_800_000_000,
            version: &format!("{}-12", &hex[32..]),
        };
        builder.add(listed).unwrap();
    }
    let pages = 64 * 2 * MIB;
    let all = builder.peak_memory() * 10_000 + pages;
    assert!(Pool::default().hold(all).is_some(), "{all}");
}
