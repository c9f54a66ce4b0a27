//! Which claims get room. The one rule serves a Region's store and each tier of each node.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

/// What decides between claims that do not all fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub pin: bool,
    pub priority: i32,
    /// Mounted now, or awaited by a gated pod.
    pub in_use: bool,
    /// The start of a claim counts as a use.
    pub last_use: SystemTime,
    /// It has room now.
    pub is_admitted: bool,
}

impl Rank {
    /// An admitted pin, which keeps its room even if the capacity shrinks.
    pub fn is_fixed(&self) -> bool {
        self.pin && self.is_admitted
    }

    /// A pin never expires.
    pub fn is_expired(&self, after_idle: Option<Duration>, now: SystemTime) -> bool {
        let idle = now.duration_since(self.last_use).unwrap_or_default();
        !self.pin && !self.in_use && after_idle.is_some_and(|limit| idle > limit)
    }

    /// The greater goes first.
    fn precedence(&self) -> impl Ord + use<> {
        // All that are in use were used "now". Which of them reported last must not decide.
        let recency = (!self.in_use).then_some(self.last_use);
        let pin = (self.is_fixed(), self.pin);
        (pin, self.priority, self.in_use, recency, self.is_admitted)
    }
}

/// Offers room to each claim, the best first, and gives the answers in the order of `claims`.
///
/// `take` takes the room, or says why not. A claim that is refused does not stop a smaller one
/// behind it. Equals keep their order, so pass the oldest first.
pub fn admit<C, V>(
    claims: &[C],
    rank: impl Fn(&C) -> Rank,
    mut take: impl FnMut(&C) -> V,
) -> Vec<V> {
    let mut ranked: Vec<_> = claims.iter().enumerate().collect();
    ranked.sort_by_cached_key(|(_, claim)| Reverse(rank(claim).precedence()));
    let mut answers: Vec<_> = ranked
        .into_iter()
        .map(|(place, claim)| (place, take(claim)))
        .collect();
    answers.sort_by_key(|(place, _)| *place);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// The letters are p for a pin, u for in use and a for admitted.
    fn rank(flags: &str, priority: i32, last_use: u64) -> Rank {
        Rank {
            pin: flags.contains('p'),
            priority,
            in_use: flags.contains('u'),
            last_use: at(last_use),
            is_admitted: flags.contains('a'),
        }
    }

    fn admitted(claims: &[(Rank, u64)], mut room: u64) -> Vec<bool> {
        let take = |(_, size): &(Rank, u64)| room.checked_sub(*size).map(|left| room = left);
        let answers = admit(claims, |(rank, _)| *rank, take);
        answers.iter().map(Option::is_some).collect()
    }

    #[test]
    fn pin_then_priority_then_use_then_recency_decides_who_gets_the_last_room() {
        #[rustfmt::skip]
        let cases = [
            ("an admitted pin beats any other pin", rank("pa", 0, 0), rank("pu", 9, 9)),
            ("a pin beats any priority", rank("p", -9, 0), rank("ua", 9, 9)),
            ("priority beats a reader", rank("", 1, 0), rank("ua", 0, 9)),
            ("a reader beats a newcomer", rank("u", 0, 0), rank("a", 0, 9)),
            ("readers do not thrash", rank("ua", 0, 0), rank("u", 0, 9)),
            ("recency decides among the idle", rank("", 0, 2), rank("a", 0, 1)),
            ("a tie moves nothing", rank("a", 0, 1), rank("", 0, 1)),
        ];
        for (promise, winner, loser) in cases {
            assert_eq!(
                admitted(&[(winner, 1), (loser, 1)], 1),
                [true, false],
                "{promise}"
            );
            assert_eq!(
                admitted(&[(loser, 1), (winner, 1)], 1),
                [false, true],
                "{promise}"
            );
        }
    }

    #[test]
    fn a_claim_that_does_not_fit_leaves_the_room_to_the_oldest_that_does() {
        let claims = [
            (rank("", 9, 0), 3),
            (rank("", 0, 0), 2),
            (rank("", 0, 0), 2),
        ];
        assert_eq!(admitted(&claims, 2), [false, true, false]);
    }

    #[test]
    fn only_an_idle_claim_without_a_pin_expires() {
        let limit = Some(Duration::from_secs(20));
        for (rank, limit, expected) in [
            (rank("a", 0, 79), limit, true),
            (rank("a", 0, 80), limit, false),
            (rank("a", 0, 500), limit, false),
            (rank("a", 0, 0), None, false),
            (rank("ua", 0, 0), limit, false),
            (rank("pa", 0, 0), limit, false),
        ] {
            assert_eq!(rank.is_expired(limit, at(100)), expected, "{rank:?}");
        }
    }
}
