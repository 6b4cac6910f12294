//! Refuses UDP on the systems that cannot move many datagrams with one system call.

use std::io;
use std::net::SocketAddr;

use crate::datagram::{Datagrams, Network, Port};

impl Datagrams {
    /// The kernel's UDP. It needs Linux, so a client that asks for it here fails to connect.
    pub fn udp() -> Self {
        Self::over(NoUdp)
    }
}

struct NoUdp;

impl Network for NoUdp {
    fn name(&self) -> &'static str {
        "udp"
    }

    fn open(&self, _: SocketAddr) -> io::Result<Box<dyn Port>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "the UDP transport needs Linux; use TCP"))
    }
}
