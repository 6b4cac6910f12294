//! Who gets in, and the lives of tokens and tenants.

use std::io;
use std::net::TcpListener;

use splinter_client::control::{Answer, Command};
use splinter_client::{Client, ErrorKind, Placement, Result, blocking};
use splinter_server::{Server, StartError};
use splinter_suite::{
    Admin, LiveServer, OnTransport, PAUSE, PROBE, Raw, Rig, TABLE, Way, builder, config,
    expect_error, in_three_ways, wait_until,
};
use splinter_wire::request::Control;
use splinter_wire::{Reply, Rights};

const ADMIN_TOKEN: &str = "the operator's own secret";

in_three_ways!(a_call_whose_token_is_revoked_while_it_runs_writes_nothing);

#[test]
fn with_an_admin_token_every_session_authenticates() {
    let server = Server::start(config(&[]).admin_token(ADMIN_TOKEN).unwrap()).unwrap();
    let connect = |token: &str| {
        builder().token(token).connect_blocking(server.address()).map(OnTransport::on_transport)
    };
    let operator = connect(ADMIN_TOKEN).unwrap();
    let token = operator.add_tenant("shop");
    let shop = connect(&token.secret).unwrap();
    assert_eq!(shop.stats().tenant.name, "shop");
    assert_eq!(shop.open_session("shop", ADMIN_TOKEN).unwrap().stats().server.unwrap().tenants, 2);
    let (cut_short, longer) = (&token.secret[..token.secret.len() - 1], token.secret.clone() + "0");
    for wrong in ["", &ADMIN_TOKEN[1..], &token.id, cut_short, &longer] {
        expect_error(connect(wrong), ErrorKind::Unauthenticated, "token");
        // A connection is not trusted for having one good session.
        expect_error(operator.open_session("shop", wrong), ErrorKind::Unauthenticated, "token");
    }
}

#[test]
fn a_short_admin_token_is_refused() {
    let error = config(&[]).admin_token("short").unwrap_err();
    assert!(error.to_string().contains("16 to 512 bytes"), "{error}");
}

#[test]
fn an_open_server_refuses_any_address_but_loopback_before_it_binds() {
    // The port is taken, so an attempt to bind it would fail for another reason.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    let error = Server::start(config(&[]).listen(address)).unwrap_err();
    let StartError::Listen { cause, .. } = &error else { panic!("{error}") };
    assert_eq!(cause.kind(), io::ErrorKind::PermissionDenied);
    assert!(error.to_string().contains("no admin token"), "{error}");
}

#[test]
fn a_token_is_rotated_and_the_old_one_dies_on_its_live_connection() {
    let live = LiveServer::new(&[]);
    let (operator, old) = live.add_tenant("shop");
    let before = live.connect_as(&old.secret).unwrap();
    let new = operator.add_token(Rights::APPLICATION);
    let after = before.open_session("", &new.secret).unwrap();
    assert_eq!(before.invoke("probe.add", ("n", 1, 0)), Ok(1));
    assert_eq!(after.invoke("probe.add", ("n", 1, 0)), Ok(2));
    operator.command(Command::RevokeToken { id: old.id }).unwrap();
    expect_shut_out(&before);
    expect_error(live.connect_as(&old.secret), ErrorKind::Unauthenticated, "revoked");
    assert_eq!(after.invoke("probe.add", ("n", 1, 0)), Ok(3));
    let Ok(Answer::Tokens { tokens }) = operator.command(Command::ListTokens) else { panic!() };
    assert_eq!(tokens.into_iter().map(|token| token.id).collect::<Vec<_>>(), [new.id]);
}

#[track_caller]
fn expect_shut_out(client: &blocking::Client) {
    let mut attempts = vec![
        client.get(TABLE, "n").map(drop),
        client.put(TABLE, "n", "-1"),
        client.command(Command::Stats).map(drop),
    ];
    attempts.extend(Placement::ALL.iter().map(|&placement| {
        client.with_placement(placement).invoke::<i64>("probe.add", ("n", 1, 0)).map(drop)
    }));
    for attempt in attempts {
        expect_error(attempt, ErrorKind::Unauthenticated, "not open");
    }
}

fn a_call_whose_token_is_revoked_while_it_runs_writes_nothing(way: Way) {
    let mut rig = Rig::new(&[]);
    let (token, mut operator) = (rig.add_token(Rights::APPLICATION), rig.open_raw());
    let client = rig.connect_with(Client::builder().token(token.secret).embed(PROBE));
    let call = rig.begin(client, way, "probe.add", ("n", 1, 10 * PAUSE));
    // The call's company must end first, or it would be refused too.
    (0..200).for_each(|_| rig.step());
    let command = serde_json::to_vec(&Command::RevokeToken { id: token.id }).unwrap();
    let revoked = rig.ask(&mut operator, &Control { command: &command, attachment: &[] });
    assert!(matches!(revoked.reply(), Reply::Control(_)) && !rig.has_ended(call));
    expect_error(rig.finish(call).status(), ErrorKind::Unauthenticated, "revoked");
    assert_eq!(rig.stats().tenant.records, 0);
}

fn remove(live: &LiveServer, name: &str, force: bool) -> Result<Answer> {
    live.client.command(Command::RemoveTenant { name: name.into(), force })
}

#[test]
fn removing_a_tenant_needs_force_only_if_it_holds_something() {
    let live = LiveServer::new(&[]);
    let shop = live.connect_as(&live.client.add_tenant("shop").secret).unwrap();
    shop.put(TABLE, "key", "1").unwrap();
    expect_error(remove(&live, "shop", false), ErrorKind::NeedsForce, "1 records");
    assert_eq!(shop.delete(TABLE, "key"), Ok(true));
    assert_eq!(remove(&live, "shop", false), Ok(Answer::Done));
    expect_error(remove(&live, "shop", true), ErrorKind::NotFound, "shop");
    live.add_tenant("author");
    expect_error(remove(&live, "author", false), ErrorKind::NeedsForce, "1 extensions");
}

#[test]
fn a_tenant_that_is_made_again_has_nothing_of_the_old_one() {
    let live = LiveServer::new(&[]);
    let (_, token) = live.add_tenant("shop");
    let old = live.connect_as(&token.secret).unwrap();
    let old_history = Raw::open_as(live.address(), "shop", "").history();
    assert_eq!(old.invoke("probe.add", ("n", 1, 0)), Ok(1));
    let again = live.client.command(Command::AddTenant { name: "shop".into() });
    expect_error(again, ErrorKind::Exists, "shop");
    remove(&live, "shop", true).unwrap();
    let new = live.connect_as(&live.client.add_tenant("shop").secret).unwrap();
    expect_shut_out(&old);
    expect_error(live.connect_as(&token.secret), ErrorKind::Unauthenticated, "revoked");
    let held = new.stats().tenant;
    assert_eq!((held.records, held.extensions, held.used_bytes), (0, 0, 0));
    assert_eq!(new.get(TABLE, "n"), Ok(None));
    assert_ne!(Raw::open_as(live.address(), "shop", "").history(), old_history);
}

#[test]
fn a_connection_beyond_the_limit_is_turned_away_until_another_closes() {
    let live = LiveServer::new(&[("max-connections", "2")]);
    let second = live.connect();
    let refusal = Raw::connect(live.address()).wait().unwrap().failure();
    assert!(refusal.message.contains("max-connections"), "{refusal}");
    // The refusal races with the client's greeting, and must be heard whichever comes first.
    for _ in 0..200 {
        expect_error(live.connect_as(""), ErrorKind::Overloaded, "max-connections");
    }
    second.ping().unwrap();
    drop(second);
    wait_until(|| live.connect_as("").is_ok());
}

#[test]
fn a_tenant_at_its_limit_of_sessions_keeps_out_neither_others_nor_the_operator() {
    let live = LiveServer::new(&[("max-tenant-connections", "2")]);
    let [shop, bank] = ["shop", "bank"].map(|name| live.client.add_tenant(name).secret);
    let first = live.connect_as(&shop).unwrap();
    let second = first.open_session("", &shop).unwrap();
    for third in [live.connect_as(&shop), first.open_session("", &shop)] {
        expect_error(third, ErrorKind::Overloaded, "max-tenant-connections");
    }
    live.connect_as(&bank).unwrap().ping().unwrap();
    live.client.open_session("shop", "").unwrap().ping().unwrap();
    drop(second);
    wait_until(|| live.connect_as(&shop).is_ok());
}
