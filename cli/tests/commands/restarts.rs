//! What a server keeps from one run to the next, and where.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use libc::{SIGKILL, SIGTERM};
use serde_json::json;

use crate::harness::{Outcome, Server, assert_has, serve_from_disk, sorted_lines, wait_until};
use crate::site::Site;

/// Overwrites one record until a snapshot shows all that came before.
fn await_snapshot(server: &Server) {
    let snapshots = || {
        let stats = server.run(&["stats", "--json"]).json();
        stats["server"]["disk"]["snapshots"].as_u64().unwrap()
    };
    // The next to finish may have begun already.
    let (client, wanted) = (server.client(), snapshots() + 2);
    wait_until("there is a new snapshot", || {
        client.put("padding", "k", vec![0; 256 << 10]).unwrap();
        snapshots() >= wanted
    });
}

fn everything_survives(signal: i32, from_snapshot: bool) {
    let site = Site::new();
    let server = site.start(if from_snapshot { &["snapshot-log-bytes=4096"] } else { &[] });
    let token = server.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    let revoked = server.run(&["token", "add", "--tenant", "acme", "--json"]).json();
    for line in [
        "put t kept 1",
        "put t changed 1",
        "put t changed 2",
        "put t deleted 1",
        "del t deleted",
        "put t kept acme's --tenant acme",
        "tenant quota acme 1MiB",
        "tenant add gone",
        "put t k v --tenant gone",
        "tenant remove gone --force",
        "ext install kv --tenant acme",
        "ext install bank",
        "ext remove bank",
        "invoke kv.increment t n 5 --tenant acme --placement server",
        "invoke kv.increment t n 5 --tenant acme --placement client",
        "config set overload-k 0.5",
        &format!("token revoke {} --tenant acme", revoked["token_id"].as_str().unwrap()),
    ] {
        server.run(&line.split(' ').collect::<Vec<_>>()).text();
    }
    let tokens = |server: &Server| server.run(&["token", "list", "--tenant=acme", "--json"]).json();
    let tokens_before = tokens(&server);
    if from_snapshot {
        await_snapshot(&server);
    }
    assert_eq!(server.stop(signal).0, (signal == SIGTERM).then_some(0));

    let server = site.start(&[]);
    assert_eq!(sorted_lines(server.run(&["scan", "t"]).text()), ["changed\t2", "kept\t1"]);
    assert_eq!(server.run(&["get", "t", "kept", "--token", &token]).text(), "acme's");
    let increment = ["invoke", "kv.increment", "t", "n", "1", "--token", &token];
    assert_eq!(server.run(&increment).text(), "11\n");
    assert_eq!(server.run(&["ext", "list"]).text(), "");
    assert_eq!(tokens(&server), tokens_before);
    let refused = server.run(&["ping", "--json", "--token", revoked["token"].as_str().unwrap()]);
    assert_eq!(refused.json_error(1)["kind"], "unauthenticated");
    server.run(&["get", "t", "k", "--tenant", "gone"]).assert_fails(1, &["tenant", "gone"]);
    let too_much = ["put", "t", "k", "-", "--token", &token];
    server.run_with_input(&too_much, &vec![7; 1 << 20]).assert_fails(1, &["quota"]);
    let setting = server.run(&["config", "get", "overload-k"]);
    assert_eq!(setting.text(), "overload-k = 0.5 (config set)\n");
}

#[test]
fn data_and_catalog_survive_sigkill() {
    everything_survives(SIGKILL, false);
    everything_survives(SIGKILL, true);
}

#[test]
fn data_and_catalog_survive_sigterm() {
    everything_survives(SIGTERM, false);
    everything_survives(SIGTERM, true);
}

#[test]
fn a_time_to_live_runs_on_while_the_server_is_down() {
    for signal in [SIGKILL, SIGTERM] {
        let (site, ttl) = (Site::new(), Duration::from_millis(500));
        let server = site.start(&[]);
        let client = server.client();
        client.put_for("t", "long", "1", Duration::from_secs(3600)).unwrap();
        client.put_for("t", "cleared", "1", ttl).unwrap();
        client.put("t", "cleared", "2").unwrap();
        client.put_for("t", "short", "1", ttl).unwrap();
        let written = Instant::now();
        server.stop(signal);
        wait_until("the time is up", || written.elapsed() > ttl + Duration::from_millis(50));
        let server = site.start(&[]);
        assert_eq!(sorted_lines(server.run(&["scan", "t"]).text()), ["cleared\t2", "long\t1"]);
    }
}

#[test]
fn a_stored_setting_ranks_below_flag_and_environment_and_says_so() {
    for signal in [SIGKILL, SIGTERM] {
        let site = Site::new();
        let start = |flags: &[&str], variable: Option<&str>| {
            Server::start_with(site.serve(flags).envs(variable.map(|k| ("SPLINTER_OVERLOAD_K", k))))
        };
        let get = |server: &Server| server.run(&["config", "get", "overload-k"]).text().to_owned();

        let server = start(&["overload-k=8"], Some("4"));
        let set = server.run(&["config", "set", "overload-k", "3"]);
        assert_eq!(set.text(), "overload-k = 3 (config set)\n");
        assert_has(&set.stderr, &["after a restart it will be 8, from the flag"]);
        server.stop(signal);
        assert_eq!(get(&start(&["overload-k=8"], Some("4"))), "overload-k = 8 (flag)\n");
        assert_eq!(get(&start(&[], Some("4"))), "overload-k = 4 (environment)\n");

        let server = start(&[], None);
        assert_eq!(get(&server), "overload-k = 3 (config set)\n");
        server.run(&["config", "unset", "overload-k"]).text();
        server.stop(signal);
        assert_eq!(get(&start(&[], None)), "overload-k = 2 (default)\n");
    }
}

#[test]
fn a_setting_that_is_read_at_start_up_holds_from_the_next() {
    let site = Site::new();
    let server = site.start(&[]);
    let put = ["put", "t", "seventeen-letters", "v"];
    let set = server.run(&["config", "set", "max-key-bytes", "16"]);
    assert_eq!(set.text(), "max-key-bytes = 4096 (default)\n");
    assert_has(&set.stderr, &["after a restart it will be 16"]);
    server.run(&put).text();
    server.stop(SIGKILL);
    site.start(&[]).run(&put).assert_fails(1, &["max-key-bytes"]);
}

#[test]
fn data_goes_to_splinter_data_unless_the_variable_or_the_flag_says_otherwise() {
    let folder = tempfile::tempdir().unwrap();
    let start = |variable: &str, flags: &[&str]| {
        let mut command = serve_from_disk();
        command.current_dir(&folder).env("SPLINTER_DATA_DIR", variable).args(flags);
        Server::start_with(&mut command)
    };
    let made = || folder.path().read_dir().unwrap().count();
    drop(start("", &["--in-memory"]));
    assert_eq!(made(), 0);

    let server = start("", &[]);
    server.run(&["put", "t", "k", "v"]).text();
    assert_has(&server.stop(SIGKILL).1, &["splinter-data", "synced before each reply"]);
    let mode = folder.path().join("splinter-data").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0, "others can read the data");
    assert_eq!(start("", &[]).run(&["get", "t", "k"]).text(), "v");
    let by_flag = start("other", &["--data-dir", "splinter-data"]);
    assert_eq!((by_flag.run(&["get", "t", "k"]).text(), made()), ("v", 1));
    start("other/deeper", &[]).run(&["get", "t", "k"]).assert_fails(1, &["no key"]);
    assert!(folder.path().join("other/deeper").is_dir());
}

#[test]
fn a_directory_has_one_server_at_a_time_under_any_name() {
    let site = Site::new();
    let first = site.start(&[]);
    std::os::unix::fs::symlink(site.data(), site.path("link")).unwrap();
    for name in [site.data(), site.path("link")] {
        let refusal = Outcome::of(serve_from_disk().arg("--data-dir").arg(&name));
        refusal.json_error(1);
        assert_has(&refusal.stderr, &["another server", name.to_str().unwrap()]);
    }
    first.run(&["put", "t", "k", "v"]).text();
    first.stop(SIGKILL);
    assert_eq!(site.start(&[]).run(&["get", "t", "k"]).text(), "v");
}

#[test]
fn a_file_in_place_of_the_directory_is_named_and_left_alone() {
    let site = Site::new();
    std::fs::write(site.data(), "mine").unwrap();
    let refusal = Outcome::of(&mut site.serve(&[])).json_error(2);
    let message = refusal["message"].as_str().unwrap();
    assert_has(message, &[site.data().to_str().unwrap(), "no directory"]);
    assert_eq!(std::fs::read(site.data()).unwrap(), b"mine");
}

#[test]
fn periodic_syncing_states_its_window_and_a_clean_stop_loses_nothing() {
    let site = Site::new();
    let server = Server::start_with(site.serve(&[]).args(["--sync-window-ms", "60000"]));
    assert_has(server.run(&["stats"]).text(), &["durability periodic"]);
    assert_has(server.run(&["config", "get", "sync-window-ms"]).text(), &["= 60000"]);
    let client = server.client();
    (0..100_u64).for_each(|key| client.put("t", key, "v").unwrap());
    let (status, log) = server.stop(SIGTERM);
    assert_eq!(status, Some(0));
    assert_has(&log, &["a crash may lose the last 60000 ms"]);
    let stats = site.start(&[]).run(&["stats", "--json"]).json();
    assert_eq!(stats["tables"], json!([{ "name": "t", "records": 100 }]));
}

#[test]
fn a_crash_under_periodic_syncing_keeps_what_is_older_than_the_window() {
    let site = Site::new();
    let server = site.start(&["sync-window-ms=50"]);
    let client = server.client();
    (0..100_u64).for_each(|key| client.put("t", key, "v").unwrap());
    let written = Instant::now();
    wait_until("the window has passed", || written.elapsed() > Duration::from_millis(50));
    client.put("t", "later", "v").unwrap();
    server.stop(SIGKILL);
    let server = site.start(&[]);
    let found = server.client().multiget("t", &(0..100_u64).collect::<Vec<_>>()).unwrap();
    assert!(found.iter().all(Option::is_some));
}
