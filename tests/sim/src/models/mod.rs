//! Models of an application. Each has a first state, chooses requests, and checks their history.

mod append;
mod bank;
mod graph;
mod model;
mod registers;
mod ring;

use splinter_workloads::Random;

pub use self::append::check_lists;
pub(crate) use self::model::Model;
pub use self::model::State;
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
}

impl Kind {
    /// Every model.
    pub const ALL: [Self; 4] = [Self::Bank, Self::Ring, Self::Append, Self::Registers];

    pub(crate) fn build(self, random: &mut Random) -> Box<dyn Model> {
        match self {
            Self::Bank => Box::new(bank::Bank::new(random)),
            Self::Ring => Box::new(ring::Ring::new(random)),
            Self::Append => Box::new(append::Append::new(random)),
            Self::Registers => Box::new(registers::Registers::new(random)),
        }
    }
}
