//! A WebAssembly module that misbehaves costs one call or one install, and leaves nothing behind.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use splinter_artifact::{Artifact, Manifest, Shape, Source, Variant};
use splinter_client::control::Command;
use splinter_client::{Client, ErrorKind, Place, Placement, Replace, Result};
use splinter_sandbox::{Attempt, Call, Library, Rules, Step};
use splinter_suite::modules::{
    IMPORTS, bare, hand, interpret, interpreter, manifest, pack, type_of,
};
use splinter_suite::{
    Admin, ClientId, LiveServer, PAUSE, Rig, Way, expect_error, in_own_process, wait_until,
};
use splinter_txn::{Clock, KeyHasher};
use splinter_wire::{Limits, Rights};

const PLACEMENTS: [Placement; 2] = [Placement::Server, Placement::Client];

/// Writes 1 to the key `t`.
const WRITE: &str = "(i32.store8 (i32.const 3) (i32.const 49))
    (call $put (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 3) (i32.const 1) (i64.const -1))";

/// Asks for the key `t`, and is suspended for it.
const SUSPEND: &str = "(drop (call $get (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 1))) (return (i32.const 1))";

fn rig_with(settings: &[(&str, &str)]) -> (Rig, ClientId) {
    let mut rig = Rig::new(settings);
    let client = rig.connect();
    (rig, client)
}

fn run(rig: &mut Rig, client: ClientId, placement: Placement) -> Result<u8> {
    let call = rig.invoke(client, placement, "hand.run", ());
    rig.finish(call).result()
}

/// Checks that each piece of code fails twice in each place, with no effect, and that other calls go on.
#[track_caller]
fn expect_failures(settings: &[(&str, &str)], fields: &str, cases: &[(&str, ErrorKind, &str)]) {
    let (mut rig, client) = rig_with(settings);
    for (sum, (code, kind, words)) in (1..).zip(cases) {
        rig.install(hand(fields, &format!("{WRITE} {code}")).bytes());
        for placement in [PLACEMENTS; 2].concat() {
            let outcome = run(&mut rig, client, placement);
            assert!(outcome.is_err(), "{code}");
            expect_error(outcome, *kind, words);
        }
        assert_eq!(rig.load(client, "t"), None);
        assert_eq!(rig.run(client, Way::Server, "probe.add", ("n", 1, PAUSE)).result(), Ok(sum));
    }
}

#[test]
fn a_module_that_keeps_the_rules_has_its_effect() {
    let (mut rig, client) = rig_with(&[]);
    rig.install(hand("", &format!("{WRITE} (local.set $out (i32.const 7))")).bytes());
    for placement in PLACEMENTS {
        assert_eq!((run(&mut rig, client, placement), rig.load(client, "t")), (Ok(7), Some(1)));
        rig.store(client, "t", None);
    }
}

#[test]
fn wild_reads_writes_and_calls_end_their_own_call() {
    let outside = |code| (code, ErrorKind::Panic, "hand.run reached outside its memory");
    expect_failures(
        &[],
        "(table 2 funcref) (elem (i32.const 1) $entry)",
        &[
            outside("(local.set $out (i32.load (i32.const 0x100000)))"),
            outside("(i64.store (i32.const 0xffffc) (i64.const 1))"),
            outside("(i32.store offset=0xffffffff (i32.const -1) (i32.const 1))"),
            outside("(memory.fill (i32.const 8) (i32.const 1) (i32.const -1))"),
            outside("(memory.copy (i32.const 8) (i32.const 0xfffff) (i32.const 9999))"),
            ("(call_indirect (i32.const 0))", ErrorKind::Panic, "bad function pointer"),
            ("(call_indirect (i32.const 1))", ErrorKind::Panic, "bad function pointer"),
            ("(call_indirect (i32.const 2))", ErrorKind::Panic, "bad function pointer"),
            (
                "(local.set $out (i32.div_u (i32.const 1) (local.get $task)))",
                ErrorKind::Panic,
                "divided by zero",
            ),
            ("(unreachable)", ErrorKind::Panic, "aborted"),
        ],
    );
}

#[test]
fn every_pointer_and_length_that_an_import_takes_is_checked() {
    // The places of each import's pointers, each of which has its length next.
    let pointers = |name| match name {
        "take" | "log" | "succeed" => &[0][..],
        "get" | "range" | "delete" | "ttl_ms" => &[0, 2],
        "put" | "update" => &[0, 2, 4],
        "blame" => &[3, 5],
        "fail" => &[2],
        _ => &[],
    };
    let mut codes = Vec::new();
    for (name, parameters, result) in IMPORTS {
        for (&pointer, bad) in pointers(name)
            .iter()
            .flat_map(|it| [[0xfffff, 2], [-1, 1], [2, 0x7fff_ffff]].map(|bad| (it, bad)))
        {
            let argument = |(place, letter): (usize, char)| {
                let value = place.checked_sub(pointer).and_then(|it| bad.get(it)).unwrap_or(&1);
                format!("({}.const {value})", type_of(letter))
            };
            let arguments = String::from_iter(parameters.chars().enumerate().map(argument));
            codes.push(format!(
                "(call ${name} {arguments}) {}",
                if result.is_empty() { "" } else { "drop" }
            ));
        }
    }
    assert_eq!(codes.len(), 60);
    let cases = codes
        .iter()
        .map(|code| (&**code, ErrorKind::Panic, "gave its host bytes outside its memory"));
    expect_failures(&[], "", &Vec::from_iter(cases));
}

#[test]
fn forged_handles_and_calls_out_of_turn_break_only_their_own_call() {
    let broken = |code| (code, ErrorKind::Other, "hand.run broke the function ABI");
    expect_failures(
        &[],
        "",
        &[
            broken("(drop (call $redeem (i32.const -99)))"),
            broken("(drop (call $redeem (i32.const 0)))"),
            broken("(drop (call $redeem (i32.const 0x80000000)))"),
            broken("(drop (call $take (i32.const 8) (i32.const 9999)))"),
            broken("(drop (call $range (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 3)))"),
            broken("(drop (call $ttl_ms (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 2)))"),
            broken("(call $succeed (i32.const 0) (i32.const 1))"),
            broken(
                "(drop (call $range (i32.const 0) (i32.const 1) (i32.const 99) (i32.const 21)))",
            ),
            broken("(return (i32.const 0))"),
            (
                "(call $delete (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 1))",
                ErrorKind::Invalid,
                "a table's name",
            ),
            (
                "(i32.store8 (i32.const 0) (i32.const 255)) (call $delete (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 1))",
                ErrorKind::Invalid,
                "not UTF-8",
            ),
        ],
    );
}

#[test]
fn endless_loops_recursion_and_growth_meet_their_limits() {
    let fields = "(func $deep (call $deep)) (func $flat (return_call $flat))";
    let settings = [("max-cpu-ms", "30"), ("max-heap-bytes", "4MiB")];
    expect_failures(
        &settings,
        fields,
        &[
            ("(loop (br 0))", ErrorKind::Limit, "max-cpu-ms"),
            ("(call $flat)", ErrorKind::Limit, "max-cpu-ms"),
            (
                "(loop (memory.fill (i32.const 8) (i32.const 1) (i32.const 999999)) (br 0))",
                ErrorKind::Limit,
                "max-cpu-ms",
            ),
            ("(loop (drop (call $seed)) (br 0))", ErrorKind::Limit, "max-cpu-ms"),
            ("(call $deep)", ErrorKind::Limit, "a module's stack"),
            (
                "(loop (drop (memory.grow (i32.const 1))) (br 0))",
                ErrorKind::Limit,
                "max-heap-bytes",
            ),
            ("(drop (memory.grow (i32.const 65535)))", ErrorKind::Limit, "max-heap-bytes"),
        ],
    );
}

#[test]
fn work_on_the_way_back_from_a_recursion_is_stopped_though_it_has_no_loop() {
    let returning = |work: String| {
        format!(
            "(func $back (param i32) (if (local.get 0) (then (call $back (i32.sub (local.get 0) (i32.const 1))))) {work})"
        )
    };
    let put = "(call $put (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 999999) (i64.const -1))";
    let divide = "(i64.store (i32.const 8) (i64.div_u (i64.const -1) (i64.or (i64.load (i32.const 8)) (i64.const 3))))";
    for work in [put.repeat(200), divide.repeat(8000)] {
        let case = ("(call $back (i32.const 4000)) (unreachable)", ErrorKind::Limit, "max-cpu-ms");
        expect_failures(&[("max-cpu-ms", "10")], &returning(work), &[case]);
    }
}

#[test]
fn a_neighbour_is_served_while_a_module_loops() {
    let live = LiveServer::new(&[("workers", "1"), ("max-cpu-ms", "3600000")]);
    let (stranger, _) = live.add_tenant("stranger");
    stranger.install(hand("", "(loop (br 0))").bytes(), Replace::Never).unwrap();
    let stranger = stranger.with_placement(Placement::Server);
    let endless = stranger.as_async().invoke::<u8>("hand.run", ());
    let mut endless = std::pin::pin!(endless);
    let mut is_running = || {
        endless
            .as_mut()
            .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
            .is_pending()
    };
    assert!(is_running());
    wait_until(|| stranger.stats().functions.iter().any(|it| it.slow_lane > 0));
    (1..=100).for_each(|sum| assert_eq!(live.client.invoke("probe.add", ("n", 1, 0)), Ok(sum)));
    assert!(is_running());
}

/// Gives 0 if all is as it began, and leaves marks in its memory, its data, a global and its memory's size.
fn marking(growth_pages: u32, then: &str) -> Artifact {
    let places = [4, 5, 4095, 4096, 300_000, 70_000, 900_000, 500_000, 0xfffff];
    let mark = |place| {
        let first = if place == 5 { 9 } else { 0 };
        format!(
            "(local.set $out (i32.or (local.get $out) (i32.ne (i32.load8_u (i32.const {place})) (i32.const {first}))))
            (i32.store8 (i32.const {place}) (i32.const 1))"
        )
    };
    let code = format!(
        "(local.set $out (i32.or (global.get $mark) (i32.ne (memory.grow (i32.const {growth_pages})) (i32.const 16))))
        {}
        (global.set $mark (i32.const 1))
        (memory.fill (i32.const 600000) (i32.const 1) (i32.const 9999))
        (if (local.get $out) (then (call $fail (i32.const 1) (i32.const 0) (i32.const 0) (i32.const 1))))
        {then}",
        String::from_iter(places.map(mark))
    );
    let first = "(if (i32.load8_u (i32.const 605000)) (then (call $fail (i32.const 1) (i32.const 0) (i32.const 0) (i32.const 1))))";
    hand(
        r#"(global $mark (export "mark") (mut i32) (i32.const 0)) (data (i32.const 5) "\09")"#,
        &format!("{first} {code}"),
    )
}

#[test]
fn nothing_passes_from_one_call_to_the_next_or_between_tenants() {
    let (mut rig, client) = rig_with(&[]);
    rig.add_tenant("other");
    let other = rig.connect_with(Client::builder().tenant("other"));
    let endings = [("", Ok(0)), ("(unreachable)", Err(ErrorKind::Panic))];
    for ((ending, expected), growth_pages) in endings.into_iter().flat_map(|it| [(it, 0), (it, 1)])
    {
        let (module, install) = (
            marking(growth_pages, ending),
            Command::Install { source: None, replace: Replace::Always },
        );
        ["default", "other"]
            .iter()
            .for_each(|tenant| drop(rig.command(tenant, &install, module.bytes())));
        // Enough for its pages to be closed and opened again.
        for (client, placement) in [client, other]
            .into_iter()
            .cycle()
            .zip([PLACEMENTS.map(|it| [it; 2]); 100].concat().concat())
        {
            assert_eq!(run(&mut rig, client, placement).map_err(|it| it.kind()), expected);
        }
    }
}

#[test]
fn a_call_that_is_given_up_while_suspended_leaves_nothing_either() {
    let (mut rig, client) = rig_with(&[]);
    let code = format!("(if (i32.eqz (local.get $task)) (then
        (if (i32.load (i32.const 70000)) (then (unreachable))) (i32.store (i32.const 70000) (i32.const 1)) {SUSPEND}))");
    rig.install(hand("", &code).bytes());
    assert_eq!(run(&mut rig, client, Placement::Client), Ok(0));
    for _ in 0..3 {
        let call = rig.invoke(client, Placement::Client, "hand.run", ());
        (0..3).for_each(|_| rig.poll_clients());
        rig.cancel(client, call);
        expect_error(rig.finish(call).status(), ErrorKind::Cancelled, "");
        assert_eq!(run(&mut rig, client, Placement::Client), Ok(0));
    }
}

#[test]
fn more_calls_than_there_may_be_instances_are_suspended_and_each_keeps_its_own_state() {
    in_own_process(
        "modules::more_calls_than_there_may_be_instances_are_suspended_and_each_keeps_its_own_state",
        || {
            let (mut rig, client) = rig_with(&[]);
            // It keeps the last byte of its arguments in a global, in its memory, and in what that has grown by.
            let code = format!(
            "(if (i32.eqz (local.get $task)) (then
                (drop (call $take (i32.const 70000) (local.get $len)))
                (global.set $own (i32.load8_u offset=69999 (local.get $len)))
                (if (i32.eqz (global.get $own)) (then (drop (memory.grow (i32.const 1))) (i32.store8 (i32.const 0x100000) (i32.const 1))))
                {SUSPEND}))
            (if (i32.eqz (global.get $own)) (then (if (i32.eqz (i32.load8_u (i32.const 0x100000))) (then (unreachable)))))
            (local.set $out (i32.add (global.get $own) (i32.load8_u offset=69999 (local.get $len))))"
        );
            rig.install(
                hand(r#"(global $own (export "own") (mut i32) (i32.const 0))"#, &code).bytes(),
            );
            let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
            let first = rig.invoke(client, Placement::Client, "hand.run", 1);
            assert_eq!(rig.finish(first).result(), Ok(2));
            let calls = Vec::from_iter(
                (0..4000).map(|it| rig.invoke(client, Placement::Client, "hand.run", it % 100)),
            );
            (0..4000).for_each(|_| rig.poll_clients());
            assert!((2048..8 * 2048).contains(&mappings()), "{}", mappings());
            for (number, call) in (0..).zip(calls) {
                let ended = rig.finish(call);
                assert_eq!(
                    (ended.result(), ended.report.place),
                    (Ok(number % 100 * 2), Place::Client)
                );
            }
        },
    );
}

#[test]
fn every_nan_is_the_same() {
    let (mut rig, client) = rig_with(&[]);
    let nan = "(f32.div (f32.convert_i32_u (local.get $task)) (f32.load (i32.const 8)))";
    rig.install(
        hand(
            "",
            &format!("(local.set $out (i32.shr_u (i32.reinterpret_f32 {nan}) (i32.const 24)))"),
        )
        .bytes(),
    );
    assert_eq!(run(&mut rig, client, Placement::Server), Ok(0x7f));
}

#[test]
fn a_module_that_breaks_a_rule_is_refused_and_the_installed_one_stays() {
    let live = LiveServer::new(&[]);
    live.client.install(hand("", "").bytes(), Replace::Never).unwrap();
    let entry =
        r#"(func (export "splinter_resume") (param i32 i32 i32) (result i32) (i32.const 0))"#;
    let memory = r#"(memory (export "memory") 1)"#;
    let with = |fields: &str| pack(manifest(), &bare(&format!("{fields} {memory} {entry}")));
    let only = |fields: &[&str]| pack(manifest(), &bare(&fields.concat()));
    let source = Source { name: "hand".into(), files: Default::default() };
    let with_copy = Artifact::with_client_library(
        manifest(),
        hand("", "").library(),
        Some(b"native code"),
        &source,
    );
    for (artifact, words) in [
        (with("(func $first) (start $first)"), "start function"),
        (with(r#"(import "wasi_snapshot_preview1" "fd_write" (func))"#), "unknown import"),
        (with(r#"(import "splinter" "open" (func))"#), "unknown import"),
        (with(r#"(import "splinter" "get" (func (param i64)))"#), "incompatible import type"),
        (with(r#"(import "splinter" "get" (global i32))"#), "no function"),
        (with("(global (mut i32) (i32.const 0))"), "not exported"),
        (
            with("(table 1 funcref) (func (table.set (i32.const 0) (ref.null func)))"),
            "changes a table",
        ),
        (with(r#"(data (i32.const 0) "x") (func (data.drop 0))"#), "drops a segment"),
        (with(r#"(data "x")"#), "passive segment"),
        (with("(func $f) (elem func $f)"), "passive segment"),
        (with("(table 1 funcref) (func $f) (elem (i32.const 5) $f)"), "outside their table"),
        (with(&r#"(import "splinter" "seed" (func (result i64)))"#.repeat(65)), "64 imports"),
        (with("(table 100000 funcref)"), "65536 entries"),
        (with(r#"(data (i32.const 65536) "x")"#), "outside its memory"),
        (with("(memory 1)"), "not valid"),
        (with("(func (drop (i32.atomic.load (i32.const 0))))"), "not valid"),
        (
            with("(func (param v128) (drop (i8x16.relaxed_swizzle (local.get 0) (local.get 0))))"),
            "not valid",
        ),
        (with("(func (i32.const 1))"), "not valid"),
        (only(&[r#"(memory (export "memory") 65536)"#, entry]), "16 MiB"),
        (only(&[memory]), "must export `splinter_resume`"),
        (only(&[memory, r#"(func (export "splinter_resume") (param i64))"#]), "three i32"),
        (only(&[entry]), "must export its memory"),
        (pack(manifest(), b"\x7fELF, as precompiled code is"), "not WebAssembly"),
        (pack(manifest(), &hand("", "").library()[..40]), "refused"),
        (with_copy, "copy for clients"),
    ] {
        expect_error(
            live.client.install(artifact.bytes(), Replace::Always),
            ErrorKind::Compile,
            words,
        );
        assert_eq!(live.client.invoke("hand.run", ()), Ok(0));
    }
}

#[test]
fn a_manifest_is_checked_and_a_false_signature_fails_only_its_own_calls() {
    let (live, module) = (LiveServer::new(&[]), hand("", WRITE));
    let install = |change: &dyn Fn(&mut Manifest)| {
        let mut manifest = manifest();
        change(&mut manifest);
        live.client.install(pack(manifest, module.library()).bytes(), Replace::Always)
    };
    let refused = |change: &dyn Fn(&mut Manifest), words| {
        expect_error(install(change), ErrorKind::Invalid, words)
    };
    refused(&|it| it.name = "a.b".into(), "no identifier");
    refused(&|it| it.functions[0].name = "run\"} 1\n".into(), "no identifier");
    refused(&|it| it.functions.clear(), "1 to 1024");
    refused(&|it| it.functions.push(it.functions[0].clone()), "two functions");
    refused(&|it| it.functions[0].result = Shape::Integer { signed: true, bits: 0 }, "0 bits");
    refused(
        &|it| {
            it.functions[0].result =
                (0..40).fold(Shape::Unit, |item, _| Shape::List { item: item.into() })
        },
        "nested",
    );
    refused(&|it| it.functions[0].result_type = "x".repeat(1 << 20), "512 KiB");
    let twins =
        |count| Shape::Enum { variants: vec![Variant { name: "x".into(), content: None }; count] };
    refused(&|it| it.functions[0].result = twins(2), "two members");
    refused(&|it| it.functions[0].result = twins(257), "256 members");
    expect_error(install(&|it| it.abi = 2), ErrorKind::Unsupported, "version 2");

    install(&|it| it.functions[0].read_only = true).unwrap();
    expect_error(live.client.invoke::<u8>("hand.run", ()), ErrorKind::Denied, "read-only");
    install(&|it| it.functions[0].result = Shape::Text).unwrap();
    assert_eq!(
        live.client.invoke::<String>("hand.run", ()).unwrap_err().kind(),
        ErrorKind::BadResult
    );
}

#[test]
fn a_call_that_would_be_too_large_for_a_worker_ends_on_its_client() {
    let live = LiveServer::new(&[]);
    live.client
        .install(hand("", "(drop (memory.grow (i32.const 100)))").bytes(), Replace::Never)
        .unwrap();
    let client = live.client.with_placement(Placement::Client);
    wait_until(|| client.invoke_with_report::<u8>("hand.run", ()).1.place == Place::Client);
}

#[test]
fn a_call_that_is_stopped_at_any_point_is_abandoned_and_does_not_fail() {
    // Each call needs a new instance, and making that takes most of its time.
    let data = format!(r#"(data (i32.const 8) "{}")"#, "x".repeat(500_000));
    let library = Library::admit(hand(&data, "(drop (memory.grow (i32.const 1)))")).unwrap();
    let rules = Rules {
        limits: Limits::default(),
        clock: Clock::real(),
        run_ns_max: 0,
        is_background: false,
    };
    let (mut call, mut abandoned) = (Call::new(KeyHasher::new([1, 2])), 0);
    while abandoned < 100 {
        call.start(&library, 0, &[0x80], Attempt::default());
        match call.resume(&library, &rules, u64::MAX, &mut rules.clock.now_ns()) {
            Step::Abandoned => abandoned += 1,
            _ => assert_eq!(call.outcome().unwrap().err(), None),
        }
    }
}

#[test]
fn the_right_to_install_modules_reaches_no_native_code() {
    let live = LiveServer::new(&[]);
    live.client.install(splinter_ext::KV, Replace::Never).unwrap();
    let connect = |rights| live.connect_as(&live.client.add_token(rights).secret).unwrap();
    let stranger = connect(Rights::INVOKE.and(Rights::INSTALL_WASM));
    let denied = |result: Result<()>| expect_error(result, ErrorKind::Denied, "install");
    let named_kv = pack(Manifest { name: "kv".into(), ..manifest() }, hand("", "").library());
    let roll_back = |name: &str| {
        stranger
            .command(Command::RollBack { name: name.into(), to: None, replace: Replace::Always })
            .map(drop)
    };
    let remove =
        |name: &str| stranger.command(Command::RemoveExtension { name: name.into() }).map(drop);

    denied(connect(Rights::APPLICATION).install(hand("", "").bytes(), Replace::Never).map(drop));
    denied(stranger.install(splinter_ext::BANK, Replace::Never).map(drop));
    denied(stranger.install(named_kv.bytes(), Replace::Always).map(drop));
    denied(remove("kv"));
    connect(Rights::INSTALL).install(named_kv.bytes(), Replace::Always).unwrap();
    // Each of these could drop the native revision.
    denied(roll_back("kv"));
    denied(remove("kv"));
    denied(stranger.install(named_kv.bytes(), Replace::Always).map(drop));

    for number in [1, 2] {
        stranger
            .install(
                hand("", &format!("(local.set $out (i32.const {number}))")).bytes(),
                Replace::IfCompatible,
            )
            .unwrap();
    }
    assert_eq!(stranger.invoke("hand.run", ()), Ok(2));
    roll_back("hand").unwrap();
    assert_eq!(stranger.invoke("hand.run", ()), Ok(1));
    remove("hand").unwrap();
}

#[test]
fn a_module_that_claims_a_source_does_not_keep_that_from_being_installed() {
    let (live, source) =
        (LiveServer::new(&[]), Artifact::parse(splinter_ext::KV.into()).unwrap().source().unwrap());
    let impostor = Artifact::new(
        Manifest { name: "kv".into(), ..manifest() },
        hand("", "").library(),
        &source,
    );
    live.client.install(impostor.bytes(), Replace::Never).unwrap();
    live.client
        .command(Command::Install { source: Some(source), replace: Replace::Always })
        .unwrap();
    assert_eq!(live.client.invoke("kv.increment", ("t", b"n", 1)), Ok(1));
}

#[test]
fn imports_that_are_called_at_random_harm_nothing() {
    let ((mut rig, client), random) = (rig_with(&[]), &mut StdRng::seed_from_u64(0));
    rig.install(interpreter().bytes());
    let mut successes = 0;
    for placement in [PLACEMENTS; 1000].concat() {
        let step = |_| {
            let head = [random.random(), random.random()];
            let argument = |_| {
                if random.random_bool(0.01) {
                    random.random()
                } else {
                    [0, 1, 1, 1, 2, 21, 30][random.random_range(0..7)]
                }
            };
            [&head, [(); 7].map(argument).map(i16::to_le_bytes).as_flattened()].concat()
        };
        let program = [(); 5].map(step).concat();
        successes += u32::from(interpret(&mut rig, client, placement, &program));
    }
    assert!((50..1950).contains(&successes), "{successes}");
}
