//! What one call does is the same wherever it runs. These use a real server.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use splinter_client::ErrorKind;
use splinter_suite::{LiveServer, PAUSE, Said, TABLE, Way, in_three_ways};

/// How many calls of each test must have run in its way.
const CALLS: usize = 3;

in_three_ways!(
    a_call_sees_its_own_writes,
    a_call_that_writes_and_returns_an_error_writes_nothing,
    a_call_that_writes_and_panics_writes_nothing,
    a_panic_names_its_function_message_file_and_line_and_ends_one_call,
    tables_and_keys_that_look_alike_are_kept_apart,
    a_read_set_of_five_megabytes_is_no_obstacle,
    extreme_arguments_and_results_arrive_bit_for_bit,
    arguments_and_results_of_the_wrong_type_are_told_apart,
);

fn a_call_sees_its_own_writes(way: Way) {
    let live = LiveServer::new(&[]);
    let mut caller = live.caller(way);
    live.repeat("probe.put_and_delete", CALLS, |round| {
        live.store(&[("key", round)]);
        for first in [Some(round), None] {
            let seen = caller.call("probe.put_and_delete", ("key", -round));
            assert_eq!(seen, Ok(vec![first, Some(-round), None]));
            assert_eq!(live.load(["key"]), [None]);
        }
    });
}

fn check_that_a_failure_writes_nothing(way: Way, kind: ErrorKind, code: Option<u32>) {
    let live = LiveServer::new(&[]);
    live.store(&[("a", 1), ("b", 2)]);
    let mut caller = live.caller(way);
    live.repeat("probe.write_and_fail", CALLS, |_| {
        let error =
            caller.call::<()>("probe.write_and_fail", kind == ErrorKind::Panic).unwrap_err();
        assert_eq!((error.kind(), error.application_code()), (kind, code), "{error}");
        assert!(!error.may_have_taken_effect());
        assert_eq!(live.load(["a", "b", "c"]), [Some(1), Some(2), None]);
    });
}

fn a_call_that_writes_and_returns_an_error_writes_nothing(way: Way) {
    check_that_a_failure_writes_nothing(way, ErrorKind::Function, Some(7));
}

fn a_call_that_writes_and_panics_writes_nothing(way: Way) {
    check_that_a_failure_writes_nothing(way, ErrorKind::Panic, None);
}

fn a_panic_names_its_function_message_file_and_line_and_ends_one_call(way: Way) {
    let mut lines = include_str!("../../functions/probe.rs").lines();
    let line = 1 + lines.position(|line| line.contains("the probe gave up")).unwrap();
    let expected = format!(
        "probe.write_and_fail panicked at src/lib.rs:{line}: the probe gave up after 3 writes"
    );
    let live = LiveServer::new(&[]);
    let mut caller = live.caller(way);
    live.repeat("probe.write_and_fail", CALLS, |round| {
        let error = caller.call::<()>("probe.write_and_fail", true).unwrap_err();
        assert_eq!(error.message(), expected);
        assert_eq!(caller.call("probe.add", ("after", 1, PAUSE)), Ok(round));
    });
}

fn tables_and_keys_that_look_alike_are_kept_apart(way: Way) {
    let long = |len: usize, last: u8| [vec![b'p'; len - 1], vec![last]].concat();
    let short = [&b""[..], b"\0", b"\0\0", b"b", b"bc", b"c"].map(<[u8]>::to_vec);
    let long = [long(4096, b'p'), long(4096, b'q'), long(4095, b'p'), long(9, b'p'), long(8, b'p')];
    let keys = [&short[..], &long].concat();
    // The table `a` with the key `bc` has the same bytes as `ab` with `c`.
    let addresses =
        || ["a", "ab"].into_iter().flat_map(|table| keys.iter().map(move |key| (table, key)));
    let value = |round: i64, index: usize| format!("{round}/{index}").into_bytes();

    let live = LiveServer::new(&[]);
    let mut caller = live.caller(way);
    live.repeat("probe.swap", CALLS, |round| {
        let writes = addresses().enumerate();
        let writes: Vec<_> =
            writes.map(|(index, (table, key))| (table, key, value(round, index))).collect();
        let earlier: Vec<Option<Vec<u8>>> = caller.call("probe.swap", (&writes,)).unwrap();
        for (index, (table, key, new)) in writes.into_iter().enumerate() {
            assert_eq!(earlier[index], (round > 1).then(|| value(round - 1, index)));
            assert_eq!(live.client.get(table, key), Ok(Some(new)));
        }
    });
}

/// Five mebibytes, and what `probe.digest` makes of them.
pub(crate) fn five_megabytes() -> (Vec<u8>, u64) {
    let mut bytes = vec![0; 5 << 20];
    SmallRng::seed_from_u64(5).fill_bytes(&mut bytes);
    let digest = bytes.iter().fold(0_u64, |hash, &byte| hash.wrapping_mul(31) ^ u64::from(byte));
    (bytes, digest)
}

fn a_read_set_of_five_megabytes_is_no_obstacle(way: Way) {
    let (live, (bytes, digest)) = (LiveServer::new(&[]), five_megabytes());
    // One record, so that a pushback with any read set at all has the whole of it.
    live.client.put(TABLE, 0_u32, bytes).unwrap();
    let mut caller = live.caller(way);
    live.repeat("probe.digest", 1, |_| {
        let ended = caller.trace("probe.digest", 1);
        assert_eq!(ended.result, Ok(digest));
        if Way::PushedBack.began(&ended.said) {
            assert_eq!(ended.said, [Said::Invoke, Said::Pushback { reads: 1 }, Said::Finished]);
        }
    });
}

fn extreme_arguments_and_results_arrive_bit_for_bit(way: Way) {
    let live = LiveServer::new(&[]);
    let mut caller = live.caller(way);
    let (empty, not_text) = (Vec::<u8>::new(), vec![0xff_u8, 0, 0xc0, 0x80]);
    let nan_with_payload = f64::from_bits(0xfff8_0000_dead_beef);
    for float in [f64::NAN, nan_with_payload, -0.0, f64::NEG_INFINITY] {
        live.repeat("probe.echo", 1, |_| {
            let arguments = (u64::MAX, i64::MIN, float, &empty, &not_text);
            let back: (u64, i64, f64, Vec<u8>, Vec<u8>) =
                caller.call("probe.echo", arguments).unwrap();
            assert_eq!((back.0, back.1, back.2.to_bits()), (u64::MAX, i64::MIN, float.to_bits()));
            assert_eq!((&back.3, &back.4), (&empty, &not_text));
        });
    }
}

fn arguments_and_results_of_the_wrong_type_are_told_apart(way: Way) {
    let live = LiveServer::new(&[]);
    let mut caller = live.caller(way);
    live.repeat("probe.add", CALLS, |round| {
        let error = caller.call::<i64>("probe.add", ("n", u64::MAX, PAUSE)).unwrap_err();
        assert_eq!((error.kind(), error.may_have_taken_effect()), (ErrorKind::BadArguments, false));
        assert!(error.message().contains("`amount`"), "{error}");
        let error = caller.call::<String>("probe.add", ("n", 1, PAUSE)).unwrap_err();
        assert_eq!((error.kind(), error.may_have_taken_effect()), (ErrorKind::BadResult, true));
        assert_eq!(live.load(["n"]), [Some(round)]);
    });
}
