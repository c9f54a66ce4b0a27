use super::*;

const RULES: Rules = Rules {
    lost_after: DEFAULT_LOST_AFTER,
    fixed_coordinator: None,
};

fn open(id: u64) -> Seen {
    Seen::Open {
        id: MemberId(id),
        address: None,
        is_leaving: false,
    }
}

fn leaving(id: u64) -> Seen {
    Seen::Open {
        id: MemberId(id),
        address: None,
        is_leaving: true,
    }
}

fn silent(seconds: u64, machine: Machine) -> Seen {
    let since = Duration::from_secs(seconds);
    Seen::Silent { since, machine }
}

fn under(rules: &Rules, roster: &Roster, seen: &[(&str, Seen)]) -> Roster {
    let seen = seen.iter().map(|(name, seen)| (name.to_string(), *seen));
    let change = roster.advance(&seen.collect(), rules);
    change.map_or_else(|| roster.clone(), |change| change.roster)
}

fn after(roster: &Roster, seen: &[(&str, Seen)]) -> Roster {
    under(&RULES, roster, seen)
}

/// Revision 1 and epoch 1, with `a` as the coordinator.
fn three() -> Roster {
    let seen = [("a", open(1)), ("b", open(2)), ("c", open(3))];
    after(&Roster::default(), &seen)
}

/// The revision, the epoch, the coordinator and the members.
fn outline(roster: &Roster) -> (u64, u64, u64, Vec<u64>) {
    let ids = roster.members.iter().map(|member| member.id.0).collect();
    (roster.revision, roster.epoch, roster.coordinator.0, ids)
}

#[test]
fn members_come_and_go_cleanly_within_one_epoch() {
    let roster = after(&three(), &[("0", open(4)), ("b", leaving(2))]);
    assert_eq!(outline(&roster), (2, 1, 1, vec![1, 3, 4]));
    assert_eq!(after(&roster, &[("b", leaving(2))]), roster);
    let back = after(&roster, &[("b", open(2))]);
    assert_eq!(outline(&back), (3, 1, 1, vec![1, 3, 4, 2]));
    assert_eq!(back.lost, []);
}

#[test]
fn a_vacant_office_goes_to_the_oldest_member_that_answers() {
    let quiet = silent(20, Machine::Down);
    let seen = [("a", leaving(1)), ("b", quiet), ("c", open(3))];
    assert_eq!(outline(&after(&three(), &seen)), (2, 2, 3, vec![2, 3]));
}

#[test]
fn the_epoch_goes_on_rising_through_an_empty_roster() {
    let alone = after(&Roster::default(), &[("a", open(1))]);
    let empty = after(&alone, &[("a", leaving(1))]);
    assert_eq!(outline(&empty), (2, 2, 1, vec![]));
    let again = after(&empty, &[("a", open(1))]);
    assert_eq!(outline(&again), (3, 3, 1, vec![1]));
}

#[test]
fn what_loses_a_member() {
    for (lost_after, seen, is_lost) in [
        (60, silent(59, Machine::Down), false),
        (60, silent(60, Machine::Down), true),
        (1, silent(29, Machine::Down), false),
        (1, silent(30, Machine::Down), true),
        (60, silent(899, Machine::Up), false),
        (60, silent(900, Machine::Up), true),
        (3600, silent(900, Machine::Up), false),
        (3600, silent(29, Machine::Deleted), false),
        (3600, silent(30, Machine::Deleted), true),
        (60, Seen::NoJournal, true),
        (60, leaving(9), true),
    ] {
        let lost_after = Duration::from_secs(lost_after);
        let rules = Rules {
            lost_after,
            ..RULES
        };
        let roster = under(&rules, &three(), &[("b", seen)]);
        if is_lost {
            assert_eq!(outline(&roster), (2, 2, 1, vec![1, 3]), "{seen:?}");
            assert_eq!(roster.lost, [MemberId(2)]);
        } else {
            assert_eq!(roster, three(), "{seen:?}");
        }
    }
}

#[test]
fn a_lost_member_comes_back_only_as_a_new_one() {
    let roster = after(&three(), &[("a", silent(60, Machine::Down))]);
    assert_eq!(after(&roster, &[("a", open(1))]), roster);
    let renewed = after(&roster, &[("a", open(9))]);
    assert_eq!(outline(&renewed), (3, 2, 2, vec![2, 3, 9]));
}

#[test]
fn only_the_latest_losses_are_kept() {
    let wipes = 1..=100;
    let roster = wipes.fold(three(), |roster, id| {
        after(&roster, &[("z", open(10 + id))])
    });
    assert_eq!(roster.lost, Vec::from_iter((46..110).map(MemberId)));
}

#[test]
fn an_address_follows_its_member_without_a_new_epoch() {
    let address = "10.0.0.7:7444".parse().ok();
    let moved = Seen::Open {
        id: MemberId(1),
        address,
        is_leaving: false,
    };
    let roster = after(&three(), &[("a", moved)]);
    assert_eq!(outline(&roster), (2, 1, 1, vec![1, 2, 3]));
    assert_eq!(roster.members[0].address, address);
}

#[test]
fn a_fixed_coordinator_takes_the_office() {
    let rules = Rules {
        fixed_coordinator: Some(MemberId(3)),
        ..RULES
    };
    assert_eq!(
        outline(&under(&rules, &three(), &[])),
        (2, 2, 3, vec![1, 2, 3])
    );
}
