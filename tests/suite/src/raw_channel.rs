//! The datagram channel of a raw connection. It moves only while the test is using the connection.

use std::time::Instant;

use splinter_net::StreamChannel;
use splinter_net::datagram::{Endpoint, Port};
use splinter_wire::channel::{self, Channel, Parameters};
use splinter_wire::reply::ChannelOffer;
use splinter_wire::{Inbox, Limits, Outbox};

use crate::Received;

pub(crate) struct RawChannel {
    channel: Box<StreamChannel>,
    port: Box<dyn Port>,
    inbox: Inbox,
    began: Instant,
}

impl RawChannel {
    pub(crate) fn new(port: Box<dyn Port>, offer: &ChannelOffer<'_>) -> Self {
        let datagram_bytes = channel::datagram_bytes(offer.mtu as usize);
        let machine =
            Channel::client(&Parameters { id: offer.id, secret: offer.secret, datagram_bytes });
        let server = Endpoint { address: offer.address.parse().unwrap(), hardware: None };
        let channel = StreamChannel::new(machine, Some(server), |_, _| true);
        let inbox = Inbox::new(Limits::default().frame_bytes());
        Self { channel, port, inbox, began: Instant::now() }
    }

    /// Receives and sends datagrams. Tells whether the channel is open and has nothing left to send.
    pub(crate) fn exchange(&mut self) -> bool {
        let now_ns = self.began.elapsed().as_nanos() as u64;
        while self.port.receive(&mut |from, datagram| {
            self.channel.handle_datagram(now_ns, from, datagram);
        }) {}
        self.channel.transmit(now_ns, &mut *self.port);
        self.port.flush();
        self.channel.machine.is_open() && self.channel.machine.unsent_bytes() == 0
    }

    /// Takes the messages that fit a datagram.
    pub(crate) fn take(&mut self, outbox: &mut Outbox) {
        self.channel.machine.take(outbox, |_, _| true);
    }

    /// The next message, if it has come.
    pub(crate) fn poll(&mut self) -> Option<Received> {
        self.exchange();
        if self.inbox.unread() == 0 && self.channel.machine.has_arrivals() {
            self.channel.machine.deliver(&mut self.inbox);
        }
        Received::next_in(&mut self.inbox)
    }
}
