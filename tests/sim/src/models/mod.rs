//! Models of an application. Each has a first state, chooses requests, and checks their history.

mod append;
mod bank;
mod graph;
mod jobs;
mod model;
mod ranges;
mod registers;
mod ring;

use splinter_workloads::Random;

pub use self::append::check_lists;
pub(crate) use self::model::Model;
pub use self::model::State;
pub use self::ranges::{Verb, check_ranges};
pub use self::registers::check_register;

/// A model, by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Transfers that keep a total.
    Bank,
    /// A ring of keys that must stay one ring.
    Ring,
    /// Transactions that read lists and append to them.
    Append,
    /// Plain gets, puts and deletes.
    Registers,
    /// Ranges, counts and writes of an ordered table.
    Ranges,
    /// Workers that wait for jobs, and subscribers.
    Jobs,
}

impl Kind {
    /// Every model.
    pub const ALL: [Self; 6] =
        [Self::Bank, Self::Ring, Self::Append, Self::Registers, Self::Ranges, Self::Jobs];

    pub(crate) fn build(self, random: &mut Random) -> Box<dyn Model> {
        match self {
            Self::Bank => Box::new(bank::Bank::new(random)),
            Self::Ring => Box::new(ring::Ring::new(random)),
            Self::Append => Box::new(append::Append::new(random)),
            Self::Registers => Box::new(registers::Registers::new(random)),
            Self::Ranges => Box::new(ranges::Ranges::new(random)),
            Self::Jobs => Box::new(jobs::Jobs::new(random)),
        }
    }
}
