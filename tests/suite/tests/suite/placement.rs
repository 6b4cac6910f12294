//! Which calls move, and what travels when one does. These run on one thread, in virtual time.

use std::collections::VecDeque;

use splinter_client::{Client, Place, Placement};
use splinter_suite::Said::{
    Commit, Conflict, Done, Fetch, Fetched, Finished, Invoke, Pushback, Returned,
};
use splinter_suite::{ClientId, FIRST_EDITION, LiveServer, PAUSE, PROBE, Rig, Way};
use splinter_wire::Hints;
use splinter_wire::request;

use crate::messages::code;

const ADAPTIVE: [Placement; 2] = [Placement::Auto, Placement::Asfp];

#[test]
fn a_call_goes_through_a_pushback_on_one_thread_with_no_socket() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let client = rig.connect();
    rig.store(client, "a", Some(70));
    rig.store(client, "b", Some(30));
    let call = rig.call(client, Way::PushedBack, "probe.transfer", (5, PAUSE));
    let call = rig.finish(call);
    assert_eq!((call.result(), call.report.place), (Ok(()), Place::PushedBack));
    // With no fetch, the two numbers can only have come with the pushback.
    assert_eq!(
        rig.said(client),
        [Invoke, Pushback { reads: 2 }, Commit { reads: 2, writes: 2 }, Done]
    );
    assert_eq!(["a", "b"].map(|key| rig.load(client, key)), [Some(65), Some(35)]);
    let stats = rig.stats_of("probe.transfer");
    assert_eq!((stats.on_server, stats.pushed_back, stats.on_client), (0, 1, 1));
}

#[test]
fn a_pushed_back_call_fetches_only_what_the_server_had_not_read() {
    let mut rig = Rig::new(&[]);
    let client = rig.connect();
    rig.store(client, "b", Some(2));
    let call = rig.call(client, Way::PushedBack, "probe.pair", ());
    assert_eq!(rig.finish(call).result(), Ok((None::<i64>, Some(2))));
    let commit = Commit { reads: 2, writes: 0 };
    assert_eq!(
        rig.said(client),
        [Invoke, Pushback { reads: 1 }, Fetch { keys: 1 }, Fetched, commit, Done]
    );
}

#[test]
fn the_client_runs_on_the_shipped_read_set_and_not_on_later_values() {
    let mut rig = Rig::new(&[]);
    let (client, rival) = (rig.connect(), rig.connect());
    rig.store(rival, "key", Some(1));
    // A single read is a transaction by itself, so the old value is a correct answer.
    let peek = rig.begin(client, Way::PushedBack, "probe.peek", "key");
    rig.store(rival, "key", Some(2));
    assert_eq!(rig.finish(peek).result(), Ok(Some(1)));
    assert_eq!(rig.said(client), [Invoke, Pushback { reads: 1 }, Finished]);

    rig.settle();
    let add = rig.begin(client, Way::PushedBack, "probe.add", ("key", 10, PAUSE));
    rig.store(rival, "key", Some(3));
    assert_eq!(rig.finish(add).result(), Ok(13));
    let commit = Commit { reads: 1, writes: 1 };
    assert_eq!(rig.said(client)[..5], [Invoke, Pushback { reads: 1 }, commit, Conflict, Invoke]);
}

#[test]
fn a_read_set_of_five_thousand_records_is_shipped_whole() {
    let (mut rig, (bytes, digest)) = (Rig::new(&[]), crate::calls::five_megabytes());
    let client = rig.connect();
    let records = (0_u32..).zip(bytes.chunks(1024));
    let puts: Vec<_> = records.map(|(key, value)| rig.put(client, key, value)).collect();
    puts.iter().for_each(|&put| rig.finish(put).status().unwrap());
    let reads = puts.len();
    let call = rig.call(client, Way::PushedBack, "probe.digest", reads);
    let call = rig.finish(call);
    assert_eq!((call.result(), call.report.place), (Ok(digest), Place::PushedBack));
    assert_eq!(rig.said(client), [Invoke, Pushback { reads }, Commit { reads, writes: 0 }, Done]);
}

#[test]
fn a_client_without_the_code_fetches_it_at_its_first_pushback() {
    let mut rig = Rig::new(&[]);
    let client = rig.connect_with(Client::builder());
    for (sum, fetches) in [(1, true), (2, false)] {
        let call = rig.call(client, Way::PushedBack, "probe.add", ("n", 1, PAUSE));
        let call = rig.finish(call);
        assert_eq!((call.result(), call.report.place), (Ok(sum), Place::PushedBack));
        assert_eq!(rig.said(client).contains(&Fetched), fetches);
    }
}

#[test]
fn a_client_that_may_not_fetch_code_runs_what_is_embedded_and_returns_the_rest() {
    for way in [Way::Client, Way::PushedBack] {
        let mut rig = Rig::new(&[]);
        rig.install(FIRST_EDITION);
        let client = rig.connect_with(Client::builder().embed(PROBE).fetch_code(false));
        let embedded = rig.call(client, way, "probe.add", ("n", 1, PAUSE));
        let embedded = rig.finish(embedded);
        assert_eq!((embedded.result(), embedded.report.place), (Ok(1), way.place()));
        for _ in 0..2 {
            let other = rig.call(client, way, "edition.sign", ());
            let other = rig.finish(other);
            assert_eq!((other.result(), other.report.place), (Ok("first"), Place::Server));
        }
        // Once the client has refused the code, it asks that such calls stay where they are.
        assert_eq!(rig.stats_of("edition.sign").pushed_back, u64::from(way == Way::PushedBack));
    }
}

#[test]
fn a_client_with_no_compute_threads_is_never_given_a_call() {
    let mut rig = Rig::new(&[]);
    let client = rig.connect_with(Client::builder().embed(PROBE).compute_threads(0));
    for (sum, way) in (1..).zip(Way::ALL) {
        let call = rig.call(client, way, "probe.add", ("n", 1, PAUSE));
        assert_eq!(rig.finish(call).result(), Ok(sum));
        assert_eq!(rig.said(client), [Invoke, Returned]);
    }
}

/// One worker, on which a yield costs a microsecond.
fn one_worker(k: &str) -> (Rig, ClientId) {
    let mut rig = Rig::new(&[("workers", "1"), ("overload-k", k)]);
    rig.time.charge_per_yield(1000);
    let client = rig.connect();
    (rig, client)
}

/// Makes `calls` calls that each yield so often, `in_flight` at a time, and counts those that end
/// on the client.
fn moved(k: &str, placement: Placement, in_flight: usize, calls: usize, yields: u32) -> u64 {
    let (mut rig, client) = one_worker(k);
    let (mut pending, mut submitted, mut pushed_back, mut moved) = (VecDeque::new(), 0, 0, 0);
    rig.step_until(|rig| {
        pending.retain(|&tag| {
            let Some(call) = rig.has_ended(tag).then(|| rig.finish(tag)) else { return true };
            assert_eq!(call.result(), Ok(yields));
            pushed_back += u64::from(call.report.place == Place::PushedBack);
            moved += u64::from(call.report.place != Place::Server);
            false
        });
        while pending.len() < in_flight && submitted < calls {
            pending.push_back(rig.invoke(client, placement, "probe.spin", yields));
            submitted += 1;
        }
        pending.is_empty()
    });
    assert_eq!(rig.stats_of("probe.spin").pushed_back, pushed_back);
    moved
}

#[test]
fn a_lone_caller_is_never_pushed_back() {
    for placement in ADAPTIVE {
        for (k, yields) in [("2", 20), ("2", 2000), ("1e15", 20), ("1e15", 2000)] {
            assert_eq!(moved(k, placement, 1, 20, yields), 0, "{placement}, k = {k}");
        }
    }
}

#[test]
fn auto_pushes_back_some_of_four_heavy_calls_in_flight_and_keeps_some() {
    let pushed_back = moved("2", Placement::Auto, 4, 100, 200);
    assert!((1..100).contains(&pushed_back), "{pushed_back}");
}

#[test]
fn with_1024_calls_in_flight_asfp_pushes_back_and_a_larger_k_pushes_back_more() {
    // A call must outlast several passes for k to matter. Shorter ones come back so fast that
    // every pass has B new calls, and then the trigger fires for any k from 1 up.
    let counts = ["0.5", "2", "32"].map(|k| moved(k, Placement::Asfp, 1024, 4096, 100));
    assert_eq!(counts[0], 0, "no pass has B/k new calls when k is below 1");
    assert!(counts.is_sorted_by(|smaller, larger| smaller < larger), "{counts:?}");
}

#[test]
fn with_few_calls_in_flight_asfp_pushes_back_only_if_k_is_large() {
    let counts = ["2", "32"].map(|k| moved(k, Placement::Asfp, 12, 240, 100));
    assert!(counts[0] == 0 && counts[1] > 0, "{counts:?}");
}

#[test]
fn under_auto_a_larger_k_moves_more() {
    let counts = ["0.25", "2", "16"].map(|k| moved(k, Placement::Auto, 64, 1024, 40));
    assert!(counts.is_sorted_by(|smaller, larger| smaller < larger), "{counts:?}");
}

#[test]
fn a_call_placed_on_the_server_is_never_pushed_back() {
    assert_eq!(moved("1e15", Placement::Server, 1024, 1024, 40), 0);
}

#[test]
fn a_cheap_call_is_never_moved_even_while_heavy_ones_are() {
    // `asfp` knows no habits, and moves a call in class C at its first offer to yield.
    for (placement, cheap) in [(Placement::Auto, 3), (Placement::Asfp, 0)] {
        let (mut rig, client) = one_worker("1e15");
        let mut submit = |yields| (yields, rig.invoke(client, placement, "probe.spin", yields));
        let calls: Vec<_> = [cheap, 40].into_iter().cycle().take(1024).map(&mut submit).collect();
        let mut moved = Vec::new();
        for (yields, tag) in calls {
            moved.extend((rig.finish(tag).report.place != Place::Server).then_some(yields));
        }
        assert!(moved.contains(&40) && !moved.contains(&cheap), "{placement}: {moved:?}");
    }
}

#[test]
fn asfp_has_no_floor_below_which_it_keeps_a_call_in_class_c() {
    assert!(moved("2", Placement::Asfp, 1024, 1024, 1) > 512);
}

#[test]
fn an_idle_worker_steals_calls_from_the_one_connection() {
    let mut rig = Rig::new(&[("workers", "2")]);
    let client = rig.connect();
    let mut add =
        |key: u32| rig.invoke(client, Placement::Server, "probe.add", (key.to_string(), key, 20));
    let calls: Vec<_> = (0..64).map(&mut add).collect();
    for (key, call) in (0_u32..).zip(calls) {
        assert_eq!(rig.finish(call).result(), Ok(key));
    }
    let workers = rig.stats().server.unwrap().workers;
    assert_eq!(workers.iter().map(|worker| worker.calls).sum::<u64>(), 64);
    assert!(workers.iter().all(|worker| worker.calls >= 16), "{workers:?}");
    assert!(workers.iter().any(|worker| worker.stolen > 0), "{workers:?}");
}

#[test]
fn no_call_counts_for_more_compute_than_the_limit_whatever_its_client_says() {
    let mut rig = Rig::new(&[("max-cpu-ms", "1000")]);
    let (mut raw, code) = (rig.open_raw(), code(PROBE, "probe.add"));
    raw.send_with(&request::Finished { code }, Hints { compute_ns: u64::MAX, ..Hints::NONE });
    rig.ask(&mut raw, &request::Ping {});
    assert_eq!(rig.stats_of("probe.add").compute_ns, 1_000_000_000);
}

#[tokio::test]
async fn a_client_that_has_no_code_explains_that_it_asked_for_the_server() {
    let live = LiveServer::new(&[]);
    let builder = Client::builder().fetch_code(false).placement(Placement::Client);
    let client = builder.connect(live.address()).await.unwrap();
    client.ask_for_explanations();
    assert_eq!(client.invoke::<i64>("probe.add", ("n", 1, 0)).await, Ok(1));
    assert!(client.take_explanations()[0].contains("it has no code and may fetch none"));
}
