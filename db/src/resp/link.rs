//! A link that speaks the Redis protocol to its client, and frames to its worker.

use std::io::{self, ErrorKind, Read};
use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use splinter_net::{Kept, Link, Received};
use splinter_resp::{Adapter, ServerInfo};

use crate::registry::OTHER_USER;

/// About how much is translated before the socket must take some.
const TRANSLATED_BYTES: usize = 256 << 10;

pub(super) struct RespLink {
    inner: Box<dyn Link>,
    adapter: Adapter,
    /// The inner link may have more than has been read, and will not be reported for that.
    has_more: bool,
}

impl RespLink {
    pub(super) fn new(inner: Box<dyn Link>, server: ServerInfo) -> Self {
        let mut adapter = Adapter::new(server);
        if inner.is_other_user() {
            adapter.explain_no_session(OTHER_USER);
        }
        Self { inner, adapter, has_more: true }
    }

    fn is_over(&self) -> bool {
        self.adapter.is_over() && !self.inner.has_unsent()
    }

    fn read_input(&mut self) -> io::Result<()> {
        let received = self.inner.receive(self.adapter.spare());
        let Received { len, more } = received.inspect_err(|_| self.has_more = false)?;
        self.has_more = more;
        self.adapter.handle_input(len);
        Ok(())
    }
}

impl Link for RespLink {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        // If it cannot read now, it tries when it can.
        self.has_more = true;
        if self.adapter.is_listening() && !self.adapter.has_requests() {
            self.read_input()?;
            // Only a further read would find an end that came with the start of a command.
            self.has_more |= !self.adapter.has_requests();
        }
        let len = self.adapter.requests().pending().read(buffer)?;
        if len == 0 && !self.is_over() {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.adapter.requests().sent(len);
        Ok(Received { len, more: false })
    }

    fn send(&mut self, frames: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let frames = splinter_wire::first_frames(frames, TRANSLATED_BYTES);
        self.adapter.handle_replies(frames);
        Ok(frames.len())
    }

    fn has_unsent(&self) -> bool {
        !self.adapter.output().is_empty() || self.inner.has_unsent()
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.adapter.output().is_empty() {
            match self.inner.send(self.adapter.output())? {
                0 => return Err(ErrorKind::WriteZero.into()),
                len => self.adapter.sent(len),
            }
        }
        self.inner.flush()
    }

    fn kept(&self) -> Kept {
        let Self { adapter, has_more, .. } = self;
        Kept {
            unfinished_bytes: adapter.unfinished_bytes(),
            unsent_bytes: adapter.unsent_bytes(),
            sent_bytes: adapter.sent_bytes(),
            is_readable: adapter.has_requests()
                || (*has_more && adapter.is_listening())
                || self.is_over(),
        }
    }

    fn is_private(&self) -> bool {
        self.inner.is_private()
    }

    fn is_other_user(&self) -> bool {
        self.inner.is_other_user()
    }

    fn peer(&self) -> Option<IpAddr> {
        self.inner.peer()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inner.descriptor()
    }
}
