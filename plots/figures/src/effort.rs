//! How long and how often each point is measured, and all else that runs must have in common.

use std::time::Duration;

use serde::Serialize;
use splinter_bench::Machine;
use splinter_console::text::counted;

use crate::job::Sides;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Effort {
    Quick,
    Full,
}

impl Effort {
    pub(crate) fn pick<T>(self, quick: T, full: T) -> T {
        match self {
            Self::Quick => quick,
            Self::Full => full,
        }
    }

    pub(crate) fn repeats(self) -> u32 {
        self.pick(1, 3)
    }

    pub(crate) fn warm_up(self) -> Duration {
        Duration::from_millis(self.pick(70, 120))
    }

    pub(crate) fn window(self) -> Duration {
        Duration::from_millis(self.pick(180, 400))
    }

    /// The records of most data sets. All are read back after every run, which bounds their number.
    pub(crate) fn keys(self) -> u64 {
        self.pick(50_000, 200_000)
    }
}

/// What all the runs in a folder have in common.
#[derive(Serialize)]
pub(crate) struct Setting {
    pub(crate) effort: Effort,
    pub(crate) machine: Machine,
    pub(crate) sides: Sides,
    /// The address of someone else's server.
    pub(crate) server: Option<String>,
}

impl Setting {
    /// How real runs were made, in a line.
    pub(crate) fn summary(&self, sides: Sides, spills: bool) -> String {
        let kept = if spills { "with a data directory" } else { "in memory" };
        let server = match sides.workers {
            Some(workers) => {
                format!("{}, {kept}, over loopback TCP", counted(workers as u64, "worker"))
            }
            None => "a server that was already running, over TCP".into(),
        };
        let caution = match (cfg!(debug_assertions), self.effort) {
            (true, _) => " This is a debug build.",
            (false, Effort::Quick) => " Quick run: each point is one short window.",
            (false, Effort::Full) => "",
        };
        format!(
            "The real runs had {} and {server}.{caution}",
            counted(sides.clients as u64, "client thread")
        )
    }

    /// The same in a paragraph.
    pub(crate) fn method(&self) -> String {
        let effort = self.effort;
        format!(
            "{} Unless a caption says otherwise, a point has {} of {:?} after a warm-up of {:?}, in \
             a closed loop over {} records of 100 bytes. Every answer and the final state of every \
             real run were checked. \"ASFP\" is the paper of ATC 2020 and \"Splinter\" that of OSDI \
             2018. Both had 8 server cores, kernel bypass and a real network, so shapes can be \
             compared with theirs, but rates cannot.",
            self.summary(self.sides, false),
            counted(effort.repeats().into(), "window"),
            effort.window(),
            effort.warm_up(),
            indicatif::HumanCount(effort.keys()),
        )
    }
}
