//! Standing between a client or a server and its datagram port, to watch or to disturb what passes.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use splinter_net::datagram::{Datagrams, Endpoint, Network, Port};

/// A datagram on its way.
#[derive(Clone, Copy, Debug)]
pub struct Passing<'a> {
    /// Whether it arrives at the port, or leaves it.
    pub is_incoming: bool,
    /// The port at the other end.
    pub peer: SocketAddr,
    /// The datagram.
    pub bytes: &'a [u8],
}

type Rule = Arc<dyn Fn(Passing<'_>, &mut dyn FnMut(&[u8])) + Send + Sync>;

/// A network on which `rule` sees each datagram, and passes on any number in its place.
pub fn intercept(
    inner: Datagrams,
    rule: impl Fn(Passing<'_>, &mut dyn FnMut(&[u8])) + Send + Sync + 'static,
) -> Datagrams {
    Datagrams::over(Intercepted { inner, rule: Arc::new(rule) })
}

/// A network that carries only the datagrams that `passes` accepts.
pub fn sift(
    inner: Datagrams,
    passes: impl Fn(Passing<'_>) -> bool + Send + Sync + 'static,
) -> Datagrams {
    intercept(inner, move |datagram, pass| {
        if passes(datagram) {
            pass(datagram.bytes);
        }
    })
}

struct Intercepted<T> {
    inner: T,
    rule: Rule,
}

impl Network for Intercepted<Datagrams> {
    fn name(&self) -> &'static str {
        self.inner.network().name()
    }

    fn open(&self, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        let inner = self.inner.network().open(address)?;
        Ok(Box::new(Intercepted { inner, rule: self.rule.clone() }))
    }
}

impl Port for Intercepted<Box<dyn Port>> {
    fn address(&self) -> SocketAddr {
        self.inner.address()
    }

    fn mtu(&self) -> Option<usize> {
        self.inner.mtu()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inner.descriptor()
    }

    fn receive(&mut self, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
        self.inner.receive(&mut |from, bytes| {
            let datagram = Passing { is_incoming: true, peer: from.address, bytes };
            (self.rule)(datagram, &mut |bytes| take(from, &mut bytes.to_vec()));
        })
    }

    fn send(&mut self, to: &Endpoint, bytes: &[u8]) {
        let datagram = Passing { is_incoming: false, peer: to.address, bytes };
        (self.rule)(datagram, &mut |bytes| self.inner.send(to, bytes));
    }

    fn flush(&mut self) {
        self.inner.flush();
    }
}
