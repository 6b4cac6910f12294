//! The reply gate: nobody learns of a write until the log has made it durable.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use splinter_client::{Completion, ErrorKind, Place, Placement};
use splinter_sandbox::AccessSet;
use splinter_server::machine::Log;
use splinter_suite::{ClientId, PAUSE, Rig, Said, Tag, Way, in_three_ways};
use splinter_wire::{Failure, Version};

in_three_ways!(
    a_calls_result_waits_for_its_own_writes,
    a_write_that_the_log_refuses_leaves_nothing
);

/// One log for all workers, which syncs only when a test says so.
#[derive(Default)]
struct Disk {
    last: AtomicU64,
    durable: AtomicU64,
    is_full: AtomicBool,
}

struct End(Arc<Disk>);

impl Log for End {
    fn append(&mut self, _: &str, seen: Version, _: &AccessSet) -> Result<Version, Failure> {
        if self.0.is_full.load(Relaxed) {
            return Err(Failure::new(ErrorKind::Overloaded, "the log is full"));
        }
        let version = Version(self.0.last.fetch_add(1, Relaxed) + 1);
        assert!(version > seen, "the server has seen a version that the log never gave");
        Ok(version)
    }

    fn durable(&self) -> Version {
        Version(self.0.durable.load(Relaxed))
    }
}

/// A server on which `old` is 1 and durable.
struct Gated {
    rig: Rig,
    disk: Arc<Disk>,
    writer: ClientId,
    reader: ClientId,
}

impl Gated {
    fn new() -> Self {
        let disk = Arc::new(Disk::default());
        let mut rig = Rig::with_log(|| Box::new(End(disk.clone())));
        let (writer, reader) = (rig.connect(), rig.connect());
        let mut gated = Self { rig, disk, writer, reader };
        let put = gated.put("old", "1");
        gated.expect_held_until_sync(put).status().unwrap();
        gated
    }

    /// Has a put installed, though not made durable.
    fn put(&mut self, key: &str, value: &str) -> Tag {
        let put = self.rig.put(self.writer, key, value);
        self.rig.settle();
        put
    }

    #[track_caller]
    fn expect_held_until_sync(&mut self, tag: Tag) -> Completion {
        self.rig.settle();
        assert!(!self.rig.has_ended(tag), "a reply passed the gate early");
        self.disk.durable.store(self.disk.last.load(Relaxed), Relaxed);
        self.rig.finish(tag)
    }
}

#[test]
fn a_new_value_waits_until_it_is_durable() {
    let mut gated = Gated::new();
    let _put = gated.put("new", "2");
    let get = gated.rig.get(gated.reader, "new");
    assert_eq!(gated.expect_held_until_sync(get).value(), Ok(Some(&b"2"[..])));
}

#[test]
fn an_absence_waits_until_its_delete_is_durable() {
    let mut gated = Gated::new();
    let _delete = gated.rig.delete(gated.writer, "old");
    gated.rig.settle();
    let get = gated.rig.get(gated.reader, "old");
    assert_eq!(gated.expect_held_until_sync(get).value(), Ok(None));
}

#[test]
fn an_error_waits_until_what_caused_it_is_durable() {
    for placement in [Placement::Server, Placement::Client] {
        let mut gated = Gated::new();
        let _put = gated.put("new", "2");
        let call = gated.rig.invoke(gated.reader, placement, "probe.refuse_if_present", "new");
        let error = gated.expect_held_until_sync(call).status().unwrap_err();
        assert_eq!(error.message(), "it is there");
    }
}

#[test]
fn a_pushback_waits_until_its_read_set_is_durable() {
    let mut gated = Gated::new();
    let _put = gated.put("new", "2");
    let call = gated.rig.call(gated.reader, Way::PushedBack, "probe.peek", "new");
    gated.rig.settle();
    assert_eq!(gated.rig.stats_of("probe.peek").pushed_back, 1);
    assert_eq!(gated.rig.said(gated.reader), [Said::Invoke]);
    let call = gated.expect_held_until_sync(call);
    assert_eq!((call.result(), call.report.place), (Ok(Some(2)), Place::PushedBack));
}

fn a_calls_result_waits_for_its_own_writes(way: Way) {
    let mut gated = Gated::new();
    let call = gated.rig.call(gated.reader, way, "probe.add", ("old", 1, PAUSE));
    let call = gated.expect_held_until_sync(call);
    assert_eq!((call.result(), call.report.place), (Ok(2), way.place()));
}

#[test]
fn a_reply_that_saw_nothing_new_overtakes_those_that_wait() {
    let mut gated = Gated::new();
    let put = gated.put("new", "2");
    let Gated { rig, writer, .. } = &mut gated;
    assert_eq!(["old", "never"].map(|key| rig.load(*writer, key)), [Some(1), None]);
    for way in Way::ALL {
        let call = rig.call(*writer, way, "probe.peek", "old");
        let call = rig.finish(call);
        assert_eq!((call.result(), call.report.place), (Ok(Some(1)), way.place()));
    }
    gated.expect_held_until_sync(put).status().unwrap();
}

#[test]
fn a_sync_releases_only_the_prefix_that_it_covers() {
    let mut gated = Gated::new();
    let (first, second) = (gated.put("a", "1"), gated.put("b", "2"));
    gated.disk.durable.fetch_add(1, Relaxed);
    gated.rig.finish(first).status().unwrap();
    gated.expect_held_until_sync(second).status().unwrap();
}

fn a_write_that_the_log_refuses_leaves_nothing(way: Way) {
    let Gated { mut rig, disk, writer, reader } = Gated::new();
    disk.is_full.store(true, Relaxed);
    let call = rig.call(writer, way, "probe.add", ("old", 1, PAUSE));
    let call = rig.finish(call);
    let error = call.status().unwrap_err();
    assert_eq!((error.message(), error.may_have_taken_effect()), ("the log is full", false));
    assert_eq!((call.report.place, rig.load(reader, "old")), (way.place(), Some(1)));
}
