//! Options that are refused.

use std::fs;

use super::runs::*;

#[test]
fn bad_options_are_refused_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bad.txt"), "1 2\n3 x\n").unwrap();
    for (words, complaint) in [
        ("bench sort", "sort"),
        ("bench chase --placement auto,both", "split:PERCENT"),
        ("bench chase --placement split:101", "from 0 to 100"),
        ("bench chase --seconds 0", "--seconds"),
        ("bench chase --rate NaN", "--rate"),
        ("bench chase --in-flight 0", "--in-flight"),
        ("bench chase --overload-k 0", "above 0"),
        ("bench chase --transport pigeon", "tcp"),
        ("bench chase --transport udp,tcp,udp", "udp twice"),
        ("bench chase --transport dpdk --server 127.0.0.1:0", "--dpdk-ip"),
        ("bench chase --dpdk --no-pci", "with --server"),
        ("bench chase --dpdk-device 1", "needs --dpdk"),
        ("bench chase --transport tcp,dpdk --data-dir .", "one server"),
        ("bench neighbours --transport tcp,udp", "one transport"),
        ("serve --in-memory --listen 127.0.0.1:0 --udp nonsense", "nonsense"),
        ("serve --in-memory --listen 127.0.0.1:0 --dpdk-queues 2", "needs --dpdk"),
        ("serve --in-memory --listen 127.0.0.1:0 --dpdk-gateway 192.0.2.1", "IP/LEN"),
        ("bench chase --out missing/results.json", "cannot write to"),
        ("bench chase --server 127.0.0.1:0 --workers 1", "--workers cannot"),
        ("demo --server 127.0.0.1:0 --overload-k 1", "--overload-k cannot"),
        ("bench chase --heavy 5", "PERCENT:NS"),
        ("bench chase --heavy 101:5", "from 0 to 100"),
        ("bench chase --heavy 5:1ms", "whole number"),
        ("bench chase --shift-compute-ns 5 --tenants 2", "--tenants"),
        ("bench chase --client-busy 100", "from 0 to 99"),
        ("bench chase --timeline-ms 0", "--timeline-ms"),
        ("bench chase --timeline-ms 1 --seconds 5.001", "at most 5000 intervals"),
        ("bench chase --tenants 0", "--tenants"),
        ("bench chase --tenants 8,8", "8 twice"),
        ("bench chase --tenants 2,11 --keys 10", "among 11 tenants"),
        ("bench chase --tenant-skew 1", "--tenants"),
        ("bench chase --tenants 2 --server 127.0.0.1:0", "a server of its own"),
        ("bench bank --tenants 2", "--tenants"),
        ("bench neighbours --server 127.0.0.1:0", "a server of its own"),
        ("bench neighbours --clients 2", "--clients"),
        ("bench bank --keys 1", "--keys"),
        ("bench bank --reads 2", "--reads"),
        ("bench leaderboard --tops 101", "from 0 to 100"),
        ("bench leaderboard --rows 0", "--rows"),
        ("bench tao --suggest 101", "from 0 to 100"),
        ("bench tao --graph bad.txt --keys 10", "--keys"),
        ("bench aggregate --records 0", "--records"),
        ("bench ml --model svm", "lr, tree or forest"),
        ("bench ml --label-column class", "--data"),
        ("bench ml --data bad.txt --keys 10", "--keys"),
        ("bench ml --data missing.csv", "missing.csv"),
        ("bench ml --data bad.txt --features wear", "bad.txt"),
        ("bench mix --weights tao=1,bank=1", "bank"),
        ("bench mix --weights forest=1 --graph bad.txt", "no weight"),
        ("bench auth --cost 3", "--cost"),
        ("bench bank --phase load", "--server and --tenant"),
        ("bench bank --phase run --server 127.0.0.1:0 --tenant t", "needs --out"),
        ("bench bank --phase verify --server 127.0.0.1:0 --tenant t", "--results"),
        ("bench bank --process 1/2", "--phase run"),
        ("bench bank --process 3/2", "I/N"),
        ("demo --phase load --server 127.0.0.1:0 --tenant t", "no separate phases"),
        ("bench merge missing.json", "missing.json"),
        ("bench merge bad.txt", "bad.txt"),
        ("demo --graph missing.txt", "missing.txt"),
        ("demo --graph bad.txt", "line 2"),
    ] {
        let output = splinter(words).current_dir(&folder).output().unwrap();
        let errors = text(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{words}: {errors}");
        assert!(errors.contains(complaint) && !errors.contains("started"), "{words}: {errors}");
    }
}
