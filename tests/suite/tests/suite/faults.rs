//! Connections drop and servers die, and each call takes effect once. Time is virtual here.

use std::iter;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_client::{Completion, ErrorKind, Placement};
use splinter_log::memory::MemoryDisk;
use splinter_suite::{
    ClientId, PAUSE, PROBE, Raw, Rig, Said, Stop, TABLE, Tag, Way, expect_error, expect_unknown,
    in_three_ways,
};
use splinter_wire::request::{Commit, Get, Stamp};
use splinter_wire::{Items, Message, Reply, Route};

use crate::messages::{ack, change, code, plant, write};

in_three_ways!(
    an_increment_whose_answer_is_lost_counts_once_and_gets_the_same_answer_again,
    an_increment_counts_once_at_whichever_step_a_fault_comes,
    a_refused_call_stays_refused_when_its_resend_would_succeed,
    a_key_that_was_seen_absent_is_absent_after_a_power_loss,
    a_read_set_from_before_an_in_memory_restart_is_refused,
    a_read_set_from_before_a_restore_is_refused,
    clients_carry_on_through_restarts_under_load,
    an_unknown_function_in_a_pipeline_is_one_error_and_the_others_run_once,
);

/// What can befall a client's connection.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Cut,
    Strand,
    Restart(Stop),
}

impl Fault {
    fn all() -> impl Iterator<Item = Self> {
        [Self::Cut, Self::Strand].into_iter().chain(Stop::ALL.map(Self::Restart))
    }

    fn befall(self, rig: &mut Rig, client: ClientId) {
        match self {
            Self::Cut => rig.cable(client).cut(),
            Self::Strand => rig.cable(client).strand(),
            Self::Restart(stop) => rig.restart(stop),
        }
    }
}

/// A server on a disk, and a client whose session is durable.
pub(crate) fn durable(settings: &[(&str, &str)]) -> (Rig, ClientId) {
    let mut rig = Rig::on_disk(settings, MemoryDisk::default());
    let client = rig.connect();
    rig.settle();
    (rig, client)
}

fn an_increment_whose_answer_is_lost_counts_once_and_gets_the_same_answer_again(way: Way) {
    for fault in Fault::all() {
        let (mut rig, client) = durable(&[]);
        let (call, first) = rig.lose_answer(client, way, "probe.add", ("n", 1, PAUSE));
        let other = rig.connect();
        assert_eq!(rig.run(other, Way::Server, "probe.add", ("n", 10, 0)).result(), Ok(11));
        fault.befall(&mut rig, client);
        assert_eq!(rig.finish(call).result(), Ok(1), "{fault:?}");
        first.expect_repeated_by(&rig.tap(client).take_answer().unwrap());
        assert_eq!(rig.load(client, "n"), Some(11), "{fault:?}");
    }
}

fn an_increment_counts_once_at_whichever_step_a_fault_comes(way: Way) {
    for fault in Fault::all() {
        let (mut rig, client) = durable(&[]);
        for steps in 0.. {
            let call = rig.call(client, way, "probe.add", ("n", 1, PAUSE / 4));
            (0..steps).for_each(|_| rig.step());
            let had_ended = rig.has_ended(call);
            fault.befall(&mut rig, client);
            assert_eq!(rig.finish(call).result(), Ok(steps + 1), "{fault:?}");
            rig.step_until(|rig| !rig.is_computing());
            assert_eq!(rig.load(client, "n"), Some(steps + 1), "{fault:?}");
            if had_ended {
                assert!(steps > 2, "no fault came in the middle");
                break;
            }
        }
    }
}

/// Has an increment of `n` pushed back, and returns its route and the commit that would end it.
fn push_back_increment(rig: &mut Rig, raw: &mut Raw) -> (Route, impl Message + use<>) {
    let route = raw.fresh_route();
    raw.invoke_as(route, Placement::Auto, "probe.add", ("n", 1, PAUSE));
    raw.invoke(Placement::Server, "probe.company", ());
    let received = rig.receive(raw);
    let Reply::Pushback(mut pushback) = received.reply() else { panic!("{:?}", received.reply()) };
    let (version, put) =
        (pushback.reads.next().unwrap().unwrap().seen.version, change("n", Some(b"1")));
    assert!(matches!(rig.receive(raw).reply(), Reply::Returned(_)));
    let commit = Commit {
        code: code(PROBE, "probe.add"),
        history: pushback.history,
        reads: Items(iter::once(Stamp { address: put.address, version, present: false })),
        changes: Items(iter::once(put)),
    };
    (route, commit)
}

#[test]
fn a_call_that_is_sent_twice_with_one_copy_pushed_back_takes_effect_once() {
    // The commit comes before the other copy, while that runs, and after it has ended.
    for (steps_to_commit, is_commit_first) in [(None, true), (Some(3), true), (Some(500), false)] {
        let (mut rig, client) = durable(&[]);
        let mut raw = rig.resume_raw(0);
        let (route, commit) = push_back_increment(&mut rig, &mut raw);
        let invoke =
            |raw: &mut Raw| raw.invoke_as(route, Placement::Server, "probe.add", ("n", 1, PAUSE));
        if let Some(steps) = steps_to_commit {
            invoke(&mut raw);
            (0..steps).for_each(|_| rig.step());
        }
        raw.send_as(Route { step: 1, ..route }, &commit);
        if steps_to_commit.is_none() {
            invoke(&mut raw);
        }
        let (first, second) = (rig.receive(&mut raw), rig.receive(&mut raw));
        assert_eq!(matches!(first.reply(), Reply::Done(_)), is_commit_first, "{:?}", first.reply());
        first.expect_repeated_by(&second);
        assert_eq!(rig.load(client, "n"), Some(1));
    }
}

fn a_refused_call_stays_refused_when_its_resend_would_succeed(way: Way) {
    let (mut rig, client) = durable(&[]);
    rig.store(client, "b", Some(0));
    let (call, first) = rig.lose_answer(client, way, "probe.transfer", (30, PAUSE));
    plant(&mut rig, "a", b"100");
    rig.cable(client).cut();
    expect_error(rig.finish(call).status(), ErrorKind::Function, "no a");
    first.expect_repeated_by(&rig.tap(client).take_answer().unwrap());
    assert_eq!(["a", "b"].map(|key| rig.load(client, key)), [Some(100), Some(0)]);
}

#[test]
fn a_late_duplicate_of_a_refused_call_withdraws_nothing_before_or_after_its_acknowledgement() {
    let (mut rig, client) = durable(&[]);
    let mut raw = rig.resume_raw(0);
    let route = raw.fresh_route();
    let send = |raw: &mut Raw| raw.invoke_as(route, Placement::Server, "probe.transfer", (30, 0));
    send(&mut raw);
    let refusal = rig.receive(&mut raw);
    assert_eq!(refusal.failure().kind, ErrorKind::Function);
    rig.store(client, "a", Some(100));
    rig.store(client, "b", Some(0));
    send(&mut raw);
    refusal.expect_repeated_by(&rig.receive(&mut raw));
    raw.send(&ack(route.call.0 + 1, &[]));
    send(&mut raw);
    rig.settle();
    assert!(raw.poll().is_none());
    assert_eq!(["a", "b"].map(|key| rig.load(client, key)), [Some(100), Some(0)]);
}

/// Lets `read` find a key absent, as early as the server allows, and then cuts the power.
fn expect_absence_to_last(read: impl Fn(&mut Rig, ClientId) -> Tag) -> Completion {
    let (mut rig, client) = durable(&[]);
    rig.store(client, "key", Some(1));
    // Nobody sends this delete again, so only the log can make it last.
    let mut deleter = rig.open_raw();
    rig.is_disk_stalled = true;
    deleter.send(&write("key", None));
    rig.settle();
    let read = read(&mut rig, client);
    rig.settle();
    rig.is_disk_stalled = false;
    let read = rig.finish(read);
    rig.restart(Stop::PowerLoss);
    assert_eq!(rig.load(client, "key"), None);
    read
}

fn a_key_that_was_seen_absent_is_absent_after_a_power_loss(way: Way) {
    let call = expect_absence_to_last(|rig, client| rig.call(client, way, "probe.peek", "key"));
    assert_eq!((call.result(), call.report.place), (Ok(None::<i64>), way.place()));
}

#[test]
fn a_key_that_a_get_found_absent_is_absent_after_a_power_loss() {
    assert_eq!(expect_absence_to_last(|rig, client| rig.get(client, "key")).value(), Ok(None));
}

/// Has a call read a record, and then gives that record's version to another value.
fn expect_old_read_set_refused(way: Way, mut rig: Rig, turn_back: impl FnOnce(&mut Rig)) {
    // With both histories past this point, the next write in each gets the same version.
    let level = |rig: &mut Rig| while plant(rig, "filler", b"").0 < 50 {};
    let client = rig.connect();
    level(&mut rig);
    let version = plant(&mut rig, "key", b"1");
    let call = rig.begin(client, way, "probe.copy", ("key", PAUSE));
    rig.are_clients_paused = true;
    turn_back(&mut rig);
    level(&mut rig);
    assert_eq!(plant(&mut rig, "key", b"2"), version);
    rig.are_clients_paused = false;
    let call = rig.finish(call);
    if way == Way::Server {
        expect_unknown(call.status(), "no longer has the session");
        assert_eq!(rig.load(client, "copy"), None);
    } else {
        assert_eq!(call.result(), Ok(Some(2)));
        assert!(rig.said(client).contains(&Said::Conflict));
        assert_eq!(rig.load(client, "copy"), Some(2));
    }
}

fn a_read_set_from_before_an_in_memory_restart_is_refused(way: Way) {
    expect_old_read_set_refused(way, Rig::new(&[("workers", "1")]), |rig| rig.restart(Stop::Clean));
}

fn a_read_set_from_before_a_restore_is_refused(way: Way) {
    let (mut rig, _) = durable(&[("workers", "1")]);
    let backup = rig.back_up();
    expect_old_read_set_refused(way, rig, |rig| rig.restore(backup));
}

fn clients_carry_on_through_restarts_under_load(way: Way) {
    const ROUNDS: i64 = 24;
    let (mut rig, first) = durable(&[("snapshot-log-bytes", "4096")]);
    let (clients, mut random) = ([first, rig.connect(), rig.connect()], SmallRng::seed_from_u64(5));
    rig.settle();
    let mut calls = Vec::new();
    for stop in Stop::ALL.into_iter().cycle().take(ROUNDS as usize) {
        calls.extend(clients.map(|client| rig.call(client, way, "probe.add", ("n", 1, PAUSE / 4))));
        // These fill the log, so that snapshots are taken too.
        let ballast = rig.put(first, "ballast", vec![0; 128 << 10]);
        for _ in 0..random.random_range(0..150) {
            rig.is_disk_stalled = random.random_bool(0.7);
            rig.step();
        }
        rig.restart(stop);
        rig.finish(ballast).status().unwrap();
    }
    let mut sums: Vec<i64> = calls.into_iter().map(|it| rig.finish(it).result().unwrap()).collect();
    sums.sort_unstable();
    assert!(sums.iter().copied().eq(1..=3 * ROUNDS), "{sums:?}");
    assert_eq!(rig.load(first, "n"), Some(3 * ROUNDS));
    assert!(rig.disk_stats().snapshot_bytes > 0);
}

fn an_unknown_function_in_a_pipeline_is_one_error_and_the_others_run_once(way: Way) {
    for is_resent in [false, true] {
        let (mut rig, client) = durable(&[]);
        let pipeline = [("probe.add", "a"), ("probe.nothing", "b"), ("probe.add", "c")];
        let [before, unknown, after] =
            pipeline.map(|(function, key)| rig.call(client, way, function, (key, 1, PAUSE)));
        if is_resent {
            rig.cable(client).lose_replies();
            rig.step_until(|rig| !rig.is_computing());
            rig.cable(client).cut();
        }
        expect_error(rig.finish(unknown).status(), ErrorKind::NotFound, "nothing");
        assert_eq!([before, after].map(|call| rig.finish(call).result()), [Ok(1), Ok(1)]);
        assert_eq!(["a", "b", "c"].map(|key| rig.load(client, key)), [Some(1), None, Some(1)]);
    }
}

#[test]
fn a_client_that_never_reads_takes_bounded_memory_while_the_disk_is_stalled() {
    let (mut rig, client) = durable(&[("workers", "1")]);
    rig.store(client, "old", Some(1));
    let (mut deaf, value) = (rig.resume_raw(0), vec![7; 256 << 10]);
    rig.is_disk_stalled = true;
    deaf.send(&write("large", Some(&value)));
    // Each of these shows a value that is not durable, so its reply waits in the server.
    (0..200).for_each(|_| _ = deaf.send(&Get { table: TABLE.as_bytes(), key: b"large" }));
    rig.step_until(|_| deaf.flush());
    rig.pass(Duration::from_secs(1));
    let server = rig.stats().server.unwrap();
    assert!(server.workers[0].requests < 16, "the replies take unbounded memory: {server:?}");
    assert_eq!(rig.load(client, "old"), Some(1));
    rig.is_disk_stalled = false;
    let is_whole = |reply: Reply<'_>| matches!(reply, Reply::Value(it) if it.value == Some(&value));
    assert_eq!((0..201).filter(|_| is_whole(rig.receive(&mut deaf).reply())).count(), 200);
}

#[test]
fn a_client_that_never_acknowledges_is_refused_until_it_does_and_others_are_not() {
    const RESULT_BYTES: u32 = 4 << 20;
    let mut rig = Rig::new(&[]);
    let (client, mut hoarder) = (rig.connect(), rig.resume_raw(0));
    let hoard = |rig: &mut Rig, hoarder: &mut Raw, key_len: u32| {
        hoarder.invoke(Placement::Server, "probe.fill", (key_len, 1, RESULT_BYTES));
        let received = rig.receive(hoarder);
        matches!(received.reply(), Reply::Failure(_)).then(|| received.failure().kind)
    };
    // A session keeps up to 128 MiB.
    (0..32).for_each(|_| assert_eq!(hoard(&mut rig, &mut hoarder, 1), None));
    assert_eq!(hoard(&mut rig, &mut hoarder, 2), Some(ErrorKind::Overloaded));
    assert_eq!(rig.stats().kept_answers, 32);
    assert_eq!(rig.load(client, "kk"), None);
    rig.store(client, "other", Some(1));
    let next = hoarder.fresh_route().call.0;
    hoarder.send(&ack(next, &[]));
    assert_eq!(hoard(&mut rig, &mut hoarder, 2), None);
}
