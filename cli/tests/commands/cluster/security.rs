//! TLS and authentication: to etcd, between servers, and for tokens that any server may be shown.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use splinter_client::ErrorKind;
use splinter_client::control::Command;
use splinter_wire::request::{Hello, Introduce, MAGIC, Open, PullRange, Sealed};
use splinter_wire::{CallId, Hints, Outbox, PROTOCOL, Route, SessionId};

use super::switchboard::Party;
use super::{Cluster, Etcd, NAMES};
use crate::harness::{Outcome, Server, assert_has, serve, wait_until, write_private};

const ADMIN: &str = "an-operators-secret";

/// A certificate with no common name, which etcd's gateway would refuse from a client.
fn certify(etcd: &Etcd) -> [String; 2] {
    let mut params =
        rcgen::CertificateParams::new([etcd.host().into(), "127.0.0.1".into()]).unwrap();
    params.distinguished_name = rcgen::DistinguishedName::new();
    params.distinguished_name.push(rcgen::DnType::OrganizationName, "test");
    let key = rcgen::KeyPair::generate().unwrap();
    [("cert.pem", params.self_signed(&key).unwrap().pem()), ("key.pem", key.serialize_pem())]
        .map(|(name, pem)| write(etcd, name, &pem))
}

fn write(etcd: &Etcd, name: &str, text: &str) -> String {
    write_private(etcd.site.path(name), text);
    etcd.site.path(name).to_str().unwrap().into()
}

fn require_login(etcd: &Etcd) {
    let [key, end] = ["/splinter/", "/splinter0"].map(|key| BASE64_STANDARD.encode(key));
    for name in ["root", "splinter"] {
        etcd.post("auth/user/add", &json!({"name": name, "password": format!("{name} pass")}))
            .unwrap();
        etcd.post("auth/role/add", &json!({"name": name})).unwrap();
        etcd.post("auth/user/grant", &json!({"user": name, "role": name})).unwrap();
    }
    let permission = json!({"permType": "READWRITE", "key": key, "range_end": end});
    etcd.post("auth/role/grant", &json!({"name": "splinter", "perm": permission})).unwrap();
    etcd.post("auth/enable", &json!({})).unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_tenant_moves_and_is_copied_with_tls_and_authentication_everywhere() {
    let mut etcd = Etcd::start();
    require_login(&etcd);
    let [cert, key] = &certify(&etcd);
    let secured =
        ["--cert-file", cert, "--key-file", key, "--trusted-ca-file", cert, "--client-cert-auth"];
    etcd.restart_with("https", &secured);
    let url = format!("https://{}", etcd.site.address);
    let [right, wrong] = [("right", "\u{feff}splinter pass\r\n"), ("wrong", "wrong pass")]
        .map(|(name, text)| write(&etcd, name, text));
    let member = |name: &str, password: &str| {
        let mut command = serve();
        command.env("SPLINTER_ADMIN_TOKEN", ADMIN).args([
            "--tls-cert",
            cert,
            "--tls-key",
            key,
            "--peer-ca",
            cert,
        ]);
        command.args([
            "--etcd",
            &url,
            "--node",
            name,
            "--etcd-ca",
            cert,
            "--etcd-cert",
            cert,
            "--etcd-key",
            key,
        ]);
        command.args(["--etcd-user", "splinter", "--etcd-password-file", password]);
        command
    };
    let impostor = member("c", &wrong).spawn().unwrap();
    let servers =
        ["a", "b"].map(|name| Server::start_with(member(name, &right).args(["--group", name])));
    let run = |server: usize, token: &str, line: &str| {
        Outcome::of(
            servers[server]
                .command(&Vec::from_iter(line.split(' ')))
                .args(["--tls-ca", cert, "--token", token]),
        )
    };
    let token = run(1, ADMIN, "tenant add acme").text().trim().to_owned();
    run(1, &token, "put t k v").text();
    let open = Outcome::of(member("c", &right).env_remove("SPLINTER_ADMIN_TOKEN")).json_error(1);
    assert_has(&open["message"].to_string(), &["have an admin token"]);
    let refusal = Outcome::wait_for(impostor).json_error(1)["message"].to_string();
    assert!(
        refusal.contains("authentication failed") && !refusal.contains("wrong pass"),
        "{refusal}"
    );

    // This voids the servers' logins.
    etcd.restart_with("https", &secured);
    wait_until("the servers log in again", || {
        run(0, ADMIN, "tenant move acme b").status == Some(0)
    });
    assert_eq!(run(0, &token, "get t k").text(), "v");
    let _standby = Server::start_with(member("d", &right).args(["--group", "b"]));
    wait_until("it has a copy", || run(0, ADMIN, "cluster promote d").status == Some(0));
    assert_eq!(run(0, &token, "get t k").text(), "v");
    run(0, &token, "cluster status").assert_fails(1, &["only the operator"]);
    run(0, &format!("{token}0"), "get t k").assert_fails(1, &["token"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_revoked_token_works_nowhere_or_the_operator_is_told() {
    let cluster = Cluster::start(&[]);
    let [first, second] = ["tenant add acme", "token add --tenant acme"]
        .map(|line| cluster.run(1, line).text().trim().to_owned());
    let (owner, revoke) = (cluster.owner_of("acme"), |token: &str| {
        format!("token revoke {}", token.split('_').nth(1).unwrap())
    });
    let other = (owner + 1) % 3;
    cluster.run(other, &revoke(&first)).text();
    (0..NAMES.len()).for_each(|server| {
        cluster.run(server, &format!("put t k v --token {first}")).assert_fails(1, &["revoked"])
    });

    cluster.switchboard.set_cut(Some(Party::Server(owner)));
    cluster.run(other, &revoke(&second)).assert_fails(4, &["has not confirmed"]);
    cluster.switchboard.set_cut(None);
    wait_until("the owner hears", || {
        cluster.run(owner, &format!("put t k v --token {second}")).status == Some(1)
    });
}

#[test]
#[ignore = "needs etcd"]
fn only_a_server_of_the_cluster_is_taken_for_one() {
    let mut cluster = Cluster::new(&[]);
    cluster.start_server(0);
    let operator = cluster.client(0, "default");
    let report =
        Command::Peer { request: json!({"request": "report", "revision": 0, "scope": "all"}) };
    assert_eq!(
        pollster::block_on(operator.as_async().control(&report, &[])).unwrap_err().kind(),
        ErrorKind::Denied
    );

    for (is_introduced, token, refusal) in [
        (true, &*"0".repeat(64), "no proof"),
        (true, "", "no proof"),
        (false, "", "act as a server"),
    ] {
        let (mut outbox, route) = (Outbox::default(), |call| Route {
            session: SessionId(1),
            call: CallId(call),
            step: 0,
        });
        let hello = Hello {
            magic: MAGIC,
            oldest: PROTOCOL,
            newest: PROTOCOL,
            capabilities: 0,
            abis: 0,
            target: "",
        };
        outbox.push(Route::default(), &hello, Hints::NONE);
        if is_introduced {
            outbox.push(route(1), &Introduce { nonce: [1; 32] }, Hints::NONE);
        }
        outbox.push(route(2), &Open { tenant: "", token }, Hints::NONE);
        let sealed = Sealed { tenant: "default", uid: 0, view: 1 };
        outbox.push(
            route(3),
            &PullRange { sealed, order: 0, table: b"t", from: 0, last: u64::MAX },
            Hints::NONE,
        );
        let (mut socket, mut heard) =
            (TcpStream::connect(&cluster.server(0).address).unwrap(), Vec::new());
        socket.set_read_timeout(Some(crate::harness::WAIT_MAX)).unwrap();
        socket.write_all(outbox.pending()).unwrap();
        while !String::from_utf8_lossy(&heard).contains(refusal) {
            let mut byte = [0];
            socket.read_exact(&mut byte).unwrap();
            heard.push(byte[0]);
        }
    }
}
