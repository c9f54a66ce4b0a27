use super::*;

fn lock(owner: u64, first: u64, last: u64, hold: Hold) -> Lock {
    Lock {
        path: "f".into(),
        file: 1,
        owner,
        is_flock: false,
        first,
        last,
        hold,
    }
}

#[test]
fn locks_exclude_across_members_split_and_outlast_the_coordinator() {
    let mut world = World::new();
    world.write(A, "f");
    world
        .apply(A, Op::Lock(lock(1, 0, 99, Hold::Exclusive)))
        .unwrap();
    world
        .apply(A, Op::Lock(lock(1, 10, 19, Hold::Free)))
        .unwrap();
    world
        .apply(A, Op::Lock(lock(1, 50, 59, Hold::Shared)))
        .unwrap();
    world.rename(A, "f", "g").unwrap();
    world.replace_coordinator(&[]);
    for (wish, is_granted) in [
        (lock(1, 9, 10, Hold::Shared), false),
        (lock(1, 10, 19, Hold::Exclusive), true),
        (lock(1, 19, 20, Hold::Shared), false),
        (lock(1, 50, 59, Hold::Exclusive), false),
        (lock(1, 50, 59, Hold::Shared), true),
        (
            Lock {
                is_flock: true,
                ..lock(1, 0, u64::MAX, Hold::Exclusive)
            },
            true,
        ),
    ] {
        let wish = Lock {
            path: "g".into(),
            ..wish
        };
        assert_eq!(
            world.apply(B, Op::Lock(wish.clone())).is_ok(),
            is_granted,
            "{wish:?}"
        );
    }
}
