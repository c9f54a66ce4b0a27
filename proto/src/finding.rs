//! Makes the findings of `larder doctor`. One that is bad cannot be made without its fix.

use crate::daemon::{Finding, Verdict};

impl Finding {
    pub fn skip(check: &str, why: impl ToString) -> Self {
        Self::new(check, Verdict::Skip, why, "")
    }

    pub fn ok(check: &str, detail: impl ToString) -> Self {
        Self::new(check, Verdict::Ok, detail, "")
    }

    pub fn warn(check: &str, detail: impl ToString, fix: &str) -> Self {
        Self::new(check, Verdict::Warn, detail, fix)
    }

    pub fn fail(check: &str, detail: impl ToString, fix: &str) -> Self {
        Self::new(check, Verdict::Fail, detail, fix)
    }

    fn new(check: &str, verdict: Verdict, detail: impl ToString, fix: &str) -> Self {
        Self {
            check: check.to_owned(),
            verdict: verdict.into(),
            detail: detail.to_string(),
            fix: fix.to_owned(),
        }
    }
}
