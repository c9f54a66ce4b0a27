use super::*;

#[test]
fn shards_commit_side_by_side_and_the_marker_after_them_all() {
    let mut world = World::new();
    let (a, b) = (world.open(A, "0").unwrap(), world.open(B, "1").unwrap());
    world.close(A, a, 1, Pace::Firm);
    world.close(B, b, 2, Pace::Firm);
    world.write(A, "done");
    assert_eq!(world.granted_paths(), ["0", "1"]);
    let first = world.granted(0).remove(0);
    world.finish(first);
    assert_eq!(world.granted_paths(), ["1"]);
    world.replace_coordinator(&[]);
    assert_eq!(world.granted_paths(), ["1"]);
}

#[test]
fn a_known_marker_waits_even_for_what_was_closed_while_it_was_open() {
    let mut world = World::new();
    let latest = world.open(A, "latest").unwrap();
    world.write(B, "shard");
    world.close(A, latest, 9, Pace::Firm);
    assert_eq!(world.granted_paths(), ["shard"]);
}

#[test]
fn an_old_checkpoint_goes_after_the_new_one_has_come_and_loses_its_marker_first() {
    for marker in [".metadata", "finished"] {
        let mut world = World::new();
        world.mkdir("old");
        let files = ["old/a".into(), "old/b".into(), format!("old/{marker}")];
        files.iter().for_each(|path| world.write(A, path));
        world.drain();
        world.replace_coordinator(&[]);
        world.history.clear();

        world.write(B, "new");
        for path in [&files[2], &files[0], &files[1]] {
            world.stat(path).unwrap();
            world.apply(A, Op::Unlink(path.clone())).unwrap();
        }
        world.apply(A, Op::Rmdir("old".into())).unwrap();
        world.drain();
        assert_eq!(
            world.history,
            ["+new", &format!("-old/{marker}"), "-old/b", "-old/a"]
        );
    }
}

#[test]
fn a_renamed_folder_is_copied_in_the_order_of_its_writing_before_any_of_it_is_deleted() {
    let mut world = World::new();
    world.mkdir("tmp");
    for path in ["tmp/z", "tmp/y", "tmp/x"] {
        world.write(A, path);
    }
    world.drain();
    world.replace_coordinator(&[]);
    world.history.clear();
    world.rename(B, "tmp", "step").unwrap();
    world.drain();
    assert_eq!(
        world.history[..4],
        ["+step/z", "+step/y", "+step/x", "-tmp/x"]
    );
    assert_eq!(
        Vec::from_iter(world.bucket.keys()),
        ["step/x", "step/y", "step/z"]
    );
}

#[test]
fn a_file_that_is_changed_and_renamed_at_once_is_uploaded_only_under_its_last_name() {
    let mut world = World::new();
    world.write(A, ".tmp1");
    world
        .apply(
            A,
            Op::Change {
                path: ".tmp1".into(),
                mode: Some(0o600),
                mtime: None,
            },
        )
        .unwrap();
    world.rename(A, ".tmp1", "model").unwrap();
    world.drain();
    assert_eq!(world.history, ["+model"]);
    assert_eq!(world.bucket["model"].meta.mode, 0o600);
}

#[test]
fn logs_that_are_closed_after_each_line_share_uploads_but_never_cross_a_checkpoint() {
    let mut world = World::new();
    for path in ["a.log", "b.log"] {
        world.write(A, path);
    }
    world.drain();
    world.history.clear();
    let mut size = 10;
    let mut append = |world: &mut World, path| {
        let draft = world.open(A, path).unwrap();
        size += 1;
        world.close(A, draft, size, Pace::Append);
    };
    for _ in 0..50 {
        for path in ["a.log", "b.log"] {
            append(&mut world, path);
        }
    }
    world.write(B, "checkpoint-1");
    append(&mut world, "a.log");
    world.drain();
    assert_eq!(
        world.history,
        ["+b.log", "+a.log", "+checkpoint-1", "+a.log"]
    );
    assert_eq!(world.bucket["a.log"].size, 111);
}

#[test]
fn what_waited_for_a_lost_member_is_set_aside_and_the_old_checkpoint_stays() {
    let mut world = World::new();
    for path in ["old", "latest"] {
        world.write(A, path);
    }
    world.drain();
    let own = world.open(A, "shard-0").unwrap();
    world.write(B, "shard-1");
    world.close(A, own, 77, Pace::Firm);
    world.write(A, "latest.tmp");
    world.write(A, "notes");
    world.rename(A, "latest.tmp", "latest").unwrap();
    world.apply(A, Op::Unlink("old".into())).unwrap();
    let before = world.bucket["latest"].size;

    let loss = world.replace_coordinator(&[B]).unwrap();
    assert_eq!(loss.set_aside, ["lost+found/latest", "lost+found/notes"]);
    world.write(A, "next");
    world.drain();
    let expected = [
        "latest",
        "lost+found/latest",
        "lost+found/notes",
        "next",
        "old",
        "shard-0",
    ];
    assert_eq!(Vec::from_iter(world.bucket.keys()), expected);
    assert_eq!(world.bucket["latest"].size, before);
    assert_eq!(world.stat("shard-1"), Err(Refusal::NotFound));
}

#[test]
fn nothing_is_set_aside_when_a_buddy_has_inherited() {
    let mut world = World::new();
    world.write(B, "shard");
    world.write(A, "latest");
    let steps = world.accounts[&B].steps.clone();
    let heir = world.accounts.get_mut(&A).unwrap();
    heir.steps.extend(steps);
    heir.inherited.push(B);
    assert_eq!(world.replace_coordinator(&[B]), None);
    world.drain();
    assert_eq!(world.history, ["+shard", "+latest"]);
}

#[test]
fn a_file_has_one_writer_which_follows_it_through_a_rename_and_a_new_coordinator() {
    let mut world = World::new();
    let draft = world.open(A, "a").unwrap();
    world.rename(B, "a", "b").unwrap();
    world.replace_coordinator(&[]);
    assert_eq!(world.open(B, "b"), Err(Refusal::Claimed));
    world.close(A, draft, 5, Pace::Firm);
    world.drain();
    assert_eq!(world.history, ["+b"]);
}

#[test]
fn only_a_folder_that_stays_empty_gets_a_marker() {
    let mut world = World::new();
    for path in ["empty", "full", "gone"] {
        world.mkdir(path);
    }
    world.write(A, "full/file");
    world.apply(A, Op::Rmdir("gone".into())).unwrap();
    world.drain();
    assert_eq!(Vec::from_iter(world.bucket.keys()), ["empty/", "full/file"]);
}

#[test]
fn a_refresh_shows_what_another_tool_did_and_keeps_open_files() {
    let mut world = World::new();
    for path in ["kept", "deleted"] {
        world.write(A, path);
    }
    world.drain();
    let draft = world.open(A, "open").unwrap();
    let stored = world.bucket.remove("deleted").unwrap();
    world.bucket.insert("added/file".into(), stored);
    let kept = world.stat("kept");
    world.books.refresh(world.listing());
    assert_eq!(
        (world.stat("kept"), world.stat("deleted")),
        (kept, Err(Refusal::NotFound))
    );
    assert_eq!(world.stat("added/file").unwrap().kind(), Kind::File);
    world.close(A, draft, 1, Pace::Firm);
}

#[test]
fn a_log_is_told_from_a_checkpoint() {
    for (path, head, appends, expected) in [
        ("out.txt", &b"step 1\n"[..], false, true),
        ("events.out.tfevents.1", b"\0\x01", false, true),
        ("records.bin", b"\0\x01", true, true),
        ("model.pt", b"PK\x03\x04\0\n", false, false),
        ("index.json", b"{\n", false, false),
        ("latest", b"step-1\n", true, false),
        ("empty.log", b"", true, false),
    ] {
        assert_eq!(
            logs::is_log(path, head.len() as u64, head, appends),
            expected,
            "{path}"
        );
    }
}

#[test]
fn a_known_marker_keeps_its_place_when_its_folder_is_renamed() {
    let mut world = World::new();
    world.mkdir("tmp");
    for path in ["tmp/.metadata", "tmp/DONE"] {
        world.write(A, path);
    }
    world.drain();
    world.rename(A, "tmp", "step").unwrap();
    world.drain();
    assert_eq!(world.history[2..4], ["+step/.metadata", "+step/DONE"]);
}
