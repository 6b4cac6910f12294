//! A tap device, whose driver takes offloaded checksums, in a network namespace without a name.

mod kernel;

use kernel::{enter_new_namespace, exchange, ip, open};
use splinter_dpdk::{Device, Options};
use splinter_net::datagram::Datagrams;

#[test]
#[ignore = "needs root, for a network namespace and a tap device"]
fn the_kernel_accepts_checksums_that_the_driver_finished() {
    enter_new_namespace();
    let mut options = Options::new([192, 0, 2, 1].into());
    options.queues = 2;
    let arguments = "--no-huge -m 128 --no-pci --no-shconf --no-telemetry \
                     --vdev net_tap0,iface=kernel";
    let device = Device::start(arguments, options).unwrap().datagrams();
    ip("address add 192.0.2.2/24 dev kernel");

    let mut ports = [open(&device, "0.0.0.0:0"), open(&device, "0.0.0.0:0")];
    for port in &mut ports {
        for len in [1, 18, 333, 1472] {
            exchange(&mut *open(&Datagrams::udp(), "192.0.2.2:0"), &mut **port, len);
            exchange(&mut **port, &mut *open(&Datagrams::udp(), "192.0.2.2:0"), len);
        }
    }
}
