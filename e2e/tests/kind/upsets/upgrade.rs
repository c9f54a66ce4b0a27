//! The release is upgraded and the control plane stops, and a job reads on.

use larder_e2e::release::{self, Restore};
use larder_e2e::{ApiOutage, FIRST, Role, Team, canary};

#[test]
fn a_job_reads_on_through_an_upgrade_and_then_without_operator_and_api_server() {
    let team = Team::alone("upgrade");
    let source = team.source();
    let job = team.reader(FIRST);

    let old = release::image();
    release::upgrade_image();
    assert_ne!(release::image(), old);
    println!("pause at an upgrade: {:.2?}", job.goes_on());
    FIRST.settle();
    canary::assert_nowhere();

    let _restore = Restore::later();
    release::scale_operator(0);
    let _outage = ApiOutage::begin();
    for role in [Role::Worker, Role::Parent] {
        FIRST.crash(role);
        FIRST.pid(Role::Worker);
        // By now the job has most files cached.
        FIRST.wipe_disk_tier();
        source.serves(10);
        job.goes_on();
    }
    ApiOutage::ask().unwrap_err();
}
