//! What a chaos run has seen, and whether that passes.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::growth::trends;
use crate::{Process, Report, Role};

#[derive(Default)]
pub struct Verdict {
    pub(super) read: Report,
    /// The job's longest pause in each strike, by the fault's name.
    pub(super) pauses: BTreeMap<&'static str, Vec<Duration>>,
    /// By node, role and process id, from the stretches in which no fault ends that role.
    pub(super) samples: BTreeMap<(String, Role, u32), Vec<Process>>,
    /// What else went wrong.
    pub(super) problems: Vec<String>,
}

impl Verdict {
    pub fn failures(&self) -> Vec<String> {
        let mut failures = self.problems.clone();
        for (what, incidents) in [("wrong", &self.read.wrong), ("failed", &self.read.failed)] {
            if let Some(first) = &incidents.first {
                failures.push(format!("{} {what} reads, first {first}", incidents.count));
            }
        }
        for ((node, role, _), samples) in &self.samples {
            let grown = trends(samples).into_iter().filter(|it| it.has_grown());
            failures.extend(grown.map(|trend| format!("{role:?} on {node} grew: {trend}")));
        }
        failures
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "\n{:<26}times  longest pause", "fault")?;
        for (name, pauses) in &self.pauses {
            let longest = pauses.iter().max().copied().unwrap_or_default();
            let (times, seconds) = (pauses.len(), longest.as_secs_f64());
            writeln!(out, "{name:<26}{times:>5}  {seconds:>11.2} s")?;
        }
        writeln!(out)?;
        for ((node, role, _), samples) in &self.samples {
            let [memory, descriptors, mounts] = trends(samples);
            let who = format!("{role:?} on {node}, {} samples", samples.len());
            writeln!(out, "{who}: {memory}, {descriptors}, {mounts}")?;
        }
        let (wrong, failed) = (self.read.wrong.count, self.read.failed.count);
        let mib = self.read.bytes >> 20;
        writeln!(out, "\n{mib} MiB hashed, {wrong} wrong, {failed} failed")?;
        match &self.failures()[..] {
            [] if self.samples.is_empty() => {
                write!(out, "PASSED, but the run was too short to measure growth")
            }
            [] => write!(out, "PASSED: no wrong byte, no failed read, no growth"),
            failures => write!(out, "FAILED:\n  {}", failures.join("\n  ")),
        }
    }
}
