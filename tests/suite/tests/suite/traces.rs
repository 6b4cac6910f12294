//! What a call's author is shown: traces, dry runs, and the records behind errors.

use pollster::block_on;
use splinter_client::{ErrorKind, Place, Placement, Replace, blocking};
use splinter_suite::{Admin, LiveServer, WAITER, expect_error};
use splinter_wire::Rights;
use splinter_wire::trace::Event;

fn server() -> (LiveServer, blocking::Client) {
    let live = LiveServer::new(&[]);
    live.client.install(WAITER, Replace::Never).unwrap();
    let caller = live.connect_as(&live.client.add_token(Rights::INVOKE).secret).unwrap();
    (live, caller)
}

#[test]
fn a_trace_is_the_same_on_either_side_and_a_dry_run_has_no_effect() {
    for (placement, place) in
        [(Placement::Server, Place::Server), (Placement::Client, Place::Client)]
    {
        let (live, _) = server();
        let client = live.connect().with_placement(placement);
        client.invoke::<()>("waiter.add", 7).unwrap();
        for is_dry_run in [true, false] {
            let traced = client.as_async().trace("waiter.take", (0, false, 3), is_dry_run);
            let (result, report, trace) = block_on(traced);
            assert_eq!((result, report.place), (Ok(Some(7)), place));
            let (trace, table, key) = (trace.unwrap(), String::from("jobs"), String::from("(7)"));
            let (first, last) = (Some(key.clone()), Some(key.clone()));
            let expected = [
                Event::Range { table: table.clone(), rows: 1, skipped: 0, first, last },
                Event::Log { line: "worker 3 has a job".into() },
                Event::Delete { table, key },
            ];
            assert_eq!(Vec::from_iter(trace.steps.iter().map(|it| it.event.clone())), expected);
            assert!(trace.steps.iter().map(|it| it.at_ns).chain([trace.total_ns]).is_sorted());
            assert_eq!(client.range("jobs").count(), Ok(is_dry_run.into()));
        }
    }
}

#[test]
fn a_token_that_may_not_read_can_neither_trace_nor_run_dry() {
    let (live, caller) = server();
    for is_dry_run in [true, false] {
        let (result, _, trace) =
            block_on(caller.as_async().trace::<()>("waiter.add", 7, is_dry_run));
        expect_error(result, ErrorKind::Denied, "read");
        assert_eq!((trace, live.client.range("jobs").count()), (None, Ok(0)));
    }
}

#[test]
fn a_decode_error_names_its_record_only_to_a_token_that_may_read() {
    let (live, caller) = server();
    caller.invoke::<u64>("waiter.misread", "write").unwrap();
    for way in ["get", "row", "own page", "key", "wrapped", "panic", "handled"] {
        let message = |client: &blocking::Client| {
            client.invoke::<u64>("waiter.misread", way).unwrap_err().message().to_owned()
        };
        let (bare, full) =
            (message(&caller), message(&live.client.with_placement(Placement::Server)));
        assert_eq!(full, message(&live.connect().with_placement(Placement::Client)));
        assert!(!bare.contains("secret") && !bare.contains("people"), "{bare}");
        let is_named = full.contains(r#"` (table "people", key ("secret name", 7)"#);
        assert_eq!(
            (is_named, bare.contains("is not a `")),
            (way != "handled", way != "handled"),
            "{full}"
        );
    }
}
