//! The links to one peer, and which further rails they leave room for.

use smallvec::SmallVec;

use super::plan::Rail;
use super::streams::Handle;
use crate::Transport;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Link {
    pub(super) handle: Handle,
    pub(super) rail: Rail,
    /// Whether this end dialled it, and so spent a source port.
    pub(super) dialled: bool,
    /// Whether it has been silent for too long. It may be only slow, so it stays open until it
    /// answers or is replaced, but it no longer keeps a dial from its rail.
    pub(super) overdue: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Links {
    all: SmallVec<[Link; 1]>,
    /// Whether the node has run out of descriptors or ports, and so takes no spare streams.
    pub(super) frugal: bool,
}

impl Links {
    pub(super) fn push(&mut self, link: Link) {
        self.all.push(link);
    }

    pub(super) fn remove(&mut self, handle: Handle) -> Option<Link> {
        let at = self.all.iter().position(|link| link.handle == handle)?;
        Some(self.all.remove(at))
    }

    pub(super) fn get_mut(&mut self, handle: Handle) -> Option<&mut Link> {
        self.all.iter_mut().find(|link| link.handle == handle)
    }

    pub(super) fn first(&self) -> Option<Handle> {
        self.all.first().map(|link| link.handle)
    }

    pub(super) fn any_works(&self) -> bool {
        self.working().next().is_some()
    }

    /// Whether a connection on this rail is wanted.
    pub(super) fn have_room_for(&self, rail: Rail) -> bool {
        !self.working().any(|link| link.rail.blocks(rail)) && !self.cannot_afford(rail)
    }

    /// Whether it would be a further stream beside a working link, at a node that is short of them.
    pub(super) fn cannot_afford(&self, rail: Rail) -> bool {
        self.frugal
            && rail.transport != Transport::Cts
            && self.any_works()
            && !self.working().any(|link| link.yields_to(rail))
    }

    /// A link that must go when one on `rail` comes.
    pub(super) fn in_the_way_of(&self, rail: Rail) -> Option<Link> {
        let is_in_the_way =
            |link: &&Link| link.yields_to(rail) || (link.overdue && link.rail.blocks(rail));
        self.all.iter().find(is_in_the_way).copied()
    }

    /// The stream that would be missed least, if there is one to spare.
    pub(super) fn spare(&self) -> Option<Link> {
        let has_several = self.working().count() > 1;
        let streams = self.all.iter().filter(|link| link.rail.transport != Transport::Cts);
        let spare = streams.filter(|link| link.overdue || has_several);
        spare.max_by_key(|link| (link.dialled, link.overdue)).copied()
    }

    fn working(&self) -> impl Iterator<Item = &Link> {
        self.all.iter().filter(|link| !link.overdue)
    }
}

impl Link {
    fn yields_to(&self, rail: Rail) -> bool {
        self.rail.shares_an_interface(rail) || self.rail.exclusivity < rail.exclusivity
    }
}
