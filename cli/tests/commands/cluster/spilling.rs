//! Moves and standbys of tenants that are larger than any server's memory.

use std::{env, fs};

use splinter_client::ErrorKind;

use super::Cluster;
use crate::harness::{Server, wait_until};
use crate::memory::bytes_of;
use crate::spilling::{ALL_COLD, TABLE, assert_filled, damage_a_value, fill, key};

#[test]
#[ignore = "needs etcd"]
fn a_standby_copies_and_follows_cold_records_and_serves_them_when_it_takes_over() {
    let (mut cluster, client) = Cluster::group(&["--set", ALL_COLD[0], "--set", ALL_COLD[1]]);
    fill(&client, 0..3000);
    cluster.servers[1] = None;
    fs::remove_dir_all(cluster.sites[1].data()).unwrap();
    cluster.start_server(1);
    cluster.await_roles(["primary", "standby", "standby"]);
    fill(&client, 3000..5000);
    cluster.run(0, "cluster promote b").text();
    assert_filled(&client, 0..5000);
    let stats = cluster.run(1, "stats --json").json();
    assert!(stats["server"]["spill"]["disk_bytes"].as_u64() > Some(4 << 20), "{stats}");
}

/// What the program and the buffers of a loaded server take, whatever it holds.
const BUFFER_BYTES: u64 = 160 << 20;

/// `SPILL_MEMORY_MIB` gives a larger limit, against which those count too.
#[test]
#[ignore = "needs etcd"]
fn eight_times_the_memory_is_loaded_recovered_and_moved_within_it() {
    let given_mib = env::var("SPILL_MEMORY_MIB").ok().map(|it| it.parse::<u64>().unwrap());
    let memory_bytes = given_mib.unwrap_or(32) << 20;
    let limits =
        [format!("max-memory-bytes={memory_bytes}"), format!("spill-bytes={}", 16 * memory_bytes)];
    let mut cluster = Cluster::start(&["--set", &limits[0], "--set", &limits[1]]);
    let check = |server: &Server, stage: &str| {
        let most_bytes = bytes_of(server, "VmHWM");
        println!("{stage}: {:.2} times the limit", most_bytes as f64 / memory_bytes as f64);
        let base_bytes = if given_mib.is_some() { 0 } else { BUFFER_BYTES };
        assert!(most_bytes < memory_bytes * 13 / 10 + base_bytes, "{stage}: {most_bytes}");
    };
    let (client, keys) = (cluster.client(0, "default"), 8 * memory_bytes / 1024);
    let (source, stats) = (cluster.owner_of("default"), |cluster: &Cluster, at| {
        cluster.run(at, "stats --json").json()
    });
    fill(&client, 0..keys);
    wait_until("it has a snapshot", || stats(&cluster, source)["server"]["disk"]["snapshots"] != 0);
    check(cluster.server(source), "loading and snapshots");
    cluster.start_server(source);
    assert_filled(&client, 0..keys);
    check(cluster.server(source), "recovery and reading");
    let target = (source + 1) % 3;
    cluster.begin_move(source, "default", target);
    cluster.await_rest(source, "default", target);
    assert_filled(&client, 0..keys);
    check(cluster.server(source), "the source of a move");
    check(cluster.server(target), "its target");
    let is_segment = |name: &String| name.starts_with("segment-");
    wait_until("the source has freed its disk", || {
        !cluster.sites[source].files().iter().any(is_segment)
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_tenant_whose_short_values_would_not_fit_in_the_targets_memory_stays() {
    let cluster = Cluster::start(&["--set", ALL_COLD[1]]);
    let (client, source) = (cluster.client(0, "default"), cluster.owner_of("default"));
    client.multiput("t", &Vec::from_iter((0..50_000_u64).map(|key| (key, "short")))).unwrap();
    let target = (source + 1) % 3;
    cluster.run(target, "config set max-memory-bytes 1MiB").text();
    let line = format!("tenant move default {}", super::NAMES[target]);
    cluster.run(source, &line).assert_fails(1, &["cannot move to the disk"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_damaged_value_holds_a_move_up_only_until_it_is_overwritten() {
    let mut cluster = Cluster::start(&["--set", ALL_COLD[0], "--set", ALL_COLD[1]]);
    let (client, source) = (cluster.client(0, "default"), cluster.owner_of("default"));
    fill(&client, 0..3000);
    let ((name, number), target) = (damage_a_value(&cluster.sites[source]), (source + 1) % 3);
    cluster.begin_move(source, "default", target);
    wait_until("the status names the record", || {
        let status = cluster.status_of(target, "default").to_string();
        [&name, &key(number), "overwrite"].iter().all(|word| status.contains(word))
    });
    for outcome in
        [client.get(TABLE, key(number)).map(drop), client.delete(TABLE, key(number)).map(drop)]
    {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Storage && error.to_string().contains(&name), "{error}");
    }
    assert_filled(&client, 0..number);
    assert_filled(&client, number + 1..3000);
    fill(&client, number..number + 1);
    cluster.await_rest(source, "default", target);
    cluster.start_server(target);
    assert_filled(&client, 0..3000);
}
