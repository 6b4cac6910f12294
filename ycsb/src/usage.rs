//! How hard each side works while a run is measured, and so which of them limited it.
//!
//! CPU time is a whole process's, so it includes spinning: a worker's before it sleeps, and an open
//! loop's before a call is due. On a shared server it includes other tenants' work.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use splinter_client::blocking;
use splinter_client::control::{Answer, Command, ServerStats, SettingStats, WorkerStats};

use crate::Result;

/// A side that is busy for this share of the time has nothing to spare.
const SATURATED: f64 = 0.9;

/// The side that had no time to spare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bottleneck {
    /// The client, so the rate says little about the server.
    Client,
    /// The server.
    Server,
    /// Both.
    Both,
}

impl Bottleneck {
    pub(crate) fn between(client_busy: Option<f64>, server_busy: Option<f64>) -> Option<Self> {
        match [client_busy, server_busy].map(|busy| busy.is_some_and(|it| it >= SATURATED)) {
            [true, true] => Some(Self::Both),
            [true, false] => Some(Self::Client),
            [false, true] => Some(Self::Server),
            [false, false] => None,
        }
    }
}

/// Both sides' CPU clocks at one moment.
pub(crate) struct Reading {
    time: Instant,
    client_cpu_ns: u64,
    /// Only the operator sees this.
    pub(crate) server: Option<ServerStats>,
}

impl Reading {
    pub(crate) fn take(client: &blocking::Client) -> Result<Self> {
        let (time, client_cpu_ns) = (Instant::now(), cpu_ns(libc::CLOCK_PROCESS_CPUTIME_ID));
        let server = match pollster::block_on(client.as_async().control(&Command::Stats, &[]))? {
            Answer::Stats(stats) => stats.server,
            _ => None,
        };
        Ok(Self { time, client_cpu_ns, server })
    }

    /// The client's CPU time for each second since `earlier`.
    pub(crate) fn client_ns_per_s(&self, earlier: &Self) -> Option<f64> {
        let seconds = (self.time - earlier.time).as_secs_f64();
        ratio((self.client_cpu_ns - earlier.client_cpu_ns) as f64, seconds)
    }

    /// The same for the server, by its own clock, since a busy server answers late.
    pub(crate) fn server_ns_per_s(&self, earlier: &Self) -> Option<f64> {
        let (now, earlier) = (self.server.as_ref()?, earlier.server.as_ref()?);
        ratio(now.cpu_ns.checked_sub(earlier.cpu_ns)? as f64, now.uptime_s - earlier.uptime_s)
    }

    /// Each setting of the server, as it was `earlier` and as it is now.
    fn settings<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a String, [&'a SettingStats; 2])> {
        self.server.iter().zip(&earlier.server).flat_map(|(now, earlier)| {
            now.settings
                .iter()
                .filter_map(|(name, now)| Some((name, [earlier.settings.get(name)?, now])))
        })
    }

    /// The settings that have held since `earlier`, but for those that have a field in a `Run`.
    pub(crate) fn steady_settings(&self, earlier: &Self) -> BTreeMap<String, Value> {
        self.settings(earlier)
            .filter(|(name, [old, new])| {
                old == new && !matches!(&***name, "overload-k" | "workers")
            })
            .map(|(name, [_, new])| (name.clone(), json_of(new)))
            .collect()
    }

    /// Those that have not, even if they have been changed back.
    pub(crate) fn changed_settings(&self, earlier: &Self) -> BTreeMap<String, [Value; 2]> {
        let changed = self.settings(earlier).filter(|(_, [old, new])| old != new);
        changed.map(|(name, values)| (name.clone(), values.map(json_of))).collect()
    }

    /// The workers' mean cost of a request that came by `transport`.
    pub(crate) fn request_ns(&self, transport: &str) -> Option<f64> {
        self.mean_of_workers(|worker| match transport {
            "tcp" => worker.request_ns,
            _ => worker.port.as_ref()?.request_ns,
        })
    }

    /// The mean over the workers that have measured something.
    pub(crate) fn mean_of_workers(&self, of: impl Fn(&WorkerStats) -> Option<u64>) -> Option<f64> {
        let values: Vec<_> = self.server.as_ref()?.workers.iter().filter_map(of).collect();
        ratio(values.iter().sum::<u64>() as f64, values.len() as f64)
    }

    /// The share of the time since `earlier` in which the workers neither spun nor slept.
    pub(crate) fn server_busy(&self, earlier: &Self) -> Option<f64> {
        let (now, earlier) = (self.server.as_ref()?, earlier.server.as_ref()?);
        let busy_ns = |stats: &ServerStats| stats.workers.iter().map(|it| it.busy_ns).sum::<u64>();
        let time_ns = (now.uptime_s - earlier.uptime_s) * 1e9 * now.workers.len() as f64;
        ratio(busy_ns(now).checked_sub(busy_ns(earlier))? as f64, time_ns).map(|it| it.min(1.0))
    }
}

/// A number if it is one, so that a plot can sweep it.
fn json_of(SettingStats { value, .. }: &SettingStats) -> Value {
    value.parse().map_or_else(|_| value.as_str().into(), Value::Number)
}

/// How a thread has spent its time.
#[derive(Clone, Copy)]
pub(crate) struct ThreadClocks {
    time: Instant,
    cpu_ns: u64,
    /// Ready to run while its core ran another, if the kernel counts that.
    core_wait_ns: Option<u64>,
}

impl ThreadClocks {
    pub(crate) fn read() -> Self {
        let counters = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        Self {
            time: Instant::now(),
            cpu_ns: cpu_ns(libc::CLOCK_THREAD_CPUTIME_ID),
            core_wait_ns: counters.split(' ').nth(1).and_then(|wait_ns| wait_ns.parse().ok()),
        }
    }

    pub(crate) fn core_wait_ns(&self, earlier: &Self) -> Option<u64> {
        Some(self.core_wait_ns? - earlier.core_wait_ns?)
    }

    /// The share of the time since `earlier` in which the thread ran or wanted to.
    pub(crate) fn busy(&self, earlier: &Self) -> Option<f64> {
        let busy_ns = self.cpu_ns - earlier.cpu_ns + self.core_wait_ns(earlier).unwrap_or(0);
        ratio(busy_ns as f64, (self.time - earlier.time).as_nanos() as f64).map(|it| it.min(1.0))
    }
}

fn cpu_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable, and Linux has both of the clocks that are asked for.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(crate) fn ratio(amount: f64, per: f64) -> Option<f64> {
    (per > 0.0).then(|| amount / per)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bottleneck_is_the_side_with_no_time_to_spare() {
        assert_eq!(Bottleneck::between(Some(0.99), Some(0.4)), Some(Bottleneck::Client));
        assert_eq!(Bottleneck::between(Some(0.99), None), Some(Bottleneck::Client));
        assert_eq!(Bottleneck::between(Some(0.1), Some(0.95)), Some(Bottleneck::Server));
        assert_eq!(Bottleneck::between(Some(1.0), Some(1.0)), Some(Bottleneck::Both));
        assert_eq!(Bottleneck::between(Some(0.5), Some(0.5)), None);
    }
}
