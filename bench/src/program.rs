//! Runs a program to its end, within a limit.

use std::io::{Seek, read_to_string};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::scale::PATIENCE;
use crate::watchdog::Watchdog;

/// What it printed. If it fails, the error has the end of what it complained of.
pub fn run(command: &mut Command) -> Result<String> {
    let (name, mut log) = (command.get_program().to_owned(), tempfile::tempfile()?);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(log.try_clone()?)
        .spawn()
        .with_context(|| format!("cannot run {name:?}. `make bench` installs it"))?;
    let watchdog = Watchdog::start(child.id(), 3 * PATIENCE);
    let printed = child.stdout.take().map(read_to_string).transpose();
    drop(watchdog);
    let status = child.wait()?;
    log.rewind()?;
    let log = read_to_string(log)?;
    let lines: Vec<_> = log.lines().collect();
    ensure!(
        status.success(),
        "{name:?} ended with {status}: {}",
        lines[lines.len().saturating_sub(5)..].join("\n")
    );
    Ok(printed?.unwrap_or_default())
}
