//! A selection of a snapshot, as it travels.

use larder_core::Selection;
use larder_core::index::EntryId;

use crate::operator::EntryRange;

pub fn to_ranges(selection: &Selection) -> Vec<EntryRange> {
    let ranges = selection.ranges().iter();
    let wire = ranges.map(|range| EntryRange {
        start: range.start.0,
        end: range.end.0,
    });
    wire.collect()
}

pub fn from_ranges(ranges: &[EntryRange]) -> Selection {
    Selection::from_ranges(ranges.iter().map(|it| EntryId(it.start)..EntryId(it.end)))
}
