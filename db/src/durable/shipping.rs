//! The journal's part in a group: whose entries it takes, and how far the standbys have them.

use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{MappedMutexGuard, MutexGuard};
use splinter_log::entry::{self, Body};
use splinter_wire::Version;

use super::Journal;
use super::tail::{Position, Tail};

/// What becomes of the log writer's cuts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cuts {
    /// Nobody else wants them.
    Private,
    /// They join the tail, in this epoch.
    Shipped(u64),
    /// They hold what a primary has sent, which is in the tail already.
    Received,
}

pub(super) struct Shipping {
    pub(super) cuts: Cuts,
    pub(super) tail: Tail,
    /// The version with which the last copy became whole.
    pub(super) copied: Version,
}

impl Journal {
    pub(crate) fn tail(&self) -> MappedMutexGuard<'_, Tail> {
        MutexGuard::map(self.shipping.lock(), |it| &mut it.tail)
    }

    /// All that has been appended so far must have been cut, unless it was [`Cuts::Private`].
    pub(crate) fn set_cuts(&self, cuts: Cuts) {
        self.shipping.lock().cuts = cuts;
    }

    pub(super) fn ships(&self) -> bool {
        matches!(self.shipping.lock().cuts, Cuts::Shipped(_))
    }

    /// Takes a cut's entries, and tells whether standbys are to have them.
    pub(super) fn ship(&self, Version(version): Version, entries: &[u8]) -> bool {
        let Shipping { cuts, tail, .. } = &mut *self.shipping.lock();
        match *cuts {
            Cuts::Private => tail.restart(Position { epoch: 0, version }),
            Cuts::Shipped(epoch) if version > tail.end().version => {
                tail.push(Position { epoch, version }, entries.into());
                return true;
            }
            Cuts::Shipped(_) | Cuts::Received => {}
        }
        false
    }

    /// Adds to the tail a block that a primary has sent, and that is about to be appended.
    pub(crate) fn note_received(&self, end: Position, entries: &[u8]) {
        let Shipping { tail, copied, .. } = &mut *self.shipping.lock();
        if end.epoch > 0 && tail.end().epoch > 0 {
            return tail.push(end, entries.into());
        }
        tail.restart(end);
        *copied = Version(end.version);
    }

    /// Whether its files hold all that some server had at one time, and not part of a copy.
    pub(crate) fn is_whole(&self) -> bool {
        let Shipping { cuts, tail, copied } = &*self.shipping.lock();
        *cuts != Cuts::Received || (tail.end().epoch > 0 && self.synced() >= *copied)
    }

    /// Has the log refuse this server's own entries from this instant on, or take them again.
    pub(crate) fn set_following(&self, is_following: bool) {
        self.is_following.store(is_following, SeqCst);
        self.buffers.iter().for_each(|buffer| buffer.lock().is_following = is_following);
    }

    pub(crate) fn is_following(&self) -> bool {
        self.is_following.load(SeqCst)
    }

    /// Says up to which version replies need not wait for standbys. Tells whether that is news.
    pub(crate) fn set_replicated(&self, version: Version) -> bool {
        let is_news = self.replicated.swap(version.0, SeqCst) != version.0;
        if is_news && self.has_entries.load(SeqCst) {
            self.writer.unpark();
        }
        is_news
    }

    /// Appends a short entry even if the log is following or has no room. Standbys may need such an
    /// entry before they can end a backlog.
    pub(crate) fn insist(&self, seen: Version, body: &impl Body) -> Version {
        let mut buffer = self.buffers.last().expect("the control thread has one").lock();
        buffer.last = Version(buffer.last.max(seen).0 + 1);
        let version = buffer.last;
        entry::put(version, body, &mut buffer.entries);
        drop(buffer);
        self.hurry();
        version
    }
}
