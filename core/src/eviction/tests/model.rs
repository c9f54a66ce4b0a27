//! The ledger against a model of its promises, under any order of calls.

use proptest::prelude::*;

use super::*;

const BUDGET: u64 = 100;

#[derive(Default)]
struct Model {
    sizes: BTreeMap<UnitId, u64>,
    /// The part of each size that is copies from another home.
    away: BTreeMap<UnitId, u64>,
    pinned: BTreeSet<UnitId>,
    /// Whether a keeper wants all of a unit that it keeps.
    keeps: BTreeMap<(Holder, UnitId), bool>,
    losses: BTreeMap<Holder, u64>,
}

impl Model {
    fn evict(&mut self, victim: UnitId, is_for_keeper: bool) {
        assert!(!self.pinned.contains(&victim));
        assert!(self.sizes.remove(&victim).is_some());
        self.away.remove(&victim);
        self.keeps.retain(|&(keeper, unit), &mut wants_all| {
            if unit == victim {
                assert!(is_for_keeper && !wants_all);
                *self.losses.entry(keeper).or_default() += 1;
            }
            unit != victim
        });
    }

    fn admit(&mut self, ledger: &mut Ledger, asked: (Holder, UnitId, u64, Need), now: Instant) {
        let (holder, unit, bytes, need) = asked;
        let may_go = |id: &UnitId| {
            let is_kept = self.keeps.iter().any(|(key, &all)| all && key.1 == *id);
            *id != unit && !is_kept && !self.pinned.contains(id)
        };
        let staying = self.sizes.iter().filter(|(id, _)| !may_go(id));
        let fits = staying.map(|(_, size)| size).sum::<u64>() + bytes <= BUDGET;
        let spare = ledger.spare();
        let Some(victims) = ledger.admit(holder, unit, bytes, need, now) else {
            assert!(need != Need::Kept || !fits, "a keeper was refused");
            return;
        };
        let is_modest = matches!(need, Need::Guess | Need::Away);
        assert!(!is_modest || bytes <= spare);
        for victim in victims {
            if ledger.has(victim) {
                assert!(!is_modest && !self.pinned.contains(&victim));
                assert!(self.keeps.keys().all(|key| key.1 != victim));
                *self.sizes.get_mut(&victim).unwrap() -= self.away.remove(&victim).unwrap();
                continue;
            }
            assert_ne!(victim, unit);
            self.evict(victim, need == Need::Kept);
        }
        for (key, wants_all) in &mut self.keeps {
            *wants_all &= key.1 != unit || key.0 == holder;
        }
        if need == Need::Kept {
            let is_new = self.sizes.get(&unit).is_none_or(|&size| size == 0);
            self.keeps.entry((holder, unit)).or_insert(is_new);
        }
        if need == Need::Away {
            *self.away.entry(unit).or_default() += bytes;
        }
        *self.sizes.entry(unit).or_default() += bytes;
    }

    /// The keeper wants the units that `wanted` divides, and all of the even ones.
    fn census(&mut self, ledger: &mut Ledger, keeper: Holder, wanted: u64) {
        self.keeps.retain(|key, _| key.0 != keeper);
        ledger.begin_census(keeper);
        for &unit in self
            .sizes
            .keys()
            .filter(|unit| unit.0.is_multiple_of(wanted))
        {
            let wants_all = unit.0.is_multiple_of(2);
            ledger.keep(keeper, unit);
            ledger.set_wants_all(keeper, unit, wants_all);
            self.keeps.insert((keeper, unit), wants_all);
        }
        while !ledger.finish_census(keeper, 2) {}
    }

    fn restart(&mut self, ledger: &mut Ledger, keeper: Holder) {
        ledger.leave(keeper);
        ledger.join_keeper(keeper);
        assert!(ledger.finish_census(keeper, 1));
        self.keeps.retain(|key, _| key.0 != keeper);
        self.losses.insert(keeper, 0);
    }
}

proptest! {
    #[test]
    fn the_budget_holds_and_nothing_pinned_or_kept_is_lost(
        steps in prop::collection::vec((0..19u8, 0..3u64, 0..12u64, 1..40u64), 0..300),
    ) {
        let (mut ledger, mut now) = (Ledger::new(BUDGET), Instant::now());
        let mut model = Model::default();
        (10..13).for_each(|keeper| model.restart(&mut ledger, Holder(keeper)));
        for (action, who, unit, bytes) in steps {
            let (mount, keeper, unit) = (Holder(who), Holder(10 + who), UnitId(unit));
            now += IDLE / 5;
            match action {
                0 => {
                    ledger.join(mount, bytes, now);
                    ledger.claim(mount, unit, bytes as usize, 30);
                    ledger.finish_claims(mount);
                }
                1 => ledger.leave(mount),
                2 => ledger.touch(if bytes > 9 { mount } else { keeper }, unit, now),
                3 if model.pinned.remove(&unit) => ledger.unpin(unit),
                3 if model.sizes.contains_key(&unit) && model.pinned.insert(unit) => {
                    ledger.pin(unit);
                }
                4 => model.census(&mut ledger, keeper, bytes % 4 + 1),
                5 => model.restart(&mut ledger, keeper),
                6 => {
                    let rules = Rules {
                        high_watermark_percent: 90,
                        low_watermark_percent: 50,
                        expire_after_idle: Some(IDLE * bytes as u32),
                    };
                    while let Some((victim, size, _)) = ledger.trim(&rules, now) {
                        prop_assert_eq!(model.sizes.get(&victim), Some(&size));
                        model.evict(victim, false);
                    }
                }
                7 | 8 => model.admit(&mut ledger, (keeper, unit, bytes, Need::Kept), now),
                9 => model.admit(&mut ledger, (mount, unit, bytes, Need::Guess), now),
                10..13 => model.admit(&mut ledger, (mount, unit, bytes, Need::Away), now),
                13 => {
                    ledger.settle(unit, bytes);
                    model.away.entry(unit).and_modify(|away| *away = away.saturating_sub(bytes));
                }
                _ => model.admit(&mut ledger, (mount, unit, bytes, Need::Read), now),
            }
            prop_assert_eq!(ledger.used(), model.sizes.values().sum::<u64>());
            prop_assert!(ledger.used() <= BUDGET);
            let giving = ledger.units.iter().filter(|(_, unit)| unit.has_copies_to_give());
            let giving: BTreeSet<_> = giving.map(|(&id, unit)| (unit.last_use, id)).collect();
            prop_assert_eq!(&giving, &ledger.with_copies);
            let kept: BTreeSet<_> = model.keeps.keys().map(|key| key.1).collect();
            let kept_bytes: u64 = kept.iter().map(|unit| model.sizes[unit]).sum();
            prop_assert!(ledger.spare() + kept_bytes <= BUDGET);
            for (&keeper, &losses) in &model.losses {
                prop_assert_eq!(ledger.losses(keeper), losses);
            }
        }
    }
}
