//! The settings of a device, and their ranges.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Error;
use crate::frame::is_unicast;

/// A set of queues is one 64-bit word.
const QUEUES: RangeInclusive<u16> = 1..=64;
const MTUS: RangeInclusive<u16> = 576..=9000;

/// How to run a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The device's own address. The kernel must have it too if it shares the port, as with mlx4
    /// and mlx5, and otherwise must not.
    pub ip: Ipv4Addr,
    /// The router for addresses outside the subnet. With none, every address is on the link.
    pub gateway: Option<Ipv4Addr>,
    /// The length of the subnet's prefix, 24 by default. It matters only with a gateway.
    pub prefix_len: u8,
    /// Which of DPDK's devices, counted from 0.
    pub port: u16,
    /// How many queue pairs, up to 64: one for each polling thread is best. The default is 1, and
    /// a device that has fewer uses what it has. One that needs a power of two gets that. Both ends
    /// of a memif need the same number.
    pub queues: u16,
    /// The largest IP packet, from 576 to 9,000 bytes; 1,500 by default.
    pub mtu: u16,
    /// How long to wait for the link, 10 s by default. A memif server does not wait.
    pub link_wait: Duration,
}

impl Options {
    /// The defaults, for a device with this address.
    pub fn new(ip: Ipv4Addr) -> Self {
        let link_wait = Duration::from_secs(10);
        Self { ip, gateway: None, prefix_len: 24, port: 0, queues: 1, mtu: 1500, link_wait }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Self { ip, prefix_len, queues, mtu, .. } = *self;
        Err(Error::Options(if !is_unicast(ip) {
            format!("a device cannot have the address {ip}; give it one of its own")
        } else if prefix_len > 32 {
            format!("the prefix length is {prefix_len}, but must be at most 32")
        } else if !QUEUES.contains(&queues) {
            format!("there are {queues} queues, but must be from 1 to {}", QUEUES.end())
        } else if !MTUS.contains(&mtu) {
            format!("the MTU is {mtu}, but must be from {} to {}", MTUS.start(), MTUS.end())
        } else {
            return Ok(());
        }))
    }

    /// Whose hardware address a packet for `ip` is sent to.
    pub(crate) fn next_hop(&self, ip: Ipv4Addr) -> Ipv4Addr {
        let is_near = (ip.to_bits() ^ self.ip.to_bits()).leading_zeros() >= self.prefix_len.into();
        self.gateway.filter(|_| !is_near).unwrap_or(ip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_outside_the_subnet_go_to_the_gateway() {
        let [near, far, gateway] = [[10, 0, 0, 255], [10, 0, 1, 0], [10, 0, 0, 1]].map(Into::into);
        let mut options = Options::new([10, 0, 0, 2].into());
        assert_eq!(options.next_hop(far), far);
        options.gateway = Some(gateway);
        assert_eq!([options.next_hop(near), options.next_hop(far)], [near, gateway]);
    }
}
