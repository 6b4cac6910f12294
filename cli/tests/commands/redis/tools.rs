//! Real Redis clients, as they come.

use std::process::Command;

use super::{ADMIN, server};
use crate::harness::{Outcome, Server, assert_has, isolated, serve};
use crate::tls::Identity;

fn port(server: &Server) -> &str {
    server.address_of("resp").rsplit_once(':').unwrap().1
}

fn tool(name: &str, server: &Server) -> Command {
    let mut command = isolated(name);
    command.args(["-h", "127.0.0.1", "-p", port(server)]);
    command
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_works_with_a_token_and_tls() {
    let (identity, mut command) = (Identity::new("127.0.0.1"), serve());
    command.args(["--resp", "127.0.0.1:0", "--tls-cert", &identity.certificate]);
    command.args(["--tls-key", &identity.key]).env("SPLINTER_ADMIN_TOKEN", ADMIN);
    let server = Server::start_with(&mut command);
    server
        .run(&["ext", "install", "kv", "--token", ADMIN, "--tls-ca", &identity.certificate])
        .text();
    let cli = |words: &[&str]| {
        let mut cli = tool("redis-cli", &server);
        cli.args(["--tls", "--cacert", &identity.certificate]).env("REDISCLI_AUTH", ADMIN);
        let outcome = Outcome::of(cli.args(words));
        assert_eq!(outcome.stderr, "");
        outcome.text().to_owned()
    };
    let value = "v".repeat(100_000);
    assert_eq!(cli(&["SET", "k", &value]), "OK\n");
    assert!(cli(&["-3", "GET", "k"]) == value + "\n");
    assert_eq!(cli(&["FCALL", "kv.increment", "2", "default", "n", "5"]), "5\n");
    assert_eq!(cli(&["--scan", "--pattern", "n*"]), "n\n");
    assert_has(&cli(&["INFO", "keyspace"]), &["db0:keys=2"]);
    assert_ne!(Outcome::of(tool("redis-cli", &server).arg("PING")).status, Some(0));
}

#[test]
#[ignore = "needs redis-benchmark"]
fn redis_benchmark_runs_with_no_complaint_and_all_its_increments_count() {
    let server = server();
    server.run(&["ext", "install", "kv"]).text();
    let run = |words: &[&str]| {
        let outcome =
            Outcome::of(tool("redis-benchmark", &server).args(["-q", "-n", "2000"]).args(words));
        assert_eq!(outcome.stderr, "");
        outcome.text().matches("requests per second").count()
    };
    assert_eq!(run(&["-t", "get,set,incr,mset"]), 4);
    assert_eq!(run(&["-t", "ping_inline,get", "-P", "16"]), 2);
    assert_eq!(run(&["FCALL", "kv.increment", "2", "default", "counter:__rand_int__", "1"]), 1);
    assert_eq!(server.run(&["get", "default", "counter:__rand_int__"]).text(), "4000");
}

#[test]
#[ignore = "needs python3 with redis-py"]
fn redis_py_works_with_its_defaults() {
    let server = server();
    server.run(&["ext", "install", "kv"]).text();
    expect_ok(isolated("python3").arg("client.py"), &server);
}

/// Runs a program of this folder against a server, whose port is its last argument.
fn expect_ok(command: &mut Command, server: &Server) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/commands/redis");
    assert_eq!(Outcome::of(command.current_dir(folder).arg(port(server))).text(), "ok\n");
}

#[test]
#[ignore = "needs python3 with Django and Flask-Caching"]
fn the_caches_of_django_and_flask_work_unchanged() {
    expect_ok(isolated("python3").arg("caches.py"), &server());
}

#[test]
#[ignore = "needs node, with ioredis on NODE_PATH"]
fn ioredis_runs_transactions() {
    expect_ok(isolated("node").arg("client.cjs"), &server());
}

#[test]
#[ignore = "needs go-redis-client, which is built from the folder go"]
fn go_redis_watches_keys() {
    expect_ok(&mut isolated("go-redis-client"), &server());
}
