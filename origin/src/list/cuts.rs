//! Guesses where the keys ahead lie, from those just listed.
//!
//! Keys are read as numbers, with an alphabet for each place that is learned from the page. So
//! `img_0999` is followed by `img_1000`, and `0fff` by `1000`. A page then has a length, and the
//! cuts go at even strides from its end.

use super::Entry;

/// How many keys of a page teach the alphabets.
const SAMPLES: usize = 64;
/// Places kept after the first in which the page's keys differ.
const PRECISION: usize = 8;

pub(super) struct Progress<'a> {
    pub prefix: &'a [u8],
    /// The first key of the run that this page ends.
    pub origin: &'a [u8],
    /// Sorted.
    pub page: &'a [Entry],
    pub until: Option<&'a [u8]>,
}

/// At most `count` keys in UTF-8 with the prefix, ascending, after the page and before `until`.
pub(super) fn choose(progress: &Progress<'_>, count: usize) -> Vec<Vec<u8>> {
    let (Some(first), Some(last), 1..) = (progress.page.first(), progress.page.last(), count)
    else {
        return Vec::new();
    };
    let chars = |key: &[u8]| -> Vec<char> {
        let name = key.strip_prefix(progress.prefix).unwrap_or_default();
        String::from_utf8_lossy(name).chars().collect()
    };
    let (from, to, origin) = (chars(&first.key), chars(&last.key), chars(progress.origin));
    let until = progress.until.map(chars);
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let samples = progress
        .page
        .iter()
        .step_by(progress.page.len().div_ceil(SAMPLES));
    let known = [to.clone(), origin.clone()]
        .into_iter()
        .chain(until.clone());
    let scale = Scale::learn(
        samples.map(|entry| chars(&entry.key)).chain(known),
        shared + PRECISION,
    );

    let end = scale.number(&to);
    let page = scale.minus(&end, &scale.number(&from));
    let run = scale.minus(&end, &scale.number(&origin));
    // A piece ends with a page that is partly another's, so a short one is mostly waste.
    let shortest = scale.plus(&page, &page).unwrap_or(page);
    let limit = until.map_or_else(|| scale.greatest(), |until| scale.number(&until));
    let even = scale.divide(&scale.minus(&limit, &end), count + 1);
    let stride = run.min(even).max(shortest);

    let mut cuts: Vec<Vec<u8>> = Vec::new();
    let steps = std::iter::successors(Some(end), |at| scale.plus(at, &stride));
    for at in steps.skip(1).take(count) {
        let cut = [progress.prefix, scale.text(&at).as_bytes()].concat();
        let is_inside = progress.until.is_none_or(|until| *cut < *until);
        if is_inside && cut > *cuts.last().unwrap_or(&last.key) {
            cuts.push(cut);
        }
    }
    cuts
}

/// One digit for each place, the most significant first.
type Number = Vec<usize>;

/// The sorted alphabet of each place. None is empty.
struct Scale(Vec<Vec<char>>);

impl Scale {
    fn learn(keys: impl Iterator<Item = Vec<char>>, places: usize) -> Self {
        let mut seen: Vec<Vec<char>> = Vec::new();
        for key in keys {
            seen.resize(seen.len().max(key.len().min(places)), Vec::new());
            for (alphabet, c) in seen.iter_mut().zip(key) {
                if !alphabet.contains(&c) {
                    alphabet.push(c);
                }
            }
        }
        Self(seen.into_iter().map(complete).collect())
    }

    fn number(&self, key: &[char]) -> Number {
        let digit = |(place, alphabet): (usize, &Vec<char>)| {
            let below = key
                .get(place)
                .map_or(0, |c| alphabet.partition_point(|other| other < c));
            below.min(alphabet.len() - 1)
        };
        self.0.iter().enumerate().map(digit).collect()
    }

    fn greatest(&self) -> Number {
        self.0.iter().map(|alphabet| alphabet.len() - 1).collect()
    }

    /// Stops before a character that a store may refuse in a query, and leaves no path for it to
    /// tidy up.
    fn text(&self, number: &Number) -> String {
        let mut text = String::new();
        for (alphabet, &digit) in self.0.iter().zip(number) {
            let (c, begins_name) = (alphabet[digit], text.is_empty() || text.ends_with('/'));
            if c.is_control() || (begins_name && matches!(c, '/' | '.')) {
                break;
            }
            text.push(c);
        }
        text
    }

    /// `None` past the greatest number.
    fn plus(&self, a: &Number, b: &Number) -> Option<Number> {
        let (mut sum, mut carry) = (a.clone(), 0);
        for (place, alphabet) in self.0.iter().enumerate().rev() {
            let digit = a[place] + b[place] + carry;
            (sum[place], carry) = (digit % alphabet.len(), digit / alphabet.len());
        }
        (carry == 0).then_some(sum)
    }

    /// Zero if `b` is the greater.
    fn minus(&self, a: &Number, b: &Number) -> Number {
        let (mut rest, mut borrow) = (vec![0; a.len()], 0);
        if a > b {
            for (place, alphabet) in self.0.iter().enumerate().rev() {
                let digit = a[place] + alphabet.len() - b[place] - borrow;
                (rest[place], borrow) = (digit % alphabet.len(), 1 - digit / alphabet.len());
            }
        }
        rest
    }

    fn divide(&self, a: &Number, divisor: usize) -> Number {
        let mut rest = 0;
        let digit = |(alphabet, digit): (&Vec<char>, &usize)| {
            let value = rest * alphabet.len() + digit;
            rest = value % divisor;
            value / divisor
        };
        self.0.iter().zip(a).map(digit).collect()
    }
}

/// A place that has shown one digit will show the others, and so for hex digits and letters.
fn complete(mut alphabet: Vec<char>) -> Vec<char> {
    let mut more = Vec::new();
    for (shown, class) in [
        ('0'..='9', '0'..='9'),
        ('a'..='f', 'a'..='f'),
        ('g'..='z', 'a'..='z'),
        ('A'..='F', 'A'..='F'),
        ('G'..='Z', 'A'..='Z'),
    ] {
        if alphabet.iter().any(|c| shown.contains(c)) {
            more.extend(class);
        }
    }
    // Other scripts have no small class, so allow for the characters that come next.
    if let Some(&last) = alphabet
        .iter()
        .max()
        .filter(|c| c.is_alphabetic() && !c.is_ascii())
    {
        more.extend((last..=char::MAX).take(32));
    }
    alphabet.extend(more);
    alphabet.sort_unstable();
    alphabet.dedup();
    alphabet
}
