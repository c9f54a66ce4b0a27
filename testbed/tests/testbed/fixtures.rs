//! The page cache, daemon and metrics helpers.

use std::process::Command;

use larder_testbed::{Daemon, Metrics, content, page_cache};

#[test]
fn eviction_drops_the_named_folder_and_no_other() {
    // Beside the build, since /tmp may be a tmpfs.
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [dropped, kept] = ["dropped", "kept"].map(|name| root.path().join(name));
    content::write_file(&dropped.join("deep/f"), 1, 1 << 20);
    content::write_file(&kept.join("f"), 2, 1 << 20);
    assert!(page_cache::residency(&dropped).resident_pages > 0);
    page_cache::evict([&dropped]);
    assert_eq!(page_cache::residency(&dropped).resident_pages, 0);
    assert!(page_cache::residency(&kept).resident_pages > 0);
}

#[test]
fn a_daemon_that_exits_without_mounting_leaves_its_words() {
    let at = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "echo no bucket >&2; exit 3"]);
    let exited = Daemon::start(command, at.path()).unwrap_err();
    assert_eq!(
        (exited.status.code(), exited.stderr.as_str()),
        (Some(3), "no bucket\n")
    );
}

#[test]
fn metrics_are_summed_by_whole_name_and_label() {
    let metrics = Metrics("# HELP m x\nm{tier=\"a\"} 1\nm{tier=\"b\"} 2\nm_more 4\n".into());
    assert_eq!(metrics.sum("m", &[]), Some(3.0));
    assert_eq!(metrics.sum("m", &[("tier", "b")]), Some(2.0));
    assert_eq!(metrics.sum("m_more", &[]), Some(4.0));
    assert_eq!(metrics.sum("absent", &[]), None);
}
