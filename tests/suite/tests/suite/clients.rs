//! The clients that have threads: under tokio, blocking, and when the server is not there.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::pin::pin;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use splinter_client::{Client, ErrorKind, Place, Placement, blocking};
use splinter_suite::{
    Admin, LiveServer, OnTransport, PAUSE, PROBE, Relay, TABLE, WAIT_MAX, builder, expect_error,
    expect_unknown, patient, race, wait_until,
};
use tokio::task::JoinSet;

/// More yields than any test waits for.
const ENDLESS: u32 = u32::MAX;

/// Runs a future on a tokio runtime with two threads.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build();
    runtime.unwrap().block_on(future)
}

/// Polls a future once, which submits its operation.
pub(crate) fn submit(future: std::pin::Pin<&mut impl Future>) {
    assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

const _: () = {
    const fn is_shareable<T: Clone + Send + Sync + 'static>() {}
    is_shareable::<Client>();
    is_shareable::<blocking::Client>();
};

#[test]
fn every_operation_can_be_spawned_on_tokio() {
    let live = LiveServer::new(&[]);
    let address = live.address();
    let task = async move {
        let client = builder().connect(address).await?.on_transport().open_session("", "").await?;
        client.ping().await?;
        client.put(TABLE, "a", "1").await?;
        client.multiput(TABLE, &[("b", "2"), ("c", "3")]).await?;
        assert_eq!(client.invoke::<i64>("probe.add", ("a", 4, 0)).await?, 5);
        assert_eq!(client.get(TABLE, "a").await?, Some(b"5".to_vec()));
        assert!(client.delete(TABLE, "a").await? && client.delete(TABLE, "b").await?);
        assert_eq!(client.multiget(TABLE, &["b", "c"]).await?, [None, Some(b"3".to_vec())]);
        client.scan(TABLE).next().await
    };
    let first = block_on(async { tokio::spawn(task).await.unwrap() });
    assert_eq!(first, Ok(Some((b"c".to_vec(), b"3".to_vec()))));
}

#[test]
fn tasks_in_every_placement_share_one_client_and_a_small_window() {
    const TASKS: usize = 200;
    let live = LiveServer::new(&[("max-calls-in-flight", "16")]);
    let mut sums = block_on(async {
        let mut tasks = JoinSet::new();
        for &placement in Placement::ALL.iter().cycle().take(TASKS) {
            let client = live.client.as_async().with_placement(placement);
            tasks.spawn(
                async move { client.invoke::<i64>("probe.add", ("n", 1, 20)).await.unwrap() },
            );
        }
        tasks.join_all().await
    });
    sums.sort_unstable();
    assert!(sums.iter().copied().eq(1..=TASKS as i64), "{sums:?}");
}

#[test]
fn pushed_back_calls_finish_on_the_clients_compute_threads() {
    let (live, began) = (LiveServer::new(&[]), Instant::now());
    block_on(async {
        let builder = builder().embed(PROBE).fetch_code(false).compute_threads(2);
        let client = builder.connect(live.address()).await.unwrap().on_transport();
        for round in 1_i64.. {
            let mut tasks = JoinSet::new();
            for key in 0..32 {
                let (client, arguments) = (client.clone(), (key.to_string(), 1, PAUSE));
                tasks.spawn(async move { client.invoke_with_report("probe.add", arguments).await });
            }
            let calls = tasks.join_all().await;
            assert!(calls.iter().all(|(sum, _)| *sum == Ok(round)), "{calls:?}");
            if calls.iter().any(|(_, report)| report.place == Place::PushedBack) {
                break;
            }
            assert!(began.elapsed() < WAIT_MAX, "no call was pushed back");
        }
    });
}

#[test]
fn many_threads_share_one_blocking_client() {
    let live = LiveServer::new(&[]);
    thread::scope(|scope| {
        for (key, &placement) in (0..8_u32).zip(Placement::ALL.iter().cycle()) {
            let client = live.client.with_placement(placement);
            scope.spawn(move || {
                for round in 0..50_u32 {
                    client.put(TABLE, key, round.to_be_bytes()).unwrap();
                    client.invoke::<i64>("probe.add", ("n", 1, 0)).unwrap();
                    assert_eq!(client.get(TABLE, key), Ok(Some(round.to_be_bytes().to_vec())));
                }
            });
        }
    });
    assert_eq!(live.load(["n"]), [Some(400)]);
}

#[test]
fn with_no_compute_threads_or_no_code_a_call_for_the_client_runs_on_the_server() {
    let live = LiveServer::new(&[]);
    let builder = || builder().placement(Placement::Client);
    let cases = [
        (builder(), Place::Client),
        (builder().embed(PROBE).fetch_code(false), Place::Client),
        (builder().fetch_code(false), Place::Server),
        (builder().embed(PROBE).compute_threads(0), Place::Server),
    ];
    for (sum, (builder, place)) in (1..).zip(cases) {
        let client = live.connect_with(builder).unwrap();
        let (result, report) = client.invoke_with_report("probe.add", ("n", 1, 0));
        assert_eq!((result, report.place), (Ok(sum), place));
    }
}

#[test]
fn a_call_that_times_out_says_whether_it_may_have_taken_effect_and_the_client_goes_on() {
    let live = LiveServer::new(&[("max-cpu-ms", "600000")]);
    for (placement, is_unknown) in [(Placement::Client, false), (Placement::Server, true)] {
        let client = live.client.with_placement(placement);
        let hasty = client.with_timeout(Duration::from_millis(50));
        let error = hasty.invoke::<u32>("probe.spin", ENDLESS).unwrap_err();
        let kind = if is_unknown { ErrorKind::OutcomeUnknown } else { ErrorKind::Timeout };
        assert_eq!((error.kind(), error.may_have_taken_effect()), (kind, is_unknown));
        assert!(error.message().contains("time allowed"), "{error}");
        assert_eq!(client.invoke("probe.spin", 3), Ok(3));
    }
}

#[test]
fn dropping_a_calls_future_stops_it_on_the_server() {
    let live = LiveServer::new(&[("workers", "1"), ("max-cpu-ms", "600000")]);
    let client = live.connect().with_placement(Placement::Server);
    let passes = || live.client.stats().server.unwrap().workers[0].passes;
    // An idle worker makes only the few passes that the question itself takes.
    let is_running = || {
        let before = passes();
        thread::sleep(Duration::from_millis(20));
        passes() > before + 50
    };
    let mut call = Box::pin(client.as_async().invoke::<i64>("probe.add", ("n", 1, ENDLESS)));
    submit(call.as_mut());
    wait_until(is_running);
    drop(call);
    wait_until(|| (0..3).all(|_| !is_running()));
    assert_eq!(client.invoke("probe.add", ("n", 1, 0)), Ok(1));
}

/// A server, and a client whose later connections can reach no other test's server on that port.
fn behind_relay() -> (LiveServer, Relay, blocking::Client) {
    let live = LiveServer::new(&[("max-cpu-ms", "600000")]);
    let relay = Relay::to(live.address());
    let client = relay.connect(patient().placement(Placement::Server));
    relay.point_at(None);
    (live, relay, client)
}

#[test]
fn a_server_that_stops_first_answers_the_call_in_flight() {
    let (live, _relay, client) = behind_relay();
    let mut call = pin!(client.as_async().invoke::<i64>("probe.add", ("n", 1, 200 * PAUSE)));
    submit(call.as_mut());
    client.ping().unwrap();
    live.stop();
    assert_eq!(block_on(call), Ok(1));
}

#[test]
fn a_server_that_is_gone_leaves_the_call_in_flight_unknown_and_later_ones_without_effect() {
    let (live, relay, client) = behind_relay();
    let mut call = pin!(client.as_async().invoke::<u32>("probe.spin", ENDLESS));
    submit(call.as_mut());
    client.ping().unwrap();
    drop(live);
    // Once a get has failed so, the client knows that the connection is lost.
    let hasty = client.with_timeout(Duration::from_millis(20));
    wait_until(|| hasty.get(TABLE, "key").unwrap_err().kind() == ErrorKind::Unreachable);
    expect_error(hasty.put(TABLE, "key", "value"), ErrorKind::Unreachable, "time allowed");
    let successor = LiveServer::new(&[]);
    relay.point_at(Some(successor.address()));
    expect_unknown(block_on(call), "no longer has the session");
    assert_eq!(client.get(TABLE, "key"), Ok(None));
}

/// The error from connecting to a listener that answers with `greeting` and then closes.
fn error_from_listener(greeting: &[u8]) -> splinter_client::Error {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = || blocking::Client::connect(listener.local_addr().unwrap()).unwrap_err();
    let answer = || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(greeting).unwrap();
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        // Closing with the hello unread would reset the connection, greeting and all.
        drop(socket.read_to_end(&mut Vec::new()));
    };
    race(connect, answer).0
}

#[test]
fn a_listener_that_is_not_splinter_is_unreachable() {
    for greeting in
        [&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], b"-ERR unknown command\r\n", &[0; 64]]
    {
        let error = error_from_listener(greeting);
        assert_eq!((error.kind(), error.may_have_taken_effect()), (ErrorKind::Unreachable, false));
        assert!(error.message().contains("no Splinter server"), "{error}");
    }
}

#[test]
fn a_listener_that_closes_without_a_welcome_is_unreachable() {
    let error = error_from_listener(b"");
    assert_eq!((error.kind(), error.may_have_taken_effect()), (ErrorKind::Unreachable, false));
}
