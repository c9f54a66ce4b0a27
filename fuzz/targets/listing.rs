//! A page of a listing of S3, GCS or Azure.
#![cfg_attr(not(test), no_main)]

#[cfg(not(test))]
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    larder_origin::fuzz::listing(bytes);
});
