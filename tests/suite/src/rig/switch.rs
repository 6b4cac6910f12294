//! A datagram network in memory, which loses nothing and takes no time.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, mem};

use parking_lot::Mutex;
use splinter_net::datagram::{Endpoint, Network, Port};

/// What waits at each port that has ever been opened.
type Queues = HashMap<SocketAddr, Vec<(Endpoint, Vec<u8>)>>;

#[derive(Default)]
pub(super) struct Switch(Arc<Mutex<Queues>>);

struct Jack {
    address: SocketAddr,
    queues: Arc<Mutex<Queues>>,
}

impl Network for Switch {
    fn name(&self) -> &'static str {
        "memory"
    }

    fn open(&self, _: SocketAddr) -> io::Result<Box<dyn Port>> {
        let mut queues = self.0.lock();
        let address = ([127, 0, 0, 1], u16::try_from(queues.len() + 1).unwrap()).into();
        queues.insert(address, Vec::new());
        Ok(Box::new(Jack { address, queues: self.0.clone() }))
    }
}

impl Port for Jack {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn mtu(&self) -> Option<usize> {
        None
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn receive(&mut self, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
        let waiting = self.queues.lock().get_mut(&self.address).map(mem::take);
        waiting.into_iter().flatten().for_each(|(from, mut datagram)| take(&from, &mut datagram));
        false
    }

    fn send(&mut self, to: &Endpoint, datagram: &[u8]) {
        if let Some(queue) = self.queues.lock().get_mut(&to.address) {
            queue.push((Endpoint { address: self.address, hardware: None }, datagram.to_vec()));
        }
    }

    fn flush(&mut self) {}
}
