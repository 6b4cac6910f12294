//! What a lookup or a commit has to wait for.

use event_listener::{Event, EventListener};

use crate::cold::Fetches;

/// The answer cannot be given now. Nothing has been changed, and the caller asks again later.
#[derive(Debug)]
pub enum NotYet {
    /// Other work has reserved one of its keys. It needs a [ticket](crate::Ticket) and a turn.
    Turn,
    /// It waits for this event, such as the arrival of a record or room in the log. It needs no
    /// ticket for that.
    Until(EventListener),
    /// It waits for values from the disk. It finds them only if it still has this when it asks again.
    Disk(Box<Fetches>),
}

impl NotYet {
    /// Adds it to what some work is waiting for, so that its reads from the disk overlap.
    pub fn join(self, awaited: &mut Option<Self>) -> &Self {
        match awaited {
            Some(first) => first.add(self),
            None => *awaited = Some(self),
        }
        awaited.as_ref().expect("it has one now")
    }

    /// The same for work that has been told to wait already. What is of another kind comes up again later.
    pub fn add(&mut self, other: Self) {
        if let (Self::Disk(fetches), Self::Disk(others)) = (self, other) {
            fetches.extend(&others);
        }
    }

    /// Whether the work should ask for nothing more before this is over.
    pub fn is_enough(&self) -> bool {
        matches!(self, Self::Disk(fetches) if fetches.is_full())
    }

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
