//! Prints findings, for people or for programs.

use std::io::{self, Write};

use larder_proto::daemon::{Finding, Verdict};
use serde_json::json;

pub fn print(findings: &[Finding], as_json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if as_json {
        let one = |it: &Finding| {
            let fix = Some(&it.fix).filter(|fix| !fix.is_empty());
            json!({"check": it.check, "status": status(it), "detail": it.detail, "fix": fix})
        };
        let checks: Vec<_> = findings.iter().map(one).collect();
        let ok = findings.iter().all(|it| it.verdict() != Verdict::Fail);
        return writeln!(out, "{:#}", json!({"ok": ok, "checks": checks}));
    }
    for it in findings {
        writeln!(out, "{:<5} {:<20} {}", status(it), it.check, it.detail)?;
        if !it.fix.is_empty() {
            writeln!(out, "{:>26} {}", "fix:", it.fix)?;
        }
    }
    Ok(())
}

fn status(finding: &Finding) -> &'static str {
    match finding.verdict() {
        Verdict::Skip => "skip",
        Verdict::Ok => "ok",
        Verdict::Warn => "warn",
        Verdict::Fail => "fail",
    }
}
