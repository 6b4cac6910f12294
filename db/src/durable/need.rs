//! How large the reserve must be, so that the next snapshot finds room and leaves room for another.

/// What that depends on. The next snapshot is the one that is being written, if there is one.
pub(super) struct Need {
    /// The most that a snapshot of the present data takes.
    pub(super) snapshot_bytes: u64,
    /// The largest segment, which is freed by copying what is live of it.
    pub(super) segment_bytes: u64,
    /// The files that the next snapshot frees.
    pub(super) old_bytes: u64,
    /// What has been logged since it began.
    pub(super) new_log_bytes: u64,
    /// The most that has been removed or replaced since then.
    pub(super) removed_bytes: u64,
}

/// What is held back beyond a snapshot's size, for removals and for the next log.
pub(super) fn margin_bytes(snapshot_bytes: u64) -> u64 {
    (64 << 10) + snapshot_bytes / 16
}

impl Need {
    /// The most that the snapshot has yet to write. Having written what is since removed brings it no
    /// nearer to its end.
    pub(super) fn unwritten_bytes(&self, written_bytes: u64) -> u64 {
        self.snapshot_bytes.saturating_sub(written_bytes.saturating_sub(self.removed_bytes))
    }

    /// The size of the reserve while the log has `room_bytes`, all of which may come to be in the snapshot.
    pub(super) fn held_bytes(&self, written_bytes: u64, room_bytes: u64) -> u64 {
        // What is logged during a snapshot may be in both, and then the files that it frees are less
        // than the one after it needs.
        let shortfall_bytes = (self.snapshot_bytes + room_bytes).saturating_sub(self.old_bytes);
        self.unwritten_bytes(written_bytes)
            + room_bytes
            + shortfall_bytes.min(self.new_log_bytes + room_bytes)
            + margin_bytes(self.snapshot_bytes)
            + self.segment_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries every course of a snapshot of a few large records, on a disk with no room but the reserve.
    #[test]
    fn a_snapshot_finds_room_and_leaves_room_for_another() {
        const RECORD_BYTES: u64 = 1 << 20;
        for choice in 0..5_u64.pow(6) {
            let [began, garbage, added, room, written, removed] =
                [0, 1, 2, 3, 4, 5].map(|place| choice / 5_u64.pow(place) % 5 * RECORD_BYTES);
            if written > began + added || removed > began + added {
                continue;
            }
            let (live, old_bytes) = (began + added - removed, began + garbage);
            let need = Need {
                snapshot_bytes: live,
                segment_bytes: 0,
                old_bytes,
                new_log_bytes: added,
                removed_bytes: removed,
            };
            // At worst it had written what was removed, and it writes all that comes.
            let to_write = live - written.saturating_sub(removed) + room;
            let left = need.held_bytes(written, room).checked_sub(to_write);
            assert!(left.is_some_and(|left| left + old_bytes >= live + room), "{choice}");
        }
    }
}
