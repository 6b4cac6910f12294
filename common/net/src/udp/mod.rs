//! Ports on the kernel's UDP, which move many datagrams with each system call.
//!
//! A port is never connected and asks for no error queue, so ICMP cannot disturb it. An IPv4 peer
//! of an IPv6 port is known by its IPv4 address.

mod inbox;
mod outbox;
mod system;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Protocol, Socket, Type};

use crate::datagram::{Datagrams, Endpoint, Network, Port};
use outbox::Outbox;
use system::set_option;

/// What each socket buffer may hold. The kernel takes memory only for what is queued, and lowers
/// this to `net.core.rmem_max` and `net.core.wmem_max`.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

impl Datagrams {
    /// The kernel's UDP.
    pub fn udp() -> Self {
        Self::over(Udp)
    }
}

struct Udp;

impl Network for Udp {
    fn name(&self) -> &'static str {
        "udp"
    }

    fn open(&self, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        Ok(Box::new(UdpPort::open(address)?))
    }
}

struct UdpPort {
    socket: Socket,
    address: SocketAddr,
    outbox: Outbox,
}

impl UdpPort {
    fn open(address: SocketAddr) -> io::Result<Self> {
        let kind = Type::DGRAM.nonblocking();
        let socket = Socket::new(Domain::for_address(address), kind, Some(Protocol::UDP))?;
        socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
        // "Probe" forbids fragments and ignores the path MTU, which a forged ICMP could lower.
        set_option(&socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)?;
        if address.is_ipv6() {
            let level = libc::IPPROTO_IPV6;
            set_option(&socket, level, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE)?;
            set_option(&socket, level, libc::IPV6_DONTFRAG, 1)?;
        }
        // A kernel that has no GRO delivers datagrams one by one, which needs no other code.
        let _ = set_option(&socket, libc::SOL_UDP, libc::UDP_GRO, 1);
        let has_gso = set_option(&socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
        socket.bind(&address.into())?;
        let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { socket, address, outbox: Outbox::new(has_gso) })
    }
}

impl Port for UdpPort {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn mtu(&self) -> Option<usize> {
        None
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn receive(&mut self, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
        inbox::receive(&self.socket, take)
    }

    fn send(&mut self, to: &Endpoint, datagram: &[u8]) {
        self.outbox.push(&self.socket, to.address, datagram);
    }

    fn flush(&mut self) {
        self.outbox.flush(&self.socket);
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::time::Duration;

    use super::*;

    fn port_and_peer() -> (UdpPort, UdpSocket, Endpoint) {
        let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
        peer.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let to = Endpoint { address: peer.local_addr().unwrap(), hardware: None };
        (UdpPort::open("127.0.0.1:0".parse().unwrap()).unwrap(), peer, to)
    }

    fn send_a_run(port: &mut UdpPort, to: &Endpoint) {
        (0..3).for_each(|number| port.send(to, &[number; 100]));
        port.flush();
    }

    #[test]
    fn a_refused_run_is_sent_singly_and_segmentation_is_given_up() {
        let (mut port, peer, to) = port_and_peer();
        // The kernel refuses to segment for a socket that sends no checksums.
        set_option(&port.socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
        send_a_run(&mut port, &to);
        for number in 0..3 {
            let mut buffer = [0; 400];
            let len = peer.recv(&mut buffer).unwrap();
            assert_eq!(buffer[..len], [number; 100]);
        }
        assert!(!port.outbox.has_gso);
    }

    #[test]
    fn a_bad_destination_does_not_end_segmentation() {
        let (mut port, _peer, mut to) = port_and_peer();
        let had_gso = port.outbox.has_gso;
        to.address.set_port(0);
        send_a_run(&mut port, &to);
        assert_eq!(port.outbox.has_gso, had_gso);
    }
}
