//! One client's way to a rig's server, and the faults that a test can give it.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::Mutex;
use splinter_net::Link;
use splinter_net::datagram::Datagrams;
use splinter_txn::Clock;
use splinter_virtual::{NEVER, Presence, Streams, sift};

use crate::Tap;

/// The connections of one client, which has one at a time. Clones share them.
#[derive(Clone)]
pub struct Cable {
    pub(crate) streams: Streams,
    pub(crate) tap: Tap,
    clock: Clock,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    dials_ns: Vec<u64>,
    is_down: bool,
    is_disturbed: bool,
}

impl Cable {
    pub(crate) fn new(clock: Clock) -> Self {
        let streams = Streams::perfect(clock.clone());
        streams.set_presence(Presence::Listening);
        Self { streams, tap: Tap::default(), clock, state: Arc::default() }
    }

    /// Makes a link on which the tap listens, unless the network is down.
    pub(crate) fn dial(&self) -> io::Result<Box<dyn Link>> {
        let mut state = self.state.lock();
        state.dials_ns.push(self.clock.now_ns());
        if state.is_down {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        Ok(self.tap.wrap(self.streams.dial()?))
    }

    /// Makes the client's datagrams share the fate of its link. Delayed ones are sent again.
    pub(crate) fn wrap_network(&self, network: Datagrams) -> Datagrams {
        let streams = self.streams.clone();
        sift(self.tap.wrap_network(network), move |datagram| {
            streams.has_client() && !(datagram.is_incoming && streams.holds_replies())
        })
    }

    /// Whether the client has had a fault to deal with.
    pub(crate) fn is_disturbed(&self) -> bool {
        let state = self.state.lock();
        state.is_disturbed || state.dials_ns.len() > 1
    }

    /// Ends the present link at both ends. The server still gets what was sent.
    pub fn cut(&self) {
        self.disturbed().streams.reset_clients(true);
    }

    /// Ends the present link for the client, while the server takes it to be alive.
    pub fn strand(&self) {
        self.disturbed().streams.reset_clients(false);
    }

    /// Loses whatever else the server says on the present link. The tap still hears it.
    pub fn lose_replies(&self) {
        self.disturbed().tap.swallow_replies();
    }

    /// Keeps what the server says on the present link from the client, or lets it through again.
    pub fn delay_replies(&self, delays: bool) {
        self.disturbed().streams.hold_replies(if delays { NEVER } else { 0 });
    }

    /// Cuts the link, and refuses new ones until [`Cable::mend`].
    pub fn take_down(&self) {
        self.cut();
        self.state.lock().is_down = true;
    }

    /// Lets the client connect again.
    pub fn mend(&self) {
        self.state.lock().is_down = false;
    }

    /// The times at which the client has tried to connect.
    pub fn dials_ns(&self) -> Vec<u64> {
        self.state.lock().dials_ns.clone()
    }

    fn disturbed(&self) -> &Self {
        self.state.lock().is_disturbed = true;
        self
    }
}
