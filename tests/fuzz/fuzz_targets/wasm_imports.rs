//! A module may call its imports in any order and with any arguments, on the server and on a client.

#![no_main]

use std::cell::RefCell;

use splinter_client::Placement;
use splinter_suite::modules::{interpret, interpreter};
use splinter_suite::{ClientId, Rig};

thread_local! {
    static RIG: RefCell<(Rig, ClientId)> = {
        let mut rig = Rig::new(&[("workers", "1"), ("tenant-memory-bytes", "16MiB")]);
        rig.install(interpreter().bytes());
        let client = rig.connect();
        RefCell::new((rig, client))
    };
}

libfuzzer_sys::fuzz_target!(|program: &[u8]| {
    for placement in [Placement::Server, Placement::Client] {
        RIG.with_borrow_mut(|(rig, client)| interpret(rig, *client, placement, program));
    }
});
