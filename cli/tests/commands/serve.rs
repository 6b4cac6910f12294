//! Starting and stopping a server, and the statuses for having none.

use std::fs;
use std::net::TcpListener;

use crate::harness::{Outcome, Server, assert_has, serve, splinter, wait_until};
use crate::site::Site;

#[test]
fn a_server_says_what_it_lacks_and_stops_cleanly_on_either_signal() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let server = Server::start_with(&mut serve());
        assert_has(server.run(&["ping"]).text(), &["pong", &server.address]);
        let (status, log) = server.stop(signal);
        assert_eq!(status, Some(0), "{log}");
        assert_has(&log, &["in memory only", "is open", "loopback"]);
    }
}

#[test]
fn a_server_raises_its_limit_on_descriptors() {
    use std::os::unix::process::CommandExt;
    let (_, hard) = rlimit::Resource::NOFILE.get().unwrap();
    let mut command = serve();
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || rlimit::Resource::NOFILE.set(128, hard)) };
    let server = Server::start_with(&mut command);
    let (mut soft_now, mut hard_now) = (0, 0);
    let limits = Some((&mut soft_now, &mut hard_now));
    rlimit::prlimit(server.id().cast_signed(), rlimit::Resource::NOFILE, None, limits).unwrap();
    assert_eq!(soft_now, hard);
}

#[test]
fn a_flag_outranks_the_environment() {
    let mut command = serve();
    command.env("SPLINTER_OVERLOAD_K", "3").env("SPLINTER_MAX_CPU_MS", "700");
    let server =
        Server::start_with(command.args(["--overload-k", "4.5", "--set", "max-key-bytes=16"]));
    assert_eq!(server.run(&["config", "get", "overload-k"]).text(), "overload-k = 4.5 (flag)\n");
    assert_has(server.run(&["config", "get", "max-cpu-ms"]).text(), &["700", "(environment)"]);
    server.run(&["put", "t", "seventeen-letters", "v"]).assert_fails(1, &["max-key-bytes"]);
}

#[test]
fn a_server_refuses_what_it_cannot_honour() {
    for (words, reason) in [
        (["--data-dir", "data"], "--in-memory"),
        (["--sync-window-ms", "5"], "--in-memory"),
        (["--overload-k", "-1"], "overload-k"),
        (["--set", "colour=red"], "colour"),
        (["--set", "max-key-bytes"], "KEY=VALUE"),
        (["--server", "127.0.0.1:0"], "--listen"),
    ] {
        let error = Outcome::of(serve().args(words)).json_error(2);
        assert_has(error["message"].as_str().unwrap(), &[reason]);
    }
}

#[test]
fn an_address_that_cannot_be_listened_on_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let listen =
        |address| Outcome::of(splinter().args(["serve", "--listen", address]).current_dir(&folder));
    listen("no-port").assert_fails(2, &["no-port"]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    listen(&address).assert_fails(1, &[&address]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "it made a data directory");
}

#[test]
fn the_server_flag_outranks_the_variable_and_no_server_is_status_3() {
    let server = Server::start();
    // No server can have port 0.
    let nowhere = "127.0.0.1:0";
    server.run(&["ping", "--server", nowhere]).assert_fails(3, &["no server", nowhere]);
    let error = server.run(&["put", "t", "k", "v", "--server", nowhere, "--json"]).json_error(3);
    assert_eq!(
        (&error["kind"], &error["may_have_taken_effect"]),
        (&"unreachable".into(), &false.into())
    );
}

#[test]
fn a_command_waits_for_a_server_that_is_starting() {
    let site = Site::new();
    let early = splinter().args(["put", "t", "k", "v", "--server", &site.address]).spawn().unwrap();
    // It sleeps only between tries, so by then it has been refused once.
    let system_call = format!("/proc/{}/syscall", early.id());
    let sleeps = |call: String| call.starts_with(&format!("{} ", libc::SYS_clock_nanosleep));
    let has_ended = || {
        let status = fs::read_to_string(format!("/proc/{}/status", early.id())).unwrap();
        status.contains("zombie")
    };
    wait_until("it waits", || fs::read_to_string(&system_call).map_or(true, sleeps) || has_ended());
    // Stopped, it cannot try again before the server is up, however long that takes.
    let signal = |signal| {
        // SAFETY: `kill` takes no pointers, and the id is that of a child not yet waited for.
        assert_eq!(unsafe { libc::kill(early.id().cast_signed(), signal) }, 0);
    };
    signal(libc::SIGSTOP);
    let server = site.start(&[]);
    signal(libc::SIGCONT);
    Outcome::wait_for(early).text();
    assert_eq!(server.run(&["get", "t", "k"]).text(), "v");
}

#[test]
fn the_other_addresses_of_a_list_are_tried_when_the_first_is_down() {
    let (server, down) = (Server::start(), Site::new().address);
    let list = format!("{down}, {}", server.address);
    assert_eq!(
        server.run(&["ping", "--server", &list, "--json"]).json()["address"],
        server.address
    );
    Outcome::of(splinter().args(["put", "t", "k", "v"]).env("SPLINTER_SERVER", &list)).text();
    assert_eq!(server.run(&["get", "t", "k"]).text(), "v");
    let all_down = format!("{down},127.0.0.1:0");
    server.run(&["ping", "--server", &all_down]).assert_fails(3, &[&down, "127.0.0.1:0"]);
    server.run(&["ping", "--server", &format!("{down},")]).assert_fails(2, &["empty address"]);
}

#[test]
fn a_command_line_that_cannot_be_read_is_status_2_in_json_too() {
    Outcome::of(splinter().args(["get", "table"])).assert_fails(2, &["<KEY>"]);
    assert_eq!(
        Outcome::of(splinter().args(["get", "table", "--json"])).json_error(2)["kind"],
        "usage"
    );
    let help = Outcome::of(splinter().arg("--help").env("SPLINTER_TOKEN", "hunter2"));
    assert!(help.text().contains("SPLINTER_TOKEN") && !help.text().contains("hunter2"));
}

#[test]
fn no_command_accepts_a_flag_that_it_would_ignore() {
    let (site, folder) = (Site::new(), tempfile::tempdir().unwrap());
    let server = site.start(&[]);
    let command = |line: &str| {
        let mut command = server.command(&Vec::from_iter(line.split(' ')));
        command.current_dir(&folder);
        command
    };
    for (line, flag) in [
        ("backup file --tenant t2", "--tenant"),
        ("--tenant t2 backup file", "--tenant"),
        ("config set overload-k 4 --tenant t2", "--tenant"),
        ("tenant --tenant t2 list", "--tenant"),
        ("tenant remove t1 --tenant t2", "--tenant"),
        ("cluster status --tenant t2", "--tenant"),
        ("serve --check --token secret", "--token"),
        ("serve --check --tls-ca file", "--tls-ca"),
        ("restore file --data-dir data --server 127.0.0.1:0", "--server"),
        ("ext new counter --tls", "--tls"),
        ("config sample --token secret", "--token"),
        ("completions bash --tls-server-name name", "--tls-server-name"),
        ("demo --tenant t2", "--tenant"),
        ("figures --out figures --token secret", "--token"),
        ("bench kv --tls", "--tls"),
        ("bench --seconds 3 merge file", "--seconds"),
        ("bench move --overload-k 4", "--overload-k"),
        ("bench bank --server 127.0.0.1:0 --tenant t2 --phase load --rate 5", "--rate"),
    ] {
        Outcome::of(&mut command(line)).assert_fails(2, &[&format!("has no use for {flag}:")]);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    for line in ["backup file", "config get", "tenant list", "config sample", "serve --check"] {
        Outcome::of(command(line).env("SPLINTER_TENANT", "t2").env("SPLINTER_TOKEN", "")).text();
    }
    Outcome::of(command("serve --check").env("SPLINTER_TLS", "1")).text();
    let help = |line| Outcome::of(command(line).arg("--help")).text().to_owned();
    assert!(help("get").contains("--tenant") && !help("backup").contains("--tenant"));
    assert!(help("config get").contains("--server") && !help("config sample").contains("--server"));
}
