//! The Redis port over real sockets.

pub(crate) mod connection;
mod differential;
mod import;
mod real;
mod tools;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::thread;

use self::connection::{Connection, Reply};
use crate::harness::{Server, assert_has, serve};

const ADMIN: &str = "the-operators-own-secret";

fn server() -> Server {
    Server::start_with(serve().args(["--resp", "127.0.0.1:0"]))
}

fn connect(server: &Server) -> Connection {
    Connection::open(server.address_of("resp"))
}

#[test]
fn database_0_is_the_table_default() {
    let server = server();
    let mut redis = connect(&server);
    redis.ask(&["SET", "from-redis", "1"]);
    server.run(&["put", "default", "from-splinter", "2", "--ttl", "1000"]).text();
    assert_eq!(server.run(&["get", "default", "from-redis"]).text(), "1");
    assert_eq!(redis.ask(&["INCR", "from-splinter"]).to_string(), ":3");
    let ttl_s: u32 = redis.ask(&["TTL", "from-splinter"]).text().parse().unwrap();
    assert!((800..=1000).contains(&ttl_s));
    assert_eq!(redis.ask(&["SELECT", "1"]).to_string(), "-ERR DB index is out of range");
}

#[test]
fn a_result_takes_the_types_of_each_protocol() {
    let server = server();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/functions/echo.rs");
    server.run(&["ext", "install", source]).text();
    let (mut two, mut three) = (connect(&server), connect(&server));
    three.ask(&["HELLO", "3"]);
    let order = r#"{"id":7,"blob":"","pair":[65,66]}"#;
    let fields = "$id :7 $blob $ $pair *[:65 :66] $note";
    for (function, word, in_two, in_three) in [
        ("text", "é\r\n", r"$\xc3\xa9\r\n", None),
        ("bytes", "", "$", None),
        ("small", "-128", ":-128", None),
        ("flag", "true", ":1", Some("#t")),
        ("flag", "1", ":1", Some("#t")),
        ("flag", "0", ":0", Some("#f")),
        ("unsigned", "18446744073709551615", "$#", Some("(#")),
        ("wide", "340282366920938463463374607431768211455", "$#", Some("(#")),
        ("signed", "-170141183460469231731687303715884105728", "$#", Some("(#")),
        ("signed", "-9223372036854775808", ":#", None),
        ("single", "0.1", "$0.1", Some(",0.1")),
        ("floats", r#"["NaN","-inf",1e300]"#, "*[$nan $-inf $1e300]", Some("*[,nan ,-inf ,1e300]")),
        ("maybe", "null", "nil", Some("_")),
        ("note", "null", "$null", None),
        ("blob", "null", "$null", None),
        ("figure", "Dot", "$Dot", None),
        ("names", r#"{"1":"a"}"#, "*[:1 $a]", Some("%[:1 $a]")),
        ("order", order, &format!("*[{fields} nil]"), Some(&format!("%[{fields} _]"))),
        ("fail", "no\r\n+OK\x1b", "-ERR no  +OK  (code 7)", None),
    ] {
        let call = ["FCALL", &format!("echo.{function}"), "1", word];
        let shown =
            |form: &str| if form.ends_with('#') { form.replace('#', word) } else { form.into() };
        assert_eq!(two.ask(&call).to_string(), shown(in_two));
        assert_eq!(three.ask(&call).to_string(), shown(in_three.unwrap_or(in_two)));
    }
    let long = format!("[{}0]", "0,".repeat(200_000));
    for (call, reason) in [
        (&["FCALL", "echo.small", "0", "128"][..], "small(value: i8)"),
        (&["FCALL", "echo.small", "0", "1", "2"], "too many"),
        (&["FCALL", "echo.floats", "0", &long], "256 KiB"),
        (&["FCALL", "echo.absent", "0"], "no function"),
        (&["FCALL", "echo", "0"], "EXTENSION.FUNCTION"),
    ] {
        assert_has(&two.ask(call).to_string(), &["-ERR", reason]);
    }
}

#[test]
fn increments_from_many_connections_and_workers_all_count_and_outlast_a_kill() {
    let site = crate::site::Site::new();
    let start = || Server::start_with(site.serve(&[]).args(["--resp", "127.0.0.1:0"]));
    let server = start();
    server.run(&["ext", "install", "kv"]).text();
    let count = |mut redis: Connection| {
        for _ in 0..250 {
            redis.send(&["INCR", "n"]);
            redis.send(&["FCALL", "kv.increment", "2", "default", "n", "1"]);
        }
        let sums: Vec<u32> = (0..500).map(|_| redis.receive().text().parse().unwrap()).collect();
        assert!(sums.is_sorted(), "a connection's commands took effect out of order");
        sums
    };
    let counters =
        [(); 6].map(|()| connect(&server)).map(|redis| thread::spawn(move || count(redis)));
    let sums: BTreeSet<_> = counters.into_iter().flat_map(|it| it.join().unwrap()).collect();
    assert!(sums.into_iter().eq(1..=3000));
    server.stop(libc::SIGKILL);
    assert_eq!(connect(&start()).ask(&["GET", "n"]).text(), "3000");
}

#[test]
fn transactions_from_many_connections_are_whole_and_outlast_a_kill() {
    let site = crate::site::Site::new();
    let start = || Server::start_with(site.serve(&[]).args(["--resp", "127.0.0.1:0"]));
    let server = start();
    server.run(&["ext", "install", "kv"]).text();
    // Each adds 1 to both `a` and `b`, in its own way.
    let count = |way: usize, mut redis: Connection| {
        let mut done = 0;
        while done < 200 {
            let first = match way % 3 {
                0 => "INCR a".into(),
                1 => "FCALL kv.increment 2 default a 1".into(),
                _ => {
                    redis.ask(&["WATCH", "a"]);
                    format!(
                        "SET a {} GET",
                        1 + redis.ask(&["GET", "a"]).text().parse::<u32>().unwrap()
                    )
                }
            };
            let second = if way < 3 { "INCR b" } else { "FCALL kv.increment 2 default b 1" };
            for line in ["MULTI", &first, second, "MGET a b"] {
                redis.ask(&Vec::from_iter(line.split(' '))).text();
            }
            match redis.ask(&["EXEC"]) {
                Reply::Items(_, items) => {
                    assert_eq!(items[2].to_string(), format!("*[${0} ${0}]", items[1].text()));
                    done += 1;
                }
                other => assert_eq!((way % 3, &*other.to_string()), (2, "*-1")),
            }
        }
    };
    connect(&server).ask(&["MSET", "a", "0", "b", "0"]);
    thread::scope(|scope| {
        for (way, redis) in (0..6).map(|way| (way, connect(&server))) {
            scope.spawn(move || count(way, redis));
        }
    });
    server.stop(libc::SIGKILL);
    assert_eq!(connect(&start()).ask(&["MGET", "a", "b"]).to_string(), "*[$1200 $1200]");
}

#[test]
fn a_transaction_has_no_more_words_than_a_command_may() {
    let (server, words) = (server(), [&["EXISTS"][..], &["k"; 600_000]].concat());
    let mut redis = connect(&server);
    redis.ask(&["MULTI"]);
    assert_eq!(redis.ask(&words).text(), "QUEUED");
    assert_has(&redis.ask(&words).to_string(), &["-ERR", "1048576 words"]);
    assert_has(&redis.ask(&["EXEC"]).to_string(), &["-EXECABORT"]);
}

#[test]
fn keys_lists_many_pages_and_randomkey_finds_the_last_key_of_an_emptied_table() {
    let server = server();
    server.run(&["put", "other", "kept", "1"]).text();
    let (mut redis, keys) =
        (connect(&server), Vec::from_iter((0..20_000).map(|it| format!("k\n{it}"))));
    let pairs = keys.iter().flat_map(|key| [key.as_str(), "v"]);
    redis.ask(&Vec::from_iter(["MSET"].into_iter().chain(pairs)));
    redis.send(&["KEYS", "k*"]);
    redis.send(&["PING"]);
    let Reply::Items(_, listed) = redis.receive() else { panic!() };
    assert_eq!((listed.len(), redis.receive().text()), (keys.len(), "PONG".into()));
    assert_eq!(BTreeSet::from_iter(listed.iter().map(Reply::text)), keys.iter().cloned().collect());
    let mut drawn =
        |count| BTreeSet::from_iter((0..count).map(|_| redis.ask(&["RANDOMKEY"]).text()));
    assert!(drawn(40).len() > 20);
    redis.ask(&Vec::from_iter(["UNLINK"].into_iter().chain(keys[1..].iter().map(String::as_str))));
    (0..20).for_each(|_| assert_eq!(redis.ask(&["RANDOMKEY"]).text(), keys[0]));
    for _ in 0..2 {
        assert_eq!(redis.ask(&["FLUSHALL"]).text(), "OK");
        assert_eq!(redis.ask(&["RANDOMKEY"]), Reply::Nil);
    }
    assert_eq!(server.run(&["get", "other", "kept"]).text(), "1");
}

#[test]
fn function_lists_and_removes_extensions_and_fcall_ro_calls_only_what_is_read_only() {
    let server = server();
    ["kv", "queue", "chase"]
        .iter()
        .for_each(|name| _ = server.run(&["ext", "install", name]).text());
    let mut redis = connect(&server);
    let mut ask = |line: &str| redis.ask(&Vec::from_iter(line.split(' '))).to_string();
    // Later calls of a function take a shorter way.
    for _ in 0..3 {
        assert_eq!([ask("FCALL kv.put 0 t k v"), ask("FCALL_RO kv.get 0 t k")], ["+OK", "$v"]);
        assert_has(&ask("FCALL_RO kv.put 0 t k w"), &["-ERR", "read_only"]);
    }
    let listed = ask("FUNCTION LIST LIBRARYNAME k*");
    assert_has(
        &listed,
        &["*[*[$library_name $kv $engine", "$name $kv.get", "$flags *[+no-writes]"],
    );
    assert!(!listed.contains("queue") && ask("FUNCTION LIST").contains("$queue.take"));
    assert_eq!([(); 2].map(|()| ask("FUNCTION DELETE kv")), ["+OK", "-ERR Library not found"]);
    assert_has(&ask("FCALL kv.get 0 t k"), &["-ERR"]);
    assert_eq!([ask("FUNCTION FLUSH"), ask("FUNCTION LIST")], ["+OK", "*[]"]);
    for (line, lacking) in [
        ("FUNCTION LOAD code", "`splinter ext install`"),
        ("HSET h f v", "no hashes. Write a function"),
        ("lpush l v", "no lists"),
        ("SUBSCRIBE c", "no pub/sub"),
        ("EVALSHA 0 0", "no Lua"),
    ] {
        assert_has(&ask(line), &["-ERR unknown", lacking]);
    }
}

#[test]
fn a_scan_shows_each_key_once_while_the_table_grows() {
    let server = server();
    let mut redis = connect(&server);
    let fill = |redis: &mut Connection, keys: Vec<String>| {
        let pairs = keys.iter().flat_map(|key| [key.as_str(), "v"]);
        redis.ask(&["MSET"].into_iter().chain(pairs).collect::<Vec<_>>());
    };
    fill(&mut redis, (0..3000).map(|key| format!("old{key}")).collect());
    let (mut cursor, mut seen) = (String::from("0"), Vec::new());
    for page in 0.. {
        let Reply::Items(_, parts) = redis.ask(&["SCAN", &cursor, "MATCH", "old*"]) else {
            panic!()
        };
        let [next, Reply::Items(_, keys)] = &parts[..] else { panic!("{parts:?}") };
        seen.extend(keys.iter().map(Reply::text));
        cursor = next.text();
        assert!(cursor.parse::<u64>().unwrap() < 1 << 53);
        if cursor == "0" {
            break;
        }
        fill(&mut redis, (0..50).map(|key| format!("new{page}-{key}")).collect());
    }
    assert_eq!((seen.len(), BTreeSet::from_iter(&seen).len()), (3000, 3000));
}

#[test]
fn a_client_that_stops_sending_still_gets_every_reply() {
    let server = server();
    let (mut redis, value) = (connect(&server), "v".repeat(4 << 20));
    redis.send(&["SET", "k", &value]);
    (0..4).for_each(|_| redis.send(&["GET", "k"]));
    redis.socket().write_all(b"*2\r\n$3\r\nDEL\r\n$1\r\nk").unwrap();
    redis.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(redis.receive().text(), "OK");
    (0..4).for_each(|_| assert!(redis.receive().text() == value));
    assert_eq!(redis.socket().read(&mut [0]).unwrap(), 0);
    assert_eq!(connect(&server).ask(&["EXISTS", "k"]).text(), "1");
}

#[test]
fn a_client_may_write_a_long_pipeline_before_it_reads() {
    let server = server();
    let (mut redis, value) = (connect(&server), "v".repeat(10_000));
    redis.socket().set_write_timeout(Some(crate::harness::WAIT_MAX)).unwrap();
    for _ in 0..3000 {
        redis.send(&["SET", "k", &value, "GET"]);
    }
    assert_eq!(redis.receive(), Reply::Nil);
    (1..3000).for_each(|_| assert!(redis.receive().text() == value));
}

#[test]
fn fcall_json_takes_and_answers_json_in_either_protocol() {
    let server = server();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/functions/echo.rs");
    server.run(&["ext", "install", source]).text();
    server.run(&["ext", "install", "kv"]).text();
    let mut redis = connect(&server);
    for protocol in ["2", "3"] {
        redis.ask(&["HELLO", protocol]);
        for (function, json) in [
            ("echo.note", "null"),
            ("echo.note", r#""null""#),
            ("echo.wide", "340282366920938463463374607431768211455"),
            ("echo.floats", r#"[1.5,"NaN"]"#),
            ("echo.order", r#"{"id":1,"blob":{"base64":"/w=="},"pair":[65,66],"note":null}"#),
            ("echo.grid", "[[[1,2],true]]"),
        ] {
            assert_eq!(redis.ask(&["FCALL_JSON", function, &format!("[{json}]")]).text(), json);
        }
        assert_eq!(redis.ask(&["FCALL_JSON", "kv.put", r#"["t","k","v"]"#]).text(), "null");
        assert_eq!(redis.ask(&["FCALL", "echo.small", "0", "1"]).to_string(), ":1");
    }
    let long = format!("[\"{}\"]", "a".repeat(1 << 20));
    redis.ask(&["FCALL", "kv.put", "0", "t", "long", &long]);
    for (call, reason) in [
        (&["FCALL_JSON", "echo.note", "null"][..], "one JSON array"),
        (&["FCALL_JSON", "echo.note", "[1]"], "argument `value`"),
        (&["FCALL_JSON", "echo.note"], "wrong number of arguments"),
        (&["FCALL_JSON", "echo.note", &long], "256 KiB"),
        (&["FCALL_JSON", "kv.get", r#"["t","long"]"#], "at most 1 MiB"),
        (&["FCALL_JSON", "echo.fail", r#"["no"]"#], "no (code 7)"),
    ] {
        assert_has(&redis.ask(call).to_string(), &["-ERR", reason]);
    }
}

/// Some clients, such as go-redis, send no user unless they have a password.
#[test]
fn a_token_alone_picks_its_tenant_on_an_open_server() {
    let server = server();
    let token = server.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    for (key, login) in [("a", &["AUTH"][..]), ("b", &["HELLO", "3", "AUTH", "default"])] {
        let mut redis = connect(&server);
        redis.ask(&[login, &[&token]].concat());
        redis.ask(&["SET", key, "v"]);
        assert_eq!(server.run(&["get", "default", key, "--tenant", "acme"]).text(), "v");
        server.run(&["get", "default", key]).assert_fails(1, &["no key"]);
    }
}

#[test]
fn a_guarded_server_does_nothing_for_a_stranger_and_soon_sends_it_away() {
    let mut command = serve();
    let server = Server::start_with(
        command.env("SPLINTER_ADMIN_TOKEN", ADMIN).env("SPLINTER_RESP", "127.0.0.1:0"),
    );
    let mut redis = connect(&server);
    for words in
        [&["SET", "k", "v"][..], &["PING"], &["INFO"], &["HELLO", "3"], &["FCALL", "a.b", "0"]]
    {
        assert_has(&redis.ask(words).to_string(), &["-NOAUTH"]);
    }
    assert_has(
        &redis.ask(&["HELLO", "3", "AUTH", "default", "wrong"]).to_string(),
        &["-WRONGPASS"],
    );
    redis.send(&["HELLO", "3", "AUTH", "default", ADMIN]);
    redis.send(&["SET", "k", &"v".repeat(100_000), "GET"]);
    assert_has(&redis.receive().to_string(), &["%[", "$proto :3"]);
    assert_eq!(redis.receive().to_string(), "_");
    redis.ask(&["SETRANGE", "long", "10000000", "x"]);
    [&["GET", "long"][..], &["RESET"], &["AUTH", "wrong"]]
        .iter()
        .for_each(|words| redis.send(words));
    assert_eq!(
        (redis.receive().text().len(), redis.receive().text()),
        (10_000_001, "RESET".into())
    );
    assert_has(&redis.receive().to_string(), &["-WRONGPASS"]);
    // A pool may do this for any number of users.
    for _ in 0..40 {
        assert_eq!(redis.ask(&["RESET"]).to_string(), "+RESET");
        assert_has(&redis.ask(&["GET", "absent"]).to_string(), &["-NOAUTH"]);
        redis.ask(&["AUTH", ADMIN]).text();
        assert_eq!(redis.ask(&["GET", "absent"]), Reply::Nil);
    }

    for (bytes, replies) in [("AUTH guess\r\n".repeat(40), 32), ("*1\r\n$5000\r\n".into(), 1)] {
        let stranger = connect(&server);
        stranger.socket().write_all(bytes.as_bytes()).unwrap();
        assert_eq!(std::io::read_to_string(stranger.socket()).unwrap().lines().count(), replies);
    }
}

#[test]
fn an_open_server_keeps_every_adapter_on_loopback() {
    for option in ["--resp", "--metrics"] {
        let outcome = crate::harness::Outcome::of(serve().args([option, "0.0.0.0:0"]));
        assert_has(outcome.json_error(2)["message"].as_str().unwrap(), &["only on loopback"]);
    }
}

#[test]
fn an_fcall_waits_ahead_of_its_pipeline_and_takes_nothing_once_its_client_has_gone() {
    let server = server();
    server.run(&["ext", "install", "queue"]).text();
    let [mut gone, mut worker, mut producer] = [(); 3].map(|()| connect(&server));
    for (count, waiter) in (1..).zip([&mut gone, &mut worker]) {
        waiter.send(&["FCALL", "queue.take", "1", "mail", "600000"]);
        waiter.send(&["ECHO", "afterwards"]);
        crate::waiting::await_waiting(&server, "calls", count);
    }
    drop(gone);
    // One worker of the server has both connections, and has seen the close by this answer.
    producer.ask(&["PING"]);
    producer.ask(&["FCALL", "queue.push", "1", "mail", "hello"]);
    assert_has(&worker.receive().to_string(), &["$payload $hello $attempt :1"]);
    assert_eq!(worker.receive().to_string(), "$afterwards");
    assert_eq!(worker.ask(&["FCALL", "queue.take", "1", "mail", "1"]).to_string(), "nil");
}
