//! The clients that have threads, over sockets that break and servers that come and go.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use splinter_client::control::{Answer, Command};
use splinter_client::{Builder, ErrorKind, Placement, Replace, blocking};
use splinter_server::Server;
use splinter_suite::{
    Admin, LiveServer, OnTransport, PAUSE, PROBE, ROGUE, Raw, Relay, TABLE, Transport, config,
    expect_error, expect_unknown, patient, wait_until,
};
use splinter_wire::Rights;
use splinter_wire::request::Ping;

use crate::clients::{block_on, submit};
use crate::tls;

/// Loses the answers to increments in each placement, on connections made by `builder`.
fn expect_exact_count(server: &Server, builder: Builder) {
    let (relay, checker) =
        (Relay::to(server.address()), builder.clone().connect_blocking(server.address()).unwrap());
    checker.install(PROBE, Replace::Never).unwrap();
    let client = relay.connect(builder);
    for (sum, &placement) in (1_i64..).zip(Placement::ALL) {
        let client = client.with_placement(placement).on_transport();
        relay.lose_replies();
        let mut call = pin!(client.as_async().invoke::<i64>("probe.add", ("n", 1, 0)));
        submit(call.as_mut());
        // A call on the client gets no further than its first question.
        if placement != Placement::Client {
            wait_until(|| checker.get(TABLE, "n").unwrap() == Some(sum.to_string().into()));
        }
        relay.cut();
        assert_eq!(block_on(call), Ok(sum));
        assert_eq!(checker.get(TABLE, "n"), Ok(Some(sum.to_string().into())));
    }
    assert_eq!(relay.passed(), 1 + Placement::ALL.len());
}

#[test]
fn an_increment_counts_once_when_its_socket_is_cut() {
    expect_exact_count(&Server::start(config(&[])).unwrap(), patient());
}

#[test]
fn an_increment_counts_once_when_its_socket_is_cut_under_tls() {
    let (server, builder) = tls::serve(tls::LOOPBACK);
    expect_exact_count(&server, builder);
}

#[test]
fn a_client_does_not_reconnect_to_a_server_with_a_certificate_that_it_does_not_trust() {
    let ((server, builder), (stranger, _)) = (tls::serve(tls::LOOPBACK), tls::serve(tls::LOOPBACK));
    let relay = Relay::to(server.address());
    let client = relay.connect(builder);
    client.put(TABLE, "key", "value").unwrap();
    relay.point_at(Some(stranger.address()));
    // A channel lives on until its ends learn of the cut.
    relay.lose_replies();
    relay.cut();
    let mut get = pin!(client.as_async().get(TABLE, "key"));
    submit(get.as_mut());
    wait_until(|| relay.passed() >= 3);
    relay.point_at(Some(server.address()));
    assert_eq!(block_on(get), Ok(Some(b"value".to_vec())));
}

#[test]
fn a_server_that_has_stopped_frees_its_directory_though_a_slow_lane_still_runs() {
    let directory = tempfile::tempdir().unwrap();
    let start = || Server::start(config(&[("max-cpu-ms", "500")]).data_dir(directory.path()));
    let server = start().unwrap();
    let client = patient().connect_blocking(server.address()).unwrap();
    client.install(ROGUE, Replace::Never).unwrap();
    let mut raw = Raw::open(server.address());
    raw.invoke(Placement::Server, "rogue.spin_forever", 0);
    wait_until(|| client.stats().functions.iter().any(|function| function.slow_lane > 0));
    drop(server);
    start().unwrap();
}

#[test]
fn threads_in_every_placement_carry_on_while_a_server_on_real_files_restarts() {
    let directory = tempfile::tempdir().unwrap();
    let start = || {
        let config = config(&[("snapshot-log-bytes", "4096")]);
        Server::start(config.data_dir(directory.path())).unwrap()
    };
    let mut server = start();
    let relay = Relay::to(server.address());
    let client = relay.connect(patient());
    client.install(PROBE, Replace::Never).unwrap();
    let (calls, is_over) = (AtomicI64::new(0), AtomicBool::new(false));
    let increment = |placement| {
        let (client, mut sums) = (client.with_placement(placement), Vec::new());
        while !is_over.load(SeqCst) {
            sums.push(client.invoke::<i64>("probe.add", ("n", 1, PAUSE / 4)).unwrap());
            calls.fetch_add(1, SeqCst);
        }
        sums
    };
    let (mut sums, _server) = thread::scope(|scope| {
        let callers: Vec<_> =
            Placement::ALL.iter().map(|&it| scope.spawn(move || increment(it))).collect();
        for round in 0..6 {
            client.as_async().on_transport();
            let earlier = calls.load(SeqCst);
            wait_until(|| calls.load(SeqCst) >= earlier + 20);
            // Its port may be another test's as soon as it has gone.
            relay.point_at(None);
            if round % 2 == 0 {
                server.stop()
            } else {
                drop(server)
            }
            server = start();
            relay.point_at(Some(server.address()));
        }
        is_over.store(true, SeqCst);
        (callers.into_iter().flat_map(|it| it.join().unwrap()).collect::<Vec<_>>(), server)
    });
    sums.sort_unstable();
    assert!(sums.iter().copied().eq(1..=calls.load(SeqCst)), "{sums:?}");
    assert_eq!(client.get(TABLE, "n"), Ok(Some(sums.len().to_string().into())));
    assert_eq!(relay.passed(), 7, "a server that was running lost a connection");
}

fn count_tokens(client: &blocking::Client) -> usize {
    match client.command(Command::ListTokens).unwrap() {
        Answer::Tokens { tokens } => tokens.len(),
        other => panic!("{other:?} are no tokens"),
    }
}

#[test]
fn a_command_that_changes_something_is_not_resent_and_one_that_only_looks_is() {
    let live = LiveServer::new(&[]);
    let (relay, tokens) = (Relay::to(live.address()), count_tokens(&live.client));
    let client = relay.connect(patient());
    relay.lose_replies();
    let add = Command::AddToken { rights: Rights::READ, label: String::new() };
    let mut look = pin!(client.as_async().control(&Command::Stats, &[]));
    let mut change = pin!(client.as_async().control(&add, &[]));
    submit(look.as_mut());
    submit(change.as_mut());
    wait_until(|| count_tokens(&live.client) > tokens);
    relay.cut();
    expect_unknown(block_on(change), "connection");
    assert!(matches!(block_on(look), Ok(Answer::Stats(_))));
    assert_eq!(count_tokens(&client), tokens + 1);
}

#[test]
fn a_token_that_is_revoked_while_the_connection_is_down_harms_no_other_session_on_it() {
    // The server closes a connection whose first session it refuses, so both orders matter.
    for revoked in 0..2 {
        let live = LiveServer::new(&[]);
        let (relay, tokens) =
            (Relay::to(live.address()), ["one", "two"].map(|it| live.add_tenant(it)));
        let first = relay.connect(patient().token(&tokens[0].1.secret));
        let second = first.open_session("", &tokens[1].1.secret).unwrap();
        // A pushback would be lost with the other replies, and its call would not commit.
        let clients = [first, second].map(|client| client.with_placement(Placement::Server));
        relay.lose_replies();
        let mut calls = clients.each_ref().map(|client| {
            let mut call = Box::pin(client.as_async().invoke::<i64>("probe.add", ("n", 1, 0)));
            submit(call.as_mut());
            call
        });
        wait_until(|| {
            tokens.iter().all(|(operator, _)| operator.get(TABLE, "n").unwrap().is_some())
        });
        relay.point_at(None);
        relay.cut();
        let (operator, token) = &tokens[revoked];
        operator.command(Command::RevokeToken { id: token.id.clone() }).unwrap();
        relay.point_at(Some(live.address()));
        expect_unknown(block_on(&mut calls[revoked]), "token");
        assert_eq!(block_on(&mut calls[1 - revoked]), Ok(1));
        expect_error(clients[revoked].put(TABLE, "n", "0"), ErrorKind::Unauthenticated, "token");
        assert_eq!(clients[1 - revoked].invoke("probe.add", ("n", 1, 0)), Ok(2));
    }
}

#[test]
fn an_operation_has_its_whole_timeout_however_long_ago_its_client_last_acted() {
    let (live, timeout) = (LiveServer::new(&[]), Duration::from_secs(2));
    let connect = |_| patient().timeout(timeout).connect_polled(live.address()).unwrap();
    let mut clients = [0, 1].map(connect);
    clients.iter_mut().for_each(|client| client.put(1, TABLE, "key", "early"));
    clients[0].flush();
    clients[1].poll(Some(Duration::ZERO));
    let began = Instant::now();
    wait_until(|| began.elapsed() > timeout);
    for client in &mut clients {
        client.put(2, TABLE, "key", "late");
        while client.in_flight() > 0 {
            client.poll(None);
            while let Some(completion) = client.next_completion() {
                assert!(completion.tag == 1 || completion.status().is_ok(), "{completion:?}");
            }
        }
    }
}

#[test]
fn a_client_that_is_dropped_leaves_no_session_behind() {
    let live = LiveServer::new(&[]);
    let threaded = live.connect();
    let second = threaded.open_session("", "").unwrap();
    let polled = patient().connect_polled(live.address()).unwrap().on_transport();
    second.put(TABLE, "key", "value").unwrap();
    assert_eq!(live.client.stats().sessions, 4);
    drop((threaded, second, polled));
    wait_until(|| live.client.stats().sessions == 1);
    assert_eq!(live.client.stats().kept_answers, 0);
}

#[test]
fn a_server_that_stops_first_answers_the_commands_that_wait_for_its_disk() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::start(config(&[]).data_dir(directory.path())).unwrap();
    let mut operator = Raw::open(server.address());
    // Each has a sync of its own.
    let add = Command::AddToken { rights: Rights::READ, label: String::new() };
    (0..8).for_each(|_| operator.command(&add, &[]));
    let ping = operator.send(&Ping {});
    // A server that stops says again over TCP what its channel has no ACK for.
    let (has_channel, mut heard) = (Transport::chosen() != Transport::Tcp, HashSet::new());
    let mut replies = std::iter::from_fn(|| operator.wait())
        .filter(|it| heard.insert(it.route.call) || !has_channel);
    let early = replies.by_ref().take_while(|received| received.route != ping).count();
    server.stop();
    assert_eq!(early + replies.filter(|it| matches!(it.answer(), Answer::Token { .. })).count(), 8);
}

#[test]
fn a_client_tries_each_address_of_its_list_at_first_and_after_a_loss() {
    let [first, second] = [(); 2].map(|()| Server::start(config(&[])).unwrap());
    // This one takes connections and closes them, as a proxy does whose server is down.
    let closer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let closing = closer.local_addr().unwrap();
    let closer = thread::spawn(move || closer.incoming().take(2).for_each(drop));
    let list = format!("127.0.0.1:0,{closing},{},{}", first.address(), second.address());
    assert!(patient().connect_polled(&list).is_ok());
    let client = patient().connect_blocking(&list).unwrap();
    closer.join().unwrap();

    let direct = patient().connect_blocking(second.address()).unwrap();
    direct.put(TABLE, "where", "second").unwrap();
    assert_eq!(client.get(TABLE, "where"), Ok(None));
    drop(first);
    assert_eq!(client.get(TABLE, "where"), Ok(Some("second".into())));
}
