//! A bound on the requests that the server works on at once.

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Throttle(Mutex<Seats>);

#[derive(Default)]
struct Seats {
    taken: usize,
    most: Option<usize>,
}

pub(super) struct Seat<'a>(&'a Throttle);

impl Throttle {
    pub fn set(&self, most: Option<usize>) {
        self.0.lock().most = most;
    }

    pub fn seat(&self) -> Option<Seat<'_>> {
        let mut seats = self.0.lock();
        if seats.most.is_some_and(|most| seats.taken >= most) {
            return None;
        }
        seats.taken += 1;
        Some(Seat(self))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.0.lock().taken -= 1;
    }
}
