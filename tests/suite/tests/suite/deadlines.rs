//! A function can read, keep, set and clear a key's time to live, wherever it runs.

use std::iter;

use splinter_suite::{ClientId, Rig, Way, in_three_ways};
use splinter_txn::Clock;
use splinter_wire::request::{Change, Write};
use splinter_wire::{Items, Reply};

use crate::messages::change;

in_three_ways!(
    an_update_keeps_the_deadline,
    expire_sets_and_clears_the_deadline,
    a_copy_that_was_made_for_an_older_extension_has_its_deadline,
);

const TTL_MS: u64 = 1000;

/// Writes a key that expires, and returns the first millisecond in which it is absent.
fn lease(rig: &mut Rig, key: &str, value: &[u8]) -> u64 {
    let mut raw = rig.open_raw();
    // Time then stands well inside one millisecond until the write is made.
    let clock = Clock::showing(rig.time.clone());
    rig.time.advance((1100 - clock.unix_us() % 1000) * 1000);
    let deadline_ms = clock.unix_us().div_ceil(1000) + TTL_MS;
    let changes = Items(iter::once(Change { time_ms: Some(TTL_MS), ..change(key, Some(value)) }));
    assert!(matches!(rig.ask(&mut raw, &Write { changes }).reply(), Reply::Done(_)));
    deadline_ms
}

fn deadline_ms(rig: &mut Rig, client: ClientId, way: Way, key: &str) -> Option<u64> {
    rig.run(client, way, "rogue.deadline_ms", key).result().unwrap()
}

fn an_update_keeps_the_deadline(way: Way) {
    let (mut rig, client) = Rig::with_rogue(&[]);
    for (key, reads_first) in [("read", true), ("unread", false)] {
        let expected_ms = lease(&mut rig, key, b"1");
        rig.time.advance(TTL_MS / 2 * 1_000_000);
        rig.run(client, way, "rogue.update", (key, reads_first)).status().unwrap();
        assert_eq!(deadline_ms(&mut rig, client, way, key), Some(expected_ms));
        assert_eq!(rig.load(client, key), Some(2));
        rig.time.advance((TTL_MS / 2 + 1) * 1_000_000);
        assert_eq!(rig.load(client, key), None);

        rig.run(client, way, "rogue.update", (key, reads_first)).status().unwrap();
        assert_eq!(deadline_ms(&mut rig, client, way, key), None);
        assert_eq!(rig.load(client, key), Some(2));
    }
}

fn expire_sets_and_clears_the_deadline(way: Way) {
    let (mut rig, client) = Rig::with_rogue(&[]);
    lease(&mut rig, "cleared", b"1");
    rig.store(client, "set", Some(1));
    for (key, ttl_ms) in [("cleared", None), ("set", Some(TTL_MS)), ("absent", Some(TTL_MS))] {
        assert_eq!(
            rig.run(client, way, "rogue.expire", (key, ttl_ms)).result(),
            Ok(key != "absent")
        );
    }
    let keys = ["cleared", "set", "absent"];
    assert_eq!(keys.map(|key| rig.load(client, key)), [Some(1), Some(1), None]);
    rig.time.advance((TTL_MS + 1) * 1_000_000);
    assert_eq!(keys.map(|key| rig.load(client, key)), [Some(1), None, None]);
}

fn a_copy_that_was_made_for_an_older_extension_has_its_deadline(way: Way) {
    // The key that `probe.digest` reads. The probe needs only the first ABI.
    const KEY: &str = "\0\0\0\0";
    let ((mut rig, client), value) = (Rig::with_rogue(&[]), [7; 8192]);
    let expected_ms = lease(&mut rig, KEY, &value);
    rig.run(client, way, "probe.digest", 1).status().unwrap();
    let before = rig.tap(client).received_bytes();
    assert_eq!(deadline_ms(&mut rig, client, way, KEY), Some(expected_ms));
    assert!(rig.tap(client).received_bytes() - before < value.len(), "the copy was not used");
}
