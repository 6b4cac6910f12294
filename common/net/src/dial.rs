//! Making links to servers by their addresses.

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{io, thread};

use crate::Link;
use crate::tcp::TcpLink;
use crate::tls::Connector;

/// Makes TCP links, perhaps under TLS.
#[derive(Debug)]
pub struct Dialer {
    tls: Option<Connector>,
    /// The links that it has begun.
    tries: usize,
    /// If it does not wait for the resolver, what that last said of each address.
    lookups: Option<HashMap<String, Lookup>>,
}

/// How long the first lookup of a name is waited for.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);

/// A name that is looked up on another thread.
#[derive(Debug, Default)]
struct Lookup {
    last: Option<Result<Vec<SocketAddr>, String>>,
    next: Option<Receiver<io::Result<Vec<SocketAddr>>>>,
}

impl Lookup {
    /// Gives the latest answer, and asks for another.
    fn renew(&mut self, address: &str) -> io::Result<Vec<SocketAddr>> {
        let wait_max = if self.last.is_some() { Duration::ZERO } else { LOOKUP_TIMEOUT };
        if self.next.is_none() {
            let ((sender, receiver), address) = (mpsc::sync_channel(1), address.to_owned());
            thread::Builder::new()
                .spawn(move || sender.send(address.to_socket_addrs().map(Vec::from_iter)))?;
            self.next = Some(receiver);
        }
        if let Some(answer) = self.next.as_ref().and_then(|next| next.recv_timeout(wait_max).ok()) {
            (self.last, self.next) = (Some(answer.map_err(|error| error.to_string())), None);
        }
        self.last
            .get_or_insert(Err("its name is still being looked up".into()))
            .clone()
            .map_err(io::Error::other)
    }
}

impl Dialer {
    /// A dialer that has made no link.
    pub fn new(tls: Option<Connector>) -> Self {
        Self { tls, tries: 0, lookups: None }
    }

    /// One that begins links with what the resolver last said, for a thread that has other work.
    pub fn with_short_timeouts(tls: Option<Connector>) -> Self {
        Self { lookups: Some(HashMap::new()), ..Self::new(tls) }
    }

    /// Connects, and waits for that, so that a wrong address is reported as such.
    pub fn connect(&self, address: &str, timeout: Duration) -> io::Result<Box<dyn Link>> {
        self.secure(TcpLink::connect(address, timeout)?, address)
    }

    /// Begins a link. Each try looks the name up again, since the server may have moved.
    pub fn begin(&mut self, address: &str) -> io::Result<Box<dyn Link>> {
        let found: Vec<_> = match &mut self.lookups {
            Some(lookups) if address.parse::<SocketAddr>().is_err() => {
                lookups.entry(address.into()).or_default().renew(address)?
            }
            _ => address.to_socket_addrs()?.collect(),
        };
        // Attempts may alternate between servers, so plain round robin might never reach some of a
        // server's addresses.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_that_hangs_is_not_waited_for_once_there_has_been_an_answer() {
        let mut lookup = Lookup::default();
        lookup.renew("localhost:7").unwrap();
        let (_resolver, hanging) = mpsc::sync_channel(1);
        lookup.next = Some(hanging);
        assert!(
            lookup
                .renew("localhost:7")
                .unwrap()
                .iter()
                .all(|it| it.ip().is_loopback() && it.port() == 7)
        );
    }
}
