//! Links within one process, for driving a server and its clients on one thread.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Carrier, Descriptor, Link, Readiness, Received};

/// How many bytes can be on their way in one direction, like a socket's buffer.
const PIPE_BYTES: usize = 256 << 10;

type Pipe = Arc<Mutex<VecDeque<u8>>>;

/// One end of a pair of queues.
#[derive(Debug)]
pub struct MemoryLink {
    incoming: Pipe,
    outgoing: Pipe,
}

impl MemoryLink {
    /// Two ends that are joined.
    pub fn pair() -> (Self, Self) {
        let (incoming, outgoing) = (Pipe::default(), Pipe::default());
        (
            Self { incoming: outgoing.clone(), outgoing: incoming.clone() },
            Self { incoming, outgoing },
        )
    }

    fn is_alone(&self) -> bool {
        Arc::strong_count(&self.incoming) == 1
    }
}

impl Link for MemoryLink {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        let is_alone = self.is_alone();
        let mut pipe = self.incoming.lock();
        match pipe.read(buffer)? {
            0 if !is_alone => Err(ErrorKind::WouldBlock.into()),
            len => Ok(Received { len, more: !pipe.is_empty() }),
        }
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut pipe = self.outgoing.lock();
        match bytes.len().min(PIPE_BYTES - pipe.len()) {
            _ if self.is_alone() => Err(ErrorKind::BrokenPipe.into()),
            0 => Err(ErrorKind::WouldBlock.into()),
            len => {
                pipe.extend(&bytes[..len]);
                Ok(len)
            }
        }
    }

    fn is_private(&self) -> bool {
        true
    }

    fn descriptor(&self) -> Option<Descriptor<'_>> {
        None
    }
}

/// A carrier that never waits, and has its owner try every link.
#[derive(Debug, Default)]
pub struct MemoryCarrier(BTreeSet<usize>);

impl Carrier for MemoryCarrier {
    fn attach(&mut self, number: usize, _: &dyn Link) -> io::Result<()> {
        self.0.insert(number);
        Ok(())
    }

    fn detach(&mut self, number: usize, _: &dyn Link) {
        self.0.remove(&number);
    }

    fn poll(&mut self, _: Option<Duration>, ready: &mut dyn FnMut(usize, Readiness)) {
        for &number in &self.0 {
            ready(number, Readiness { readable: true, writable: true, ending: false });
        }
    }

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }
}
