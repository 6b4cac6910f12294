//! Calls that wait for something that they have read to change.

use std::time::Duration;

use splinter_client::control::{Command, Waiting};
use splinter_client::{Builder, Client, ErrorKind, Placement};
use splinter_log::memory::MemoryDisk;
use splinter_suite::{
    ClientId, LiveServer, PROBE, Rig, Stop, Tag, WAITER, Way, expect_error, in_three_ways,
    wait_until,
};
use splinter_wire::Rights;

in_three_ways!(
    a_worker_sleeps_until_there_is_a_job,
    a_job_that_is_added_between_the_read_and_the_wait_wakes_the_worker,
    a_wait_ends_when_the_call_is_old_enough_however_often_it_is_woken,
    a_wait_ends_before_its_callers_timeout,
    a_put_a_delete_and_an_expiry_of_a_key_each_wake_its_readers,
    an_expiry_in_a_counted_range_wakes_its_reader,
    a_call_is_woken_at_the_earliest_time_that_it_asked_for,
    a_wait_after_a_write_fails_the_call,
    a_job_is_not_given_to_a_worker_that_was_cancelled_or_has_gone,
    a_revoked_token_ends_its_waits,
    a_worker_carries_on_through_a_restart_and_keeps_its_age,
);

const MINUTE_MS: u64 = 60_000;
pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn builder() -> Builder {
    Client::builder().embed(PROBE).embed(WAITER).timeout(100 * SECOND)
}

/// Installs the extension, and connects a worker and a producer.
pub(crate) fn prepare(mut rig: Rig) -> (Rig, ClientId, ClientId) {
    rig.install(WAITER);
    let [worker, producer] = [(); 2].map(|()| rig.connect_with(builder()));
    (rig, worker, producer)
}

#[track_caller]
pub(crate) fn run(
    rig: &mut Rig,
    client: ClientId,
    function: &str,
    arguments: impl serde::Serialize,
) {
    let call = rig.invoke(client, Placement::Server, function, arguments);
    rig.finish(call).status().unwrap();
}

pub(crate) fn counts(rig: &mut Rig) -> Waiting {
    rig.stats().waiting
}

#[track_caller]
fn await_waiting(rig: &mut Rig, calls: u64) {
    let is_so = (0..500).any(|_| {
        rig.settle();
        counts(rig).calls == calls
    });
    assert!(is_so, "{:?}", counts(rig));
}

/// Has a worker take a job in its way, and steps until it waits.
#[track_caller]
fn start_worker(rig: &mut Rig, worker: ClientId, way: Way, wait_ms: u64) -> Tag {
    let before = counts(rig).calls;
    let take = rig.begin(worker, way, "waiter.take", (wait_ms, true, 0));
    await_waiting(rig, before + 1);
    take
}

fn a_worker_sleeps_until_there_is_a_job(way: Way) {
    let (mut rig, worker, producer) = prepare(Rig::new(&[]));
    let take = start_worker(&mut rig, worker, way, MINUTE_MS);
    rig.store(producer, "unrelated", Some(1));
    rig.pass(20 * SECOND);
    assert!(!rig.is_computing() && !rig.has_ended(take));
    assert!(matches!(counts(&mut rig), Waiting { calls: 1, wakeups: 0, bytes: 1..2048, .. }));
    run(&mut rig, producer, "waiter.add", 7);
    let taken = rig.finish(take);
    assert_eq!((taken.result(), taken.report.place), (Ok(Some(7)), way.place()));
    assert_eq!(taken.report.aborts, 0);
    rig.settle();
    assert_eq!(counts(&mut rig), Waiting { wakeups: 1, ..Waiting::default() });
}

fn a_job_that_is_added_between_the_read_and_the_wait_wakes_the_worker(way: Way) {
    let (mut rig, worker, producer) = prepare(Rig::new(&[]));
    let take = rig.begin(worker, way, "waiter.take", (MINUTE_MS, true, 0));
    run(&mut rig, producer, "waiter.add", 7);
    assert_eq!(rig.finish(take).result(), Ok(Some(7)));
    assert_eq!(counts(&mut rig).wakeups, 1, "the job came before the read");
}

fn a_wait_ends_when_the_call_is_old_enough_however_often_it_is_woken(way: Way) {
    let (mut rig, worker, producer) = prepare(Rig::new(&[]));
    rig.store(producer, "k", Some(1));
    let call = rig.begin(worker, way, "waiter.changed", ("k", "1", 5000));
    for _ in 0..4 {
        await_waiting(&mut rig, 1);
        rig.pass(SECOND);
        rig.store(producer, "k", Some(1));
        rig.step_until(|rig| !rig.is_computing());
    }
    assert!(!rig.has_ended(call) && counts(&mut rig).wakeups == 4);
    rig.pass(SECOND);
    assert!(rig.is_computing() || rig.has_ended(call));
    assert_eq!(rig.finish(call).result(), Ok(Some("1")));
}

fn a_wait_ends_before_its_callers_timeout(way: Way) {
    let (mut rig, ..) = prepare(Rig::new(&[]));
    let usual = Client::builder().embed(PROBE).embed(WAITER);
    for (builder, seconds) in [(usual, 29), (builder().timeout(8 * SECOND), 7), (builder(), 99)] {
        let worker = rig.connect_with(builder);
        let take = start_worker(&mut rig, worker, way, u64::MAX);
        rig.pass(seconds * SECOND - SECOND / 2);
        assert!(!rig.is_computing() && !rig.has_ended(take));
        rig.pass(SECOND / 2);
        assert_eq!(rig.finish(take).result(), Ok(None::<u64>));
    }
}

fn a_put_a_delete_and_an_expiry_of_a_key_each_wake_its_readers(way: Way) {
    let (mut rig, _, writer) = prepare(Rig::new(&[]));
    let mut expect_wake = |old: Option<&str>, new: Option<&str>, change: &dyn Fn(&mut Rig)| {
        let reader = rig.connect_with(builder());
        let call = rig.begin(reader, way, "waiter.changed", ("k", old, MINUTE_MS));
        await_waiting(&mut rig, 1);
        change(&mut rig);
        assert_eq!(rig.finish(call).result(), Ok(new));
    };
    expect_wake(None, Some("1"), &|rig| rig.store(writer, "k", Some(1)));
    expect_wake(Some("1"), Some("2"), &|rig| rig.store(writer, "k", Some(2)));
    expect_wake(Some("2"), None, &|rig| rig.store(writer, "k", None));
    expect_wake(None, Some("3"), &|rig| rig.put_for("k", "3", 3 * SECOND));
    expect_wake(Some("3"), None, &|rig| rig.pass(3 * SECOND));
}

fn an_expiry_in_a_counted_range_wakes_its_reader(way: Way) {
    let (mut rig, reader, producer) = prepare(Rig::new(&[]));
    (0..200).for_each(|job| run(&mut rig, producer, "waiter.add", (job, 3000)));
    let call = rig.begin(reader, way, "waiter.drained", MINUTE_MS);
    await_waiting(&mut rig, 1);
    rig.pass(3 * SECOND);
    assert_eq!(rig.finish(call).result(), Ok(true));
}

fn a_call_is_woken_at_the_earliest_time_that_it_asked_for(way: Way) {
    let (mut rig, sleeper, setter) = prepare(Rig::new(&[]));
    run(&mut rig, setter, "waiter.set_due", 2000);
    let call = rig.begin(sleeper, way, "waiter.sleep", MINUTE_MS);
    await_waiting(&mut rig, 1);
    rig.pass(2 * SECOND);
    let late_us: i64 = rig.finish(call).result().unwrap();
    assert!((0..100_000).contains(&late_us), "{late_us}");
    assert_eq!(counts(&mut rig).wakeups, 1);
}

fn a_wait_after_a_write_fails_the_call(way: Way) {
    for wait_ms in [0, MINUTE_MS] {
        let (mut rig, caller, _) = prepare(Rig::new(&[]));
        let call = rig.run(caller, way, "waiter.hasty", wait_ms);
        expect_error(call.status(), ErrorKind::Invalid, "waiter.hasty: `wait` came after a write");
        assert_eq!(rig.load(caller, "hasty"), None);
    }
}

fn a_job_is_not_given_to_a_worker_that_was_cancelled_or_has_gone(way: Way) {
    let (mut rig, cancelled, producer) = prepare(Rig::new(&[]));
    let [gone, last] = [(); 2].map(|()| rig.connect_with(builder()));
    let takes = [cancelled, gone, last].map(|it| start_worker(&mut rig, it, way, MINUTE_MS));
    rig.cancel(cancelled, takes[0]);
    rig.cable(gone).take_down();
    (0..4).for_each(|_| rig.step());
    run(&mut rig, producer, "waiter.add", 7);
    assert_eq!(rig.finish(takes[2]).result(), Ok(Some(7)));
    rig.pass(SECOND);
    assert_eq!(counts(&mut rig), Waiting { wakeups: 1, ..Waiting::default() });
}

fn a_revoked_token_ends_its_waits(way: Way) {
    let (mut rig, ..) = prepare(Rig::new(&[]));
    let token = rig.add_token(Rights::to_run_on_client(false));
    let worker = rig.connect_with(builder().token(&token.secret));
    let take = start_worker(&mut rig, worker, way, MINUTE_MS);
    rig.command("", &Command::RevokeToken { id: token.id }, &[]);
    expect_error(rig.finish(take).status(), ErrorKind::Unauthenticated, "revoked");
    assert_eq!(counts(&mut rig), Waiting::default());
}

fn a_worker_carries_on_through_a_restart_and_keeps_its_age(way: Way) {
    for stop in Stop::ALL {
        let (mut rig, worker, producer) = prepare(Rig::on_disk(&[], MemoryDisk::default()));
        let other = rig.connect_with(builder());
        let brief = start_worker(&mut rig, other, way, 5000);
        let take = start_worker(&mut rig, worker, way, MINUTE_MS);
        rig.pass(3 * SECOND);
        rig.restart(stop);
        rig.pass(SECOND);
        await_waiting(&mut rig, 2);
        rig.pass(SECOND);
        assert_eq!(rig.finish(brief).result(), Ok(None::<u64>));
        run(&mut rig, producer, "waiter.add", 7);
        assert_eq!(rig.finish(take).result(), Ok(Some(7)));
    }
}

#[test]
fn each_job_wakes_the_oldest_of_many_workers_and_few_others() {
    for (placement, are_alike) in
        [(Placement::Server, true), (Placement::Server, false), (Placement::Client, false)]
    {
        let (mut rig, worker, producer) = prepare(Rig::new(&[("workers", "1")]));
        let mut start = |number: u64| {
            let arguments = (MINUTE_MS, false, if are_alike { 0 } else { number });
            let take = rig.invoke(worker, placement, "waiter.take", arguments);
            (0..8).for_each(|_| rig.step());
            take
        };
        let takes = Vec::from_iter((0..300).map(&mut start));
        await_waiting(&mut rig, 300);
        for (job, &take) in (0_u64..10).zip(&takes) {
            run(&mut rig, producer, "waiter.add", job);
            assert_eq!(rig.finish(take).result(), Ok(Some(job)));
            rig.settle();
        }
        assert!(matches!(counts(&mut rig), Waiting { calls: 290, wakeups: 10, .. }));
        for job in 10..300 {
            _ = rig.invoke(producer, Placement::Server, "waiter.add", job);
        }
        let jobs = takes[10..].iter().map(|&take| rig.finish(take).result::<u64>().unwrap());
        assert_eq!(std::collections::BTreeSet::from_iter(jobs), (10..300).collect());
    }
}

#[test]
fn a_worker_whose_client_is_behind_with_reading_is_passed_over_until_it_has_caught_up() {
    let (mut rig, worker, producer) = prepare(Rig::on_disk(&[], MemoryDisk::default()));
    let other = rig.connect_with(builder());
    let takes = [worker, other].map(|it| start_worker(&mut rig, it, Way::Server, MINUTE_MS));
    rig.is_disk_stalled = true;
    _ = rig.put(producer, "large", vec![0; 2 << 20]);
    (0..4).for_each(|_| rig.settle());
    let get = rig.get(worker, "large");
    rig.settle();
    [7, 8]
        .into_iter()
        .for_each(|job| _ = rig.invoke(producer, Placement::Server, "waiter.add", job));
    (0..4).for_each(|_| rig.settle());
    assert_eq!(counts(&mut rig).wakeups, 1);
    rig.is_disk_stalled = false;
    rig.finish(get);
    rig.pass(SECOND / 100);
    assert_eq!(counts(&mut rig).wakeups, 2);
    assert_eq!(takes.map(|take| rig.finish(take).result::<u64>()), [Ok(8), Ok(7)]);
}

#[test]
fn one_commit_of_many_keys_wakes_the_readers_of_each_and_no_others() {
    let live = LiveServer::new(&[]);
    live.client.install(WAITER, splinter_client::Replace::Never).unwrap();
    let mut reader = builder().placement(Placement::Server).connect_polled(live.address()).unwrap();
    for key in 0..20_u64 {
        reader.invoke(key, "waiter.changed", (key.to_string(), None::<&str>, MINUTE_MS));
    }
    let waiting = || splinter_suite::Admin::stats(&live.client).waiting;
    wait_until(|| {
        reader.poll(Some(Duration::ZERO));
        waiting().calls == 20
    });
    let pairs = Vec::from_iter((10..1000).map(|key| (key.to_string(), "1")));
    live.client.multiput(splinter_suite::TABLE, &pairs).unwrap();
    while reader.in_flight() > 10 {
        reader.poll(None);
        reader.next_completion().inspect(|it| assert_eq!((it.tag / 10, it.result()), (1, Ok("1"))));
    }
    assert_eq!(waiting().wakeups, 10);
}

#[test]
fn a_change_that_lasts_wakes_every_reader_on_every_worker() {
    let (mut rig, _, writer) = prepare(Rig::new(&[]));
    let readers = [(); 3].map(|()| rig.connect_with(builder()));
    let calls = Vec::from_iter((0..12).map(|number| {
        let placement = [Placement::Server, Placement::Client][number / 3 % 2];
        let arguments = ("k", None::<&str>, MINUTE_MS + number as u64 / 9);
        rig.invoke(readers[number % 3], placement, "waiter.changed", arguments)
    }));
    await_waiting(&mut rig, 12);
    rig.store(writer, "k", Some(1));
    calls.into_iter().for_each(|call| assert_eq!(rig.finish(call).result(), Ok(Some("1"))));
}

#[test]
fn calls_that_chose_their_keys_by_their_seeds_each_wait_for_their_own() {
    let (mut rig, reader, writer) = prepare(Rig::new(&[]));
    let calls =
        [(); 40].map(|()| rig.invoke(reader, Placement::Server, "waiter.either", MINUTE_MS));
    await_waiting(&mut rig, 40);
    rig.store(writer, "even", Some(1));
    (0..10).for_each(|_| rig.settle());
    let ended = calls.iter().filter(|&&call| rig.has_ended(call)).count();
    assert!((2..30).contains(&ended), "{ended}");
    assert!((8..32).contains(&counts(&mut rig).wakeups));
}

#[test]
fn dropping_a_table_wakes_its_readers() {
    let live = LiveServer::new(&[]);
    live.client.install(WAITER, splinter_client::Replace::Never).unwrap();
    live.client.invoke::<()>("waiter.add", 1).unwrap();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| live.connect().invoke("waiter.drained", MINUTE_MS));
        wait_until(|| splinter_suite::Admin::stats(&live.client).waiting.calls == 1);
        live.client.drop_table("jobs", true).unwrap();
        assert_eq!(reader.join().unwrap(), Ok(true));
    });
}

#[test]
fn waiting_calls_leave_room_for_their_own_clients_producer_and_can_still_be_cancelled() {
    const WORKERS: u64 = splinter_wire::request::ACK_EXCEPTIONS_MAX as u64 + 100;
    let (mut rig, client, _) = prepare(Rig::new(&[("max-calls-in-flight", "500")]));
    let take = |_| rig.invoke(client, Placement::Server, "waiter.take", (MINUTE_MS, false, 0));
    let takes = Vec::from_iter((0..WORKERS).map(take));
    await_waiting(&mut rig, WORKERS);
    run(&mut rig, client, "waiter.add", 7);
    rig.step_until(|rig| takes.iter().any(|&take| rig.has_ended(take)));
    rig.cancel(client, takes[takes.len() - 1]);
    rig.pass(2 * SECOND);
    let stats = rig.stats();
    assert_eq!((stats.waiting.calls, stats.kept_answers), (WORKERS - 2, 0));
}

#[test]
fn a_tenants_waiting_calls_are_limited_and_count_against_its_quota() {
    let (mut rig, worker, _) = prepare(Rig::new(&[("max-tenant-waiting", "2")]));
    let idle_bytes = rig.stats().tenant.used_bytes;
    let first =
        [Way::Server, Way::Client].map(|way| start_worker(&mut rig, worker, way, MINUTE_MS));
    let stats = rig.stats();
    assert_eq!(stats.tenant.used_bytes, idle_bytes + stats.waiting.bytes);
    let expect_refusals = |rig: &mut Rig, kind, words| {
        for placement in [Placement::Server, Placement::Client] {
            let take = rig.invoke(worker, placement, "waiter.take", (MINUTE_MS, false, 0));
            expect_error(rig.finish(take).status(), kind, words);
        }
    };
    expect_refusals(&mut rig, ErrorKind::Overloaded, "limit of 2 waiting calls");
    first.into_iter().for_each(|take| rig.cancel(worker, take));
    rig.pass(SECOND);
    assert_eq!(rig.stats().tenant.used_bytes, idle_bytes);
    rig.set_quota(idle_bytes + 100);
    expect_refusals(&mut rig, ErrorKind::Quota, "quota");
}

#[test]
fn removing_an_extension_ends_its_waits() {
    let (mut rig, worker, _) = prepare(Rig::new(&[]));
    let takes =
        [Way::Server, Way::Client].map(|way| start_worker(&mut rig, worker, way, MINUTE_MS));
    rig.command("", &Command::RemoveExtension { name: "waiter".into() }, &[]);
    for take in takes {
        expect_error(rig.finish(take).status(), ErrorKind::NotFound, "waiter");
    }
}
