//! A function that misbehaves ends its own call, and leaves nothing behind.

use std::hint::black_box;

use object::{Object, ObjectSection, ObjectSymbol};
use splinter_artifact::Artifact;
use splinter_client::control::Command;
use splinter_client::{Client, ErrorKind, Place, Placement, Replace};
use splinter_suite::{
    Admin, FIRST_EDITION, IS_WASM, LiveServer, PAUSE, ROGUE, Raw, Rig, Said, TABLE, WAIT_MAX, Way,
    expect_error, in_three_ways, wait_until,
};
use splinter_txn::thread_cpu_ns;

const CPU: &str = "max-cpu-ms";
const STACK: &str = if IS_WASM { "a module's stack" } else { "max-stack-bytes" };
const HEAP: &str = "max-heap-bytes";

in_three_ways!(
    an_endless_loop_is_stopped_with_or_without_store_calls,
    endless_recursion_and_a_huge_frame_end_at_the_stack_limit,
    allocation_without_end_stops_at_the_heap_limit,
    a_reply_of_a_gigabyte_is_refused,
);

/// Checks that each function ends at the limit, twice, and that calls go on as before.
fn expect_contained(way: Way, settings: &[(&str, &str)], functions: &[&str], limit: &str) {
    let (mut rig, client) = Rig::with_rogue(settings);
    rig.store(client, "anchor", Some(1));
    for (sum, function) in (1..).zip(functions.iter().flat_map(|function| [function; 2])) {
        let status = rig.run(client, way, function, PAUSE).status();
        expect_error(status.clone(), ErrorKind::Limit, limit);
        expect_error(status, ErrorKind::Limit, function);
        assert_eq!(["trace", "anchor"].map(|key| rig.load(client, key)), [None, Some(1)]);
        assert_eq!(rig.run(client, way, "probe.add", ("n", 1, PAUSE)).result(), Ok(sum));
    }
}

fn an_endless_loop_is_stopped_with_or_without_store_calls(way: Way) {
    let loops =
        ["rogue.spin_forever", "rogue.yield_forever", "rogue.get_forever", "rogue.delete_forever"];
    expect_contained(way, &[(CPU, "30")], &loops, "30 ms (max-cpu-ms)");
}

fn endless_recursion_and_a_huge_frame_end_at_the_stack_limit(way: Way) {
    expect_contained(way, &[], &["rogue.recurse_forever", "rogue.huge_frame"], STACK);
}

fn allocation_without_end_stops_at_the_heap_limit(way: Way) {
    expect_contained(way, &[], &["rogue.allocate_forever"], HEAP);
}

fn a_reply_of_a_gigabyte_is_refused(way: Way) {
    // It is encoded in the call's heap, which is full long before the result is whole.
    expect_contained(way, &[], &["rogue.huge_reply"], HEAP);
}

#[test]
fn the_threads_of_server_and_client_outlive_every_fault() {
    let live = LiveServer::new(&[(CPU, "100"), (HEAP, "1MiB")]);
    live.client.install(ROGUE, Replace::Never).unwrap();
    let faults = [
        ("rogue.spin_forever", CPU),
        ("rogue.get_forever", CPU),
        ("rogue.recurse_forever", STACK),
        ("rogue.huge_frame", STACK),
        ("rogue.allocate_forever", HEAP),
        ("rogue.huge_reply", HEAP),
    ];
    for (placement, place) in
        [(Placement::Server, Place::Server), (Placement::Client, Place::Client)]
    {
        let client = live.client.with_placement(placement);
        for (function, limit) in faults {
            let (result, report) = client.invoke_with_report::<()>(function, 0);
            assert_eq!(report.place, place);
            expect_error(result, ErrorKind::Limit, limit);
            assert_eq!(client.invoke("probe.spin", 1), Ok(1));
        }
    }
    assert_eq!(live.client.scan(TABLE).count(), 0);
}

/// The artifact with the instruction by which `core` aborts at its entry point. Safe code reaches
/// that instruction only by such means as overflowing a count of references, which takes years.
fn aborting(artifact: &[u8]) -> Artifact {
    const UD2: &[u8] = &[0x0f, 0x0b];
    const BRK_1: &[u8] = &0xd420_0020_u32.to_le_bytes();
    let trap = if cfg!(target_arch = "aarch64") { BRK_1 } else { UD2 };
    let artifact = Artifact::parse(artifact.to_vec()).unwrap();
    let mut library = artifact.library().to_vec();
    let file = object::File::parse(artifact.library()).unwrap();
    let (entry, text) = (file.dynamic_symbols().next(), file.section_by_name(".text").unwrap());
    let offset = entry.unwrap().address() - text.address() + text.file_range().unwrap().0;
    library[offset as usize..][..trap.len()].copy_from_slice(trap);
    Artifact::new(artifact.manifest().clone(), &library, &artifact.source().unwrap())
}

#[test]
fn a_trap_instruction_ends_only_its_call() {
    let live = LiveServer::new(&[]);
    live.client.install(aborting(FIRST_EDITION).bytes(), Replace::Never).unwrap();
    for (placement, place) in
        [(Placement::Server, Place::Server), (Placement::Client, Place::Client)].repeat(2)
    {
        let client = live.client.with_placement(placement);
        let (result, report) = client.invoke_with_report::<String>("edition.sign", ());
        assert_eq!(report.place, place);
        expect_error(result, ErrorKind::Panic, "edition.sign aborted");
        assert_eq!(client.invoke("probe.spin", 1), Ok(1));
    }
}

#[test]
fn a_host_call_at_any_depth_succeeds_or_ends_at_the_stack_limit() {
    // A frame has at least 64 bytes, so the sweep crosses the stack and all of the host's reserve.
    const DEPTH_OF_STACK: u64 = (256 << 10) / 64;
    for way in [Way::Server, Way::Client] {
        let (mut rig, client) = Rig::with_rogue(&[("workers", "1")]);
        rig.store(client, "anchor", Some(1));
        for depth in 0..2 * DEPTH_OF_STACK {
            let call = rig.run(client, way, "rogue.descend", depth);
            if call.status().is_ok() {
                assert_eq!(call.result(), Ok(Some(b"1".to_vec())));
                assert!(depth < DEPTH_OF_STACK, "{way:?} had room for {depth} frames");
            } else {
                expect_error(call.status(), ErrorKind::Limit, STACK);
                assert!(depth > DEPTH_OF_STACK / 4, "{way:?} had no room for {depth} frames");
            }
        }
    }
}

/// What `rogue.crunch` returns. Thirty million rounds take some tens of milliseconds.
fn scrambled(rounds: u64) -> u64 {
    (0..rounds).fold(1, |state, round| state.wrapping_mul(6_364_136_223_846_793_005) ^ round)
}

#[test]
fn a_long_computation_with_no_yield_finishes_once_on_the_slow_lane() {
    let (live, rounds) = (LiveServer::new(&[]), 30_000_000);
    live.client.install(ROGUE, Replace::Never).unwrap();
    // The third call finds its function known for this, and goes to the lane directly.
    for runs in 1..=3 {
        let result = live.client.invoke("rogue.crunch", (rounds, ""));
        assert_eq!((result, live.load(["runs"])), (Ok(scrambled(rounds)), [Some(runs)]));
    }
    wait_until(|| live.client.stats().functions[0].on_server == 3);
    assert_eq!(live.client.stats().functions[0].slow_lane, 3);
}

#[test]
fn a_lone_call_with_long_arguments_that_overruns_the_first_lane_is_not_pushed_back() {
    let ((mut rig, client), rounds) = (Rig::with_rogue(&[]), 300_000_000);
    let call = rig.invoke(client, Placement::Auto, "rogue.crunch", (rounds, "x".repeat(20 << 10)));
    assert_eq!(rig.finish(call).result(), Ok(scrambled(rounds)));
    assert_eq!(rig.said(client), [Said::Invoke, Said::Returned]);
    assert_eq!(rig.load(client, "runs"), Some(1));
}

#[test]
fn another_tenant_is_served_while_a_loop_that_yields_is_still_running() {
    let (mut rig, offender) = Rig::with_rogue(&[("workers", "1"), (CPU, "200")]);
    let token = rig.add_tenant("neighbour").secret;
    let neighbour = rig.connect_with(Client::builder().token(token));
    let endless = rig.begin(offender, Way::Server, "rogue.yield_forever", 0);
    for sum in 1..=20 {
        assert_eq!(rig.run(neighbour, Way::Server, "probe.add", ("n", 1, PAUSE)).result(), Ok(sum));
    }
    assert!(!rig.has_ended(endless));
    expect_error(rig.finish(endless).status(), ErrorKind::Limit, CPU);
}

/// Sends calls to the one worker, and waits until the first of them is on a slow lane.
fn besiege(functions: &[&str]) -> (LiveServer, Raw) {
    let live = LiveServer::new(&[("workers", "1"), (CPU, "600")]);
    live.client.install(ROGUE, Replace::Never).unwrap();
    live.add_tenant("neighbour");
    let mut offender = Raw::open(live.address());
    functions.iter().for_each(|function| offender.invoke(Placement::Server, function, 0));
    wait_until(|| live.client.stats().functions.iter().any(|function| function.slow_lane > 0));
    (live, offender)
}

#[test]
fn another_tenant_is_served_while_a_loop_that_never_yields_is_still_running() {
    let (live, mut offender) = besiege(&["rogue.spin_forever"]);
    let neighbour = live.client.open_session("neighbour", "").unwrap();
    for sum in 1..=3 {
        assert_eq!(neighbour.invoke("probe.add", ("n", 1, 0)), Ok(sum));
    }
    assert!(offender.poll().is_none(), "the neighbour waited for the loop");
    assert!(offender.wait().unwrap().failure().message.contains(CPU));
    assert_eq!(live.load(["trace"]), [None]);
}

#[test]
fn a_long_call_that_never_yields_does_not_wait_for_another_tenants_endless_loops() {
    // No loop ends while the test lasts, so a call that waited for one would time out.
    let live = LiveServer::new(&[(CPU, "3600000")]);
    let (neighbour, _) = live.add_tenant("neighbour");
    for client in [&live.client, &neighbour] {
        client.install(ROGUE, Replace::Never).unwrap();
    }
    let mut offender = Raw::open(live.address());
    (0..20).for_each(|_| offender.invoke(Placement::Server, "rogue.spin_forever", 0));
    wait_until(|| live.client.stats().functions.iter().any(|function| function.slow_lane == 20));
    // It takes 250 ms, which is longer than the first slow lane allows.
    let began_ns = thread_cpu_ns();
    black_box(scrambled(black_box(50_000_000)));
    let rounds = 50_000_000 * 250_000_000 / (thread_cpu_ns() - began_ns);
    // On a busy machine the slow lanes get only a few percent of a core.
    let neighbour = neighbour.with_placement(Placement::Server).with_timeout(10 * WAIT_MAX);
    assert_eq!(neighbour.invoke("rogue.crunch", (rounds, "")), Ok(scrambled(rounds)));
    assert!(offender.poll().is_none(), "a loop has ended");
    // The loops stop once the server has seen their connection close.
    let connections = || live.client.stats().server.unwrap().connections;
    let before = connections();
    drop(offender);
    wait_until(|| connections() < before);
}

#[test]
fn commands_are_answered_while_endless_loops_saturate_the_server() {
    let calls = ["rogue.spin_forever", "rogue.yield_forever"].repeat(32);
    let (live, mut offender) = besiege(&calls);
    let operator = live.connect();
    let token = operator.add_tenant("newcomer");
    operator.command(Command::RevokeToken { id: token.id }).unwrap();
    operator
        .command(Command::SetConfig { key: "overload-k".into(), value: Some("3".into()) })
        .unwrap();
    let server = operator.stats().server.unwrap();
    assert_eq!((server.tenants, server.overload_k), (3, 3.0));
    let ended = std::iter::from_fn(|| offender.poll()).count();
    assert!(ended < calls.len() / 2 && !offender.is_closed(), "they waited for {ended} loops");
}
