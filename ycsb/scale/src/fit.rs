//! Deriving the costs from six real runs on one server core and one client core.
//!
//! Each side's time for a call is a sum of costs, and [`solve`] inverts those sums. It ignores the
//! system calls of a run with large batches. So the six are then simulated, and what they miss the
//! real figures by is added to those, to be solved again.

use splinter_client::Placement::{self, Client, Server};
use splinter_workloads::{Policy, Run};

use crate::{Costs, Error, Point, run};

/// The runs of `splinter bench chase` that [`Costs::fit`] needs. None has an adaptive placement.
pub const CALIBRATION: [Point; 6] = [
    alone(Server, 1, 0, 1024),
    alone(Server, MANY_READS_ON_SERVER, 0, 1024),
    alone(Client, 1, 0, 1024),
    alone(Client, MANY_READS_ON_CLIENT, 0, 1024),
    alone(Server, 1, 0, 1),
    alone(Server, 1, LONG_COMPUTE_NS, 64),
];

const MANY_READS_ON_SERVER: u32 = 8;
const MANY_READS_ON_CLIENT: u32 = 4;
const LONG_COMPUTE_NS: u64 = 50_000;

const CORRECTIONS: usize = 3;

/// A cost is a difference between runs, so these need longer windows than a rate does.
const LENGTH: u32 = 3;

/// A lone call shows only the sum of a poll, a read and a write. These shares are assumed.
const CARRIER_SHARES: [f64; 3] = [0.1, 0.2, 0.7];

const fn alone(placement: Placement, reads: u32, compute_ns: u64, in_flight: usize) -> Point {
    let policy = Policy::Placed(placement);
    Point { workers: 1, clients: 1, in_flight, reads, compute_ns, policy, ..Point::PAPER }
}

/// The time for each call of a run: the server's work, the client's work, and the median latency.
type Times = [f64; 3];

fn times(ops_per_s: f64, [server_busy, client_busy]: [f64; 2], p50_us: f64) -> Times {
    [server_busy * 1e9 / ops_per_s, client_busy * 1e9 / ops_per_s, p50_us * 1e3]
}

impl Costs {
    /// The costs of the machine that made these runs, which must include those of [`CALIBRATION`].
    /// Others are ignored, and of repeats the median counts.
    pub fn fit(runs: &[Run]) -> Result<Self, Error> {
        let mut real = [Times::default(); CALIBRATION.len()];
        for (real, point) in real.iter_mut().zip(&CALIBRATION) {
            *real = median_times(point, runs)?;
        }
        let mut corrected = real;
        for _ in 0..CORRECTIONS {
            let costs = solve(&corrected);
            for ((corrected, real), point) in corrected.iter_mut().zip(real).zip(&CALIBRATION) {
                let outcome = run(&Point { length: LENGTH, ..*point }, &costs)?;
                let busy = [outcome.server_busy, outcome.client_busy];
                let simulated = times(outcome.ops_per_s, busy, outcome.p50_us);
                (0..real.len()).for_each(|part| corrected[part] += real[part] - simulated[part]);
            }
        }
        Ok(solve(&corrected))
    }
}

impl Point {
    /// Whether a real run was a closed loop of these calls, with this placement and these cores.
    pub fn describes(&self, run: &Run) -> bool {
        run.workload == "chase"
            && run.placement == self.policy.to_string()
            && (run.workers, run.clients, run.connections) == (Some(self.workers), self.clients, 1)
            && (run.in_flight, run.offered_rate) == (self.in_flight, None)
            && run.params["reads"] == self.reads
            && run.params["compute_ns"] == self.compute_ns
            && run.params["yield"] == self.yielding
            && run.params["heavy_percent"].is_null()
            && run.params["shift_compute_ns"].is_null()
            && run.application_busy.is_none()
    }
}

fn median_times(point: &Point, runs: &[Run]) -> Result<Times, Error> {
    let sound = runs.iter().filter(|run| run.failure.is_none() && run.total.ops_per_s() > 0.0);
    let of_run = |run: &Run| {
        let busy = [run.server_busy?, run.client_busy?];
        Some(times(run.total.ops_per_s(), busy, run.total.latency_us(0.5)?))
    };
    let mut all: Vec<_> = sound.filter(|run| point.describes(run)).filter_map(of_run).collect();
    if all.is_empty() {
        let Point { policy, reads, compute_ns, in_flight, .. } = point;
        return Err(Error::Unfit(format!(
            "there is no run of `bench chase --placement {policy} --reads {reads} --compute-ns \
             {compute_ns} --in-flight {in_flight} --workers 1 --clients 1` that tells how busy both \
             sides were"
        )));
    }
    let middle = all.len() / 2;
    Ok([0, 1, 2].map(|part| {
        all.select_nth_unstable_by(middle, |left, right| left[part].total_cmp(&right[part])).1[part]
    }))
}

/// Noise can make a difference negative. Such a cost counts as none, and the next takes up the rest.
fn solve(times: &[Times; CALIBRATION.len()]) -> Costs {
    let [one_read, many_reads, one_fetch, many_fetches, lone, long] = times;
    let (reads, fetches) = (f64::from(MANY_READS_ON_SERVER), f64::from(MANY_READS_ON_CLIENT));
    // A call that runs on the client makes a request for each read, and one more when it ends. The
    // server validates its reads only if there are several.
    let lookup = ((many_reads[0] - one_read[0]) / (reads - 1.0)).max(0.0);
    let request = ((one_fetch[0] - lookup) / 2.0).min(one_read[0] - lookup).max(1.0);
    let validation = (many_fetches[0] - (fetches + 1.0) * request) / fetches - lookup;
    let client_request = ((many_fetches[1] - one_fetch[1]) / (fetches - 1.0))
        .min((many_fetches[1] - one_read[1]) / (fetches + 1.0))
        .max(0.0);
    let carrier = (lone[0] - one_read[0]).max(0.0);
    let whole = |time_ns: f64| time_ns.round() as u64;
    let [poll_ns, receive_ns, send_ns] = CARRIER_SHARES.map(|share| whole(share * carrier));
    Costs {
        request_ns: whole(request),
        invocation_ns: whole(one_read[0] - request - lookup),
        lookup_ns: whole(lookup),
        validation_ns: whole(validation),
        client_call_ns: whole(one_read[1]).max(1),
        client_invocation_ns: whole(one_fetch[1] - one_read[1] - 2.0 * client_request),
        client_request_ns: whole(client_request),
        poll_ns: poll_ns.max(1),
        receive_ns,
        send_ns,
        delay_ns: whole((lone[2] - one_read[0] - one_read[1]) / 2.0 - carrier),
        compute_percent: whole(100.0 * (long[0] - one_read[0]) / LONG_COMPUTE_NS as f64).max(1),
    }
}
