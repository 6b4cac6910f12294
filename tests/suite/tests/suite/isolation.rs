//! A tenant reaches nothing of another's.

use splinter_client::control::{Answer, Command};
use splinter_client::{ErrorKind, Placement, Replace};
use splinter_suite::{Admin, LiveServer, PROBE, ROGUE, Raw, TABLE, builder, expect_error};
use splinter_wire::request::Get;
use splinter_wire::{Message, Put, Reply, Rights, Route, SessionId};

use crate::messages::{code, commit, fetch};

/// A default tenant with a record, a table, the rogue and some history, and the secret of another
/// tenant's token that has every right that a tenant can have.
fn victim_and_intruder() -> (LiveServer, String) {
    let live = LiveServer::new(&[("workers", "1")]);
    live.client.install(ROGUE, Replace::Never).unwrap();
    assert_eq!(live.client.invoke("probe.add", ("secret", 42, 0)), Ok(42));
    live.client.put("ledger", "key", "value").unwrap();
    let rights = Rights::APPLICATION.and(Rights::INSTALL).and(Rights::ADMINISTER);
    let secret = live.add_tenant("intruder").0.add_token(rights).secret;
    (live, secret)
}

#[test]
fn a_tenant_neither_reads_nor_writes_anothers_records() {
    let (live, secret) = victim_and_intruder();
    // Sharing a connection with the operator gives it nothing either.
    for intruder in [live.connect_as(&secret), live.client.open_session("", &secret)] {
        let intruder = intruder.unwrap();
        assert_eq!(intruder.get(TABLE, "secret"), Ok(None));
        assert_eq!(intruder.multiget("ledger", &["key"]), Ok(vec![None]));
        assert_eq!(intruder.scan("ledger").count(), 0);
        assert_eq!(intruder.delete(TABLE, "secret"), Ok(false));
        for (sum, &placement) in (1..).zip(Placement::ALL) {
            let intruder = intruder.with_placement(placement);
            assert_eq!(intruder.invoke("probe.add", ("secret", 1, 0)), Ok(sum));
        }
        intruder.put(TABLE, "secret", "-1").unwrap();
        assert_eq!(intruder.delete(TABLE, "secret"), Ok(true));
        assert_eq!(live.load(["secret"]), [Some(42)]);
    }
}

#[test]
fn a_token_opens_no_session_in_another_tenant() {
    let (live, secret) = victim_and_intruder();
    for tenant in ["default", "nobody"] {
        let builder = builder().token(&secret).tenant(tenant);
        expect_error(builder.connect_blocking(live.address()), ErrorKind::Denied, "belongs to");
        let intruder = live.connect_as(&secret).unwrap();
        expect_error(intruder.open_session(tenant, &secret), ErrorKind::Denied, "belongs to");
    }
}

#[test]
fn a_forged_fetch_or_commit_reaches_only_the_forgers_tenant() {
    let (live, secret) = victim_and_intruder();
    let (victim, mut raw) = (Raw::open(live.address()), Raw::open_as(live.address(), "", &secret));
    let (shared, private) = (code(PROBE, "probe.add"), code(ROGUE, "rogue.lease"));
    let fetched = raw.ask(&fetch(shared, "secret"));
    let Reply::Fetched(fetched) = fetched.reply() else { panic!("{fetched:?}") };
    assert_eq!(
        fetched.records.map(|seen| seen.unwrap().content).collect::<Vec<_>>(),
        [splinter_wire::reply::Content::Absent]
    );
    assert!(matches!(raw.ask(&fetch(private, "secret")).reply(), Reply::Stale(_)));
    let (theirs, own) = (victim.history(), raw.history());
    assert!(matches!(raw.ask(&commit(private, theirs, "secret")).reply(), Reply::Stale(_)));
    assert!(matches!(raw.ask(&commit(shared, theirs, "secret")).reply(), Reply::Conflict(_)));
    assert!(matches!(raw.ask(&commit(shared, own, "secret")).reply(), Reply::Done(_)));
    assert_eq!(live.load(["secret"]), [Some(42)]);
    assert_eq!(live.connect_as(&secret).unwrap().get(TABLE, "secret"), Ok(Some(b"-1".into())));
}

#[test]
fn the_number_of_another_connections_session_means_nothing() {
    let (live, secret) = victim_and_intruder();
    let _sessions = [(); 4].map(|()| live.client.open_session("default", "").unwrap());
    let (mut raw, mut get) = (Raw::open_as(live.address(), "", &secret), Vec::new());
    Get { table: TABLE.as_bytes(), key: b"secret" }.put(&mut get);
    for session in [0, 2, 3, 4, 5, 6].map(SessionId) {
        let route = Route { session, ..raw.fresh_route() };
        raw.send_bytes(route, Get::KIND, &get);
        assert_eq!(raw.wait().unwrap().failure().kind, ErrorKind::Unauthenticated);
    }
}

#[test]
fn a_tenant_cannot_list_fetch_call_or_remove_anothers_code() {
    let (live, secret) = victim_and_intruder();
    let (intruder, name) = (live.connect_as(&secret).unwrap(), || "rogue".to_owned());
    let commands = [
        Command::FetchExtension { name: name() },
        Command::ListExtensions { name: Some(name()) },
        Command::RemoveExtension { name: name() },
    ];
    for command in commands {
        expect_error(intruder.command(command), ErrorKind::NotFound, "rogue");
    }
    for &placement in Placement::ALL {
        let call = intruder.with_placement(placement).invoke::<()>("rogue.look", ());
        expect_error(call, ErrorKind::NotFound, "rogue");
    }
    // Both tenants have the probe, and so share one library.
    intruder.command(Command::RemoveExtension { name: "probe".into() }).unwrap();
    let listed = intruder.command(Command::ListExtensions { name: None });
    assert_eq!(listed, Ok(Answer::Extensions { extensions: Vec::new() }));
    assert_eq!(live.client.invoke("rogue.look", ()), Ok(()));
    assert_eq!(live.client.invoke("probe.add", ("secret", 1, 0)), Ok(43));
}

#[test]
fn a_tenant_sees_only_its_own_statistics() {
    let (live, secret) = victim_and_intruder();
    let (victims, stats) = (live.client.stats(), live.connect_as(&secret).unwrap().stats());
    assert_eq!((victims.tenant.records, victims.tables.len(), victims.functions.len()), (2, 2, 1));
    assert_eq!((&*stats.tenant.name, stats.tenant.records), ("intruder", 0));
    assert_eq!((stats.server, stats.tables, stats.functions), (None, Vec::new(), Vec::new()));
}

#[test]
fn a_tenant_neither_sees_nor_revokes_anothers_tokens() {
    let (live, secret) = victim_and_intruder();
    let (intruder, token) =
        (live.connect_as(&secret).unwrap(), live.client.add_token(Rights::READ));
    let Ok(Answer::Tokens { tokens }) = intruder.command(Command::ListTokens) else { panic!() };
    assert_eq!(tokens.iter().map(|token| &*token.tenant).collect::<Vec<_>>(), ["intruder"; 2]);
    let revoked = intruder.command(Command::RevokeToken { id: token.id });
    expect_error(revoked, ErrorKind::NotFound, "no token");
    assert_eq!(
        live.connect_as(&token.secret).unwrap().get(TABLE, "secret"),
        Ok(Some(b"42".into()))
    );
}
