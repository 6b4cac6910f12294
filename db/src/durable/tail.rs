//! The end of a group's log, which each of its servers keeps in memory for standbys that are behind.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use splinter_log::entry;
use splinter_wire::Version;

/// How long a block that recovery gathers may grow.
const RECOVERED_BLOCK_BYTES: usize = 256 << 10;

/// A place in a group's log: after every entry up to a version, the last of which the primary of an
/// epoch logged. Two logs that have a place in common agree up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    /// It is 0 in a log that is no whole copy of a group's, and then matches no other.
    pub(crate) epoch: u64,
    pub(crate) version: u64,
}

/// Entries of one epoch.
#[derive(Clone)]
pub(crate) struct Block {
    pub(crate) end: Position,
    pub(crate) entries: Arc<Vec<u8>>,
    /// The bytes of all blocks so far, with this one.
    end_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Tail {
    /// Where the first block begins.
    start: Position,
    start_bytes: u64,
    blocks: VecDeque<Block>,
    /// It keeps this much, and more only for a standby that needs it.
    bytes_max: u64,
    /// What follows this version is needed.
    needed_after: Option<Version>,
}

impl Tail {
    pub(crate) fn new(bytes_max: u64) -> Self {
        Self { bytes_max, ..Self::default() }
    }

    pub(super) fn with_limit(self, bytes_max: u64) -> Self {
        Self { bytes_max, ..self }
    }

    pub(crate) fn end(&self) -> Position {
        self.blocks.back().map_or(self.start, |block| block.end)
    }

    pub(super) fn has_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    fn end_bytes(&self) -> u64 {
        self.blocks.back().map_or(self.start_bytes, |block| block.end_bytes)
    }

    /// Forgets every block, and goes on from `start`.
    pub(crate) fn restart(&mut self, start: Position) {
        self.start = start;
        self.blocks.clear();
    }

    pub(crate) fn push(&mut self, end: Position, entries: Vec<u8>) {
        let end_bytes = self.end_bytes() + entries.len() as u64;
        self.blocks.push_back(Block { end, entries: entries.into(), end_bytes });
        let is_needed =
            |it: &Block| self.needed_after.is_some_and(|after| after.0 < it.end.version);
        while end_bytes - self.start_bytes > self.bytes_max
            && let Some(first) = self.blocks.pop_front_if(|first| !is_needed(first))
        {
            (self.start, self.start_bytes) = (first.end, first.end_bytes);
        }
    }

    /// Adds an entry that recovery has read. Those of one version stay in one block.
    pub(super) fn push_recovered(&mut self, end: Position, fields: &[u8]) {
        let goes_on = |last: &&mut Block| {
            last.end == end
                || (last.end.epoch == end.epoch && last.entries.len() < RECOVERED_BLOCK_BYTES)
        };
        let Some(last) = self.blocks.back_mut().filter(goes_on) else {
            let mut entries = Vec::new();
            entry::put_encoded(Version(end.version), fields, &mut entries);
            return self.push(end, entries);
        };
        let (before, entries) = (last.entries.len(), Arc::make_mut(&mut last.entries));
        entry::put_encoded(Version(end.version), fields, entries);
        (last.end, last.end_bytes) = (end, last.end_bytes + (entries.len() - before) as u64);
    }

    /// The place of the first block with anything after `version`, and where that block begins.
    fn find(&self, version: Version) -> (usize, Position, u64) {
        let place = self.blocks.partition_point(|block| block.end.version <= version.0);
        let before = place.checked_sub(1).map(|before| &self.blocks[before]);
        let (start, bytes) =
            before.map_or((self.start, self.start_bytes), |it| (it.end, it.end_bytes));
        (place, start, bytes)
    }

    /// Whether a log that ends there is the beginning of this one, and all the rest is here.
    pub(crate) fn continues(&self, position: Position) -> bool {
        let (place, start, _) = self.find(Version(position.version));
        let is_within = |block: &Block| start < position && block.end.epoch == position.epoch;
        let is_known = start == position || self.blocks.get(place).is_some_and(is_within);
        position.epoch > 0 && start.version <= position.version && is_known
    }

    /// The next entries after `version`, if there are any yet. Fails if they have been forgotten.
    pub(crate) fn after(&self, version: Version) -> Result<Option<Block>, Forgotten> {
        let (place, start, _) = self.find(version);
        let block = self.blocks.get(place).cloned();
        if start.version >= version.0 {
            return if start.version == version.0 { Ok(block) } else { Err(Forgotten) };
        }
        Ok(block.map(|block| {
            let mut rest = Vec::new();
            let all = entry::split(&block.entries).expect("a block has whole entries");
            for (later, fields) in all.into_iter().filter(|(it, _)| *it > version) {
                entry::put_encoded(later, fields, &mut rest);
            }
            Block { entries: rest.into(), ..block }
        }))
    }

    /// About how much follows `version`.
    pub(crate) fn bytes_after(&self, version: Version) -> u64 {
        self.end_bytes() - self.find(version).2
    }

    /// Says what standbys still need. Tells whether that ends a backlog.
    pub(crate) fn keep_after(&mut self, version: Option<Version>) -> bool {
        let had_backlog = self.has_backlog();
        self.needed_after = version;
        had_backlog && !self.has_backlog()
    }

    /// Whether writers must wait for the standbys.
    pub(super) fn has_backlog(&self) -> bool {
        self.needed_after.is_some_and(|version| self.bytes_after(version) > self.bytes_max)
    }
}

/// A standby is further behind than the tail reaches.
#[derive(Debug)]
pub(crate) struct Forgotten;

#[cfg(test)]
mod tests {
    use super::*;

    fn at(epoch: u64, version: u64) -> Position {
        Position { epoch, version }
    }

    /// Epoch 1 has the versions 11 and 12, and epoch 3 has 13 and 15. Each entry takes 13 bytes.
    fn tail(bytes_max: u64) -> Tail {
        let mut tail = Tail::new(bytes_max);
        tail.restart(at(1, 10));
        for (epoch, version) in [(1, 11), (1, 12), (3, 13), (3, 15)] {
            tail.push_recovered(at(epoch, version), &[0]);
        }
        tail
    }

    fn versions_after(tail: &Tail, version: u64) -> Vec<u64> {
        let block = tail.after(Version(version)).unwrap().unwrap();
        entry::split(&block.entries).unwrap().iter().map(|(version, _)| version.0).collect()
    }

    #[test]
    fn it_continues_only_its_own_beginnings() {
        let tail = tail(1000);
        for position in [at(1, 10), at(1, 11), at(1, 12), at(3, 13), at(3, 15)] {
            assert!(tail.continues(position), "{position:?}");
        }
        for position in [at(0, 11), at(1, 9), at(1, 13), at(1, 20), at(2, 13), at(3, 16)] {
            assert!(!tail.continues(position), "{position:?}");
        }
        assert_eq!(
            [10, 11, 12].map(|it| versions_after(&tail, it)),
            [&[11, 12][..], &[12], &[13, 15]]
        );
    }

    #[test]
    fn it_outgrows_its_limit_only_for_a_standby_and_then_holds_writers_back() {
        let mut tail = tail(30);
        assert!(tail.after(Version(10)).is_err());
        tail.keep_after(Some(Version(12)));
        tail.push(at(3, 16), vec![0; 20]);
        assert_eq!((versions_after(&tail, 12), tail.has_backlog()), (vec![13, 15], true));
        assert!(tail.keep_after(Some(Version(15))));
    }
}
