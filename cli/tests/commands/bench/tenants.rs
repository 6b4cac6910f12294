//! Many tenants, and bad neighbours.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::runs::*;

#[test]
fn counts_of_tenants_interleave_on_the_same_amount_of_data() {
    let words = format!("bench chase --keys 1000 --tenants 2,30 --tenant-skew 0.5 {BRIEFLY}");
    let runs = runs(splinter(&words).args(["--placement", "server", "--repeats", "2"]));
    let params: Vec<_> = column(&runs, "params").into_iter().cloned().collect();
    assert_eq!(column(&params, "tenants"), [2, 30, 30, 2]);
    assert_eq!(column(&params, "libraries"), [2, 30, 30, 2]);
    assert_eq!(column(&params, "keys"), [1000; 4]);
    assert_eq!(params[0]["tenant_skew"], 0.5);

    let table = text(&succeed(splinter(&words).args(["--placement", "server"])).stdout);
    assert!(table.contains("against 2") && table.contains("1.000x"), "{table}");
}

#[test]
fn the_server_maps_a_separate_library_for_each_tenant() {
    let bench = start_bench("--tenants 20 --seconds 60");
    let maps = child_of(&bench).join("maps");
    let libraries = || {
        let maps = fs::read_to_string(&maps).unwrap();
        let lines = maps.lines().filter(|line| line.contains("memfd:splinter"));
        lines.map(|line| line.split_whitespace().nth(4)).collect::<BTreeSet<_>>().len()
    };
    let deadline = Instant::now() + Duration::from_secs(30);
    while libraries() < 20 {
        assert!(Instant::now() < deadline, "only {} are mapped", libraries());
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_tenant_is_measured_alone_and_beside_each_neighbour() {
    let runs = runs(&mut splinter(&format!("bench neighbours --keys 50 --in-flight 32 {BRIEFLY}")));
    let params: Vec<_> = column(&runs, "params").into_iter().cloned().collect();
    assert_eq!(column(&params, "case"), ["alone", "yielding", "spinning", "flooding", "all"]);
    assert_eq!(column(&runs, "workload"), ["neighbours"; 5]);
    let is_counted = Path::new("/proc/thread-self/schedstat").exists();
    assert!(runs.iter().all(|run| run["client_wait_ns_per_op"].is_f64() == is_counted));
    let neighbours = |case: usize| params[case]["neighbours"].as_array().unwrap();
    assert_eq!([0, 1, 2, 3, 4].map(|case| neighbours(case).len()), [0, 1, 1, 1, 3]);
    let all = neighbours(4);
    assert_eq!(column(all, "neighbour"), ["yielding", "spinning", "flooding"]);
    assert_eq!(column(all, "in_flight"), [16, 16, 32]);
    let were_answered: Vec<_> = all.iter().map(|it| count(it, "answered") > 0).collect();
    assert_eq!(were_answered, [false, false, true]);
}
