//! Servers that hold more than fits in their memory.

use std::fs;
use std::ops::Range;

use libc::{SIGKILL, SIGTERM};
use serde_json::Value;
use splinter_client::blocking::Client;
use splinter_client::{ErrorKind, Placement, Replace};

use crate::export::{Exported, transfer};
use crate::harness::{Outcome, Server, assert_has, serve, wait_until};
use crate::metrics::fetch;
use crate::redis::connection::Connection;
use crate::site::Site;

/// Every value leaves memory soon after it comes.
pub(crate) const ALL_COLD: [&str; 2] = ["max-memory-bytes=1MiB", "spill-bytes=64MiB"];

/// The table that the Redis port reaches.
pub(crate) const TABLE: &str = "default";
const KEYS: u64 = 4000;

pub(crate) fn key(number: u64) -> String {
    format!("{number:07}")
}

fn value(number: u64) -> Vec<u8> {
    format!("{number:07} ").repeat(128).into()
}

pub(crate) fn fill(client: &Client, numbers: Range<u64>) {
    for numbers in Vec::from_iter(numbers).chunks(200) {
        client
            .multiput(TABLE, &Vec::from_iter(numbers.iter().map(|&it| (key(it), value(it)))))
            .unwrap();
    }
}

pub(crate) fn assert_filled(client: &Client, numbers: Range<u64>) {
    for numbers in Vec::from_iter(numbers).chunks(500) {
        let values = client.multiget(TABLE, &Vec::from_iter(numbers.iter().map(|&it| key(it))));
        assert!(values.unwrap().into_iter().eq(numbers.iter().map(|&it| Some(value(it)))));
    }
}

fn stats(server: &Server) -> Value {
    server.run(&["stats", "--json"]).json()
}

fn count(server: &Server, pointer: &str) -> u64 {
    stats(server).pointer(pointer).and_then(Value::as_u64).unwrap()
}

fn start(site: &Site, settings: &[&str]) -> Server {
    let ports = ["--resp", "127.0.0.1:0", "--metrics", "127.0.0.1:0"];
    Server::start_with(site.serve(&[settings, &["snapshot-log-bytes=1MiB"]].concat()).args(ports))
}

/// A server with [`KEYS`] records on its disk, and a snapshot that points to most of them.
fn filled(site: &Site) -> Server {
    let server = start(site, &ALL_COLD);
    fill(&server.client(), 0..KEYS);
    wait_until("all is cold", || count(&server, "/tenant/memory_bytes") < 100 * KEYS);
    wait_until("no snapshot is under way", || {
        stats(&server)["server"]["disk"]["is_snapshotting"] == false
    });
    server
}

fn segments(site: &Site) -> Vec<String> {
    site.files().into_iter().filter(|name| name.starts_with("segment-")).collect()
}

/// Gives the name of its segment and the number of its key.
pub(crate) fn damage_a_value(site: &Site) -> (String, u64) {
    let name = segments(site).remove(0);
    let bytes = fs::read(site.data().join(&name)).unwrap();
    let at = bytes.windows(16).position(|it| it[7] == b' ' && it[..8] == it[8..]).unwrap();
    let file = fs::File::options().write(true).open(site.data().join(&name)).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"x", at as u64 + 100).unwrap();
    (name, str::from_utf8(&bytes[at..at + 7]).unwrap().parse().unwrap())
}

#[test]
fn every_kind_of_reader_gets_cold_values() {
    let site = Site::new();
    let server = filled(&site);
    let (client, all) =
        (server.client(), Vec::from_iter((0..KEYS).map(|it| (key(it).into_bytes(), value(it)))));
    assert_eq!(client.get(TABLE, key(7)), Ok(Some(value(7))));
    assert_filled(&client, 0..KEYS);
    let mut scanned: Vec<_> = client.scan(TABLE).map(Result::unwrap).collect();
    scanned.sort();
    assert!(scanned == all);
    client.order_table(TABLE).unwrap();
    let rows = client.range(TABLE).rows().unwrap();
    assert!(rows.iter().map(|row| (row.key().to_vec(), row.value().to_vec())).eq(all));

    client.install(splinter_ext::KV, Replace::Never).unwrap();
    for (number, placement) in (100..).zip(Placement::ALL) {
        let got =
            client.with_placement(*placement).invoke("kv.get", (TABLE, key(number).as_bytes()));
        assert_eq!(got, Ok(Some(value(number))));
    }

    let mut redis = Connection::open(server.address_of("resp"));
    let mut ask = |words: &[&str]| {
        redis.send(words);
        redis.receive().to_string()
    };
    let shown = |number| format!("${}", value(number).escape_ascii());
    assert_eq!(ask(&["GET", &key(200)]), shown(200));
    assert_eq!([ask(&["STRLEN", &key(201)]), ask(&["APPEND", &key(202), "!"])], [":1024", ":1025"]);
    ask(&["MULTI"]);
    (300..400).for_each(|number| drop(ask(&["GET", &key(number)])));
    ask(&["FCALL", "kv.get", "0", TABLE, &key(400)]);
    ask(&["RENAME", &key(401), "renamed"]);
    let expected = Vec::from_iter((300..=400).map(shown)).join(" ");
    assert_eq!(ask(&["EXEC"]), format!("*[{expected} +OK]"));
    assert_eq!(ask(&["GET", "renamed"]), shown(401));
}

#[test]
fn keys_counts_and_blind_writes_need_no_disk() {
    let site = Site::new();
    let server = filled(&site);
    let client = server.client();
    client.order_table(TABLE).unwrap();
    assert_eq!(client.range(TABLE).count(), Ok(KEYS));
    client.put(TABLE, key(1), "new").unwrap();
    assert_eq!(client.delete(TABLE, key(2)), Ok(true));
    let mut redis = Connection::open(server.address_of("resp"));
    for words in [&["EXISTS", &key(3)][..], &["WATCH", &key(4)], &["SCAN", "0"], &["DEL", &key(5)]]
    {
        redis.send(words);
        assert!(!redis.receive().to_string().starts_with('-'));
    }
    assert_eq!(count(&server, "/activity/disk_reads"), 0);
}

#[test]
fn stats_top_and_metrics_tell_where_the_data_is() {
    let site = Site::new();
    let server = filled(&site);
    assert_filled(&server.client(), 0..600);
    let counts = ["/activity/misses", "/activity/disk_reads", "/tenant/disk_bytes"];
    assert_eq!(counts.map(|it| count(&server, it)), [2, 600, KEYS * 1031]);
    assert!(count(&server, "/tenant/used_bytes") > KEYS * 1031);
    assert_has(
        server.run(&["stats"]).text(),
        &["spilling: ", "3.93 MiB on disk", "600 disk reads for 2 requests"],
    );
    assert_has(
        server.run(&["top", "--once", "--interval", "0.1"]).text(),
        &["hit rate 100.0%", "3.93 MiB on disk"],
    );
    assert_has(
        &fetch(&server, "/metrics").1,
        &["splinter_disk_bytes 4124000", "_reads_total{tenant=\"default\"} 600\n"],
    );
}

#[test]
fn cold_records_survive_a_kill_a_backup_and_an_export() {
    let site = Site::new();
    let server = filled(&site);
    // These overwrites leave the first segments mostly dead.
    (0..3).for_each(|_| fill(&server.client(), 0..KEYS / 2));
    server.run(&["backup", site.path("backup").to_str().unwrap()]).text();
    transfer(&server, "export default", &site.path("export")).text();
    server.stop(SIGKILL);
    let server = start(&site, &ALL_COLD);
    assert_filled(&server.client(), 0..KEYS);
    assert!(count(&server, "/server/disk/snapshot_bytes") < 2 << 20);

    let [restored, imported] = [(); 2].map(|()| Site::new());
    restored.restore(&site.path("backup")).text();
    assert_filled(&start(&restored, &ALL_COLD).client(), 0..KEYS);
    let server = start(&imported, &ALL_COLD);
    transfer(&server, "import default", &site.path("export")).text();
    assert_filled(&server.client(), 0..KEYS);
    assert_eq!(
        Exported::from(&server, "default").tables,
        Exported::read(&site.path("export")).tables
    );
}

#[test]
fn spilling_can_be_turned_off_only_if_the_data_fits_and_needs_a_directory() {
    let site = Site::new();
    let server = filled(&site);
    server.stop(SIGTERM);
    let message = Outcome::of(&mut site.serve(&ALL_COLD[..1])).json_error(2)["message"].to_string();
    assert_has(&message, &["spill-bytes cannot be 0", "max-memory-bytes is 1048576"]);
    let server = start(&site, &[]);
    assert_filled(&server.client(), 0..KEYS);
    wait_until("the segments are gone", || segments(&site).is_empty());

    // Settings that are stored are followed from the start of recovery.
    server.run(&["config", "set", "spill-bytes", "64MiB"]).text();
    server.run(&["config", "set", "max-memory-bytes", "1MiB"]).text();
    server.stop(SIGKILL);
    let server = start(&site, &[]);
    assert!(count(&server, "/server/spill/memory_bytes") <= 1 << 20);
    server.run(&["config", "unset", "spill-bytes"]).assert_fails(2, &["spill-bytes cannot be 0"]);
    assert_filled(&server.client(), 0..KEYS);

    let message =
        Outcome::of(serve().args(["--set", ALL_COLD[1]])).json_error(2)["message"].to_string();
    assert_has(&message, &["needs a data directory"]);
}

#[test]
fn a_damaged_value_is_an_error_that_names_its_file_until_it_is_deleted() {
    let site = Site::new();
    let server = filled(&site);
    let (client, (name, number)) = (server.client(), damage_a_value(&site));
    let name = &name;

    client.install(splinter_ext::KV, Replace::Never).unwrap();
    let call = |placement| {
        client.with_placement(placement).invoke::<()>("kv.get", (TABLE, key(number).as_bytes()))
    };
    let scanned = client.scan(TABLE).try_for_each(|record| record.map(drop));
    assert_has(&scanned.clone().unwrap_err().to_string(), &[&key(number)]);
    for outcome in [
        client.get(TABLE, key(number)).map(drop),
        call(Placement::Server),
        call(Placement::Client),
        scanned,
    ] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Storage && error.to_string().contains(name), "{error}");
    }
    transfer(&server, "export default", &site.path("export")).assert_fails(1, &[name]);
    let back_up = || server.run(&["backup", site.path("backup").to_str().unwrap()]);
    back_up().assert_fails(1, &["checksum"]);

    fill(&client, number..number + 1);
    wait_until("a backup succeeds", || back_up().status == Some(0));
    assert_filled(&client, 0..KEYS);
}

#[test]
fn a_missing_segment_costs_only_its_own_records() {
    let site = Site::new();
    filled(&site).stop(SIGTERM);
    let name = &segments(&site)[0];
    fs::remove_file(site.data().join(name)).unwrap();
    assert_has(&Outcome::of(&mut site.serve(&[])).json_error(1)["message"].to_string(), &[name]);
    let server = start(&site, &ALL_COLD);
    let back_up = || server.run(&["backup", site.path("backup").to_str().unwrap()]);
    back_up().assert_fails(1, &[name]);
    let (client, mut lost) = (server.client(), 0);
    for number in 0..KEYS {
        match client.get(TABLE, key(number)) {
            Ok(found) => assert_eq!(found, Some(value(number))),
            Err(error) => {
                assert_has(&error.to_string(), &[name]);
                lost += u64::from(client.delete(TABLE, key(number)).unwrap());
            }
        }
    }
    wait_until("a backup succeeds", || back_up().status == Some(0));
    server.stop(SIGKILL);
    assert_eq!(
        (lost > 0, start(&site, &[]).client().scan(TABLE).count() as u64),
        (true, KEYS - lost)
    );
}

#[test]
fn at_its_limit_on_the_disk_a_server_refuses_writes_until_some_data_is_deleted() {
    let site = Site::new();
    let server = start(&site, &["max-memory-bytes=2MiB", "spill-bytes=4MiB"]);
    let client = server.client();
    let refused = (0..).find_map(|it| Some((it, client.put(TABLE, key(it), value(it)).err()?)));
    let (taken, error) = refused.unwrap();
    assert!(
        error.kind() == ErrorKind::Quota && error.to_string().contains("spill-bytes"),
        "{error}"
    );
    assert!(taken > 4000, "{taken}");
    (0..taken / 2).for_each(|number| assert_eq!(client.delete(TABLE, key(number)), Ok(true)));
    wait_until("writes go on", || client.put(TABLE, key(taken), value(taken)).is_ok());
    fill(&client, taken..taken + taken / 3);
    assert_filled(&client, taken / 2..taken + taken / 3);
    assert!(count(&server, "/server/spill/segment_bytes") <= 4 << 20);
}
