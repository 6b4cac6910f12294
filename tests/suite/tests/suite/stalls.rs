//! Either end may stop in the middle, and the other waits only so long. Time is virtual here.

use std::time::Duration;

use splinter_client::{Client, ErrorKind, Placement};
use splinter_suite::{PAUSE, PROBE, Raw, Rig, TABLE, Way, frame};
use splinter_wire::request::{Get, Ping};
use splinter_wire::{CallId, Message, Reply};

fn pass_seconds(rig: &mut Rig, seconds: u64) {
    for _ in 0..seconds {
        (0..4).for_each(|_| rig.step());
        rig.time.advance(1_000_000_000);
    }
    (0..4).for_each(|_| rig.step());
}

#[track_caller]
fn expect_closed_after(rig: &mut Rig, raw: &mut Raw, seconds: u64) {
    pass_seconds(rig, seconds - 1);
    assert!(raw.poll().is_none() && !raw.is_closed(), "it was closed early");
    pass_seconds(rig, 3);
    let notice = raw.poll().expect("the server says why it closes");
    assert_eq!((notice.route.call, notice.failure().kind), (CallId(0), ErrorKind::Disconnected));
    assert!(raw.poll().is_none() && raw.is_closed());
}

#[test]
fn a_connection_that_opens_no_session_is_closed_after_ten_seconds() {
    let mut rig = Rig::new(&[]);
    let mut silent = rig.connect_raw();
    expect_closed_after(&mut rig, &mut silent, 10);
    let mut greeted = rig.connect_raw();
    greeted.send(&Raw::HELLO);
    assert!(matches!(rig.receive(&mut greeted).reply(), Reply::Welcome(_)));
    expect_closed_after(&mut rig, &mut greeted, 10);
}

#[test]
fn a_half_sent_frame_closes_its_connection_after_thirty_seconds_and_an_idle_one_stays() {
    let mut rig = Rig::new(&[]);
    let (idle, mut raw) = (rig.connect(), rig.open_raw());
    let ping = frame(raw.fresh_route(), Ping::KIND, &[]);
    raw.write(&ping[..ping.len() - 1]);
    expect_closed_after(&mut rig, &mut raw, 30);
    pass_seconds(&mut rig, 100);
    assert_eq!(rig.load(idle, "key"), None);
}

#[test]
fn a_frame_that_arrives_slowly_is_served() {
    let mut rig = Rig::new(&[]);
    let mut raw = rig.open_raw();
    for byte in frame(raw.fresh_route(), Ping::KIND, &[]) {
        raw.write(&[byte]);
        pass_seconds(&mut rig, 20);
    }
    assert!(matches!(rig.receive(&mut raw).reply(), Reply::Done(_)));
}

#[test]
fn a_client_that_never_reads_is_not_read_from_and_is_closed_after_thirty_seconds() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let (client, mut deaf) = (rig.connect(), rig.open_raw());
    let put = rig.put(client, "large", vec![7; 256 << 10]);
    rig.finish(put).status().unwrap();
    (0..1000).for_each(|_| _ = deaf.send(&Get { table: TABLE.as_bytes(), key: b"large" }));
    rig.settle();
    pass_seconds(&mut rig, 28);
    let server = rig.stats().server.unwrap();
    assert!(server.workers[0].requests < 16, "the replies take unbounded memory: {server:?}");
    pass_seconds(&mut rig, 4);
    assert_eq!(rig.stats().server.unwrap().connections, server.connections - 1);
    assert_eq!(rig.load(client, "key"), None);
}

#[test]
fn after_a_timeout_only_a_write_that_was_sent_may_have_taken_effect() {
    let mut rig = Rig::new(&[("max-calls-in-flight", "1")]);
    let client = rig.connect_with(Client::builder().embed(PROBE).timeout(Duration::from_secs(1)));
    let running_here = rig.begin(client, Way::Client, "probe.add", ("here", 1, 50 * PAUSE));
    let operations = [
        (running_here, false),
        (rig.get(client, "put"), false),
        (rig.put(client, "put", "1"), true),
        (rig.invoke(client, Placement::Server, "probe.add", ("sent", 1, 0)), true),
        (rig.invoke(client, Placement::Server, "probe.add", ("queued", 1, 0)), false),
    ];
    rig.poll_clients();
    // The server serves what was sent, before it can hear that the client has given up.
    rig.are_clients_paused = true;
    rig.cable(client).delay_replies(true);
    rig.settle();
    rig.are_clients_paused = false;
    rig.time.advance(1_000_000_000);
    rig.poll_clients();
    for (tag, is_unknown) in operations {
        let error = rig.finish(tag).status().unwrap_err();
        let kind = if is_unknown { ErrorKind::OutcomeUnknown } else { ErrorKind::Timeout };
        assert_eq!((error.kind(), error.may_have_taken_effect()), (kind, is_unknown));
        assert!(error.message().contains("time allowed"), "{error}");
    }
    // The late replies must not be taken for those of later operations.
    rig.cable(client).delay_replies(false);
    let written = ["here", "put", "sent", "queued"].map(|key| rig.load(client, key));
    assert_eq!(written, [None, Some(1), Some(1), None]);
    let next = rig.invoke(client, Placement::Server, "probe.add", ("sent", 1, 0));
    assert_eq!(rig.finish(next).result(), Ok(2));
}
