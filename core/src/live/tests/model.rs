//! Seeded operations against a plain map, while steps finish in any order and coordinators change.

use super::*;

/// Each path's size, or `None` for a folder.
type Model = BTreeMap<String, Option<u64>>;

fn below<'a>(model: &'a Model, folder: &'a str) -> impl Iterator<Item = &'a String> {
    model
        .keys()
        .filter(move |path| paths::within(path, folder).is_some_and(|rest| !rest.is_empty()))
}

fn has_parent(model: &Model, path: &str) -> bool {
    let parent = paths::split(path).0;
    parent.is_empty() || model.get(parent) == Some(&None)
}

fn shown(world: &mut World, folder: &str, all: &mut Model) {
    let list = Query::List {
        path: folder.into(),
        after: None,
    };
    let Ok(Answer::Names { names, .. }) = world.books.answer(A, &list) else {
        panic!("cannot list {folder}");
    };
    for (name, _) in names {
        let path = paths::join(folder, &name);
        let content = world.stat(&path).unwrap().content;
        match &content {
            None => shown(world, &path, all),
            // It can be read: from its writer while that has it, and else from the bucket.
            Some(Content {
                object: Some(Object { path, .. }),
                size,
                ..
            }) => assert_eq!(world.bucket[path].size, *size),
            Some(content) => assert!(content.staged.is_some()),
        }
        all.insert(path, content.map(|it| it.size));
    }
}

fn step(world: &mut World, model: &mut Model, rng: &mut fastrand::Rng) {
    let mut path = || {
        let names = (0..rng.usize(1..4)).map(|_| ["a", "b", "latest"][rng.usize(..3)]);
        Vec::from_iter(names).join("/")
    };
    let (path, to) = (path(), path());
    let (member, there) = ([A, B][rng.usize(..2)], model.get(&path).copied());
    let is_empty = |path| below(model, path).next().is_none();
    match rng.u8(..7) {
        0 | 1 => {
            let opened = world.open(member, &path);
            assert_eq!(
                opened.is_ok(),
                has_parent(model, &path) && there != Some(None)
            );
            if let Ok(draft) = opened {
                let paces = [Pace::Firm, Pace::Append, Pace::Lazy];
                world.close(member, draft, draft.0, paces[rng.usize(..3)]);
                model.insert(path, Some(draft.0));
            }
        }
        2 => {
            let made = world.apply(
                member,
                Op::Mkdir {
                    path: path.clone(),
                    mode: 0o755,
                },
            );
            assert_eq!(made.is_ok(), has_parent(model, &path) && there.is_none());
            made.map(|_| model.insert(path, None)).ok();
        }
        3 => {
            let op = if there == Some(None) {
                Op::Rmdir
            } else {
                Op::Unlink
            };
            let removed = world.apply(member, op(path.clone()));
            assert_eq!(removed.is_ok(), there.is_some() && is_empty(&path));
            removed.map(|_| model.remove(&path)).ok();
        }
        4 => {
            let mode = Some(rng.u32(..0o777));
            assert_eq!(
                world
                    .apply(
                        member,
                        Op::Change {
                            path,
                            mode,
                            mtime: None
                        }
                    )
                    .is_ok(),
                there.is_some()
            );
        }
        _ => {
            let fits = model
                .get(&to)
                .is_none_or(|it| it.is_some() == there.flatten().is_some() && is_empty(&to));
            let works = there.is_some()
                && (path == to
                    || (has_parent(model, &to) && fits && paths::within(&to, &path).is_none()));
            assert_eq!(
                world.rename(member, &path, &to).is_ok(),
                works,
                "{path} to {to}"
            );
            if works {
                let moved: Vec<_> = model
                    .extract_if(.., |it, _| paths::within(it, &path).is_some())
                    .collect();
                for (old, size) in moved {
                    model.insert(paths::join(&to, paths::within(&old, &path).unwrap()), size);
                }
            }
        }
    }
}

#[test]
fn the_names_and_in_the_end_the_bucket_agree_with_a_model() {
    for seed in 0..150 {
        let (mut world, mut model, mut rng) =
            (World::new(), Model::new(), fastrand::Rng::with_seed(seed));
        for round in 0..150 {
            step(&mut world, &mut model, &mut rng);
            for granted in world.granted([0, 0, 1, 20][rng.usize(..4)]) {
                match rng.u8(..8) {
                    0..3 => world.finish(granted),
                    // Its member crashes before it has journalled that.
                    3 if !granted.2 => drop(world.commit(&granted.1)),
                    _ => {}
                }
            }
            if rng.u8(..10) == 0 {
                world.replace_coordinator(&[]);
            }
            let mut all = Model::new();
            shown(&mut world, "", &mut all);
            assert_eq!(all, model, "seed {seed}, round {round}");
        }
        world.drain();
        world.replace_coordinator(&[]);
        let mut all = Model::new();
        shown(&mut world, "", &mut all);
        assert_eq!(all, model, "seed {seed}");
        let files = world.bucket.keys().filter(|path| !path.ends_with('/'));
        assert_eq!(
            files.count(),
            model.values().flatten().count(),
            "seed {seed}"
        );
    }
}
