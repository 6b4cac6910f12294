//! Work that meets the keys which an escalated call has reserved is parked, and goes on later.

use serde::Serialize;
use splinter_api::codec;
use splinter_client::Placement;
use splinter_suite::{PAUSE, Raw, Rig, TABLE, Tag, Way, in_three_ways};
use splinter_wire::request::{Address, Change, Invoke, Write};
use splinter_wire::{Hints, Items, Reply};

in_three_ways!(a_commit_is_parked_behind_a_reservation);

/// Starts a call, and says that it has lost enough to be escalated at once.
fn escalate(rig: &mut Rig, function: &str, values: impl Serialize) -> Raw {
    let (mut raw, mut arguments) = (rig.open_raw(), Vec::new());
    codec::encode_arguments(&values, &mut arguments).unwrap();
    let (function, placement) = (function.as_bytes(), Placement::Auto);
    let hints = Hints { aborts: 4, ..Hints::NONE };
    raw.send_with(&Invoke { placement, function, arguments: &arguments }, hints);
    (0..10).for_each(|_| rig.step());
    raw
}

/// Starts an escalated call that copies `hot`. Its pause outlasts several settlings.
fn reserve_hot(rig: &mut Rig) -> Raw {
    escalate(rig, "probe.copy", ("hot", 50 * PAUSE))
}

/// Checks that `parked` waits for the escalated call, and returns what that call had read.
#[track_caller]
fn outwait(rig: &mut Rig, escalated: &mut Raw, parked: Tag) -> Option<i64> {
    rig.settle();
    assert!(escalated.poll().is_none(), "the escalated call ended too soon to show anything");
    assert!(!rig.has_ended(parked), "it was not parked");
    match rig.receive(escalated).reply() {
        Reply::Returned(returned) => codec::decode(returned.result).unwrap(),
        other => panic!("the escalated call was answered by {other:?}"),
    }
}

#[test]
fn a_put_is_parked_behind_a_reservation_while_reads_and_other_keys_pass() {
    let mut rig = Rig::new(&[]);
    let client = rig.connect();
    rig.store(client, "hot", Some(1));
    let mut escalated = reserve_hot(&mut rig);
    let put = rig.put(client, "hot", "2");
    rig.store(client, "cold", Some(3));
    assert_eq!(rig.load(client, "hot"), Some(1));
    assert_eq!(outwait(&mut rig, &mut escalated, put), Some(1));
    rig.finish(put).status().unwrap();
    assert_eq!(["copy", "hot"].map(|key| rig.load(client, key)), [Some(1), Some(2)]);
}

fn a_commit_is_parked_behind_a_reservation(way: Way) {
    let mut rig = Rig::new(&[]);
    let client = rig.connect();
    let mut escalated = reserve_hot(&mut rig);
    let add = rig.call(client, way, "probe.add", ("hot", 5, PAUSE));
    assert_eq!(outwait(&mut rig, &mut escalated, add), None);
    let add = rig.finish(add);
    assert_eq!((add.result(), add.report.place, add.report.aborts), (Ok(5), way.place(), 0));
}

#[test]
fn a_lookup_that_would_expire_a_reserved_key_is_parked() {
    const TTL_MS: u64 = 1000;
    for placement in [None, Some(Placement::Server), Some(Placement::Client)] {
        let mut rig = Rig::new(&[]);
        let (client, mut raw) = (rig.connect(), rig.open_raw());
        let address = Address::new(TABLE.as_bytes(), b"hot");
        let change = Change { address, value: Some(b"1"), time_ms: Some(TTL_MS) };
        raw.send(&Write { changes: Items([change].into_iter()) });
        assert!(matches!(rig.receive(&mut raw).reply(), Reply::Done(_)));
        let mut escalated = reserve_hot(&mut rig);
        rig.time.advance(2 * TTL_MS * 1_000_000);
        let lookup = match placement {
            None => rig.get(client, "hot"),
            Some(placement) => rig.invoke(client, placement, "probe.refuse_if_present", "hot"),
        };
        assert_eq!(outwait(&mut rig, &mut escalated, lookup), Some(1));
        let lookup = rig.finish(lookup);
        match placement {
            None => assert_eq!(lookup.value(), Ok(None)),
            Some(_) => assert_eq!(lookup.result(), Ok(())),
        }
    }
}

#[test]
fn a_reservation_ends_when_its_caller_goes() {
    let mut rig = Rig::new(&[]);
    let client = rig.connect();
    let escalated = reserve_hot(&mut rig);
    let put = rig.put(client, "hot", "2");
    rig.settle();
    assert!(!rig.has_ended(put));
    drop(escalated);
    rig.finish(put).status().unwrap();
    assert_eq!(rig.load(client, "copy"), None);
}

#[test]
fn an_escalated_call_does_not_wait_for_one_on_other_keys() {
    let mut rig = Rig::new(&[]);
    let mut long = reserve_hot(&mut rig);
    let mut on_same_key = escalate(&mut rig, "probe.add", ("hot", 1, 1));
    let mut on_other_key = escalate(&mut rig, "probe.add", ("cold", 1, 1));
    assert!(matches!(rig.receive(&mut on_other_key).reply(), Reply::Returned(_)));
    assert!(long.poll().is_none() && on_same_key.poll().is_none());
    assert!(matches!(rig.receive(&mut on_same_key).reply(), Reply::Returned(_)));
    assert!(long.poll().is_some());
}

#[test]
fn calls_that_reserve_the_same_keys_in_opposite_orders_all_end() {
    let mut rig = Rig::new(&[]);
    let client = rig.connect();
    ["a", "b"].into_iter().for_each(|key| rig.store(client, key, Some(0)));
    let orders = [("a", "b"), ("b", "a")].repeat(4);
    let calls = orders.into_iter().map(|keys| escalate(&mut rig, "probe.add_to_both", keys));
    for mut call in Vec::from_iter(calls) {
        assert!(matches!(rig.receive(&mut call).reply(), Reply::Returned(_)));
    }
    assert_eq!(["a", "b"].map(|key| rig.load(client, key)), [Some(8); 2]);
}
