//! A part of a snapshot: some of its files and folders.

use std::ops::Range;

use crate::index::{EntryId, Index};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "the snapshot has no file or folder {0:?}. Write each path as it is in the mount, such as \
     train or train/0.tar, with no wildcard."
)]
pub struct PathError(pub String);

/// Runs of entries, in order, that neither touch nor overlap. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection(Vec<Range<EntryId>>);

impl Selection {
    pub fn all(index: &Index) -> Self {
        Self(vec![index.all()])
    }

    /// No paths means everything. A folder may be written `train`, `/train/` or `train/**`.
    pub fn of_paths(index: &Index, paths: &[String]) -> Result<Self, PathError> {
        if paths.is_empty() {
            return Ok(Self::all(index));
        }
        let tree = |path: &String| {
            let find = |path: &str| index.find(EntryId::ROOT, path.as_bytes());
            let folder = path
                .strip_suffix("**")
                .filter(|it| it.is_empty() || it.ends_with('/'));
            let entry = find(path).or_else(|| find(folder?));
            Ok(entry.ok_or_else(|| PathError(path.clone()))?.tree())
        };
        let trees: Result<Vec<_>, _> = paths.iter().map(tree).collect();
        trees.map(Self::from_ranges)
    }

    pub fn from_ranges(ranges: impl IntoIterator<Item = Range<EntryId>>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|it| !it.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }

    pub fn ranges(&self) -> &[Range<EntryId>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, entry: EntryId) -> bool {
        let at = self.0.partition_point(|range| range.end <= entry);
        self.0.get(at).is_some_and(|range| range.start <= entry)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::from_ranges(self.0.iter().chain(&other.0).cloned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PathFilter;
    use crate::index::{IndexBuilder, Listed};

    fn selected(paths: &[&str]) -> Result<Vec<String>, PathError> {
        let mut builder = IndexBuilder::new(PathFilter::default());
        for path in ["a", "test/x", "train/deep/z", "train/y", "train2/w"] {
            let listed = Listed {
                path: path.as_bytes(),
                size: 1,
                mtime: 0,
                version: "",
            };
            builder.add(listed).unwrap();
        }
        let index = Index::open(builder.finish().into()).unwrap();
        let paths: Vec<_> = paths.iter().map(ToString::to_string).collect();
        let selection = Selection::of_paths(&index, &paths)?;
        let files = index
            .files(index.all())
            .filter(|file| selection.contains(file.entry));
        let mut files: Vec<_> = files
            .map(|it| String::from_utf8(it.path).unwrap())
            .collect();
        files.sort();
        Ok(files)
    }

    #[test]
    fn a_folder_is_its_whole_tree_however_it_is_written() {
        for path in ["train", "/train/", "./train", "train/**"] {
            assert_eq!(selected(&[path]).unwrap(), ["train/deep/z", "train/y"]);
        }
        for everything in [&[][..], &["/"], &["**"], &["train", "."]] {
            assert_eq!(selected(everything).unwrap().len(), 5);
        }
        assert_eq!(
            selected(&["train/deep", "a", "a"]).unwrap(),
            ["a", "train/deep/z"]
        );
    }

    #[test]
    fn a_path_that_names_nothing_is_refused_by_name() {
        for path in ["tra", "train/*", "train/../a", "a/b", "train**"] {
            assert_eq!(selected(&["a", path]), Err(PathError(path.into())));
        }
    }
}
