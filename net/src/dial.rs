//! Making links to servers by their addresses.

use std::io;
use std::net::ToSocketAddrs;
use std::time::Duration;

use crate::Link;
use crate::tcp::TcpLink;
use crate::tls::Connector;

/// Makes TCP links, perhaps under TLS.
#[derive(Debug)]
pub struct Dialer {
    tls: Option<Connector>,
    /// The links that it has begun.
    tries: usize,
}

impl Dialer {
    /// A dialer that has made no link.
    pub fn new(tls: Option<Connector>) -> Self {
        Self { tls, tries: 0 }
    }

    /// Connects, and waits for that, so that a wrong address is reported as such.
    pub fn connect(&self, address: &str, timeout: Duration) -> io::Result<Box<dyn Link>> {
        self.secure(TcpLink::connect(address, timeout)?, address)
    }

    /// Begins a link. Each try looks the name up again, since the server may have moved.
    pub fn begin(&mut self, address: &str) -> io::Result<Box<dyn Link>> {
        let found: Vec<_> = address.to_socket_addrs()?.collect();
        // Tries may alternate between servers, so plain turns could miss one's addresses for ever.
        let turn = self.tries.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let place = turn.checked_rem(found.len()).ok_or(io::ErrorKind::NotFound)?;
        self.tries += 1;
        self.secure(TcpLink::begin(found[place])?, address)
    }

    fn secure(&self, link: TcpLink, address: &str) -> io::Result<Box<dyn Link>> {
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect(link, address)?),
            None => Box::new(link),
        })
    }
}
