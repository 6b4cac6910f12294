//! What an export needs of the log and of time. The binary's tests cover the rest.

use std::time::Duration;

use splinter_log::memory::MemoryDisk;
use splinter_suite::Rig;
use splinter_wire::control::{Answer, Command};
use splinter_wire::{ErrorKind, Reply};

const BEGIN: Command = Command::Export { id: None, offset: 0 };

#[test]
fn an_export_shows_nothing_until_its_instant_is_durable_and_nothing_if_it_never_is() {
    for does_sync_fail in [false, true] {
        let mut rig = Rig::on_disk(&[], MemoryDisk::default());
        let (writer, mut operator) = (rig.connect(), rig.open_raw_as("", ""));
        rig.is_disk_stalled = true;
        let _put = rig.put(writer, "new", "1");
        rig.settle();
        operator.command(&BEGIN, &[]);
        rig.settle();
        assert!(operator.poll().is_none());

        rig.disk().fail_syncs(does_sync_fail);
        rig.is_disk_stalled = false;
        let received = rig.receive(&mut operator);
        assert_eq!(matches!(received.reply(), Reply::Failure(_)), does_sync_fail);
    }
}

#[test]
fn an_export_that_nobody_reads_is_given_up_after_a_minute() {
    let mut rig = Rig::new(&[]);
    let mut operator = rig.open_raw_as("", "");
    for (idle_s, is_given_up) in [(55, false), (65, true)] {
        operator.command(&BEGIN, &[]);
        let Answer::Export { id, .. } = rig.receive(&mut operator).answer() else { panic!() };
        rig.pass(Duration::from_secs(idle_s));
        operator.command(&Command::Export { id: Some(id), offset: 44 }, &[]);
        let received = rig.receive(&mut operator);
        let is_gone =
            matches!(received.reply(), Reply::Failure(it) if it.kind == ErrorKind::NotFound);
        assert_eq!(is_gone, is_given_up);
    }
}
