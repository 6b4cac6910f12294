//! Following the result of a read-only function.

use splinter_client::control::{Command, Waiting};
use splinter_client::{Completion, ErrorKind, Replace};
use splinter_log::memory::MemoryDisk;
use splinter_suite::{
    Admin, ClientId, FIRST_EDITION, LiveServer, Rig, SECOND_EDITION, Stop, TABLE, Tag, WAITER,
    expect_error, wait_until,
};
use splinter_wire::Rights;

use crate::waiting::{SECOND, builder, counts, prepare, run};

fn ask(rig: &mut Rig, client: ClientId, last: Option<&Completion>) -> Tag {
    rig.next_result(client, "waiter.tens", "k", last)
}

#[track_caller]
fn expect(rig: &mut Rig, asked: Tag, tens: u64) -> Completion {
    let completion = rig.finish(asked);
    assert_eq!(completion.result(), Ok(tens));
    completion
}

#[test]
fn a_subscriber_gets_each_new_result_and_a_slow_one_only_the_latest() {
    let (mut rig, reader, writer) = prepare(Rig::new(&[]));
    let asked = ask(&mut rig, reader, None);
    let first = expect(&mut rig, asked, 0);
    let asked = ask(&mut rig, reader, Some(&first));
    rig.store(writer, "k", Some(5));
    rig.pass(200 * SECOND);
    assert!(!rig.has_ended(asked), "the result is the same, and there is no timeout");
    assert!(matches!(counts(&mut rig), Waiting { calls: 0, subscriptions: 1, .. }));
    rig.store(writer, "k", Some(10));
    let second = expect(&mut rig, asked, 1);
    [20, 30, 40].into_iter().for_each(|number| rig.store(writer, "k", Some(number)));
    let asked = ask(&mut rig, reader, Some(&second));
    expect(&mut rig, asked, 4);
    rig.pass(2 * SECOND);
    assert_eq!(counts(&mut rig).bytes, 0);
}

#[test]
fn many_subscribers_on_many_workers_share_one_run_for_each_change() {
    let (mut rig, _, writer) = prepare(Rig::new(&[]));
    let readers = [(); 3].map(|()| rig.connect_with(builder()));
    let mut asked = Vec::from_iter((0..600).map(|it| ask(&mut rig, readers[it % 3], None)));
    let mut runs = None;
    for tens in 0..5 {
        for (number, asked) in asked.iter_mut().enumerate() {
            let last = expect(&mut rig, *asked, tens);
            *asked = ask(&mut rig, readers[number % 3], Some(&last));
        }
        rig.settle();
        let so_far = rig.stats_of("waiter.tens").on_server;
        assert!(so_far < 60 && so_far == *runs.get_or_insert(so_far) + tens, "{so_far}");
        rig.store(writer, "k", Some(10 * (tens as i64 + 1)));
    }
}

#[test]
fn a_first_result_shows_every_write_that_was_acknowledged_before_it_was_asked_for() {
    let (mut rig, reader, writer) = prepare(Rig::on_disk(&[], MemoryDisk::default()));
    for tens in 1..20 {
        rig.store(writer, "k", Some(10 * tens));
        let asked = ask(&mut rig, reader, None);
        let last = expect(&mut rig, asked, tens as u64);
        if tens % 3 == 0 {
            _ = ask(&mut rig, reader, Some(&last));
        }
    }
}

#[test]
fn a_first_result_is_of_a_run_that_began_after_it_was_asked_for() {
    let (mut rig, reader, _) = prepare(Rig::new(&[]));
    let asked = rig.next_result(reader, "waiter.sleep", 0, None);
    let first = rig.finish(asked);
    _ = rig.next_result(reader, "waiter.sleep", 0, Some(&first));
    rig.pass(10 * SECOND);
    let asked = rig.next_result(reader, "waiter.sleep", 0, None);
    let later_us = rig.finish(asked).result::<i64>().unwrap() - first.result::<i64>().unwrap();
    assert!(later_us > 10_000_000, "{later_us}");
}

#[test]
fn a_result_is_not_shown_until_it_is_durable() {
    let (mut rig, reader, writer) = prepare(Rig::on_disk(&[], MemoryDisk::default()));
    let asked = ask(&mut rig, reader, None);
    let first = expect(&mut rig, asked, 0);
    let early = ask(&mut rig, reader, Some(&first));
    rig.is_disk_stalled = true;
    _ = rig.put(writer, "k", "10");
    rig.settle();
    let late = ask(&mut rig, reader, None);
    rig.settle();
    assert!(!rig.has_ended(early) && !rig.has_ended(late));
    rig.is_disk_stalled = false;
    [early, late].into_iter().for_each(|asked| _ = expect(&mut rig, asked, 1));
}

#[test]
fn a_subscriber_carries_on_through_a_restart() {
    for stop in Stop::ALL {
        let (mut rig, reader, writer) = prepare(Rig::on_disk(&[], MemoryDisk::default()));
        let asked = ask(&mut rig, reader, None);
        let first = expect(&mut rig, asked, 0);
        let asked = ask(&mut rig, reader, Some(&first));
        rig.settle();
        rig.restart(stop);
        rig.pass(SECOND);
        assert!(!rig.has_ended(asked));
        rig.store(writer, "k", Some(10));
        expect(&mut rig, asked, 1);
    }
}

#[test]
fn a_result_that_changes_with_time_alone_comes_when_its_function_says() {
    let (mut rig, reader, setter) = prepare(Rig::new(&[]));
    run(&mut rig, setter, "waiter.set_due", 3000);
    let asked = rig.next_result(reader, "waiter.is_due", (), None);
    let first = rig.finish(asked);
    let asked = rig.next_result(reader, "waiter.is_due", (), Some(&first));
    rig.pass(2 * SECOND);
    assert!(first.result() == Ok(false) && !rig.has_ended(asked));
    rig.pass(SECOND);
    assert_eq!(rig.finish(asked).result(), Ok(true));
}

#[test]
fn a_subscriber_to_a_function_that_waits_gets_its_results() {
    let (mut rig, reader, writer) = prepare(Rig::new(&[]));
    let arguments = ("k", None::<&str>, 2000);
    let asked = rig.next_result(reader, "waiter.changed", arguments, None);
    rig.pass(3 * SECOND);
    let first = rig.finish(asked);
    assert_eq!(first.result(), Ok(None::<&str>));
    let asked = rig.next_result(reader, "waiter.changed", arguments, Some(&first));
    rig.pass(5 * SECOND);
    rig.store(writer, "k", Some(1));
    assert_eq!(rig.finish(asked).result(), Ok(Some("1")));
}

#[test]
fn a_revoked_token_gets_no_result_of_a_run_that_it_shares() {
    let (mut rig, other, writer) = prepare(Rig::new(&[]));
    let token = rig.add_token(Rights::INVOKE);
    let reader = rig.connect_with(builder().token(&token.secret));
    let asked = ask(&mut rig, reader, None);
    let first = expect(&mut rig, asked, 0);
    let [revoked, kept] = [reader, other].map(|it| ask(&mut rig, it, Some(&first)));
    rig.settle();
    rig.command("", &Command::RevokeToken { id: token.id }, &[]);
    rig.store(writer, "k", Some(10));
    expect_error(rig.finish(revoked).status(), ErrorKind::Unauthenticated, "revoked");
    expect(&mut rig, kept, 1);
}

#[test]
fn a_subscriber_follows_its_function_into_a_new_version() {
    let live = LiveServer::new(&[]);
    live.client.install(FIRST_EDITION, Replace::Never).unwrap();
    let mut names = live.connect().subscribe::<String>("edition.name", ());
    assert_eq!(names.next(), Some(Ok("first".into())));
    std::thread::scope(|scope| {
        let next = scope.spawn(|| names.next());
        wait_until(|| live.client.stats().waiting.subscriptions == 1);
        live.client.install(SECOND_EDITION, Replace::IfCompatible).unwrap();
        assert_eq!(next.join().unwrap(), Some(Ok("second".into())));
    });
}

#[test]
fn under_a_stream_of_writes_results_never_go_back_and_end_on_the_latest_or_an_error() {
    let live = LiveServer::new(&[]);
    live.client.install(WAITER, Replace::Never).unwrap();
    let mut streams = [(); 4].map(|()| live.connect().subscribe::<u64>("waiter.tens", "k"));
    std::thread::scope(|scope| {
        for stream in &mut streams {
            scope.spawn(|| {
                let seen =
                    Vec::from_iter(stream.map(Result::unwrap).take_while(|&tens| tens < 300));
                assert!(seen.is_sorted_by(|earlier, later| earlier < later), "{seen:?}");
            });
        }
        (1..=300).for_each(|tens| live.store(&[("k", 10 * tens)]));
    });
    live.client.put(TABLE, "k", "-1").unwrap();
    for mut stream in streams {
        expect_error(stream.next().unwrap(), ErrorKind::Function, "invalid digit");
        assert_eq!(stream.next(), None);
    }
    let mut writer = live.client.subscribe::<()>("waiter.add", 1);
    expect_error(writer.next().unwrap(), ErrorKind::Invalid, "only a `#[read_only]` function");
}

#[test]
fn dropping_a_subscription_ends_it_on_the_server() {
    let live = LiveServer::new(&[]);
    live.client.install(WAITER, Replace::Never).unwrap();
    let mut stream = live.client.as_async().subscribe::<u64>("waiter.tens", "k");
    assert_eq!(pollster::block_on(stream.next()), Some(Ok(0)));
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(std::pin::pin!(stream.next()).poll(&mut context).is_pending());
    wait_until(|| live.client.stats().waiting.subscriptions == 1);
    drop(stream);
    wait_until(|| live.client.stats().waiting == Waiting::default());
}
