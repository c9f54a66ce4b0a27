//! The flags that `larder mount` and `larder node` share.

use larder_keeper::Holders;
use larder_node_cache::Options;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Check every read of the cache, at a cost in speed. LARDER_PASSTHROUGH=off does the same
    #[arg(long)]
    no_passthrough: bool,

    /// How much of its disk, and of its inodes, the disk tier leaves free
    #[arg(
        long,
        env = "LARDER_KEEP_FREE_PERCENT",
        value_name = "PERCENT",
        default_value_t = Options::default().keep_free_percent,
        value_parser = clap::value_parser!(u8).range(..100)
    )]
    pub keep_free_percent: u8,
}

impl Args {
    pub fn options(&self, holders: Holders) -> Options {
        let is_off = std::env::var_os("LARDER_PASSTHROUGH").is_some_and(|value| value == "off");
        let mut options = Options::default();
        options.holders = holders;
        options.passthrough = !(self.no_passthrough || is_off);
        options.keep_free_percent = self.keep_free_percent;
        options
    }
}
