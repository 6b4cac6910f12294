//! The threads that drive a server's step machines.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use rand::rngs::StdRng;
use splinter_net::tcp::{SocketCarrier, TcpLink};
use splinter_net::tls::Acceptor;
use splinter_net::{Carrier, Link};
use splinter_sandbox::Clock;

use crate::control::{self, Build, Control, Job};
use crate::log::MemoryOnly;
use crate::node::{Node, Role};
use crate::worker::Worker;
use crate::{Config, StartError};

/// Beside a busy worker, a thread this nice gets at most a tenth of the core.
const BACKGROUND_NICENESS: i32 = 10;

/// How soon to try again after the system has refused to accept a connection.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How often removed tenants and extensions are looked at, until nobody uses them.
const BURIAL_INTERVAL: Duration = Duration::from_millis(20);

/// A running server. Dropping it stops it.
pub struct Server {
    address: SocketAddr,
    node: Arc<Node>,
    is_stopping: Arc<AtomicBool>,
    wakers: Vec<Waker>,
    threads: Vec<JoinHandle<()>>,
}

impl Server {
    /// Starts a server, which accepts connections by the time that this returns.
    pub fn start(config: Config) -> Result<Self, StartError> {
        let listener = listen(&config)
            .map_err(|cause| StartError::Listen { address: config.listen.clone(), cause })?;
        Self::serve(&config, listener).map_err(StartError::System)
    }

    fn serve(config: &Config, listener: TcpListener) -> io::Result<Self> {
        let carriers = (0..Node::post_count(config)).map(|_| SocketCarrier::new());
        let carriers = carriers.collect::<io::Result<Vec<_>>>()?;
        let mut accepting = SocketCarrier::new()?;
        accepting.watch(0, listener.as_fd())?;
        let (sender, commands) = crossbeam_channel::bounded(control::QUEUE_MAX);
        let random: StdRng = rand::make_rng();
        let node =
            Node::new(config, Clock::real(), random, carriers.iter().map(Carrier::waker), sender);
        let mut server = Self {
            address: listener.local_addr()?,
            node: node.clone(),
            is_stopping: Arc::default(),
            wakers: carriers.iter().chain([&accepting]).map(Carrier::waker).collect(),
            threads: Vec::new(),
        };
        for (index, carrier) in carriers.into_iter().enumerate() {
            let log = Box::new(MemoryOnly::default());
            server.spawn_worker(
                node.role(index),
                index,
                Worker::new(node.clone(), index, Box::new(carrier), log),
            )?;
        }
        let (control, builds) = Control::new(node.clone());
        server.spawn("control", move |is_stopping| run_control(control, &commands, is_stopping))?;
        let (for_builds, tls) = (node.clone(), config.tls.clone());
        // Nobody waits for this one: it may be in the middle of a long compilation.
        thread::Builder::new()
            .name("splinter-build".into())
            .spawn(move || run_builds(&for_builds, &builds))?;
        server.spawn("listen", move |is_stopping| {
            accept(&node, &listener, tls.as_ref(), accepting, is_stopping)
        })?;
        Ok(server)
    }

    fn spawn_worker(&mut self, role: Role, index: usize, mut worker: Worker) -> io::Result<()> {
        let name = match role {
            Role::Worker => format!("w{index}"),
            Role::Lane(lane) => format!("lane{lane}"),
            Role::Door => "door".into(),
        };
        self.spawn(&name, move |is_stopping| {
            if matches!(role, Role::Lane(_)) {
                step_back();
            }
            while !is_stopping.load(SeqCst) {
                worker.step();
            }
        })?;
        // Nobody waits for a lane, whose call may have seconds to go.
        self.threads.pop_if(|_| matches!(role, Role::Lane(_)));
        Ok(())
    }

    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(&AtomicBool) + Send + 'static,
    ) -> io::Result<()> {
        let is_stopping = self.is_stopping.clone();
        let thread = thread::Builder::new().name(format!("splinter-{name}")).spawn(move || {
            // Only a fault in the server itself panics. Going on without this thread would leave
            // its clients waiting, and its latches in an unknown state.
            let work = std::panic::AssertUnwindSafe(|| work(&is_stopping));
            std::panic::catch_unwind(work).unwrap_or_else(|_| std::process::abort());
        })?;
        self.threads.push(thread);
        Ok(())
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection, and drops the calls that are unfinished.
    pub fn stop(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_stopping.store(true, SeqCst);
        self.wakers.iter().for_each(Waker::wake_by_ref);
        // If the queue is full, the control thread is awake already.
        drop(self.node.commands.try_send(Job::Wake));
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        // Mail may hold connections, which must close now rather than with the last reference.
        self.node.posts.iter().for_each(|post| post.mailbox.take(&mut Vec::new()));
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

fn listen(config: &Config) -> io::Result<TcpListener> {
    let addresses: Vec<_> = config.listen.to_socket_addrs()?.collect();
    let is_loopback = addresses.iter().all(|address| address.ip().to_canonical().is_loopback());
    if !is_loopback && config.admin_token.is_none() {
        let reason = "a server with no admin token is open to all, so it listens only on loopback";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
    }
    let listener = TcpListener::bind(&addresses[..])?;
    listener.set_nonblocking(true)?;
    // SAFETY: this only lengthens the queue of a socket that is listening, for a crowd of clients.
    unsafe { libc::listen(listener.as_raw_fd(), libc::SOMAXCONN) };
    Ok(listener)
}

fn accept(
    node: &Node,
    listener: &TcpListener,
    tls: Option<&Acceptor>,
    mut carrier: SocketCarrier,
    is_stopping: &AtomicBool,
) {
    while !is_stopping.load(SeqCst) {
        match listener.accept() {
            // A socket that cannot be set up has been reset already.
            Ok((socket, _)) => drop(link(socket, tls).map(|link| node.admit(link))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                carrier.poll(None, &mut |_, _| {})
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                thread::sleep(ACCEPT_RETRY);
            }
        }
    }
}

fn link(socket: TcpStream, tls: Option<&Acceptor>) -> io::Result<Box<dyn Link>> {
    let link = TcpLink::new(socket)?;
    Ok(match tls {
        Some(tls) => Box::new(tls.accept(link)?),
        None => Box::new(link),
    })
}

fn run_control(mut control: Control, commands: &Receiver<Job>, is_stopping: &AtomicBool) {
    while !is_stopping.load(SeqCst) {
        let job = match control.bury() {
            true => commands.recv_timeout(BURIAL_INTERVAL),
            false => commands.recv().map_err(RecvTimeoutError::from),
        };
        if let Ok(job) = job {
            control.handle(job);
        }
    }
}

fn run_builds(node: &Node, builds: &Receiver<Build>) {
    step_back();
    builds.iter().for_each(|build| build.run(node));
}

/// Lowers the priority of this thread, and of the processes that it starts.
fn step_back() {
    // SAFETY: on Linux this changes the calling thread alone. If it fails, nothing changes.
    unsafe { libc::nice(BACKGROUND_NICENESS) };
}
