//! The network between one of a rig's clients and the server, and what can go wrong with it.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use splinter_net::datagram::Datagrams;
use splinter_net::memory::MemoryLink;
use splinter_net::{Link, Received};
use splinter_txn::Clock;

use crate::{Tap, sift};

/// One client's links, one after another. Clones share them.
#[derive(Clone, Default)]
pub struct Cable(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The client's end of the present link.
    near: Option<Box<dyn Link>>,
    /// The server's ends that it has not yet accepted.
    arriving: Vec<MemoryLink>,
    /// The links that the client has lost and the server has not.
    stranded: Vec<Box<dyn Link>>,
    dials_ns: Vec<u64>,
    loses_replies: bool,
    delays_replies: bool,
    is_down: bool,
    is_disturbed: bool,
}

/// What the client holds of a link. It has only one at a time.
struct Plug(Cable);

impl Cable {
    /// Makes a link on which `tap` listens, unless the network is down.
    pub(crate) fn dial(&self, tap: &Tap, clock: &Clock) -> io::Result<Box<dyn Link>> {
        let mut state = self.0.lock();
        state.dials_ns.push(clock.now_ns());
        if state.is_down {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        let (near, far) = MemoryLink::pair();
        (state.near, state.loses_replies) = (Some(tap.wrap(near)), false);
        state.arriving.push(far);
        Ok(Box::new(Plug(self.clone())))
    }

    /// Makes the client's datagrams share the fate of its link. Delayed ones are sent again.
    pub(crate) fn wrap_network(&self, network: Datagrams) -> Datagrams {
        let cable = self.clone();
        sift(network, move |datagram| {
            let state = cable.0.lock();
            let is_deaf = state.loses_replies || state.delays_replies;
            state.near.is_some() && !(datagram.is_reply && is_deaf)
        })
    }

    pub(crate) fn take_arriving(&self) -> Vec<MemoryLink> {
        std::mem::take(&mut self.0.lock().arriving)
    }

    /// Whether the client has had a fault to deal with.
    pub(crate) fn is_disturbed(&self) -> bool {
        let state = self.0.lock();
        state.is_disturbed || state.dials_ns.len() > 1
    }

    /// Ends the present link at both ends. The server still gets what was sent.
    pub fn cut(&self) {
        self.disturb(|state| state.near = None);
    }

    /// Ends the present link for the client, while the server takes it to be alive.
    pub fn strand(&self) {
        self.disturb(|state| state.stranded.extend(state.near.take()));
    }

    /// Loses whatever else the server says on the present link. The tap still hears it.
    pub fn lose_replies(&self) {
        self.disturb(|state| state.loses_replies = true);
    }

    /// Keeps what the server says from the client, or lets it through again.
    pub fn delay_replies(&self, delays: bool) {
        self.disturb(|state| state.delays_replies = delays);
    }

    /// Cuts the link, and refuses new ones until [`Cable::mend`].
    pub fn take_down(&self) {
        self.disturb(|state| (state.near, state.is_down) = (None, true));
    }

    /// Lets the client connect again.
    pub fn mend(&self) {
        self.0.lock().is_down = false;
    }

    /// The times at which the client has tried to connect.
    pub fn dials_ns(&self) -> Vec<u64> {
        self.0.lock().dials_ns.clone()
    }

    fn disturb(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        state.is_disturbed = true;
        change(&mut state);
    }
}

impl Link for Plug {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        let mut state = self.0.0.lock();
        if state.delays_replies {
            return Err(ErrorKind::WouldBlock.into());
        }
        let received = state.near.as_mut().ok_or(ErrorKind::ConnectionReset)?.receive(buffer)?;
        if state.loses_replies && received.len > 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(received)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.0.lock().near.as_mut().ok_or(ErrorKind::BrokenPipe)?.send(bytes)
    }

    fn is_private(&self) -> bool {
        true
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

impl Drop for Plug {
    fn drop(&mut self) {
        self.0.0.lock().near = None;
    }
}
