//! How a workload is to be driven.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use splinter_client::Placement;

/// The calls that a closed loop keeps in flight if they are cheap.
pub const USUAL_IN_FLIGHT: usize = 1024;

/// The load of one run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Where the calls run.
    pub policy: Policy,
    /// How long the load runs before it is measured.
    pub warm_up: Duration,
    /// How long it is measured.
    pub length: Duration,
    /// The calls that all clients together keep in flight. With a rate, it is the most they may.
    pub in_flight: usize,
    /// For an open loop, the calls that all clients together offer each second.
    pub rate: Option<f64>,
    /// Whether an open loop spins to send each call on time. If not, it leaves its core to others,
    /// and up to about a millisecond of oversleeping does not count as latency.
    pub spins: bool,
    /// The client threads. No more are used than there are calls in flight.
    pub clients: usize,
    /// The connections of each thread, which share its calls in flight.
    pub connections: usize,
    /// Decides the calls and their arrivals.
    pub seed: u64,
    /// Which repeat this is, from 0. Each draws other calls from the same seed.
    pub repeat: u32,
    /// The length of each [`Interval`](crate::Interval) of a timeline, if one is to be recorded.
    pub timeline: Option<Duration>,
    /// The share of each client thread's time that goes to the application's own work. It is below
    /// 100. Unless it is 0, the thread never waits.
    pub application_percent: f64,
    /// Whether to keep a sample of the calls, with the decisions that placed them.
    pub traces: bool,
}

impl Plan {
    /// A closed loop on one thread and one connection, with no warm-up.
    pub fn new(policy: Policy, length: Duration) -> Self {
        Self {
            policy,
            warm_up: Duration::ZERO,
            length,
            in_flight: USUAL_IN_FLIGHT,
            rate: None,
            spins: true,
            clients: 1,
            connections: 1,
            seed: 1,
            repeat: 0,
            timeline: None,
            application_percent: 0.0,
            traces: false,
        }
    }

    pub(crate) fn threads(&self) -> usize {
        self.clients.min(self.in_flight).max(1)
    }

    /// One thread's part of the calls in flight.
    pub(crate) fn in_flight_of(&self, thread: usize) -> usize {
        self.in_flight / self.threads() + usize::from(thread < self.in_flight % self.threads())
    }

    /// One thread's connections. It has none without a call in flight.
    pub(crate) fn connections_of(&self, thread: usize) -> usize {
        self.connections.clamp(1, self.in_flight_of(thread).max(1))
    }
}

/// A placement, or a fixed split to hold the adaptive placements against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    /// Every call has this placement.
    Placed(Placement),
    /// This percentage of the calls runs on the server, and the rest on the client.
    Split(f64),
}

impl Policy {
    /// The placement of the next call. `credit` starts at 0 and spreads a split evenly over time.
    #[inline]
    pub fn place(self, credit: &mut f64) -> Placement {
        let percent = match self {
            Self::Placed(placement) => return placement,
            Self::Split(percent) => percent,
        };
        *credit += percent;
        if *credit < 100.0 {
            return Placement::Client;
        }
        *credit -= 100.0;
        Placement::Server
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Placed(placement) => placement.fmt(formatter),
            Self::Split(percent) => write!(formatter, "split:{percent}"),
        }
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(percent) = text.strip_prefix("split:") else {
            let unknown = |_| "use auto, asfp, server, client or split:PERCENT".into();
            return text.parse().map(Self::Placed).map_err(unknown);
        };
        let percent = percent.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
        percent.map(Self::Split).ok_or_else(|| {
            "a split takes the percentage of calls to run on the server, from 0 to 100".into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_prints_as_it_was_written() {
        for text in ["auto", "asfp", "server", "client", "split:0", "split:37.5", "split:100"] {
            assert_eq!(text.parse::<Policy>().unwrap().to_string(), text);
        }
        for text in ["", "split", "split:", "split:101", "split:-1", "split:NaN", "both"] {
            assert!(text.parse::<Policy>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_split_holds_over_every_hundred_calls() {
        for percent in [0, 1, 30, 99, 100] {
            let (policy, mut credit) = (Policy::Split(percent as f64), 0.0);
            let places: Vec<_> = (0..300).map(|_| policy.place(&mut credit)).collect();
            for window in places.windows(100) {
                assert_eq!(window.iter().filter(|&&it| it == Placement::Server).count(), percent);
            }
        }
    }

    #[test]
    fn the_threads_share_exactly_the_calls_in_flight() {
        let shares = |clients, in_flight| {
            let plan = Plan { in_flight, clients, ..Plan::new(Policy::Split(0.0), Duration::ZERO) };
            (0..plan.threads()).map(|thread| plan.in_flight_of(thread)).collect::<Vec<_>>()
        };
        assert_eq!(shares(3, 8), [3, 3, 2]);
        assert_eq!(shares(4, 1), [1]);
    }
}
