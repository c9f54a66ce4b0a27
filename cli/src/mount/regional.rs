//! `larder mount --regional-store`: a shelf of its own in a store, which it reads and fills but never
//! deletes from.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, bail};
use larder_core::Selection;
use larder_core::blocks::{Item, ShelfId};
use larder_core::index::Index;
use larder_keeper::Holders;
use larder_node_cache::{Regional, StoreAccess};
use larder_origin::{Credentials, Error, ErrorKind, Source, SourceSpec, SourceUrl, Store};

/// The operator goes by this mark's age when it makes room.
const MARK_INTERVAL: Duration = Duration::from_secs(3600);
/// The mark's version, and all that it holds.
const MARK: &[u8] = b"\x01";
/// Whether the store is used without credentials, once the first worker has found that out.
const ANONYMOUS_PARCEL: &str = "mount/store-is-anonymous";
const FILL_LIMIT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A bucket or a shared folder near this machine. Reads try it before the source, and fill it
    #[arg(long, value_name = "URL")]
    regional_store: Option<String>,

    /// Its address [default: --endpoint, if both URLs have the same scheme]
    #[arg(long, value_name = "URL", requires = "regional_store")]
    regional_endpoint: Option<String>,

    /// Its bucket's region [default: found by asking]
    #[arg(long, value_name = "R", requires = "regional_store")]
    regional_region: Option<String>,
}

pub struct Shelf {
    store: Store,
    id: ShelfId,
    regional: Regional,
}

impl Args {
    pub async fn open(
        &self,
        source: &Source,
        at: &SourceSpec,
        regional: &Regional,
        holders: &Holders,
    ) -> anyhow::Result<Option<Shelf>> {
        let Some(url) = &self.regional_store else {
            return Ok(None);
        };
        let store = self
            .connect(url, at, holders)
            .await
            .context("--regional-store")?;
        let location = [source.identity().as_bytes(), b"\0", source.prefix()].concat();
        Ok(Some(Shelf {
            store,
            id: ShelfId::new("", "", &location),
            regional: regional.clone(),
        }))
    }

    async fn connect(
        &self,
        url: &str,
        source: &SourceSpec,
        holders: &Holders,
    ) -> anyhow::Result<Store> {
        let url: SourceUrl = match url.starts_with('/') {
            true => format!("file://{url}").parse()?,
            false => url.parse()?,
        };
        let shared = source
            .endpoint
            .clone()
            .filter(|_| url.scheme() == source.url.scheme());
        let spec = SourceSpec {
            endpoint: self.regional_endpoint.clone().or(shared),
            region: self.regional_region.clone(),
            anonymous: false,
            url,
        };
        if spec.endpoint == source.endpoint
            && spec.url.to_string().starts_with(&source.url.to_string())
        {
            bail!(
                "{} lies in the source, so its blocks would show as files. Choose another prefix.",
                spec.url
            );
        }
        if let Some(found) = holders.get_bytes(ANONYMOUS_PARCEL) {
            let spec = SourceSpec {
                anonymous: found == [1],
                ..spec
            };
            return Ok(Store::connect(spec, Credentials::Ambient).await?);
        }
        let signed = checked(spec.clone()).await;
        // A public source may go with a private store, or with one that is open too.
        if source.anonymous
            && signed
                .as_ref()
                .is_err_and(|it| it.kind() == ErrorKind::Denied)
        {
            let anonymous = true;
            let store = checked(SourceSpec { anonymous, ..spec }).await.or(signed)?;
            holders.put_bytes(ANONYMOUS_PARCEL, &[1]);
            return Ok(store);
        }
        Ok(signed.inspect(|_| holders.put_bytes(ANONYMOUS_PARCEL, &[0]))?)
    }
}

/// A store that is only down for now must not keep a job from starting.
async fn checked(spec: SourceSpec) -> Result<Store, Error> {
    let store = Store::connect(spec, Credentials::Ambient).await?;
    match store.check().await {
        Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Throttled) => {
            tracing::warn!("reads go to the source until the regional store answers: {error}");
        }
        result => result?,
    }
    Ok(store)
}

impl Shelf {
    pub fn link(&self, index: &Index) {
        self.regional.set(Some(StoreAccess {
            store: self.store.clone(),
            shelf: self.id,
            writable: Selection::all(index),
            until: None,
        }));
    }

    pub async fn mark_in_use(&self) -> Infallible {
        loop {
            let key = self.id.key(Item::Used).to_string();
            if let Err(error) = self.store.put(&key, MARK.into()).await {
                tracing::warn!("{error}");
            }
            tokio::time::sleep(MARK_INTERVAL).await;
        }
    }

    /// Waits a little for the blocks that readers missed to be written.
    pub async fn settle(&self) {
        if self.regional.is_busy() {
            tracing::info!(
                "writing the last blocks to the regional store, for up to {FILL_LIMIT:?}"
            );
            let _ = tokio::time::timeout(FILL_LIMIT, self.regional.filled()).await;
        }
    }
}
