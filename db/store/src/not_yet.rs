//! What a lookup or a commit has to wait for.

use event_listener::{Event, EventListener};

/// The answer cannot be given now. Nothing has been changed, and the caller asks again later.
#[derive(Debug)]
pub enum NotYet {
    /// Other work has reserved one of its keys. It needs a [ticket](crate::Ticket) and a turn.
    Turn,
    /// It waits for this event, such as the arrival of a record or room in the log. It needs no
    /// ticket for that.
    Until(EventListener),
}

impl NotYet {
    /// It need wait only for other work to have had the thread.
    pub(crate) fn soon() -> Self {
        let event = Event::new();
        let listener = event.listen();
        event.notify(1);
        Self::Until(listener)
    }
}

#[cfg(test)]
impl PartialEq for NotYet {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}
