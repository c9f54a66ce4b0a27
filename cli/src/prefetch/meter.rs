//! Shows progress on standard error: a bar on a terminal, and otherwise a line now and then.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use larder_core::ByteSize;

const BAR: &str = "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Meter {
    /// Where it is hidden, it still estimates the rate.
    bar: ProgressBar,
    last_line: Instant,
}

impl Meter {
    pub fn new() -> anyhow::Result<Self> {
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(BAR)?);
        Ok(Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            last_line: Instant::now(),
        })
    }

    pub fn show(&mut self, done: u64, total: u64) {
        self.bar.set_length(total);
        self.bar.set_position(done);
        if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            // A closed log is no reason to stop.
            let _ = writeln!(std::io::stderr(), "{}", self.line(done, total));
        }
    }

    fn line(&self, done: u64, total: u64) -> String {
        let [done, total, rate] = [done, total, self.bar.per_sec() as u64].map(ByteSize::new);
        let line = format!("{done} of {total}, {rate}/s");
        match rate.bytes() {
            0 => line,
            _ => format!(
                "{line}, {:#} left",
                indicatif::HumanDuration(self.bar.eta())
            ),
        }
    }

    pub fn summary(self) -> String {
        let (bytes, seconds) = (self.bar.position(), self.bar.elapsed().as_secs_f64());
        let rate = ByteSize::new((bytes as f64 / seconds) as u64);
        let size = ByteSize::new(bytes);
        format!("prefetched {size} in {seconds:.1}s, {rate}/s")
    }
}
