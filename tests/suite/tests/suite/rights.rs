//! What each right allows, and what may leave the server for a client that has it.

use splinter_client::control::Command;
use splinter_client::{Client, ErrorKind, Place, Placement, Replace, Result, blocking};
use splinter_suite::{
    Admin, ClientId, LiveServer, PAUSE, PROBE, ROGUE, Rig, Said, TABLE, Way, expect_error,
    in_three_ways,
};
use splinter_wire::{Reply, Rights};

use crate::messages::{code, commit, fetch};

in_three_ways!(
    a_read_only_function_that_writes_is_refused,
    a_token_that_cannot_write_takes_over_only_read_only_functions,
);

const TENANT_RIGHTS: [Rights; 5] =
    [Rights::INVOKE, Rights::READ, Rights::WRITE, Rights::INSTALL, Rights::ADMINISTER];

/// Tries each operation, and returns what it needs and what came of it.
fn try_everything(client: &blocking::Client) -> Vec<(Rights, Result<()>)> {
    let command = |command| client.command(command).map(drop);
    let name = || "absent".to_owned();
    vec![
        (Rights::NONE, client.ping()),
        (Rights::NONE, command(Command::Stats)),
        (Rights::NONE, command(Command::ListExtensions { name: None })),
        (Rights::INVOKE, client.invoke::<u32>("probe.spin", 1).map(drop)),
        (Rights::READ, client.get(TABLE, "key").map(drop)),
        (Rights::READ, client.multiget(TABLE, &["key"]).map(drop)),
        (Rights::READ, client.scan(TABLE).try_for_each(|pair| pair.map(drop))),
        (Rights::WRITE, client.put(TABLE, "key", "1")),
        (Rights::WRITE, client.multiput(TABLE, &[("key", "1")])),
        (Rights::WRITE, client.delete(TABLE, "key").map(drop)),
        (Rights::INVOKE.and(Rights::READ), command(Command::FetchExtension { name: name() })),
        (Rights::INSTALL, client.install(PROBE, Replace::Never).map(drop)),
        (Rights::INSTALL, command(Command::RemoveExtension { name: name() })),
        (Rights::ADMINISTER, command(Command::ListTokens)),
        (Rights::ADMINISTER, command(Command::RevokeToken { id: name() })),
        (Rights::OPERATE, command(Command::ListTenants)),
        (Rights::OPERATE, command(Command::AddTenant { name: name() })),
        (Rights::OPERATE, command(Command::RemoveTenant { name: name(), force: true })),
        (Rights::OPERATE, command(Command::SetQuota { name: "default".into(), bytes: None })),
        (Rights::OPERATE, command(Command::GetConfig { key: None })),
        (Rights::OPERATE, command(Command::SetConfig { key: "overload-k".into(), value: None })),
    ]
}

#[test]
fn every_set_of_rights_allows_its_own_operations_and_no_others() {
    let live = LiveServer::new(&[]);
    for set in 1..1 << TENANT_RIGHTS.len() {
        let chosen = (0..).zip(TENANT_RIGHTS).filter(|(bit, _)| set >> bit & 1 == 1);
        let rights = chosen.fold(Rights::NONE, |rights, (_, right)| rights.and(right));
        let client = live.connect_as(&live.client.add_token(rights).secret).unwrap();
        for (number, (needed, result)) in try_everything(&client).into_iter().enumerate() {
            // Only one who is allowed learns that what it named is absent.
            let kind = result.err().map(|error| error.kind());
            let allowed = [None, Some(ErrorKind::NotFound)].contains(&kind);
            assert_eq!(allowed, rights.allow(needed), "operation {number} with {rights}: {kind:?}");
            assert!(allowed || kind == Some(ErrorKind::Denied), "{number}, {rights}: {kind:?}");
        }
    }
}

#[test]
fn a_token_gives_away_no_right_that_it_lacks() {
    let live = LiveServer::new(&[]);
    let add = |rights| Command::AddToken { rights, label: String::new() };
    let connect = |rights| live.connect_as(&live.client.add_token(rights).secret).unwrap();
    let administrator = connect(Rights::ADMINISTER.and(Rights::READ));
    let reader = live.connect_as(&administrator.add_token(Rights::READ).secret).unwrap();
    expect_error(reader.command(add(Rights::READ)), ErrorKind::Denied, "administer");
    expect_error(administrator.command(add(Rights::INSTALL)), ErrorKind::Denied, "install");
    expect_error(live.client.command(add(Rights::ALL)), ErrorKind::Invalid, "a tenant's rights");
}

fn connect_with_rights(rig: &mut Rig, rights: Rights) -> ClientId {
    let token = rig.add_token(rights).secret;
    rig.connect_with(Client::builder().token(token).embed(PROBE).embed(ROGUE))
}

/// Overloads the one worker from a raw connection, and counts the pushbacks that it is sent.
fn pushbacks_under_overload(rights: Rights, placement: Placement, function: &str) -> usize {
    const CALLS: usize = 128;
    let (mut rig, _) = Rig::with_rogue(&[("workers", "1")]);
    let token = rig.add_token(rights).secret;
    let mut raw = rig.open_raw_as("", &token);
    (0..CALLS).for_each(|_| raw.invoke(placement, function, ()));
    let is_pushback = |_: &usize| match rig.receive(&mut raw).reply() {
        Reply::Pushback(_) => true,
        Reply::Returned(_) => false,
        other => panic!("{other:?}"),
    };
    (0..CALLS).filter(is_pushback).count()
}

#[test]
fn under_overload_a_call_is_pushed_back_only_if_its_token_and_its_function_allow() {
    let cases = [
        (Rights::APPLICATION, "probe.pair", true),
        (Rights::INVOKE.and(Rights::READ), "rogue.look", true),
        (Rights::INVOKE, "probe.pair", false),
        (Rights::INVOKE, "rogue.look", false),
        (Rights::INVOKE.and(Rights::WRITE), "probe.pair", false),
        (Rights::INVOKE.and(Rights::READ), "probe.pair", false),
        (Rights::APPLICATION, "rogue.confide", false),
    ];
    for placement in [Placement::Auto, Placement::Asfp] {
        for (rights, function, moves) in cases {
            let count = pushbacks_under_overload(rights, placement, function);
            assert_eq!(count > 0, moves, "{function} with {rights} under {placement}: {count}");
        }
    }
}

#[test]
fn a_forged_fetch_or_commit_needs_the_rights_of_plain_operations() {
    let (mut rig, client) = Rig::with_rogue(&[]);
    let (add, look) = (code(PROBE, "probe.add"), code(ROGUE, "rogue.look"));
    let reader = Rights::INVOKE.and(Rights::READ);
    // The rights and the code, and whether they get a record and whether they commit a write.
    let cases = [
        (Rights::APPLICATION, add, true, true),
        (Rights::APPLICATION, look, true, false),
        (Rights::APPLICATION, code(ROGUE, "rogue.confide"), false, false),
        (Rights::INVOKE, add, false, false),
        (Rights::INVOKE, look, false, false),
        (Rights::INVOKE.and(Rights::WRITE), add, false, false),
        (reader, add, false, false),
        (reader, look, true, false),
    ];
    for (rights, code, reads, writes) in cases {
        rig.store(client, "key", Some(1));
        let token = rig.add_token(rights).secret;
        let mut raw = rig.open_raw_as("", &token);
        let (fetch, commit) = (fetch(code, "key"), commit(code, raw.history(), "key"));
        let has_read = matches!(rig.ask(&mut raw, &fetch).reply(), Reply::Fetched(_));
        let is_done = matches!(rig.ask(&mut raw, &commit).reply(), Reply::Done(_));
        assert_eq!((has_read, is_done), (reads, writes), "{rights}, {code:?}");
        assert_eq!(rig.load(client, "key"), Some(if writes { -1 } else { 1 }));
    }
}

#[test]
fn an_invoke_only_token_writes_through_a_function_that_stays_on_the_server() {
    let mut rig = Rig::new(&[]);
    let client = connect_with_rights(&mut rig, Rights::INVOKE);
    for (sum, way) in (1..).zip(Way::ALL) {
        let call = rig.call(client, way, "probe.add", ("n", 1, PAUSE));
        assert_eq!(rig.finish(call).result(), Ok(sum));
        assert_eq!(rig.said(client), [Said::Invoke, Said::Returned]);
    }
}

#[test]
fn a_server_only_function_stays_there_whatever_is_asked() {
    let (mut rig, client) = Rig::with_rogue(&[]);
    for way in Way::ALL {
        let call = rig.call(client, way, "rogue.confide", ());
        assert_eq!(rig.finish(call).result(), Ok(()));
        assert_eq!(rig.said(client), [Said::Invoke, Said::Returned]);
    }
}

fn a_read_only_function_that_writes_is_refused(way: Way) {
    let (mut rig, client) = Rig::with_rogue(&[]);
    let status = rig.run(client, way, "rogue.scribble", ()).status();
    expect_error(status, ErrorKind::Denied, "rogue.scribble is marked read-only");
    assert_eq!(rig.load(client, "trace"), None);
}

fn a_token_that_cannot_write_takes_over_only_read_only_functions(way: Way) {
    let (mut rig, _) = Rig::with_rogue(&[]);
    let reader = connect_with_rights(&mut rig, Rights::INVOKE.and(Rights::READ));
    assert_eq!(rig.run(reader, way, "rogue.look", ()).result(), Ok(()));
    let call = rig.call(reader, way, "probe.add", ("n", 1, PAUSE));
    let call = rig.finish(call);
    assert_eq!((call.result(), call.report.place), (Ok(1), Place::Server));
}
