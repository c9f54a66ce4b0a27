//! Include and exclude patterns, read the way `.gitignore` reads them.

use globset::{Candidate, GlobBuilder, GlobSet, GlobSetBuilder};

/// Keeps a path if it matches an include (or there is none) and no exclude.
///
/// `*` stays within one name and `**` crosses folders. A pattern with no inner slash matches a name
/// at any depth, and one that matches a folder matches all that is in it.
#[derive(Clone, Debug, Default)]
pub struct PathFilter {
    include: GlobSet,
    exclude: GlobSet,
    /// What each include starts with, up to its first wildcard.
    include_stems: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "the pattern {pattern:?} is not valid: {cause}. Write a glob like \"train/**\" or \"*.jpg\"."
)]
pub struct FilterError {
    pattern: String,
    cause: String,
}

impl PathFilter {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self, FilterError> {
        let globs = include.iter().flat_map(|pattern| expand(pattern)).flatten();
        Ok(Self {
            include: compile(include)?,
            exclude: compile(exclude)?,
            include_stems: globs.map(|glob| stem(&glob).to_owned()).collect(),
        })
    }

    pub fn keeps_everything(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    /// False only if nothing in that folder can be kept. `folder` has no last slash.
    pub fn may_keep_below(&self, folder: &[u8]) -> bool {
        let inside = [folder, b"/"].concat();
        let overlaps = |stem: &[u8]| stem.starts_with(&inside) || inside.starts_with(stem);
        let mut stems = self.include_stems.iter().map(String::as_bytes);
        // An exclude that matches a name made of NUL matches by wildcard, and so every name.
        let any_name = [&inside[..], b"\0\0"].concat();
        (self.include.is_empty() || stems.any(overlaps))
            && !self
                .exclude
                .is_match_candidate(&Candidate::from_bytes(&any_name))
    }

    pub fn keeps(&self, path: &[u8]) -> bool {
        if self.keeps_everything() {
            return true;
        }
        let path = Candidate::from_bytes(path);
        (self.include.is_empty() || self.include.is_match_candidate(&path))
            && !self.exclude.is_match_candidate(&path)
    }
}

fn compile(patterns: &[String]) -> Result<GlobSet, FilterError> {
    let invalid = |pattern: &str, cause: &dyn ToString| FilterError {
        pattern: pattern.to_owned(),
        cause: cause.to_string(),
    };
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        for glob in expand(pattern).map_err(|cause| invalid(pattern, &cause))? {
            let glob = GlobBuilder::new(&glob).literal_separator(true).build();
            set.add(glob.map_err(|error| invalid(pattern, error.kind()))?);
        }
    }
    set.build()
        .map_err(|error| invalid(&patterns.join(", "), error.kind()))
}

fn stem(glob: &str) -> &str {
    glob.split(['*', '?', '[', '{', '\\'])
        .next()
        .unwrap_or(glob)
}

/// The globs for what a pattern names, and for all that is below it.
fn expand(pattern: &str) -> Result<Vec<String>, &'static str> {
    if pattern.starts_with('!') {
        return Err("a leading ! does not negate, so move it to exclude or include");
    }
    let name = pattern.trim_end_matches('/');
    let folders_only = name.len() < pattern.len();
    let relative = name.strip_prefix("./").unwrap_or(name);
    let relative = relative.trim_start_matches('/');
    if relative.is_empty() {
        return Err("it names nothing");
    }
    let glob = if name.contains('/') {
        relative.to_owned()
    } else {
        format!("**/{relative}")
    };
    let below = format!("{glob}/**");
    Ok(if folders_only {
        vec![below]
    } else {
        vec![below, glob]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(include: &[&str], exclude: &[&str]) -> Result<PathFilter, FilterError> {
        let owned = |list: &[&str]| list.iter().map(|&s| s.to_owned()).collect::<Vec<_>>();
        PathFilter::new(&owned(include), &owned(exclude))
    }

    #[test]
    fn patterns_read_like_gitignore() {
        for (pattern, path, kept) in [
            ("train/**", "train/a/b.jpg", true),
            ("train/**", "val/train/b.jpg", false),
            ("*.jpg", "train/a/b.jpg", true),
            ("*.jpg", "b.jpg.txt", false),
            ("*.jpg", "line\nbreak/b.jpg", true),
            ("/*.jpg", "train/b.jpg", false),
            ("./train", "train/b.jpg", true),
            ("./train", "val/train/b.jpg", false),
            ("train", "val/train/b.jpg", true),
            ("train/", "train", false),
            ("train/", "train/x", true),
            ("train/*.{jpg,png}", "train/b.png", true),
            ("train/*.jpg", "train/a/b.jpg", false),
        ] {
            let keeps = filter(&[pattern], &[]).unwrap().keeps(path.as_bytes());
            assert_eq!(keeps, kept, "{pattern} on {path}");
        }
    }

    #[test]
    fn exclude_wins_over_include() {
        let filter = filter(&["train/**"], &["*.tmp"]).unwrap();
        assert!(filter.keeps(b"train/a"));
        assert!(!filter.keeps(b"train/a.tmp"));
    }

    #[test]
    fn a_folder_is_ruled_out_only_if_nothing_in_it_can_be_kept() {
        for (include, exclude, may_keep) in [
            ("*.jpg", "*.tmp", true),
            ("a/b/c/*.jpg", "a/b/x", true),
            ("/a", "a/bb", true),
            ("a/*/c", "*.tmp", true),
            ("a/bb/**", "*.tmp", false),
            ("*.jpg", "b", false),
            ("*.jpg", "a/", false),
            ("*.jpg", "a/b/**", false),
        ] {
            let filter = filter(&[include], &[exclude]).unwrap();
            assert_eq!(
                filter.may_keep_below(b"a/b"),
                may_keep,
                "{include} {exclude}"
            );
        }
    }

    #[test]
    fn a_broken_pattern_is_named() {
        for pattern in ["train/[", "", "/", "!*.tmp"] {
            let message = filter(&[], &[pattern]).unwrap_err().to_string();
            assert!(message.contains(&format!("{pattern:?}")), "{message}");
        }
    }
}
