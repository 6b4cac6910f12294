//! A loopback port that passes connections on to a server, so that a test can break them.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;
use splinter_client::{Builder, blocking};
use splinter_wire::channel;

use crate::{OnTransport, Transport, sift};

/// Longer than a datagram with only an ACK, and shorter than any with a message.
const ACK_BYTES_MAX: usize = 64;

/// It keeps its port while servers come and go behind it.
pub struct Relay {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    server: Option<SocketAddr>,
    connections: Vec<Connection>,
    /// For each channel of its clients, whether the replies are lost.
    channels: HashMap<Option<u64>, bool>,
    passed: usize,
    is_stopping: bool,
}

struct Connection {
    sockets: [Arc<TcpStream>; 2],
    loses_replies: Arc<AtomicBool>,
}

impl Relay {
    /// Starts to pass connections on to `server`.
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { server: Some(server), ..State::default() }));
        let relay = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = state.lock();
                if state.is_stopping {
                    return;
                }
                if let Some(server) = state.server.and_then(|it| TcpStream::connect(it).ok()) {
                    state.connections.push(Connection::between(client, server));
                    state.passed += 1;
                }
            }
        });
        relay
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A client on the chosen transport, whose channels lose replies when its connections do.
    pub fn connect(&self, builder: Builder) -> blocking::Client {
        let builder = Transport::chosen().ask(builder, |network| {
            let state = self.state.clone();
            sift(network, move |datagram| {
                let is_lossy =
                    *state.lock().channels.entry(channel::channel_of(datagram.bytes)).or_default();
                // As on TCP, the client still learns that its requests have arrived.
                !(datagram.is_incoming && is_lossy && datagram.bytes.len() > ACK_BYTES_MAX)
            })
        });
        builder.connect_blocking(self.address).unwrap().on_transport()
    }

    /// Passes later connections to another server or, with none, closes them.
    pub fn point_at(&self, server: Option<SocketAddr>) {
        self.state.lock().server = server;
    }

    /// How many connections it has passed on.
    pub fn passed(&self) -> usize {
        self.state.lock().passed
    }

    /// Loses whatever else the server says on the present connections.
    pub fn lose_replies(&self) {
        let mut state = self.state.lock();
        state.connections.iter().for_each(|it| it.loses_replies.store(true, SeqCst));
        state.channels.values_mut().for_each(|is_lossy| *is_lossy = true);
    }

    /// Ends the present connections.
    pub fn cut(&self) {
        for connection in self.state.lock().connections.drain(..) {
            // It fails only for one that has ended already.
            connection.sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.lock().is_stopping = true;
        self.cut();
        // This wakes the listener's thread.
        drop(TcpStream::connect(self.address));
    }
}

impl Connection {
    fn between(client: TcpStream, server: TcpStream) -> Self {
        let (client, server, loses_replies) = (Arc::new(client), Arc::new(server), Arc::default());
        pump(client.clone(), server.clone(), Arc::default());
        pump(server.clone(), client.clone(), Arc::clone(&loses_replies));
        Self { sockets: [client, server], loses_replies }
    }
}

/// Copies one direction on a thread of its own, until either end closes.
fn pump(from: Arc<TcpStream>, to: Arc<TcpStream>, is_lossy: Arc<AtomicBool>) {
    drop(to.set_nodelay(true));
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = (&*from).read(&mut buffer) {
            if !is_lossy.load(SeqCst) && (&*to).write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Both));
    });
}
