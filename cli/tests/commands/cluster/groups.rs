//! Three servers in one group: joining, failing over, and what each fault leaves.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use splinter_client::blocking::Client;
use splinter_client::{ErrorKind, Replace};

use super::switchboard::Party;
use super::{Cluster, NAMES, assert_filled, builder, fill, number_of};
use crate::harness::{Outcome, Server, assert_has, wait_until};
use crate::metrics::fetch;
use crate::redis::connection::Connection;
use crate::site::{Site, contents, edit};

const PORTS: [&str; 4] = ["--resp", "127.0.0.1:0", "--metrics", "127.0.0.1:0"];

impl Cluster {
    /// The group `g`, whose primary is `a`, with `kv` and some records.
    pub(super) fn group(options: &[&str]) -> (Self, Client) {
        let cluster = Self::start(&[&["--group", "g"], options].concat());
        cluster.await_roles(["primary", "standby", "standby"]);
        let client = cluster.client(2, "default");
        client.install(splinter_ext::KV, Replace::Never).unwrap();
        fill(&client);
        (cluster, client)
    }

    /// Its own view, which needs no other server to answer.
    fn own_role(&self, server: usize) -> Value {
        self.run(server, "stats --json").json()["server"]["group"]["role"].clone()
    }

    /// Waits until the servers that run have these roles. An empty one is for any other.
    pub(super) fn await_roles(&self, roles: [&str; 3]) {
        let has_role =
            |(server, role): (usize, &&str)| role.is_empty() || self.own_role(server) == *role;
        wait_until("the servers have their roles", || roles.iter().enumerate().all(has_role));
    }

    fn await_primary_among(&self, servers: &[usize]) -> usize {
        let mut found = None;
        wait_until("there is a primary", || {
            found = servers.iter().copied().find(|&server| self.own_role(server) == "primary");
            found.is_some()
        });
        found.unwrap()
    }

    fn wipe(&mut self, server: usize) {
        self.servers[server] = None;
        fs::remove_dir_all(self.sites[server].data()).unwrap();
    }
}

#[derive(serde::Deserialize)]
struct Job {
    payload: Vec<u8>,
}

fn refusal(mut serve: std::process::Command, status: i32) -> String {
    Outcome::of(&mut serve).json_error(status)["message"].to_string()
}

fn count(client: &Client) -> i64 {
    client.invoke("kv.increment", ("t", b"n", 1)).unwrap()
}

#[test]
#[ignore = "needs etcd"]
fn a_failover_keeps_everything_and_clients_carry_on() {
    let (mut cluster, client) = Cluster::group(&PORTS);
    let token = cluster.run(1, "token add").text().trim().to_owned();
    cluster.run(0, "config set slow-call-ms 77").text();
    client.order_table("sorted").unwrap();
    client.multiput("sorted", &[((2,), "b"), ((1,), "a")]).unwrap();
    client.put_for("t", "lasting", "x", Duration::from_secs(3600)).unwrap();
    client.install(splinter_ext::QUEUE, Replace::Never).unwrap();
    let mut values = client.subscribe::<Option<Vec<u8>>>("kv.get", ("t", b"n"));
    assert_eq!((values.next(), count(&client)), (Some(Ok(None)), 1));
    assert_eq!(values.next(), Some(Ok(Some(b"1".into()))));

    let redis = |server: &Server| {
        Connection::open(server.address_of("resp")).ask(&["SET", "k", "v"]).to_string()
    };
    assert_has(&redis(cluster.server(1)), &["READONLY", "whose primary is \"a\""]);
    let readiness = |server| fetch(cluster.server(server), "/readyz").0;
    assert_eq!([0, 1, 2].map(readiness), [200, 503, 503]);
    cluster.run(1, "config set slow-call-ms 5").assert_fails(1, &["standby"]);

    std::thread::scope(|scope| {
        let worker = scope.spawn(|| client.invoke::<Option<Job>>("queue.take", ("q", 100_000)));
        wait_until("the worker waits", || {
            cluster.run(0, "stats --tenant default --json").json()["waiting"]["calls"] == 1
        });
        cluster.servers[0] = None;
        assert_eq!(count(&client), 2);
        client.invoke::<u64>("queue.push", ("q", "job")).unwrap();
        assert_eq!(worker.join().unwrap().unwrap().unwrap().payload, b"job");
    });
    assert_eq!(values.next(), Some(Ok(Some(b"2".into()))));
    assert_filled(&client);
    let rows = client.range("sorted").rows().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.value())), [b"a", b"b"]);

    let primary = cluster.await_primary_among(&[1, 2]);
    let (server, standby) = (cluster.server(primary), cluster.server(3 - primary));
    assert_eq!(
        Outcome::of(standby.command(&["get", "t", "lasting"]).env("SPLINTER_TOKEN", token)).text(),
        "x"
    );
    assert_has(server.run(&["config", "get", "slow-call-ms"]).text(), &["77"]);
    assert_has(&redis(server), &["OK"]);
    let metrics = fetch(server, "/metrics").1;
    assert_has(
        &metrics,
        &["role=\"primary\"} 1", "splinter_failovers_total 1", "splinter_copies 2"],
    );
    let status = standby.run(&["cluster", "status", "--json"]).json();
    let row = |server: usize| {
        ["group", "role", "lag_bytes"].map(|it| status["servers"][server][it].clone())
    };
    assert_eq!(row(0), ["g".into(), "learner".into(), Value::Null]);
    assert_eq!(row(primary), [Value::from("g"), "primary".into(), 0.into()]);
}

#[test]
#[ignore = "needs etcd"]
fn a_group_is_restarted_one_server_at_a_time_with_or_without_a_disk() {
    for is_in_memory in [false, true] {
        let mut cluster = Cluster::new(&["--group", "g"]);
        cluster.is_in_memory = is_in_memory;
        (0..3).for_each(|server| cluster.start_server(server));
        let client = cluster.client(0, "default");
        client.install(splinter_ext::KV, Replace::Never).unwrap();
        fill(&client);
        cluster.await_roles(["primary", "standby", "standby"]);
        cluster.run(0, "config set slow-call-ms 77").text();
        for (server, next) in [(0, "b"), (1, "c"), (2, "a")] {
            cluster.run(server, &format!("cluster promote {next}")).text();
            assert_eq!(cluster.own_role(number_of(next)), "primary");
            cluster.start_server(server);
            assert_eq!(count(&client), server as i64 + 1);
            let mut roles = ["standby"; 3];
            roles[number_of(next)] = "primary";
            cluster.await_roles(roles);
        }
        assert_filled(&client);
        assert_has(cluster.run(0, "config get slow-call-ms").text(), &["77"]);
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_primary_that_is_stopped_hands_over_and_its_clients_know_of_later_standbys() {
    let mut cluster = Cluster::new(&["--group", "g"]);
    cluster.start_server(0);
    let client = cluster.client(0, "default");
    fill(&client);
    (1..3).for_each(|server| cluster.start_server(server));
    cluster.await_roles(["primary", "standby", "standby"]);
    assert_filled(&client);
    cluster.signal(Party::Server(0), libc::SIGTERM);
    let primary = cluster.await_primary_among(&[1, 2]);
    assert_eq!(cluster.run(primary, "stats --json").json()["server"]["group"]["failovers"], 0);
    cluster.servers[0] = None;
    assert_filled(&client);
}

#[test]
#[ignore = "needs etcd"]
fn a_primary_that_wakes_after_a_failover_never_gives_the_old_value() {
    let (cluster, client) = Cluster::group(&PORTS);
    let mut stale = Connection::open(cluster.server(0).address_of("resp"));
    assert_has(&stale.ask(&["SET", "k", "old"]).to_string(), &["OK"]);
    cluster.signal(Party::Server(0), libc::SIGSTOP);
    cluster.await_primary_among(&[1, 2]);
    assert_eq!(client.get("default", "k"), Ok(Some(b"old".into())));
    client.put("default", "k", "new").unwrap();
    // It must not depend on hearing from etcd first.
    cluster.signal(Party::Etcd, libc::SIGSTOP);
    stale.send(&["GET", "k"]);
    cluster.signal(Party::Server(0), libc::SIGCONT);
    let mut said = String::new();
    drop(std::io::Read::read_to_string(&mut stale.socket(), &mut said));
    assert!(!said.contains("old"), "{said}");
    cluster.signal(Party::Etcd, libc::SIGCONT);
    cluster.await_roles(["standby", "", ""]);
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_takes_over_from_a_primary_whose_disk_hangs() {
    let (cluster, client) = Cluster::group(&[]);
    let threads = fs::read_dir(format!("/proc/{}/task", cluster.server(0).process.id())).unwrap();
    let is_writer =
        |it: &PathBuf| fs::read(it.join("comm")).is_ok_and(|it| it == b"splinter-log\n");
    let writer = threads.map(|it| it.unwrap().path()).find(is_writer).unwrap();
    let writer: i32 = writer.file_name().unwrap().to_str().unwrap().parse().unwrap();
    wait_until("the log's thread sleeps, and so holds no lock", || {
        fs::read_to_string(format!("/proc/{writer}/stat")).unwrap().contains(") S ")
    });
    // SAFETY: these requests take no pointers.
    let trace = |request| assert_eq!(unsafe { libc::ptrace(request, writer, 0, 0) }, 0);
    [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT].into_iter().for_each(trace);
    // SAFETY: it is given no place to write to.
    assert_eq!(unsafe { libc::waitpid(writer, std::ptr::null_mut(), libc::__WALL) }, writer);
    let counted = client.invoke::<i64>("kv.increment", ("t", b"n", 1));
    trace(libc::PTRACE_DETACH);
    assert_eq!(counted, Ok(1));
    cluster.await_primary_among(&[1, 2]);
    cluster.await_roles(["standby", "", ""]);
    assert_eq!(count(&client), 2);
}

#[test]
#[ignore = "needs etcd"]
fn a_damaged_server_is_advised_to_copy_its_group_and_then_has_all() {
    let (mut cluster, client) = Cluster::group(&[]);
    assert_eq!(count(&client), 1);
    cluster.servers[2].take().unwrap().stop(libc::SIGTERM);
    let site = &cluster.sites[2];
    edit(&site.data().join("log-0000000001"), |bytes| bytes.truncate(bytes.len() / 2));
    site.repair(&[]).assert_fails(1, &["leaves its group g", "empty this directory"]);
    cluster.wipe(2);
    cluster.start_server(2);
    cluster.await_roles(["primary", "standby", "standby"]);
    cluster.run(0, "cluster promote c").text();
    assert_filled(&client);
    assert_eq!(count(&client), 2);
}

#[test]
#[ignore = "needs etcd"]
fn a_server_that_is_put_back_to_when_it_was_alone_copies_its_standbys() {
    let mut cluster = Cluster::new(&["--group", "g"]);
    cluster.start_server(0);
    let client = cluster.client(0, "default");
    client.put("t", "k", "old").unwrap();
    cluster.signal(Party::Server(0), libc::SIGSTOP);
    let image = contents(&cluster.sites[0].data());
    cluster.signal(Party::Server(0), libc::SIGCONT);
    (1..3).for_each(|server| cluster.start_server(server));
    cluster.await_roles(["primary", "standby", "standby"]);
    client.put("t", "k", "new").unwrap();
    cluster.servers = Default::default();
    let data = cluster.sites[0].data();
    image.into_iter().for_each(|(name, bytes)| fs::write(data.join(name), bytes).unwrap());
    (0..3).for_each(|server| cluster.start_server(server));
    cluster.await_primary_among(&[1, 2]);
    assert_eq!(client.get("t", "k"), Ok(Some(b"new".into())));
    cluster.await_roles(["standby", "", ""]);
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_takes_over_as_soon_as_it_is_listed_as_in_sync() {
    let mut cluster = Cluster::new(&["--group", "g"]);
    cluster.start_server(0);
    let client = cluster.client(0, "default");
    fill(&client);
    cluster.start_server(1);
    wait_until("it is listed", || {
        fs::read_to_string(cluster.sites[0].path("log")).unwrap().contains("in sync: a, b")
    });
    cluster.servers[0] = None;
    assert_filled(&cluster.client(1, "default"));
}

#[test]
#[ignore = "needs etcd"]
fn a_client_that_another_group_sends_to_a_paused_primary_finds_its_successor() {
    let mut cluster = Cluster::new(&["--group", "g"]);
    cluster.start_server(0);
    cluster.client(0, "default").put("t", "k", "v").unwrap();
    cluster.start_server(1);
    cluster.options.clear();
    cluster.start_server(2);
    cluster.await_roles(["primary", "standby", "primary"]);
    cluster.signal(Party::Server(0), libc::SIGSTOP);
    assert_eq!(cluster.run(2, "get t k").text(), "v");
}

#[test]
#[cfg(feature = "wasm")]
#[ignore = "needs etcd and the target"]
fn a_module_runs_on_after_a_failover_and_a_move() {
    let mut cluster = Cluster::new(&["--group", "g"]);
    cluster.start_server(0);
    let client = cluster.client(0, "default");
    cluster.start_server(1);
    cluster.options.clear();
    cluster.start_server(2);
    cluster.await_roles(["primary", "standby", "primary"]);
    cluster.run(0, "ext install kv --wasm").text();
    assert_eq!(count(&client), 1);
    cluster.servers[0] = None;
    assert_eq!(count(&client), 2);
    cluster.run(1, "tenant move default c").text();
    assert_eq!(count(&client), 3);
    assert_has(cluster.run(2, "ext list").text(), &["[wasm]"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_primary_that_comes_back_empty_copies_its_standbys() {
    let (mut cluster, client) = Cluster::group(&[]);
    cluster.wipe(0);
    cluster.start_server(0);
    assert_filled(&client);
    cluster.await_roles(["standby", "", ""]);
    cluster.run(0, "cluster promote a").text();
    assert_filled(&client);
    assert_eq!(count(&client), 1);
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_that_was_dropped_is_promoted_only_by_force_and_then_serves_what_it_has() {
    let (mut cluster, client) = Cluster::group(&[]);
    assert_eq!(count(&client), 1);
    cluster.servers[2] = None;
    assert_eq!(count(&client), 2);
    (cluster.servers[0], cluster.servers[1]) = (None, None);
    cluster.start_server(2);
    let error = client.with_timeout(Duration::from_secs(3)).get("t", "n").unwrap_err();
    assert_eq!((error.kind(), cluster.own_role(2)), (ErrorKind::Unreachable, "learner".into()));
    let backup = format!("backup {}", cluster.sites[2].path("backup").display());
    cluster.run(2, &backup).assert_fails(1, &["not in sync"]);
    cluster.run(2, "cluster remove g --force").assert_fails(1, &["promote c --force"]);
    cluster.run(2, "cluster promote c").assert_fails(1, &["not in sync", "--force"]);
    cluster.run(2, "cluster promote c --force").text();
    assert_eq!(cluster.client(2, "default").get("t", "n"), Ok(Some(b"1".into())));
    cluster.start_server(0);
    cluster.await_roles(["standby", "", "primary"]);
    cluster.run(0, "cluster promote a").text();
    assert_eq!(cluster.client(0, "default").get("t", "n"), Ok(Some(b"1".into())));
}

#[test]
#[ignore = "needs etcd"]
fn the_last_copy_acknowledges_nothing_until_another_is_back_or_the_rest_are_removed() {
    let (mut cluster, client) = Cluster::group(&[]);
    let hasty = client.with_timeout(Duration::from_secs(2));
    (cluster.servers[1], cluster.servers[2]) = (None, None);
    assert!(hasty.put("t", "k", "v").is_err());
    let status = cluster.run(0, "cluster status --json").json();
    assert_has(&status["servers"][0]["hindrance"].to_string(), &["out of touch"]);
    cluster.start_server(1);
    assert_eq!(count(&client), 1);
    cluster.run(0, "cluster remove b").assert_fails(1, &["running"]);
    cluster.servers[1] = None;
    ["b", "c"].iter().for_each(|name| _ = cluster.run(0, &format!("cluster remove {name}")).text());
    assert_eq!(count(&client), 2);
    // It is a group of one again, which starts without etcd.
    wait_until("it has logged that", || {
        fs::read_to_string(cluster.sites[0].path("log")).unwrap().contains("on its own")
    });
    assert_eq!(count(&client), 3);
    cluster.etcd.kill();
    cluster.start_server(0);
    assert_eq!(count(&client), 4);
}

#[test]
#[ignore = "needs etcd"]
fn a_group_serves_without_etcd_and_fills_a_new_one() {
    let (mut cluster, client) = Cluster::group(&[]);
    cluster.etcd.kill();
    let began = std::time::Instant::now();
    wait_until("two leases have passed", || count(&client) > 0 && began.elapsed().as_secs() >= 2);
    cluster.run(0, "cluster promote b").assert_fails(3, &["etcd"]);
    fs::remove_dir_all(cluster.etcd.site.data()).unwrap();
    cluster.etcd.restart();
    wait_until("the group is listed again", || {
        cluster.run(1, "cluster promote b").status == Some(0)
    });
    assert_filled(&client);
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_is_backed_up_and_the_backup_is_a_server_of_its_own() {
    let (cluster, client) = Cluster::group(&[]);
    let (site, total) = (Site::new(), count(&client));
    let file = site.path("backup");
    let backup = || cluster.server(1).run(&["backup", file.to_str().unwrap()]);
    wait_until("its primary has told it that it is in sync", || backup().status == Some(0));
    site.restore(&file).text();
    let server = site.start(&[]);
    assert_filled(&server.client());
    assert_eq!(count(&server.client()), total + 1);
}

#[test]
#[ignore = "needs etcd"]
fn a_server_that_has_been_alone_gains_a_standby_and_its_tenants_move_on() {
    let mut cluster = Cluster::new(&[]);
    cluster.start_server(0);
    let client = cluster.client(0, "default");
    fill(&client);
    cluster.start_server(2);
    cluster.options = ["--group", "a"].map(String::from).into();
    cluster.start_server(1);
    cluster.await_roles(["primary", "standby", "primary"]);
    cluster.run(0, "cluster promote b").text();
    cluster.run(0, "tenant move default c").text();
    cluster.run(2, "tenant move default b").assert_fails(1, &["server of \"a\""]);
    cluster.run(2, "cluster drain b").assert_fails(1, &["server of \"a\""]);
    cluster.run(2, "cluster drain c").text();
    cluster.servers[1] = None;
    assert_filled(&builder("default").connect_blocking(&cluster.addresses[2][0]).unwrap());
}

#[test]
#[ignore = "needs etcd"]
fn a_directory_is_never_given_up_for_a_group_or_taken_for_another_server() {
    let mut cluster = Cluster::new(&["--group", "g"]);
    cluster.start_server(0);
    cluster.sites[1].start(&[]).client().put("t", "k", "mine").unwrap();
    assert_has(&refusal(cluster.serve(1), 1), &["other data", "empty data directory"]);
    assert_eq!(cluster.sites[1].start(&[]).client().get("t", "k"), Ok(Some(b"mine".into())));
    cluster.servers[0] = None;
    let told = format!("--node {} --group g", NAMES[0]);
    assert_has(&refusal(cluster.sites[0].serve(&[]), 1), &[&told]);
    cluster.options.clear();
    assert_has(&refusal(cluster.serve(0), 1), &[&told]);
    assert_has(&refusal(cluster.sites[2].serve(&["min-copies=2"]), 2), &["needs a group"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_lone_server_that_was_removed_during_a_pause_acknowledges_nothing() {
    let mut cluster = Cluster::new(&PORTS);
    cluster.start_server(0);
    cluster.client(0, "default").ping().unwrap();
    cluster.start_server(1);
    let mut stale = Connection::open(cluster.server(0).address_of("resp"));
    assert_has(&stale.ask(&["SET", "k", "v"]).to_string(), &["OK"]);
    cluster.signal(Party::Server(0), libc::SIGSTOP);
    cluster.run(1, "cluster remove a --force").text();
    stale.send(&["SET", "k", "late"]);
    cluster.signal(Party::Server(0), libc::SIGCONT);
    let mut said = String::new();
    drop(std::io::Read::read_to_string(&mut stale.socket(), &mut said));
    assert!(!said.contains("OK"), "{said}");
}

#[test]
#[ignore = "needs etcd"]
fn a_cluster_of_format_1_comes_up_as_groups_of_one_that_take_standbys() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1/cluster");
    let mut cluster = Cluster::new(&[]);
    let keys = fs::read(fixture.join("etcd.json")).unwrap();
    for (key, value) in serde_json::from_slice::<BTreeMap<String, String>>(&keys).unwrap() {
        let [key, value] = [key, value].map(|it| BASE64_STANDARD.encode(it));
        cluster.etcd.post("kv/put", &json!({ "key": key, "value": value })).unwrap();
    }
    for (server, name) in NAMES[..2].iter().enumerate() {
        let data = cluster.sites[server].data();
        fs::create_dir(&data).unwrap();
        for (name, bytes) in contents(&fixture.join(name)) {
            fs::write(data.join(name), bytes).unwrap();
        }
        cluster.start_server(server);
    }
    cluster.await_roles(["primary", "primary", ""]);
    cluster.options = ["--group", "b"].map(String::from).into();
    cluster.start_server(2);
    cluster.await_roles(["primary", "primary", "standby"]);
    cluster.servers[1] = None;
    for (tenant, group) in [("stayed", "a"), ("moved", "b")] {
        let token = fs::read_to_string(fixture.join(format!("{tenant}.token"))).unwrap();
        let read = cluster.run(0, &format!("get t k --token {}", token.trim()));
        assert_eq!((read.text(), &cluster.status_of(0, tenant)["server"]), (tenant, &group.into()));
    }
}
