//! What a Redis client sends between `MULTI` and `EXEC` is one transaction, with or without calls.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use splinter_api::codec;
use splinter_client::{Placement, Replace};
use splinter_log::memory::MemoryDisk;
use splinter_server::Server;
use splinter_suite::{Admin, ROGUE, Rig, Stop, WAIT_MAX, patient, tcp_config};
use splinter_wire::Hints;
use splinter_wire::request::Invoke;

use crate::resp::Caller;

/// Commands that change nothing that the tests look at: no call, a short one and a long one.
const EXTRAS: [(&str, &str); 3] =
    [("PING", "+PONG"), ("FCALL probe.spin 0 0", ":0"), ("FCALL probe.spin 0 300", ":300")];

/// The reply to the `EXEC` of these commands.
fn exec(caller: &mut Caller, rig: &mut Rig, lines: &str) -> String {
    caller.ask(rig, &format!("MULTI|{lines}"));
    caller.send("EXEC");
    await_reply(caller, rig)
}

fn await_reply(caller: &mut Caller, rig: &mut Rig) -> String {
    let mut reply = String::new();
    rig.step_until(|rig| {
        reply += &caller.hear(rig);
        !reply.is_empty()
    });
    reply
}

#[test]
fn commands_and_calls_see_each_others_writes_and_a_call_never_waits() {
    let mut rig = Rig::new(&[]);
    let mut caller = Caller::new(&mut rig);
    rig.install(splinter_ext::KV);
    rig.install(splinter_ext::QUEUE);
    let lines = "SET n 1|FCALL kv.increment 0 default n 2|INCR n|FCALL_RO kv.get 0 default n|DEL n|\
                 FCALL_JSON kv.get '[\"default\",\"n\"]'";
    assert_eq!(exec(&mut caller, &mut rig, lines), "*6|+OK|:3|:4|$1|4|:1|$4|null|");
    let take = "FCALL queue.take 0 q 60000";
    let reply = exec(
        &mut caller,
        &mut rig,
        &format!("SET n 1|{take}|FCALL queue.push 0 q job|{take}|{take}"),
    );
    assert!(reply.starts_with("*5|+OK|$-1|:1|*8|") && reply.contains("|job|"), "{reply}");
    assert!(reply.ends_with("|$-1|"), "{reply}");
    assert_eq!(rig.stats_of("queue.take").on_server, 3);
}

#[test]
fn a_refused_command_a_failed_call_or_a_limit_leaves_nothing_of_its_transaction() {
    let mut rig = Rig::new(&[("max-value-bytes", "64")]);
    let (mut caller, client) = (Caller::new(&mut rig), rig.connect());
    rig.store(client, "there", Some(1));
    for (extra, _) in EXTRAS {
        for (wrong, reason) in [
            ("HSET h f v", "previous errors"),
            ("GET", "previous errors"),
            ("KEYS *", "previous errors"),
            ("FLUSHDB", "previous errors"),
            ("AUTH default \"\"", "previous errors"),
            ("SETRANGE k 64 x", "max-value-bytes"),
            ("FCALL probe.absent 0", "no function"),
            ("FCALL probe.spin 0 x", "yields"),
            ("FCALL_RO probe.add 0 k 1 0", "read_only"),
            ("FCALL probe.refuse_if_present 0 there", "it is there"),
        ] {
            let lines = format!("SET k 1|{extra}|{wrong}|INCR l|{extra}");
            let reply = exec(&mut caller, &mut rig, &lines);
            assert!(reply.starts_with("-EXECABORT") && reply.contains(reason), "{lines}: {reply}");
            assert_eq!(caller.ask(&mut rig, "EXISTS k l"), ":0|");
        }
    }
}

#[test]
fn a_transaction_is_bounded_in_its_length_its_reply_and_its_rewriting() {
    let mut rig = Rig::new(&[("max-transaction-bytes", "64KiB")]);
    let mut caller = Caller::new(&mut rig);
    caller.ask(&mut rig, "SETRANGE long 10000 x");
    for line in ["GET long", "APPEND long x"] {
        let reply = exec(&mut caller, &mut rig, &[line; 8].join("|"));
        assert!(reply.contains("max-transaction-bytes"), "{line}: {reply}");
    }
    caller.ask(&mut rig, "MULTI");
    let line = format!("SET long {}", "x".repeat(50_000));
    assert!((0..1000).any(|_| caller.ask(&mut rig, &line).contains("max-transaction-bytes")));
    assert_eq!(caller.codes(&mut rig, "SET long 1|EXEC|STRLEN long"), "+QUEUED -EXECABORT :10001");
}

#[test]
fn any_change_of_a_watched_key_stops_the_transaction() {
    let mut rig = Rig::new(&[]);
    let (mut caller, mut other) = (Caller::new(&mut rig), Caller::new(&mut rig));
    for (extra, answer) in EXTRAS {
        for (before, change, is_changed) in [
            ("SET w 1", "GET w|SET x 1", false),
            ("DEL w", "SET x 1", false),
            ("SET w 1", "SET w 1", true),
            ("SET w 1", "EXPIRE w 100", true),
            ("SET w 1", "DEL w", true),
            ("SET w 1", "FLUSHDB", true),
            ("SET w 1 PX 900", "PING", true),
            ("DEL w", "SET w 1|DEL w", true),
            ("DEL w", "SET w 1|FLUSHDB", true),
            ("DEL w", "SET w 1 PX 900", true),
            ("FLUSHDB", "SET w 1|DEL w", true),
        ] {
            caller.ask(&mut rig, &format!("SET n 0|{before}|WATCH w"));
            other.ask(&mut rig, change);
            rig.pass(Duration::from_secs(1));
            let expected = if is_changed { "*-1|".into() } else { format!("*2|{answer}|:1|") };
            let reply = exec(&mut caller, &mut rig, &format!("{extra}|INCR n"));
            assert_eq!(reply, expected, "{before}, {change}");
            assert_eq!(caller.ask(&mut rig, "INCR n"), if is_changed { ":1|" } else { ":2|" });
        }
    }
}

#[test]
fn a_change_during_a_long_call_reruns_the_whole_transaction_or_stops_a_watched_one() {
    for (watch, expected) in [("PING", "*3|:6|:20000|:7|"), ("WATCH n", "*-1|")] {
        let mut rig = Rig::new(&[]);
        let (mut caller, mut other) = (Caller::new(&mut rig), Caller::new(&mut rig));
        caller.ask(&mut rig, &format!("{watch}|MULTI|INCR n|FCALL probe.spin 0 20000|INCR n"));
        assert_eq!(caller.ask(&mut rig, "EXEC"), "");
        assert_eq!(other.ask(&mut rig, "GET n|SET n 5"), "$-1|+OK|");
        assert_eq!(await_reply(&mut caller, &mut rig), expected);
    }
}

#[test]
fn a_transaction_waits_for_a_reserved_key() {
    for (extra, answer) in EXTRAS {
        let mut rig = Rig::new(&[]);
        let (mut caller, mut raw, mut arguments) = (Caller::new(&mut rig), rig.open_raw(), vec![]);
        caller.ask(&mut rig, &format!("MULTI|INCR cold|{extra}|INCR hot"));
        codec::encode_arguments(&("default", "hot", 20_000), &mut arguments).unwrap();
        let (placement, function) = (Placement::Server, &b"probe.rewrite"[..]);
        raw.send_with(
            &Invoke { placement, function, arguments: &arguments },
            Hints { aborts: 4, ..Hints::NONE },
        );
        (0..10).for_each(|_| rig.step());
        assert_eq!(caller.ask(&mut rig, "EXEC"), "");
        rig.receive(&mut raw);
        assert_eq!(await_reply(&mut caller, &mut rig), format!("*3|:1|{answer}|:1|"));
    }
}

#[test]
fn a_transaction_is_answered_only_once_it_is_on_disk() {
    for (extra, answer) in &EXTRAS[..2] {
        let mut rig = Rig::on_disk(&[], MemoryDisk::default());
        let mut caller = Caller::new(&mut rig);
        caller.ask(&mut rig, &format!("MULTI|INCR a|{extra}|INCR b"));
        rig.is_disk_stalled = true;
        assert_eq!(caller.ask(&mut rig, "EXEC"), "");
        rig.machine().step_log();
        assert_eq!(caller.hear(&mut rig), format!("*3|:1|{answer}|:1|"));
        rig.restart(Stop::PowerLoss);
        let mut caller = Caller::new(&mut rig);
        assert_eq!(caller.ask(&mut rig, "EXISTS a b"), ":2|");
        rig.is_disk_stalled = false;
        rig.disk().fail_syncs(true);
        assert!(exec(&mut caller, &mut rig, &format!("INCR a|{extra}")).starts_with("-UNKNOWN"));
    }
}

#[test]
fn a_watch_does_not_carry_over_to_another_tenant() {
    let mut rig = Rig::new(&[]);
    let (token, mut caller) = (rig.add_tenant("acme"), Caller::new(&mut rig));
    caller.ask(&mut rig, &format!("WATCH w|AUTH {}", token.secret));
    assert_eq!([(); 2].map(|()| exec(&mut caller, &mut rig, "INCR n")), ["*-1|", "*1|:1|"]);
    assert_eq!(caller.ask(&mut rig, "MULTI|INCR n|RESET|EXISTS n"), "+OK|+QUEUED|+RESET|:0|");
}

#[test]
fn a_call_that_never_yields_takes_its_whole_transaction_to_a_slow_lane() {
    let server = Server::start(tcp_config(&[]).resp("127.0.0.1:0")).unwrap();
    let client = patient().connect_blocking(server.address()).unwrap();
    client.install(ROGUE, Replace::Never).unwrap();
    let mut socket = TcpStream::connect(server.resp_address().unwrap()).unwrap();
    socket.set_read_timeout(Some(WAIT_MAX)).unwrap();
    // The second time, the function is known to be slow.
    let lines = "MULTI|INCR n|FCALL rogue.pause 0 0|FCALL rogue.crunch 0 50000000 x|INCR n|EXEC|";
    write!(socket, "{}QUIT\r\n", lines.repeat(2).replace('|', "\r\n")).unwrap();
    let mut heard = String::new();
    socket.read_to_string(&mut heard).unwrap();
    let replies = heard.split("*4\r\n").skip(1).map(|reply| Vec::from_iter(reply.lines()));
    let counts = Vec::from_iter(replies.map(|lines| {
        let end = lines.iter().rposition(|line| line.starts_with(':')).unwrap();
        [lines[0], lines[end]]
    }));
    assert_eq!(counts, [[":1", ":2"], [":3", ":4"]], "{heard}");
    assert_eq!(client.get("t", "runs"), Ok(Some("2".into())));
    assert_eq!(client.stats().functions.iter().map(|it| it.slow_lane).sum::<u64>(), 2);
}

#[test]
fn many_calls_let_others_of_their_tenant_run_and_share_one_limit_on_time() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let (mut caller, mut other) = (Caller::new(&mut rig), Caller::new(&mut rig));
    caller.ask(&mut rig, &format!("MULTI|{}", ["FCALL probe.spin 0 0"; 3000].join("|")));
    caller.send("EXEC");
    (0..3).for_each(|_| rig.step());
    other.send("FCALL probe.spin 0 30");
    rig.step_until(|_| {
        [&mut caller, &mut other].into_iter().for_each(Caller::poll);
        !other.received.is_empty()
    });
    assert_eq!([&*caller.received, &*other.received], ["", ":30\r\n"]);

    let mut rig = Rig::new(&[("max-cpu-ms", "20")]);
    let (mut caller, call) = (Caller::new(&mut rig), "FCALL probe.spin 0 300");
    assert_eq!(exec(&mut caller, &mut rig, call), "*1|:300|");
    assert!(exec(&mut caller, &mut rig, &[call; 1000].join("|")).contains("max-cpu-ms"));
}

#[test]
fn the_replies_of_a_tenants_running_transactions_share_one_limit_on_memory() {
    let mut rig = Rig::new(&[("max-cpu-ms", "3600000")]);
    let mut callers = [(); 6].map(|()| Caller::new(&mut rig));
    callers[0].ask(&mut rig, "SETRANGE long 1000000 x");
    let lines = format!("MULTI|{}FCALL probe.spin 0 1000000000", "GET long|".repeat(60));
    let replies = callers.each_mut().map(|caller| {
        caller.ask(&mut rig, &lines);
        caller.ask(&mut rig, "EXEC")
    });
    assert!(replies[..5] == [""; 5] && replies[5].contains("TRYAGAIN"), "{replies:?}");
}

#[test]
fn calls_between_its_commands_do_not_renew_a_transactions_limit_on_writes() {
    let mut rig = Rig::new(&[]);
    let mut caller = Caller::new(&mut rig);
    caller.ask(&mut rig, "SETRANGE long 1000000 x");
    let stretch = format!("{}FCALL probe.spin 0 0", "SETRANGE long 0 x|".repeat(40));
    assert!(exec(&mut caller, &mut rig, &stretch).starts_with("*41|"));
    assert!(exec(&mut caller, &mut rig, &[&*stretch; 2].join("|")).starts_with("-EXECABORT"));
}
