//! The admin token, and `token`.

use std::io::Write;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io, thread};

use serde_json::json;
use splinter_client::{Client, ErrorKind};

use crate::harness::{Outcome, Server, assert_has, isolated, serve, splinter, write_private};
use crate::metrics::fetch;
use crate::tls::Identity;

const ADMIN: &str = "the-operators-own-secret";

fn guarded_server() -> Server {
    Server::start_with(serve().env("SPLINTER_ADMIN_TOKEN", ADMIN))
}

fn run_as(server: &Server, token: &str, words: &[&str]) -> Outcome {
    Outcome::of(server.command(words).env("SPLINTER_TOKEN", token))
}

#[test]
fn a_server_with_an_admin_token_asks_everyone_and_does_not_call_itself_open() {
    let server = guarded_server();
    for token in ["", "not-the-operators-secret"] {
        let refusal = run_as(&server, token, &["ping", "--json"]).json_error(1);
        assert_eq!(refusal["kind"], "unauthenticated");
    }
    assert_has(run_as(&server, ADMIN, &["tenant", "list"]).text(), &["default"]);
    let (status, log) = server.stop(libc::SIGTERM);
    assert_eq!(status, Some(0));
    assert!(!log.contains("is open") && !log.contains("TLS") && !log.contains(ADMIN), "{log}");
}

#[test]
fn a_token_file_from_any_editor_outranks_the_variable() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outranked = "the-secret-in-the-variable";
    for text in [ADMIN.into(), format!("{ADMIN}\n"), format!("\u{feff}{ADMIN}\r\n")] {
        fs::write(&file, text).unwrap();
        let mut command = serve();
        command.env("SPLINTER_ADMIN_TOKEN", outranked).arg("--admin-token-file").arg(file.path());
        let server = Server::start_with(&mut command);
        run_as(&server, ADMIN, &["ping"]).text();
        run_as(&server, outranked, &["ping"]).assert_fails(1, &["token"]);
    }
}

#[test]
fn an_unusable_admin_token_is_an_error_and_never_an_open_server() {
    let refusal = |command: &mut Command| {
        Outcome::of(command).json_error(2)["message"].as_str().unwrap().to_owned()
    };
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("secret");
    assert_has(&refusal(serve().arg("--admin-token-file").arg(&file)), &["cannot read", "secret"]);
    for (text, reason) in [
        ("", "is empty"),
        ("\u{feff}\r\n", "is empty"),
        ("short", "16 to 512 bytes"),
        ("the-first-of-two-lines\nthe-second", "one line"),
    ] {
        write_private(&file, text);
        assert_has(&refusal(serve().arg("--admin-token-file").arg(&file)), &[reason, "secret"]);
        let from_variable = refusal(serve().env("SPLINTER_ADMIN_TOKEN", text));
        assert_has(&from_variable, &[reason, "SPLINTER_ADMIN_TOKEN"]);
    }
}

#[test]
fn a_secret_that_every_user_can_read_is_refused_with_the_command_that_mends_it() {
    let (identity, folder) = (Identity::new("localhost"), tempfile::tempdir().unwrap());
    let (secret, key) = (folder.path().join("the secret"), &*identity.key);
    write_private(&secret, ADMIN);
    let secret = secret.to_str().unwrap();
    let etcd = ["--etcd", "https://127.0.0.1:1", "--node", "a"];
    for (options, file) in [
        (vec!["--admin-token-file"], secret),
        (vec!["--metrics", "127.0.0.1:0", "--metrics-token-file"], secret),
        (vec!["--tls-cert", &identity.certificate, "--tls-key"], key),
        ([&etcd[..], &["--etcd-cert", &identity.certificate, "--etcd-key"]].concat(), key),
        ([&etcd[..], &["--etcd-user", "splinter", "--etcd-password-file"]].concat(), secret),
    ] {
        let check = || Outcome::of(serve().arg("--check").args(&options).arg(file));
        for mode in [0o644, 0o602] {
            fs::set_permissions(file, fs::Permissions::from_mode(mode)).unwrap();
            let refusal = check().json_error(2);
            let (_, remedy) = refusal["message"].as_str().unwrap().split_once("run: ").unwrap();
            Outcome::of(isolated("sh").args(["-c", remedy])).text();
            assert_eq!(check().json()["valid"], true);
        }
        fs::set_permissions(file, fs::Permissions::from_mode(0o640)).unwrap();
        assert_eq!(check().json()["valid"], true);
    }
}

#[test]
fn a_server_beyond_loopback_needs_an_admin_token_and_tls_or_plaintext() {
    let identity = Identity::new("localhost");
    let tls = ["--tls-cert", &identity.certificate, "--tls-key", &identity.key];
    let far = |option: &str| {
        let mut command = splinter();
        command.args(["serve", "--in-memory", "--workers", "1", "--json", option, "0.0.0.0:0"]);
        command.env("SPLINTER_LISTEN", "127.0.0.1:0").env("SPLINTER_ADMIN_TOKEN", ADMIN);
        command
    };
    let refusal = |command: &mut Command| Outcome::of(command).json_error(2)["message"].to_string();
    for option in ["--listen", "--resp"] {
        let open = refusal(far(option).arg("--plaintext").env_remove("SPLINTER_ADMIN_TOKEN"));
        assert_has(&open, &["admin token", "loopback"]);
        for check in [&["--check"][..], &[]] {
            assert_has(&refusal(far(option).args(check)), &["splinter tls new", "--plaintext"]);
        }
        for remedy in [&tls[..], &["--plaintext"]] {
            assert_eq!(Outcome::of(far(option).arg("--check").args(remedy)).json()["valid"], true);
        }
    }
    let server = Server::start_with(far("--listen").env("SPLINTER_PLAINTEXT", "true"));
    assert_has(&server.stop(libc::SIGTERM).1, &["WARN", "without TLS", "--tls-cert"]);
}

#[test]
fn the_clusters_secret_goes_to_an_etcd_beyond_loopback_only_by_tls_or_plaintext() {
    // A check connects to nothing.
    let check = |urls: &str, more: &[&str]| {
        Outcome::of(serve().args(["--check", "--node", "a", "--etcd", urls]).args(more))
    };
    let far = "http://127.0.0.1:2379,http://etcd.test:2379/";
    assert_has(
        &check(far, &[]).json_error(2)["message"].to_string(),
        &["etcd.test", "--plaintext"],
    );
    check(far, &["--plaintext"]).json();
    check("https://etcd.test:2379,http://localhost/,http://[::1]:2379", &[]).json();
}

/// Runs `work` on a thread whose sockets belong to `user`.
fn as_user<T: Send>(user: u32, work: impl FnOnce() -> T + Send) -> T {
    let work = || {
        // SAFETY: `setfsuid` takes no pointers, and changes this thread alone.
        let set = || unsafe { libc::setfsuid(user) };
        set();
        assert_eq!(set().cast_unsigned(), user, "this test needs root");
        work()
    };
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
#[ignore = "needs root"]
fn an_open_server_lets_in_only_its_own_user_and_root_without_a_token() {
    const OWNER: u32 = 61_001;
    const OTHER: u32 = 61_002;
    // The owner may be unable to enter the folder that the binary is in.
    let binary = fs::File::open(env!("CARGO_BIN_EXE_splinter")).unwrap();
    let mut command = isolated(&format!("/proc/self/fd/{}", binary.as_raw_fd()));
    command.args(serve().get_args()).args(["--resp", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]);
    let server = Server::start_with(command.uid(OWNER).gid(OWNER).current_dir("/"));
    let token = server.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    let connect = |token: &str| Client::builder().token(token).connect_blocking(&server.address);
    let redis = |commands: &str| {
        let mut socket = TcpStream::connect(server.address_of("resp")).unwrap();
        write!(socket, "{commands}\r\nQUIT\r\n").unwrap();
        io::read_to_string(socket).unwrap()
    };
    for user in [0, OWNER] {
        as_user(user, || {
            connect("").unwrap().put("t", "k", "v").unwrap();
            assert_eq!(redis("PING"), "+PONG\r\n+OK\r\n");
            assert_has(&fetch(&server, "/metrics").1, &["acme"]);
        });
    }
    as_user(OTHER, || {
        let Err(refusal) = connect("") else { panic!("another user got in") };
        assert_eq!(refusal.kind(), ErrorKind::Unauthenticated);
        assert_has(refusal.message(), &["splinter token add"]);
        for commands in ["SET k v", "AUTH acme \"\"", "HELLO 3 AUTH default \"\""] {
            assert_has(&redis(commands), &["splinter token add"]);
        }
        let (status, text) = fetch(&server, "/metrics");
        assert!(status == 401 && text.contains("--metrics-token-file"), "{text}");
        assert_eq!(fetch(&server, "/readyz").0, 200);

        let tenant = connect(&token).unwrap();
        tenant.put("t", "k", "v").unwrap();
        assert!(tenant.open_session("default", "").is_err());
        assert_eq!(redis(&format!("AUTH {token}\r\nPING")), "+OK\r\n+PONG\r\n+OK\r\n");
    });

    let identity = Identity::new("127.0.0.1");
    let (server, roots) = (identity.serve(), fs::read(&identity.certificate).unwrap());
    let connect = || Client::builder().tls_with_roots(&*roots).connect_blocking(&server.address);
    assert!(connect().is_ok());
    assert_eq!(as_user(OTHER, connect).err().map(|it| it.kind()), Some(ErrorKind::Unauthenticated));
}

#[test]
fn help_shows_no_secret_from_the_environment() {
    for (words, variable) in [
        (&["--help"][..], "SPLINTER_TOKEN"),
        (&["serve", "--help"], "SPLINTER_ADMIN_TOKEN"),
        (&["token", "add", "--help"], "SPLINTER_TOKEN"),
    ] {
        let mut command = splinter();
        command.args(words).env("SPLINTER_TOKEN", ADMIN).env("SPLINTER_ADMIN_TOKEN", ADMIN);
        let help = Outcome::of(&mut command);
        assert!(help.text().contains(variable) && !help.text().contains(ADMIN), "{help:?}");
    }
}

#[test]
fn a_token_has_only_its_rights_until_it_is_revoked() {
    let server = guarded_server();
    let operate = |words: &[&str]| run_as(&server, ADMIN, words);
    operate(&["put", "t", "k", "v"]).text();
    let added = operate(&["token", "add", "--rights", "read", "--label", "red \x1b[31m"]);
    let [secret] = added.text().lines().collect::<Vec<_>>()[..] else {
        panic!("a secret alone was expected: {added:?}");
    };
    assert_eq!(run_as(&server, secret, &["get", "t", "k"]).text(), "v");
    for words in [&["put", "t", "k", "w", "--json"][..], &["token", "add", "--json"]] {
        assert_eq!(run_as(&server, secret, words).json_error(1)["kind"], "denied");
    }

    let listed = operate(&["token", "list", "--json"]).json()["tokens"][0].clone();
    assert_eq!((&listed["rights"], &listed["label"]), (&json!(["read"]), &json!("red \x1b[31m")));
    let id = listed["id"].as_str().unwrap();
    assert_has(&added.stderr, &[id]);
    let list = operate(&["token", "list"]);
    assert_has(list.text(), &[id, "read", r"red \x1b[31m"]);
    assert!(!list.text().contains(secret) && !added.stderr.contains(secret));

    operate(&["tenant", "add", "acme"]).text();
    operate(&["token", "revoke", id, "--tenant", "acme"]).assert_fails(1, &["acme", "no token"]);
    assert_eq!(
        operate(&["token", "revoke", id, "--tenant", "default", "--json"]).json()["revoked"],
        id
    );
    let refusal = run_as(&server, secret, &["get", "t", "k", "--json"]).json_error(1);
    assert_eq!(refusal["kind"], "unauthenticated");
    operate(&["token", "revoke", id]).assert_fails(1, &["no token"]);
}

#[test]
fn a_token_is_an_applications_unless_told_and_never_an_operators() {
    let server = Server::start();
    server.run(&["tenant", "add", "acme"]).text();
    let added = server.run(&["token", "add", "--tenant", "acme", "--json"]).json();
    assert_eq!(added["tenant"], "acme");
    assert_eq!(added["rights"], json!(["invoke", "read", "write"]));
    assert_eq!(server.run(&["token", "list"]).text(), "");
    for rights in ["operate", "read,reed", ""] {
        server.run(&["token", "add", "--rights", rights]).assert_fails(2, &["is no right"]);
    }
}
