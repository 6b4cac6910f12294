//! Work that meets the keys which an escalated call has reserved is parked, and goes on later.

use splinter_api::codec;
use splinter_client::Placement;
use splinter_suite::{PAUSE, Raw, Rig, TABLE, Tag, Way, in_three_ways};
use splinter_wire::request::{Address, Change, Invoke, Write};
use splinter_wire::{Hints, Items, Reply};

in_three_ways!(a_commit_is_parked_behind_a_reservation);

/// Starts a call that copies `hot`, and says that it has lost enough to be escalated at once.
fn reserve_hot(rig: &mut Rig) -> Raw {
    let (mut raw, mut arguments) = (rig.open_raw(), Vec::new());
    // Its pause outlasts several settlings.
    codec::encode_arguments(&("hot", 50 * PAUSE), &mut arguments).unwrap();
    let (function, placement) = (b"probe.copy", Placement::Auto);
    let hints = Hints { aborts: 4, ..Hints::NONE };
    raw.send_with(&Invoke { placement, function, arguments: &arguments }, hints);
    (0..10).for_each(|_| rig.step());
    raw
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
