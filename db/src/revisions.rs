//! The revisions of one extension: the installed one, and the few before it to roll back to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalog::{Attachment, RevisionHead};

/// How many revisions are kept, the installed one included.
pub(crate) const REVISIONS_MAX: usize = 8;

#[derive(Clone)]
pub(crate) struct Revision {
    pub(crate) id: RevisionId,
    /// Only the installed revision is loaded.
    pub(crate) artifact: Attachment,
}

/// Tells a revision from every other, on any server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RevisionId {
    pub(crate) number: u64,
    pub(crate) installed_s: Option<u64>,
    checksum: [u8; 32],
}

/// By number. The last is the installed one.
#[derive(Clone, Default)]
pub(crate) struct Revisions(BTreeMap<u64, Revision>);

impl Revisions {
    /// Makes this the last revision, and forgets those that it does not keep.
    pub(crate) fn add(&mut self, head: &RevisionHead, artifact: Attachment) {
        let &RevisionHead { number, installed_s, ref kept } = head;
        self.0.retain(|earlier, _| *earlier < number && kept.contains(earlier));
        for earlier in self.0.values_mut() {
            if let Attachment::Extension(_) = earlier.artifact {
                earlier.artifact = Attachment::Artifact(earlier.artifact.bytes().into());
            }
        }
        let checksum = blake3::hash(artifact.bytes()).into();
        let id = RevisionId { number, installed_s, checksum };
        self.0.insert(number, Revision { id, artifact });
    }

    pub(crate) fn get(&self, number: u64) -> Option<&Revision> {
        self.0.get(&number)
    }

    pub(crate) fn oldest_first(&self) -> impl DoubleEndedIterator<Item = &Revision> {
        self.0.values()
    }

    pub(crate) fn ids(&self) -> Vec<RevisionId> {
        self.oldest_first().map(|revision| revision.id).collect()
    }

    /// What the revisions before the installed one count against their tenant's quota.
    pub(crate) fn earlier_bytes(&self) -> i64 {
        self.oldest_first().rev().skip(1).map(|it| it.artifact.bytes().len() as i64).sum()
    }

    /// What to [add](Self::add), in turn, to make these revisions again.
    pub(crate) fn into_steps(self) -> impl Iterator<Item = (RevisionHead, Attachment)> {
        heads(&self.ids()).into_iter().zip(self.0.into_values().map(|it| it.artifact))
    }
}

/// The heads by which these revisions, oldest first, come to be the only ones.
pub(crate) fn heads(ids: &[RevisionId]) -> Vec<RevisionHead> {
    let head = |(place, id): (usize, &RevisionId)| RevisionHead {
        number: id.number,
        installed_s: id.installed_s,
        kept: ids[..place].iter().map(|earlier| earlier.number).collect(),
    };
    ids.iter().enumerate().map(head).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_replayed_over_any_later_snapshot_gives_the_same_revisions() {
        let log = [(1, vec![]), (2, vec![1]), (3, vec![1, 2]), (4, vec![1, 3]), (5, vec![3, 4])];
        let replay = |mut revisions: Revisions, entries: &[(u64, Vec<u64>)]| {
            for (number, kept) in entries.iter().cloned() {
                let artifact = Attachment::Artifact(vec![0; number as usize].into());
                revisions.add(&RevisionHead { number, installed_s: None, kept }, artifact);
            }
            revisions
        };
        let whole = replay(Revisions::default(), &log);
        assert_eq!((whole.ids().len(), whole.earlier_bytes()), (3, 3 + 4));
        for shown in 0..=log.len() {
            let mut snapshot = Revisions::default();
            let steps = replay(Revisions::default(), &log[..shown]).into_steps();
            steps.for_each(|(head, artifact)| snapshot.add(&head, artifact));
            for begun in 0..=shown {
                assert_eq!(replay(snapshot.clone(), &log[begun..]).ids(), whole.ids());
            }
        }
    }
}
