//! Sizes as users type and read them.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(u64);

const PREFIXES: [char; 6] = ['K', 'M', 'G', 'T', 'P', 'E'];

impl ByteSize {
    pub const fn new(bytes: u64) -> Self {
        Self(bytes)
    }

    pub const fn bytes(self) -> u64 {
        self.0
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a size. Write a number and a unit, like 512Mi, 2Gi or 10GB.")]
pub struct ParseSizeError(String);

fn unit(text: &str) -> Option<u128> {
    // To Kubernetes this is a thousandth of a byte, and to most people a million.
    if text == "m" {
        return None;
    }
    let text = text.to_ascii_uppercase();
    let mut letters = text.strip_suffix('B').unwrap_or(&text).chars();
    let Some(prefix) = letters.next() else {
        return Some(1);
    };
    let power = PREFIXES.iter().position(|&known| known == prefix)? as u32 + 1;
    match letters.as_str() {
        "" => Some(1000u128.pow(power)),
        "I" => Some(1024u128.pow(power)),
        _ => None,
    }
}

fn parse(text: &str) -> Option<u64> {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let bytes = digits.checked_mul(unit(suffix.trim_start())?)? / scale;
    bytes.try_into().ok()
}

impl FromStr for ByteSize {
    type Err = ParseSizeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim())
            .map(Self)
            .ok_or_else(|| ParseSizeError(text.to_owned()))
    }
}

/// Rounded to a tenth of the unit.
impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.checked_ilog(1024).unwrap_or(0);
        if power == 0 {
            return write!(f, "{}B", self.0);
        }
        let number = format!("{:.1}", self.0 as f64 / 1024u64.pow(power) as f64);
        let prefix = PREFIXES[power as usize - 1];
        write!(f, "{}{prefix}i", number.trim_end_matches(".0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_as_people_write_them() {
        for (text, bytes) in [
            ("0", 0),
            ("4096", 4096),
            ("12B", 12),
            ("512Mi", 512 << 20),
            ("1.5GiB", 3 << 29),
            ("10GB", 10_000_000_000),
            (" 10 gb ", 10_000_000_000),
            ("2k", 2000),
            ("1Ti", 1 << 40),
        ] {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text}");
        }
    }

    #[test]
    fn a_wrong_or_ambiguous_size_is_refused() {
        for text in [
            "", "Gi", "-1Gi", "1,5Gi", "1.2.3", "512m", "10Gigs", "16Ei", "1é", ".",
        ] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_print_in_binary_units() {
        for (bytes, text) in [
            (0, "0B"),
            (1023, "1023B"),
            (3 << 29, "1.5Gi"),
            (10 << 20, "10Mi"),
            (u64::MAX, "16Ei"),
        ] {
            assert_eq!(ByteSize(bytes).to_string(), text);
        }
    }
}
