//! The admin token, and `token`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{Outcome, Server, assert_has, isolated, serve, splinter, write_private};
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
    let refusal = |command: &mut std::process::Command| {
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
fn a_server_beyond_loopback_needs_an_admin_token_and_warns_without_tls() {
    let words = ["serve", "--in-memory", "--listen", "0.0.0.0:0", "--workers", "1", "--json"];
    let refusal = Outcome::of(splinter().args(words)).json_error(2);
    assert_has(refusal["message"].as_str().unwrap(), &["admin token", "loopback"]);
    let server = Server::start_with(splinter().args(words).env("SPLINTER_ADMIN_TOKEN", ADMIN));
    assert_has(&server.stop(libc::SIGTERM).1, &["WARN", "without TLS", "--tls-cert"]);
}

#[test]
fn help_shows_no_secret_from_the_environment() {
    for words in [&["--help"][..], &["serve", "--help"], &["token", "add", "--help"]] {
        let mut command = splinter();
        command.args(words).env("SPLINTER_TOKEN", ADMIN).env("SPLINTER_ADMIN_TOKEN", ADMIN);
        let help = Outcome::of(&mut command);
        assert!(help.text().contains("SPLINTER_TOKEN") && !help.text().contains(ADMIN), "{help:?}");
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

    assert_eq!(operate(&["token", "revoke", id, "--json"]).json()["revoked"], id);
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
