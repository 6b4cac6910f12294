//! A client that sends whatever it is given, and reads only when it is asked to.

use std::collections::VecDeque;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde::Serialize;
use splinter_api::codec;
use splinter_net::datagram::Datagrams;
use splinter_net::tcp::{SocketCarrier, TcpLink};
use splinter_net::{Carrier, Link};
use splinter_sandbox::{ABIS, HAS_MODULES, TARGET};
use splinter_wire::control::Command;
use splinter_wire::request::{Control, Hello, Invoke, MAGIC, Open, OpenChannel};
use splinter_wire::{
    CallId, Hints, HistoryId, Inbox, Limits, Message, Outbox, PROTOCOL, Placement, Reply, Route,
    SessionId,
};

use crate::Received;
use crate::raw_channel::RawChannel;
use crate::{Transport, WAIT_MAX};
use splinter_wire::RUNS_MODULES;

/// The bytes of a frame with one message, whose fields and hints are `body`.
pub fn frame(route: Route, kind: u8, body: &[u8]) -> Vec<u8> {
    let mut outbox = Outbox::default();
    outbox.push_with(route, kind, |out| out.extend_from_slice(body));
    outbox.pending().to_vec()
}

/// One connection, with at most one session.
pub struct Raw {
    link: Box<dyn Link>,
    /// On a rig there is no socket, and nothing to wait on.
    socket: Option<(TcpStream, SocketCarrier)>,
    channel: Option<RawChannel>,
    inbox: Inbox,
    unsent: VecDeque<u8>,
    history: HistoryId,
    key: u64,
    last_call: u64,
    is_closed: bool,
}

impl Raw {
    /// The hello of a client of this release.
    pub const HELLO: Hello<'static> = Hello {
        magic: MAGIC,
        oldest: PROTOCOL,
        newest: PROTOCOL,
        capabilities: if HAS_MODULES { RUNS_MODULES } else { 0 },
        abis: ABIS,
        target: TARGET,
    };

    pub(crate) fn over(link: Box<dyn Link>) -> Self {
        let inbox = Inbox::new(Limits::default().frame_bytes());
        Self {
            link,
            socket: None,
            channel: None,
            inbox,
            unsent: VecDeque::new(),
            history: HistoryId::default(),
            key: 0,
            last_call: 0,
            is_closed: false,
        }
    }

    /// Connects, and says nothing.
    pub fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        let link = TcpLink::new(socket.try_clone().unwrap()).unwrap();
        let mut carrier = SocketCarrier::new().unwrap();
        carrier.attach(0, &link).unwrap();
        Self { socket: Some((socket, carrier)), ..Self::over(Box::new(link)) }
    }

    /// Connects, and opens a session in the default tenant.
    pub fn open(address: SocketAddr) -> Self {
        Self::open_as(address, "", "")
    }

    /// Connects, and opens a session with a tenant's name or a token, on the chosen transport.
    pub fn open_as(address: SocketAddr, tenant: &str, token: &str) -> Self {
        let raw = Self::connect(address).greet(&Open { tenant, token }, |raw| raw.wait().unwrap());
        Transport::chosen().for_client().iter().fold(raw, Self::with_channel)
    }

    /// Connects, and opens a session in the default tenant that stays on TCP.
    pub fn open_stream(address: SocketAddr) -> Self {
        Self::connect(address).greet(&Open { tenant: "", token: "" }, |raw| raw.wait().unwrap())
    }

    /// Opens a channel, which then takes every request that fits. [`Raw::write`] still uses TCP.
    pub fn with_channel(mut self, datagrams: &Datagrams) -> Self {
        let port = datagrams.network().open(([0; 4], 0).into()).unwrap();
        let (_, carrier) = self.socket.as_mut().expect("it has a socket");
        port.descriptor().into_iter().for_each(|it| carrier.watch(1, it).unwrap());
        let received = self.ask(&OpenChannel { mtu: port.mtu().unwrap_or(1500).min(1500) as u32 });
        let Reply::ChannelOffer(offer) = received.reply() else { panic!("{:?}", received.reply()) };
        self.channel = Some(RawChannel::new(port, &offer));
        self.post(Outbox::default());
        self
    }

    /// Sends messages, and waits until the channel has sent those that it took.
    fn post(&mut self, mut outbox: Outbox) {
        let began = Instant::now();
        self.channel.iter_mut().for_each(|channel| channel.take(&mut outbox));
        while self.channel.as_mut().is_some_and(|channel| !channel.exchange()) {
            assert!(began.elapsed() < WAIT_MAX, "the channel does not move");
            self.await_news();
        }
        self.write(outbox.pending());
    }

    fn await_news(&mut self) {
        // A channel has timers, and its port may have no descriptor.
        let wait = Duration::from_millis(if self.channel.is_some() { 1 } else { 1000 });
        self.socket.as_mut().expect("it has a socket").1.poll(Some(wait), &mut |_, _| {});
    }

    /// Sends a request made of any bytes.
    pub fn send_bytes(&mut self, route: Route, kind: u8, body: &[u8]) {
        let mut outbox = Outbox::default();
        outbox.push_with(route, kind, |out| out.extend_from_slice(body));
        self.post(outbox);
    }

    pub(crate) fn greet(
        mut self,
        open: &impl Message,
        mut receive: impl FnMut(&mut Self) -> Received,
    ) -> Self {
        self.send(&Self::HELLO);
        self.send(open);
        assert!(matches!(receive(&mut self).reply(), Reply::Welcome(_)));
        match receive(&mut self).reply() {
            Reply::Opened(opened) => Self { history: opened.history, key: opened.key, ..self },
            other => panic!("the session did not open: {other:?}"),
        }
    }

    /// The history of the session's tenant.
    pub fn history(&self) -> HistoryId {
        self.history
    }

    /// The key of the session, if it is a lasting one.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Sends a call.
    pub fn invoke(&mut self, placement: Placement, function: &str, arguments: impl Serialize) {
        let route = self.fresh_route();
        self.invoke_as(route, placement, function, arguments);
    }

    /// Sends a call on a route that may have been used before.
    pub fn invoke_as(
        &mut self,
        route: Route,
        placement: Placement,
        function: &str,
        arguments: impl Serialize,
    ) {
        let mut encoded = Vec::new();
        codec::encode_arguments(&arguments, &mut encoded).unwrap();
        self.send_as(
            route,
            &Invoke { placement, function: function.as_bytes(), arguments: &encoded },
        );
    }

    /// Sends a request on a route that may have been used before.
    pub fn send_as(&mut self, route: Route, message: &impl Message) {
        let mut outbox = Outbox::default();
        outbox.push(route, message, Hints::NONE);
        self.post(outbox);
    }

    /// Sends a command.
    pub fn command(&mut self, command: &Command, attachment: &[u8]) {
        self.send(&Control { command: &serde_json::to_vec(command).unwrap(), attachment });
    }

    /// Sends what the link takes now, without reading. Tells whether that was everything.
    pub fn flush(&mut self) -> bool {
        self.write(&[]);
        self.unsent.is_empty()
    }

    /// A route in the session that no earlier request has had.
    pub fn fresh_route(&mut self) -> Route {
        self.last_call += 1;
        Route { session: SessionId(1), call: CallId(self.last_call), step: 0 }
    }

    /// Sends a request in a frame of its own.
    pub fn send(&mut self, message: &impl Message) -> Route {
        self.send_with(message, Hints::NONE)
    }

    /// Sends a request with hints.
    pub fn send_with(&mut self, message: &impl Message, hints: Hints) -> Route {
        let (route, mut outbox) = (self.fresh_route(), Outbox::default());
        outbox.push(route, message, hints);
        self.post(outbox);
        route
    }

    /// Sends bytes. What the link does not take now goes when the connection is next polled.
    pub fn write(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
        while !self.unsent.is_empty() {
            match self.link.send(self.unsent.as_slices().0) {
                Ok(len) => drop(self.unsent.drain(..len)),
                Err(error) if error.kind() == Interrupted => {}
                Err(error) if error.kind() == WouldBlock => break,
                // The server has closed the connection, which a read will show.
                Err(_) => self.unsent.clear(),
            }
        }
    }

    /// Ends the stream towards the server.
    pub fn stop_sending(&mut self) {
        assert!(self.unsent.is_empty());
        // It fails only if the server has reset the connection already.
        drop(self.socket.as_ref().expect("it has a socket").0.shutdown(Shutdown::Write));
    }

    /// The next message, if it has come.
    pub fn poll(&mut self) -> Option<Received> {
        self.write(&[]);
        while !self.is_closed {
            if let Some(received) = Received::next_in(&mut self.inbox) {
                return Some(received);
            }
            match self.link.receive(self.inbox.spare()) {
                Ok(received) if received.len > 0 => self.inbox.filled(received.len),
                Err(error) if error.kind() == Interrupted => {}
                Err(error) if error.kind() == WouldBlock => break,
                _ => self.is_closed = true,
            }
        }
        self.channel.as_mut()?.poll()
    }

    /// Whether a poll has come to the end of the server's stream.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Waits for the next message, or for the server to close the connection.
    #[track_caller]
    pub fn wait(&mut self) -> Option<Received> {
        let began = Instant::now();
        loop {
            let received = self.poll();
            if received.is_some() || self.is_closed {
                return received;
            }
            assert!(began.elapsed() < WAIT_MAX, "the server neither answers nor closes");
            self.await_news();
        }
    }

    /// Sends a request made of any bytes, and waits for its reply.
    #[track_caller]
    pub fn ask_bytes(&mut self, kind: u8, body: &[u8]) -> Received {
        let route = self.fresh_route();
        self.send_bytes(route, kind, body);
        let received = self.wait().expect("the connection stays open");
        assert_eq!(received.route, route, "{:?}", received.reply());
        received
    }

    /// Sends a request, and waits for its reply.
    #[track_caller]
    pub fn ask<M: Message>(&mut self, message: &M) -> Received {
        let mut body = Vec::new();
        message.put(&mut body);
        self.ask_bytes(M::KIND, &body)
    }
}
