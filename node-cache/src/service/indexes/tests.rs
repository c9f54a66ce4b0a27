use super::*;

fn id(number: usize) -> SnapshotId {
    SnapshotId::of(&number.to_le_bytes())
}

#[test]
fn the_longest_idle_go_first() {
    // Sizes from the oldest to the newest, with room for 3 indexes and 10 bytes.
    let cases: [(&[u64], &[usize]); 4] = [
        (&[3, 3, 4], &[]),
        (&[3, 4, 4], &[0]),
        (&[1, 1, 1, 1, 1], &[1, 0]),
        (&[5, 5, 11], &[2]),
    ];
    for (sizes, expected) in cases {
        let idle = sizes.iter().enumerate().map(|(at, &size)| Idle {
            id: id(at),
            size,
            last_use: SystemTime::UNIX_EPOCH + Duration::from_secs(at as u64),
        });
        let expected: Vec<_> = expected.iter().copied().map(id).collect();
        assert_eq!(victims(idle.collect(), 10, 3), expected, "{sizes:?}");
    }
}

#[tokio::test]
async fn only_idle_indexes_and_cut_downloads_are_deleted() {
    let dir = tempfile::tempdir().unwrap();
    for name in [id(0).to_string(), id(1).to_string(), "partial-x".into()] {
        let file = File::create(dir.path().join(name)).unwrap();
        file.set_len(MAX_IDLE_BYTES + 1).unwrap();
    }
    let indexes = Indexes::open(dir.path().to_owned());
    assert_eq!(indexes.prune([id(1)].into()).await.unwrap(), [id(1)]);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_hung_disk_counts_as_a_broken_one_until_it_answers() {
    let dir = tempfile::tempdir().unwrap();
    let mut indexes = Indexes::open(dir.path().to_owned());
    // Opening a FIFO waits for a writer.
    let hung = dir.path().join(id(0).to_string());
    rustix::fs::mkfifoat(rustix::fs::CWD, &hung, rustix::fs::Mode::RWXU).unwrap();
    indexes.patience = Duration::from_millis(50);
    let loaded = indexes.load(id(0)).await;
    indexes.patience = PATIENCE;
    let received = indexes.receive(id(1), futures::stream::empty()).await;
    let pruned = indexes.prune(HashSet::new()).await;
    let _writer = File::options().read(true).write(true).open(&hung).unwrap();
    assert!(loaded.is_none() && matches!(received, Err(Error::File { .. })));
    assert!(pruned.unwrap_err().to_string().contains("slow or hung"));
    let recovery = async {
        while indexes.prune(HashSet::new()).await.is_err() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(PATIENCE, recovery).await.unwrap();
}
