//! A card that shares its port with the kernel, as mlx5 does, and takes only a power of two of
//! queues, as MANA does. It is af_packet under another name: the functions here take the place of
//! DPDK's own when this test is linked.

mod kernel;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, ptr, thread};

use kernel::{enter_new_namespace, exchange, ip, open};
use splinter_dpdk::{Device, Options};
use splinter_net::datagram::Datagrams;

static ASKED: Mutex<Vec<String>> = Mutex::new(Vec::new());
static REFUSES_RULES: AtomicBool = AtomicBool::new(false);

fn note(what: String) {
    ASKED.lock().unwrap().push(what);
}

/// # Safety
///
/// `F` must be the type of DPDK's function of this name.
unsafe fn original<F>(name: &CStr) -> F {
    // SAFETY: the name is a C string, and the caller knows the type.
    unsafe { mem::transmute_copy(&libc::dlsym(libc::RTLD_NEXT, name.as_ptr())) }
}

/// How `rte_eth_dev_info` begins.
#[repr(C)]
struct Info {
    device: *mut c_void,
    driver: *const c_char,
}

#[repr(C)]
struct FlowItem {
    kind: c_int,
    spec: *const [u8; 20],
    last: *const c_void,
    mask: *const c_void,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rte_eth_dev_info_get(device: u16, info: *mut Info) -> c_int {
    // SAFETY: the type is this function's, and the caller lends `info`.
    unsafe {
        let result = original::<extern "C" fn(u16, *mut Info) -> c_int>(c"rte_eth_dev_info_get")(
            device, info,
        );
        (*info).driver = c"mlx5_pci".as_ptr();
        result
    }
}

#[unsafe(no_mangle)]
extern "C" fn rte_eth_dev_configure(device: u16, rx: u16, tx: u16, settings: *const u8) -> c_int {
    type Configure = extern "C" fn(u16, u16, u16, *const u8) -> c_int;
    note(format!("{rx} queues"));
    // SAFETY: the type is this function's.
    let configure = unsafe { original::<Configure>(c"rte_eth_dev_configure") };
    if rx.is_power_of_two() { configure(device, rx, tx, settings) } else { -libc::EINVAL }
}

#[unsafe(no_mangle)]
extern "C" fn rte_flow_isolate(_: u16, is_on: c_int, _: *mut c_void) -> c_int {
    note(format!("isolate {is_on}"));
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rte_flow_create(
    _: u16,
    _: *const c_void,
    pattern: *const [FlowItem; 3],
    _: *const c_void,
    _: *mut c_void,
) -> *mut c_void {
    // SAFETY: the pattern is of Ethernet, IPv4 and UDP, and a specification is a header.
    let (host, port) = unsafe {
        let [_, ipv4, udp] = &*pattern;
        (ipv4.spec.as_ref(), u16::from_be(*udp.spec.cast::<u16>().add(1)))
    };
    let host = host.map(|header| Ipv4Addr::from(*header.last_chunk::<4>().unwrap()));
    note(format!("steer {}:{port}", host.unwrap_or(Ipv4Addr::UNSPECIFIED)));
    if REFUSES_RULES.load(Relaxed) { ptr::null_mut() } else { ptr::dangling_mut() }
}

#[unsafe(no_mangle)]
extern "C" fn rte_flow_destroy(_: u16, _: *mut c_void, _: *mut c_void) -> c_int {
    0
}

#[test]
#[ignore = "needs root, for network namespaces and a veth pair"]
fn a_shared_card_takes_only_its_own_datagrams_and_gets_a_power_of_two_of_queues() {
    enter_new_namespace();
    // SAFETY: it only asks.
    let card_side = unsafe { libc::gettid() };
    let far_side = thread::spawn(move || {
        enter_new_namespace();
        ip(&format!("link add far type veth peer name card netns {card_side}"));
        ip("link set far gso_max_segs 1 up");
        ip("address add 192.0.2.2/24 dev far");
        (open(&Datagrams::udp(), "192.0.2.2:0"), UdpSocket::bind("192.0.2.2:9").unwrap())
    });
    let (mut far, discard) = far_side.join().unwrap();
    // A veth leaves checksums unfinished, which a card's driver refuses, so that side sends none.
    let (socket, on) = (far.descriptor().unwrap().as_raw_fd(), 1_i32);
    // SAFETY: the socket is open, and the option takes an `int`.
    let result = unsafe {
        libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, (&raw const on).cast(), 4)
    };
    assert_eq!(result, 0);
    ip("link set lo up");
    ip("link set card up");
    let arguments = "--no-huge -m 256 --no-pci --no-shconf --no-telemetry \
                     --vdev net_af_packet0,iface=card,qpairs=8";
    let mut options = Options::new([192, 0, 2, 1].into());
    options.queues = 6;
    let refusal = Device::start(arguments, options.clone()).unwrap_err().to_string();
    assert!(refusal.contains("ip address add 192.0.2.1/24"), "{refusal}");

    ip("address add 192.0.2.1/24 dev card");
    let device = Device::start(arguments, options).unwrap().datagrams();
    let mut port = open(&device, "0.0.0.0:7450");
    assert_eq!(
        *ASKED.lock().unwrap(),
        ["isolate 1", "6 queues", "8 queues", "steer 192.0.2.1:7450"]
    );
    assert!(UdpSocket::bind("192.0.2.1:7450").is_err());

    exchange(&mut *port, &mut *far, 100);
    discard.set_nonblocking(true).unwrap();
    assert_eq!(discard.recv(&mut [0]).ok(), Some(0), "the kernel was asked for the next hop");

    REFUSES_RULES.store(true, Relaxed);
    let unsteered = device.network().open("0.0.0.0:0".parse().unwrap());
    assert!(unsteered.is_err_and(|error| error.to_string().contains("refuses a rule")));
}
