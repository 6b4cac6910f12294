//! `--metrics`: the counts, and the two checks.

use std::io::Write;
use std::net::TcpStream;
use std::process::Stdio;

use splinter_wire::control::Command;

use crate::harness::{
    Outcome, Server, WAIT_MAX, assert_has, isolated, serve, wait_until, write_private,
};
use crate::site::Site;

fn exchange(server: &Server, request: &str) -> String {
    let mut socket = TcpStream::connect(server.address_of("metrics")).unwrap();
    socket.set_read_timeout(Some(WAIT_MAX)).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    std::io::read_to_string(socket).unwrap()
}

/// The status and the body.
pub(crate) fn fetch(server: &Server, path: &str) -> (u16, String) {
    fetch_with(server, path, &format!("Host: {}", server.address_of("metrics")))
}

fn fetch_with(server: &Server, path: &str, header: &str) -> (u16, String) {
    let response = exchange(server, &format!("GET {path} HTTP/1.1\r\n{header}\r\n\r\n"));
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert_has(head, &[&format!("Content-Length: {}\r\n", body.len())]);
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

/// A server on a disk, on which more tenants than have labels have each made one call.
fn busy_server(site: &Site) -> Server {
    let server = Server::start_with(site.serve(&[]).args(["--metrics", "127.0.0.1:0"]));
    let operator = server.client();
    for number in 0..105 {
        let name = format!("t{number}");
        let add = Command::AddTenant { name: name.clone() };
        pollster::block_on(operator.as_async().control(&add, &[])).unwrap();
        let tenant = operator.open_session(&name, "").unwrap();
        tenant.install(splinter_ext::KV, Default::default()).unwrap();
        assert_eq!(tenant.invoke("kv.increment", ("t", b"k", 1)), Ok(1));
    }
    server.run(&["ext", "install", "chase"]).text();
    server
        .run(&["invoke", "chase.run", "0", "0", "200000", "true", "--placement", "server"])
        .text();
    server.run(&["tenant", "quota", "t0", "1MiB"]).text();
    server
}

#[test]
fn every_call_is_counted_under_a_bounded_number_of_labels() {
    let site = Site::new();
    let (status, text) = fetch(&busy_server(&site), "/metrics?name=any");
    assert_eq!(status, 200);
    assert_has(
        &text,
        &[
            "\nsplinter_ready 1\n",
            "\nsplinter_tenants 106\n",
            "_kept_calls_total{tenant=\"default\",reason=\"the client asked for that\"} 1\n",
            "splinter_tenant_quota_bytes{tenant=\"t0\"} 1048576\n",
            "_calls_total{tenant=\"t98\",function=\"kv.increment\",place=\"server\"} 1\n",
            "_calls_total{tenant=\"(other)\",function=\"(other)\",place=\"server\"} 6\n",
            "splinter_call_duration_seconds_bucket{tenant=\"(other)\",le=\"+Inf\"} 6\n",
            "splinter_tenant_records{tenant=\"(other)\"} 6\n",
        ],
    );
    assert_eq!(text.matches("\nsplinter_tenant_records{").count(), 101);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_no_fault() {
    let site = Site::new();
    let (_, text) = fetch(&busy_server(&site), "/metrics");
    let mut promtool = isolated("promtool");
    let mut promtool = promtool.args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert_eq!(Outcome::wait_for(promtool).text(), "");
}

#[test]
fn with_an_admin_token_names_need_a_token_that_can_do_nothing_else() {
    const ADMIN: &str = "the-operators-own-secret";
    const SCRAPER: &str = "the-scrapers-own-secret";
    let file = tempfile::NamedTempFile::new().unwrap();
    let guarded = || {
        let mut command = serve();
        command.env("SPLINTER_ADMIN_TOKEN", ADMIN).arg("--metrics-token-file").arg(file.path());
        command
    };
    write_private(&file, ADMIN);
    let same = Outcome::of(guarded().args(["--metrics", "127.0.0.1:0"])).json_error(2);
    assert_has(&same["message"].to_string(), &["must differ"]);
    write_private(&file, SCRAPER);
    assert_has(
        &Outcome::of(&mut guarded()).json_error(2)["message"].to_string(),
        &["needs --metrics"],
    );

    let server = Server::start_with(guarded().args(["--metrics", "127.0.0.1:0"]));
    let operate =
        |words: &[&str]| server.run(&[words, &["--token", ADMIN]].concat()).text().to_owned();
    let tenants_token = operate(&["tenant", "add", "acme"]);
    operate(&["ext", "install", "kv", "--tenant", "acme"]);
    operate(&["invoke", "kv.put", "t", "k", "v", "--tenant", "acme"]);

    let (status, sums) = fetch(&server, "/metrics");
    assert!(status == 200 && !sums.contains("acme") && !sums.contains("kv.put"), "{sums}");
    assert_has(&sums, &["--metrics-token-file", "splinter_tenant_records{tenant=\"(other)\"} 1\n"]);
    let bearing =
        |token: &str| fetch_with(&server, "/metrics", &format!("authorization: bearer {token}"));
    assert_has(&bearing(SCRAPER).1, &["tenant=\"acme\",function=\"kv.put\""]);
    for token in [ADMIN, tenants_token.trim(), &SCRAPER[1..]] {
        assert_eq!(bearing(token).0, 401);
    }
    server.run(&["ping", "--token", SCRAPER]).assert_fails(1, &["token"]);
}

#[test]
fn on_loopback_a_foreign_host_is_refused() {
    let server = Server::start_with(serve().args(["--metrics", "127.0.0.1:0"]));
    let status = |host| fetch_with(&server, "/metrics", &format!("Host: {host}")).0;
    assert_eq!(["localhost", "LocalHost:80", "127.0.0.1:9", "[::1]:9"].map(status), [200; 4]);
    let foreign = ["other.test", "localhost.other.test:80", "127.0.0.1.other.test", "192.0.2.1"];
    assert_eq!(foreign.map(status), [403; 4]);
}

#[test]
fn a_probe_gets_through_whatever_other_clients_do() {
    let server = Server::start_with(serve().args(["--metrics", "127.0.0.1:0"]));
    let connect = |_| TcpStream::connect(server.address_of("metrics")).unwrap();
    let _silent: Vec<_> = (0..100).map(connect).collect();
    let long = format!("GET /{}", "a".repeat((16 << 10) - 5));
    for (request, status) in [
        ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
        ("GET /other HTTP/1.0\n\n", "404"),
        ("\x16\x03\x01", "400"),
        (&long, "431"),
    ] {
        assert!(exchange(&server, request).starts_with(&format!("HTTP/1.1 {status}")), "{status}");
    }
    assert!(exchange(&server, "HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("close\r\n\r\n"));
    for path in ["/healthz", "/readyz"] {
        assert_eq!(fetch(&server, path), (200, "ok\n".into()));
    }
}

#[test]
fn a_server_that_is_stopping_is_healthy_and_not_ready() {
    let server =
        Server::start_with(serve().args(["--metrics", "127.0.0.1:0", "--resp", "127.0.0.1:0"]));
    server.run(&["ext", "install", "chase"]).text();
    let mut redis = TcpStream::connect(server.address_of("resp")).unwrap();
    redis.write_all(b"FCALL chase.run 0 0 0 1000000000000 true\n").unwrap();
    let has_begun = || fetch(&server, "/metrics").1.contains("splinter_worker_invocation_cost");
    wait_until("the call runs", has_begun);
    // SAFETY: `kill` takes no pointers, and the id is that of a child not yet waited for.
    assert_eq!(unsafe { libc::kill(server.id().cast_signed(), libc::SIGTERM) }, 0);
    wait_until("it stops", || fetch(&server, "/readyz") == (503, "stopping\n".into()));
    assert_eq!(fetch(&server, "/healthz").0, 200);
}
