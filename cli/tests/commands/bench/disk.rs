//! Benchmarks of a server that has a data directory.

use std::fs;

use super::runs::{BRIEFLY, count, document_with, splinter, text};

#[test]
fn a_durable_series_ends_with_a_recovery_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    for (words, durability) in [
        ("kv --set snapshot-log-bytes=64KiB", "sync"),
        ("bank --placement client --set sync-window-ms=50", "periodic"),
    ] {
        let mut command = splinter(&format!("bench {words} --keys 500 --repeats 2 {BRIEFLY}"));
        let document = document_with(command.arg("--data-dir").arg(folder.path()), durability);
        let disk = &document["disk"];
        assert!(count(disk, "recovered_records") >= 500 && count(disk, "syncs") > 0, "{disk}");
        assert!(count(disk, "peak_bytes") > 0 && count(disk, "live_bytes") > 0, "{disk}");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}

#[test]
fn options_that_cannot_be_honoured_are_refused() {
    for (words, cause) in [
        ("kv --placement auto", "no functions to place"),
        ("kv --set sync-window=1", "there is no setting"),
        ("kv --data-dir /dev/null/x", "cannot use"),
        ("kv --data-dir . --server 127.0.0.1:0", "cannot be used with --server"),
    ] {
        let output = splinter(&format!("bench {words}")).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{words}");
        assert!(text(&output.stderr).contains(cause), "{}", text(&output.stderr));
    }
}
