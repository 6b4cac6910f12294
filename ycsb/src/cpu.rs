//! How much CPU each side uses while a run is measured.
//!
//! Both figures are for a whole process, so they include spinning: a worker's before it sleeps,
//! and an open loop's before a call is due. On a shared server they include other tenants' work.

use std::time::Instant;

use splinter_client::blocking;
use splinter_client::control::{Answer, Command, ServerStats};

use crate::Result;

/// Both sides' CPU clocks at one moment.
pub(crate) struct Reading {
    time: Instant,
    client_cpu_ns: u64,
    /// Only the operator sees this.
    pub(crate) server: Option<ServerStats>,
}

impl Reading {
    pub(crate) fn take_at(time: Instant, client: &blocking::Client) -> Result<Self> {
        std::thread::sleep(time.saturating_duration_since(Instant::now()));
        let (time, client_cpu_ns) = (Instant::now(), splinter_sandbox::process_cpu_ns());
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
}

/// How long this thread has been ready to run while its core ran another, if the kernel counts it.
pub(crate) fn core_wait_ns() -> Option<u64> {
    let counters = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    counters.split(' ').nth(1)?.parse().ok()
}

pub(crate) fn ratio(amount: f64, per: f64) -> Option<f64> {
    (per > 0.0).then(|| amount / per)
}
