//! A client's copies of large records: each version travels once, and no other is ever used.

use std::time::Instant;

use splinter_client::{Client, Place, Placement};
use splinter_suite::{
    ClientId, LiveServer, OnTransport, PROBE, Raw, Rig, Said, Stop, WAIT_MAX, Way, builder,
    in_three_ways,
};

use crate::faults::durable;
use crate::messages::{code, fetch, plant, version_in, write};

in_three_ways!(
    a_record_that_has_changed_is_never_read_from_its_copy,
    a_copy_from_another_history_is_never_used,
    a_copy_that_is_kept_over_a_restart_gives_the_right_answer,
);

/// The least that a client keeps.
const KEPT_BYTES: usize = 2048;

/// The one key that `probe.digest` reads.
const KEY: &str = "\0\0\0\0";

const WAYS_ON_THE_CLIENT: [Way; 2] = [Way::Client, Way::PushedBack];

fn value(seed: u8, len: usize) -> Vec<u8> {
    (0..251).cycle().skip(seed.into()).take(len).collect()
}

fn digest(value: &[u8]) -> u64 {
    value.iter().fold(0, |hash, &byte| hash.wrapping_mul(31) ^ u64::from(byte))
}

/// Checks that a call reads `value`, and tells whether as many bytes as that came to the client.
#[track_caller]
fn travels(rig: &mut Rig, client: ClientId, way: Way, value: &[u8]) -> bool {
    let before = rig.tap(client).received_bytes();
    assert_eq!(rig.run(client, way, "probe.digest", 1).result(), Ok(digest(value)));
    rig.settle();
    rig.tap(client).received_bytes() - before >= value.len()
}

#[test]
fn a_value_of_two_kibibytes_or_more_travels_once_and_a_smaller_one_each_time() {
    for way in WAYS_ON_THE_CLIENT {
        for len in [KEPT_BYTES - 1, KEPT_BYTES, 1 << 20] {
            let (mut rig, value) = (Rig::new(&[]), value(0, len));
            let (client, again) = (rig.connect(), len < KEPT_BYTES);
            plant(&mut rig, KEY, &value);
            let travelled = [(); 3].map(|()| travels(&mut rig, client, way, &value));
            assert_eq!(travelled, [true, again, again], "{way:?}, {len}");
        }
    }
}

#[test]
fn a_value_travels_once_however_many_calls_wait_for_their_code() {
    for way in WAYS_ON_THE_CLIENT {
        let (mut rig, value) = (Rig::new(&[]), value(0, 1 << 20));
        let client = rig.connect_with(Client::builder());
        plant(&mut rig, KEY, &value);
        for call in [(); 16].map(|()| rig.call(client, way, "probe.digest", 1)) {
            let call = rig.finish(call);
            assert_eq!((call.result(), call.report.place), (Ok(digest(&value)), way.place()));
        }
        let bytes = rig.tap(client).received_bytes();
        assert!(bytes < PROBE.len() + 2 * value.len(), "{way:?}: {bytes}");
    }
}

#[test]
fn a_copy_from_a_pushback_serves_a_fetch_on_a_later_connection() {
    let ((mut rig, client), value) = (durable(&[]), value(0, KEPT_BYTES));
    plant(&mut rig, KEY, &value);
    assert!(travels(&mut rig, client, Way::PushedBack, &value));
    rig.cable(client).cut();
    assert!(!travels(&mut rig, client, Way::Client, &value));
}

fn a_record_that_has_changed_is_never_read_from_its_copy(way: Way) {
    let (mut rig, client) = durable(&[]);
    for (seed, len) in [(0, KEPT_BYTES), (1, KEPT_BYTES), (2, 1000), (0, KEPT_BYTES)] {
        let value = value(seed, len);
        plant(&mut rig, KEY, &value);
        assert_eq!(travels(&mut rig, client, way, &value), way != Way::Server);
        travels(&mut rig, client, way, &value);
    }
    rig.store(client, KEY, None);
    let call = rig.call(client, way, "probe.digest", 1);
    assert_eq!(rig.finish(call).status().unwrap_err().message(), "a record is missing");
}

fn a_copy_from_another_history_is_never_used(way: Way) {
    let (mut rig, old, new) =
        (Rig::new(&[("workers", "1")]), value(0, KEPT_BYTES), value(1, KEPT_BYTES));
    let version = plant(&mut rig, KEY, &old);
    let client = rig.connect();
    travels(&mut rig, client, way, &old);
    rig.restart(Stop::Clean);
    assert_eq!(plant(&mut rig, KEY, &new), version);
    rig.step();
    travels(&mut rig, client, way, &new);
}

fn a_copy_that_is_kept_over_a_restart_gives_the_right_answer(way: Way) {
    let (mut rig, client) = durable(&[("workers", "1")]);
    for (seed, stop) in (0..).zip(Stop::ALL) {
        let value = value(seed, KEPT_BYTES);
        plant(&mut rig, KEY, &value);
        travels(&mut rig, client, way, &value);
        rig.restart(stop);
        assert_eq!(rig.load(client, "absent"), None);
        travels(&mut rig, client, way, &value);
    }
}

#[test]
fn a_client_that_lacks_the_copy_of_a_withheld_value_fetches_it() {
    let (mut rig, client) = durable(&[]);
    // The second time, the client has a copy of the version before.
    for seed in 0..2 {
        let value = value(seed, KEPT_BYTES);
        plant(&mut rig, KEY, &value);
        // The server has sent the value, but to a call that the client has given up.
        let dropped = rig.call(client, Way::PushedBack, "probe.digest", 1);
        rig.poll_clients();
        rig.are_clients_paused = true;
        rig.settle();
        rig.cancel(client, dropped);
        rig.are_clients_paused = false;
        rig.settle();
        assert!(rig.said(client).contains(&Said::Pushback { reads: 1 }));
        assert!(travels(&mut rig, client, Way::PushedBack, &value));
        let said = rig.said(client);
        assert_eq!(said[1..3], [Said::Pushback { reads: 1 }, Said::Fetch { keys: 1 }]);
        assert!(!travels(&mut rig, client, Way::PushedBack, &value));
        rig.said(client);
    }
}

#[test]
fn another_tenants_copy_is_never_used() {
    let (live, names) = (LiveServer::new(&[]), ["one", "two"]);
    let values = [0, 1].map(|seed| value(seed, KEPT_BYTES));
    let _operators = names.map(|name| live.add_tenant(name));
    // Each writer has a new worker to itself, so the two records get the same version.
    let mut writers = names.map(|name| Raw::open_as(live.address(), name, ""));
    let versions = [0, 1].map(|tenant| {
        writers[tenant].ask(&write(KEY, Some(&values[tenant])));
        version_in(&writers[tenant].ask(&fetch(code(PROBE, "probe.digest"), KEY)))
    });
    assert_eq!(versions[0], versions[1]);
    let mut client = builder().embed(PROBE).connect_polled(live.address()).unwrap().on_transport();
    let sessions = names.map(|name| client.open_session(name, "").unwrap());
    for (placement, place) in
        [(Placement::Auto, Place::PushedBack), (Placement::Client, Place::Client)]
    {
        for (&session, value) in sessions.iter().zip(&values) {
            let (began, mut has_run_there) = (Instant::now(), false);
            client.set_session(session);
            client.set_placement(placement);
            while !has_run_there {
                assert!(began.elapsed() < WAIT_MAX, "no call ended in {place:?}");
                (0..16).for_each(|tag| client.invoke(tag, "probe.digest", 1));
                while client.in_flight() > 0 {
                    client.poll(None);
                    while let Some(call) = client.next_completion() {
                        assert_eq!(call.result(), Ok(digest(value)));
                        has_run_there |= call.report.place == place;
                    }
                }
            }
        }
    }
}

#[test]
fn a_value_travels_once_to_calls_that_fetch_it_together() {
    let ((mut rig, client), value) = (durable(&[]), value(0, 64 << 10));
    plant(&mut rig, KEY, &value);
    for call in [(); 8].map(|()| rig.call(client, Way::Client, "probe.digest", 1)) {
        let call = rig.finish(call);
        assert_eq!((call.result(), call.report.place), (Ok(digest(&value)), Place::Client));
    }
    assert_eq!(rig.tap(client).received_bytes() / value.len(), 1);
}

#[test]
fn a_client_that_lacks_the_copy_of_a_value_withheld_from_a_fetch_insists_on_it() {
    let ((mut rig, client), value) = (durable(&[]), value(0, KEPT_BYTES));
    plant(&mut rig, KEY, &value);
    let dropped = rig.call(client, Way::Client, "probe.digest", 1);
    rig.step_until(|rig| !rig.said(client).is_empty());
    rig.are_clients_paused = true;
    rig.settle();
    rig.cancel(client, dropped);
    rig.are_clients_paused = false;
    rig.settle();
    assert_eq!(rig.said(client), [Said::Fetched]);
    assert!(travels(&mut rig, client, Way::Client, &value));
    assert_eq!(rig.said(client)[..4], [[Said::Fetch { keys: 1 }, Said::Fetched]; 2].concat());
}
