//! Feeds a listing to the index, and explains one that gave no file.

use larder_core::PathFilter;
use larder_core::index::{IndexBuilder, Listed};

use crate::error::quoted;
use crate::meter::Charge;
use crate::{Error, ErrorKind, SourceUrl};

pub(crate) struct Collector {
    builder: IndexBuilder,
    filter: PathFilter,
    /// Keys that are not folder markers, and the least of them.
    objects: u64,
    example: Option<Vec<u8>>,
    any_kept: bool,
    charge: Charge,
}

impl Collector {
    pub fn new(filter: PathFilter, charge: Charge) -> Self {
        Self {
            builder: IndexBuilder::new(filter.clone()),
            filter,
            objects: 0,
            example: None,
            any_kept: false,
            charge,
        }
    }

    pub fn add(&mut self, object: Listed<'_>) -> Result<(), Error> {
        if !object.path.is_empty() && !object.path.ends_with(b"/") {
            self.objects += 1;
            self.any_kept = self.any_kept || self.filter.keeps(object.path);
            if self
                .example
                .as_deref()
                .is_none_or(|least| object.path < least)
            {
                self.example = Some(object.path.to_vec());
            }
        }
        let added = self.builder.add(object);
        added.map_err(|error| Error::new(ErrorKind::TooLarge, error.to_string()))?;
        self.charge.raise_to(self.builder.peak_memory())
    }

    pub fn saw_no_object(&self) -> bool {
        self.objects == 0
    }

    /// Sorts and encodes off the async threads, since that takes seconds for millions of keys.
    pub async fn finish(self, url: SourceUrl) -> Result<Vec<u8>, Error> {
        self.charge.finishing();
        let finishing = tokio::task::spawn_blocking(move || self.encode(&url));
        finishing.await.map_err(Error::interrupted)?
    }

    fn encode(self, url: &SourceUrl) -> Result<Vec<u8>, Error> {
        let empty = |message: String| Err(Error::new(ErrorKind::Empty, message));
        let Some(example) = self.example.as_deref().map(quoted) else {
            return empty(format!(
                "{url} is empty: it holds no files. Check the URL's prefix (case matters), or put \
                 the data there first."
            ));
        };
        let objects = self.objects;
        if !self.any_kept {
            return empty(format!(
                "include and exclude match none of the {objects} files in {url}. Write patterns \
                 relative to that URL, to match paths such as {example}."
            ));
        }
        let (bytes, files) = self.builder.finish_and_count();
        if files == 0 {
            return empty(format!(
                "no key in {url}, such as {example}, can be a path. Rename them, or put the part \
                 with \"//\", \".\" or \"..\" into the URL's prefix."
            ));
        }
        Ok(bytes)
    }
}
