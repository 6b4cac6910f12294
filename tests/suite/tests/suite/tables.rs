//! Ordering and dropping tables, and reading ranges without a function.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_client::{ErrorKind, Placement, Row};
use splinter_log::memory::MemoryDisk;
use splinter_suite::{
    Admin, LiveServer, Rig, Stop, TABLE, Way, expect_error, in_three_ways, wait_until,
};
use splinter_wire::Reply;
use splinter_wire::request::{DropTable, OrderTable, Range};

use crate::ranges::{
    COUNT, Found, PAUSE, ROWS, apply, overtake_until_reserved, prepare, puts, step,
};

in_three_ways!(a_call_whose_table_is_dropped_under_it_runs_again);

const ORDER: OrderTable<'_> = OrderTable { table: TABLE.as_bytes() };
const DROP: DropTable<'_> = DropTable { table: TABLE.as_bytes(), force: true };

fn command(rig: &mut Rig, request: &impl splinter_wire::Message) {
    let mut raw = rig.open_raw();
    assert!(matches!(rig.ask(&mut raw, request).reply(), Reply::Done(_)));
}

fn tables(rig: &mut Rig) -> Vec<(bool, u64)> {
    rig.stats().tables.iter().map(|table| (table.is_ordered, table.records)).collect()
}

fn a_call_whose_table_is_dropped_under_it_runs_again(way: Way) {
    for read in [ROWS, step("get", 1, 0)] {
        let (mut rig, caller, rival) = prepare(Rig::new(&[]));
        apply(&mut rig, rival, &puts([1]));
        let call = rig.begin(caller, way, "sorted.script", ([read, PAUSE, step("put", 2, 0)],));
        command(&mut rig, &DROP);
        apply(&mut rig, rival, &[step("put", 1, 7)]);
        let call = rig.finish(call);
        assert_eq!((call.result(), call.report.aborts), (Ok(vec![vec![(1, 7)]]), 1));
    }
}

#[test]
fn kinds_and_drops_last_through_every_kind_of_restart_and_a_backup() {
    for stop in Stop::ALL.map(Some).into_iter().chain([None]) {
        let (mut rig, client, _) = prepare(Rig::on_disk(&[], MemoryDisk::default()));
        let restart = |rig: &mut Rig| match stop {
            Some(stop) => rig.restart(stop),
            None => {
                let backup = rig.back_up();
                rig.restore(backup);
            }
        };
        let old: Vec<_> = (0..2000).map(|key| rig.put(client, (key,), [0; 8])).collect();
        old.into_iter().for_each(|put| rig.finish(put).status().unwrap());
        command(&mut rig, &ORDER);
        restart(&mut rig);
        assert_eq!(tables(&mut rig), [(true, 2000)]);
        command(&mut rig, &DROP);
        restart(&mut rig);
        assert_eq!(tables(&mut rig), []);
        let (used, client) = (rig.stats().tenant.used_bytes, rig.connect());
        apply(&mut rig, client, &puts([2, 1]));
        apply(&mut rig, client, &[step("delete", 1, 0), step("delete", 2, 0)]);
        restart(&mut rig);
        rig.pass(std::time::Duration::from_secs(5));
        assert_eq!(tables(&mut rig), [(true, 0)]);
        command(&mut rig, &DROP);
        rig.pass(std::time::Duration::from_secs(5));
        assert_eq!(rig.stats().tenant.used_bytes, used);
    }
}

#[test]
fn a_range_that_lacks_a_deleted_key_waits_until_the_delete_is_durable() {
    for read in [COUNT, ROWS] {
        let (mut rig, reader, writer) = prepare(Rig::on_disk(&[], MemoryDisk::default()));
        apply(&mut rig, writer, &puts([1]));
        rig.is_disk_stalled = true;
        let delete =
            rig.invoke(writer, Placement::Server, "sorted.script", ([step("delete", 1, 0)],));
        rig.settle();
        let call = rig.invoke(reader, Placement::Server, "sorted.script", ([read],));
        rig.settle();
        assert!(!rig.has_ended(call) && !rig.has_ended(delete));
        rig.is_disk_stalled = false;
        rig.finish(call).status().unwrap();
    }
}

#[test]
fn a_client_reads_ranges_of_a_table_that_it_has_had_ordered() {
    let server = LiveServer::new(&[("max-transaction-bytes", "1MiB")]);
    let client = &server.client;
    for keys in Vec::from_iter(0..20_000).chunks(2000) {
        client
            .multiput(TABLE, &Vec::from_iter(keys.iter().map(|&key| ((key / 100, key), "v"))))
            .unwrap();
    }
    let all = || client.range(TABLE);
    expect_error(all().first(), ErrorKind::Invalid, "`splinter table order`");
    client.order_table(TABLE).unwrap();
    let number = |row: Row| row.key_as::<(u8, u32)>().unwrap().1;
    let page = all().prefix((7,)).rev().skip(1).limit(2).rows().unwrap();
    assert_eq!(Vec::from_iter(page.into_iter().map(number)), [798, 797]);
    assert_eq!(
        all().after((7,)).first().unwrap().map(|row| row.value().to_vec()),
        Some(b"v".into())
    );
    assert_eq!((all().before((7, 750)).count(), all().limit(0).rows()), (Ok(750), Ok(Vec::new())));
    expect_error(all().rows(), ErrorKind::Limit, "with `limit`");
    expect_error(all().from(-1).rows(), ErrorKind::Invalid, "`(n,)`");
    expect_error(all().from([0; 5000]).rows(), ErrorKind::Limit, "max-key-bytes");
    let scanned = all().rev().skip(5).limit(19_990).scan().map(|row| number(row.unwrap()));
    assert!(scanned.eq((5..19_995).rev()));
    assert_eq!(client.range("missing").count(), Ok(0));

    expect_error(client.drop_table(TABLE, false), ErrorKind::NeedsForce, "--force");
    let used = || client.stats().tenant.used_bytes;
    let before = used();
    assert_eq!((client.drop_table(TABLE, true), client.tables()), (Ok(20_000), Ok(Vec::new())));
    expect_error(client.drop_table(TABLE, true), ErrorKind::NotFound, "does not exist");
    wait_until(|| used() + 20_000 * 60 < before);
}

#[test]
fn any_bytes_as_a_query_get_rows_or_an_error() {
    let (mut rig, client, _) = prepare(Rig::new(&[]));
    apply(&mut rig, client, &puts(-500..500));
    let (mut raw, random, mut answered) = (rig.open_raw(), &mut SmallRng::seed_from_u64(1), 0);
    for _ in 0..2000 {
        let byte = |_| [0, 0, 0, 0, 0, 0, 1, 3, 0xa1, 0xff][random.random_range(0..10)];
        let query = Vec::from_iter((0..26).map(byte));
        let (query, is_paged) = (&query[..random.random_range(19..26)], random.random());
        match rig.ask(&mut raw, &Range { table: TABLE.as_bytes(), query, is_paged }).reply() {
            Reply::Rows(_) => answered += 1,
            Reply::Failure(failure) => assert_eq!(failure.kind, ErrorKind::Invalid),
            other => panic!("{other:?}"),
        }
    }
    assert!((100..1900).contains(&answered));
}

#[test]
fn a_table_whose_index_would_not_fit_stays_as_it_is() {
    let mut rig = Rig::new(&[]);
    let client = rig.connect();
    (0..100).for_each(|key| rig.store(client, &key.to_string(), Some(0)));
    let (used, mut raw) = (rig.stats().tenant.used_bytes, rig.open_raw());
    rig.set_quota(used + 1000);
    let refusal = rig.ask(&mut raw, &ORDER);
    assert!(matches!(refusal.reply(), Reply::Failure(it) if it.kind == ErrorKind::Quota));
    assert_eq!(tables(&mut rig), [(false, 100)]);
}

#[test]
fn a_call_that_has_reserved_a_range_of_a_dropped_table_runs_again() {
    let (mut rig, caller, rival) = prepare(Rig::new(&[]));
    apply(&mut rig, rival, &puts([0]));
    let call =
        rig.begin(caller, Way::Server, "sorted.script", ([COUNT, PAUSE, step("put", -9, 0)],));
    _ = overtake_until_reserved(&mut rig, rival, call);
    command(&mut rig, &DROP);
    let call = rig.finish(call);
    let count = call.result::<Found>().unwrap()[0][0].0;
    // Only the put that was held up can be in the new table.
    assert!(count <= 1 && call.report.aborts == 5, "{count}, {:?}", call.report);
}
