//! DPDK on the far end of the veth pair that `run-scripts/transports.sh` makes.
//!
//! The process runs in the near end's network namespace, and the far end has one of its own.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::{env, io, thread};

use splinter_dpdk::{Device, Options};

const ARGUMENTS: &str = "--no-huge -m 128 --no-pci --no-shconf --no-telemetry \
                         --vdev net_af_packet0,iface=device,qpairs=2";

/// The process's one device.
pub(crate) fn device() -> &'static Device {
    static DEVICE: OnceLock<Device> = OnceLock::new();
    // Its sockets stay in the namespace in which they were made, whichever thread uses them.
    DEVICE.get_or_init(|| thread::spawn(start).join().expect("the device starts"))
}

fn start() -> Device {
    let path = env::var_os("SPLINTER_TEST_NAMESPACE").expect("run-scripts/transports.sh sets it");
    let namespace = File::open(path).unwrap();
    // SAFETY: the descriptor is open, and only this thread is affected.
    let result = unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) };
    assert_eq!(result, 0, "cannot enter the namespace: {}", io::Error::last_os_error());
    let mut options = Options::new([192, 0, 2, 1].into());
    options.queues = 2;
    Device::start(ARGUMENTS, options).unwrap()
}
