//! Seeded content: each seed names an endless, incompressible stream that can be entered anywhere.

use std::fs::File;
use std::io::Write;
use std::path::Path;

/// Fills `buffer` with the stream of `seed`, from `offset` on.
pub fn fill(seed: u64, offset: u64, buffer: &mut [u8]) {
    let mut stream = blake3::Hasher::new()
        .update(&seed.to_le_bytes())
        .finalize_xof();
    stream.set_position(offset);
    stream.fill(buffer);
}

/// `len` bytes of the stream of `seed`, from `offset` on.
pub fn at(seed: u64, offset: u64, len: usize) -> Vec<u8> {
    let mut buffer = vec![0; len];
    fill(seed, offset, &mut buffer);
    buffer
}

/// The first `len` bytes of the stream of `seed`.
pub fn bytes(seed: u64, len: usize) -> Vec<u8> {
    at(seed, 0, len)
}

/// Writes the first `len` bytes of the stream of `seed` to `path`, making its folders.
pub fn write_file(path: &Path, seed: u64, len: u64) {
    const STEP: u64 = 4 << 20;
    std::fs::create_dir_all(path.parent().expect("a file has a folder")).expect("make the folder");
    let mut file = File::create(path).expect("create the file");
    let mut buffer = vec![0; len.min(STEP) as usize];
    for offset in (0..len).step_by(STEP as usize) {
        let piece = &mut buffer[..(len - offset).min(STEP) as usize];
        fill(seed, offset, piece);
        file.write_all(piece).expect("write the file");
    }
}
