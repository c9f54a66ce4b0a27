//! `larder flush`: waits until what was written to a live folder is in its bucket.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, String> {
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let read = |(suffix, unit): (&str, f64)| {
        let number: f64 = text.strip_suffix(suffix)?.parse().ok()?;
        Duration::try_from_secs_f64(number * unit).ok()
    };
    let time = units.into_iter().find_map(read);
    time.ok_or_else(|| "write a time such as 90s, 5m or 1h".into())
}
