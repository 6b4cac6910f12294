//! A device on one end of a veth pair, and the kernel's UDP on the other.
//!
//! Each end is in a network namespace without a name, which goes away with this process.

mod kernel;

use std::thread;

use kernel::{enter_new_namespace, exchange, ip, open};
use splinter_dpdk::{Device, Options};
use splinter_net::datagram::Datagrams;

#[test]
#[ignore = "needs root, for network namespaces"]
fn af_packet_and_the_kernel_exchange_datagrams() {
    enter_new_namespace();
    // SAFETY: it has no preconditions.
    let kernel_side = unsafe { libc::gettid() };
    let start_device = move || {
        enter_new_namespace();
        ip(&format!("link add device type veth peer name kernel netns {kernel_side}"));
        ip("link set device up");
        let mut options = Options::new([192, 0, 2, 1].into());
        (options.queues, options.gateway) = (2, Some([192, 0, 2, 2].into()));
        let arguments = "--no-huge -m 128 --no-pci --no-shconf --no-telemetry \
                         --vdev net_af_packet0,iface=device,qpairs=2";
        Device::start(arguments, options).unwrap().datagrams()
    };
    let device = thread::spawn(start_device).join().unwrap();
    ip("link set kernel gso_max_segs 1 up");
    ip("address add 192.0.2.2/24 dev kernel");
    // This address is outside the device's subnet, and ARP for it is ignored.
    ip("link set lo up");
    ip("address add 198.51.100.1/32 dev lo");
    std::fs::write("/proc/sys/net/ipv4/conf/kernel/arp_ignore", "1").unwrap();

    // The kernel spreads flows over both queues. First one is vacant, and then its port is idle.
    let mut ports = Vec::new();
    for _ in 0..3 {
        ports.push(open(&device, "0.0.0.0:0"));
        let port = &mut **ports.last_mut().unwrap();
        for len in [1, 17, 18, 333, 1000, 1471, 1472] {
            exchange(&mut *open(&Datagrams::udp(), "192.0.2.2:0"), port, len);
            exchange(port, &mut *open(&Datagrams::udp(), "192.0.2.2:0"), len);
            exchange(port, &mut *open(&Datagrams::udp(), "198.51.100.1:0"), len);
        }
    }
}
