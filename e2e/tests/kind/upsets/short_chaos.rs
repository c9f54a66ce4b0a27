//! The short form of `make chaos`.

use std::time::Duration;

use larder_e2e::chaos::{self, Ends, FAULTS, Plan};

/// The other tests here have the faults that restart something.
#[test]
fn each_fault_of_a_source_or_a_disk_harms_no_read_and_leaks_no_credential() {
    let faults = FAULTS.iter().filter(|fault| fault.ends <= Ends::Worker);
    let verdict = chaos::run(&Plan {
        seed: 5,
        length: Duration::ZERO,
        faults: faults.collect(),
    });
    println!("{verdict}");
    assert_eq!(verdict.failures(), [""; 0]);
}
