//! The reasons for which the host ends a running call.

use std::io;

#[cfg(modules)]
use splinter_wire::ErrorKind;
use splinter_wire::Limit;

/// Why a call was ended from outside its own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Limit(Limit),
    /// It used more CPU time without yielding than the thread allows.
    Overran,
    /// It hit a trap instruction, which is how `core` aborts.
    Trapped,
    BadTableName,
    /// A range has taken it past the limit on a transaction.
    LongRange,
    WroteThoughReadOnly,
    WaitedAfterWrite,
    /// It has called `wait`, and is to run again.
    Waits,
    /// It broke the ABI, which code from the trusted compiler never does.
    BrokeAbi,
    /// A module did what WebAssembly does not allow. This says what, after the function's name.
    #[cfg(modules)]
    Misbehaved(ErrorKind, &'static str),
    /// Its module could not be compiled or set up. The payload says why.
    #[cfg(modules)]
    Unavailable,
    /// The thread could not be given a stack or a watchdog.
    System(io::ErrorKind),
    /// It called `fail`.
    Failed {
        status: u32,
        code: u32,
    },
}

impl From<Limit> for Fault {
    fn from(limit: Limit) -> Self {
        Self::Limit(limit)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::System(error.kind())
    }
}
