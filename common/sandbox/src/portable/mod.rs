//! What takes the place of the loader, the guard and the signals on systems other than Linux.
//!
//! These run modules alone. The engine catches their traps by itself.

pub(crate) mod guard;

pub(crate) mod arch {
    /// The target of this process. No server has it.
    pub const TARGET: &str = env!("TARGET");
}

pub(crate) mod native {
    use std::io;

    pub(crate) struct Code;

    impl Code {
        pub(crate) fn load(_: &[u8], _: u64) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(crate) fn of_modules() -> Self {
            Self
        }

        pub(crate) fn warm(&self) {}
    }
}

pub(crate) mod signals {
    /// The most CPU time that a thread's clock can miss. On Windows it moves in steps of 16 ms.
    pub(crate) const UNWATCHED_NS_MAX: u64 = 20_000_000;

    /// No signal is used.
    pub fn claim_signals() {}
}

pub(crate) mod stack {
    /// The guard finds a stack as it enters a module.
    pub(crate) fn prepare(_: &super::guard::Guard, _: usize) -> std::io::Result<()> {
        Ok(())
    }
}
