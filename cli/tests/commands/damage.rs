//! Starting on files that are not as they were written.

use std::fs;
use std::path::Path;

use libc::{SIGKILL, SIGTERM};

use crate::harness::{Outcome, assert_has, sorted_lines, wait_until};
use crate::site::{Site, contents, edit, offset_in};

const FIRST_LOG: &str = "log-0000000001";
const SNAPSHOT: &str = "snapshot-0000000002";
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
    let before = contents(&site.data());
    let mut server = site.serve(&[]).spawn().unwrap();
    wait_until("it ends or changes something", || {
        server.try_wait().unwrap().is_some() || site.files().len() != before.len()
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
    let torn = place_of("the last", &log) + 3;
    edit(&log, |bytes| bytes.truncate(torn));
    let server = site.start(&[]);
    server.run(&["put", "t", "d", "after the cut"]).text();
    let said = server.stop(SIGKILL).1;
    assert_has(&said, &["torn tail", log.to_str().unwrap()]);
    assert!((place_of("in the log", &log)..torn).contains(&offset_in(&said)), "{said}");

    let server = site.start(&[]);
    assert_eq!(
        sorted_lines(server.run(&["scan", "t"]).text()),
        ["a\tin the snapshot", "b\tin the log", "d\tafter the cut"]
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
    for name in [LOG, SNAPSHOT] {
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
