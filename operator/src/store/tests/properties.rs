//! What holds whatever users and nodes do, in whatever order.

use proptest::prelude::*;

use super::model::{Dataset, Model};
use super::{BLOCK, footprint};
use crate::store::plan::Verdict;

#[derive(Clone, Debug)]
enum Step {
    Claim(i32, bool),
    Unclaim,
    Use(bool, u64),
    Refresh(u8, u32, u32),
    Fill,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (0..3, prop::bool::weighted(0.2)).prop_map(|(it, pin)| Step::Claim(it, pin)),
        Just(Step::Unclaim),
        (any::<bool>(), 0..9_u64).prop_map(|(in_use, at)| Step::Use(in_use, at)),
        (any::<u8>(), 0..9_u32, 0..35_u32).prop_map(|(id, from, n)| Step::Refresh(id, from, n)),
        Just(Step::Fill),
    ]
}

fn take(step: Step, dataset: &mut Dataset) {
    match step {
        Step::Claim(priority, pin) => {
            let is_admitted = dataset.claim.is_some_and(|it| it.is_admitted);
            *dataset = dataset.clone().claimed(priority, pin);
            dataset.claim.as_mut().unwrap().is_admitted = is_admitted;
        }
        Step::Unclaim => dataset.claim = None,
        Step::Use(in_use, at) => {
            (dataset.in_use, dataset.last_use) = (in_use, at);
            dataset.claim.iter_mut().for_each(|it| it.in_use = in_use);
        }
        Step::Refresh(id, from, blocks) => dataset.current = footprint(id, from..from + blocks),
        Step::Fill => dataset.stored.extend(dataset.writable()),
    }
}

fn pinned_blocks(model: &Model) -> Vec<usize> {
    let stored = |dataset: &Dataset| {
        let pieces = dataset.current.pieces.iter();
        pieces
            .filter(|it| dataset.stored.contains(&it.name))
            .count()
    };
    let pins = model
        .datasets
        .iter()
        .map(|it| (it.claim.is_some_and(|it| it.is_fixed()), it));
    pins.map(|(is_fixed, it)| if is_fixed { stored(it) } else { 0 })
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn capacity_is_never_passed_pins_lose_nothing_and_the_store_comes_to_rest(
        steps in prop::collection::vec((0..4_usize, step(), any::<bool>()), 0..60),
    ) {
        let mut model = Model::new(40, [8, 15, 20, 25].map(Dataset::new));
        for (dataset, step, linger) in steps {
            take(step, &mut model.datasets[dataset]);
            let before = pinned_blocks(&model);
            model.turn(linger);
            prop_assert!(model.committed() <= 40 * BLOCK);
            prop_assert!(before.iter().zip(pinned_blocks(&model)).all(|(was, is)| is >= *was));
        }
        let (plan, stored) = (model.settle(), model.stored());
        for verdict in plan.verdicts {
            if let Verdict::Held { fill, is_leased } = verdict {
                prop_assert!(is_leased && fill.is_whole());
            }
        }
        model.causes.clear();
        model.settle();
        prop_assert!(model.causes.is_empty());
        prop_assert_eq!(model.stored(), stored);
    }
}
