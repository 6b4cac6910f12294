//! An expired record is absent, however it is asked for. Time is virtual here, but for one test.

use std::iter;
use std::time::Duration;

use splinter_suite::{Admin, LiveServer, PAUSE, Rig, TABLE, Way, in_three_ways, wait_until};
use splinter_wire::control::Command;
use splinter_wire::request::{Change, MultiGet, Scan, Write};
use splinter_wire::{ErrorKind, Hints, Items, Outbox, Reply};

use crate::messages::change;

const TTL_MS: u64 = 1000;

in_three_ways!(
    a_function_finds_a_record_until_it_expires,
    a_record_that_a_function_wrote_expires,
    a_functions_plain_put_clears_the_time_to_live,
    a_read_that_expires_before_its_commit_is_a_conflict,
);

fn pass_ms(rig: &Rig, time_ms: u64) {
    rig.time.advance(time_ms * 1_000_000);
}

/// Writes 1 to each key with a plain operation, to expire after [`TTL_MS`].
fn lease(rig: &mut Rig, keys: &[&str]) {
    let changes =
        keys.iter().map(|key| Change { time_ms: Some(TTL_MS), ..change(key, Some(b"1")) });
    let mut raw = rig.open_raw();
    assert!(matches!(
        rig.ask(&mut raw, &Write { changes: Items(changes) }).reply(),
        Reply::Done(_)
    ));
}

fn a_function_finds_a_record_until_it_expires(way: Way) {
    let (mut rig, client) = Rig::with_rogue(&[]);
    lease(&mut rig, &["key"]);
    for (time_ms, found) in [(TTL_MS - 20, Some(1)), (21, None)] {
        pass_ms(&rig, time_ms);
        assert_eq!(rig.run(client, way, "probe.peek", "key").result(), Ok(found));
    }
    assert_eq!(rig.run(client, way, "probe.claim", ("key", 2)).result(), Ok(true));
}

fn a_record_that_a_function_wrote_expires(way: Way) {
    let (mut rig, client) = Rig::with_rogue(&[]);
    rig.run(client, way, "rogue.lease", ("key", TTL_MS)).status().unwrap();
    for (time_ms, found) in [(TTL_MS - 20, Some(1)), (21, None)] {
        pass_ms(&rig, time_ms);
        assert_eq!(rig.load(client, "key"), found);
    }
}

fn a_functions_plain_put_clears_the_time_to_live(way: Way) {
    let (mut rig, client) = Rig::with_rogue(&[]);
    lease(&mut rig, &["kept", "left"]);
    assert_eq!(rig.run(client, way, "probe.add", ("kept", 1, PAUSE)).result(), Ok(2));
    pass_ms(&rig, 2 * TTL_MS);
    rig.settle();
    assert_eq!(["kept", "left"].map(|key| rig.load(client, key)), [Some(2), None]);
}

fn a_read_that_expires_before_its_commit_is_a_conflict(way: Way) {
    let (mut rig, client) = Rig::with_rogue(&[]);
    lease(&mut rig, &["key"]);
    let call = rig.begin(client, way, "probe.copy", ("key", PAUSE));
    pass_ms(&rig, TTL_MS + 1);
    let call = rig.finish(call);
    assert_eq!((call.result(), call.report.aborts), (Ok(None::<i64>), 1));
    assert_eq!(rig.load(client, "copy"), Some(0));
}

#[test]
fn a_plain_put_clears_the_time_to_live_and_another_lease_renews_it() {
    let (mut rig, client) = Rig::with_rogue(&[]);
    let keys = ["kept", "renewed", "left"];
    lease(&mut rig, &keys);
    pass_ms(&rig, TTL_MS / 2);
    rig.store(client, "kept", Some(2));
    lease(&mut rig, &["renewed"]);
    for renewed in [Some(1), None] {
        pass_ms(&rig, TTL_MS / 2 + 1);
        rig.settle();
        assert_eq!(keys.map(|key| rig.load(client, key)), [Some(2), renewed, None]);
    }
}

#[test]
fn scans_multigets_and_deletes_pass_over_an_expired_record() {
    // Each has a server of its own, so that it is the first to meet the record.
    let expired = || {
        let (mut rig, client) = Rig::with_rogue(&[]);
        rig.store(client, "kept", Some(2));
        lease(&mut rig, &["gone"]);
        let raw = rig.open_raw();
        pass_ms(&rig, TTL_MS + 1);
        (rig, raw)
    };
    let ((mut rig, mut raw), table) = (expired(), TABLE.as_bytes());
    let (mut next, mut keys) = (Some((0, 0)), Vec::new());
    while let Some((cursor, order)) = next {
        let page = rig.ask(&mut raw, &Scan { table, cursor, order });
        let Reply::Page(page) = page.reply() else { panic!("{page:?}") };
        keys.extend(page.pairs.map(|pair| pair.unwrap().key.to_vec()));
        next = page.next.map(|cursor| (cursor, page.order));
    }
    assert_eq!(keys, [b"kept"]);

    let (mut rig, mut raw) = expired();
    let both = MultiGet { table, keys: Items([&b"gone"[..], b"kept"].into_iter()) };
    let values = rig.ask(&mut raw, &both);
    let Reply::Values(values) = values.reply() else { panic!("{values:?}") };
    assert_eq!(values.values.map(Result::unwrap).collect::<Vec<_>>(), [None, Some(&b"2"[..])]);

    let (mut rig, mut raw) = expired();
    let delete = rig.ask(&mut raw, &Write { changes: Items(iter::once(change("gone", None))) });
    assert!(matches!(delete.reply(), Reply::Done(done) if done.removed == 0));
}

#[test]
fn expired_records_free_their_quota_with_nobody_asking() {
    let (mut rig, client) = Rig::with_rogue(&[]);
    rig.store(client, "kept", Some(1));
    let keys: Vec<_> = (0..1000).map(|number| format!("{number:01000}")).collect();
    lease(&mut rig, &keys.iter().map(String::as_str).collect::<Vec<_>>());
    let full = rig.stats().tenant;
    assert_eq!(full.records, 1001);
    rig.set_quota(full.used_bytes);
    pass_ms(&rig, TTL_MS + 1);
    rig.settle();
    let swept = rig.stats().tenant;
    assert_eq!(swept.records, 1);
    assert!(full.used_bytes - swept.used_bytes >= 1_000_000, "{full:?}, {swept:?}");
    let put = rig.put(client, "new", vec![0; 900_000]);
    rig.finish(put).status().unwrap();
}

#[test]
fn any_tenants_expired_records_make_room_before_a_full_server_refuses_a_write() {
    let (mut rig, _) = Rig::with_rogue(&[("workers", "1")]);
    let keys: Vec<_> = (0..2000).map(|number| format!("{number:01000}")).collect();
    lease(&mut rig, &keys.iter().map(String::as_str).collect::<Vec<_>>());
    rig.add_tenant("other");
    let value = Some((rig.stats().server.unwrap().used_bytes + (1 << 20)).to_string());
    rig.command("", &Command::SetConfig { key: "max-memory-bytes".into(), value }, &[]);
    let (mut other, value) = (rig.open_raw_as("other", ""), vec![0; 60_000]);
    let keys = Vec::from_iter((0..30).map(|number| number.to_string()));
    let write = Write { changes: Items(keys.iter().map(|key| change(key, Some(&value)))) };
    assert_eq!(rig.ask(&mut other, &write).failure().kind, ErrorKind::Quota);
    // Most of the request is there already, so no sweep in the background comes first.
    let route = other.fresh_route();
    let mut frames = Outbox::default();
    frames.push(route, &write, Hints::NONE);
    let (last, most) = frames.pending().split_last().unwrap();
    other.write(most);
    rig.step_until(|_| other.flush());
    rig.settle();
    pass_ms(&rig, TTL_MS + 1);
    other.write(&[*last]);
    assert!(matches!(rig.receive(&mut other).reply(), Reply::Done(_)));
}

#[test]
fn a_server_in_real_time_sweeps_what_a_client_leased() {
    let live = LiveServer::new(&[]);
    live.client.put_for(TABLE, "long", "1", Duration::from_secs(3600)).unwrap();
    live.client.put_for(TABLE, "short", "1", Duration::from_millis(20)).unwrap();
    wait_until(|| live.client.stats().tenant.records == 1);
    assert_eq!(live.load(["long", "short"]), [Some(1), None]);
}
