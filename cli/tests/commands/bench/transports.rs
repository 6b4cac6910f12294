//! Datagram channels: offering one, measuring on one, and never passing TCP off as one.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::runs::*;
use crate::harness::Server;

const SERVE: &str = "serve --in-memory --listen 127.0.0.1:0 --json";

fn announced(command: &mut Command) -> (Server, Value) {
    let server = Server::start_with(command.stderr(Stdio::null()));
    let ready = server.ready.clone();
    (server, ready)
}

fn ports(address: &str) -> Vec<Value> {
    let stats = succeed(&mut splinter(&format!("stats --json --server {address}")));
    let stats: Value = serde_json::from_slice(&stats.stdout).unwrap();
    stats["server"]["workers"].as_array().unwrap().iter().map(|it| it["port"].clone()).collect()
}

fn received(address: &str) -> u64 {
    ports(address).iter().map(|port| count(port, "received")).sum()
}

#[test]
fn transports_take_turns_and_each_has_its_own_spread() {
    let words = "bench bank --keys 100 --placement auto --transport tcp,udp --repeats 2";
    let document = document(&mut splinter(&format!("{words} {BRIEFLY}")));
    let (runs, repeats) = (&document["runs"], document["repeats"].as_array().unwrap());
    assert_eq!(column(runs.as_array().unwrap(), "transport"), ["tcp", "udp", "udp", "tcp"]);
    assert_eq!(column(repeats, "transport"), ["tcp", "udp"]);
    assert_eq!(repeats[1]["runs"], serde_json::json!([1, 2]));
}

#[test]
fn a_server_names_its_ports_and_counts_only_the_calls_that_took_them() {
    let (_server, ready) =
        announced(&mut splinter(&format!("{SERVE} --workers 2 --udp 127.0.0.1:0")));
    let (address, channel) = (ready["address"].as_str().unwrap(), &ready["datagrams"]);
    assert_eq!(channel["transport"], "udp");
    let announced: Vec<_> = channel["addresses"].as_array().unwrap().iter().collect();
    assert_eq!(column(&ports(address), "address"), announced);

    let words = format!("bench kv --keys 10 --in-flight 1 --server {address} {BRIEFLY}");
    runs(&mut splinter(&words));
    assert_eq!(received(address), 0);
    let runs = runs(&mut splinter(&format!("{words} --transport udp")));
    assert!(received(address) >= count(&runs[0], "completed"));

    let stats = text(&succeed(&mut splinter(&format!("stats --server {address}"))).stdout);
    for part in ["D on TCP", "resent", announced[1].as_str().unwrap()] {
        assert!(stats.contains(part), "{stats}");
    }
}

#[test]
fn the_demo_names_the_transport() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("edges"), "1 2\n2 3\n3 4\n").unwrap();
    let words = format!("demo --graph edges --placement server --transport udp {BRIEFLY}");
    let table = text(&succeed(splinter(&words).current_dir(&folder)).stdout);
    assert!(table.contains("transport") && table.contains(" udp "), "{table}");
}

#[test]
fn a_server_with_no_channel_is_not_measured_over_tcp_instead() {
    let server = Server::start();
    let address = server.address.clone();
    let words = format!("bench kv --keys 10 --transport udp --server {address} {BRIEFLY}");
    let output = splinter(&words).output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(1), String::new()));
    assert!(text(&output.stderr).contains("start it with --udp"));
}

#[test]
fn a_run_fails_if_its_client_leaves_the_channel() {
    // The second server has the first one's data and address, but no channel.
    let folder = tempfile::tempdir().unwrap();
    let start = |options: &str| {
        let words = format!("serve --json --workers 1 --data-dir data {options}");
        announced(splinter(&words).current_dir(&folder))
    };
    let (first, ready) = start("--listen 127.0.0.1:0 --udp 127.0.0.1:0");
    let address = ready["address"].as_str().unwrap();
    let mut bench = start_bench(&format!(
        "--placement server --seconds 3 --warm-up 0 --transport udp --tenant default \
         --server {address}"
    ));
    let deadline = Instant::now() + Duration::from_secs(60);
    while received(address) < 20 {
        assert!(Instant::now() < deadline, "no calls took the channel");
    }
    drop(first);
    let _second = start(&format!("--listen {address}"));
    let mut errors = String::new();
    bench.0.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
    assert!(errors.contains("lost its udp channel"), "{errors}");
    assert_eq!(bench.0.wait().unwrap().code(), Some(1));
}

#[cfg(not(feature = "dpdk"))]
#[test]
fn a_build_without_dpdk_says_how_to_get_it() {
    for words in [&format!("{SERVE} --dpdk --no-pci"), "bench kv --transport tcp,dpdk"] {
        let output = splinter(words).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(text(&output.stderr).contains("--features dpdk"));
    }
}

#[cfg(feature = "dpdk")]
mod dpdk {
    use super::*;

    #[test]
    fn memif_takes_turns_with_the_kernels_transports() {
        let words = "bench bank --keys 100 --placement auto --workers 2 --clients 3 --repeats 2";
        let runs = runs(&mut splinter(&format!("{words} --transport udp,dpdk {BRIEFLY}")));
        assert_eq!(column(&runs, "transport"), ["udp", "dpdk", "dpdk", "udp"]);
    }

    #[test]
    fn no_thread_of_the_server_leaves_its_cores() {
        let bench = start_bench("--placement server --seconds 60 --transport dpdk");
        let cores = |thread: &std::path::Path| status_of(thread, "Cpus_allowed_list:").unwrap();
        let server = child_of(&bench);
        for thread in std::fs::read_dir(server.join("task")).unwrap() {
            let (own, all) = (cores(&thread.unwrap().path()), cores(&server));
            // DPDK's own threads may keep to fewer.
            assert!(own == all || all.contains([',', '-']), "{own} is not within {all}");
        }
    }

    #[test]
    fn a_client_with_a_device_of_its_own_reaches_a_server_with_another() {
        let folder = tempfile::tempdir().unwrap();
        let with_end = |words: String, role: &str| {
            let mut command = splinter(&words);
            command.arg("--dpdk").arg(format!(
                "--no-huge -m 128 --no-pci --no-shconf --no-telemetry \
                 --vdev net_memif0,role={role},socket={}/memif,socket-abstract=no",
                folder.path().display()
            ));
            command
        };
        let words = format!("{SERVE} --workers 1 --udp 192.0.2.1:7000");
        let (_server, ready) = announced(&mut with_end(words, "server"));
        assert_eq!(ready["datagrams"]["addresses"][0], "192.0.2.1:7000");
        let words = format!(
            "bench kv --keys 10 --clients 1 --transport dpdk --dpdk-ip 192.0.2.2 {BRIEFLY} \
             --tenant default --server {}",
            ready["address"].as_str().unwrap()
        );
        assert_eq!(runs(&mut with_end(words, "client"))[0]["transport"], "dpdk");
    }
}
