//! The Redis port keeps its commands in order, and is held to all that other clients are.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use splinter_api::codec;
use splinter_client::{Placement, Replace};
use splinter_log::memory::MemoryDisk;
use splinter_net::Link;
use splinter_net::memory::MemoryLink;
use splinter_server::Server;
use splinter_suite::{
    Admin, ROGUE, Rig, Stop, WAIT_MAX, in_own_process, patient, tcp_config, wait_until,
};
use splinter_txn::process_cpu_ns;
use splinter_wire::control::Command;
use splinter_wire::request::Invoke;
use splinter_wire::{Hints, Rights};

/// A client that sends inline commands, and sees replies with `|` for their line ends.
pub(crate) struct Caller {
    link: MemoryLink,
    pub(crate) received: String,
    is_closed: bool,
}

impl Caller {
    pub(crate) fn new(rig: &mut Rig) -> Self {
        let (link, far) = MemoryLink::pair();
        rig.machine().accept_resp(Box::new(far));
        Self { link, received: String::new(), is_closed: false }
    }

    pub(crate) fn send(&mut self, lines: &str) {
        let bytes = lines.replace('|', "\r\n") + "\r\n";
        assert_eq!(self.link.send(bytes.as_bytes()).unwrap(), bytes.len());
    }

    pub(crate) fn poll(&mut self) {
        let mut buffer = vec![0; 1 << 16];
        while !self.is_closed
            && let Ok(received) = self.link.receive(&mut buffer)
        {
            self.is_closed = received.len == 0;
            self.received += &String::from_utf8_lossy(&buffer[..received.len]);
        }
    }

    /// All that comes until nothing more will.
    pub(crate) fn hear(&mut self, rig: &mut Rig) -> String {
        rig.settle();
        self.poll();
        std::mem::take(&mut self.received).replace("\r\n", "|")
    }

    pub(crate) fn ask(&mut self, rig: &mut Rig, lines: &str) -> String {
        self.send(lines);
        self.hear(rig)
    }

    /// The first word of each reply, if they all have one line.
    pub(crate) fn codes(&mut self, rig: &mut Rig, lines: &str) -> String {
        let replies = self.ask(rig, lines);
        let codes = replies.split_terminator('|').filter_map(|line| line.split(' ').next());
        codes.collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn a_command_takes_effect_after_the_call_before_it_on_whichever_worker_that_ran() {
    let mut rig = Rig::new(&[]);
    let mut callers = [(); 9].map(|()| Caller::new(&mut rig));
    for (key, caller) in callers.iter_mut().enumerate() {
        // The later calls are the shorter ones.
        let call = |yields| format!("FCALL probe.add 1 {key} 1 {yields}");
        let lines = [call(200), call(20), call(0), "PING".into()];
        caller.send(&lines.join("|"));
        if key % 3 != 0 {
            caller.hear(&mut rig);
            caller.send(&lines.join("|"));
        }
    }
    (0..5).for_each(|_| rig.settle());
    for (key, caller) in callers.iter_mut().enumerate() {
        let expected = if key % 3 == 0 { ":1|:2|:3|+PONG|" } else { ":4|:5|:6|+PONG|" };
        assert!(caller.hear(&mut rig).ends_with(expected), "{key}");
    }
}

#[test]
fn the_short_calls_of_a_pipeline_run_in_order_without_a_step_for_each() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let mut callers = [(); 2].map(|()| Caller::new(&mut rig));
    for (key, caller) in callers.iter_mut().enumerate() {
        caller.ask(&mut rig, "PING");
        let pipeline = vec![format!("FCALL probe.add 1 k{key} 1 0"); 40];
        caller.send(&pipeline.join("|"));
    }
    (0..4).for_each(|_| rig.step());
    let expected: String = (1..=40).map(|count| format!(":{count}\r\n")).collect();
    for caller in &mut callers {
        caller.poll();
        assert_eq!(caller.received, expected);
    }
}

#[test]
fn a_pipeline_keeps_its_order_around_quick_calls_that_turn_out_long_or_wrong() {
    let mut rig = Rig::new(&[("workers", "1")]);
    let mut caller = Caller::new(&mut rig);
    let add = |yields: &str| format!("FCALL probe.add 1 key 1 {yields}");
    assert_eq!(caller.ask(&mut rig, &add("0")), ":1|");
    let json = r#"FCALL_JSON probe.add '["key",1,0]'"#.to_owned();
    let lines = [add("0"), json, add("x"), add("0"), add("300"), add("0"), "PING".into()];
    assert_eq!(caller.codes(&mut rig, &lines.join("|")), ":2 $1 3 -ERR :4 :5 :6 +PONG");
}

#[test]
fn calls_that_another_worker_takes_over_let_their_connections_go_on() {
    for disk in [None, Some(MemoryDisk::default())] {
        let settings = &[("workers", "2")];
        let mut rig = disk.map_or_else(|| Rig::new(settings), |it| Rig::on_disk(settings, it));
        let mut callers = [(); 8].map(|()| Caller::new(&mut rig));
        rig.settle();
        // Connections go to the workers in turn, so these all share one.
        for (key, caller) in callers.iter_mut().enumerate().step_by(2) {
            caller.send(&format!(
                "FCALL probe.add 1 {key} 1 100|FCALL probe.add 1 {key} 1 100|INCR {key}"
            ));
        }
        rig.settle();
        for caller in callers.iter_mut().step_by(2) {
            assert_eq!(caller.hear(&mut rig), ":1|:2|:1|");
        }
        let workers = rig.stats().server.unwrap().workers;
        assert!(workers.iter().any(|worker| worker.stolen > 0), "no call was taken over");
    }
}

#[test]
fn a_command_waits_for_one_that_is_parked() {
    for parked in ["SET hot 5", "INCRBY hot 5"] {
        let mut rig = Rig::new(&[]);
        let (mut caller, mut raw, mut arguments) = (Caller::new(&mut rig), rig.open_raw(), vec![]);
        codec::encode_arguments(&("default", "hot", 4000), &mut arguments).unwrap();
        let invoke = Invoke {
            placement: Placement::Server,
            function: b"probe.rewrite",
            arguments: &arguments,
        };
        raw.send_with(&invoke, Hints { aborts: 4, ..Hints::NONE });
        (0..10).for_each(|_| rig.step());
        assert_eq!(caller.ask(&mut rig, &format!("{parked}|GET hot")), "");
        rig.receive(&mut raw);
        assert!(caller.hear(&mut rig).ends_with("|$1|5|"), "{parked}");
    }
}

#[test]
fn replies_wait_for_the_log_and_keep_their_order_while_later_commands_go_on() {
    let mut rig = Rig::on_disk(&[], MemoryDisk::default());
    let (mut writer, mut reader) = (Caller::new(&mut rig), Caller::new(&mut rig));
    assert_eq!(writer.ask(&mut rig, "SET old 1"), "+OK|");
    rig.is_disk_stalled = true;
    let lines = "GET old|INCR new|GET old|FCALL probe.add 1 k 3 0|PING|HELLO 9|INCR new";
    assert_eq!(writer.ask(&mut rig, lines), "$1|1|");
    assert_eq!(
        reader.ask(&mut rig, "GET old|EXISTS new|TTL new|SCAN 0 MATCH new|GET new"),
        "$1|1|"
    );
    rig.machine().step_log();
    let rest = ":1|$1|1|:3|+PONG|-NOPROTO unsupported protocol version|:2|";
    assert_eq!(writer.hear(&mut rig), rest);
    assert_eq!(reader.hear(&mut rig), ":1|:-1|*2|$1|0|*1|$3|new|$1|2|");
    rig.restart(Stop::PowerLoss);
    assert_eq!(Caller::new(&mut rig).ask(&mut rig, "GET new"), "$1|2|");
}

#[test]
fn a_failed_sync_leaves_the_outcome_unknown() {
    let mut rig = Rig::on_disk(&[], MemoryDisk::default());
    let mut caller = Caller::new(&mut rig);
    rig.disk().fail_syncs(true);
    assert_eq!(caller.codes(&mut rig, "INCR k|PING"), "-UNKNOWN +PONG");
    assert_eq!(caller.codes(&mut rig, "SET other 1"), "-MISCONF");
}

#[test]
fn each_command_needs_its_rights() {
    let mut rig = Rig::new(&[]);
    let (read, write) = (Rights::READ, Rights::WRITE);
    let commands = [
        (
            read,
            "GET k|MGET k|EXISTS k|TTL k|SCAN 0|KEYS *|RANDOMKEY|TYPE k|STRLEN k|GETEX k|WATCH k",
        ),
        (write, "SET k 1|SET k 1 EX 9|SET k 1 KEEPTTL|SETEX k 9 1|MSET k 1|UNLINK k|FLUSHDB"),
        (
            read.and(write),
            "INCR k|SET k 1 NX|SET k 1 GET|EXPIRE k 9|GETDEL k|APPEND k 1|COPY k l|RENAME k l",
        ),
        (Rights::INVOKE, "FCALL probe.spin 0 0"),
        (Rights::INSTALL_WASM, "FUNCTION LIST|FUNCTION DELETE absent"),
    ];
    for rights in
        [read, write, read.and(write), Rights::INVOKE, Rights::INSTALL, Rights::INSTALL_WASM]
    {
        let (token, mut caller) = (rig.add_token(rights), Caller::new(&mut rig));
        assert_eq!(caller.ask(&mut rig, &format!("AUTH {}", token.secret)), "+OK|");
        for (needed, lines) in commands {
            let refusals = caller.ask(&mut rig, lines).matches("-NOPERM").count();
            let expected = if rights.allow(needed) { 0 } else { lines.split('|').count() };
            assert_eq!(refusals, expected, "{rights}: {lines}");
        }
        if !rights.allow(Rights::INSTALL) {
            assert!(caller.ask(&mut rig, "FUNCTION FLUSH").starts_with("-NOPERM"));
        }
        for (needed, line) in [(read, "GET k"), (write, "DEL k"), (Rights::INVOKE, commands[3].1)] {
            let reply = caller.ask(&mut rig, &format!("UNWATCH|MULTI|{line}|EXEC"));
            assert_eq!(reply.contains("NOPERM"), !rights.allow(needed), "{rights}: {reply}");
        }
    }
}

#[test]
fn auth_moves_a_connection_between_tenants_until_its_token_is_revoked() {
    let mut rig = Rig::new(&[]);
    let (token, mut caller) = (rig.add_tenant("acme"), Caller::new(&mut rig));
    let secret = &token.secret;
    let lines = format!("INCR k|AUTH {secret}|INCR k|AUTH wrong|AUTH other {secret}|INCR k");
    assert_eq!(caller.codes(&mut rig, &lines), ":1 +OK :1 -WRONGPASS -WRONGPASS :2");
    rig.command("", &Command::RevokeToken { id: token.id }, &[]);
    assert_eq!(caller.codes(&mut rig, "INCR k|GET k|PING"), "-NOAUTH -NOAUTH -NOAUTH");
    assert_eq!(caller.codes(&mut rig, "AUTH acme \"\"|INCR k"), "+OK :3");
}

#[test]
fn limits_and_quotas_refuse_a_command_and_leave_its_connection() {
    let limits = [("max-key-bytes", "16"), ("max-value-bytes", "64"), ("max-result-bytes", "64")];
    let mut rig = Rig::new(&limits);
    let (mut caller, long) = (Caller::new(&mut rig), "x".repeat(65));
    let lines = "GET #|INCR #|EXISTS #|SET k #|SET k # NX|MSET k 1 l #|MSETNX k 1 l #|WATCH #|\
                 SET # 1 EXAT 9999999999|APPEND k #|SETRANGE k 9223372036854775807 x";
    for line in lines.split('|') {
        let reply = caller.ask(&mut rig, &line.replace('#', &long));
        assert!(reply.starts_with("-ERR") && reply.contains("(max-"), "{line}: {reply}");
    }
    assert_eq!(caller.ask(&mut rig, "DBSIZE"), ":0|");
    rig.set_quota(1);
    assert_eq!(caller.codes(&mut rig, "SET k 1|INCR k|PING"), "-OOM -OOM +PONG");
}

#[test]
fn a_call_whose_reply_would_be_too_long_has_no_effect() {
    let mut rig = Rig::new(&[("max-result-bytes", "200")]);
    let (mut caller, client) = (Caller::new(&mut rig), rig.connect());
    // A null takes one byte in a result, and five in a reply.
    let writes: Vec<_> = (0..100).map(|key| format!(r#"["t","{key}","7"]"#)).collect();
    let reply = caller.ask(&mut rig, &format!("FCALL probe.swap 0 '[{}]'", writes.join(",")));
    assert!(reply.contains("max-result-bytes"), "{reply}");
    assert_eq!(rig.load(client, "0"), None);
}

#[test]
fn a_count_of_keys_waits_for_the_log_too() {
    let mut rig = Rig::on_disk(&[], MemoryDisk::default());
    let mut callers = [(); 3].map(|()| Caller::new(&mut rig));
    rig.settle();
    rig.is_disk_stalled = true;
    for (caller, line) in callers.iter_mut().zip(["SET k 1", "DBSIZE", "INFO keyspace"]) {
        assert_eq!(caller.ask(&mut rig, line), "");
    }
    rig.machine().step_log();
    assert_eq!(callers[1].hear(&mut rig), ":1|");
    assert!(callers[2].hear(&mut rig).contains("keys=1"));
}

#[test]
fn a_connection_that_quits_or_breaks_the_protocol_is_answered_that_far_and_closed() {
    let mut rig = Rig::new(&[]);
    for (last, reply) in [
        ("QUIT", " +OK"),
        ("*1|+PING", " -ERR"),
        ("*1|$999999999999", " -ERR"),
        ("GET \"open", " -ERR"),
        ("POST / HTTP/1.1", ""),
        ("GET / HTTP/1.1", ""),
        ("Host: localhost", ""),
    ] {
        let mut caller = Caller::new(&mut rig);
        let lines = format!("FCALL probe.spin 0 50|{last}|SET k 1");
        assert_eq!(
            (caller.codes(&mut rig, &lines), caller.is_closed),
            (format!(":50{reply}"), true)
        );
    }
    assert_eq!(Caller::new(&mut rig).ask(&mut rig, "DBSIZE"), ":0|");
}

#[test]
fn a_client_that_does_not_read_is_not_read_from_and_misses_nothing() {
    const GETS: usize = 1600;
    let (mut rig, value) = (Rig::new(&[]), "v".repeat(50_000));
    let mut caller = Caller::new(&mut rig);
    caller.ask(&mut rig, &format!("SET k {value}"));
    let each = 2 * "$50000\r\n\r\n".len() + "*2\r\n".len() + 2 * value.len();
    let before = rig.stats().activity.requests;
    caller.send(&["MGET k k|COMMAND COUNT"; GETS].join("|"));
    rig.settle();
    let served = (rig.stats().activity.requests - before) as usize / 2;
    assert!((120 << 20..130 << 20).contains(&(served * each)), "{served} replies are kept");
    let mut heard = 0;
    rig.step_until(|_| {
        caller.poll();
        heard += std::mem::take(&mut caller.received).len();
        heard == GETS * (each + ":24\r\n".len())
    });
}

#[test]
fn a_command_that_is_left_half_sent_ends_its_connection_and_idleness_does_not() {
    let mut rig = Rig::new(&[]);
    let [mut idle, mut stalled, mut slow] = [(); 3].map(|()| Caller::new(&mut rig));
    stalled.send("*2|$3|GET|$100|k");
    slow.send("*2|$4|ECHO|$12|a");
    for _ in 0..3 {
        rig.pass(Duration::from_secs(20));
        slow.send("a");
    }
    assert!(stalled.hear(&mut rig).contains("stalled") && stalled.is_closed);
    assert_eq!(slow.ask(&mut rig, ""), "$12|a|a|a|a||");
    assert_eq!(idle.ask(&mut rig, "PING"), "+PONG|");
}

#[test]
fn a_connection_past_the_limit_is_told_so() {
    let mut rig = Rig::new(&[("max-connections", "2")]);
    rig.settle();
    let mut callers = [(); 3].map(|()| Caller::new(&mut rig));
    let heard = callers[2].hear(&mut rig);
    assert!(heard.starts_with("-TRYAGAIN") && heard.contains("max-connections"), "{heard}");
}

#[test]
fn endless_calls_stop_when_their_clients_close() {
    in_own_process("resp::endless_calls_stop_when_their_clients_close", || {
        let config = tcp_config(&[("max-cpu-ms", "3600000")]).resp("127.0.0.1:0");
        let server = Server::start(config).unwrap();
        let client = patient().connect_blocking(server.address()).unwrap();
        client.install(ROGUE, Replace::Never).unwrap();
        let call = |(function, rest)| {
            let mut socket = TcpStream::connect(server.resp_address().unwrap()).unwrap();
            write!(socket, "PING\r\nFCALL rogue.{function} 0 0\r\n{rest}").unwrap();
            socket.shutdown(Shutdown::Write).unwrap();
            socket
        };
        let functions = ["yield_forever", "spin_forever"];
        let calls = functions.map(|function| [(function, ""), (function, "SET k 1\r\n")]);
        for mut socket in calls.concat().into_iter().map(call).collect::<Vec<_>>() {
            let mut heard = String::new();
            socket.set_read_timeout(Some(WAIT_MAX)).unwrap();
            socket.read_to_string(&mut heard).unwrap();
            assert_eq!(heard, "+PONG\r\n");
        }
        wait_until(|| {
            let before_ns = process_cpu_ns();
            thread::sleep(Duration::from_millis(200));
            process_cpu_ns() - before_ns < 1_000_000
        });
        assert_eq!(client.stats().tenant.records, 0);
    });
}
