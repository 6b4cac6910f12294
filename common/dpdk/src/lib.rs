//! Splinter's datagram channel on a device that DPDK drives. `Device` needs the cargo feature `dpdk`.
//!
//! ```text
//!  thread A: port 7000 ── queue pair 0 ─┐
//!                │ mailboxes            ├── device
//!  thread B: port 7001 ── queue pair 1 ─┘
//! ```
//!
//! A port is polled by an ordinary thread, and reads the queue pair that it was given. Where the
//! device cannot steer by UDP port, whoever finds another port's datagram copies it to that port's
//! mailbox. The crate speaks Ethernet, ARP, IPv4 and UDP. It takes no fragments and no VLAN tags,
//! and answers nothing but ARP, which it does only while some port is polled.
//!
//! # Virtual devices
//!
//! - Both ends of a memif must have the same number of queues. When one end goes away, DPDK unmaps
//!   the rings without waiting for a poll in progress, which can crash the other end. Close that
//!   end's ports first, and use memif only between processes that stop together.
//! - Across a veth pair the kernel leaves UDP checksums unfinished, and af_packet and af_xdp do not
//!   say so. On those two, a checksum that is exactly the sum of the pseudo-header is accepted.
//! - Nor does a veth cut up what was sent with GSO. Run `ip link set NAME gso_max_segs 1` on the
//!   kernel's end.

#[doc(hidden)]
pub mod frame;

#[cfg(feature = "dpdk")]
mod device;
#[cfg(feature = "dpdk")]
mod eal;
#[cfg(feature = "dpdk")]
mod error;
#[cfg(feature = "dpdk")]
mod ethdev;
#[cfg(feature = "dpdk")]
mod mailbox;
#[cfg(feature = "dpdk")]
mod neighbours;
#[cfg(feature = "dpdk")]
mod options;
#[cfg(feature = "dpdk")]
mod pair;
#[cfg(feature = "dpdk")]
mod port;
#[cfg(feature = "dpdk")]
mod shared;
#[cfg(feature = "dpdk")]
mod shim;

#[cfg(feature = "dpdk")]
pub use {
    device::Device,
    error::Error,
    options::Options,
    pair::{MemifPair, memif_pair},
};
