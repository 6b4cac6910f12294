//! The faults, and the ends of faults, that are to come.

use std::collections::BTreeMap;

use splinter_virtual::NEVER;

use crate::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    Strike(Fault),
    Start,
    FreeDisk,
    RepairDisk,
    RevivePath,
    /// A stall or a delay is over, and time must not skip past that.
    Wake,
}

/// The events to come.
#[derive(Default)]
pub(super) struct Agenda {
    /// By their times, and then in the order of their adding.
    events: BTreeMap<(u64, usize), Event>,
    added: usize,
    pub(super) is_start_due: bool,
}

impl Agenda {
    pub(super) fn add(&mut self, time_ns: u64, event: Event) {
        self.added += 1;
        self.events.insert((time_ns, self.added), event);
    }

    pub(super) fn wake_ns(&self) -> u64 {
        self.events.first_key_value().map_or(NEVER, |((time_ns, _), _)| *time_ns)
    }

    pub(super) fn take_due(&mut self, now_ns: u64) -> Option<Event> {
        self.events
            .first_entry()
            .filter(|first| first.key().0 <= now_ns)
            .map(|first| first.remove())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }
}
