//! `tenant`, `config` and `stats`.

use crate::harness::{Outcome, Server, assert_has};

#[test]
fn a_tenant_has_its_own_data_and_keeps_it_unless_forced() {
    let server = Server::start();
    let added = server.run(&["tenant", "add", "acme"]);
    let [token] = added.text().split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("a token alone was expected: {added:?}");
    };
    server.run(&["tenant", "add", "acme"]).assert_fails(1, &["acme"]);

    Outcome::of(server.command(&["put", "t", "k", "v"]).env("SPLINTER_TOKEN", token)).text();
    assert_eq!(server.run(&["get", "t", "k", "--tenant", "acme"]).text(), "v");
    server.run(&["get", "t", "k"]).assert_fails(1, &["no key"]);
    assert_has(server.run(&["tenant", "list"]).text(), &["acme", "default"]);

    assert_eq!(
        server.run(&["tenant", "remove", "acme", "--json"]).json_error(1)["kind"],
        "needs_force"
    );
    server.run(&["tenant", "remove", "acme", "--force"]).text();
    let tenants = server.run(&["tenant", "list", "--json"]).json()["tenants"].clone();
    assert_eq!((tenants.as_array().unwrap().len(), &tenants[0]["name"]), (1, &"default".into()));
}

#[test]
fn a_setting_names_its_source_as_it_is_set_and_unset() {
    let server = Server::start();
    assert_has(server.run(&["config", "get"]).text(), &["overload-k", "max-value-bytes"]);
    assert_eq!(
        server.run(&["config", "set", "overload-k", "0.5"]).text(),
        "overload-k = 0.5 (config set)\n"
    );
    assert_eq!(server.run(&["stats", "--json"]).json()["server"]["overload_k"], 0.5);
    server.run(&["config", "set", "overload-k", "-1"]).assert_fails(2, &["overload-k"]);
    assert_eq!(server.run(&["config", "unset", "overload-k"]).text(), "overload-k = 2 (default)\n");
    server.run(&["config", "get", "colour"]).assert_fails(1, &["colour"]);
}

#[test]
fn the_batch_size_and_pushback_change_on_a_live_server() {
    let server = Server::start();
    assert_has(server.run(&["stats"]).text(), &["k = 2, batch size 32, pushback on"]);
    for (key, value, misfit) in [("batch-size", "8", "129"), ("pushback", "off", "maybe")] {
        assert_has(server.run(&["config", "set", key, value]).text(), &[value, "config set"]);
        server.run(&["config", "set", key, misfit]).assert_fails(2, &[key, misfit]);
    }
    assert_has(server.run(&["stats"]).text(), &["k = 2, batch size 8, pushback off"]);
}

#[test]
fn explain_says_where_a_call_ran_and_why_and_leaves_the_result_alone() {
    let server = Server::start();
    server.run(&["ext", "install", "chase"]).text();
    let run = |rounds, options: &[&str]| {
        server.run(&[&["invoke", "chase.run", "1", "0", rounds, "true"], options].concat())
    };
    let explains = |rounds, placement, words: &[&str]| {
        let explained = run(rounds, &["--explain", "--placement", placement]);
        assert_eq!(explained.text(), run(rounds, &[]).text());
        assert_has(&explained.stderr, words);
    };
    explains("1000000", "auto", &["on the server", "no other call", "c = ", "n = 0", "D = "]);
    explains("1000000", "asfp", &["on the server", "trigger did not fire"]);
    explains("0", "server", &["on the server", "the client asked for that"]);
    explains("0", "client", &["on the client", "its placement is `client`"]);
    server.run(&["config", "set", "pushback", "off"]).text();
    explains("1000000", "auto", &["on the server", "`pushback` is off"]);
    let steps = run("0", &["--explain", "--json"]).json()["explanation"].clone();
    assert_has(steps[0].as_str().unwrap(), &["`pushback` is off"]);
    assert!(run("0", &["--json"]).json().get("explanation").is_none());
}

#[test]
fn stats_count_records_and_calls_by_place() {
    let server = Server::start();
    server.run(&["ext", "install", "kv"]).text();
    for placement in ["server", "server", "client"] {
        server.run(&["invoke", "kv.increment", "hits", "k", "1", "--placement", placement]).text();
    }
    let stats = server.run(&["stats", "--json"]).json();
    assert_eq!(stats["tables"], serde_json::json!([{ "name": "hits", "records": 1 }]));
    let function = &stats["functions"][0];
    assert_eq!(function["function"], "kv.increment");
    assert_eq!((&function["on_server"], &function["on_client"]), (&2.into(), &1.into()));

    let stats = server.run(&["stats"]);
    assert_has(stats.text(), &["overloaded passes", " D ", " I\n", " c ", " n ", "hits"]);
    assert_has(stats.text(), &["escalated", "slow lane", "with no quota"]);
    let row = stats.text().lines().find(|line| line.starts_with("kv.increment")).unwrap();
    assert_eq!(
        row.split_whitespace().skip(3).collect::<Vec<_>>(),
        ["2", "1", "0", "0", "0", "0", "0"]
    );
}

#[test]
fn a_quota_is_shown_enforced_and_returned_to_the_default() {
    let server = Server::start();
    server.run(&["tenant", "add", "acme"]).text();
    let set = server.run(&["tenant", "quota", "acme", "64KiB", "--json"]).json();
    assert_eq!(set["tenant"]["quota_bytes"], 65_536);
    let list = server.run(&["tenant", "list"]);
    let row = |name| list.text().lines().find(|line| line.starts_with(name)).unwrap();
    assert!(row("acme").ends_with("64.00 KiB") && row("default").ends_with("none"), "{list:?}");
    assert_has(server.run(&["stats", "--tenant", "acme"]).text(), &["a quota of 64.00 KiB"]);

    let put = || server.run_with_input(&["put", "t", "k", "-", "--tenant", "acme"], &[7; 100_000]);
    put().assert_fails(1, &["quota"]);
    assert_has(server.run(&["tenant", "quota", "acme", "default"]).text(), &["no quota"]);
    put().text();
    let lowered = server.run(&["tenant", "quota", "acme", "1KiB"]);
    assert_has(lowered.text(), &["a quota of 1.00 KiB"]);
    assert_has(&lowered.stderr, &["over its quota"]);

    server.run(&["tenant", "quota", "acme", "1.5GB"]).assert_fails(2, &["1.5GB", "GiB"]);
    server.run(&["tenant", "quota", "nobody", "1MiB"]).assert_fails(1, &["nobody"]);
}
