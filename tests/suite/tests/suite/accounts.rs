//! `stats` puts a tenant's time where it went, and nobody else's.

use splinter_client::Placement;
use splinter_log::memory::MemoryDisk;
use splinter_suite::{PAUSE, Rig, Way};
use splinter_wire::control::{Answer, Command};

/// What an ordinary pause computes for in a rig.
const PAUSE_NS: u64 = 2_000_000;

#[test]
fn waiting_behind_other_calls_is_queued_and_a_calls_own_compute_is_running() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let client = rig.connect();
    rig.run(client, Way::Server, "probe.spin", PAUSE).status().unwrap();
    let alone = rig.stats().activity;
    assert!(alone.running_ns >= PAUSE_NS && alone.retrying_ns == 0, "{alone:?}");

    let calls = [(); 4].map(|()| rig.invoke(client, Placement::Server, "probe.spin", PAUSE));
    calls.into_iter().for_each(|call| rig.finish(call).status().unwrap());
    let crowded = rig.stats().activity.combined(&alone, u64::strict_sub);
    assert_eq!((crowded.calls(), crowded.running_ns), (4, 4 * PAUSE_NS));
    assert!(crowded.queued_ns > 2 * crowded.running_ns, "{crowded:?}");
    assert!((3 * PAUSE_NS..9 * PAUSE_NS).contains(&crowded.latency_ns(0.5).unwrap()));
}

#[test]
fn a_lost_attempt_is_retrying_and_a_slow_call_is_listed() {
    let mut rig = Rig::new(&[("slow-call-ms", "3")]);
    let client = rig.connect();
    let add = rig.invoke(client, Placement::Server, "probe.add", ("hot", 1, PAUSE));
    (0..10).for_each(|_| rig.step());
    rig.store(client, "hot", Some(7));
    assert_eq!(rig.finish(add).result(), Ok(8));
    let quick = rig.invoke(client, Placement::Server, "probe.add", ("hot", 1, 0));
    rig.finish(quick).status().unwrap();
    let stats = rig.stats();
    assert!(stats.activity.retrying_ns >= PAUSE_NS, "{:?}", stats.activity);
    let [slow] = &stats.slow_calls[..] else { panic!("{:?}", stats.slow_calls) };
    assert_eq!((&*slow.function, slow.aborts, slow.running_ns), ("probe.add", 1, PAUSE_NS));
}

#[test]
fn waiting_for_the_log_is_syncing_and_only_for_the_tenant_that_waited() {
    let mut rig = Rig::on_disk(&[], MemoryDisk::default());
    rig.add_tenant("idle");
    let client = rig.connect();
    rig.is_disk_stalled = true;
    let put = rig.put(client, "k", "1");
    rig.settle();
    rig.time.advance(50_000_000);
    rig.is_disk_stalled = false;
    rig.finish(put).status().unwrap();
    let activity = rig.stats().activity;
    assert_eq!(activity.synced_replies, 1);
    assert!((50_000_000..60_000_000).contains(&activity.syncing_ns), "{activity:?}");
    let Answer::Stats(idle) = rig.command("idle", &Command::Stats, &[]) else { panic!() };
    assert_eq!(idle.activity.syncing_ns, 0);
}

#[test]
fn each_heavy_call_that_stays_is_counted_under_its_reason() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let client = rig.connect();
    for (placement, yields) in
        [(Placement::Server, PAUSE), (Placement::Auto, PAUSE), (Placement::Auto, 0)]
    {
        let call = rig.invoke(client, placement, "probe.spin", yields);
        rig.finish(call).status().unwrap();
    }
    let mut kept = rig.stats().kept;
    assert_eq!(kept.remove("the client asked for that"), Some(1));
    assert_eq!(kept.into_values().collect::<Vec<_>>(), [1], "the lone call's policy gives one");
}

#[test]
fn a_call_that_ends_on_its_client_counts_with_all_that_its_caller_waited() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let client = rig.connect();
    rig.run(client, Way::Client, "probe.spin", 0).status().unwrap();
    let before = rig.stats().activity;
    let calls = [(); 4].map(|()| rig.invoke(client, Placement::Client, "probe.spin", PAUSE));
    calls.into_iter().for_each(|call| rig.finish(call).status().unwrap());
    let activity = rig.stats().activity.combined(&before, u64::strict_sub);
    assert_eq!((activity.all_calls(), activity.on_client, activity.calls()), (4, 4, 0));
    // They waited for each other.
    assert!(activity.client_ns > 2 * 4 * PAUSE_NS, "{activity:?}");
    assert!(activity.latency_ns(0.99).unwrap() > 4 * PAUSE_NS, "{activity:?}");
}

#[test]
fn a_call_that_fails_counts_as_an_error_wherever_it_ends() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let client = rig.connect();
    for way in Way::ALL {
        rig.run(client, way, "probe.spin", PAUSE).status().unwrap();
        rig.run(client, way, "probe.write_and_fail", false).status().unwrap_err();
    }
    let errors =
        |name: &str| rig.stats().functions.iter().find(|it| it.function == name).unwrap().errors;
    assert_eq!(["probe.spin", "probe.write_and_fail"].map(errors), [0, 3]);
}

#[test]
fn a_call_that_waits_for_room_in_its_clients_window_counts_that_too() {
    let mut rig = Rig::new(&[("workers", "1"), ("max-calls-in-flight", "1")]);
    let client = rig.connect();
    let calls = [(); 4].map(|()| rig.invoke(client, Placement::Server, "probe.spin", PAUSE));
    calls.into_iter().for_each(|call| rig.finish(call).status().unwrap());
    let activity = rig.stats().activity;
    assert!(activity.client_ns >= (1 + 2 + 3) * PAUSE_NS, "{activity:?}");
    assert!(activity.latency_ns(0.99).unwrap() > 4 * PAUSE_NS, "{activity:?}");
}

#[test]
fn the_workers_requests_are_the_tenants_and_c_is_the_mean_of_all_calls() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let client = rig.connect();
    for (way, yields) in [(Way::Server, PAUSE), (Way::Client, 2 * PAUSE), (Way::Server, 0)] {
        rig.run(client, way, "probe.spin", yields).status().unwrap();
    }
    assert_eq!(rig.stats_of("probe.spin").compute_ns / 1000, PAUSE_NS / 1000);
    let stats = rig.stats();
    assert_eq!(stats.server.unwrap().workers[0].requests, stats.activity.requests);
}
