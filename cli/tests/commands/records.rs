//! `get`, `put`, `del` and `scan`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::harness::{Outcome, Server, sorted_lines};

#[test]
fn a_value_is_there_from_put_until_del() {
    let server = Server::start();
    server.run(&["get", "t", "k"]).assert_fails(1, &["no key \"k\""]);
    assert_eq!(server.run(&["put", "t", "k", "-5"]).text(), "");
    assert_eq!(server.run(&["get", "t", "k"]).text(), "-5");
    assert_eq!(server.run(&["get", "t", "k", "--json"]).json()["value"], "-5");
    assert_eq!(server.run(&["del", "t", "k"]).text(), "");
    server.run(&["del", "t", "k"]).assert_fails(1, &["no key"]);
    assert_eq!(server.run(&["get", "t", "k", "--json"]).json_error(1)["kind"], "not_found");
}

#[test]
fn any_bytes_pass_through_pipes_unchanged() {
    let server = Server::start();
    let value: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    server.run_with_input(&["put", "t", "00ff", "-", "--key-type", "hex"], &value).text();
    assert!(server.run(&["get", "t", "00ff", "--key-type", "hex"]).stdout == value);

    let words = [&b"put"[..], b"raw", b"\xff", b"\xfe\xfd"].map(OsStr::from_bytes);
    Outcome::of(&mut server.command(&words)).text();
    let records = json!([{ "key": { "base64": "/w==" }, "value": { "base64": "/v0=" } }]);
    assert_eq!(server.run(&["scan", "raw", "--json"]).json()["records"], records);
}

#[test]
fn a_scan_has_one_unambiguous_line_for_each_record() {
    let server = Server::start();
    assert_eq!(server.run(&["scan", "t"]).text(), "");
    for (key, value) in [("a\tb", "1\n2"), (r"a\tb", "é\x1b"), ("", "")] {
        server.run(&["put", "t", key, value]).text();
    }
    let scan = server.run(&["scan", "t"]);
    assert_eq!(sorted_lines(scan.text()), ["\t", "a\\\\tb\té\\x1b", "a\\tb\t1\\n2"]);
    assert_eq!(server.run(&["scan", "t", "--limit", "2"]).text().lines().count(), 2);
}

#[test]
fn integer_keys_are_the_ones_that_functions_use() {
    let server = Server::start();
    server.run(&["ext", "install", "bank"]).text();
    server.run(&["put", "accounts", "7", "250", "--key-type", "u64"]).text();
    server.run(&["put", "accounts", "7", "text"]).text();
    assert_eq!(server.run(&["invoke", "bank.balance", "7"]).text(), "250\n");
    let scan = server.run(&["scan", "accounts", "--key-type", "u64"]);
    assert_eq!(sorted_lines(scan.text()), ["\"7\"\ttext", "7\t250"]);
    server.run(&["get", "accounts", "256", "--key-type", "u8"]).assert_fails(2, &["0 to 255"]);

    let lowest = i128::MIN.to_string();
    server.run(&["put", "wide", &lowest, "v", "--key-type", "i128"]).text();
    let scan = server.run(&["scan", "wide", "--key-type", "i128", "--json"]);
    assert!(scan.text().contains(&format!("\"key\":{lowest},")), "{scan:?}");
}

#[test]
fn typed_values_are_decoded_and_any_other_is_an_error_that_names_its_key() {
    #[derive(serde::Serialize)]
    struct User {
        name: &'static str,
        visits: u128,
        tags: [Option<f64>; 2],
    }
    let server = Server::start();
    let user = User { name: "A\t\u{9b}", visits: u128::MAX, tags: [None, Some(0.5)] };
    let (bytes, most) = (splinter_api::codec::encode(&user).unwrap(), u128::MAX);
    let shown = format!(r#"{{"name":"A\t\u009b","visits":{most},"tags":[null,0.5]}}"#);
    server.run(&["table", "order", "t"]).text();
    server.run_with_input(&["put", "t", "(1,)", "-"], &bytes).text();
    assert_eq!(server.run(&["get", "t", "(1,)", "--decode"]).text(), format!("{shown}\n"));
    assert_eq!(server.run(&["scan", "t", "--decode"]).text(), format!("(1,)\t{shown}\n"));
    for words in [&["get", "t", "(1,)"][..], &["scan", "t"]] {
        let json = server.run(&[words, &["--decode", "--json"]].concat());
        assert!(json.text().contains(&format!(r#""value":{shown}"#)), "{json:?}");
    }

    let (cut, trailing) = (&bytes[..bytes.len() - 1], [&bytes[..], b"\0"].concat());
    for bad in [&b""[..], b"plain text", cut, &trailing, &[0x81; 100_000]] {
        server.run_with_input(&["put", "t", "(0,)", "-"], bad).text();
        for words in [&["get", "t", "(0,)", "--decode"][..], &["scan", "t", "--decode"]] {
            server.run(words).assert_fails(1, &["(0,)", "in the table \"t\"", "put_as"]);
        }
    }
}

#[test]
fn a_value_with_a_time_to_live_goes() {
    let server = Server::start();
    server.run(&["put", "t", "lasting", "v", "--ttl", "3600"]).text();
    server.run(&["put", "t", "brief", "v", "--ttl", "0.001"]).text();
    assert!((0..1000).any(|_| server.run(&["get", "t", "brief"]).status == Some(1)));
    assert_eq!(server.run(&["get", "t", "lasting"]).text(), "v");
    server.run(&["put", "t", "k", "v", "--ttl", "0"]).assert_fails(2, &["positive"]);
}

#[test]
fn control_characters_do_not_reach_a_terminal() {
    let server = Server::start();
    server.run(&["ext", "install", "kv"]).text();
    server.run(&["put", "t", "k", "a\x1b[2J\u{9b}\nb"]).text();
    assert_eq!(server.on_terminal(&["get", "t", "k"]), "a\\x1b[2J\\xc2\\x9b\nb\n");
    assert_eq!(server.on_terminal(&["invoke", "kv.get", "t", "k"]), "a\\x1b[2J\\xc2\\x9b\nb\n");
    let json = server.on_terminal(&["get", "t", "k", "--json"]);
    assert_eq!(json, "{\"schema\":1,\"value\":\"a\\u001b[2J\\u009b\\nb\"}\n");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let server = Server::start();
    server.run(&["put", "t", "k", "v"]).text();
    for words in [&["get", "t", "k"][..], &["scan", "t"], &["stats"], &["scan", "t", "--json"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = Outcome::of(server.command(words).stdout(writer));
        assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""), "{words:?}");
    }
}
