//! The datagram lane of a raw connection. It moves only while the test is using the connection.

use std::time::Instant;

use splinter_net::StreamLane;
use splinter_net::datagram::{Endpoint, Port};
use splinter_wire::lane::{self, Lane, Terms};
use splinter_wire::reply::LaneOffer;
use splinter_wire::{Inbox, Limits, Outbox};

use crate::Received;

pub(crate) struct RawLane {
    lane: Box<StreamLane>,
    port: Box<dyn Port>,
    inbox: Inbox,
    began: Instant,
}

impl RawLane {
    pub(crate) fn new(port: Box<dyn Port>, offer: &LaneOffer<'_>) -> Self {
        let datagram_bytes = lane::datagram_bytes(offer.mtu as usize);
        let machine = Lane::client(&Terms { id: offer.id, secret: offer.secret, datagram_bytes });
        let server = Endpoint { address: offer.address.parse().unwrap(), hardware: None };
        let lane = StreamLane::new(machine, Some(server), |_, _| true);
        let inbox = Inbox::new(Limits::default().frame_bytes());
        Self { lane, port, inbox, began: Instant::now() }
    }

    /// Receives and sends datagrams. Tells whether the lane is open and has nothing left to send.
    pub(crate) fn exchange(&mut self) -> bool {
        let now_ns = self.began.elapsed().as_nanos() as u64;
        while self.port.receive(&mut |from, datagram| {
            self.lane.handle_datagram(now_ns, from, datagram);
        }) {}
        self.lane.transmit(now_ns, &mut *self.port);
        self.port.flush();
        self.lane.machine.is_open() && self.lane.machine.unsent_bytes() == 0
    }

    /// Takes the messages that fit a datagram.
    pub(crate) fn take(&mut self, outbox: &mut Outbox) {
        self.lane.machine.take(outbox, |_, _| true);
    }

    /// The next message, if it has come.
    pub(crate) fn poll(&mut self) -> Option<Received> {
        self.exchange();
        if self.inbox.unread() == 0 && self.lane.machine.has_arrivals() {
            self.lane.machine.deliver(&mut self.inbox);
        }
        Received::next_in(&mut self.inbox)
    }
}
