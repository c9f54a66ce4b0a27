//! The table of contents of a tier's unit.
#![cfg_attr(not(test), no_main)]

#[cfg(not(test))]
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    larder_node_cache::fuzz::toc(bytes);
});
