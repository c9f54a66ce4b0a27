//! `larder adopt`: gives a new store folder to the operator's user, before the operator starts.
//!
//! What the daemons write as root takes after that folder, so the operator can then delete it.

use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(clap::Args)]
pub struct Args {
    /// The operator's user and group
    #[arg(long, value_name = "ID")]
    owner: u32,

    /// Each is changed only if it is empty, and root's alone
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
}

/// Never fails: a bad folder must fail its own Region, not the operator.
pub fn run(args: &Args) {
    for folder in &args.folders {
        if let Err(error) = adopt(folder, args.owner) {
            let user = args.owner;
            tracing::warn!(?folder, %error, "not adopted. Let user {user} write in this folder");
        }
    }
}

fn adopt(folder: &Path, owner: u32) -> io::Result<()> {
    let metadata = fs::metadata(folder)?;
    let all_may_write = metadata.mode() & 0o002 != 0;
    if metadata.uid() != 0 || all_may_write {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        // A new file system has that one.
        if entry?.file_name() != "lost+found" {
            return Ok(());
        }
    }
    chown(folder, Some(owner), Some(owner))
}
