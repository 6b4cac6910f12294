//! What a simulated core is charged for each thing that it does.

use serde::{Deserialize, Serialize};
use splinter_txn::{ChargedWork, VirtualTime};
use splinter_virtual::MILLISECOND;

use crate::{Error, Point};

/// The costs of one kind of machine and network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Costs {
    /// A worker dispatches a request and answers it.
    pub request_ns: u64,
    /// It runs a call, beyond that request, the lookups and the compute.
    pub invocation_ns: u64,
    /// It looks a record up.
    pub lookup_ns: u64,
    /// It checks one read of a client's commit.
    pub validation_ns: u64,
    /// A client makes a call and takes its answer, wherever it runs.
    pub client_call_ns: u64,
    /// It runs a call itself, beyond the requests and the compute.
    pub client_invocation_ns: u64,
    /// It sends a get or a commit for such a call, and takes the reply.
    pub client_request_ns: u64,
    /// Either side asks which connections are ready.
    pub poll_ns: u64,
    /// It reads from one, however many messages that gives.
    pub receive_ns: u64,
    /// It writes to one, however many messages that takes.
    pub send_ns: u64,
    /// Bytes cross the network, at no core's expense.
    pub delay_ns: u64,
    /// How long compute takes, in percent of what was asked for.
    pub compute_percent: u64,
}

impl Costs {
    /// The ASFP paper's machines. The server's four costs follow from four rates that it states for
    /// 8 cores; the rest are assumed.
    pub const PAPER: Self = {
        let (get_ns, empty_call_ns) = (core_ns(6_500_000), core_ns(13_500_000));
        let (two_gets_on_server_ns, two_gets_on_client_ns) =
            (core_ns(3_200_000), core_ns(2_500_000));
        let lookup_ns = (two_gets_on_server_ns - empty_call_ns) / 2;
        let request_ns = get_ns - lookup_ns;
        let invocation_ns = empty_call_ns - request_ns;
        Self {
            request_ns,
            invocation_ns,
            lookup_ns,
            validation_ns: (two_gets_on_client_ns - 2 * get_ns - request_ns) / 2,
            // A client does for a request or a call what the server does.
            client_call_ns: request_ns,
            client_invocation_ns: invocation_ns,
            client_request_ns: request_ns,
            // Each request is a packet, whose cost is in the rates. Batching saves nothing.
            poll_ns: 20,
            receive_ns: 0,
            send_ns: 0,
            delay_ns: 5_000,
            compute_percent: 100,
        }
    };

    pub(crate) fn check(&self) -> Result<(), Error> {
        let fields = serde_json::to_value(self).expect("costs are plain data");
        for (name, value) in fields.as_object().into_iter().flatten() {
            let range = match name.as_str() {
                "compute_percent" => 1..=1000,
                // Without these, a loop could turn for ever while its clock stood still.
                "poll_ns" | "request_ns" | "client_call_ns" => 1..=MILLISECOND,
                _ => 0..=MILLISECOND,
            };
            if !value.as_u64().is_some_and(|value| range.contains(&value)) {
                let (least, most) = range.into_inner();
                let message = format!("{name} must be from {least} to {most}, not {value}");
                return Err(Error::Invalid(message));
            }
        }
        Ok(())
    }

    /// Has `time` charge for the workers' chores and for the point's compute.
    pub(crate) fn impose(&self, point: &Point, time: &VirtualTime) {
        time.charge_per(ChargedWork::Request, self.request_ns);
        time.charge_per(ChargedWork::Invocation, self.invocation_ns);
        time.charge_per(ChargedWork::Lookup, self.lookup_ns);
        time.charge_per(ChargedWork::Validation, self.validation_ns);
        let compute_ns = point.compute_ns * self.compute_percent / 100;
        time.charge_per_yield(compute_ns.checked_div(point.grains()).unwrap_or(0));
    }
}

/// One core's time for an operation of which the paper's server does this many a second.
const fn core_ns(per_s: u64) -> u64 {
    (Point::PAPER.workers as u64 * 1_000_000_000 + per_s / 2) / per_s
}
