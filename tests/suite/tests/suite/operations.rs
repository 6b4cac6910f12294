//! Plain operations, tenants and pipelines.

use std::collections::BTreeMap;

use splinter_client::control::Command;
use splinter_client::{ErrorKind, Placement, Replace};
use splinter_suite::{LiveServer, PROBE, Rig, Said, TABLE};

#[test]
fn put_get_and_delete_tell_an_empty_value_from_none() {
    let live = LiveServer::new(&[]);
    let (client, other) = (&live.client, live.connect());
    assert_eq!((client.get(TABLE, "key"), client.delete(TABLE, "key")), (Ok(None), Ok(false)));
    for value in [&b"one"[..], b"", b"\xff\0"] {
        client.put(TABLE, "key", value).unwrap();
        assert_eq!(other.get(TABLE, "key"), Ok(Some(value.to_vec())));
    }
    assert_eq!(other.get("another", "key"), Ok(None));
    assert_eq!((other.delete(TABLE, "key"), client.delete(TABLE, "key")), (Ok(true), Ok(false)));
    assert_eq!(client.get(TABLE, "key"), Ok(None));
}

#[test]
fn multiget_keeps_order_gaps_and_repeats_and_the_later_of_two_puts_wins() {
    let live = LiveServer::new(&[]);
    live.store(&[]);
    assert_eq!(live.load([]), []);
    live.store(&[("a", 1), ("b", 2), ("a", 3)]);
    assert_eq!(live.load(["b", "none", "a", "b"]), [Some(2), None, Some(3), Some(2)]);
}

#[test]
fn a_scan_shows_each_lasting_key_once_while_the_table_grows() {
    let live = LiveServer::new(&[]);
    assert_eq!(live.client.scan(TABLE).count(), 0);
    // Some values are larger than a page.
    let value = |key: u64| vec![key as u8; if key % 50 == 1 { 400 << 10 } else { 3000 }];
    let lasting: Vec<_> =
        (0..500_u64).map(|key| (key.to_be_bytes().to_vec(), value(key))).collect();
    live.client.multiput(TABLE, &lasting).unwrap();
    let (writer, mut seen, mut next_key) = (live.connect(), BTreeMap::new(), 500_u64);
    for (index, pair) in live.client.scan(TABLE).enumerate() {
        let (key, value) = pair.unwrap();
        assert!(seen.insert(key, value).is_none(), "a key was shown twice");
        if index % 25 == 0 && next_key < 30_000 {
            let more: Vec<_> = (next_key..).take(1000).map(|key| (key, "new")).collect();
            writer.multiput(TABLE, &more).unwrap();
            next_key += 1000;
        }
    }
    assert!(lasting.iter().all(|(key, value)| seen.get(key) == Some(value)));
    assert!(seen.len() > lasting.len(), "the scan was over before the table grew");
    assert_eq!(live.client.scan(TABLE).map(Result::unwrap).count() as u64, next_key);
}

#[test]
fn tenants_on_one_connection_have_their_own_data_and_extensions() {
    let live = LiveServer::new(&[]);
    let [red, blue] = ["red", "blue"].map(|name| {
        let add = Command::AddTenant { name: name.into() };
        crate::clients::block_on(live.client.as_async().control(&add, &[])).unwrap();
        live.client.open_session(name, "").unwrap()
    });
    red.install(PROBE, Replace::Never).unwrap();
    blue.put(TABLE, "n", "100").unwrap();
    for (sum, placement) in (1..).zip([Placement::Server, Placement::Client]) {
        let add = |client: &splinter_client::blocking::Client, amount: i64| {
            client.with_placement(placement).invoke::<i64>("probe.add", ("n", amount, 0))
        };
        assert_eq!((add(&red, 1), add(&live.client, -1)), (Ok(sum), Ok(-sum)));
        assert_eq!(add(&blue, 1).unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(live.client.open_session("green", "").unwrap_err().kind(), ErrorKind::NotFound);
    drop(red);
    let pairs: Vec<_> = blue.scan(TABLE).collect();
    assert_eq!(pairs, [Ok((b"n".to_vec(), b"100".to_vec()))]);
}

#[test]
fn an_unknown_function_in_a_pipeline_is_one_error_and_the_others_run_once_each() {
    for &placement in Placement::ALL {
        let mut rig = Rig::new(&[]);
        let client = rig.connect();
        let functions =
            ["probe.add", "probe.nothing", "probe.add", "nothing.add", "add", "probe.add"];
        let calls = functions.map(|function| rig.invoke(client, placement, function, ("n", 1, 0)));
        let mut sums = Vec::new();
        for (function, call) in functions.into_iter().zip(calls) {
            match rig.finish(call).result::<i64>() {
                Ok(sum) => sums.push(sum),
                Err(error) => {
                    assert_ne!(function, "probe.add", "{error}");
                    assert_eq!(error.kind(), ErrorKind::NotFound);
                    assert!(!error.may_have_taken_effect());
                }
            }
        }
        sums.sort_unstable();
        assert_eq!((sums, rig.load(client, "n")), (vec![1, 2, 3], Some(3)), "{placement}");
    }
}

#[test]
fn a_lone_call_leaves_at_once_and_concurrent_calls_leave_together() {
    let mut rig = Rig::new(&[]);
    let client = rig.connect();
    for count in [1, 100] {
        let writes = rig.tap(client).writes();
        let mut submit = |_| rig.invoke(client, Placement::Server, "probe.spin", 0);
        let calls: Vec<_> = (0..count).map(&mut submit).collect();
        // No time passes here, so nothing can have waited for a timer.
        rig.poll_clients();
        assert_eq!(rig.said(client), vec![Said::Invoke; count]);
        // A datagram holds at least thirty of these.
        let writes_max = if rig.has_channels() { count.div_ceil(30) } else { 1 };
        assert!((1..=writes_max).contains(&(rig.tap(client).writes() - writes)));
        calls.into_iter().for_each(|call| rig.finish(call).status().unwrap());
        rig.said(client);
    }
}

#[test]
fn calls_beyond_the_window_wait_their_turn_and_run_once_each() {
    let mut rig = Rig::new(&[("max-calls-in-flight", "8")]);
    let client = rig.connect();
    let mut add = |_| rig.invoke(client, Placement::Server, "probe.add", ("n", 1, 0));
    let calls: Vec<_> = (0..200).map(&mut add).collect();
    let mut sums: Vec<i64> =
        calls.into_iter().map(|call| rig.finish(call).result().unwrap()).collect();
    sums.sort_unstable();
    assert!(sums.into_iter().eq(1..=200));
    let at_server = rig.said(client).into_iter().scan(0, |count, said| {
        *count += if said == Said::Invoke { 1 } else { -1 };
        Some(*count)
    });
    assert_eq!(at_server.max(), Some(8));
}

#[test]
fn one_multiput_of_two_hundred_thousand_new_keys_completes_and_reads_back() {
    let live = LiveServer::new(&[]);
    let pairs: Vec<_> = (0..200_000_u32).map(|key| (key, key.to_le_bytes())).collect();
    live.client.multiput("new", &pairs).unwrap();
    for pairs in pairs.chunks(10_000) {
        let (keys, values): (Vec<_>, Vec<_>) =
            pairs.iter().map(|(key, value)| (*key, Some(value.to_vec()))).unzip();
        assert!(live.client.multiget("new", &keys).unwrap() == values);
    }
    assert_eq!(live.client.scan("new").count(), pairs.len());
}
