//! A file's metadata as its object's. `mode` and `mtime` are as s3fs and rclone write them.

use larder_core::live::{Meta, Span, Stamp};
use larder_origin::Labels;
use rustix::fs::FileType;

const BILLION: i64 = 1_000_000_000;
/// Its value is `1-OPENED-CLOSED`, of which the first is the version.
const ORDER: &str = "larder";

pub fn of(meta: &Meta, path: &str) -> Labels {
    let kind = match (&meta.link, path.ends_with('/')) {
        (Some(_), _) => FileType::Symlink,
        (_, true) => FileType::Directory,
        _ => FileType::RegularFile,
    };
    let sign = if meta.mtime < 0 { "-" } else { "" };
    let (seconds, nanoseconds) = ((meta.mtime / BILLION).abs(), (meta.mtime % BILLION).abs());
    let mut labels = Labels::from([
        ("mode".into(), (kind.as_raw_mode() | meta.mode).to_string()),
        ("mtime".into(), format!("{sign}{seconds}.{nanoseconds:09}")),
    ]);
    if let Some(Span { opened, closed }) = meta.span {
        labels.insert(ORDER.into(), format!("1-{}-{}", opened.0, closed.0));
    }
    labels
}

/// Also says whether the object is a symlink, whose target is its body. `mtime` is the object's.
pub fn parse(labels: &Labels, mtime: i64) -> (Meta, bool) {
    // rclone writes it in octal, behind a zero.
    let number =
        |text: &String| u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok();
    let mode = labels.get("mode").and_then(number);
    let time = labels.get("mtime").and_then(|text| parse_time(text));
    let span = labels.get(ORDER).and_then(|text| {
        let (opened, closed) = text.strip_prefix("1-")?.split_once('-')?;
        Some(Span {
            opened: Stamp(opened.parse().ok()?),
            closed: Stamp(closed.parse().ok()?),
        })
    });
    let meta = Meta::plain(
        mode.unwrap_or(0o666),
        time.unwrap_or(mtime.saturating_mul(BILLION)),
    );
    let is_link = mode.is_some_and(|mode| FileType::from_raw_mode(mode) == FileType::Symlink);
    (Meta { span, ..meta }, is_link)
}

fn parse_time(text: &str) -> Option<i64> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let nanoseconds: u32 = format!("{fraction:0<9}").get(..9)?.parse().ok()?;
    let sign = if seconds.starts_with('-') { -1 } else { 1 };
    let whole = seconds.parse::<i64>().ok()?.checked_mul(BILLION)?;
    whole.checked_add(sign * i64::from(nanoseconds))
}
