//! The bytes of what one daemon saves for the next: a version, and a message of `saved.proto`.

use prost::Message;

const VERSION: u8 = 1;

pub fn pack(message: &impl Message) -> Vec<u8> {
    [vec![VERSION], message.encode_to_vec()].concat()
}

/// `None` for a version that this one does not know.
pub fn unpack<M: Message + Default>(bytes: &[u8]) -> Option<M> {
    M::decode(bytes.strip_prefix(&[VERSION])?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::saved::{Duties, Folder, Folders, Mount, Mounts, PeerIdentity, Volume};

    #[test]
    fn version_1_keeps_its_bytes_and_a_later_one_is_not_read() {
        let mounts = vec![Mount {
            path: "m".into(),
            snapshot_id: "i".into(),
            grant: Some(Default::default()),
            volumes: vec![Volume {
                target: "t".into(),
                pod: Some(Default::default()),
            }],
        }];
        let bytes = b"\x01\x0a\x0f\x0a\x01m\x12\x01i\x1a\0\x22\x05\x0a\x01t\x12\0";
        assert_eq!(unpack(bytes), Some(Mounts { mounts }));
        let folders = vec![Folder {
            grant: Some(Default::default()),
            durability: 1,
            path: "m".into(),
            volumes: vec![Default::default()],
        }];
        let bytes = b"\x01\x0a\x09\x0a\0\x10\x01\x1a\x01m\x22\0";
        assert_eq!(unpack(bytes), Some(Folders { folders }));
        let duties = Duties {
            plan: Some(Default::default()),
            grants: vec![Default::default()],
        };
        assert_eq!(pack(&duties), b"\x01\x0a\0\x12\0");
        let identity = PeerIdentity {
            key: b"k".into(),
            certificate: Some(Default::default()),
        };
        assert_eq!(pack(&identity), b"\x01\x0a\x01k\x12\0");
        assert_eq!(unpack::<Mounts>(b"\x02"), None);
    }
}
