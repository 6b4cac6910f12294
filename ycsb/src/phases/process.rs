//! Which of several load processes this is.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const COUNT_MAX: u32 = 1024;
/// Each series has this many bits of ids to itself.
const SERIES_SHIFT: u32 = 40;

/// One of the processes that run a workload at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    /// How many run phases there were between the load and this one.
    pub series: u32,
    /// Its place among the processes, from 0.
    pub index: u32,
    /// How many they are.
    pub count: u32,
}

impl Process {
    /// A process that loads the data and has it to itself.
    pub const ONLY: Self = Self { series: 0, index: 0, count: 1 };

    /// This process's id number `serial`, which no other process on the same data has. Within a
    /// series the processes take turns, so their ids together are dense.
    #[inline]
    pub fn unique(self, serial: u64) -> u64 {
        let first = (u64::from(self.series) << SERIES_SHIFT) + u64::from(self.index);
        first + serial * u64::from(self.count)
    }
}

/// As on the command line: `1/3` is the first of three.
impl fmt::Display for Process {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.index + 1, self.count)
    }
}

impl FromStr for Process {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
        match numbers {
            Some((number @ 1.., count @ ..=COUNT_MAX)) if number <= count => {
                Ok(Self { series: 0, index: number - 1, count })
            }
            _ => Err(format!("expected I/N, such as 2/3, with 1 <= I <= N <= {COUNT_MAX}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_processes_have_an_id_in_common() {
        let processes = [(0, 0, 2), (0, 1, 2), (1, 0, 3), (1, 1, 3), (1, 2, 3)]
            .map(|(series, index, count)| Process { series, index, count });
        let ids = processes.iter().flat_map(|it| (0..100).map(|serial| it.unique(serial)));
        assert_eq!(ids.collect::<BTreeSet<_>>().len(), 500);
        assert_eq!(Process::ONLY.unique(7), 7);
    }

    #[test]
    fn a_process_prints_as_it_was_written() {
        assert_eq!("2/3".parse::<Process>().unwrap().to_string(), "2/3");
        for text in ["", "1", "0/2", "3/2", "1/0", "-1/2", "1/2000"] {
            assert!(text.parse::<Process>().is_err(), "{text}");
        }
    }
}
