//! `backup` and `restore`.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fs, thread};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use splinter_client::Placement;
use splinter_client::blocking::Client;

use crate::harness::{Outcome, Server, assert_has, splinter, wait_until};
use crate::site::{Site, contents, edit, offset_in};

const ACCOUNTS: u64 = 2000;
const BALANCE: u64 = 1_000_000;

fn back_up(server: &Server, file: &Path) -> Outcome {
    Outcome::of(server.command(&["backup"]).arg(file))
}

/// A backup of one record, beside the data directory that it came from.
fn small_backup() -> (Site, PathBuf) {
    let site = Site::new();
    let (server, file) = (site.start(&[]), site.path("backup"));
    server.run(&["put", "t", "k", "v"]).text();
    assert_has(back_up(&server, &file).text(), &["wrote and checked"]);
    (site, file)
}

/// Makes a transfer, and then records how many it has made. Its padding brings on snapshots.
fn transfer(client: &Client, random: &mut StdRng, (teller, made): (u64, &AtomicU64)) {
    let [from, to] = [(); 2].map(|()| random.random_range(0..ACCOUNTS));
    client.invoke::<()>("bank.transfer", (from, to, random.random_range(1..100))).unwrap();
    let count = made.load(SeqCst) + 1;
    client.put("tellers", teller, [&count.to_be_bytes()[..], &[0; 8192]].concat()).unwrap();
    made.store(count, SeqCst);
}

#[test]
fn a_backup_under_load_shows_one_instant_and_all_that_was_acknowledged_before_it() {
    let site = Site::new();
    let server = site.start(&["snapshot-log-bytes=4096"]);
    server.run(&["ext", "install", "bank"]).text();
    let accounts: Vec<_> = (0..ACCOUNTS).map(|id| (id, BALANCE.to_string())).collect();
    server.client().multiput("accounts", &accounts).unwrap();
    let made = [const { AtomicU64::new(0) }; 6];
    let counts = || made.each_ref().map(|count| count.load(SeqCst));
    let take_backup = |round: u64| {
        wait_until("each teller is at work", || counts().iter().all(|&count| count > 20 * round));
        let (before, file) = (counts(), site.path(&round.to_string()));
        back_up(&server, &file).text();
        (before, file)
    };
    let backups = thread::scope(|scope| {
        let operator = scope.spawn(|| (1..=5).map(take_backup).collect::<Vec<_>>());
        thread::scope(|tellers| {
            for (teller, made) in (0..).zip(&made) {
                let placement = [Placement::Server, Placement::Client][teller as usize % 2];
                let (client, operator) = (server.client().with_placement(placement), &operator);
                tellers.spawn(move || {
                    let mut random = StdRng::seed_from_u64(teller);
                    while !operator.is_finished() {
                        transfer(&client, &mut random, (teller, made));
                    }
                });
            }
        });
        operator.join().unwrap()
    });
    assert!(site.files().iter().any(|name| name.starts_with("snapshot")));

    for (before, file) in backups {
        let copy = Site::new();
        copy.restore(&file).text();
        let server = copy.start(&[]);
        let client = server.client();
        assert_eq!(client.invoke("bank.total", (0, ACCOUNTS)), Ok(ACCOUNTS * BALANCE));
        for (teller, acknowledged) in (0_u64..).zip(before) {
            let record = client.get("tellers", teller).unwrap().unwrap();
            assert!(u64::from_be_bytes(*record.first_chunk().unwrap()) >= acknowledged);
        }
    }
}

#[test]
fn both_commands_report_in_json() {
    let site = Site::new();
    let (server, file, data) = (site.start(&[]), site.path("backup"), site.path("new/data"));
    let (file, data) = (file.to_str().unwrap(), data.to_str().unwrap());
    let written = server.run(&["backup", file, "--json"]).json();
    assert_eq!(written["file"], file);
    assert_eq!(written["bytes"], fs::metadata(file).unwrap().len());
    let restored = Outcome::of(splinter().args(["restore", file, "--data-dir", data, "--json"]));
    assert_eq!(restored.json()["data_dir"], data);
}

#[test]
fn a_backup_that_fails_leaves_the_last_one_as_it_was() {
    let site = Site::new();
    let (server, folder) = (site.start(&[]), tempfile::tempdir().unwrap());
    let file = folder.path().join("backup");
    fs::write(&file, "the last one").unwrap();
    let token = server.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    let by_tenant = server.run(&["backup", file.to_str().unwrap(), "--token", &token, "--json"]);
    assert_eq!(by_tenant.json_error(1)["kind"], "denied");
    back_up(&Server::start(), &file).assert_fails(1, &["memory"]);
    back_up(&server, folder.path()).assert_fails(2, &["no regular file"]);
    back_up(&server, &folder.path().join("absent/backup")).assert_fails(2, &["cannot write"]);
    assert_eq!(contents(folder.path()), [("backup".into(), "the last one".into())].into());
}

#[test]
fn a_backup_never_takes_the_place_of_a_servers_file() {
    let (site, _) = small_backup();
    let server = site.start(&[]);
    for name in ["log-0000000001", "snapshot-0000000007"] {
        back_up(&server, &site.data().join(name)).assert_fails(2, &[name, "another name"]);
    }
    drop(server);
    assert_eq!(site.start(&[]).run(&["get", "t", "k"]).text(), "v");
}

#[test]
fn a_flipped_bit_anywhere_is_refused_before_anything_is_made() {
    let (_site, file) = small_backup();
    let (copy, len) = (Site::new(), fs::read(&file).unwrap().len());
    for place in (0..len).step_by(7).chain([len - 1]) {
        edit(&file, |bytes| bytes[place] ^= 1 << (place % 8));
        copy.restore(&file).assert_fails(2, &[file.to_str().unwrap()]);
        assert!(!copy.data().exists());
        edit(&file, |bytes| bytes[place] ^= 1 << (place % 8));
    }
    copy.restore(&file).text();
    assert_eq!(copy.start(&[]).run(&["get", "t", "k"]).text(), "v");
}

#[test]
fn a_cut_backup_is_refused_with_the_place_of_the_cut() {
    let (_site, file) = small_backup();
    let (copy, len) = (Site::new(), fs::read(&file).unwrap().len());
    for kept in [len - 1, len / 2] {
        edit(&file, |bytes| bytes.truncate(kept));
        let refusal = copy.restore(&file);
        refusal.assert_fails(2, &[&format!("should have {len}")]);
        assert_eq!((offset_in(&refusal.stderr), copy.data().exists()), (kept, false));
    }
}

#[test]
fn a_restore_never_overwrites_data() {
    let (site, file) = small_backup();
    let before = contents(&site.data());
    site.restore(&file).assert_fails(2, &["holds data already", "new or empty"]);
    assert!(contents(&site.data()) == before);
    let server = site.start(&[]);
    site.restore(&file).assert_fails(2, &["another server"]);
    assert_eq!(server.run(&["get", "t", "k"]).text(), "v");
}

#[test]
fn what_is_no_backup_is_called_that() {
    let ((site, _), copy) = (small_backup(), Site::new());
    fs::write(site.path("empty"), "").unwrap();
    fs::write(site.path("text"), "name,balance\n".repeat(20)).unwrap();
    for name in ["empty", "text", "data/log-0000000001"] {
        copy.restore(&site.path(name))
            .assert_fails(2, &[name, "not a file that `splinter backup`"]);
    }
    copy.restore(&site.data()).assert_fails(2, &["no regular file"]);
    copy.restore(&site.path("absent")).assert_fails(2, &["cannot read", "absent"]);
    assert!(!copy.data().exists());
}
