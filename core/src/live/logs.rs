//! Tells a log from a file that is of use only when it is whole. Nothing but its look says which.

use std::time::Duration;

use super::paths;

/// How many of a file's first bytes [`is_log`] looks at.
pub const SAMPLE: usize = 4096;
/// Text beyond this is data, unless its name or `O_APPEND` says otherwise.
const LARGEST_TEXT: u64 = 64 << 20;
/// Each upload sends the whole log, so a large one is sent less often.
const BYTES_PER_SECOND: u64 = 2 << 20;

/// For a file that has only ever been added to. `head` is its first bytes.
pub fn is_log(path: &str, size: u64, head: &[u8], is_opened_to_append: bool) -> bool {
    let name = paths::split(path).1;
    let ends = |suffixes: &[&str]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    // The sample may end within a character.
    let is_text = !head.contains(&0)
        && str::from_utf8(head).map_or_else(|it| it.error_len().is_none(), |_| true);
    size > 0
        && !paths::is_marker(path)
        && (is_opened_to_append
            || name.contains("tfevents")
            || ends(&[".log", ".wandb"])
            || (is_text
                && size <= LARGEST_TEXT
                && head.contains(&b'\n')
                && !ends(&[".json", ".yaml", ".tmp"])))
}

pub fn interval(size: u64, shortest: Duration) -> Duration {
    shortest.max(Duration::from_secs(size / BYTES_PER_SECOND))
}
