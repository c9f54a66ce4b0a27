//! Tests share the cluster, but one that upsets a worker needs it to itself.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::Node;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// Both workers, which other such tests may use too.
    Shared,
    /// One worker, and nothing of the other.
    Only(Node),
    All,
}

impl Need {
    fn goes_with(self, other: Need) -> bool {
        match (self, other) {
            (Need::Shared, Need::Shared) => true,
            (Need::Only(one), Need::Only(other)) => one != other,
            _ => false,
        }
    }
}

static RUNNING: Mutex<Vec<Need>> = Mutex::new(Vec::new());
static ENDED: Condvar = Condvar::new();

pub(crate) struct Turn(pub Need);

impl Turn {
    pub fn wait(need: Need) -> Self {
        let must_wait = |running: &mut Vec<Need>| !running.iter().all(|it| it.goes_with(need));
        let running = RUNNING.lock().unwrap();
        ENDED.wait_while(running, must_wait).unwrap().push(need);
        Self(need)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(position) = running.iter().position(|need| *need == self.0) {
            running.swap_remove(position);
        }
        ENDED.notify_all();
    }
}
