//! Lasting sessions: who holds one, what it keeps, and how it ends. Time is virtual here.

use std::time::Duration;

use splinter_client::control::Command;
use splinter_client::{Client, ErrorKind, Placement};
use splinter_suite::{
    ClientId, FIRST_EDITION, PAUSE, PROBE, Raw, Rig, SECOND_EDITION, Said, Stop, Way, expect_error,
    expect_unknown, in_three_ways,
};
use splinter_wire::request::{Close, Ping, Resume};
use splinter_wire::{CallId, Reply, Rights, Route, SessionId};

use crate::faults::durable;
use crate::messages::{ack, plant, write};

in_three_ways!(
    a_client_that_a_late_resume_has_fenced_connects_again_and_writes,
    an_answer_is_kept_until_the_client_has_acknowledged_it_unasked,
    a_session_is_resumed_within_its_time_to_live,
    a_write_in_a_session_that_has_expired_has_an_unknown_outcome,
    a_token_that_is_revoked_while_its_client_is_away_ends_only_that_clients_work,
    a_call_that_took_effect_keeps_its_answer_when_its_extension_is_replaced_or_removed,
    a_call_that_did_not_take_effect_is_resent_to_the_extension_as_it_now_is,
);

/// The tenant's sessions, and the answers that they keep.
fn kept(rig: &mut Rig) -> (u64, u64) {
    let stats = rig.stats();
    (stats.sessions, stats.kept_answers)
}

fn increment(raw: &mut Raw, route: Route, yields: u32) {
    raw.invoke_as(route, Placement::Server, "probe.add", ("n", 1, yields));
}

#[test]
fn a_call_on_the_old_connection_cannot_take_effect_once_its_session_is_resumed() {
    let (mut rig, client) = durable(&[]);
    let mut old = rig.resume_raw(0);
    let route = old.fresh_route();
    increment(&mut old, route, 5 * PAUSE);
    (0..3).for_each(|_| rig.step());
    let mut new = rig.resume_raw(old.key());
    assert_eq!(new.key(), old.key());
    assert!(rig.is_computing(), "the call ended before it was fenced");
    rig.step_until(|rig| !rig.is_computing());
    let notice = old.poll().expect("the server says why it closes");
    assert_eq!((notice.route.call, notice.failure().kind), (CallId(0), ErrorKind::Disconnected));
    assert!(old.poll().is_none() && old.is_closed());
    assert_eq!(rig.load(client, "n"), None);
    increment(&mut new, route, 0);
    assert!(matches!(rig.receive(&mut new).reply(), Reply::Returned(_)));
    assert_eq!(rig.load(client, "n"), Some(1));
}

#[test]
fn the_old_connection_can_neither_acknowledge_nor_close_a_session_that_was_resumed() {
    let mut rig = Rig::new(&[]);
    let mut old = rig.resume_raw(0);
    rig.ask(&mut old, &write("key", Some(b"1")));
    let mut new = rig.resume_raw(old.key());
    old.send(&ack(100, &[]));
    old.send(&Close {});
    rig.settle();
    assert_eq!(kept(&mut rig), (1, 1));
    new.send(&Close {});
    rig.settle();
    assert_eq!(kept(&mut rig), (0, 0));
    assert_ne!(rig.resume_raw(old.key()).key(), old.key());
}

#[test]
fn another_tenant_cannot_resume_a_session_by_its_key() {
    let mut rig = Rig::new(&[]);
    rig.add_tenant("other");
    let mut own = rig.resume_raw(0);
    let mut other = rig.open_raw_as("other", "");
    let route = Route { session: SessionId(2), ..other.fresh_route() };
    other.send_as(route, &Resume { tenant: "other", token: "", key: own.key() });
    assert!(matches!(rig.receive(&mut other).reply(), Reply::Opened(it) if it.key != own.key()));
    assert!(matches!(rig.ask(&mut own, &write("key", None)).reply(), Reply::Done(_)));
}

#[test]
fn an_acknowledgement_whose_exceptions_are_out_of_order_frees_nothing() {
    let mut rig = Rig::new(&[]);
    let mut raw = rig.resume_raw(0);
    rig.ask(&mut raw, &write("key", Some(b"1")));
    let refusal = rig.ask(&mut raw, &ack(100, &[CallId(9), CallId(8)]));
    assert_eq!(refusal.failure().kind, ErrorKind::Invalid);
    assert!(matches!(rig.ask(&mut raw, &Ping {}).reply(), Reply::Done(_)));
    assert_eq!(kept(&mut rig), (1, 1));
}

/// Writes until a snapshot has replaced every log that there was.
pub(crate) fn force_snapshot(rig: &mut Rig) {
    let mut earlier = rig.disk().files();
    earlier.retain(|name, _| splinter_log::Name::parse(name).is_some());
    for _ in 0..1000 {
        plant(rig, "ballast", &[0; 64 << 10]);
        if rig.disk().files().keys().all(|name| !earlier.contains_key(name)) {
            return;
        }
    }
    panic!("no snapshot was taken");
}

#[test]
fn answers_last_through_a_snapshot_and_a_restart_until_they_are_acknowledged() {
    for (stop, snapshots) in Stop::ALL.into_iter().flat_map(|stop| [(stop, false), (stop, true)]) {
        let (mut rig, client) = durable(&[("snapshot-log-bytes", "4096")]);
        let mut raw = rig.resume_raw(0);
        // The first write makes the acknowledgement before it durable.
        let restart = |rig: &mut Rig| {
            plant(rig, "after", b"");
            if snapshots {
                force_snapshot(rig);
            }
            rig.restart(stop);
        };
        let answers = [(); 3].map(|()| {
            raw.invoke(Placement::Server, "probe.add", ("n", 1, 0));
            rig.receive(&mut raw)
        });
        assert_eq!(kept(&mut rig), (2, 3));
        let (unheard, next) = (&answers[1], raw.fresh_route().call.0);
        rig.settle();
        raw.send(&ack(next, &[unheard.route.call]));
        assert_eq!(kept(&mut rig), (2, 1));
        restart(&mut rig);
        assert_eq!(kept(&mut rig), (2, 1), "{stop:?}, {snapshots}");
        let mut raw = rig.resume_raw(raw.key());
        increment(&mut raw, unheard.route, 0);
        unheard.expect_repeated_by(&rig.receive(&mut raw));
        raw.send(&ack(next, &[]));
        assert_eq!(kept(&mut rig), (2, 0));
        restart(&mut rig);
        assert_eq!(kept(&mut rig), (2, 0), "{stop:?}, {snapshots}");
        assert_eq!(rig.load(client, "n"), Some(3));
    }
}

fn an_answer_is_kept_until_the_client_has_acknowledged_it_unasked(way: Way) {
    let (mut rig, client) = durable(&[]);
    let (call, _) = rig.lose_answer(client, way, "probe.add", ("n", 1, PAUSE));
    // This is half of the time after which the client would leave the silent server.
    rig.pass(Duration::from_secs(if rig.has_channels() { 1 } else { 5 }));
    assert!(kept(&mut rig).1 >= 1);
    rig.cable(client).cut();
    assert_eq!(rig.finish(call).result(), Ok(1));
    rig.pass(Duration::from_secs(2));
    assert_eq!(kept(&mut rig), (1, 0));
}

#[test]
fn a_busy_client_leaves_few_answers_kept() {
    let (mut rig, client) = durable(&[]);
    for round in 0..40 {
        let puts: Vec<_> = (0..100_u32).map(|key| rig.put(client, key, "value")).collect();
        puts.into_iter().for_each(|put| rig.finish(put).status().unwrap());
        assert!(kept(&mut rig).1 < 400, "in round {round}");
    }
}

/// A server whose sessions last for ten seconds, and a client that waits for longer.
fn short_lived() -> (Rig, ClientId) {
    let mut rig = Rig::new(&[("session-ttl-s", "10")]);
    let client = rig.connect_with(Client::builder().embed(PROBE).timeout(Duration::from_secs(99)));
    (rig, client)
}

fn mend(rig: &mut Rig, client: ClientId) {
    rig.cable(client).mend();
    rig.pass(Duration::from_secs(1));
}

fn a_session_is_resumed_within_its_time_to_live(way: Way) {
    let (mut rig, client) = short_lived();
    // Neither idleness on a connection nor an earlier absence counts.
    rig.pass(Duration::from_secs(60));
    for sum in 1..=3 {
        let (call, _) = rig.lose_answer(client, way, "probe.add", ("n", 1, PAUSE));
        rig.cable(client).take_down();
        rig.pass(Duration::from_secs(8));
        mend(&mut rig, client);
        assert_eq!(rig.finish(call).result(), Ok(sum));
    }
}

fn a_write_in_a_session_that_has_expired_has_an_unknown_outcome(way: Way) {
    let (mut rig, client) = short_lived();
    let (call, _) = rig.lose_answer(client, way, "probe.add", ("n", 1, PAUSE));
    let sent_get = rig.get(client, "n");
    rig.step();
    rig.cable(client).take_down();
    rig.pass(Duration::from_secs(16));
    assert_eq!(kept(&mut rig), (0, 0));
    let unsent_put = rig.put(client, "later", "1");
    mend(&mut rig, client);
    expect_unknown(rig.finish(call).status(), "no longer has the session");
    assert_eq!(rig.finish(sent_get).value(), Ok(Some(&b"1"[..])));
    assert_eq!(rig.finish(unsent_put).status(), Ok(()));
    assert_eq!(rig.run(client, way, "probe.add", ("n", 1, PAUSE)).result(), Ok(2));
}

#[test]
fn a_recovered_session_that_nobody_resumes_expires_for_good() {
    let (mut rig, client) = durable(&[("session-ttl-s", "10")]);
    rig.store(client, "key", Some(1));
    rig.cable(client).take_down();
    rig.restart(Stop::Crash);
    assert_eq!(kept(&mut rig), (1, 1));
    rig.pass(Duration::from_secs(16));
    assert_eq!(kept(&mut rig), (0, 0));
    rig.restart(Stop::Clean);
    assert_eq!(kept(&mut rig), (0, 0));
}

fn a_token_that_is_revoked_while_its_client_is_away_ends_only_that_clients_work(way: Way) {
    let (mut rig, other) = durable(&[]);
    let token = rig.add_token(Rights::to_run_on_client(false));
    let client = rig.connect_with(Client::builder().embed(PROBE).token(token.secret));
    let (call, _) = rig.lose_answer(client, way, "probe.add", ("n", 1, PAUSE));
    let (others_call, _) = rig.lose_answer(other, way, "probe.add", ("n", 1, PAUSE));
    [client, other].iter().for_each(|&it| rig.cable(it).take_down());
    rig.command("", &Command::RevokeToken { id: token.id }, &[]);
    [client, other].iter().for_each(|&it| mend(&mut rig, it));
    expect_unknown(rig.finish(call).status(), "token");
    let put = rig.put(client, "n", "0");
    expect_error(rig.finish(put).status(), ErrorKind::Unauthenticated, "token");
    assert_eq!(rig.finish(others_call).result(), Ok(2));
    assert_eq!(rig.load(other, "n"), Some(2));
}

/// A client of the first edition, which is installed.
fn with_edition() -> (Rig, ClientId) {
    let (mut rig, _) = durable(&[]);
    rig.install(FIRST_EDITION);
    let client = rig.connect_with(Client::builder().embed(FIRST_EDITION));
    (rig, client)
}

fn replace_or_remove(rig: &mut Rig, removes: bool) {
    if removes {
        rig.command("", &Command::RemoveExtension { name: "edition".into() }, &[]);
    } else {
        rig.install(SECOND_EDITION);
    }
}

fn signature(rig: &mut Rig, client: ClientId) -> Option<String> {
    let get = rig.get(client, "after");
    rig.finish(get).value().unwrap().map(|value| String::from_utf8_lossy(value).into())
}

fn a_call_that_took_effect_keeps_its_answer_when_its_extension_is_replaced_or_removed(way: Way) {
    for removes in [false, true] {
        let (mut rig, client) = with_edition();
        let (call, _) = rig.lose_answer(client, way, "edition.sign", ());
        replace_or_remove(&mut rig, removes);
        rig.restart(Stop::PowerLoss);
        assert_eq!(rig.finish(call).result(), Ok("first"));
        assert!(!rig.said(client).contains(&Said::Stale));
        assert_eq!(signature(&mut rig, client).as_deref(), Some("first"));
    }
}

fn a_call_that_did_not_take_effect_is_resent_to_the_extension_as_it_now_is(way: Way) {
    for removes in [false, true] {
        let (mut rig, client) = with_edition();
        let call = rig.begin(client, way, "edition.sign", ());
        rig.cable(client).take_down();
        rig.settle();
        replace_or_remove(&mut rig, removes);
        mend(&mut rig, client);
        let call = rig.finish(call);
        if removes {
            expect_error(call.status(), ErrorKind::NotFound, "edition");
        } else {
            assert_eq!(call.result(), Ok("second"));
        }
        assert_eq!(signature(&mut rig, client).as_deref(), (!removes).then_some("second"));
    }
}

fn a_client_that_a_late_resume_has_fenced_connects_again_and_writes(way: Way) {
    let (mut rig, client) = durable(&[]);
    let call = rig.begin(client, way, "probe.add", ("n", 1, PAUSE));
    let _late = rig.resume_raw(rig.tap(client).session_key());
    assert_eq!(rig.finish(call).result(), Ok(1));
    assert_eq!(rig.cable(client).dials_ns().len(), 2);
    assert_eq!(rig.load(client, "n"), Some(1));
}

#[test]
fn an_acknowledgement_may_except_only_so_many_answers_over_all_sessions() {
    let mut rig = Rig::new(&[]);
    let mut raw = rig.resume_raw(0);
    let second = Route { session: SessionId(2), ..raw.fresh_route() };
    raw.send_as(second, &Resume { tenant: "", token: "", key: 0 });
    assert!(matches!(rig.receive(&mut raw).reply(), Reply::Opened(_)));
    let calls: Vec<_> = (100..5100).map(CallId).collect();
    for (session, below) in [(SessionId(1), 6000), (SessionId(2), 6001)] {
        for &call in &calls {
            raw.send_as(Route { session, call, step: 0 }, &write("key", Some(b"1")));
            assert!(matches!(rig.receive(&mut raw).reply(), Reply::Done(_)));
        }
        raw.send(&ack(below, &calls));
    }
    assert_eq!(rig.receive(&mut raw).failure().kind, ErrorKind::Invalid);
}
