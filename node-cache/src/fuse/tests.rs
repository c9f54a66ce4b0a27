use super::abi::{self, opcode};
use super::*;

struct Answer;

impl Handler for Answer {
    fn handle(&self, request: &Request<'_>, reply: Reply) {
        assert_eq!(request.header.opcode, opcode::STATFS);
        reply.send(&abi::StatfsOut {
            files: 42,
            ..Default::default()
        });
    }
}

#[test]
fn a_successor_answers_the_request_that_a_dead_server_had_taken() {
    let at = tempfile::tempdir().unwrap();
    let first = Connection::establish(mount("test", at.path()).unwrap(), None).unwrap();
    let resends = first.features().has(abi::init::HAS_RESEND);
    assert!(resends, "this test needs Linux 6.9 or later");
    let path = at.path().to_owned();
    let reader = std::thread::spawn(move || rustix::fs::statfs(&path).unwrap().f_files);
    let mut buffer = vec![0; connection::REQUEST_BUFFER];
    let taken = first.receive(&mut buffer).unwrap().unwrap();
    assert_eq!(taken.header.opcode, opcode::STATFS);

    let (device, features) = (
        first.device().try_clone_to_owned().unwrap(),
        first.features(),
    );
    drop(first);
    serve(Connection::adopt(device, features).unwrap(), Answer).unwrap();

    assert_eq!(reader.join().unwrap(), 42);
    unmount(at.path()).unwrap();
}

#[test]
fn messages_have_the_kernels_sizes() {
    assert_eq!(size_of::<abi::InHeader>(), 40);
    assert_eq!(size_of::<abi::InitOut>(), 64);
    assert_eq!(size_of::<abi::EntryOut>(), 128);
    assert_eq!(size_of::<abi::AttrOut>(), 104);
    assert_eq!(size_of::<abi::StatfsOut>(), 80);
    assert_eq!(size_of::<abi::IoctlIn>(), 32);
    assert_eq!(size_of::<abi::IoctlOut>(), 16);
}
