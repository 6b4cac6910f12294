//! What an operator does with a cluster, and what applications see meanwhile.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use splinter_client::ErrorKind;
use splinter_client::blocking::Range;

use super::switchboard::Phase;
use super::{Cluster, NAMES, assert_filled, fill};
use crate::harness::{Outcome, Server, assert_has, splinter, wait_until};

/// A cluster whose tenant `acme` is filled, with its owner and the two other servers.
fn with_tenant(options: &[&str]) -> (Cluster, [usize; 3]) {
    let cluster = Cluster::start(options);
    cluster.run(2, "tenant add acme").text();
    fill(&cluster.client(1, "acme"));
    let owner = cluster.owner_of("acme");
    (cluster, [0, 1, 2].map(|step| (owner + step) % 3))
}

#[test]
#[ignore = "needs etcd"]
fn new_tenants_are_spread_and_any_server_leads_to_them() {
    let cluster = Cluster::start(&[]);
    for (number, tenant) in ["one", "two", "three"].into_iter().enumerate() {
        let token = cluster.run(0, &format!("tenant add {tenant}")).text().trim().to_owned();
        assert_eq!(cluster.owner_of(tenant), number);
        cluster.run(2, &format!("put t k {tenant} --token {token}")).text();
        (0..3).for_each(|server| {
            assert_eq!(cluster.run(server, &format!("get t k --token {token}")).text(), tenant)
        });
    }
    cluster.run(1, "put t k usual").text();
    assert_eq!(cluster.run(2, "get t k").text(), "usual");
    let both = cluster.client(0, "two").open_session("three", "").unwrap();
    assert_eq!(both.get("t", "k").unwrap().unwrap(), b"three");
    let listed = cluster.run(1, "tenant list --json").json();
    assert!(
        listed["tenants"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["records"] == 1 && it["server"].is_string())
    );
    assert_has(
        cluster.run(1, "cluster status").text(),
        &["three", "in place", "up", &cluster.addresses[2][0]],
    );

    cluster.run(2, "tenant add one").assert_fails(1, &["exists already"]);
    cluster.run(2, "tenant remove one").assert_fails(1, &["1 records", "--force"]);
    cluster.run(2, "tenant remove one --force").text();
    cluster.run(1, "get t k --tenant one").assert_fails(1, &["no tenant"]);
    cluster.run(1, "tenant add one").text();
    assert_eq!(cluster.client(0, "one").get("t", "k").unwrap(), None);
}

#[test]
#[ignore = "needs etcd"]
fn all_of_a_tenant_moves_and_its_clients_follow() {
    let (mut cluster, [source, target, third]) = with_tenant(&["--resp", "127.0.0.1:0"]);
    let token = cluster.run(third, "token add --tenant acme").text().trim().to_owned();
    cluster.run(third, "ext install kv --tenant acme").text();
    cluster.run(third, "tenant quota acme 64MiB").text();
    let client = cluster.client(source, "acme");
    client.put_for("t", "brief", "v", Duration::from_secs(2)).unwrap();
    client.put("t", "large", vec![7; 3 << 20]).unwrap();

    let line = format!("tenant move acme {}", NAMES[target]);
    assert_has(cluster.run(third, &line).text(), &["moved acme"]);
    assert_has(cluster.run(source, &line).text(), &["already"]);
    assert_eq!(cluster.status_of(third, "acme")["view"], 2);
    cluster.run(third, "tenant move acme z").assert_fails(1, &["no server \"z\""]);
    cluster.run(third, "tenant move nobody a").assert_fails(1, &["no tenant"]);

    let mut adapter = TcpStream::connect(cluster.server(source).address_of("resp")).unwrap();
    write!(adapter, "AUTH {token}\r\n").unwrap();
    let refusal = BufReader::new(adapter).lines().next().unwrap().unwrap();
    assert_has(&refusal, &["-ERR", &format!("is on the server {:?}", NAMES[target])]);

    cluster.servers[source] = None;
    cluster.start_server(target);
    assert_filled(&client);
    assert_eq!(client.get("t", "large").unwrap().unwrap(), vec![7; 3 << 20]);
    let stats = cluster.run(third, &format!("stats --json --token {token}")).json();
    assert!(
        stats["tenant"]["quota_bytes"] == 64 << 20 && stats["tenant"]["extensions"] == 1,
        "{stats}"
    );
    wait_until("the record expires", || client.get("t", "brief").unwrap().is_none());
    assert_has(cluster.run(third, "cluster status").text(), &["down"]);
    cluster
        .run(third, &format!("tenant move acme {}", NAMES[source]))
        .assert_fails(3, &["does not answer"]);
}

#[test]
#[ignore = "needs etcd"]
fn ordered_tables_move_with_their_kinds_and_last_through_a_restart() {
    let (mut cluster, [source, target, third]) = with_tenant(&[]);
    let client = cluster.client(third, "acme");
    ["board", "empty"].into_iter().for_each(|table| client.order_table(table).unwrap());
    let rows = Vec::from_iter((-1500..1500_i64).map(|score| ((score,), [7; 100])));
    client.multiput("board", &rows).unwrap();

    cluster.switchboard.set_trap(Some(Phase::Pulling));
    cluster.begin_move(third, "acme", target);
    cluster.switchboard.await_trap();
    assert!(client.delete("board", (-1500,)).unwrap());
    client.put("board", (1500,), "new").unwrap();
    let impatient = client.with_timeout(Duration::from_millis(100));
    assert_eq!(impatient.range("board").count().unwrap_err().kind(), ErrorKind::Timeout);
    cluster.switchboard.set_trap(None);
    cluster.await_rest(third, "acme", target);
    cluster.servers[source] = None;

    let check = || {
        let tables = client.tables().unwrap();
        assert_eq!(
            Vec::from_iter(tables.iter().map(|it| (&*it.name, it.records, it.is_ordered))),
            [("ballast", 3000, false), ("board", 3000, true), ("empty", 0, true)]
        );
        let scores = |range: Range| {
            Vec::from_iter(range.rows().unwrap().iter().map(|it| it.key_as::<(i64,)>().unwrap().0))
        };
        assert_eq!(scores(client.range("board")), Vec::from_iter(-1499..=1500));
        assert_eq!(scores(client.range("board").rev().skip(1000).limit(2)), [500, 499]);
        assert_eq!(client.range("board").before((0,)).count(), Ok(1499));
        assert_eq!(client.range("empty").count(), Ok(0));
        assert_eq!(client.range("ballast").count().unwrap_err().kind(), ErrorKind::Invalid);
    };
    check();
    cluster.start_server(target);
    check();
}

#[test]
#[ignore = "needs etcd"]
fn what_is_written_or_deleted_before_its_page_has_come_stays_so_through_a_crash() {
    let (mut cluster, [_, target, third]) = with_tenant(&["--set", "snapshot-log-bytes=4096"]);
    let client = cluster.client(third, "acme");
    client
        .multiput("t", &["kept", "deleted", "replaced", "reborn"].map(|key| (key, "old")))
        .unwrap();
    cluster.switchboard.set_trap(Some(Phase::Pulling));
    cluster.begin_move(third, "acme", target);
    cluster.switchboard.await_trap();
    assert!(client.delete("t", "deleted").unwrap() && client.delete("t", "reborn").unwrap());
    client.multiput("t", &[("replaced", "new"), ("reborn", "new")]).unwrap();
    let snapshots = |cluster: &Cluster| {
        cluster.run(target, "stats --json").json()["server"]["disk"]["snapshots"].as_u64()
    };
    let before = snapshots(&cluster);
    wait_until("a snapshot is taken", || {
        client.put("other", "k", [0; 50_000]).is_ok() && snapshots(&cluster) > before
    });
    let backup = cluster.sites[target].path("backup");
    cluster.run(target, &format!("backup {}", backup.display())).assert_fails(1, &["still moving"]);
    let impatient = client.with_timeout(Duration::from_millis(100));
    assert_eq!(impatient.scan("t").next().unwrap().unwrap_err().kind(), ErrorKind::Timeout);

    let check = || {
        let found =
            client.multiget("t", &["kept", "deleted", "replaced", "reborn", "never"]).unwrap();
        assert_eq!(
            found,
            [Some("old"), None, Some("new"), Some("new"), None].map(|it| it.map(Vec::from))
        );
    };
    cluster.start_server(target);
    check();
    cluster.switchboard.set_trap(None);
    cluster.await_rest(third, "acme", target);
    check();
    cluster.start_server(target);
    check();
    assert_eq!(client.scan("t").count(), 3);
}

#[test]
#[ignore = "needs etcd"]
fn a_move_to_a_server_without_room_is_called_off() {
    let (cluster, [source, target, third]) = with_tenant(&[]);
    cluster.run(target, "config set max-memory-bytes 100KiB").text();
    cluster
        .run(third, &format!("tenant move acme {}", NAMES[target]))
        .assert_fails(1, &["called off", "max-memory-bytes"]);
    assert_eq!(cluster.owner_of("acme"), source);
    assert_filled(&cluster.client(target, "acme"));
}

#[test]
#[ignore = "needs etcd"]
fn a_drained_server_gets_no_tenants_and_can_be_removed() {
    let (mut cluster, [drained, other, _]) = with_tenant(&[]);
    (0..5).for_each(|number| _ = cluster.run(other, &format!("tenant add t{number}")).text());
    cluster.run(other, "config set max-memory-bytes 100KiB").text();
    let (name, client) = (NAMES[drained], cluster.client(drained, "acme"));
    assert_has(cluster.run(other, &format!("cluster drain {name}")).text(), &["has no tenants"]);
    cluster.run(other, "tenant add late").text();
    let status = cluster.run(other, "cluster status --json").json();
    assert!(
        status["tenants"].as_array().unwrap().iter().all(|it| it["server"] != name),
        "{status}"
    );
    cluster.run(other, &format!("tenant move acme {name}")).assert_fails(1, &["draining"]);
    cluster.run(other, &format!("cluster remove {name}")).assert_fails(1, &["is running"]);
    cluster.servers[drained] = None;
    cluster.run(other, &format!("cluster remove {name}")).text();
    assert_eq!(
        cluster.run(other, "cluster status --json").json()["servers"].as_array().unwrap().len(),
        2
    );
    assert_filled(&client);
}

#[test]
#[ignore = "needs etcd"]
fn the_source_serves_again_once_a_lost_target_is_removed() {
    for phase in [Phase::Offered, Phase::Sealed, Phase::Pulling] {
        let (mut cluster, [source, target, third]) = with_tenant(&[]);
        let client = cluster.client(source, "acme");
        cluster.switchboard.set_trap(Some(phase));
        let waiting = cluster
            .server(third)
            .command(&["tenant", "move", "acme", NAMES[target]])
            .spawn()
            .unwrap();
        cluster.switchboard.await_trap();
        cluster.servers[target] = None;
        cluster.switchboard.set_trap(None);
        let line = format!("cluster remove {}", NAMES[target]);
        cluster.run(third, &line).assert_fails(1, &["acme", "--force"]);
        cluster.run(third, &format!("{line} --force")).text();
        let waited = Outcome::wait_for(waiting);
        assert!(waited.status == Some(1) && waited.stdout.is_empty(), "{waited:?}");
        cluster.await_rest(third, "acme", source);
        assert_has(
            &Outcome::of(&mut cluster.serve(target)).json_error(1).to_string(),
            &["was removed"],
        );
        client.put("t", "k", "v").unwrap();
        assert_filled(&client);
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_tenant_that_is_removed_in_mid_move_leaves_no_copy() {
    let (cluster, [_, target, third]) = with_tenant(&[]);
    cluster.switchboard.set_trap(Some(Phase::Pulling));
    cluster.begin_move(third, "acme", target);
    cluster.switchboard.await_trap();
    cluster.run(third, "tenant remove acme").assert_fails(1, &["is moving", "--force"]);
    cluster.run(third, "tenant remove acme --force").text();
    cluster.switchboard.set_trap(None);
    for server in 0..3 {
        wait_until("its memory is freed", || {
            cluster.run(server, "stats --json").json()["server"]["used_bytes"] == 0
        });
    }
    cluster.run(third, "tenant add acme").text();
}

#[test]
#[ignore = "needs etcd"]
fn a_move_can_be_called_off_until_it_is_sealed() {
    let (cluster, [source, target, third]) = with_tenant(&[]);
    for (phase, status, owner) in [(Phase::Offered, 0, source), (Phase::Sealed, 1, target)] {
        cluster.switchboard.set_trap(Some(phase));
        cluster.begin_move(third, "acme", target);
        cluster.switchboard.await_trap();
        assert_eq!(
            cluster.run(third, &format!("tenant move acme {}", NAMES[source])).status,
            Some(status)
        );
        cluster.switchboard.set_trap(None);
        cluster.await_rest(third, "acme", owner);
        assert_filled(&cluster.client(third, "acme"));
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_scan_that_spans_a_move_fails_through_either_adapter() {
    let (cluster, [source, target, third]) = with_tenant(&["--resp", "127.0.0.1:0"]);
    let (token, client) = (
        cluster.run(third, "token add --tenant acme").text().trim().to_owned(),
        cluster.client(third, "acme"),
    );
    client
        .multiput("default", &Vec::from_iter((0..5000_u32).map(|key| (key.to_string(), ""))))
        .unwrap();
    let scan = |server: usize, cursor: &str| {
        let mut adapter = TcpStream::connect(cluster.server(server).address_of("resp")).unwrap();
        write!(adapter, "AUTH {token}\r\nSCAN {cursor} COUNT 5\r\nQUIT\r\n").unwrap();
        Vec::from_iter(BufReader::new(adapter).lines().map(Result::unwrap))
    };
    let (cursor, mut native) = (scan(source, "0").swap_remove(3), client.scan("default"));
    native.next().unwrap().unwrap();
    assert_eq!(scan(source, &cursor)[1], "*2");
    cluster.run(third, &format!("tenant move acme {}", NAMES[target])).text();
    assert_has(&scan(target, &cursor)[1], &["-ERR invalid cursor"]);
    assert_has(&native.find_map(Result::err).unwrap().to_string(), &["scan again"]);
}

#[test]
#[ignore = "needs etcd"]
fn reads_of_absent_keys_in_a_move_take_none_of_the_quota() {
    let (cluster, [_, target, third]) = with_tenant(&[]);
    cluster.switchboard.set_trap(Some(Phase::Pulling));
    cluster.begin_move(third, "acme", target);
    cluster.switchboard.await_trap();
    let found = cluster.client(target, "acme").multiget("t", &Vec::from_iter(0..2000_u32)).unwrap();
    assert!(found.iter().all(Option::is_none));
    assert_eq!(cluster.run(target, "stats --tenant acme --json").json()["tenant"]["used_bytes"], 0);
}

#[test]
#[ignore = "needs etcd"]
fn commands_wait_for_an_etcd_and_a_target_that_are_starting() {
    let mut cluster = Cluster::new(&[]);
    cluster.etcd.kill();
    let command = |line: &str| {
        let mut command = splinter();
        command.args(line.split(' ')).args(["--server", &cluster.sites[0].address]);
        command
    };
    let (mut adding, mut moving) = (command("tenant add acme"), command("tenant move acme b"));
    let (adding, mut first) = (adding.spawn().unwrap(), cluster.serve(0));
    let _first = std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("it listens", || TcpStream::connect(&cluster.sites[0].address).is_ok());
            cluster.etcd.restart();
        });
        Server::start_with(&mut first)
    });
    Outcome::wait_for(adding).text();
    let moving = moving.spawn().unwrap();
    cluster.start_server(1);
    assert_has(Outcome::wait_for(moving).text(), &["moved acme to b"]);
}
