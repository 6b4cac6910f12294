//! Which code a client is given, and which calls it is given to run.

use splinter_artifact::Artifact;
use splinter_client::control::Command;
use splinter_client::{Client, ErrorKind, Place, Placement, Replace};
use splinter_suite::{
    Admin, LiveServer, PAUSE, PROBE, ROGUE, Raw, Received, Rig, Way, expect_error, in_three_ways,
};
use splinter_wire::reply::Content;
use splinter_wire::request::{Change, Hello, Open, Write};
use splinter_wire::{Items, Reply, Rights};

use crate::messages::{change, code, fetch};
use splinter_suite::IS_WASM;

in_three_ways!(
    a_client_with_a_default_token_runs_its_copy_of_the_code,
    server_only_code_with_no_build_for_clients_keeps_its_extension_on_the_server,
);

/// A literal in the rogue's server-only function, and a comment in its source.
const SECRET: &str = "a secret of the server";
const COMMENT: &str = "many times a first slice";

fn parse(artifact: &[u8]) -> Artifact {
    Artifact::parse(artifact.to_vec()).unwrap()
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// The rogue with one library for all, as in the artifacts that format 1 holds.
fn undivided() -> Artifact {
    let rogue = parse(ROGUE);
    Artifact::new(rogue.manifest().clone(), rogue.library(), &rogue.source().unwrap())
}

fn fetch_extension(rig: &mut Rig, rights: Rights, name: &str) -> Received {
    let token = rig.add_token(rights).secret;
    let mut raw = rig.open_raw_as("", &token);
    raw.command(&Command::FetchExtension { name: name.into() }, &[]);
    rig.receive(&mut raw)
}

fn attachment(received: &Received) -> &[u8] {
    match received.reply() {
        Reply::Control(control) => control.attachment,
        other => panic!("{other:?}"),
    }
}

#[test]
fn only_a_token_that_may_install_gets_source_or_server_only_code() {
    let (mut rig, _) = Rig::with_rogue(&[]);
    assert!(contains(parse(ROGUE).library(), SECRET));
    for (name, artifact) in [("rogue", ROGUE), ("probe", PROBE)] {
        let whole = fetch_extension(&mut rig, Rights::APPLICATION.and(Rights::INSTALL), name);
        assert!(attachment(&whole) == artifact && contains(artifact, COMMENT) != IS_WASM);
        let copy = parse(attachment(&fetch_extension(&mut rig, Rights::APPLICATION, name)));
        assert!(!contains(copy.bytes(), COMMENT) && !contains(copy.bytes(), SECRET));
        assert_ne!(copy.hash(), parse(artifact).hash());
        assert_eq!(Some(copy.hash()), parse(artifact).client_hash());
    }
}

#[test]
fn only_a_token_that_may_install_is_shown_what_a_server_only_function_says_of_itself() {
    let (mut rig, _) = Rig::with_rogue(&[]);
    for (rights, is_shown) in [(Rights::APPLICATION, false), (Rights::INSTALL, true)] {
        let token = rig.add_token(rights).secret;
        let mut raw = rig.open_raw_as("", &token);
        for name in [None, Some("rogue".into())] {
            raw.command(&Command::ListExtensions { name }, &[]);
            let received = rig.receive(&mut raw);
            let Reply::Control(listed) = received.reply() else { panic!("it was refused") };
            assert!(contains(listed.answer, "Only pauses."));
            assert_eq!(contains(listed.answer, "must stay on the server"), is_shown);
        }
    }
}

fn a_client_with_a_default_token_runs_its_copy_of_the_code(way: Way) {
    let (mut rig, _) = Rig::with_rogue(&[]);
    let token = rig.add_token(Rights::APPLICATION).secret;
    let client = rig.connect_with(Client::builder().token(token));
    // The first call fetches the code. The function comes after the one that the copy lacks.
    rig.run(client, Way::Client, "rogue.look", ()).status().unwrap();
    rig.said(client);
    rig.run(client, way, "rogue.look", ()).status().unwrap();
    assert!(way.began(&rig.said(client)));
    let call = rig.call(client, way, "rogue.confide", ());
    let call = rig.finish(call);
    assert_eq!((call.result(), call.report.place), (Ok(()), Place::Server));
}

fn server_only_code_with_no_build_for_clients_keeps_its_extension_on_the_server(way: Way) {
    let (mut rig, undivided) = (Rig::new(&[]), undivided());
    rig.install(undivided.bytes());
    let refusal = fetch_extension(&mut rig, Rights::APPLICATION, "rogue").failure();
    assert!(refusal.message.contains("install it again"), "{refusal}");
    let token = rig.add_token(Rights::APPLICATION).secret;
    let with_token = || Client::builder().token(&token);
    for builder in [with_token(), with_token().embed(undivided.bytes()), Client::builder()] {
        let client = rig.connect_with(builder);
        let call = rig.call(client, way, "rogue.look", ());
        let call = rig.finish(call);
        assert_eq!(
            (call.result(), call.report.place, call.report.aborts),
            (Ok(()), Place::Server, 0)
        );
    }
}

#[test]
#[ignore = "a first compilation builds the toolkit"]
fn installing_the_same_source_again_adds_the_build_for_clients() {
    let (live, undivided) = (LiveServer::new(&[]), undivided());
    live.client.install(undivided.bytes(), Replace::Never).unwrap();
    let operator = live.client.with_timeout(std::time::Duration::from_secs(600));
    let source = Some(undivided.source().unwrap());
    operator.command(Command::Install { source, replace: Replace::IfCompatible }).unwrap();
    let client = live.connect().with_placement(Placement::Client);
    let (result, report) = client.invoke_with_report("rogue.look", ());
    assert_eq!((result, report.place), (Ok(()), Place::Client));
}

#[test]
fn a_clients_copy_cannot_be_installed() {
    let (live, copy) = (LiveServer::new(&[]), parse(ROGUE).for_clients().unwrap());
    expect_error(
        live.client.install(copy.bytes(), Replace::Always),
        ErrorKind::Invalid,
        "no source",
    );
}

/// A server that has only the first demands its bit.
#[test]
fn a_client_names_every_abi_that_it_runs() {
    assert_eq!(Raw::HELLO.abis, 1 << 1 | 1 << 2 | 1 << 3);
}

#[test]
fn a_client_that_has_only_the_first_abi_runs_the_extensions_that_need_no_more() {
    const CALLS: usize = 128;
    assert_eq!([PROBE, ROGUE].map(|it| parse(it).manifest().abi), [1, 2]);
    let (mut rig, _) = Rig::with_rogue(&[("workers", "1")]);
    let mut raw = rig.connect_raw();
    assert!(matches!(
        rig.ask(&mut raw, &Hello { abis: 1 << 1, ..Raw::HELLO }).reply(),
        Reply::Welcome(_)
    ));
    assert!(matches!(rig.ask(&mut raw, &Open { tenant: "", token: "" }).reply(), Reply::Opened(_)));
    for (function, moves) in [("probe.read_and_spin", true), ("rogue.pause", false)] {
        (0..CALLS).for_each(|_| raw.invoke(Placement::Auto, function, PAUSE));
        let is_pushback = |_: &usize| match rig.receive(&mut raw).reply() {
            Reply::Pushback(_) => true,
            Reply::Returned(_) => false,
            other => panic!("{other:?}"),
        };
        assert_eq!((0..CALLS).filter(is_pushback).count() > 0, moves, "{function}");
    }

    // It could not read a record that came with its expiry.
    let changes = [Change { time_ms: Some(60_000), ..change("key", Some(b"1")) }];
    rig.ask(&mut raw, &Write { changes: Items(changes.into_iter()) });
    let fetched = rig.ask(&mut raw, &fetch(code(PROBE, "probe.peek"), "key"));
    let Reply::Fetched(mut fetched) = fetched.reply() else { panic!("{fetched:?}") };
    assert_eq!(fetched.records.next().unwrap().unwrap().content, Content::Value(b"1"));
    let refused = rig.ask(&mut raw, &fetch(code(ROGUE, "rogue.look"), "key"));
    assert!(matches!(refused.reply(), Reply::Stale(_)), "{refused:?}");
}
