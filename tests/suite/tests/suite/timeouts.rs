//! How long a client keeps trying, and what is left when it stops. Time is virtual here.

use std::time::Duration;

use splinter_client::{Client, ErrorKind, Result};
use splinter_suite::{
    ClientId, PAUSE, PROBE, Rig, Stop, Way, expect_error, expect_unknown, in_three_ways,
};

use crate::faults::durable;

in_three_ways!(
    a_silent_server_is_left_after_ten_seconds_and_the_call_counts_once,
    a_server_that_is_slow_and_answers_pings_is_not_left,
    a_call_that_passes_its_deadline_stops_running_and_writes_nothing,
    a_call_that_is_cancelled_stops_running_and_writes_nothing,
    a_call_that_is_cancelled_while_its_link_is_lost_never_takes_effect,
    a_call_that_is_cancelled_too_late_has_an_unknown_outcome,
);

/// A pause of a second, which is far longer than a rig takes to settle.
const LONG_PAUSE: u32 = 500 * PAUSE;

const SECOND_NS: u64 = 1_000_000_000;

#[test]
fn tries_to_connect_come_ever_more_slowly_and_at_least_once_a_second() {
    let (mut rig, client) = durable(&[]);
    let cable = rig.cable(client);
    cable.take_down();
    let put = rig.put(client, "key", "1");
    (0..50).for_each(|_| rig.pass(Duration::from_millis(200)));
    let gaps_ns: Vec<_> = cable.dials_ns()[1..].windows(2).map(|two| two[1] - two[0]).collect();
    let (early, late) = gaps_ns.split_at(8);
    assert!(early[0] < SECOND_NS / 100, "{gaps_ns:?}");
    assert!(early.windows(3).all(|three| three[2] > three[0]), "{gaps_ns:?}");
    let longest = SECOND_NS / 2..SECOND_NS + SECOND_NS / 100;
    assert!(late.len() >= 8 && late.iter().all(|gap| longest.contains(gap)), "{gaps_ns:?}");
    cable.mend();
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.finish(put).status(), Ok(()));
    // Having been connected, it begins again with no wait.
    let dials = cable.dials_ns().len();
    cable.cut();
    let get = rig.get(client, "key");
    (0..3).for_each(|_| rig.step());
    assert_eq!(cable.dials_ns().len(), dials + 1);
    assert_eq!(rig.finish(get).value(), Ok(Some(&b"1"[..])));
}

#[test]
fn clients_that_lost_one_server_do_not_come_back_at_one_instant() {
    let (mut rig, first) = durable(&[]);
    let cables = [first, rig.connect()].map(|client| {
        rig.cable(client).take_down();
        _ = rig.get(client, "key");
        rig.cable(client)
    });
    (0..10).for_each(|_| rig.pass(Duration::from_millis(200)));
    assert_ne!(cables[0].dials_ns()[8], cables[1].dials_ns()[8]);
}

#[test]
fn a_client_that_nobody_polls_keeps_its_connection() {
    let (mut rig, client) = durable(&[]);
    let put = rig.put(client, "key", "1");
    assert_eq!(rig.finish(put).status(), Ok(()));
    // On a channel, the ACK for that reply is still to be sent.
    rig.are_clients_paused = true;
    (0..8).for_each(|_| rig.pass(Duration::from_secs(50)));
    rig.are_clients_paused = false;
    rig.store(client, "key", Some(2));
    assert_eq!(rig.cable(client).dials_ns().len(), 1);
}

#[test]
fn an_idle_client_connects_again_only_when_it_has_work() {
    let (mut rig, client) = durable(&[]);
    rig.store(client, "key", Some(1));
    rig.restart(Stop::Crash);
    rig.pass(Duration::from_secs(60));
    assert_eq!(rig.cable(client).dials_ns().len(), 1);
    assert_eq!(rig.load(client, "key"), Some(1));
}

#[test]
fn with_the_server_away_past_the_deadline_only_a_write_that_was_sent_has_an_unknown_outcome() {
    let (mut rig, client) = durable(&[]);
    let (sent_put, sent_get) = (rig.put(client, "sent", "1"), rig.get(client, "sent"));
    rig.poll_clients();
    rig.cable(client).take_down();
    rig.step();
    let unsent_put = rig.put(client, "unsent", "1");
    rig.pass(Duration::from_secs(29));
    assert!(![sent_put, sent_get, unsent_put].iter().any(|&tag| rig.has_ended(tag)));
    rig.pass(Duration::from_secs(2));
    expect_unknown(rig.finish(sent_put).status(), "cannot be reached");
    for tag in [sent_get, unsent_put] {
        expect_error(rig.finish(tag).status(), ErrorKind::Unreachable, "cannot be reached");
    }
    rig.cable(client).mend();
    assert_eq!(["sent", "unsent"].map(|key| rig.load(client, key)), [Some(1), None]);
}

fn a_silent_server_is_left_after_ten_seconds_and_the_call_counts_once(way: Way) {
    let (mut rig, client) = durable(&[]);
    let (call, _) = rig.lose_answer(client, way, "probe.add", ("n", 1, PAUSE));
    // A silent channel is left after about two.
    rig.pass(Duration::from_secs(if rig.has_channels() { 1 } else { 9 }));
    assert_eq!(rig.cable(client).dials_ns().len(), 1);
    rig.pass(Duration::from_secs(2));
    assert_eq!(rig.cable(client).dials_ns().len(), 2);
    assert_eq!(rig.finish(call).result(), Ok(1));
    assert_eq!(rig.load(client, "n"), Some(1));
}

fn a_server_that_is_slow_and_answers_pings_is_not_left(way: Way) {
    let (mut rig, client) = durable(&[]);
    rig.is_disk_stalled = true;
    let call = rig.call(client, way, "probe.add", ("n", 1, PAUSE));
    rig.settle();
    rig.pass(Duration::from_secs(25));
    assert!(!rig.has_ended(call));
    rig.is_disk_stalled = false;
    assert_eq!(rig.finish(call).result(), Ok(1));
    assert_eq!(rig.cable(client).dials_ns().len(), 1);
}

/// A server that lets a call run for long, and a client with this timeout.
fn lenient(timeout: Duration) -> (Rig, ClientId) {
    let mut rig = Rig::new(&[("max-cpu-ms", "600000")]);
    let client = rig.connect_with(Client::builder().embed(PROBE).timeout(timeout));
    (rig, client)
}

/// Checks how an increment of `n` was given up. Only on the server could it have taken effect.
#[track_caller]
fn expect_dropped(
    (rig, client, way): (&mut Rig, ClientId, Way),
    status: Result<()>,
    (kind, words): (ErrorKind, &str),
) {
    match way {
        Way::Server => expect_unknown(status, words),
        Way::Client | Way::PushedBack => expect_error(status, kind, words),
    }
    rig.settle();
    assert!(!rig.is_computing(), "the call goes on");
    assert_eq!(rig.load(client, "n"), None);
    assert_eq!(rig.run(client, Way::Server, "probe.add", ("n", 1, 0)).result(), Ok(1));
}

fn a_call_that_passes_its_deadline_stops_running_and_writes_nothing(way: Way) {
    let (mut rig, client) = lenient(Duration::from_millis(50));
    let call = rig.begin(client, way, "probe.add", ("n", 1, LONG_PAUSE));
    let status = rig.finish(call).status();
    expect_dropped((&mut rig, client, way), status, (ErrorKind::Timeout, "time allowed"));
}

fn a_call_that_is_cancelled_stops_running_and_writes_nothing(way: Way) {
    let (mut rig, client) = lenient(Duration::from_secs(30));
    let call = rig.begin(client, way, "probe.add", ("n", 1, LONG_PAUSE));
    rig.settle();
    assert!(rig.is_computing());
    let bystander = rig.call(client, Way::Server, "probe.add", ("other", 1, PAUSE));
    rig.cancel(client, call);
    let status = rig.finish(call).status();
    assert_eq!(rig.finish(bystander).result(), Ok(1));
    expect_dropped((&mut rig, client, way), status, (ErrorKind::Cancelled, "cancelled"));
}

fn a_call_that_is_cancelled_while_its_link_is_lost_never_takes_effect(way: Way) {
    let (mut rig, client) = lenient(Duration::from_secs(30));
    let call = rig.begin(client, way, "probe.add", ("n", 1, LONG_PAUSE));
    rig.cable(client).strand();
    rig.cancel(client, call);
    let status = rig.finish(call).status();
    // The server hears of it with the client's next operation.
    assert_eq!(rig.load(client, "n"), None);
    expect_dropped((&mut rig, client, way), status, (ErrorKind::Cancelled, "cancelled"));
}

fn a_call_that_is_cancelled_too_late_has_an_unknown_outcome(way: Way) {
    let (mut rig, client) = durable(&[]);
    let (call, _) = rig.lose_answer(client, way, "probe.add", ("n", 1, PAUSE));
    rig.cancel(client, call);
    expect_unknown(rig.finish(call).status(), "cancelled");
    rig.cable(client).cut();
    assert_eq!(rig.load(client, "n"), Some(1));
}

#[test]
fn a_client_backs_off_from_a_server_that_opens_its_session_and_then_closes_the_link() {
    let (mut rig, client) = durable(&[]);
    rig.is_disk_stalled = true;
    let call = rig.call(client, Way::Server, "probe.add", ("n", 1, 0));
    for _ in 0..5 {
        rig.step_until(|rig| !rig.said(client).is_empty());
        rig.cable(client).cut();
    }
    let dials_ns = rig.cable(client).dials_ns();
    assert!(dials_ns[4] - dials_ns[3] >= 8_000_000, "{dials_ns:?}");
    rig.is_disk_stalled = false;
    assert_eq!(rig.finish(call).result(), Ok(1));
}
