//! Joining a cluster, and living with an etcd that is down, compacted or new.

use std::collections::BTreeSet;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use splinter_log::{Directory, Entry};

use super::switchboard::Party;
use super::{Cluster, Etcd, assert_filled, fill};
use crate::harness::{Outcome, Server, assert_has, serve, splinter, wait_until};
use crate::site::Site;

#[test]
fn options_that_cannot_make_a_member_are_refused() {
    for (options, parts) in [
        ("--etcd http://127.0.0.1:1", &["--etcd and --node"][..]),
        ("--advertise a:1", &["--etcd and --node"]),
        ("--etcd 127.0.0.1:1 --node a", &["no URL", "http://"]),
        ("--etcd http://ada:secret@127.0.0.1:1 --node a", &["no user or password"]),
        ("--etcd http://127.0.0.1:1 --node a/b", &["node", "letters"]),
        ("--etcd http://127.0.0.1:1 --node a --advertise 0.0.0.0:1", &["advertise"]),
        ("--etcd http://127.0.0.1:1 --node a --etcd-user ada", &["--etcd-password-file"]),
    ] {
        let outcome = Outcome::of(
            splinter().args(["serve", "--in-memory", "--check"]).args(options.split(' ')),
        );
        outcome.assert_fails(2, parts);
        assert!(!outcome.stderr.contains("secret"));
    }
    let alone = Server::start();
    alone.run(&["cluster", "status"]).assert_fails(1, &["in no cluster"]);
    alone.run(&["tenant", "move", "default", "a"]).assert_fails(1, &["in no cluster"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_server_brings_its_tenants_and_is_then_that_server_alone() {
    let mut cluster = Cluster::new(&[]);
    cluster.start_server(0);
    cluster.run(0, "tenant add taken").text();
    let alone = cluster.sites[1].start(&[]);
    let token = alone.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    alone.run(&["tenant", "add", "taken"]).text();
    fill(&alone.connect("acme"));
    drop(alone);
    let refusal = |command: &mut std::process::Command| {
        Outcome::of(command).json_error(1)["message"].to_string()
    };
    assert_has(&refusal(&mut cluster.serve(1)), &["both have a tenant", "taken"]);

    cluster.sites[1].start(&[]).run(&["tenant", "remove", "taken"]).text();
    cluster.start_server(1);
    cluster.await_rest(0, "acme", 1);
    cluster.run(0, &format!("put t k v --token {token}")).text();
    let backup = cluster.sites[1].path("backup");
    cluster.run(1, &format!("backup {}", backup.display())).text();
    cluster.run(0, "tenant move acme a").text();
    assert_filled(&cluster.client(1, "acme"));

    cluster.servers[1] = None;
    let url = format!("http://{}", cluster.etcd.site.address);
    assert_has(&refusal(&mut cluster.sites[1].serve(&[])), &["--node b"]);
    assert_has(
        &refusal(cluster.sites[1].serve(&[]).args(["--etcd", &url, "--node", "z"])),
        &["--node b"],
    );
    assert_has(
        &refusal(Site::new().serve(&[]).args(["--etcd", &url, "--node", "b"])),
        &["other data"],
    );
    assert_has(&refusal(serve().args(["--etcd", &url, "--node", "m"])), &["have a data directory"]);
    let stranger = Server::start_with(serve().args([
        "--etcd",
        &url,
        "--node",
        "a",
        "--etcd-prefix",
        "/other",
    ]));
    assert_has(&refusal(cluster.serve(1).args(["--etcd-prefix", "/other"])), &["another cluster"]);
    drop(stranger);

    let restored = Site::new();
    restored.restore(&backup).text();
    assert_filled(&restored.start(&[]).connect("acme"));
}

#[test]
#[ignore = "needs etcd"]
fn tenants_are_served_while_etcd_is_down_and_fill_a_new_one() {
    let mut cluster = Cluster::start(&[]);
    let token = cluster.run(0, "tenant add acme").text().trim().to_owned();
    let (owner, get) = (cluster.owner_of("acme"), format!("get t k --token {token}"));
    cluster.etcd.kill();
    let other = (owner + 1) % 3;
    cluster.run(other, &format!("put t k v --token {token}")).text();
    wait_until("the loss is noticed", || {
        cluster.run(other, "cluster status").stderr.contains("out of date")
    });
    cluster.run(other, "tenant add late").assert_fails(3, &["etcd"]);
    cluster.start_server(owner);
    assert_eq!(
        [owner, other].map(|server| cluster.run(server, &get).text().to_owned()),
        ["v", "v"]
    );

    std::fs::remove_dir_all(cluster.etcd.site.data()).unwrap();
    cluster.etcd.restart();
    cluster.start_server(other);
    cluster.await_rest(other, "acme", owner);
    cluster.run(other, &format!("tenant move acme {}", super::NAMES[other])).text();
    assert_eq!(cluster.run(owner, &get).text(), "v");
}

#[test]
#[ignore = "needs etcd"]
fn a_server_catches_up_after_a_cut_and_a_compaction() {
    let cluster = Cluster::start(&[]);
    let compact = || {
        let put = || {
            cluster.etcd.post("kv/put", &json!({"key": BASE64_STANDARD.encode("other")})).unwrap()
        };
        let revision = [put(), put()][1]["header"]["revision"].clone();
        cluster
            .etcd
            .post("kv/compaction", &json!({"revision": revision, "physical": true}))
            .unwrap();
    };
    // Past the revision from which each server renews its watch.
    compact();
    cluster.switchboard.set_cut(Some(Party::Server(2)));
    cluster.run(0, "tenant add acme").text();
    compact();
    cluster.switchboard.set_cut(None);
    cluster.await_rest(2, "acme", 0);
    cluster.run(1, "tenant add late").text();
    cluster.await_rest(2, "late", cluster.owner_of("late"));

    let key = BASE64_STANDARD.encode("/splinter/tenants/acme");
    cluster
        .etcd
        .post("kv/put", &json!({"key": key, "value": BASE64_STANDARD.encode(r#"{"format":2}"#)}))
        .unwrap();
    wait_until("it is noticed", || {
        cluster.run(0, "cluster status").stderr.contains("later release")
    });
    cluster.run(0, "put t k v --tenant acme").text();
}

#[test]
#[ignore = "needs etcd"]
fn a_server_in_memory_comes_back_with_its_tenants_empty() {
    let (etcd, sites) = (Etcd::start(), [Site::new(), Site::new()]);
    // The first member is one that never answers.
    let urls = format!("http://{},http://{}", Site::new().address, etcd.site.address);
    let start = |number: usize| {
        let mut command = splinter();
        command.args([
            "serve",
            "--json",
            "--in-memory",
            "--etcd",
            &urls,
            "--node",
            super::NAMES[number],
        ]);
        Server::start_with(command.args(["--listen", &sites[number].address]).stderr(Stdio::null()))
    };
    let (first, second) = (start(0), start(1));
    let token = first.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    fill(&first.connect("acme"));
    first.run(&["tenant", "move", "acme", "b"]).text();
    assert_filled(&first.connect("acme"));
    drop(second);
    let _second = start(1);
    assert_eq!(first.run(&["scan", "ballast", "--token", &token]).text(), "");
}

#[test]
#[ignore = "needs etcd"]
fn a_server_stops_serving_when_it_hears_that_it_was_removed_or_copied() {
    let mut cluster = Cluster::start(&[]);
    ["one", "two"]
        .into_iter()
        .for_each(|tenant| _ = cluster.run(2, &format!("tenant add {tenant}")).text());
    let logs = cluster.sites.each_ref().map(|site| site.path("log"));
    let is_retired =
        |server: usize, why: &str| std::fs::read_to_string(&logs[server]).unwrap().contains(why);

    let (copy, url) =
        (Site::copy_of(&cluster.sites[0].data()), format!("http://{}", cluster.etcd.site.address));
    let twin = Server::start_with(copy.serve(&[]).args(["--etcd", &url, "--node", "a"]));
    wait_until("the original hears", || is_retired(0, "a copy of this server"));

    cluster.switchboard.set_cut(Some(Party::Server(1)));
    cluster.run(2, "cluster remove b --force").text();
    cluster.switchboard.set_cut(None);
    wait_until("the removed one hears", || is_retired(1, "was removed"));
    assert!(cluster.status_of(2, "two").is_null());
    assert_turns_away(cluster.server(0), "one");
    assert_turns_away(cluster.server(1), "two");

    // Neither forgets that in a restart while etcd is down.
    cluster.etcd.kill();
    cluster.servers[1] = None;
    let refusal = Outcome::of(&mut cluster.serve(1)).json_error(1);
    assert_has(refusal["message"].as_str().unwrap(), &["was removed"]);
    cluster.start_server(0);
    assert_turns_away(cluster.server(0), "one");

    drop(twin);
    cluster.etcd.restart();
    cluster.client(0, "one").put("t", "k", "v").unwrap();
}

fn assert_turns_away(server: &Server, tenant: &str) {
    let link = std::net::TcpStream::connect(&server.address).unwrap();
    let link = Box::new(splinter_net::tcp::TcpLink::new(link).unwrap());
    let carrier = Box::new(splinter_net::tcp::SocketCarrier::new().unwrap());
    let mut client =
        super::builder(tenant).polled_over(link, carrier, splinter_txn::Clock::real(), 1).unwrap();
    while client.is_open() == Ok(false) {
        client.poll(None);
    }
    assert_eq!(client.is_open().unwrap_err().kind(), splinter_client::ErrorKind::Moved);
}

#[test]
#[ignore = "needs etcd"]
fn an_etcd_that_has_gone_back_brings_no_revoked_token_back() {
    let mut cluster = Cluster::start(&["--set", "snapshot-log-bytes=4096"]);
    let [revoked, kept] = ["tenant add acme", "token add --tenant acme"]
        .map(|line| cluster.run(0, line).text().trim().to_owned());
    let key = json!({ "key": BASE64_STANDARD.encode("/splinter/tenants/acme") });
    let assignment = |etcd: &Etcd| etcd.post("kv/range", &key).unwrap()["kvs"][0]["value"].clone();
    let (old, id) = (assignment(&cluster.etcd), revoked.split('_').nth(1).unwrap());
    cluster.run(0, &format!("token revoke {id}")).text();
    // What is known of it lasts through a move, a snapshot and a restart.
    let target = (cluster.owner_of("acme") + 1) % 3;
    cluster.run(0, &format!("tenant move acme {}", super::NAMES[target])).text();
    let client = cluster.client(target, "acme");
    wait_until("the first log is gone", || {
        fill(&client);
        cluster.sites[target].files()[0] != "log-0000000001"
    });
    cluster.start_server(target);

    cluster.etcd.post("kv/put", &json!({ "key": key["key"], "value": old })).unwrap();
    wait_until("the owner has put etcd right", || {
        let bytes = BASE64_STANDARD.decode(assignment(&cluster.etcd).as_str().unwrap()).unwrap();
        !String::from_utf8(bytes).unwrap().contains(id)
    });
    cluster.run(target, &format!("put t k v --token {revoked}")).assert_fails(1, &["revoked"]);
    cluster.run(target, &format!("put t k v --token {kept}")).text();
}

#[test]
#[ignore = "needs etcd"]
fn a_repair_keeps_a_tenant_whose_move_had_ended_in_what_is_lost() {
    let mut cluster = Cluster::start(&[]);
    cluster.run(0, "tenant add acme").text();
    fill(&cluster.client(0, "acme"));
    let target = (cluster.owner_of("acme") + 1) % 3;
    cluster.run(0, &format!("tenant move acme {}", super::NAMES[target])).text();
    cluster.servers[target].take().unwrap().stop(libc::SIGTERM);
    let site = &cluster.sites[target];
    crate::site::edit(&site.data().join("log-0000000001"), |bytes| {
        bytes.truncate(bytes.windows(6).rposition(|it| it == b"\"held\"").unwrap());
    });
    site.repair(&[]).assert_fails(1, &["acme was still arriving", "leaves its cluster"]);
    site.repair(&["--force"]).text();
    // The last pages may have shared a block with the end of the move, and are then lost with it.
    let mut pulled = BTreeSet::new();
    splinter_log::replay(&Directory::lock(&site.data()).unwrap(), |_, entry| {
        if let Entry::Pulled(page) = entry {
            pulled.extend(page.records.map(|record| record.unwrap().row.key.to_vec()));
        }
        Ok(())
    })
    .unwrap();
    let server = site.start(&[]);
    let kept = BTreeSet::from_iter(server.connect("acme").scan("ballast").map(|it| it.unwrap().0));
    assert!(kept == pulled, "{} of {} records", kept.len(), pulled.len());
}
