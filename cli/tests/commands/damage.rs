//! Starting on files that are not as they were written.

use std::fs;
use std::path::Path;

use libc::{SIGKILL, SIGTERM};
use serde_json::json;
use splinter_artifact::{Artifact, Manifest};
use splinter_log::entry::{self, Catalog};
use splinter_log::{BLOCK_HEADER_BYTES, Directory, Writer};

use crate::harness::{Outcome, assert_has, sorted_lines, wait_until};
use crate::site::{Site, contents, edit, offset_in};

const FIRST_LOG: &str = "log-0000000001";
const SNAPSHOT: &str = "snapshot-0000000002";
const MARK: &str = "synced";
const LOG: &str = "log-0000000002";

/// Where a file's header has its format.
const FORMAT_OFFSET: usize = 12;

/// A snapshot with the value `in the snapshot`, and a log with `in the log` and then `the last`.
fn stopped_site() -> Site {
    let site = Site::new();
    let server = site.start(&["snapshot-log-bytes=64KiB"]);
    let client = server.client();
    client.put("t", "a", "in the snapshot").unwrap();
    while !site.data().join(LOG).exists() {
        client.put("padding", "k", [1; 4096]).unwrap();
    }
    wait_until("the snapshot is finished", || site.files() == [LOG, SNAPSHOT]);
    client.put("t", "b", "in the log").unwrap();
    client.put("t", "c", "the last").unwrap();
    server.stop(SIGTERM);
    site
}

fn place_of(text: &str, file: &Path) -> usize {
    let bytes = fs::read(file).unwrap();
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

/// Checks that no server starts, that the message names `file`, and that no byte changes.
#[track_caller]
fn refusal(site: &Site, file: &str) -> String {
    // A server that did start would remove this.
    fs::write(site.data().join("snapshot-0000000009.tmp"), "unfinished").unwrap();
    let (before, files) = (contents(&site.data()), site.files());
    let mut server = site.serve(&[]).spawn().unwrap();
    wait_until("it ends or changes something", || {
        server.try_wait().unwrap().is_some() || site.files() != files
    });
    server.kill().unwrap();
    let message = Outcome::wait_for(server).json_error(1)["message"].as_str().unwrap().to_owned();
    assert_has(&message, &[site.data().join(file).to_str().unwrap()]);
    assert!(contents(&site.data()) == before, "the files were changed");
    message
}

#[test]
fn a_torn_tail_is_cut_and_reported_once() {
    let site = stopped_site();
    let log = site.data().join(LOG);
    // A crash leaves the mark from before the write that it tears.
    let mark = fs::read(site.data().join(MARK)).unwrap();
    let server = site.start(&[]);
    server.run(&["put", "t", "e", "to be torn"]).text();
    server.stop(SIGKILL);
    fs::write(site.data().join(MARK), mark).unwrap();
    let torn = place_of("to be torn", &log) + 3;
    edit(&log, |bytes| bytes.truncate(torn));
    let server = site.start(&[]);
    server.run(&["put", "t", "d", "after the cut"]).text();
    let said = server.stop(SIGKILL).1;
    assert_has(&said, &["torn tail", log.to_str().unwrap()]);
    assert!((place_of("the last", &log)..torn).contains(&offset_in(&said)), "{said}");

    let server = site.start(&[]);
    assert_eq!(
        sorted_lines(server.run(&["scan", "t"]).text()),
        ["a\tin the snapshot", "b\tin the log", "c\tthe last", "d\tafter the cut"]
    );
    let said = server.stop(SIGTERM).1;
    assert!(!said.contains("torn"), "{said}");
}

#[test]
fn a_flipped_bit_stops_start_up_until_it_is_put_right() {
    let site = stopped_site();
    for (name, value) in [(SNAPSHOT, "in the snapshot"), (LOG, "in the log"), (LOG, "the last")] {
        let file = site.data().join(name);
        let place = place_of(value, &file);
        edit(&file, |bytes| bytes[place] ^= 1);
        let message = refusal(&site, name);
        assert_has(&message, &["damaged", "nothing was changed"]);
        assert!((1..place).contains(&offset_in(&message)), "{place}: {message}");
        edit(&file, |bytes| bytes[place] ^= 1);
    }
    assert_eq!(site.start(&[]).run(&["scan", "t"]).text().lines().count(), 3);
}

#[test]
fn an_emptied_file_or_a_cut_snapshot_stops_start_up() {
    let whole = stopped_site();
    let snapshot_len = contents(&whole.data())[SNAPSHOT].len();
    for (name, len) in [(LOG, 0), (SNAPSHOT, 0), (SNAPSHOT, snapshot_len - 1)] {
        let site = Site::copy_of(&whole.data());
        edit(&site.data().join(name), |bytes| bytes.truncate(len));
        assert!(offset_in(&refusal(&site, name)) <= len);
    }
}

#[test]
fn a_missing_file_stops_start_up() {
    let whole = stopped_site();
    for name in [LOG, SNAPSHOT, MARK] {
        let site = Site::copy_of(&whole.data());
        fs::remove_file(site.data().join(name)).unwrap();
        assert_has(&refusal(&site, name), &["is missing"]);
    }
}

#[test]
fn each_of_two_logs_is_needed_whole() {
    let two_logs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1/data");
    for name in [LOG, "log-0000000003"] {
        let site = Site::copy_of(&two_logs);
        fs::remove_file(site.data().join(name)).unwrap();
        assert_has(&refusal(&site, name), &["is missing"]);
    }
    // Only the last log can have a torn tail.
    let site = Site::copy_of(&two_logs);
    edit(&site.data().join(LOG), |bytes| bytes.truncate(5000));
    assert!((1..=5000).contains(&offset_in(&refusal(&site, LOG))));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let whole = stopped_site();
    for name in [LOG, SNAPSHOT] {
        let site = Site::copy_of(&whole.data());
        // Nothing is known of what follows the format in such a file.
        edit(&site.data().join(name), |bytes| {
            bytes[FORMAT_OFFSET..][..4].copy_from_slice(&99_u32.to_le_bytes());
            bytes[FORMAT_OFFSET + 4..].fill(7);
        });
        assert_has(&refusal(&site, name), &["format 99", "newer release"]);
    }
}

#[test]
fn leftovers_are_removed_and_other_peoples_files_are_not() {
    let site = stopped_site();
    for name in [FIRST_LOG, "snapshot-0000000003.tmp", "notes.txt"] {
        fs::write(site.data().join(name), "anything").unwrap();
    }
    assert_eq!(site.start(&[]).run(&["scan", "t"]).text().lines().count(), 3);
    assert_eq!(site.files(), [LOG, "notes.txt", SNAPSHOT]);
}

/// A site with 1,000 records, and a token that was revoked before them or after them.
fn site_with_a_revoked_token(is_revoked_last: bool, signal: i32) -> (Site, [String; 2]) {
    let site = Site::new();
    let server = site.start(&[]);
    let tokens = [(); 2].map(|()| server.run(&["token", "add"]).text().trim().to_owned());
    let revoke =
        || _ = server.run(&["token", "revoke", tokens[0].split('_').nth(1).unwrap()]).text();
    if !is_revoked_last {
        revoke();
    }
    let client = server.client();
    for tens in 0..100 {
        let records = Vec::from_iter((0..10).map(|it| (format!("{tens:02}{it}"), "a value")));
        client.multiput("t", &records).unwrap();
    }
    if is_revoked_last {
        revoke();
    }
    server.stop(signal);
    (site, tokens)
}

/// Where what was written ends. After a crash, reserved zeroes follow.
fn used_len(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1
}

fn cut_in_half(log: &Path) {
    edit(log, |bytes| bytes.truncate(used_len(bytes) / 2));
}

fn zero_last_page(log: &Path) {
    edit(log, |bytes| {
        let start = used_len(bytes) - 4096;
        bytes[start..].fill(0);
    });
}

fn delete(log: &Path) {
    fs::remove_file(log).unwrap();
}

#[test]
fn a_last_log_that_has_lost_its_end_stops_start_up_until_a_repair_is_forced() {
    for signal in [SIGTERM, SIGKILL] {
        let (whole, tokens) = site_with_a_revoked_token(true, signal);
        for (harm, kept) in
            [(cut_in_half as fn(&Path), 1..600), (zero_last_page, 600..1000), (delete, 0..1)]
        {
            let site = Site::copy_of(&whole.data());
            harm(&site.data().join(FIRST_LOG));
            assert_has(&refusal(&site, FIRST_LOG), &["missing", "splinter repair"]);
            let before = contents(&site.data());
            site.repair(&[]).assert_fails(1, &[FIRST_LOG, "is lost", "Every token", "--force"]);
            assert!(contents(&site.data()) == before, "the files were changed");

            assert_has(site.repair(&["--force"]).text(), &["is lost", "repaired"]);
            let server = site.start(&[]);
            let records = server.client().scan("t").count();
            assert!(kept.contains(&records), "{records} records");
            for token in &tokens {
                server.run(&["get", "t", "000", "--token", token]).assert_fails(1, &["token"]);
            }
            server.run(&["put", "t", "later", "v"]).text();
            server.stop(SIGKILL);
            assert_eq!(site.start(&[]).client().scan("t").count(), records + 1);
        }
    }
}

#[test]
fn a_repair_that_loses_only_records_keeps_the_tokens() {
    let (site, [revoked, good]) = site_with_a_revoked_token(false, SIGTERM);
    zero_last_page(&site.data().join(FIRST_LOG));
    site.repair(&[]).assert_fails(1, &["No change to tenants, tokens"]);
    let done = site.repair(&["--force", "--json"]).json();
    assert_eq!((&done["repaired"], &done["revoked_tokens"]), (&json!(true), &json!([])));
    assert!(Path::new(done["set_aside"][0].as_str().unwrap()).is_file());
    let server = site.start(&[]);
    assert_eq!(server.run(&["get", "t", "000", "--token", &good]).text(), "a value");
    server.run(&["get", "t", "000", "--token", &revoked]).assert_fails(1, &["token"]);
}

#[test]
#[ignore = "needs root"]
fn a_repair_makes_no_file_that_the_servers_user_could_not_use() {
    let site = stopped_site();
    delete(&site.data().join(LOG));
    for name in [SNAPSHOT, MARK] {
        std::os::unix::fs::chown(site.data().join(name), Some(61_001), None).unwrap();
    }
    site.repair(&["--force"]).assert_fails(2, &["another user", "#61001"]);
}

#[test]
fn a_repair_goes_on_from_a_snapshot_whose_log_is_gone() {
    let site = stopped_site();
    delete(&site.data().join(LOG));
    site.repair(&["--force"]).text();
    assert_eq!(site.start(&[]).run(&["scan", "t"]).text(), "a\tin the snapshot\n");
}

#[test]
fn a_repair_changes_nothing_that_is_whole_in_use_or_beyond_repair() {
    Site::new().repair(&["--force"]).assert_fails(2, &["cannot read"]);
    let site = stopped_site();
    let server = site.start(&[]);
    site.repair(&["--force"]).assert_fails(2, &["another server is using"]);
    server.stop(SIGTERM);
    let before = contents(&site.data());
    assert_has(site.repair(&["--force"]).text(), &["is whole"]);
    assert!(contents(&site.data()) == before, "the files were changed");
    edit(&site.data().join(SNAPSHOT), |bytes| _ = bytes.pop());
    site.repair(&["--force"]).assert_fails(2, &[SNAPSHOT, "splinter restore"]);
}

/// Stores artifacts as the default tenant's extensions, as a server that could load them would have.
fn store_extensions(site: &Site, artifacts: &[(&str, &[u8])]) {
    let disk = Directory::lock(&site.data()).unwrap();
    let found = splinter_log::replay(&disk, |_, _| Ok(())).unwrap();
    let (last, mut block) = (found.files.last().unwrap(), vec![0; BLOCK_HEADER_BYTES]);
    for &(name, attachment) in artifacts {
        let changes = json!([{ "change": "extension", "tenant": 1, "name": name }]).to_string();
        entry::put(found.version, &Catalog { changes: changes.as_bytes(), attachment }, &mut block);
    }
    Writer::reopen(&disk, last.name, last.len).unwrap().append(&mut block).unwrap();
}

#[test]
fn a_stored_extension_that_cannot_be_loaded_fails_only_its_own_calls_until_it_is_replaced() {
    let site = Site::new();
    let server = site.start(&[]);
    server.run(&["tenant", "add", "acme"]).text();
    server.run(&["ext", "install", "kv", "--tenant", "acme"]).text();
    server.stop(SIGTERM);
    let kv = Artifact::parse(splinter_ext::KV.to_vec()).unwrap();
    let (manifest, source) = (kv.manifest().clone(), kv.source().unwrap());
    let foreign = Manifest { target: "another-machine".into(), ..manifest.clone() };
    let foreign = Artifact::new(foreign, kv.library(), &source);
    let hollow = Artifact::new(Manifest { name: "hollow".into(), ..manifest }, b"no code", &source);
    store_extensions(&site, &[("kv", foreign.bytes()), ("hollow", hollow.bytes()), ("junk", b"?")]);

    // The second server reads them from the first one's snapshot.
    for _ in 0..2 {
        let server = site.start(&["snapshot-log-bytes=4096"]);
        for placement in ["server", "client"] {
            let call = ["invoke", "kv.increment", "t", "n", "1", "--placement", placement];
            let told = ["cannot load", "built for another-machine", "ext rollback kv --to 1"];
            server.run(&call).assert_fails(1, &told);
            server.run(&[&call[..], &["--tenant", "acme"]].concat()).text();
        }
        let reasons = ["another-machine", "hollow: ", "could not load it", "junk: "];
        assert_has(server.run(&["ext", "list"]).text(), &reasons);
        server.run(&["tenant", "remove", "default"]).assert_fails(1, &["3 extensions"]);
        wait_until("the first log is gone", || {
            server.client().put("padding", "k", [1; 50_000]).unwrap();
            !site.data().join(FIRST_LOG).exists()
        });
        assert_has(&server.stop(SIGTERM).1, &["cannot load the extension"]);
    }
    let server = site.start(&[]);
    server.run(&["ext", "install", "kv"]).text();
    ["hollow", "junk"].into_iter().for_each(|name| _ = server.run(&["ext", "remove", name]).text());
    assert_eq!(server.run(&["invoke", "kv.increment", "t", "n", "1"]).text(), "1\n");
    assert!(!server.run(&["ext", "list"]).text().contains("cannot load"));
    server.stop(SIGKILL);
    assert!(!site.start(&[]).stop(SIGTERM).1.contains("cannot load"));
}
