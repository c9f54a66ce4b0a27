//! A live folder's roster and durability on the wire.

use larder_core::live::roster::{Durability, Member, MemberId, Roster};

use crate::operator::{self as wire, folder, roster};

impl From<Roster> for wire::Roster {
    fn from(roster: Roster) -> Self {
        let member = |member: Member| roster::Member {
            id: member.id.0,
            name: member.name,
            address: member.address.map(|it| it.to_string()).unwrap_or_default(),
        };
        Self {
            revision: roster.revision,
            epoch: roster.epoch,
            coordinator: roster.coordinator.0,
            members: roster.members.into_iter().map(member).collect(),
            lost: roster.lost.iter().map(|id| id.0).collect(),
        }
    }
}

impl From<wire::Roster> for Roster {
    fn from(roster: wire::Roster) -> Self {
        let member = |member: roster::Member| Member {
            id: MemberId(member.id),
            name: member.name,
            address: member.address.parse().ok(),
        };
        Self {
            revision: roster.revision,
            epoch: roster.epoch,
            coordinator: MemberId(roster.coordinator),
            members: roster.members.into_iter().map(member).collect(),
            lost: roster.lost.into_iter().map(MemberId).collect(),
        }
    }
}

impl From<folder::Durability> for Durability {
    fn from(durability: folder::Durability) -> Self {
        match durability {
            folder::Durability::Node => Self::Node,
            folder::Durability::Peer => Self::Peer,
            folder::Durability::Source => Self::Source,
        }
    }
}
