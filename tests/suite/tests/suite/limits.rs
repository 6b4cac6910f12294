//! Past a limit the refusal names it, whichever side notices, and nothing is written.

use splinter_client::{ErrorKind, Placement, Result};
use splinter_suite::{LiveServer, Raw, TABLE, Way, expect_error, in_three_ways};
use splinter_wire::Items;
use splinter_wire::request::{Address, Change, Get, Invoke, Write};

const KEY: &str = "max-key-bytes";
const VALUE: &str = "max-value-bytes";
const ARGUMENTS: &str = "max-argument-bytes";
const RESULT: &str = "max-result-bytes";

in_three_ways!(a_function_that_goes_past_a_limit_is_refused_by_name);

fn live() -> LiveServer {
    LiveServer::new(&[(KEY, "32"), (VALUE, "100"), (ARGUMENTS, "200"), (RESULT, "300")])
}

#[track_caller]
fn expect_refusal<T: std::fmt::Debug>(result: Result<T>, limit: &str) {
    expect_error(result, ErrorKind::Limit, limit);
}

#[test]
fn the_client_refuses_what_is_past_the_servers_limits() {
    let live = live();
    let client = &live.client;
    expect_refusal(client.put(TABLE, [0; 33], ""), KEY);
    expect_refusal(client.get(TABLE, [0; 33]), KEY);
    expect_refusal(client.delete(TABLE, [0; 33]), KEY);
    expect_refusal(client.multiget(TABLE, &[&[0_u8; 1][..], &[0; 33]]), KEY);
    expect_refusal(client.put(TABLE, "key", [0; 101]), VALUE);
    expect_refusal(client.multiput(TABLE, &[("a", &[0; 1][..]), ("b", &[0; 101])]), VALUE);
    expect_refusal(client.invoke::<i64>("probe.take", "k".repeat(200)), ARGUMENTS);
    assert_eq!(client.scan(TABLE).count(), 0);
    client.put(TABLE, [0; 32], [0; 100]).unwrap();
}

#[test]
fn the_server_refuses_a_client_that_ignores_its_limits() {
    let live = live();
    let (mut raw, table) = (Raw::open(live.address()), TABLE.as_bytes());
    let put = |key, value| Change { address: Address::new(table, key), value, time_ms: None };
    let write = |second| Write { changes: Items([put(b"fits", Some(b"")), second].into_iter()) };
    let invoke =
        Invoke { placement: Placement::Server, function: b"probe.spin", arguments: &[0; 201] };
    let refusals = [
        (raw.ask(&Get { table, key: &[0; 33] }), KEY),
        (raw.ask(&write(put(&[0; 33], None))), KEY),
        (raw.ask(&write(put(b"key", Some(&[0; 101])))), VALUE),
        (raw.ask(&invoke), ARGUMENTS),
    ];
    for (received, limit) in refusals {
        let failure = received.failure();
        assert!(failure.kind == ErrorKind::Limit && failure.message.contains(limit), "{failure}");
    }
    assert_eq!(live.client.scan(TABLE).count(), 0);
}

fn a_function_that_goes_past_a_limit_is_refused_by_name(way: Way) {
    let live = live();
    let mut caller = live.caller(way);
    // A result of 297 bytes has a header of three.
    for (lengths, limit) in
        [((33, 100, 297), KEY), ((32, 101, 297), VALUE), ((32, 100, 298), RESULT)]
    {
        live.repeat("probe.fill", 1, |_| {
            let result = caller.call::<Vec<u8>>("probe.fill", lengths);
            assert!(result.as_ref().is_err_and(|error| error.message().contains("probe.fill")));
            expect_refusal(result, limit);
        });
    }
    assert_eq!(live.client.scan(TABLE).count(), 0);
    live.repeat("probe.fill", 1, |_| {
        assert_eq!(caller.call("probe.fill", (32, 100, 297)), Ok(vec![b'r'; 297]));
    });
    assert_eq!(live.client.get(TABLE, [b'k'; 32]), Ok(Some(vec![b'v'; 100])));
}

#[test]
fn a_value_of_the_default_limit_passes_and_one_byte_more_does_not() {
    let (live, value) = (LiveServer::new(&[]), vec![7; (16 << 20) + 1]);
    expect_refusal(live.client.put(TABLE, "key", &value), "16 MiB (max-value-bytes)");
    live.client.put(TABLE, "key", &value[1..]).unwrap();
    assert!(live.client.get(TABLE, "key").unwrap().unwrap() == value[1..]);
}
