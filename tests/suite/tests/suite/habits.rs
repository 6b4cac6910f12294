//! What history changes: calls that the client starts, and the settings that bear on placement.
//! These run on one thread, in virtual time.

use std::collections::VecDeque;

use splinter_client::{Client, Place, Placement, Report};
use splinter_suite::Said::{Fetch, Fetched, Finished, Invoke, Pushback};
use splinter_suite::{ClientId, Rig, Way};
use splinter_wire::control::Command;

const HEAVY: u32 = 100;
const IN_FLIGHT: usize = 32;

/// One worker, on which a yield costs a microsecond, and a client that keeps it busy.
struct Load {
    rig: Rig,
    client: ClientId,
    in_flight: usize,
}

impl Load {
    fn new(k: &str) -> Self {
        let mut rig = Rig::new(&[("workers", "1"), ("overload-k", k)]);
        rig.time.charge_per_yield(1000);
        let client = rig.connect();
        Self { rig, client, in_flight: IN_FLIGHT }
    }

    fn set(&mut self, key: &str, value: &str) {
        let set = Command::SetConfig { key: key.into(), value: Some(value.into()) };
        self.rig.command("", &set, &[]);
    }

    /// Makes a call for each set of arguments, in a closed loop. Returns each one's number and
    /// report, in the order in which they ended.
    fn drive<A: serde::Serialize>(
        &mut self,
        (placement, function): (Placement, &str),
        arguments: impl IntoIterator<Item = A>,
    ) -> Vec<(usize, Report)> {
        let (mut arguments, mut pending) = (arguments.into_iter().enumerate(), VecDeque::new());
        let mut ended = Vec::new();
        self.rig.step_until(|rig| {
            pending.retain(|&(number, tag)| {
                let Some(call) = rig.has_ended(tag).then(|| rig.finish(tag)) else { return true };
                call.status().unwrap();
                ended.push((number, call.report));
                false
            });
            for (number, each) in arguments.by_ref().take(self.in_flight - pending.len()) {
                pending.push_back((number, rig.invoke(self.client, placement, function, each)));
            }
            pending.is_empty()
        });
        ended
    }

    /// Where calls that yield so often ran, in the order in which they were made.
    fn places(
        &mut self,
        placement: Placement,
        yields: impl IntoIterator<Item = u32>,
    ) -> Vec<Place> {
        let mut ended = self.drive((placement, "probe.read_and_spin"), yields);
        ended.sort_by_key(|(number, _)| *number);
        ended.into_iter().map(|(_, report)| report.place).collect()
    }
}

fn count(places: &[Place], place: Place) -> usize {
    places.iter().filter(|it| **it == place).count()
}

#[test]
fn the_client_starts_habitually_heavy_calls_and_now_and_then_sends_one_as_a_probe() {
    let mut load = Load::new("1e6");
    // A server that idled would ask for the calls back.
    let other = load.rig.connect();
    let _ = load.rig.invoke(other, Placement::Server, "probe.spin", u32::MAX);
    let places = load.places(Placement::Auto, [HEAVY; 600]);
    assert!(!places[..IN_FLIGHT].contains(&Place::Client), "it had no advice yet");
    // A call takes at least 100 µs, and a probe is due after 25 ms.
    let longest = places.split(|place| *place != Place::Client).map(<[_]>::len).max().unwrap();
    assert!((32..=250).contains(&longest), "{longest}");
}

#[test]
fn at_the_default_k_both_sides_get_habitually_heavy_calls() {
    let places = Load::new("2").places(Placement::Auto, [HEAVY; 600]);
    assert!(count(&places, Place::Client) > 100 && count(&places, Place::Server) > 100);
}

#[test]
fn a_neighbours_backlog_does_not_drive_a_tenants_calls_off_the_server() {
    let mut load = Load::new("2");
    load.rig.add_tenant("neighbour");
    let neighbour = load.rig.connect_with(Client::builder().tenant("neighbour"));
    // The longer it has run, the more it is expected to need still.
    let _ = load.rig.invoke(neighbour, Placement::Server, "probe.spin", u32::MAX);
    (0..10_000).for_each(|_| load.rig.step());
    let places = load.places(Placement::Auto, [HEAVY; 600]);
    assert!(count(&places, Place::Server) > 100, "{}", count(&places, Place::Server));
}

#[test]
fn asfp_has_no_history_so_its_client_starts_nothing() {
    let places = Load::new("1e6").places(Placement::Asfp, [HEAVY; 600]);
    assert!(places.contains(&Place::PushedBack) && !places.contains(&Place::Client));
}

#[test]
fn a_lone_caller_stays_on_the_server_whatever_its_habit() {
    let mut load = Load::new("1e6");
    assert!(load.places(Placement::Auto, [HEAVY; 300]).contains(&Place::Client));
    load.in_flight = 1;
    load.rig.settle();
    assert_eq!(load.places(Placement::Auto, [HEAVY; 50]), [Place::Server; 50]);
}

#[test]
fn bursts_between_which_the_worker_idles_stay_on_the_server() {
    for (gap_ms, moves) in [(10, false), (0, true)] {
        let (mut load, mut places) = (Load::new("2"), Vec::new());
        for _ in 0..40 {
            places.extend(load.places(Placement::Auto, [HEAVY; 8]));
            load.rig.time.advance(gap_ms * 1_000_000);
            load.rig.step();
        }
        assert_eq!(count(&places, Place::Server) < places.len(), moves, "{gap_ms} ms apart");
    }
}

#[test]
fn calls_return_to_the_server_soon_after_their_function_turns_cheap() {
    let places = Load::new("1e6").places(Placement::Auto, [[HEAVY; 300], [0; 300]].concat());
    assert!(places[200..300].contains(&Place::Client));
    assert_eq!(places[450..], [Place::Server; 150]);
}

#[test]
fn a_function_whose_cost_depends_on_its_arguments_keeps_its_cheap_calls_on_the_server() {
    for period in [2, 10] {
        let yields = |number| if number % period == 0 { 1 } else { HEAVY };
        let places = Load::new("2").places(Placement::Auto, (0..600).map(yields));
        // Until a heavy call has ended, nothing tells the function from one that is always cheap.
        assert!(
            places[100..].iter().step_by(period).all(|place| *place == Place::Server),
            "{period}"
        );
        assert!(count(&places, Place::PushedBack) > 50, "{period}");
    }
}

#[test]
fn calls_that_conflict_abort_less_under_auto_than_on_the_client() {
    let [auto, client] = [Placement::Auto, Placement::Client].map(|placement| {
        let mut load = Load::new("2");
        let ended = load.drive((placement, "probe.add"), [("n", 1, 2); 600]);
        assert_eq!(load.rig.load(load.client, "n"), Some(600));
        ended.iter().map(|(_, report)| report.aborts).sum::<u64>()
    });
    assert!(auto < client, "{auto} against {client}");
}

#[test]
fn turning_pushback_off_brings_every_call_back_and_turning_it_on_lets_them_go() {
    for placement in [Placement::Auto, Placement::Asfp] {
        let mut load = Load::new("1e6");
        for (pushback, moves) in [("on", true), ("off", false), ("on", true)] {
            load.set("pushback", pushback);
            let places = load.places(placement, [HEAVY; 300]);
            assert_eq!(count(&places[100..], Place::Server) < 200, moves, "{placement}");
        }
    }
}

#[test]
fn a_smaller_batch_fires_the_trigger_of_asfp_on_a_shorter_queue() {
    let mut load = Load { in_flight: 12, ..Load::new("2") };
    for (batch, moves) in [("32", false), ("2", true)] {
        load.set("batch-size", batch);
        let places = load.places(Placement::Asfp, [HEAVY; 240]);
        assert_eq!(places.contains(&Place::PushedBack), moves, "{batch}");
    }
}

#[test]
fn without_shipping_a_pushed_back_call_fetches_its_records_again() {
    let mut rig = Rig::new(&[("ship-reads", "off")]);
    let client = rig.connect();
    rig.store(client, "key", Some(1));
    assert_eq!(rig.run(client, Way::PushedBack, "probe.peek", "key").result(), Ok(Some(1)));
    let said = [Invoke, Pushback { reads: 0 }, Fetch { keys: 1 }, Fetched, Finished];
    assert_eq!(rig.said(client), said);
}

/// Slices and batches depend on the usual length of a call, in several ranges.
#[test]
fn calls_of_any_one_length_end_in_about_the_order_in_which_they_came() {
    for yields in (1..=26).chain([50, 250]) {
        let mut load = Load { in_flight: 128, ..Load::new("2") };
        // Calls that had no history yield to those that come after them, by design.
        load.places(Placement::Server, [yields; 8]);
        let ended = load.drive((Placement::Server, "probe.read_and_spin"), [yields; 1024]);
        let overtaken =
            ended.iter().enumerate().map(|(at, (number, _))| at.saturating_sub(*number));
        let most = overtaken.max().unwrap();
        assert!(most <= 2 * load.in_flight, "{most} overtook a call of {yields} µs");
    }
}
