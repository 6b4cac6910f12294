//! The reply gate: nobody learns of a write until the log has made it durable.

use splinter_client::{Completion, Place, Placement};
use splinter_log::memory::MemoryDisk;
use splinter_suite::{ClientId, PAUSE, Rig, Said, Tag, Way, in_three_ways};

in_three_ways!(a_calls_result_waits_for_its_own_writes);

/// A server on which `old` is 1 and durable, and whose disk moves only when a test says so.
struct Gated {
    rig: Rig,
    writer: ClientId,
    reader: ClientId,
}

impl Gated {
    fn new() -> Self {
        let mut rig = Rig::on_disk(&[], MemoryDisk::default());
        let (writer, reader) = (rig.connect(), rig.connect());
        rig.is_disk_stalled = true;
        let mut gated = Self { rig, writer, reader };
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
        self.rig.machine().step_log();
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
    let first = gated.put("a", "1");
    gated.rig.machine().step_log();
    let second = gated.put("b", "2");
    gated.rig.finish(first).status().unwrap();
    gated.expect_held_until_sync(second).status().unwrap();
}
