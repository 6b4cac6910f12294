//! Transactions that race on a real server, from connections on different workers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use splinter_suite::{LiveServer, PAUSE, TABLE, WAIT_MAX, Way, decimal, in_three_ways, race};

/// How many calls of each test must have run in its way.
const CALLS: usize = 25;

in_three_ways!(
    of_two_calls_that_insert_an_absent_key_exactly_one_sees_it_absent,
    a_key_that_keeps_going_and_coming_back_loses_no_update,
    a_call_always_sees_exactly_one_moving_token,
    two_gets_never_see_half_of_a_calls_writes,
    write_skew_leaves_one_of_the_two_set,
    an_assertion_over_two_keys_never_fails_while_transfers_run,
    a_slow_call_among_fast_writers_finishes_after_bounded_retries,
);

fn of_two_calls_that_insert_an_absent_key_exactly_one_sees_it_absent(way: Way) {
    let live = LiveServer::new(&[]);
    let (mut one, mut two) = (live.caller(way), live.caller(way));
    live.repeat("probe.claim", CALLS, |round| {
        let key = format!("seat {round}");
        let (first, second) = race(
            || one.call::<bool>("probe.claim", (&key, 1)).unwrap(),
            || two.call::<bool>("probe.claim", (&key, 2)).unwrap(),
        );
        assert_ne!(first, second);
        assert_eq!(live.load([&key]), [Some(if first { 1 } else { 2 })]);
    });
}

fn a_key_that_keeps_going_and_coming_back_loses_no_update(way: Way) {
    let live = LiveServer::new(&[]);
    let (mut taker, rival) = (live.caller(way), live.connect());
    let add = || rival.invoke::<i64>("probe.add", ("jar", 1, 0)).unwrap();
    let mut balance = 0;
    live.repeat("probe.take", CALLS, |_| {
        let mut take = || taker.call::<i64>("probe.take", "jar").unwrap();
        let (taken, taken_by_rival) = race(
            || take() + take(),
            || {
                add();
                let taken = rival.invoke::<i64>("probe.take", "jar").unwrap();
                add();
                taken
            },
        );
        balance += 2 - taken - taken_by_rival;
        assert_eq!(live.load(["jar"])[0].unwrap_or(0), balance);
    });
}

fn a_call_always_sees_exactly_one_moving_token(way: Way) {
    let live = LiveServer::new(&[]);
    live.store(&[("a", 1)]);
    let (mut reader, mut mover) = (live.caller(way), live.caller(way));
    live.repeat("probe.pair", CALLS, |round| {
        let mut look = || reader.call::<(Option<i64>, Option<i64>)>("probe.pair", ()).unwrap();
        // Moves of different lengths end at different points of the reader's pause.
        let yields = round % i64::from(PAUSE / 20) * 20;
        let (seen, ()) =
            race(|| [look(), look()], || mover.call("probe.move_token", yields).unwrap());
        assert!(seen.iter().all(|(a, b)| a.is_some() != b.is_some()), "{seen:?}");
    });
}

/// Reads two keys that rise together, in both orders and at once, for as long as `write` runs.
fn check_that_a_and_b_rise_together(live: &LiveServer, write: impl FnOnce()) {
    /// Stops the reader even if the writer panics.
    struct Writing<'a>(&'a AtomicBool);
    impl Drop for Writing<'_> {
        fn drop(&mut self) {
            self.0.store(false, Relaxed);
        }
    }

    live.store(&[("a", 0), ("b", 0)]);
    let (reader, is_writing) = (live.connect(), AtomicBool::new(true));
    let get = |key| decimal(&reader.get(TABLE, key).unwrap().unwrap());
    let write = || {
        let _writing = Writing(&is_writing);
        write();
    };
    race(write, || {
        loop {
            let seen = [get("a"), get("b"), get("a")];
            assert!(seen.is_sorted(), "{seen:?}");
            let both = reader.multiget(TABLE, &["a", "b"]).unwrap();
            assert_eq!(both[0], both[1]);
            if !is_writing.load(Relaxed) {
                break;
            }
        }
    });
}

#[test]
fn two_gets_never_see_the_new_half_of_a_multiput_and_then_the_old() {
    let live = LiveServer::new(&[]);
    check_that_a_and_b_rise_together(&live, || {
        (1..=1000).for_each(|number| live.store(&[("a", number), ("b", number)]));
    });
    assert_eq!(live.load(["a", "b"]), [Some(1000); 2]);
}

fn two_gets_never_see_half_of_a_calls_writes(way: Way) {
    let live = LiveServer::new(&[]);
    let mut writer = live.caller(way);
    check_that_a_and_b_rise_together(&live, || {
        live.repeat("probe.swap", CALLS, |round| {
            let value = round.to_string().into_bytes();
            let writes = vec![(TABLE, b"a", &value), (TABLE, b"b", &value)];
            writer.call::<Vec<Option<Vec<u8>>>>("probe.swap", (writes,)).unwrap();
        });
    });
}

fn write_skew_leaves_one_of_the_two_set(way: Way) {
    let live = LiveServer::new(&[]);
    let (mut one, mut two) = (live.caller(way), live.caller(way));
    live.repeat("probe.zero_if_both", CALLS, |_| {
        live.store(&[("a", 1), ("b", 1)]);
        let (zeroed_a, zeroed_b) = race(
            || one.call::<bool>("probe.zero_if_both", "a").unwrap(),
            || two.call::<bool>("probe.zero_if_both", "b").unwrap(),
        );
        assert_ne!(zeroed_a, zeroed_b);
        assert_eq!(live.load(["a", "b"]), [zeroed_b, zeroed_a].map(|set| Some(set.into())));
    });
}

fn an_assertion_over_two_keys_never_fails_while_transfers_run(way: Way) {
    let live = LiveServer::new(&[]);
    live.store(&[("a", 100), ("b", 0)]);
    let (mut auditor, mut payer) = (live.caller(way), live.caller(way));
    live.repeat("probe.audit", CALLS, |round| {
        let mut audit = || auditor.call::<i64>("probe.audit", round % 2 == 0).unwrap();
        let yields = round % i64::from(PAUSE / 20) * 20;
        let (seen, ()) =
            race(|| [audit(), audit()], || payer.call("probe.transfer", (1, yields)).unwrap());
        assert!(seen.iter().all(|a| (100 - round..=101 - round).contains(a)), "{seen:?}");
        assert_eq!(live.load(["a", "b"]), [Some(100 - round), Some(round)]);
    });
}

fn a_slow_call_among_fast_writers_finishes_after_bounded_retries(way: Way) {
    const ABORTS_MAX: u64 = 4;
    let live = LiveServer::new(&[]);
    let (mut slow, writers) = (live.caller(way), [live.connect(), live.connect()]);
    let (began, is_over) = (Instant::now(), AtomicBool::new(false));
    let goes_on = || !is_over.load(Relaxed) && began.elapsed() < WAIT_MAX;
    let write = |writer: usize| {
        let numbers = (0_u64..).take_while(|_| goes_on());
        numbers.for_each(|number| writers[writer].put(TABLE, "hot", number.to_string()).unwrap());
    };
    let read = || {
        while goes_on() {
            let ended = slow.trace::<Option<i64>>("probe.copy", ("hot", 25 * PAUSE));
            assert_eq!(live.load(["copy"]), [Some(ended.result.unwrap().unwrap_or(0))]);
            assert!(ended.report.aborts <= ABORTS_MAX, "{:?}", ended.said);
            // Only a call that lost every attempt that it may lose shows the bound at work.
            is_over.store(ended.report.aborts == ABORTS_MAX && way.began(&ended.said), Relaxed);
        }
    };
    race(read, || race(|| write(0), || write(1)));
    assert!(is_over.into_inner(), "no call began in this way and then kept losing");
}
