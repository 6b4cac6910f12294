//! A memory quota applies to what a commit adds, less what it removes.

use splinter_client::ErrorKind;
use splinter_client::control::Command;
use splinter_suite::{Admin, ClientId, LiveServer, Rig, TABLE, Way, expect_error, in_three_ways};
use splinter_wire::request::{Address, Change, Write};
use splinter_wire::{Items, Reply};

use crate::messages::change;

in_three_ways!(
    a_call_at_the_quota_may_write_only_as_much_as_it_deletes,
    a_call_may_delete_while_its_tenant_is_over_the_quota,
);

/// A tenant that is exactly at its quota, with a `large` record and a `small` one.
fn full() -> (Rig, ClientId) {
    let (mut rig, client) = Rig::with_rogue(&[]);
    let put = rig.put(client, "large", [b'0'; 10_000]);
    rig.finish(put).status().unwrap();
    rig.store(client, "small", Some(1));
    let used_bytes = rig.stats().tenant.used_bytes;
    rig.set_quota(used_bytes);
    (rig, client)
}

fn records(rig: &mut Rig, client: ClientId) -> [Option<i64>; 3] {
    ["large", "small", "new"].map(|key| rig.load(client, key))
}

fn a_call_at_the_quota_may_write_only_as_much_as_it_deletes(way: Way) {
    let (mut rig, client) = full();
    let before = rig.stats().tenant;
    let status = rig.run(client, way, "rogue.exchange", ("small", "new", 9000)).status();
    expect_error(status, ErrorKind::Quota, "quota");
    assert_eq!(records(&mut rig, client), [Some(0), Some(1), None]);
    assert_eq!(rig.stats().tenant, before);
    rig.run(client, way, "rogue.exchange", ("large", "new", 9000)).status().unwrap();
    assert_eq!(records(&mut rig, client), [None, Some(1), Some(0)]);
    // What a call writes and then deletes is never charged.
    rig.run(client, way, "rogue.exchange", ("draft", "draft", 100_000)).status().unwrap();
}

fn a_call_may_delete_while_its_tenant_is_over_the_quota(way: Way) {
    let (mut rig, client) = full();
    rig.set_quota(1);
    assert_eq!(rig.run(client, way, "probe.take", "small").result(), Ok(1));
    assert_eq!(records(&mut rig, client), [Some(0), None, None]);
}

#[test]
fn a_plain_write_at_the_quota_may_add_only_as_much_as_it_deletes() {
    let (mut rig, client) = full();
    let put = rig.put(client, "new", "0");
    expect_error(rig.finish(put).status(), ErrorKind::Quota, "quota");
    rig.store(client, "small", Some(2));
    let exchange = |old| Write {
        changes: Items([change("new", Some(&[b'0'; 9000])), change(old, None)].into_iter()),
    };
    let mut raw = rig.open_raw();
    assert_eq!(rig.ask(&mut raw, &exchange("small")).failure().kind, ErrorKind::Quota);
    assert_eq!(records(&mut rig, client), [Some(0), Some(2), None]);
    assert!(matches!(rig.ask(&mut raw, &exchange("large")).reply(), Reply::Done(_)));
    rig.set_quota(1);
    rig.store(client, "small", None);
    assert_eq!(records(&mut rig, client), [None, None, Some(0)]);
}

#[test]
fn each_tenant_has_the_default_quota_to_itself_unless_it_is_given_another() {
    let (live, value) = (LiveServer::new(&[("tenant-memory-bytes", "8MiB")]), vec![0; 5 << 20]);
    let [shop, bank] = ["shop", "bank"].map(|name| live.add_tenant(name).0);
    for tenant in [&shop, &bank] {
        tenant.put(TABLE, "first", &value).unwrap();
        expect_error(tenant.put(TABLE, "second", &value), ErrorKind::Quota, "8388608");
    }
    live.client.command(Command::SetQuota { name: "shop".into(), bytes: Some(16 << 20) }).unwrap();
    shop.put(TABLE, "second", &value).unwrap();
    expect_error(bank.put(TABLE, "second", &value), ErrorKind::Quota, "8388608");
}

#[test]
fn only_tables_with_records_count_against_the_limit_on_tables() {
    let mut rig = Rig::new(&[]);
    let mut raw = rig.open_raw();
    let mut write = |table: usize, value: Option<&[u8]>| {
        let table = table.to_string();
        let change = Change { address: Address::new(table.as_bytes(), b"k"), value, time_ms: None };
        rig.ask(&mut raw, &Write { changes: Items([change].into_iter()) })
    };
    for (table, value) in (0..1100).flat_map(|table| [(table, Some(&b"v"[..])), (table, None)]) {
        assert!(matches!(write(table, value).reply(), Reply::Done(_)), "{table}");
    }
    for table in 0..1024 {
        assert!(matches!(write(table, Some(b"v")).reply(), Reply::Done(_)), "{table}");
    }
    assert!(write(1024, Some(b"v")).failure().message.contains("at most 1024 tables"));
    write(0, None);
    assert!(matches!(write(1024, Some(b"v")).reply(), Reply::Done(_)));
}
