use super::*;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const PIECE: u64 = 128 * KIB;
const SIZE: u64 = 2048 * MIB;
const SHARE: u64 = 64 * MIB;

/// Plays reads, and remembers what was fetched and which reads that left uncovered.
struct Reader {
    policy: Readahead,
    parts: Vec<Range<u64>>,
    uncovered: usize,
}

impl Reader {
    fn new(size: u64) -> Self {
        Self {
            policy: Readahead::new(size),
            parts: Vec::new(),
            uncovered: 0,
        }
    }

    /// Reads in the kernel's pieces.
    fn read(&mut self, start: u64, len: u64) {
        for at in (start..start + len).step_by(PIECE as usize) {
            let piece = at..(at + PIECE).min(start + len);
            let is_miss = !self.covers(&piece);
            self.policy.observe(piece.clone(), is_miss, SHARE, |part| {
                assert!(part.start < part.end && part.end - part.start <= BLOCK);
                self.parts.push(part);
                true
            });
            self.uncovered += usize::from(!self.covers(&piece));
        }
    }

    fn covers(&self, piece: &Range<u64>) -> bool {
        let has = |byte| self.parts.iter().rev().any(|part| part.contains(&byte));
        has(piece.start) && has(piece.end - 1)
    }

    fn fetched(&self) -> u64 {
        self.parts.iter().map(|part| part.end - part.start).sum()
    }
}

#[test]
fn a_sequential_reader_gets_each_byte_once_and_its_whole_share_ahead() {
    let mut reader = Reader::new(SIZE);
    reader.read(0, 8 * MIB);
    assert_eq!(reader.fetched(), 8 * MIB + SHARE);
    reader.read(8 * MIB, SIZE - 8 * MIB);
    assert_eq!((reader.fetched(), reader.uncovered), (SIZE, 0));
}

#[test]
fn pieces_that_arrive_out_of_order_are_still_one_stream() {
    let mut reader = Reader::new(SIZE);
    for piece in 0..64 {
        reader.read(100 * MIB + (piece ^ 1) * PIECE, PIECE);
    }
    assert!(reader.fetched() >= SHARE);
}

#[test]
fn threads_on_distant_parts_split_the_share() {
    let mut reader = Reader::new(SIZE);
    for piece in 0..800 {
        for start in [0, 300, 1000, 1500] {
            reader.read(start * MIB + piece * PIECE, PIECE);
        }
    }
    let ahead = reader.fetched() - 400 * MIB;
    assert!((SHARE / 2..=SHARE).contains(&ahead), "{ahead}");
    assert!(reader.uncovered <= 8, "{}", reader.uncovered);
}

#[test]
fn stray_reads_trigger_nothing() {
    let (mut reader, mut random) = (Reader::new(SIZE), fastrand::Rng::with_seed(1));
    for _ in 0..50 {
        reader.read(random.u64(1..SIZE / PIECE) * PIECE, PIECE);
    }
    assert_eq!(reader.parts, []);
}

#[test]
fn random_records_cost_little_more_than_their_bytes() {
    let (mut reader, mut random) = (Reader::new(100 * SIZE), fastrand::Rng::with_seed(1));
    for _ in 0..500 {
        reader.read(random.u64(1..100_000) * MIB, MIB);
    }
    assert!(reader.fetched() < 550 * MIB, "{}", reader.fetched());
    assert!(reader.uncovered < 20, "{}", reader.uncovered);
}

#[test]
fn a_strided_reader_finds_its_records_fetched_and_the_gaps_left_alone() {
    let mut reader = Reader::new(SIZE);
    for record in 0..100 {
        let start = 3 * MIB + record * 10_000_000;
        reader.read(start - start % (4 * KIB), 64 * KIB);
    }
    assert!(reader.uncovered <= 4, "{}", reader.uncovered);
    assert!(reader.fetched() < 20 * MIB, "{}", reader.fetched());
}

#[test]
fn a_file_of_a_few_megabytes_is_one_request() {
    let mut reader = Reader::new(2_800_000);
    reader.read(0, 2_800_000);
    assert_eq!((reader.parts.len(), reader.fetched()), (1, 2_800_000));
}

#[test]
fn a_refused_part_is_offered_again() {
    let mut reader = Reader::new(SIZE);
    for at in (0..8 * MIB).step_by(PIECE as usize) {
        reader
            .policy
            .observe(at..at + PIECE, true, SHARE, |_| false);
    }
    reader.read(8 * MIB, PIECE);
    assert_eq!(reader.fetched(), SHARE);
}

#[test]
fn a_second_pass_over_a_file_is_read_ahead_like_the_first() {
    let mut reader = Reader::new(12 * MIB);
    for _ in 0..3 {
        reader.parts.clear();
        reader.read(0, 12 * MIB);
        assert_eq!((reader.fetched(), reader.uncovered), (12 * MIB, 0));
    }
}

#[test]
fn what_was_dropped_during_a_pause_is_read_ahead_again() {
    let mut reader = Reader::new(SIZE);
    reader.read(0, 8 * MIB);
    reader.parts.clear();
    reader.read(8 * MIB, 50 * MIB);
    assert_eq!(reader.uncovered, 0);
}

#[test]
fn records_of_uneven_length_are_read_ahead_with_bounded_waste() {
    let (mut reader, mut random) = (Reader::new(100 * SIZE), fastrand::Rng::with_seed(1));
    let mut read = 0;
    for _ in 0..100 {
        let len = random.u64(32..64) * PIECE;
        reader.read(random.u64(1..100_000) * MIB, len);
        read += len;
    }
    assert!(
        reader.fetched() < read * 5 / 2,
        "{}",
        reader.fetched() / read
    );
    assert!(reader.uncovered <= 200, "{}", reader.uncovered);
}

#[test]
fn one_large_first_read_opens_the_window_at_once() {
    let mut fetched = 0;
    Readahead::new(SIZE).observe(0..MIB, true, SHARE, |part| {
        fetched = part.end;
        true
    });
    assert_eq!(fetched, GROWTH * MIB);
}
