//! Runs the limit against model stores, in simulated time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::*;

const LATENCY: Duration = Duration::from_millis(30);

/// Whether a store accepts a request, and how long it takes to say so.
type Reply = (bool, Duration);

struct Run {
    limit: Limit,
    now: Instant,
    /// When each request ends, whether it was accepted, how long it took, and its earlier refusals.
    under_way: BinaryHeap<Reverse<(Instant, Reply, u32)>>,
    sent: u32,
    throttled: u32,
    /// When each refused request is due again, and how often it has been refused.
    retries: BinaryHeap<Reverse<(Instant, u32)>>,
}

impl Run {
    fn new() -> Self {
        Self {
            limit: Limit::new(),
            now: Instant::now(),
            under_way: BinaryHeap::new(),
            sent: 0,
            throttled: 0,
            retries: BinaryHeap::new(),
        }
    }

    /// Gets `count` answers for `readers`, and says how long that took. `store` is told how many
    /// requests it is serving.
    fn read(&mut self, count: u32, readers: usize, store: impl Fn(usize) -> Reply) -> Duration {
        let (began, mut done) = (self.now, 0);
        while done < count {
            loop {
                let is_due = self.retries.peek().is_some_and(|it| it.0.0 <= self.now);
                let has_reader = is_due || self.limit.running() + self.retries.len() < readers;
                if !has_reader || !self.limit.try_start(self.now) {
                    break;
                }
                let refusals = if is_due {
                    self.retries.pop().unwrap().0.1
                } else {
                    0
                };
                let serving = self.under_way.iter().filter(|request| request.0.1.0);
                let (is_accepted, wait) = store(serving.count());
                self.sent += 1;
                // Within a tenth either way, so that requests do not keep in step.
                let wait = wait * (900 + self.sent * 7919 % 201) / 1000;
                (self.under_way).push(Reverse((self.now + wait, (is_accepted, wait), refusals)));
            }
            let Reverse((end, (is_accepted, wait), refusals)) = self.under_way.pop().unwrap();
            self.now = end;
            if is_accepted {
                self.limit.answered(Some(wait), end);
                done += 1;
            } else {
                match refusals {
                    0 => self.limit.throttled(None, end),
                    _ => self.limit.throttled_again(),
                }
                let pause = Duration::from_millis(40 << refusals.min(5));
                self.retries.push(Reverse((end + pause, refusals + 1)));
                self.throttled += 1;
            }
            self.limit.finish();
        }
        self.now - began
    }
}

fn healthy(_: usize) -> Reply {
    (true, LATENCY)
}

/// The share that `count` answers in that time are of what `at_once` requests could get.
fn efficiency(count: u32, at_once: usize, took: Duration) -> f64 {
    (LATENCY * count).div_duration_f64(took) / at_once as f64
}

#[test]
fn a_fixed_ceiling_is_found_used_and_seldom_hit() {
    for ceiling in [1, 2, 4, 8, 16, 32, 100, 200] {
        for refusal in [Duration::from_millis(1), LATENCY, LATENCY * 2] {
            let mut run = Run::new();
            let took = run.read(10_000, 256, |serving| match serving < ceiling {
                true => (true, LATENCY),
                false => (false, refusal),
            });
            let used = efficiency(10_000, ceiling, took);
            let throttled = f64::from(run.throttled) / f64::from(run.sent);
            assert!(
                used > 0.95 && throttled < 0.045,
                "{ceiling} at once, refused in {refusal:?}: {used} used, {throttled} throttled"
            );
        }
    }
}

#[test]
fn a_healthy_store_gets_a_whole_hydration_at_once_and_soon_more() {
    assert!(efficiency(256, 256, Run::new().read(256, 256, healthy)) > 0.9);
    let mut run = Run::new();
    run.read(1000, 1000, healthy);
    assert!(run.limit.get() >= 1000, "{}", run.limit.get());
}

#[test]
fn a_store_that_queues_gets_fewer_requests_but_never_few() {
    for workers in [16, 2] {
        let queueing = |serving: usize| (true, LATENCY * (1 + serving / workers) as u32);
        let mut run = Run::new();
        run.read(5000, 512, queueing);
        let limits = [(); 50].map(|()| {
            run.read(100, 512, queueing);
            run.limit.get()
        });
        let (least, mean) = (limits.iter().min(), limits.iter().sum::<usize>() / 50);
        assert!(least >= Some(&LEAST_BY_LATENCY) && mean < 300, "{limits:?}");
    }
}

#[test]
fn latency_that_fewer_requests_do_not_cure_is_accepted() {
    let mut run = Run::new();
    run.read(1000, 256, healthy);
    run.read(3000, 256, |_| (true, LATENCY * 20));
    assert!(run.limit.get() >= 256, "{}", run.limit.get());
}

#[test]
fn the_limit_comes_back_when_the_throttling_ends() {
    let mut run = Run::new();
    run.read(1000, 256, |serving| (serving < 8, LATENCY));
    assert!(run.limit.get() <= 9 && run.limit.is_throttling(run.now));
    let mut idle = run.limit.clone();
    run.read(1200, 256, healthy);
    assert!(run.limit.get() >= 256, "{}", run.limit.get());

    assert!(idle.try_start(run.now + MEMORY) && idle.get() == START);
    assert!(!idle.is_throttling(run.now + WARY));
}

#[test]
fn retry_after_holds_back_all_only_when_the_store_refuses_even_one() {
    let (mut limit, now) = (Limit::new(), Instant::now());
    (0..3).for_each(|_| limit.start());
    for rest in [Duration::ZERO, Duration::ZERO, LONGEST_REST] {
        limit.throttled(Some(Duration::MAX), now);
        limit.finish();
        assert_eq!(limit.rest(now), rest);
    }
    assert_eq!(limit.rest(now + MEMORY), Duration::ZERO);

    let mut run = Run {
        limit,
        ..Run::new()
    };
    assert!(run.read(256, 256, healthy) < LATENCY * 12);
}

#[test]
fn only_a_burst_to_new_heights_is_spread_and_only_over_milliseconds() {
    let (mut limit, now) = (Limit::new(), Instant::now());
    let mut burst = |count| {
        let waits = (0..count).map(|_| {
            let wait = limit.spacing(now);
            assert!(!wait.is_zero() || limit.try_start(now));
            wait
        });
        let late: Vec<_> = waits.filter(|wait| !wait.is_zero()).collect();
        late.iter().for_each(|_| limit.start());
        (0..count).for_each(|_| limit.finish());
        late.last().copied()
    };
    assert_eq!(burst(UNSPACED), None);
    assert_eq!(burst(48), Some(Duration::from_millis(10)));
    assert_eq!(burst(48), None);
}

#[test]
fn stray_refusals_cost_the_next_job_nothing_and_two_in_a_row_both_count() {
    let mut run = Run::new();
    run.read(100, 8, healthy);
    for _ in 0..3 {
        run.now += WARY;
        run.limit.throttled(None, run.now);
        assert_eq!(run.limit.get(), START);
    }
    let mut twice = run.limit.clone();
    twice.throttled(None, run.now + WARY / 2);
    (0..100).for_each(|_| twice.throttled_again());
    assert_eq!(twice.get(), 6);
    assert!(run.read(256, 256, healthy) < LATENCY * 2);
}

#[test]
fn first_refusals_find_a_ceiling_that_comes_after_a_wide_burst() {
    for (ceiling, readers) in [(4, 24), (16, 64), (16, 256)] {
        let mut run = Run::new();
        run.read(256, 256, healthy);
        let store = |serving| (serving < ceiling, LATENCY);
        run.read(3000, readers, store);
        run.throttled = 0;
        let took = run.read(10_000, readers, store);
        let (used, limit) = (efficiency(10_000, ceiling, took), run.limit.get());
        assert!(
            used > 0.95 && limit <= ceiling + 2 && run.throttled < 250,
            "{ceiling} of {readers}: {used} used, limit {limit}, {} throttled",
            run.throttled
        );
    }
}
