//! What etcd does when it is full, old, or being given users.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use splinter_client::control::Command;
use splinter_wire::Rights;

use super::Etcd;
use crate::harness::{Server, serve, wait_until};

fn member(etcd_address: &str, name: &str, options: &[&str]) -> Server {
    let url = format!("http://{etcd_address}");
    Server::start_with(serve().args(["--etcd", &url, "--node", name]).args(options))
}

/// Gives an address that leads to etcd. `refuse` sees each request's first line and the length of
/// its answer, and may have a message with the status 429 sent in place of that.
fn proxy(
    etcd: &Etcd,
    refuse: impl Fn(&str, usize) -> Option<&'static str> + Clone + Send + 'static,
) -> String {
    let (listener, far) = (TcpListener::bind("127.0.0.1:0").unwrap(), etcd.site.address.clone());
    let address = listener.local_addr().unwrap().to_string();
    let pass_on = move |mut near: TcpStream| -> io::Result<()> {
        let (mut reader, mut head) = (BufReader::new(near.try_clone()?), String::new());
        while reader.read_line(&mut head)? > 2 {}
        let (first, rest) = head.split_once("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        let len = rest.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let (mut far, mut answer) = (TcpStream::connect(&far)?, Vec::new());
        write!(far, "{first}\r\nconnection: close\r\n{rest}")?;
        io::copy(&mut reader.take(len.unwrap()), &mut far)?;
        if first.contains("/watch") {
            return io::copy(&mut far, &mut near).map(drop);
        }
        far.read_to_end(&mut answer)?;
        let Some(message) = refuse(first, answer.len()) else { return near.write_all(&answer) };
        let body = json!({ "code": 8, "message": message }).to_string();
        write!(near, "HTTP/1.1 429 Too Many\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    };
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let pass_on = pass_on.clone();
            thread::spawn(move || pass_on(near));
        }
    });
    address
}

#[test]
#[ignore = "needs etcd"]
fn a_change_that_etcd_applies_and_answers_with_no_space_has_an_unknown_outcome() {
    let (etcd, is_full) = (Etcd::start(), Arc::new(AtomicBool::new(false)));
    let address = proxy(&etcd, {
        let is_full = is_full.clone();
        move |request, _| {
            let is_refused = is_full.load(SeqCst) && request.contains("/txn");
            is_refused.then_some("etcdserver: mvcc: database space exceeded")
        }
    });
    let server = member(&address, "a", &[]);
    server.run(&["put", "t", "k", "v"]).text();
    is_full.store(true, SeqCst);
    server.run(&["tenant", "add", "acme"]).assert_fails(4, &["space exceeded"]);
    wait_until("it shows", || server.run(&["tenant", "list"]).text().contains("acme"));
}

#[test]
#[ignore = "needs etcd"]
fn a_directory_that_is_too_large_for_one_reply_is_read_in_pages() {
    let etcd = Etcd::start();
    let first = member(&etcd.site.address, "a", &[]);
    let token = first.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    first.run(&["put", "t", "k", "v", "--token", &token]).text();
    // These sort between the charter and the servers.
    for id in 0..50 {
        let [key, value] = [format!("/splinter/removed/{id}"), " ".repeat(1000)]
            .map(|text| BASE64_STANDARD.encode(text));
        etcd.post("kv/put", &json!({ "key": key, "value": value })).unwrap();
    }
    let too_long =
        |_: &str, len| (len > 20_000).then_some("grpc: received message larger than max");
    let second = member(&proxy(&etcd, too_long), "b", &[]);
    assert_eq!(second.run(&["get", "t", "k", "--token", &token]).text(), "v");
}

#[test]
#[ignore = "needs etcd"]
fn a_server_that_has_a_user_works_before_and_after_etcd_demands_one() {
    let (etcd, [name, password]) = (Etcd::start(), ["root", "a password"]);
    let file = etcd.site.path("password");
    crate::harness::write_private(&file, password);
    let options = ["--etcd-user", name, "--etcd-password-file", file.to_str().unwrap()];
    let server = member(&etcd.site.address, "a", &options);
    server.run(&["tenant", "add", "before"]).text();
    etcd.post("auth/user/add", &json!({ "name": name, "password": password })).unwrap();
    etcd.post("auth/role/add", &json!({ "name": name })).unwrap();
    etcd.post("auth/user/grant", &json!({ "user": name, "role": name })).unwrap();
    etcd.post("auth/enable", &json!({})).unwrap();
    wait_until("it logs in", || {
        server.run(&["tenant", "add", "after"]);
        server.run(&["put", "t", "k", "v", "--tenant", "after"]).status == Some(0)
    });
}

#[test]
#[ignore = "needs etcd"]
fn etcds_history_is_compacted() {
    let etcd = Etcd::start();
    let server = member(&etcd.site.address, "a", &[]);
    let (client, label) = (server.client(), "x".repeat(256));
    let add = Command::AddToken { rights: Rights::APPLICATION, label };
    let at = |revision| etcd.post("kv/range", &json!({ "key": "AA==", "revision": revision }));
    client.put("t", "k", "v").unwrap();
    assert!(at(4).is_some());
    // Each of these writes all the tokens again, which comes to some 6 MiB.
    for _ in 0..160 {
        pollster::block_on(client.as_async().control(&add, &[])).unwrap();
    }
    assert!(at(4).is_none() && at(160).is_some());
}
