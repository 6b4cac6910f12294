//! Bad bytes on a socket get an error or a closed connection, and cost nobody else anything.

use std::cell::Cell;

use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};
use splinter_suite::{LiveServer, Raw, TABLE, frame};
use splinter_wire::request::{Address, Change, Control, Get, Hello, Open, Ping, Write};
use splinter_wire::{CallId, ErrorKind, Items, Limits, Message, Put, Reply, Route, SessionId};

/// A server with one worker, so that the bystander shares it with every offender.
struct Target {
    live: LiveServer,
    visits: Cell<i64>,
}

impl Target {
    fn new() -> Self {
        Self { live: LiveServer::new(&[("workers", "1")]), visits: Cell::new(0) }
    }

    fn connect(&self) -> Raw {
        Raw::connect(self.live.address())
    }

    fn open(&self) -> Raw {
        Raw::open(self.live.address())
    }

    /// For a test of the bytes or the order of a TCP stream.
    fn open_stream(&self) -> Raw {
        Raw::open_stream(self.live.address())
    }

    /// Checks that an old connection is served, and that a new one is too.
    #[track_caller]
    fn expect_unharmed(&self) {
        self.visits.update(|visits| visits + 1);
        assert_eq!(self.live.client.invoke("probe.add", ("visits", 1, 0)), Ok(self.visits.get()));
        expect_open(&mut self.open());
    }

    /// Sends bytes, and checks that the server gives this kind of reason and closes.
    #[track_caller]
    fn expect_closed_for(&self, mut raw: Raw, bytes: &[u8], kind: ErrorKind) {
        raw.write(bytes);
        let notice = raw.wait().expect("the server says why it closes");
        assert_eq!((notice.route.call, notice.failure().kind), (CallId(0), kind), "{bytes:?}");
        assert!(raw.wait().is_none());
        self.expect_unharmed();
    }
}

#[track_caller]
fn expect_open(raw: &mut Raw) {
    assert!(matches!(raw.ask(&Ping {}).reply(), Reply::Done(_)));
}

const ROUTE: Route = Route { session: SessionId(1), call: CallId(77), step: 0 };

fn body(message: &impl Put) -> Vec<u8> {
    let mut body = Vec::new();
    message.put(&mut body);
    body
}

fn framed<M: Message>(message: &M) -> Vec<u8> {
    frame(ROUTE, M::KIND, &body(message))
}

fn header(len: usize) -> Vec<u8> {
    [u32::try_from(len).unwrap(), ROUTE.session.0].map(u32::to_le_bytes).concat()
}

/// Puts 1 in `a` and 2 in `b`.
fn write_both() -> impl Message {
    let put =
        |key, value| Change { address: Address::new(TABLE.as_bytes(), key), value, time_ms: None };
    Write { changes: Items([put(b"a", Some(b"1")), put(b"b", Some(b"2"))].into_iter()) }
}

#[test]
fn garbage_closes_its_connection_before_and_after_the_handshake() {
    let (target, mut random) = (Target::new(), SmallRng::seed_from_u64(1));
    for round in 0..40 {
        let mut raw = if round % 2 == 0 { target.connect() } else { target.open_stream() };
        let mut garbage = vec![0; random.random_range(8..2000)];
        random.fill_bytes(&mut garbage);
        if round % 4 < 2 {
            // With a true length in front, the garbage gets as far as the messages.
            garbage = [header(garbage.len()), garbage].concat();
        }
        raw.write(&garbage);
        raw.stop_sending();
        while let Some(received) = raw.wait() {
            assert!(matches!(received.reply(), Reply::Failure(_)), "{:?}", received.reply());
        }
        target.expect_unharmed();
    }
}

#[test]
fn an_oversized_length_is_refused_before_its_bytes_come() {
    let target = Target::new();
    for len in [4097, u32::MAX as usize] {
        target.expect_closed_for(target.connect(), &header(len), ErrorKind::Limit);
    }
    for len in [Limits::default().frame_bytes() + 1, u32::MAX as usize] {
        target.expect_closed_for(target.open(), &header(len), ErrorKind::Limit);
    }
}

#[test]
fn a_misshapen_frame_closes_its_connection() {
    let target = Target::new();
    let mut overlong_message = framed(&Ping {});
    overlong_message[8] = 1;
    for bytes in [header(0), [header(14), vec![0; 14]].concat(), overlong_message] {
        target.expect_closed_for(target.connect(), &bytes, ErrorKind::Invalid);
        target.expect_closed_for(target.open(), &bytes, ErrorKind::Invalid);
    }
}

#[test]
fn a_handshake_that_is_wrong_closes_its_connection() {
    let target = Target::new();
    let cases = [
        (framed(&write_both()), ErrorKind::Invalid),
        (framed(&Open { tenant: "", token: "" }), ErrorKind::Invalid),
        (framed(&Hello { magic: *b"splutter", ..Raw::HELLO }), ErrorKind::Invalid),
        (frame(ROUTE, Hello::KIND, b"splinter"), ErrorKind::Invalid),
        (framed(&Hello { oldest: 2, newest: 9, ..Raw::HELLO }), ErrorKind::Unsupported),
    ];
    for (bytes, kind) in cases {
        target.expect_closed_for(target.connect(), &bytes, kind);
    }
    // A later client that still speaks this version is welcome, but must then open a session.
    let mut raw = target.connect();
    let welcome = raw.ask(&Hello { newest: 9, capabilities: u64::MAX, ..Raw::HELLO });
    assert!(
        matches!(welcome.reply(), Reply::Welcome(it) if (it.protocol, it.capabilities) == (1, 0))
    );
    target.expect_closed_for(raw, &framed(&write_both()), ErrorKind::Invalid);
    assert_eq!(target.live.load(["a", "b"]), [None; 2]);
}

#[test]
fn a_half_sent_frame_holds_nobody_up_and_has_no_effect_until_it_is_whole() {
    let (target, bytes) = (Target::new(), framed(&write_both()));
    let (mut greeting, mut huge) = (target.connect(), target.open_stream());
    greeting.write(&framed(&Raw::HELLO)[..20]);
    huge.write(&[header(Limits::default().frame_bytes()), bytes[8..].to_vec()].concat());
    for cut in 1..bytes.len() {
        let mut raw = target.open_stream();
        raw.write(&bytes[..cut]);
        target.expect_unharmed();
        raw.stop_sending();
        assert!(raw.wait().is_none());
    }
    let (mut raw, (start, end)) = (target.open_stream(), bytes.split_at(bytes.len() - 1));
    raw.write(start);
    assert_eq!(target.live.load(["a", "b"]), [None; 2]);
    raw.write(end);
    assert!(matches!(raw.wait().unwrap().reply(), Reply::Done(_)));
    assert_eq!(target.live.load(["a", "b"]), [Some(1), Some(2)]);
}

#[test]
fn a_malformed_body_gets_an_error_and_writes_nothing() {
    let (target, whole) = (Target::new(), body(&write_both()));
    let (mut raw, kind) = (target.open(), framed(&write_both())[12]);
    for cut in 0..whole.len() {
        assert_eq!(raw.ask_bytes(kind, &whole[..cut]).failure().kind, ErrorKind::Invalid);
    }
    // The list is as long as it says, and its first change is sound; the second is not.
    let mut unsound = whole;
    *unsound.last_mut().unwrap() = 2;
    let refusals = [
        raw.ask_bytes(kind, &unsound),
        raw.ask(&Get { table: b"", key: b"key" }),
        raw.ask(&Control { command: b"{", attachment: b"" }),
        raw.ask(&Raw::HELLO),
        raw.ask(&Open { tenant: "", token: "" }),
    ];
    assert_eq!(refusals.map(|refusal| refusal.failure().kind), [ErrorKind::Invalid; 5]);
    assert_eq!(target.live.load(["a", "b"]), [None; 2]);
    expect_open(&mut raw);
    target.expect_unharmed();
}

#[test]
fn random_bodies_of_every_kind_leave_the_connection_open() {
    let (target, mut random) = (Target::new(), SmallRng::seed_from_u64(2));
    let mut raw = target.open();
    // Kind 3 would end the session.
    for kind in (1..=17).filter(|&kind| kind != 3) {
        for _ in 0..300 {
            // Small bytes make lengths and flags that are often valid.
            let len = random.random_range(0..24);
            let body: Vec<u8> = (0..len).map(|_| random.random_range(0..4)).collect();
            raw.send_bytes(Route { call: CallId(u64::MAX), ..ROUTE }, kind, &body);
        }
        let ping = raw.send(&Ping {});
        let mut replies = std::iter::from_fn(|| raw.wait());
        let pong = replies.find(|received| received.route == ping).expect("it stays open");
        assert!(matches!(pong.reply(), Reply::Done(_)), "after kind {kind}: {:?}", pong.reply());
    }
    target.expect_unharmed();
}

#[test]
fn an_unknown_kind_or_command_gets_an_error_and_no_disconnect() {
    let target = Target::new();
    let mut raw = target.open();
    for kind in [0, 100, 200, 255] {
        assert_eq!(raw.ask_bytes(kind, b"\xffanything").failure().kind, ErrorKind::Unsupported);
    }
    let command = Control { command: br#"{"command": "levitate"}"#, attachment: b"" };
    assert_eq!(raw.ask(&command).failure().kind, ErrorKind::Unsupported);
    expect_open(&mut raw);
}

#[test]
fn a_request_in_a_session_that_is_not_open_is_refused() {
    let target = Target::new();
    let (mut raw, route) = (target.open(), Route { session: SessionId(2), ..ROUTE });
    raw.send_bytes(route, framed(&write_both())[12], &body(&write_both()));
    let refusal = raw.wait().unwrap();
    assert_eq!((refusal.route, refusal.failure().kind), (route, ErrorKind::Unauthenticated));
    assert_eq!(target.live.load(["a", "b"]), [None; 2]);
    expect_open(&mut raw);
}

#[test]
fn unknown_hints_are_skipped() {
    let target = Target::new();
    target.live.store(&[("a", 1)]);
    let (integer_hint, bytes_hint) = (vec![100, 0xff, 0x7f], vec![101, 3, 0xff, 0xff, 0xff]);
    let get = [body(&Get { table: TABLE.as_bytes(), key: b"a" }), integer_hint, bytes_hint];
    let received = target.open().ask_bytes(Get::KIND, &get.concat());
    assert!(matches!(received.reply(), Reply::Value(it) if it.value == Some(b"1")));
}

#[test]
fn a_client_that_does_not_read_holds_nobody_up_and_loses_no_reply() {
    let (target, value) = (Target::new(), vec![7; 256 << 10]);
    target.live.client.put(TABLE, "large", &value).unwrap();
    let mut deaf = target.open_stream();
    // The replies come to far more than the sockets and the server will buffer.
    let get = Get { table: TABLE.as_bytes(), key: b"large" };
    let routes: Vec<_> = (0..256).map(|_| deaf.send(&get)).collect();
    deaf.send(&write_both());
    (0..20).for_each(|_| target.expect_unharmed());
    assert_eq!(target.live.load(["a"]), [None], "the server read on without bound");
    for route in routes {
        let received = deaf.wait().unwrap();
        assert_eq!(received.route, route);
        assert!(matches!(received.reply(), Reply::Value(it) if it.value == Some(&value)));
    }
    assert!(matches!(deaf.wait().unwrap().reply(), Reply::Done(_)));
}
