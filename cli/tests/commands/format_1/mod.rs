//! Files of each format, which every later release must open. Never change them to make a test pass.

// The extension in them is native code.
#![cfg(target_arch = "x86_64")]

mod recipe;
mod session;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use libc::SIGKILL;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use splinter_log::FORMAT;

use self::session::Session;
use crate::export::{Exported, transfer};
use crate::harness::{Server, wait_until};
use crate::site::{Site, contents};

const FILES: [&str; 3] = ["log-0000000002", "log-0000000003", "snapshot-0000000002"];
const BINARY_KEY: &[u8] = b"\0\xff\n";

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}"))
}

/// What the server chose at random when the files were made.
#[derive(Deserialize, Serialize)]
struct Secrets {
    acme: String,
    globex: String,
    reader: String,
    revoked: String,
    session: u64,
    /// They have ordered and dropped tables, as files do since format 3.
    #[serde(default)]
    has_tables: bool,
}

impl Secrets {
    fn of(fixture: &Path) -> Self {
        serde_json::from_slice(&fs::read(fixture.join("secrets.json")).unwrap()).unwrap()
    }
}

fn check_records(server: &Server) {
    let client = server.client();
    for (table, is_changed) in [("first", true), ("second", true), ("third", false)] {
        let mut texts =
            vec![("plain", table), ("empty", ""), ("lasting", "a century"), ("reprieved", "2")];
        texts.push(("to change", if is_changed { "new" } else { "old" }));
        texts.extend((!is_changed).then_some(("to delete", "1")));
        let mut expected: BTreeMap<Vec<u8>, Vec<u8>> =
            texts.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        expected.insert(BINARY_KEY.into(), Vec::from_iter(0..=255));
        assert_eq!(client.scan(table).collect::<Result<BTreeMap<_, _>, _>>(), Ok(expected));
    }
    assert_eq!(client.scan("padding").count(), 0);
    assert_eq!(server.run(&["scan", "claims"]).text(), "ticket\tsecond\n");
    assert_eq!(server.run(&["scan", "tally"]).text(), "strokes\t||\n");
}

fn check_tables(server: &Server) {
    let client = server.client();
    for name in ["first", "second", "third"] {
        let scan = |kind: &str| server.run(&["scan", &format!("{name} {kind}")]).text().to_owned();
        assert_eq!(scan("ordered"), "(2.5,)\tafter\n(-1, \"a\")\tbefore\n");
        assert_eq!((scan("dropped"), scan("reused")), (String::new(), "new\t\n".into()));
    }
    let mut tables = client.tables().unwrap();
    tables.retain(|table| table.is_ordered);
    assert_eq!(Vec::from_iter(tables.iter().map(|table| table.records)), [0, 2, 0, 2, 0, 2]);
}

fn check_catalog(server: &Server, secrets: &Secrets) {
    let listed = |words: &[&str], list: &str, fields: [&str; 2]| -> Vec<Value> {
        let answer = server.run(&[words, &["--json"]].concat()).json();
        let rows = answer[list].as_array().unwrap().iter();
        let mut rows: Vec<_> = rows.map(|row| json!(fields.map(|field| &row[field]))).collect();
        rows.sort_by_key(Value::to_string);
        rows
    };
    assert_eq!(
        listed(&["tenant", "list"], "tenants", ["name", "quota_bytes"]),
        [json!(["acme", 1 << 20]), json!(["default", null]), json!(["globex", null])]
    );
    let tokens = listed(&["token", "list", "--tenant", "acme"], "tokens", ["rights", "label"]);
    assert_eq!((tokens.len(), &tokens[0][0]), (2, &json!(["invoke", "read", "write"])));
    assert_eq!(tokens[1], json!([["read"], "auditor"]));
    let Secrets { acme, globex, reader, revoked, .. } = secrets;
    for (token, owner) in [(acme, "acme"), (globex, "globex"), (reader, "acme")] {
        assert_eq!(server.run(&["get", "t", "owner", "--token", token]).text(), owner);
    }
    for (token, kind) in [(reader, "denied"), (revoked, "unauthenticated")] {
        let refusal = server.run(&["put", "t", "k", "v", "--json", "--token", token]);
        assert_eq!(refusal.json_error(1)["kind"], kind);
    }
    let setting = |key| server.run(&["config", "get", key]).text().to_owned();
    assert_eq!(setting("overload-k"), "overload-k = 3.5 (config set)\n");
    assert!(setting("max-connections").ends_with("(default)\n"));
}

/// Checks all that the files hold, and that a server can go on from them.
fn check(site: &Site, secrets: &Secrets, has_session: bool) {
    let server = site.start(&[]);
    let mut session = Session::resume(&server, secrets.session);
    assert_eq!(session.key == secrets.session, has_session);
    if has_session {
        // The records below show that neither ran again.
        assert!(session.delete(1, "claims", "ticket"));
        assert_eq!(session.tally(2), 1);
    }
    check_records(&server);
    if secrets.has_tables {
        check_tables(&server);
    }
    check_catalog(&server, secrets);
    assert_eq!(
        server.run(&["ext", "history", "tally", "--json"]).json()["revisions"][0]["revision"],
        1
    );
    assert_eq!(server.run(&["invoke", "tally.next", "--placement", "server"]).text(), "3\n");
    assert_eq!(server.run(&["invoke", "tally.next", "--placement", "client"]).text(), "4\n");
    server.stop(SIGKILL);
    let server = site.start(&[]);
    assert_eq!(server.run(&["get", "tally", "strokes"]).text(), "||||");
    check_catalog(&server, secrets);
}

fn check_directory(fixture: &Path) {
    let site = Site::copy_of(&fixture.join("data"));
    assert_eq!(without_segments(&site), FILES);
    check(&site, &Secrets::of(fixture), true);
}

fn without_segments(site: &Site) -> Vec<String> {
    site.files().into_iter().filter(|name| !name.starts_with("segment-")).collect()
}

#[test]
fn the_snapshot_of_format_4_points_into_a_segment() {
    let site = Site::copy_of(&fixture(4).join("data"));
    let server = site.start(&["spill-bytes=1MiB"]);
    check_records(&server);
    assert_eq!(server.run(&["stats", "--json"]).json()["activity"]["disk_reads"], 1);
}

/// A restore begins a new history, so it ends every session.
fn check_backup(fixture: &Path) {
    let site = Site::new();
    site.restore(&fixture.join("backup")).text();
    check(&site, &Secrets::of(fixture), false);
}

#[test]
fn a_data_directory_of_each_format_opens_with_all_that_it_holds() {
    (1..=FORMAT).for_each(|format| check_directory(&fixture(format)));
}

#[test]
fn a_backup_of_each_format_restores_with_all_that_it_holds() {
    (1..=FORMAT).for_each(|format| check_backup(&fixture(format)));
}

#[test]
fn an_export_of_each_format_imports_with_all_that_it_holds() {
    // Format 3 is the first that has exports.
    for format in 3..=FORMAT {
        let (server, file) = (Server::start(), fixture(format).join("export"));
        transfer(&server, "import default", &file).text();
        assert_eq!(Exported::from(&server, "default").tables, Exported::read(&file).tables);
        check_records(&server);
        check_tables(&server);
        assert_eq!(server.run(&["invoke", "tally.next"]).text(), "3\n");
    }
}

#[test]
fn a_data_directory_of_format_1_is_converted_at_its_first_start() {
    let site = Site::copy_of(&fixture(1).join("data"));
    let server = site.start(&[]);
    wait_until("it has new files", || site.files() == ["log-0000000004", "snapshot-0000000004"]);
    server.stop(SIGKILL);
    let formats = contents(&site.data()).into_values().map(|bytes| u32::from(bytes[12]));
    // The file `synced` has the format in which it was added.
    assert_eq!(Vec::from_iter(formats), [FORMAT, FORMAT, 2]);
    check(&site, &Secrets::of(&fixture(1)), true);
}

#[test]
#[ignore = "waits for records to expire; FIXTURE_OUT keeps what it makes"]
fn the_recipe_makes_files_that_pass_the_same_checks() {
    let scratch = tempfile::tempdir().unwrap();
    let out = env::var_os("FIXTURE_OUT").map_or(scratch.path().into(), PathBuf::from);
    recipe::make(&out);
    let site = Site::copy_of(&out.join("data"));
    let server = site.start(&[]);
    let client = server.client();
    wait_until("the last record expires", || client.get("third", "expired").unwrap().is_none());
    transfer(&server, "export default", &out.join("export")).text();
    check_directory(&out);
    check_backup(&out);
}
