//! Nobody gets more of a worker, or of its memory, by sending more. Time is mostly virtual here.

use std::thread;

use splinter_client::{Client, Placement};
use splinter_suite::{ClientId, LiveServer, PAUSE, Raw, Rig, TABLE, Way};
use splinter_txn::ChargedWork;
use splinter_txn::Clock;
use splinter_wire::request::{Backlog, Get};
use splinter_wire::{Hints, Outbox, Route};

fn neighbour(rig: &mut Rig) -> ClientId {
    let token = rig.add_tenant("neighbour").secret;
    rig.connect_with(Client::builder().token(token))
}

#[test]
fn a_tenant_with_one_call_gets_as_much_of_a_worker_as_one_with_thousands() {
    let loads = [(1, 4000, 2), (1, 256, PAUSE), (16, 16, PAUSE)];
    let cases = [Placement::Server, Placement::Asfp].map(|it| loads.map(|load| (it, load)));
    for (placement, (connections, calls, yields)) in cases.concat() {
        // With so small a k, nothing is pushed back.
        let mut rig = Rig::new(&[("workers", "1"), ("overload-k", "0.5")]);
        let (modest, clock) = (neighbour(&mut rig), Clock::showing(rig.time.clone()));
        let time_of_one_call = |rig: &mut Rig| {
            let began_ns = clock.now_ns();
            assert_eq!(rig.run(modest, Way::Server, "probe.spin", 2000).result(), Ok(2000));
            (clock.now_ns() - began_ns) as f64
        };
        let alone_ns = time_of_one_call(&mut rig);
        let greedy: Vec<_> = (0..connections).map(|_| rig.connect()).collect();
        for client in greedy.repeat(calls) {
            _ = rig.invoke(client, placement, "probe.spin", yields);
        }
        let slowdown = time_of_one_call(&mut rig) / alone_ns;
        assert!(
            (1.7..2.3).contains(&slowdown),
            "{slowdown} beside {connections} x {calls} calls under {placement}"
        );
    }
}

#[test]
fn a_neighbours_queue_does_not_cut_a_call_under_asfp_into_thousands_of_steps() {
    let mut rig = Rig::new(&[("workers", "1")]);
    rig.time.charge_per_yield(250);
    let (busy, lone) = (neighbour(&mut rig), rig.connect());
    let _ = rig.invoke(lone, Placement::Asfp, "probe.spin", u32::MAX);
    let calls = [(); 1000].map(|()| rig.invoke(busy, Placement::Server, "probe.spin", 12));
    let mut steps = 0;
    rig.step_until(|rig| {
        steps += 1;
        rig.has_ended(calls[999])
    });
    // Each tenant has 3 ms, which is 120 slices or 12,000 offers to yield.
    assert!(steps < 500, "{steps}");
}

#[test]
fn calls_under_asfp_do_not_hold_up_their_tenants_other_calls_with_long_turns() {
    let mut rig = Rig::new(&[("workers", "1")]);
    rig.time.charge_per_yield(1000);
    let (client, clock) = (rig.connect(), Clock::showing(rig.time.clone()));
    (0..9).for_each(|_| _ = rig.invoke(client, Placement::Asfp, "probe.spin", u32::MAX));
    let began_ns = clock.now_ns();
    assert_eq!(rig.run(client, Way::Server, "probe.spin", 1000).result(), Ok(1000));
    let time_ms = (clock.now_ns() - began_ns) / 1_000_000;
    assert!((9..16).contains(&time_ms), "a tenth of the worker gave it 1 ms in {time_ms} ms");
}

#[test]
fn a_stream_of_calls_that_never_fetch_starves_no_call_on_the_client() {
    let mut rig = Rig::new(&[("workers", "1")]);
    rig.time.charge_per_yield(1000);
    let client = rig.connect();
    assert_eq!(rig.run(client, Way::Client, "probe.spin", 0).result(), Ok(0));
    let reader = rig.invoke(client, Placement::Client, "probe.read_and_spin", 1);
    let stream = [(); 500].map(|()| rig.invoke(client, Placement::Client, "probe.spin", 5));
    assert_eq!(rig.finish(reader).result(), Ok(1));
    assert!(!rig.has_ended(stream[100]));
}

fn reports(route: Route, count: usize) -> Outbox {
    let mut reports = Outbox::default();
    let report = Backlog { backlog_ns: 1, received_ns: 0, round_trip_ns: 1 };
    (0..count).for_each(|_| reports.push(route, &report, Hints::NONE));
    reports
}

#[test]
fn a_socket_that_is_always_full_of_backlog_reports_starves_nobody() {
    let live = LiveServer::new(&[("workers", "1")]);
    let neighbour = live.add_tenant("neighbour").0.with_placement(Placement::Server);
    let (mut chatty, reports) = (Raw::open_stream(live.address()), reports(Route::default(), 4096));
    chatty.write(reports.pending());
    // The call needs many turns, and its timeout ends the flood if it gets none.
    let call = thread::spawn(move || neighbour.invoke("probe.spin", 100 * PAUSE));
    while !call.is_finished() {
        if chatty.flush() { chatty.write(reports.pending()) } else { thread::yield_now() }
    }
    assert_eq!(call.join().unwrap(), Ok(100 * PAUSE));
}

#[test]
fn a_stream_of_backlog_reports_starves_nobody() {
    for is_in_session in [false, true] {
        let mut rig = Rig::new(&[("workers", "1")]);
        let (client, mut chatty) = (neighbour(&mut rig), rig.open_raw());
        let route = if is_in_session { chatty.fresh_route() } else { Route::default() };
        let reports = reports(route, 8);
        let call = rig.invoke(client, Placement::Server, "probe.spin", 10 * PAUSE);
        rig.step_until(|rig| {
            chatty.write(reports.pending());
            rig.has_ended(call)
        });
        assert_eq!(rig.finish(call).result(), Ok(10 * PAUSE));
    }
}

#[test]
fn a_connection_that_ignores_its_window_and_never_reads_blocks_no_other_of_its_tenant() {
    let (mut rig, client) = Rig::with_rogue(&[("workers", "1"), ("max-calls-in-flight", "16")]);
    let (mut deaf, padding) = (rig.open_raw(), "x".repeat(1 << 20));
    // These are more than a tenant may have running and waiting together, and one reply clogs.
    let mut calls_left = 400;
    for _ in 0..20_000 {
        if deaf.flush() && calls_left > 0 {
            deaf.invoke(Placement::Server, "rogue.dawdle", (1000, 2 << 20, &padding));
            calls_left -= 1;
        }
        rig.step();
    }
    rig.step_until(|rig| rig.stats_of("rogue.dawdle").on_server > 0);
    for sum in 1..=3 {
        assert_eq!(rig.run(client, Way::Server, "probe.add", ("n", 1, PAUSE)).result(), Ok(sum));
    }
}

#[test]
fn the_unread_replies_of_a_tenants_connections_are_bounded_together() {
    const VALUE_MIB: usize = 8;
    let (mut rig, client) = Rig::with_rogue(&[]);
    let (other, value) = (neighbour(&mut rig), vec![7; VALUE_MIB << 20]);
    for client in [client, other] {
        let put = rig.put(client, "large", &value);
        rig.finish(put).status().unwrap();
    }
    let before = rig.stats().server.unwrap().connections;
    let mut deaf: Vec<_> = (0..64).map(|_| rig.open_raw()).collect();
    for raw in &mut deaf {
        raw.send(&Get { table: TABLE.as_bytes(), key: b"large" });
        (0..4).for_each(|_| rig.step());
    }
    rig.settle();
    let held_mib = (rig.stats().server.unwrap().connections - before) as usize * VALUE_MIB;
    assert!((224..=288).contains(&held_mib), "the open connections hold {held_mib} MiB");
    assert_eq!(rig.load(client, "key"), None);
    let get = rig.get(other, "large");
    assert!(rig.finish(get).value() == Ok(Some(&value)));
    drop(deaf);
    rig.settle();
    let get = rig.get(client, "large");
    assert!(rig.finish(get).value() == Ok(Some(&value)));
}

#[test]
fn a_stream_of_calls_on_one_key_buries_none_of_them() {
    const IN_FLIGHT: usize = 48;
    let mut rig = Rig::new(&[("workers", "1")]);
    rig.time.charge_per(ChargedWork::Lookup, 2000);
    let client = rig.connect();
    let add = |rig: &mut Rig| rig.invoke(client, Placement::Server, "probe.add", ("hot", 1, 0));
    // Each call, and how many had ended when it was made.
    let mut calls: Vec<_> = (0..IN_FLIGHT).map(|_| (add(&mut rig), 0)).collect();
    let mut ended = 0;
    while ended < 30 * IN_FLIGHT {
        rig.step();
        for (tag, made_at) in &mut calls {
            assert!(ended - *made_at < 5 * IN_FLIGHT, "a call is being overtaken without end");
            if rig.has_ended(*tag) {
                ended += 1;
                (*tag, *made_at) = (add(&mut rig), ended);
            }
        }
    }
    assert!(rig.stats_of("probe.add").aborts > 0, "no call conflicted");
}
