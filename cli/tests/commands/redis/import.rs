//! `import --from-redis`.

use std::net::TcpListener;

use serde_json::json;

use super::connection::Connection;
use super::real::Redis;
use crate::export::Exported;
use crate::harness::{Outcome, Server, assert_has, serve};

const DEADLINE_MS: u64 = 4_102_444_800_123;

fn import(server: &Server, url: &str, options: &[&str]) -> Outcome {
    server.run(&[&["import", "--from-redis", url], options].concat())
}

#[test]
#[ignore = "needs redis-server"]
fn strings_come_with_their_deadlines_and_every_other_key_is_counted_and_named() {
    let redis = Redis::start(&[]);
    let (mut source, url) =
        (Connection::open(&redis.address), format!("redis://{}", redis.address));
    let fill = r"for i = 1, 5000 do redis.call('SET', 'n' .. i, string.rep(i, 300)) end
                 redis.call('SET', '\0\255', '\255\r\n')";
    source.ask(&["EVAL", fill, "0"]);
    source.ask(&["SET", "lasting", "", "PXAT", &DEADLINE_MS.to_string()]);
    source.ask(&["SETRANGE", "huge", "2000000", "x"]);
    source.ask(&["HSET", "a hash\x1b[2J", "f", "v"]);
    ["one", "two"].iter().for_each(|key| drop(source.ask(&["RPUSH", key, "v"])));
    source.ask(&["SELECT", "3"]);
    source.ask(&["SET", "third", "3"]);

    let server = Server::start_with(serve().args(["--set", "max-value-bytes=1MiB"]));
    let outcome = import(&server, &url, &[]);
    assert_has(
        outcome.text(),
        &["5002 strings", "skipped 4 keys (hash: 1, list: 2, too large: 1)"],
    );
    let named = [r"a hash\x1b[2J (hash)", "one (list)", "two (list)", "huge (too", "database 3"];
    assert_has(&outcome.stderr, &named);
    let table = &Exported::from(&server, "default").tables["default"];
    assert_eq!((table.len(), &table[&b"lasting"[..]]), (5002, &(Vec::new(), Some(DEADLINE_MS))));
    assert_eq!(table[&b"\0\xff"[..]], (b"\xff\r\n".into(), None));
    for number in 1..=5000 {
        assert_eq!(
            table[format!("n{number}").as_bytes()].0,
            number.to_string().repeat(300).as_bytes()
        );
    }

    import(&server, &url, &[]).assert_fails(1, &["has 5002 records", "--force"]);
    let again = import(&server, &url, &["--force", "--json"]).json();
    assert_eq!((&again["records"], &again["skipped_by_reason"]["list"]), (&json!(5002), &json!(2)));
    assert!(
        again["skipped_keys"]
            .as_array()
            .unwrap()
            .contains(&json!({"key": "two", "reason": "list"}))
    );
    import(&server, &format!("{url}/3"), &["--table", "other"]).text();
    assert_eq!(server.run(&["scan", "other"]).text(), "third\t3\n");
    assert_has(import(&server, &format!("{url}/4"), &["--table", "none"]).text(), &["0 strings"]);

    // A limit that is not one key's own is no reason to skip it.
    let client = server.client();
    (0..).map(|table| client.order_table(&format!("t{table}"))).find(Result::is_err);
    import(&server, &format!("{url}/3"), &["--table", "further"]).assert_fails(1, &["1024 tables"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_that_tells_only_times_to_live_gives_deadlines_too() {
    let (redis, server) = (Redis::start(&["--rename-command", "PEXPIRETIME", ""]), Server::start());
    let mut source = Connection::open(&redis.address);
    source.ask(&["SET", "lasting", "1", "PXAT", &DEADLINE_MS.to_string()]);
    source.ask(&["SET", "plain", "2"]);
    import(&server, &format!("redis://{}", redis.address), &[]).text();
    let table = &Exported::from(&server, "default").tables["default"];
    assert!(table[&b"lasting"[..]].1.unwrap().abs_diff(DEADLINE_MS) < 1000);
    assert_eq!(table[&b"plain"[..]].1, None);
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_comes_from_the_url_or_a_variable_and_is_never_shown() {
    let (redis, server) = (Redis::start(&["--requirepass", "hunter/2"]), Server::start());
    let url = |login: &str| format!("redis://{login}{}", redis.address);
    for login in ["", ":hunter3@", "ada:hunter%2F2@"] {
        let refusal = import(&server, &url(login), &[]);
        refusal.assert_fails(1, &[&redis.address, "password"]);
        assert!(!refusal.stderr.contains("hunter"), "{}", refusal.stderr);
    }
    import(&server, &url(":hunter%2F2@"), &[]).text();
    let mut command = server.command(&["import", "--from-redis", &url("")]);
    Outcome::of(command.env("REDISCLI_AUTH", "hunter/2")).text();
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_behind_tls_is_read_only_if_its_certificate_is_trusted() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    let mut make = server.command(&["tls", "new", "--json", "--out"]);
    make.arg(folder.path().join("tls"));
    make.args((1..=20).flat_map(|host| ["--host".into(), format!("127.0.2.{host}")]));
    let made = Outcome::of(&mut make).json();
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| made[name].as_str().unwrap());
    let ports = ["--port", "0", "--tls-port", "PORT", "--tls-auth-clients", "no"];
    let redis =
        Redis::start(&[&ports[..], &["--tls-cert-file", cert, "--tls-key-file", key]].concat());
    let url = format!("rediss://{}", redis.address);
    import(&server, &url, &[]).assert_fails(3, &["certificate"]);
    Outcome::of(server.command(&["import", "--from-redis", &url]).env("SSL_CERT_FILE", ca)).text();
}

#[test]
#[ignore = "needs redis-server"]
fn one_server_of_a_redis_cluster_is_not_taken_for_the_whole() {
    // Its bus takes a second port.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let bus = taken.local_addr().unwrap().port().to_string();
    let redis = Redis::start(&["--cluster-enabled", "yes", "--cluster-port", &bus]);
    import(&Server::start(), &format!("redis://{}", redis.address), &[])
        .assert_fails(1, &["cluster"]);
}

#[test]
fn no_mistake_with_a_url_shows_its_password() {
    let server = Server::start();
    let closed = TcpListener::bind("127.0.3.1:0").unwrap().local_addr().unwrap();
    for (line, status) in [
        (format!("import --from-redis redis://:hunter2@{closed}"), 3),
        (format!("import --from-redis redis://:hunter2@{closed}/x"), 2),
        (format!("import --from-redis redis://{closed}#hunter2@{closed}"), 2),
        (format!("import --from-redis http://:hunter2@{closed}"), 2),
        (format!("import redis://:hunter2@{closed}"), 2),
        (format!("import --force=redis://:hunter2@{closed}"), 2),
    ] {
        let outcome = server.run(&Vec::from_iter(line.split(' ').chain(["--json"])));
        let shown = format!("{} {}", outcome.json_error(status), outcome.stderr);
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
