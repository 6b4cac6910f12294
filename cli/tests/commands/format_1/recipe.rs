//! How the fixture was made. Each step says which file its changes are found in.

use std::fs;
use std::path::Path;
use std::time::Duration;

use libc::SIGTERM;
use serde_json::Value;

use super::session::Session;
use super::{BINARY_KEY, FILES, Secrets, without_segments};
use crate::harness::{Outcome, Server, splinter, wait_until};
use crate::site::{Site, contents};
use crate::spilling::ALL_COLD;

const TALLY_SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tally.rs");

/// Long enough for the files to be finished first, so that they hold no delete of the record.
const BRIEF: Duration = Duration::from_secs(5);
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

fn run(server: &Server, line: &str) -> Value {
    Outcome::of(server.command(&line.split(' ').collect::<Vec<_>>()).arg("--json")).json()
}

fn secret(answer: &Value) -> String {
    answer["token"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
}

/// Writes one of each kind of record to `table`, and overwrites and deletes some in `earlier`.
fn write_records(server: &Server, table: &str, earlier: Option<&str>) {
    let client = server.client();
    let plain = [("plain", table), ("empty", ""), ("deleted", "1"), ("to change", "old")];
    client.multiput(table, &plain).unwrap();
    client.put(table, "to delete", "1").unwrap();
    client.put(table, BINARY_KEY, Vec::from_iter(0..=255)).unwrap();
    client.put_for(table, "lasting", "a century", CENTURY).unwrap();
    client.put_for(table, "expired", "1", BRIEF).unwrap();
    client.put_for(table, "reprieved", "1", BRIEF).unwrap();
    client.put(table, "reprieved", "2").unwrap();
    client.delete(table, "deleted").unwrap();
    write_tables(server, table);
    if let Some(earlier) = earlier {
        client.put(earlier, "to change", "new").unwrap();
        client.delete(earlier, "to delete").unwrap();
    }
}

/// Orders and drops tables whose names begin with `name`.
fn write_tables(server: &Server, name: &str) {
    let client = server.client();
    let [ordered, empty, dropped, reused] =
        ["ordered", "empty", "dropped", "reused"].map(|kind| format!("{name} {kind}"));
    client.put(&ordered, (-1, "a"), "before").unwrap();
    [&ordered, &empty, &reused].into_iter().for_each(|table| client.order_table(table).unwrap());
    client.put(&ordered, (2.5,), "after").unwrap();
    for table in [&dropped, &reused] {
        client.put(table, "old", "").unwrap();
        client.drop_table(table, true).unwrap();
    }
    client.put(&reused, "new", "").unwrap();
}

fn pad_until(server: &Server, file: &Path) {
    let client = server.client();
    while !file.exists() {
        client.put("padding", "k", [b'.'; 512]).unwrap();
    }
    client.delete("padding", "k").unwrap();
}

/// Makes `data`, `backup` and `secrets.json` in `out`.
pub(super) fn make(out: &Path) {
    let (site, [log, last_log, _]) = (Site::new(), FILES);
    let artifact = site.path("tally.splinter");
    Outcome::of(splinter().args(["ext", "build", TALLY_SOURCE, "--out"]).arg(&artifact)).text();
    let server = site.start(&[&["snapshot-log-bytes=8KiB"][..], &ALL_COLD].concat());

    // The snapshot.
    let acme = server.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    let revoked = run(&server, "token add --tenant acme");
    run(&server, "tenant quota acme 1MiB");
    run(&server, "put t owner acme --tenant acme");
    run(&server, "tenant add gone");
    run(&server, "put t owner gone --tenant gone");
    run(&server, "config set overload-k 3.5");
    run(&server, "config set max-connections 77");
    run(&server, "put claims ticket first");
    let mut session = Session::resume(&server, 0);
    assert!(session.delete(1, "claims", "ticket"));
    write_records(&server, "first", None);
    wait_until("the long value is cold", || run(&server, "stats")["tenant"]["disk_bytes"] != 0);
    pad_until(&server, &site.data().join(log));
    wait_until("the snapshot is finished", || without_segments(&site) == [log, FILES[2]]);

    // Its log. A folder in the way of the next snapshot keeps this log from being superseded.
    let obstacle = site.data().join("snapshot-0000000003.tmp");
    fs::create_dir(&obstacle).unwrap();
    let globex = server.run(&["tenant", "add", "globex"]).text().trim().to_owned();
    run(&server, "put t owner globex --tenant globex");
    let reader = secret(&run(&server, "token add --tenant acme --rights read --label auditor"));
    run(&server, &format!("token revoke {} --tenant acme", revoked["token_id"].as_str().unwrap()));
    run(&server, "tenant remove gone --force");
    run(&server, "config unset max-connections");
    run(&server, "put claims ticket second");
    write_records(&server, "second", Some("first"));
    pad_until(&server, &site.data().join(last_log));

    // The last log.
    Outcome::of(server.command(&["ext", "install"]).arg(&artifact)).text();
    assert_eq!(session.tally(2), 1);
    run(&server, "invoke tally.next --placement client");
    write_records(&server, "third", Some("second"));

    fs::create_dir_all(out).unwrap();
    Outcome::of(server.command(&["backup"]).arg(out.join("backup"))).text();
    server.stop(SIGTERM);
    fs::remove_dir(obstacle).unwrap();
    fs::create_dir(out.join("data")).unwrap();
    for (name, bytes) in contents(&site.data()) {
        fs::write(out.join("data").join(name), bytes).unwrap();
    }
    let secrets = Secrets {
        acme,
        globex,
        reader,
        revoked: secret(&revoked),
        session: session.key,
        has_tables: true,
    };
    fs::write(out.join("secrets.json"), serde_json::to_string_pretty(&secrets).unwrap() + "\n")
        .unwrap();
}
