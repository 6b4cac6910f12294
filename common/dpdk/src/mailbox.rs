//! Datagrams that one port found for another.
//!
//! They are copies, so a port that nobody polls holds none of the device's buffers.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use splinter_net::datagram::Endpoint;

const DATAGRAMS_MAX: usize = 1024;
const BYTES_MAX: usize = 1 << 20;

/// Datagrams, end to end. A port swaps its empty batch for a full one, so both keep their memory.
#[derive(Default)]
pub(crate) struct Batch {
    labels: Vec<(Endpoint, usize)>,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    /// Lets a poll of an empty mailbox skip the lock. It changes only under the lock.
    has_mail: AtomicBool,
    batch: Mutex<Batch>,
}

impl Mailbox {
    /// Adds a datagram, if there is room.
    pub(crate) fn post(&self, from: &Endpoint, datagram: &[u8]) {
        let mut batch = self.batch.lock();
        if batch.labels.len() < DATAGRAMS_MAX && batch.bytes.len() + datagram.len() <= BYTES_MAX {
            batch.labels.push((*from, datagram.len()));
            batch.bytes.extend_from_slice(datagram);
            self.has_mail.store(true, Relaxed);
        }
    }

    /// Gives `take` all that is there, without holding the lock meanwhile.
    #[inline]
    pub(crate) fn collect(&self, spare: &mut Batch, take: &mut dyn FnMut(&Endpoint, &mut [u8])) {
        if !self.has_mail.load(Relaxed) {
            return;
        }
        spare.bytes.clear();
        {
            let mut batch = self.batch.lock();
            mem::swap(&mut *batch, spare);
            self.has_mail.store(false, Relaxed);
        }
        let mut start = 0;
        for (from, len) in spare.labels.drain(..) {
            take(&from, &mut spare.bytes[start..start + len]);
            start += len;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_mailbox_drops_datagrams_until_it_is_emptied() {
        let (mailbox, mut spare) = (Mailbox::default(), Batch::default());
        let from = Endpoint { address: ([10, 0, 0, 1], 1).into(), hardware: None };
        for (len, kept) in [(1, DATAGRAMS_MAX), (8192, BYTES_MAX / 8192), (2, DATAGRAMS_MAX)] {
            (0..2000).for_each(|_| mailbox.post(&from, &vec![7; len]));
            let mut lens = Vec::new();
            mailbox.collect(&mut spare, &mut |_, bytes| lens.push(bytes.len()));
            assert_eq!(lens, vec![len; kept]);
        }
    }
}
