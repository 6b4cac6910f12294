//! Calls of a function that is known to be quick skip the queue, and must be like any others.

use std::time::Duration;

use splinter_client::{Client, ErrorKind, Placement, Replace};
use splinter_suite::{ClientId, LiveServer, PAUSE, ROGUE, Rig, Way, expect_error};
use splinter_txn::{ChargedWork, Clock};

/// A rig with one worker, and a client that has shown `probe.add` to be quick.
fn rig() -> (Rig, ClientId) {
    let (mut rig, client) = Rig::with_rogue(&[("workers", "1"), ("max-cpu-ms", "30")]);
    for sum in 1..=3 {
        assert_eq!(rig.run(client, Way::Server, "probe.add", ("warm", 1, 0)).result(), Ok(sum));
    }
    (rig, client)
}

#[test]
fn calls_on_one_key_follow_each_other_without_conflicts() {
    let (mut rig, client) = rig();
    let calls = [(); 100].map(|()| rig.invoke(client, Placement::Auto, "probe.add", ("new", 1, 0)));
    let mut sums = calls.map(|call| rig.finish(call).result::<usize>().unwrap());
    sums.sort_unstable();
    assert_eq!(sums, std::array::from_fn(|earlier| earlier + 1));
    let stats = rig.stats_of("probe.add");
    assert_eq!((stats.on_server, stats.aborts), (103, 0));
}

#[test]
fn each_call_that_fails_counts_as_an_error() {
    let (mut rig, client) = rig();
    let put = rig.put(client, "word", "no number");
    rig.finish(put).status().unwrap();
    for _ in 0..20 {
        rig.run(client, Way::Server, "probe.add", ("word", 1, 0)).status().unwrap_err();
    }
    assert_eq!(rig.stats_of("probe.add").errors, 20);
}

#[test]
fn a_record_that_has_expired_since_is_absent() {
    let (mut rig, client) = rig();
    let peek = |rig: &mut Rig| {
        rig.run(client, Way::Server, "rogue.deadline_ms", "key").result::<Option<u128>>()
    };
    rig.run(client, Way::Server, "rogue.lease", ("key", 1000)).status().unwrap();
    assert!((0..3).all(|_| peek(&mut rig).unwrap().is_some()));
    rig.time.advance(Duration::from_secs(2).as_nanos() as u64);
    assert_eq!(peek(&mut rig), Ok(None));
}

#[test]
fn a_call_that_turns_out_long_yields_and_can_be_pushed_back() {
    let (mut rig, client) = rig();
    let add = |key: usize| {
        rig.invoke(client, Placement::Auto, "probe.add", (key.to_string(), 5, 10 * PAUSE))
    };
    let calls: Vec<_> = (0..8).map(add).collect();
    let get = rig.get(client, "warm");
    rig.finish(get).status().unwrap();
    assert!(!calls.iter().any(|&call| rig.has_ended(call)));
    calls.into_iter().for_each(|call| assert_eq!(rig.finish(call).result(), Ok(5)));
    assert!(rig.stats_of("probe.add").pushed_back > 0);
}

#[test]
fn a_flood_of_quick_calls_gets_only_its_tenants_share() {
    let (mut rig, _) = rig();
    rig.time.charge_per(ChargedWork::Invocation, 1000);
    let token = rig.add_tenant("neighbour").secret;
    let (modest, clock) =
        (rig.connect_with(Client::builder().token(token)), Clock::showing(rig.time.clone()));
    let time_of_one_call = |rig: &mut Rig| {
        let began_ns = clock.now_ns();
        assert_eq!(rig.run(modest, Way::Server, "probe.spin", 2000).result(), Ok(2000));
        (clock.now_ns() - began_ns) as f64
    };
    let alone_ns = time_of_one_call(&mut rig);
    let greedy = [(); 4].map(|()| rig.connect());
    for client in greedy {
        rig.run(client, Way::Server, "probe.peek", "warm").status().unwrap();
    }
    for client in greedy.repeat(4000) {
        _ = rig.invoke(client, Placement::Server, "probe.peek", "warm");
    }
    let slowdown = time_of_one_call(&mut rig) / alone_ns;
    assert!((1.7..2.3).contains(&slowdown), "{slowdown}");
}

#[test]
fn a_quick_function_that_stops_yielding_is_contained() {
    let live = LiveServer::new(&[("workers", "1"), ("max-cpu-ms", "30")]);
    let client = live.client.with_placement(Placement::Server);
    client.install(ROGUE, Replace::Never).unwrap();
    for _ in 0..3 {
        (0..300).for_each(|_| _ = client.invoke::<u64>("rogue.crunch", (0, "")).unwrap());
        expect_error(
            client.invoke::<u64>("rogue.crunch", (u64::MAX, "")),
            ErrorKind::Limit,
            "max-cpu-ms",
        );
    }
    assert_eq!(client.get(splinter_suite::TABLE, "runs").unwrap().unwrap(), b"900");
}

#[test]
fn writers_that_read_a_record_after_their_range_follow_each_other_without_conflicts() {
    let (mut rig, client) = rig();
    rig.install(splinter_ext::QUEUE);
    for _ in 0..40 {
        rig.run(client, Way::Server, "queue.push", ("q", "job")).status().unwrap();
    }
    // So that it is known to be quick.
    for _ in 0..10 {
        rig.run(client, Way::Server, "queue.take", ("q", 5000)).status().unwrap();
    }
    let takes = [(); 30].map(|()| rig.invoke(client, Placement::Server, "queue.take", ("q", 5000)));
    takes.into_iter().for_each(|take| rig.finish(take).status().unwrap());
    assert_eq!(rig.stats_of("queue.take").aborts, 0);
}
