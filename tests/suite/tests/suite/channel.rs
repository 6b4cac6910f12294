//! The datagram channel itself, on the kernel's UDP whichever transport the other tests use.

use std::collections::{HashMap, HashSet};
use std::net::{SocketAddr, UdpSocket};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_client::control::{PortStats, WorkerStats};
use splinter_client::{Builder, Client, Datagrams, Placement, Replace, blocking};
use splinter_server::{Config, Server};
use splinter_suite::{
    Admin, PAUSE, PROBE, Passing, Raw, Relay, TABLE, Transport, WAIT_MAX, in_own_process,
    intercept, race, sift, tcp_config, wait_until,
};
use splinter_wire::request::{Get, Ping};
use splinter_wire::{Hints, Outbox, Reply, channel};

use crate::clients::{block_on, submit};
use crate::messages::write;
use crate::tls;

/// A server with one worker unless told otherwise, and a client that stays on TCP.
struct Host {
    checker: blocking::Client,
    builder: Builder,
    server: Server,
}

/// The datagrams of one client: whether each is a reply, the server's port, and the bytes.
type Recording = Arc<Mutex<Vec<(bool, SocketAddr, Vec<u8>)>>>;

impl Host {
    fn new(settings: &[(&str, &str)]) -> Self {
        let config = tcp_config(&[&[("workers", "1")], settings].concat());
        Self::start(Transport::Udp.offer(config), Client::builder())
    }

    fn start(config: Config, builder: Builder) -> Self {
        let (server, builder) = (Server::start(config).unwrap(), builder.timeout(WAIT_MAX));
        let checker = builder.clone().connect_blocking(server.address()).unwrap();
        checker.install(PROBE, Replace::Never).unwrap();
        Self { checker, builder, server }
    }

    fn ask_for(&self, network: Datagrams) -> blocking::Client {
        self.builder.clone().datagrams(network).connect_blocking(self.server.address()).unwrap()
    }

    fn connect(&self, network: Datagrams) -> blocking::Client {
        opened(self.ask_for(network))
    }

    fn workers(&self) -> Vec<WorkerStats> {
        self.checker.stats().server.unwrap().workers
    }

    fn port(&self) -> PortStats {
        self.workers().remove(0).port.unwrap()
    }

    fn connections(&self) -> u64 {
        self.checker.stats().server.unwrap().connections
    }
}

/// Waits until both ends have opened the channel, which the server does on the first request.
fn opened(client: blocking::Client) -> blocking::Client {
    wait_until(|| client.transport() == "udp");
    client.ping().unwrap();
    client
}

fn recorded() -> (Datagrams, Recording) {
    let recording = Recording::default();
    let shared = recording.clone();
    let network = sift(Datagrams::udp(), move |it| {
        shared.lock().push((it.is_incoming, it.peer, it.bytes.to_vec()));
        true
    });
    (network, recording)
}

/// Forgets the datagrams so far, and returns their sizes: those sent, and those received.
fn take_sizes(recording: &Recording) -> [Vec<usize>; 2] {
    let all = std::mem::take(&mut *recording.lock());
    [false, true].map(|way| all.iter().filter(|it| it.0 == way).map(|it| it.2.len()).collect())
}

fn expect_stored(client: &blocking::Client, key: &str, value: &[u8]) {
    client.put(TABLE, key, value).unwrap();
    assert!(client.get(TABLE, key).unwrap().unwrap() == value);
}

/// Increments from a thread in each placement, and checks that every sum is seen once.
fn expect_exact_count(client: &blocking::Client, calls_each: usize) {
    let increment = |placement| {
        let client = client.with_placement(placement);
        let add = |_| client.invoke::<usize>("probe.add", ("n", 1, 5)).unwrap();
        (0..calls_each).map(add).collect::<Vec<_>>()
    };
    let mut sums: Vec<_> = thread::scope(|scope| {
        let callers: Vec<_> =
            Placement::ALL.iter().map(|&it| scope.spawn(move || increment(it))).collect();
        callers.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    sums.sort_unstable();
    assert!(sums.iter().copied().eq(1..=sums.len()), "{sums:?}");
    assert_eq!(client.get(TABLE, "n"), Ok(Some(sums.len().to_string().into())));
}

#[test]
fn large_messages_go_over_tcp_beside_small_ones_on_the_channel() {
    let (host, (network, recording)) = (Host::new(&[]), recorded());
    let (client, large) = (host.connect(network), vec![7; 2 << 20]);
    take_sizes(&recording);
    thread::scope(|scope| {
        scope.spawn(|| (0..4).for_each(|cut| expect_stored(&client, "large", &large[cut..])));
        (0..100).for_each(|round| expect_stored(&client, "small", &[round; 500]));
    });
    for sizes in take_sizes(&recording) {
        assert!(sizes.iter().filter(|&&size| size > 500).count() >= 100);
        assert!(sizes.iter().sum::<usize>() < large.len());
    }
}

#[test]
fn a_path_that_is_blocked_either_way_or_too_narrow_leaves_the_client_on_tcp() {
    let blocks: [fn(bool, usize) -> bool; 3] =
        [|is_reply, _| is_reply, |is_reply, _| !is_reply, |_, len| len > 1000];
    for blocks in blocks {
        let (host, lost) = (Host::new(&[]), Arc::new(AtomicUsize::new(0)));
        let counted = lost.clone();
        let client = host.ask_for(sift(Datagrams::udp(), move |it| {
            let is_lost = blocks(it.is_incoming, it.bytes.len());
            counted.fetch_add(is_lost.into(), SeqCst);
            !is_lost
        }));
        wait_until(|| lost.load(SeqCst) >= 3);
        expect_exact_count(&client, 5);
        assert_eq!((client.transport(), host.port().resent), ("tcp", 0));
    }
}

/// A client whose channel, once open, loses the datagrams that `is_lost` picks.
fn afflicted(
    host: &Host,
    is_lost: impl Fn(Passing<'_>) -> bool + Send + Sync + 'static,
) -> blocking::Client {
    let is_armed = Arc::new(AtomicBool::new(false));
    let armed = is_armed.clone();
    let client =
        host.connect(sift(Datagrams::udp(), move |it| !(armed.load(SeqCst) && is_lost(it))));
    is_armed.store(true, SeqCst);
    client
}

/// Runs a test for the direction of requests and for that of replies, at once.
fn each_way(test: impl Fn(bool) + Sync) {
    race(|| test(false), || test(true));
}

#[test]
fn a_channel_that_dies_one_way_under_load_gives_way_to_tcp_and_the_count_is_exact() {
    each_way(|is_reply| {
        let (host, passed) = (Host::new(&[]), AtomicUsize::new(0));
        let client = afflicted(&host, move |it| {
            it.is_incoming == is_reply && passed.fetch_add(1, SeqCst) >= 20
        });
        expect_exact_count(&client, 50);
        assert_eq!(client.transport(), "tcp");
        wait_until(|| host.connections() == 2);
    });
}

#[test]
fn a_path_that_narrows_gives_way_to_tcp_though_short_datagrams_still_pass() {
    each_way(|is_reply| {
        let host = Host::new(&[]);
        let client =
            afflicted(&host, move |it| it.is_incoming == is_reply && it.bytes.len() > 1000);
        thread::scope(|scope| {
            let long = scope.spawn(|| expect_stored(&client, "key", &[7; 1200]));
            while !long.is_finished() {
                client.ping().unwrap();
                thread::sleep(Duration::from_millis(100));
            }
        });
        assert_eq!(client.transport(), "tcp");
    });
}

#[test]
fn a_reply_that_was_given_up_in_an_outage_comes_once_the_path_is_back() {
    /// A server rests after this many tries in silence.
    const TRIES: usize = 12;
    /// A datagram of up to this size has no message.
    const BARE_BYTES_MAX: usize = 64;
    #[derive(Default)]
    struct Outage {
        has_ack: bool,
        tries: usize,
        channels: HashSet<Option<u64>>,
    }
    let (host, outage) = (Host::new(&[]), Arc::new(Mutex::new(Outage::default())));
    host.checker.install(splinter_ext::QUEUE, Replace::Never).unwrap();
    let shared = outage.clone();
    let client = afflicted(&host, move |it| {
        let mut outage = shared.lock();
        outage.channels.insert(channel::channel_of(it.bytes));
        match (it.is_incoming, it.bytes.len()) {
            _ if outage.tries == TRIES => return false,
            (true, 1000..) => outage.tries += 1,
            (true, len) => outage.has_ack |= len <= BARE_BYTES_MAX,
            (false, _) => return outage.tries > 0,
        }
        it.bytes.len() >= 1000
    });
    // The call waits, so that it is acknowledged before the outage. If its ACK could be lost with its
    // reply, both ends would go on sending, and would rightly give the channel up.
    let mut take =
        pin!(client.as_async().invoke::<serde::de::IgnoredAny>("queue.take", ("q", 60_000)));
    submit(take.as_mut());
    wait_until(|| outage.lock().has_ack);
    host.checker.invoke::<u64>("queue.push", ("q", "x".repeat(1100))).unwrap();
    block_on(take).unwrap();
    let outage = outage.lock();
    assert_eq!((outage.tries, outage.channels.len(), client.transport()), (TRIES, 1, "udp"));
}

#[test]
fn a_server_that_stops_sends_over_tcp_the_replies_that_its_channel_has_lost() {
    let host = Host::new(&[]);
    let client = afflicted(&host, |it| it.is_incoming);
    let mut put = pin!(client.as_async().put(TABLE, "key", "value"));
    submit(put.as_mut());
    wait_until(|| host.checker.get(TABLE, "key").unwrap().is_some());
    host.server.stop();
    assert_eq!(block_on(put), Ok(()));
}

#[test]
fn the_channel_is_served_while_a_long_frame_is_half_way_over_tcp() {
    let (host, value) = (Host::new(&[]), vec![7; 64 << 10]);
    let mut raw = Raw::open_stream(host.server.address()).with_channel(&Datagrams::udp());
    let (route, mut outbox) = (raw.fresh_route(), Outbox::default());
    outbox.push(route, &write("long", Some(&value)), Hints::NONE);
    for piece in outbox.pending().chunks(10_000) {
        assert!(matches!(raw.ask(&Ping {}).reply(), Reply::Done(_)));
        raw.write(piece);
    }
    assert_eq!(raw.wait().unwrap().route, route);
    assert!(host.checker.get(TABLE, "long") == Ok(Some(value)));
}

#[test]
fn loss_duplication_and_reordering_leave_the_count_exact() {
    let host = Host::new(&[]);
    let state = Mutex::new((SmallRng::seed_from_u64(1), HashMap::new()));
    let network = intercept(Datagrams::udp(), move |it, pass| {
        let (random, held) = &mut *state.lock();
        match random.random_range(0..10) {
            0 => {}
            1 => (0..2).for_each(|_| pass(it.bytes)),
            // It is overtaken by all that come before the next one is held.
            2 => held.insert(it.is_incoming, it.bytes.to_vec()).iter().for_each(|late| pass(late)),
            _ => pass(it.bytes),
        }
    });
    let relay = Relay::to(host.server.address());
    let client = host.builder.clone().datagrams(network).connect_blocking(relay.address());
    let client = opened(client.unwrap());
    expect_exact_count(&client, 50);
    assert_eq!((client.transport(), relay.passed()), ("udp", 1), "the channel did not cope");
    let port = host.port();
    assert!(port.resent > 0 && port.refused > 0, "{port:?}");
}

#[test]
fn strange_malformed_and_replayed_datagrams_get_no_reply_and_leave_no_state() {
    let (host, (network, recording)) = (Host::new(&[]), recorded());
    let client = host.connect(network);
    assert_eq!(client.invoke("probe.add", ("n", 1, 0)), Ok(1));
    // The probe is among these, and so are the server's own datagrams.
    let genuine: Vec<_> = recording.lock().iter().map(|it| it.2.clone()).collect();
    client.ping().unwrap();
    let (mut random, mut bad) = (SmallRng::seed_from_u64(2), genuine.clone());
    for datagram in &genuine {
        bad.extend([1, 8, 16, 31, datagram.len() - 1].map(|len| datagram[..len].to_vec()));
        bad.extend([0, 4, 9, 16, datagram.len() - 1].map(|place| {
            let mut altered = datagram.clone();
            altered[place] ^= 1;
            altered
        }));
    }
    bad.extend((1..40).map(|len| (0..len * len).map(|_| random.random()).collect::<Vec<u8>>()));
    let (stranger, mut refused) = (UdpSocket::bind("127.0.0.1:0").unwrap(), 0);
    let mut expect_refused = |datagrams: &[Vec<u8>]| {
        for batch in datagrams.chunks(16) {
            for datagram in batch {
                stranger.send_to(datagram, host.server.datagram_addresses()[0]).unwrap();
            }
            refused += batch.len() as u64;
            wait_until(|| host.port().refused == refused);
        }
    };
    expect_refused(&bad);
    assert_eq!(client.invoke("probe.add", ("n", 1, 0)), Ok(2));
    assert_eq!((client.transport(), host.connections()), ("udp", 2));
    drop(client);
    wait_until(|| host.connections() == 1);
    // The last ACKs of the channel may have been refused too.
    let before = host.port();
    for datagram in &genuine {
        stranger.send_to(datagram, host.server.datagram_addresses()[0]).unwrap();
    }
    wait_until(|| host.port().refused >= before.refused + genuine.len() as u64);
    let (port, stats) = (host.port(), host.checker.stats());
    assert_eq!((port.sent, port.received), (before.sent, before.received));
    assert_eq!((host.connections(), stats.sessions), (1, 1));
    assert_eq!(host.checker.get(TABLE, "n"), Ok(Some(b"2".into())));
    stranger.set_nonblocking(true).unwrap();
    assert_eq!(stranger.recv(&mut [0; 1]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn a_server_with_no_channel_serves_a_client_that_asks_for_one() {
    let (host, (network, recording)) =
        (Host::start(tcp_config(&[]), Client::builder()), recorded());
    let client = host.ask_for(network);
    expect_exact_count(&client, 5);
    assert_eq!((client.transport(), recording.lock().len()), ("tcp", 0));
    assert!(host.workers().iter().all(|worker| worker.port.is_none()));
}

#[test]
fn under_tls_no_datagram_holds_plaintext() {
    let (certificate, key) = tls::certify(tls::LOOPBACK);
    let config = tcp_config(&[]).tls(certificate.as_bytes(), key.as_bytes()).unwrap();
    let builder = Client::builder().tls_with_roots(certificate);
    let (host, (network, recording)) =
        (Host::start(Transport::Udp.offer(config), builder), recorded());
    let (client, word) = (host.connect(network), "a secret");
    take_sizes(&recording);
    expect_stored(&client, word, word.repeat(100).as_bytes());
    for (_, _, datagram) in recording.lock().iter() {
        assert!(!datagram.windows(word.len()).any(|part| part == word.as_bytes()));
    }
    assert!(take_sizes(&recording).iter().all(|sizes| sizes.iter().any(|&size| size > 800)));
}

#[test]
fn a_tenant_is_steered_to_the_port_of_its_worker() {
    let host = Host::new(&[("workers", "3")]);
    let visit = |token: &str| {
        let ((network, recording), before) = (recorded(), host.workers());
        let builder = host.builder.clone().token(token).datagrams(network);
        let client = opened(builder.connect_blocking(host.server.address()).unwrap());
        (0..50).for_each(|_| assert_eq!(client.get(TABLE, "key"), Ok(None)));
        drop(client);
        wait_until(|| host.connections() == 1);
        let ports: HashSet<_> = recording.lock().iter().map(|it| it.1.to_string()).collect();
        assert_eq!(ports.len(), 1);
        for (before, after) in before.into_iter().zip(host.workers()) {
            let (earlier, port) = (before.port.unwrap(), after.port.unwrap());
            if ports.contains(&port.address) {
                assert!(after.requests >= before.requests + 50);
                assert!(port.received >= earlier.received + 50);
            } else {
                assert_eq!(port.received, earlier.received);
            }
        }
        ports
    };
    let tokens = ["one", "two", "three"].map(|name| host.checker.add_tenant(name).secret);
    let homes = tokens.each_ref().map(|token| visit(token));
    assert!(homes.iter().any(|home| *home != homes[0]), "all went to {:?}", homes[0]);
    for tenant in [2, 0, 1] {
        assert_eq!(visit(&tokens[tenant]), homes[tenant]);
    }
}

#[test]
fn idle_workers_steal_calls_that_came_to_another_port() {
    let host = Host::new(&[("workers", "3")]);
    let builder = host.builder.clone().datagrams(Datagrams::udp()).placement(Placement::Server);
    let mut client = builder.connect_polled(host.server.address()).unwrap();
    wait_until(|| {
        client.poll(None);
        client.transport() == "udp"
    });
    wait_until(|| {
        (0..32).for_each(|tag| client.invoke(tag, "probe.spin", PAUSE));
        while client.in_flight() > 0 {
            client.poll(None);
            while let Some(call) = client.next_completion() {
                assert_eq!(call.result(), Ok(PAUSE));
            }
        }
        let is_thief = |it: WorkerStats| it.stolen > 0 && it.port.unwrap().received == 0;
        host.workers().into_iter().any(is_thief)
    });
    assert_eq!(client.transport(), "udp");
}

#[test]
fn the_mtu_bounds_every_datagram_and_decides_what_fits() {
    for mtu in [576, 1500, 9000] {
        let (host, (network, recording)) = (Host::new(&[("mtu", &mtu.to_string())]), recorded());
        let (client, full) = (host.connect(network), channel::datagram_bytes(mtu));
        assert_eq!(take_sizes(&recording).map(|sizes| sizes[0]), [full; 2], "the probes");
        expect_stored(&client, "key", &vec![1; full - 160]);
        assert!(take_sizes(&recording).iter().all(|it| it.iter().any(|&size| size > full - 160)));
        (full - 160..=full).for_each(|len| expect_stored(&client, "key", &vec![len as u8; len]));
        assert!(take_sizes(&recording).concat().iter().all(|&size| size <= full));
        assert_eq!(client.transport(), "udp");
    }
    for mtu in ["575", "9001"] {
        assert!(tcp_config(&[]).set("mtu", mtu).unwrap_err().to_string().contains("mtu"));
    }
}

#[test]
fn the_cost_of_a_request_is_measured_for_each_carrier() {
    let host = Host::new(&[]);
    let costs = || {
        let worker = host.workers().remove(0);
        (worker.request_ns, worker.port.unwrap().request_ns)
    };
    wait_until(|| host.checker.get(TABLE, "key").is_ok() && costs().0 > Some(0));
    assert_eq!(costs().1, None);
    let client = host.connect(Datagrams::udp());
    wait_until(|| client.get(TABLE, "key").is_ok() && costs().1 > Some(0));
    drop(client);
    wait_until(|| host.connections() == 1);
    let (on_tcp, on_channel) = costs();
    wait_until(|| costs().0 != on_tcp);
    assert_eq!(costs().1, on_channel);
}

#[test]
fn a_client_that_does_not_read_its_channel_is_bounded_and_loses_no_reply() {
    let (host, value) = (Host::new(&[]), vec![7; 1200]);
    host.checker.put(TABLE, "key", &value).unwrap();
    let mut deaf = Raw::open_stream(host.server.address()).with_channel(&Datagrams::udp());
    // The replies come to more than twice what the two ends will buffer.
    let get = Get { table: TABLE.as_bytes(), key: b"key" };
    let mut routes: HashSet<_> = (0..2500).map(|_| deaf.send(&get).call).collect();
    let last = deaf.send(&write("last", Some(b"1")));
    let neighbour = host.connect(Datagrams::udp());
    (0..20).for_each(|round| expect_stored(&neighbour, "other", &[round]));
    assert_eq!(host.checker.get(TABLE, "last"), Ok(None), "the server read on without bound");
    routes.insert(last.call);
    while !routes.is_empty() {
        let received = deaf.wait().unwrap();
        assert!(routes.remove(&received.route.call));
        let is_value = matches!(received.reply(), Reply::Value(it) if it.value == Some(&value));
        assert_eq!(is_value, received.route != last);
    }
    assert_eq!(host.checker.get(TABLE, "last"), Ok(Some(b"1".into())));
    assert!(host.port().sent >= 2500);
}

fn process_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn an_idle_server_with_an_open_channel_sleeps_until_a_datagram_comes() {
    in_own_process(
        "channel::an_idle_server_with_an_open_channel_sleeps_until_a_datagram_comes",
        || {
            let (host, (network, recording)) = (Host::new(&[("workers", "3")]), recorded());
            let client = host.connect(network);
            wait_until(|| {
                let before = process_time();
                take_sizes(&recording);
                thread::sleep(Duration::from_millis(200));
                process_time() - before < Duration::from_millis(2) && recording.lock().is_empty()
            });
            expect_stored(&client, "key", b"value");
            assert_eq!(client.transport(), "udp");
        },
    );
}
