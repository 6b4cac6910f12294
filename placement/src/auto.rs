//! `auto`: a call in class C goes to the side that would finish it first.
//!
//! While neither queue is empty both sides are busy, which is all that the best fixed split
//! achieves. Comparing the queues gets there with nothing to tune and nothing to converge.

use crate::asfp::{IN_CLASS_S, is_worth_keeping};
use crate::habit::LONG_CALL_NS;
use crate::{Call, ClientView, Costs, Load, Policy, Verdict};

/// After this many calls in a row have started on the client, and this much time, one goes to the
/// server whatever the queues are, so that the client gets fresh advice before the last expires.
const PROBE_INTERVAL: u32 = 32;
const PROBE_INTERVAL_NS: u64 = 25_000_000;

/// A long call whose round trips would outlast it goes to the server while the queue there is shorter
/// than this many calls. A pushback brings all its records at once, and is decided on newer
/// measurements.
const SHORT_QUEUE_CALLS: u64 = 8;
pub(crate) struct Auto;

impl Policy for Auto {
    fn place(&self, call: &Call, costs: Costs, load: &Load) -> Verdict {
        // A multiget saves a client one request however many records it reads, so counting them
        // all would keep any call that reads widely, whatever it then computes. And once a call has
        // its records, which a pushback carries, staying saves no further request.
        if !call.has_all_records && is_worth_keeping(call.compute_ns, call.waits, costs) {
            IN_CLASS_S
        } else if load.calls < 2 {
            Verdict::Stays("no other call was waiting for the worker")
        } else if load.saturation == 0.0 {
            Verdict::Stays("the worker had time to spare")
        } else if call.aborts > 0 {
            Verdict::Stays("it has had a conflict, and would be open to another for longer there")
        } else if !is_worth_shipping(call, costs) {
            Verdict::Stays("shipping and validating its records would cost more than it had left")
        } else if is_half_done(call) {
            Verdict::Stays("it was more than half done")
        } else if is_client_sooner(call, load) {
            Verdict::Moves("it is in class C, and the client had the shorter queue")
        } else {
            Verdict::Stays("the client would not have been through with it sooner")
        }
    }

    fn uses_habits(&self) -> bool {
        true
    }

    fn starts_on_client(&self, view: &ClientView) -> bool {
        let there_ns = view.server_ns as f64 + view.call_on_server_ns as f64;
        let trips_ns = view.requests as f64 * view.round_trip_ns as f64;
        let here_ns = view.client_ns as f64 + view.call_on_client_ns as f64 + trips_ns;
        let is_alone = view.server_ns == 0 && view.client_ns == 0;
        let is_better_pushed_back = view.call_on_server_ns >= LONG_CALL_NS
            && trips_ns > view.call_on_server_ns as f64
            && view.server_ns < SHORT_QUEUE_CALLS * view.call_on_server_ns;
        let [server_weight, client_weight] = weights(view);
        !is_alone
            && !is_better_pushed_back
            && (view.streak + 1 < PROBE_INTERVAL || view.since_sent_ns < PROBE_INTERVAL_NS)
            && !view.is_contended
            && server_weight * there_ns > client_weight * here_ns
    }
}

/// How much each side's time counts, which is usually its pressure.
///
/// With few callers, a side that has one long call at a time idles between two, and its pressure is
/// low though the next call would wait for all of that one. So for long calls the client's time
/// counts in full, and the server's does from a quarter of its full pressure.
fn weights(
    &ClientView { server_pressure, client_pressure, call_on_server_ns, .. }: &ClientView,
) -> [f64; 2] {
    match call_on_server_ns >= LONG_CALL_NS {
        true => [server_pressure.max((4.0 * server_pressure).min(1.0)), 1.0],
        false => [server_pressure, client_pressure],
    }
}

/// Whether a task has more compute left than pushing it back costs the server: a request for the
/// commit, and each record copied out and looked up again.
fn is_worth_shipping(call: &Call, costs: Costs) -> bool {
    call.left_ns > costs.request_ns + 2 * call.records * costs.lookup_ns
}

/// Whether starting a call again would waste more than it has left. A call that has run for twice
/// its function's usual time is not judged by that time.
fn is_half_done(call: &Call) -> bool {
    call.usual_ns.is_some_and(|usual_ns| (usual_ns..4 * usual_ns).contains(&(2 * call.compute_ns)))
}

/// `(k/2)·S > C + the call's cost on the client + a round trip`. At k = 2 a saturated worker's
/// queue is kept as long as the client's.
fn is_client_sooner(call: &Call, load: &Load) -> bool {
    let elsewhere_ns = load.client_ns as f64 + call.on_client_ns as f64 + load.round_trip_ns as f64;
    load.saturation * load.k / 2.0 * load.server_ns as f64 > elsewhere_ns
}

#[cfg(test)]
mod tests {
    use super::*;

    const COSTS: Costs =
        Costs { request_ns: 10, invocation_ns: 3, lookup_ns: 5, fetch_ns: 5, validation_ns: 2 };
    const CALL: Call = Call {
        compute_ns: 49,
        records: 2,
        waits: 2,
        has_all_records: false,
        left_ns: 51,
        usual_ns: Some(100),
        on_client_ns: 200,
        aborts: 0,
    };
    const LOAD: Load = Load {
        k: 2.0,
        saturation: 1.0,
        calls: 2,
        server_ns: 601,
        client_ns: 300,
        round_trip_ns: 100,
        pass: None,
    };

    fn moves(call: Call, load: Load) -> bool {
        matches!(Auto.place(&call, COSTS, &load), Verdict::Moves(_))
    }

    #[test]
    fn a_call_is_pushed_back_only_while_the_client_would_finish_sooner() {
        let even = Load { server_ns: 600, ..LOAD };
        assert!(moves(CALL, LOAD) && !moves(CALL, even));
        assert!(moves(CALL, Load { k: 2.01, ..even }));
        assert!(!moves(CALL, Load { saturation: 0.99, ..LOAD }));
        assert!(!moves(CALL, Load { calls: 1, server_ns: u64::MAX, k: 1e9, ..LOAD }));
    }

    #[test]
    fn a_call_stays_if_it_is_in_class_s_has_lost_or_has_less_left_than_shipping_costs() {
        assert!(!moves(Call { waits: 7, ..CALL }, LOAD));
        assert!(moves(Call { waits: 7, has_all_records: true, ..CALL }, LOAD));
        assert!(!moves(Call { aborts: 1, ..CALL }, LOAD));
        assert!(moves(Call { left_ns: 31, ..CALL }, LOAD));
        assert!(!moves(Call { left_ns: 30, ..CALL }, LOAD));
    }

    #[test]
    fn a_call_that_is_half_done_stays_until_it_is_far_overdue() {
        for (compute_ns, is_moved) in [(49, true), (50, false), (199, false), (200, true)] {
            assert_eq!(moves(Call { compute_ns, ..CALL }, LOAD), is_moved, "{compute_ns}");
        }
        assert!(moves(Call { compute_ns: 50, usual_ns: None, ..CALL }, LOAD));
    }

    #[test]
    fn a_client_starts_a_call_if_it_would_finish_sooner_after_a_round_trip_for_each_request() {
        let just = ClientView {
            server_pressure: 1.0,
            client_pressure: 1.0,
            server_ns: 501,
            call_on_server_ns: 300,
            client_ns: 300,
            call_on_client_ns: 200,
            requests: 3,
            round_trip_ns: 100,
            streak: 30,
            since_sent_ns: PROBE_INTERVAL_NS,
            is_contended: false,
        };
        assert!(Auto.starts_on_client(&just));
        assert!(Auto.starts_on_client(&ClientView { server_ns: 0, client_pressure: 0.0, ..just }));
        assert!(Auto.starts_on_client(&ClientView {
            streak: 900,
            since_sent_ns: PROBE_INTERVAL_NS - 1,
            ..just
        }));
        let others = [
            ClientView { server_ns: 500, ..just },
            ClientView { requests: 4, ..just },
            ClientView { server_pressure: 0.99, ..just },
            ClientView { server_pressure: 0.0, client_pressure: 0.0, ..just },
            ClientView { streak: 31, ..just },
            ClientView { is_contended: true, ..just },
            ClientView { server_ns: 0, client_ns: 0, server_pressure: 1e9, ..just },
        ];
        others.iter().for_each(|other| assert!(!Auto.starts_on_client(other), "{other:?}"));
        let starts = |(server_ns, call_on_server_ns, round_trip_ns)| {
            let idle = ClientView { client_pressure: 0.0, ..just };
            Auto.starts_on_client(&ClientView {
                server_ns,
                call_on_server_ns,
                round_trip_ns,
                ..idle
            })
        };
        assert!(!starts((799_999, 100_000, 40_000)));
        let others = [(800_000, 100_000, 40_000), (1, 99_999, 40_000), (1, 100_000, 30_000)];
        assert_eq!(others.map(starts), [true; 3]);
    }

    #[test]
    fn of_two_callers_with_long_calls_each_side_gets_one_though_both_sides_idle_between_calls() {
        let long_ns = 1_000_000;
        let starts = |server_ns, client_ns, server_pressure| {
            Auto.starts_on_client(&ClientView {
                server_pressure,
                client_pressure: 0.0,
                server_ns,
                call_on_server_ns: long_ns,
                client_ns,
                call_on_client_ns: long_ns,
                requests: 3,
                round_trip_ns: 30_000,
                streak: 0,
                since_sent_ns: 0,
                is_contended: false,
            })
        };
        assert!(starts(long_ns, 0, 0.25) && !starts(0, long_ns, 0.25));
        assert!(!starts(long_ns, 0, 0.0), "a server that is mostly idle keeps its calls");
    }
}
