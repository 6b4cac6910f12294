//! A disk that stalls, fills up or fails, and how much of it is used. Time is virtual here.

use std::time::Duration;

use splinter_client::control::{Answer, Command};
use splinter_client::{Client, Error, ErrorKind, Place, Placement, Replace};
use splinter_log::memory::MemoryDisk;
use splinter_suite::{
    ClientId, FIRST_EDITION, PAUSE, ROGUE, Rig, Stop, Way, expect_error, expect_unknown,
    in_three_ways,
};
use splinter_wire::request::{Change, Write};
use splinter_wire::{Items, Reply, Rights};

use crate::faults::durable;
use crate::messages::{change, write};
use crate::sessions::force_snapshot;

in_three_ways!(
    a_session_that_was_opened_on_a_full_disk_lasts_once_there_is_room,
    reads_do_not_wait_for_the_writes_beside_them_while_the_disk_is_stalled,
    a_full_disk_refuses_writes_with_no_effect_until_space_is_freed,
    after_a_failed_sync_the_outcome_is_unknown_and_only_durable_data_is_served,
    at_the_memory_limit_writes_are_refused_and_reads_and_deletes_go_on,
    a_write_that_is_larger_than_the_logs_reserve_is_taken,
);

const SMALL_LOG: (&str, &str) = ("snapshot-log-bytes", "4096");

/// A key, and a length that tells the value too.
type Put = (u32, usize);

fn value((key, len): Put) -> Vec<u8> {
    (0..251).cycle().skip(key as usize % 251).take(len).collect()
}

fn put(rig: &mut Rig, client: ClientId, put: Put) -> Result<(), Error> {
    let tag = rig.put(client, put.0.to_string(), value(put));
    rig.finish(tag).status()
}

#[track_caller]
fn expect_stored(rig: &mut Rig, client: ClientId, put: Put) {
    let get = rig.get(client, &put.0.to_string());
    assert!(rig.finish(get).value().unwrap() == Some(&value(put)), "{put:?}");
}

/// Writes ever smaller records until none fits. Returns those that did, and the last refusal.
fn fill_up(rig: &mut Rig, client: ClientId) -> (Vec<Put>, Error) {
    let (mut stored, mut refusal) = (Vec::new(), None);
    for len in [20_000, 500, 0] {
        refusal = (0..1000).find_map(|_| {
            let next = (stored.len() as u32, len);
            put(rig, client, next).map(|()| stored.push(next)).err()
        });
    }
    (stored, refusal.expect("there is a limit"))
}

fn lease(rig: &mut Rig, key: &str, ttl_ms: u64) {
    let change = Change { time_ms: Some(ttl_ms), ..change(key, Some(b"1")) };
    let (mut raw, put) = (rig.open_raw(), Write { changes: Items([change].into_iter()) });
    assert!(matches!(rig.ask(&mut raw, &put).reply(), Reply::Done(_)));
}

fn reads_do_not_wait_for_the_writes_beside_them_while_the_disk_is_stalled(way: Way) {
    let (mut rig, client) = durable(&[]);
    rig.store(client, "old", Some(1));
    rig.is_disk_stalled = true;
    let (before, get, after) =
        (rig.put(client, "x", "2"), rig.get(client, "old"), rig.put(client, "y", "2"));
    assert_eq!(rig.finish(get).value(), Ok(Some(&b"1"[..])));
    assert_eq!(rig.run(client, way, "probe.peek", "old").result(), Ok(Some(1)));
    assert_eq!(rig.run(client, way, "probe.pair", ()).result(), Ok((None::<i64>, None::<i64>)));
    let newcomer = rig.connect();
    assert_eq!(rig.load(newcomer, "old"), Some(1));
    assert!(!rig.has_ended(before) && !rig.has_ended(after));
    rig.is_disk_stalled = false;
    assert_eq!([before, after].map(|put| rig.finish(put).status()), [Ok(()), Ok(())]);
}

#[test]
fn a_change_to_the_catalog_is_invisible_until_it_is_durable() {
    let (mut rig, client) = durable(&[]);
    let sign = |rig: &mut Rig| rig.run(client, Way::Server, "edition.sign", ()).status();
    for is_synced in [false, true] {
        let mut operator = rig.open_raw();
        rig.is_disk_stalled = true;
        operator
            .command(&Command::Install { source: None, replace: Replace::Never }, FIRST_EDITION);
        rig.step_until(|_| operator.flush());
        rig.settle();
        expect_error(sign(&mut rig), ErrorKind::NotFound, "edition");
        assert!(operator.poll().is_none());
        if is_synced {
            rig.is_disk_stalled = false;
            assert!(matches!(rig.receive(&mut operator).answer(), Answer::Installed { .. }));
        }
        rig.restart(Stop::PowerLoss);
        assert_eq!(sign(&mut rig).is_ok(), is_synced);
    }
}

/// A server whose disk has just filled up, and what it took until then. One more record has a
/// minute to live.
fn full() -> (Rig, ClientId, Vec<Put>) {
    let (mut rig, client) = durable(&[("workers", "1"), ("snapshot-log-bytes", "1048576")]);
    rig.store(client, "n", Some(1));
    lease(&mut rig, "leased", 60_000);
    rig.disk().set_capacity(Some(rig.disk().used()));
    let (stored, refusal) = fill_up(&mut rig, client);
    expect_error(Err::<(), _>(refusal), ErrorKind::Storage, "no room");
    (rig, client, stored)
}

fn a_full_disk_refuses_writes_with_no_effect_until_space_is_freed(way: Way) {
    let (mut rig, client, stored) = full();
    let refused = rig.run(client, way, "probe.fill", (1, 100, 0));
    expect_error(refused.status(), ErrorKind::Storage, "no room");
    assert!(rig.disk_stats().trouble.is_some_and(|trouble| trouble.contains("no room")));
    assert_eq!(rig.run(client, way, "probe.peek", "n").result(), Ok(Some(1)));
    rig.disk().set_capacity(None);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.run(client, way, "probe.add", ("n", 1, PAUSE)).result(), Ok(2));
    assert_eq!(rig.disk_stats().trouble, None);
    rig.restart(Stop::PowerLoss);
    stored.iter().for_each(|&put| expect_stored(&mut rig, client, put));
    let keys = ["n", "k", &stored.len().to_string()];
    assert_eq!(keys.map(|key| rig.load(client, key)), [Some(2), None, None]);
}

#[test]
fn on_a_full_disk_records_expire_and_new_clients_read() {
    let (mut rig, _, stored) = full();
    let records = rig.stats().tenant.records;
    rig.pass(Duration::from_secs(65));
    assert_eq!(rig.stats().tenant.records, records - 1);
    let newcomer = rig.connect();
    assert_eq!(rig.load(newcomer, "leased"), None);
    stored.iter().for_each(|&put| expect_stored(&mut rig, newcomer, put));
}

#[test]
fn a_server_starts_on_a_full_disk_and_serves_reads() {
    for stop in Stop::ALL {
        let (mut rig, client, stored) = full();
        rig.restart(stop);
        stored.iter().for_each(|&put| expect_stored(&mut rig, client, put));
        expect_error(put(&mut rig, client, (0, 1 << 20)), ErrorKind::Storage, "no room");
    }
}

/// Puts records of this size under the keys from `first` on, until the disk is full. Gives the key
/// that was refused.
fn fill_disk(rig: &mut Rig, client: ClientId, first: u32, len: usize) -> u32 {
    let refused =
        (first..first + 10_000).find_map(|key| Some((key, put(rig, client, (key, len)).err()?)));
    let (key, refusal) = refused.expect("the disk has a limit");
    expect_error(Err::<(), _>(refusal), ErrorKind::Storage, "no room");
    key
}

fn delete(rig: &mut Rig, client: ClientId, keys: std::ops::Range<u32>) {
    keys.for_each(|key| rig.store(client, &key.to_string(), None));
}

#[test]
fn a_disk_can_be_filled_and_emptied_again_and_again() {
    const CAPACITY: u64 = 4 << 20;
    for (is_zfs, log_bytes) in [(false, "1048576"), (false, "67108864"), (true, "1048576")] {
        let disk = MemoryDisk::default();
        disk.set_capacity(Some(CAPACITY));
        if is_zfs {
            disk.reserve_nothing();
        }
        let mut rig = Rig::on_disk(&[("snapshot-log-bytes", log_bytes)], disk);
        let client = rig.connect();
        let mut first = 0;
        for stop in [Some(Stop::Clean), None, Some(Stop::PowerLoss), None] {
            let refused = fill_disk(&mut rig, client, first, 20_000);
            let live_bytes = rig.stats().server.unwrap().used_bytes;
            assert!(live_bytes > CAPACITY / 3, "only {live_bytes} bytes fitted");
            stop.inspect(|stop| rig.restart(*stop));
            delete(&mut rig, client, first..refused - 5);
            rig.pass(Duration::from_secs(2));
            (refused - 5..refused).for_each(|key| expect_stored(&mut rig, client, (key, 20_000)));
            first = refused;
        }
    }
}

#[test]
fn removals_work_and_make_room_when_another_program_has_filled_the_disk() {
    let (mut rig, client) = durable(&[("snapshot-log-bytes", "65536")]);
    let token = rig.add_token(Rights::APPLICATION);
    rig.add_tenant("bulky");
    let bulky = rig.connect_with(Client::builder().tenant("bulky"));
    (0..20).for_each(|key| put(&mut rig, bulky, (key, 50_000)).unwrap());
    (0..1500).for_each(|key| put(&mut rig, client, (key, 1)).unwrap());
    rig.settle();
    rig.disk().set_capacity(Some(rig.disk().used()));
    let refused = fill_disk(&mut rig, client, 1500, 500);
    rig.restart(Stop::Crash);
    // These take more of the log than is set aside for removals at one time.
    delete(&mut rig, client, 0..refused);
    let remove = Command::RemoveTenant { name: "bulky".into(), force: true };
    for command in [Command::RevokeToken { id: token.id }, remove] {
        assert_eq!(rig.command("", &command, &[]), Answer::Done);
    }
    rig.pass(Duration::from_secs(2));
    (0..10).for_each(|key| put(&mut rig, client, (key, 50_000)).unwrap());
    assert_eq!(rig.disk_stats().trouble, None);
    rig.restart(Stop::PowerLoss);
    assert_eq!(rig.stats().tenant.records, 10);
    assert_eq!(rig.command("", &Command::ListTokens, &[]), Answer::Tokens { tokens: Vec::new() });
}

#[test]
fn a_disk_with_too_little_room_for_the_whole_reserve_has_a_part_held_back() {
    let (mut rig, client) = durable(&[]);
    (0..20).for_each(|key| put(&mut rig, client, (key, 50_000)).unwrap());
    (20..1500).for_each(|key| put(&mut rig, client, (key, 1)).unwrap());
    // A directory of format 1 has no reserve.
    splinter_log::Disk::remove(&rig.disk(), "reserve").unwrap();
    let log_bytes = rig.disk_stats().log_bytes;
    rig.disk().set_capacity(Some(log_bytes + 900_000));
    rig.restart(Stop::Clean);
    assert!(rig.disk().files()["reserve"].len() > 300_000);
    rig.disk().set_capacity(Some(rig.disk().used()));
    delete(&mut rig, client, 20..1500);
}

#[test]
fn a_restart_does_not_forget_a_change_to_the_catalog_that_only_the_snapshot_holds() {
    let (mut rig, client) = durable(&[("snapshot-log-bytes", "65536")]);
    rig.add_token(Rights::APPLICATION);
    let last_change = |rig: &Rig| splinter_log::replay(&rig.disk(), |_, _| Ok(())).unwrap().catalog;
    let changed = last_change(&rig);
    (0..10).for_each(|_| put(&mut rig, client, (0, 50_000)).unwrap());
    rig.settle();
    assert!(!rig.disk().files().contains_key("log-0000000001"));
    rig.restart(Stop::Clean);
    assert!(last_change(&rig) >= changed);
}

#[test]
fn where_reserving_takes_no_room_a_write_that_finds_none_waits_and_writes_go_on_afterwards() {
    let disk = MemoryDisk::default();
    disk.reserve_nothing();
    let mut rig = Rig::on_disk(&[], disk);
    let client = rig.connect();
    rig.store(client, "old", Some(1));
    rig.disk().set_capacity(Some(rig.disk().used()));
    let caught = rig.put(client, "0", value((0, 1000)));
    rig.pass(Duration::from_secs(1));
    assert!(!rig.has_ended(caught));
    expect_error(put(&mut rig, client, (1, 1000)), ErrorKind::Storage, "no room");
    assert_eq!(rig.load(client, "old"), Some(1));
    rig.disk().set_capacity(None);
    rig.pass(Duration::from_secs(2));
    assert_eq!(rig.finish(caught).status(), Ok(()));
    put(&mut rig, client, (2, 1000)).unwrap();
    rig.restart(Stop::PowerLoss);
    [0, 2].into_iter().for_each(|key| expect_stored(&mut rig, client, (key, 1000)));
    assert_eq!(rig.load(client, "1"), None);
}

#[test]
fn a_synced_put_takes_one_sync() {
    let (mut rig, client) = durable(&[]);
    let syncs = rig.disk().syncs();
    (0..100).for_each(|number| rig.store(client, "key", Some(number)));
    // The mark may have moved once in that time.
    assert!((100..=101).contains(&(rig.disk().syncs() - syncs)));
}

/// Why no server would start if the one log lost all that follows its first `len` bytes.
fn refusal_of_cut(rig: &Rig, len: u64) -> String {
    let mut files = rig.disk().files();
    files.get_mut("log-0000000001").unwrap().truncate(len as usize);
    let replayed = splinter_log::replay(&MemoryDisk::with_files(files), |_, _| Ok(()));
    replayed.unwrap_err().to_string()
}

#[test]
fn a_running_server_marks_a_change_to_the_catalog_before_its_answer_and_records_within_a_second() {
    for window_ms in ["0", "100"] {
        let (mut rig, client) = durable(&[("sync-window-ms", window_ms)]);
        let token = rig.add_token(Rights::APPLICATION);
        let len = rig.disk_stats().log_bytes;
        rig.command("", &Command::RevokeToken { id: token.id }, &[]);
        assert!(refusal_of_cut(&rig, len).contains("missing or unreadable"));
        let len = rig.disk_stats().log_bytes;
        rig.store(client, "key", Some(1));
        rig.pass(Duration::from_secs(1));
        assert!(refusal_of_cut(&rig, len).contains("missing or unreadable"));
    }
}

fn after_a_failed_sync_the_outcome_is_unknown_and_only_durable_data_is_served(way: Way) {
    let (mut rig, client) = durable(&[]);
    rig.store(client, "old", Some(1));
    rig.store(client, "n", Some(1));
    rig.disk().fail_syncs(true);
    expect_unknown(rig.run(client, way, "probe.add", ("n", 1, PAUSE)).status(), "disk failed");
    // A later sync that succeeds would prove nothing.
    rig.disk().fail_syncs(false);
    rig.pass(Duration::from_secs(1));
    let get = rig.get(client, "n");
    expect_error(rig.finish(get).value(), ErrorKind::Storage, "disk failed");
    let peek = rig.call(client, way, "probe.peek", "n");
    assert!(rig.finish(peek).status().unwrap_err().message().contains("disk failed"));
    rig.settle();
    assert_eq!(rig.run(client, way, "probe.peek", "old").result(), Ok(Some(1)));
    let refused = rig.run(client, way, "probe.add", ("old", 1, PAUSE));
    expect_error(refused.status(), ErrorKind::Storage, "restarted");
    rig.restart(Stop::PowerLoss);
    assert!(matches!(rig.load(client, "n"), Some(1 | 2)));
    assert_eq!(rig.run(client, way, "probe.add", ("old", 1, PAUSE)).result(), Ok(2));
}

const WINDOW: Duration = Duration::from_millis(100);

fn periodic() -> (Rig, ClientId) {
    durable(&[("sync-window-ms", "100")])
}

#[test]
fn in_periodic_mode_replies_run_ahead_of_the_disk_by_no_more_than_the_window() {
    let (mut rig, client) = periodic();
    rig.store(client, "key", Some(1));
    rig.is_disk_stalled = true;
    rig.store(client, "key", Some(2));
    rig.pass(WINDOW);
    let late = rig.put(client, "key", "3");
    rig.pass(10 * WINDOW);
    assert!(!rig.has_ended(late));
    rig.is_disk_stalled = false;
    assert_eq!(rig.finish(late).status(), Ok(()));
}

#[test]
fn in_periodic_mode_writes_share_syncs_and_last_once_the_window_has_passed() {
    let (mut rig, client) = periodic();
    let syncs = rig.disk().syncs();
    (1..=100).for_each(|number| rig.store(client, "key", Some(number)));
    assert!(rig.disk().syncs() <= syncs + 2);
    rig.pass(WINDOW);
    rig.restart(Stop::PowerLoss);
    assert_eq!(rig.load(client, "key"), Some(100));
}

#[test]
fn in_periodic_mode_a_crash_begins_a_new_history_and_a_clean_stop_does_not() {
    for stop in Stop::ALL {
        let (mut rig, client) = periodic();
        let history = rig.open_raw().history();
        rig.store(client, "n", Some(1));
        rig.is_disk_stalled = true;
        let (call, _) = rig.lose_answer(client, Way::Server, "probe.add", ("n", 1, PAUSE));
        rig.restart(stop);
        assert_eq!(rig.open_raw().history() == history, stop == Stop::Clean);
        if stop == Stop::Clean {
            assert_eq!((rig.finish(call).result(), rig.load(client, "n")), (Ok(2), Some(2)));
        } else {
            expect_unknown(rig.finish(call).status(), "no longer has the session");
        }
    }
}

fn at_the_memory_limit_writes_are_refused_and_reads_and_deletes_go_on(way: Way) {
    let (mut rig, client) = durable(&[("max-memory-bytes", "4194304")]);
    rig.add_tenant("other");
    let other = rig.connect_with(Client::builder().tenant("other"));
    rig.store(client, "n", Some(1));
    // The limit is the server's, so it is another tenant that reaches it.
    let (stored, refusal) = fill_up(&mut rig, other);
    expect_error(Err::<(), _>(refusal), ErrorKind::Quota, "max-memory-bytes");
    assert!(rig.stats().server.unwrap().used_bytes <= 4 << 20);
    for _ in 0..2 {
        let refused = rig.run(client, way, "probe.fill", (1, 100_000, 0));
        expect_error(refused.status(), ErrorKind::Quota, "max-memory-bytes");
        assert_eq!(rig.run(client, way, "probe.peek", "k").result(), Ok(None::<i64>));
        rig.restart(Stop::Crash);
        expect_stored(&mut rig, other, stored[0]);
    }
    assert_eq!(rig.run(client, way, "probe.take", "n").result(), Ok(1));
    stored[..50].iter().for_each(|(key, _)| rig.store(other, &key.to_string(), None));
    rig.run(client, way, "probe.fill", (1, 100_000, 0)).status().unwrap();
}

#[test]
fn disk_use_stays_within_a_multiple_of_live_data_under_endless_overwrites() {
    let (mut rig, client) = durable(&[SMALL_LOG]);
    let (disk, mut most_bytes) = (rig.disk(), 0);
    for round in 0..40 {
        let puts =
            (0..100_u32).map(|key| rig.put(client, key.to_string(), value((key, 10_000 + round))));
        for put in puts.collect::<Vec<_>>() {
            rig.step_until(|rig| {
                most_bytes = most_bytes.max(disk.used());
                rig.has_ended(put)
            });
            rig.finish(put).status().unwrap();
        }
    }
    // There are at most two snapshots and two logs, each about as large as the data.
    let live_bytes = rig.stats().server.unwrap().used_bytes;
    assert!(most_bytes <= live_bytes * 9 / 2, "{most_bytes} bytes for {live_bytes}");
    rig.restart(Stop::PowerLoss);
    (0..100).for_each(|key| expect_stored(&mut rig, client, (key, 10_039)));
}

/// Gives a tenant 8 MB, and checks that the disk is given back after `empty`, with no more writes.
fn expect_shrinking(empty: impl FnOnce(&mut Rig, ClientId)) {
    let (mut rig, keeper) = durable(&[SMALL_LOG]);
    rig.store(keeper, "kept", Some(1));
    rig.add_tenant("bulky");
    let client = rig.connect_with(Client::builder().tenant("bulky"));
    let live_bytes_max = rig.stats().server.unwrap().used_bytes + 100_000;
    (0..80).for_each(|key| put(&mut rig, client, (key, 100_000)).unwrap());
    assert!(rig.disk().used() > 8_000_000);
    empty(&mut rig, client);
    rig.pass(Duration::from_secs(10));
    let (used_bytes, live_bytes) = (rig.disk().used(), rig.stats().server.unwrap().used_bytes);
    assert!(
        live_bytes < live_bytes_max && used_bytes <= 4 * live_bytes,
        "{used_bytes}, {live_bytes}"
    );
    rig.restart(Stop::PowerLoss);
    assert_eq!(rig.load(keeper, "kept"), Some(1));
    assert!(rig.stats().server.unwrap().used_bytes < live_bytes_max);
}

#[test]
fn disk_use_shrinks_after_deletes() {
    expect_shrinking(|rig, client| {
        (0..80).for_each(|key| rig.store(client, &key.to_string(), None))
    });
}

#[test]
fn disk_use_shrinks_after_a_tenant_is_removed() {
    let remove = Command::RemoveTenant { name: "bulky".into(), force: true };
    expect_shrinking(|rig, _| drop(rig.command("", &remove, &[])));
}

#[test]
fn a_snapshot_keeps_values_that_are_larger_than_its_blocks() {
    let (mut rig, client) = durable(&[SMALL_LOG]);
    let puts = [(0, 5 << 20), (1, 0), (2, 1 << 20), (3, 7), (4, (1 << 20) - 30), (5, 2 << 20)];
    puts.iter().for_each(|&it| put(&mut rig, client, it).unwrap());
    force_snapshot(&mut rig);
    assert!(rig.disk_stats().snapshot_bytes > 9 << 20);
    rig.restart(Stop::PowerLoss);
    puts.iter().for_each(|&put| expect_stored(&mut rig, client, put));
}

fn a_write_that_is_larger_than_the_logs_reserve_is_taken(way: Way) {
    // The reserve is a quarter of the setting.
    let (mut rig, before) = durable(&[SMALL_LOG]);
    let (client, after) = (rig.connect(), rig.connect());
    let large = rig.call(client, way, "probe.fill", (1, 3 << 20, 0));
    // Small writes on the other workers must not keep taking the room that it waits for.
    for _ in 0..1000 {
        if rig.has_ended(large) {
            break;
        }
        _ = [before, after].map(|other| rig.put(other, "small", "1"));
        rig.step();
    }
    assert!(rig.has_ended(large));
    let large = rig.finish(large);
    assert_eq!((large.status(), large.report.place), (Ok(()), way.place()));
    rig.restart(Stop::PowerLoss);
    let get = rig.get(client, "k");
    assert!(rig.finish(get).value().unwrap() == Some(&vec![b'v'; 3 << 20]));
}

#[test]
fn recovered_records_expire_on_time_with_nobody_asking_for_them() {
    for snapshots in [false, true] {
        let (mut rig, _) = durable(&[SMALL_LOG]);
        lease(&mut rig, "brief", 10_000);
        lease(&mut rig, "long", 100_000);
        if snapshots {
            force_snapshot(&mut rig);
        }
        let records = rig.stats().tenant.records;
        rig.pass(Duration::from_secs(5));
        rig.restart(Stop::Crash);
        for (seconds, expired) in [(4, 0), (3, 1), (100, 2)] {
            rig.pass(Duration::from_secs(seconds));
            assert_eq!(rig.stats().tenant.records, records - expired);
        }
    }
}

#[test]
fn a_delete_that_found_nothing_does_not_erase_a_later_put_at_recovery() {
    let (mut rig, client) = durable(&[("workers", "2")]);
    let (mut ahead, mut behind) = (rig.open_raw(), rig.open_raw());
    // Between two syncs, each worker gives versions from a clock of its own.
    rig.is_disk_stalled = true;
    (0..50).for_each(|_| _ = ahead.send(&write("filler", Some(b""))));
    let changes = [change("key", None), change("beside", Some(b"1"))];
    ahead.send(&Write { changes: Items(changes.into_iter()) });
    rig.settle();
    behind.send(&write("key", Some(b"1")));
    rig.settle();
    rig.restart(Stop::Clean);
    assert_eq!(["key", "beside"].map(|key| rig.load(client, key)), [Some(1); 2]);
}

#[test]
fn a_slow_lanes_answer_leaves_once_it_is_durable_however_busy_the_lane_is() {
    let (mut rig, client) = durable(&[("workers", "1")]);
    rig.install(ROGUE);
    rig.is_disk_stalled = true;
    let call = rig.call(client, Way::Server, "rogue.crunch", (30_000_000, ""));
    rig.settle();
    assert_eq!((rig.stats_of("rogue.crunch").slow_lane, rig.has_ended(call)), (1, false));
    // No lane takes another step, as if each had begun an endless loop.
    rig.machine().step_log();
    (0..4).for_each(|_| rig.machine().step_worker(0));
    rig.poll_clients();
    assert!(rig.has_ended(call));
}

fn a_session_that_was_opened_on_a_full_disk_lasts_once_there_is_room(way: Way) {
    let (mut rig, _, _) = full();
    // The first few may still find room for so small an entry.
    let [.., client] = [(); 8].map(|()| rig.connect());
    rig.disk().set_capacity(None);
    rig.pass(Duration::from_secs(1));
    let (call, _) = rig.lose_answer(client, way, "probe.add", ("n", 1, PAUSE));
    rig.restart(Stop::PowerLoss);
    assert_eq!((rig.finish(call).result(), rig.load(client, "n")), (Ok(2), Some(2)));
}

#[test]
fn a_connection_is_still_served_after_a_pushback_that_waited_for_the_disk() {
    let ((mut rig, client), mut pushbacks) = (durable(&[("workers", "1")]), 0);
    // `asfp` pushes back at the very end of a step, and in some round the sync comes just then.
    for steps in 0..12 {
        rig.is_disk_stalled = true;
        let put = rig.put(client, "key", steps.to_string());
        rig.step();
        let mut calls = Vec::new();
        // It does so only in a pass that has both old calls and new ones.
        for _ in 0..steps {
            calls
                .extend([(); 2].map(|()| rig.invoke(client, Placement::Asfp, "probe.peek", "key")));
            rig.step();
        }
        rig.machine().step_log();
        rig.is_disk_stalled = false;
        rig.finish(put).status().unwrap();
        for call in calls.into_iter().map(|call| rig.finish(call)) {
            assert_eq!(call.result(), Ok(Some(steps)));
            pushbacks += usize::from(call.report.place == Place::PushedBack);
        }
    }
    assert!(pushbacks > 0);
    assert_eq!(rig.cable(client).dials_ns().len(), 1);
}
