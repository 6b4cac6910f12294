//! The threads that drive a server's step machines.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use splinter_net::tcp::{SocketCarrier, TcpLink};
use splinter_net::tls::Acceptor;
use splinter_net::{Carrier, Link};
use splinter_sandbox::Clock;
use splinter_storage::{Directory, Disk};

use crate::assembly::{Assembly, bad_data};
use crate::control::{Build, Control, Job};
use crate::durable::{Bell, LogWriter, Snapshotter};
use crate::node::{Node, Post, Role};
use crate::settings::Key;
use crate::worker::{Mail, Worker};
use crate::{Config, StartError};

/// Beside a busy worker, a thread this nice gets at most a tenth of the core.
const BACKGROUND_NICENESS: i32 = 10;

/// How soon to try again after the system has refused to accept a connection.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How long a stop waits for calls and for clients to take their answers, and how often it looks.
const DRAIN: Duration = Duration::from_secs(10);
const DRAIN_RECHECK: Duration = Duration::from_millis(1);

/// Threads that stop together.
#[derive(Default)]
struct Crew {
    is_stopping: Arc<AtomicBool>,
    wakers: Vec<Waker>,
    threads: Vec<JoinHandle<()>>,
}

impl Crew {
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

    /// Stops the threads. `wake` wakes those that are neither parked nor in a carrier.
    fn stop(&mut self, wake: impl FnOnce()) {
        self.is_stopping.store(true, SeqCst);
        self.wakers.iter().for_each(Waker::wake_by_ref);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        wake();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// A running server. Dropping it stops it at once, and loses nothing that was acknowledged.
pub struct Server {
    address: SocketAddr,
    node: Arc<Node>,
    /// In the order in which they stop.
    listener: Crew,
    workers: Crew,
    disk: Crew,
}

impl Server {
    /// Starts a server, which has recovered and accepts connections by the time that this returns.
    pub fn start(config: Config) -> Result<Self, StartError> {
        let listener = listen(&config)
            .map_err(|cause| StartError::Listen { address: config.listen.clone(), cause })?;
        let directory = config.data_dir.as_deref().map(Directory::lock).transpose();
        let disk = directory.map_err(bad_data)?.map(|it| Arc::new(it) as Arc<dyn Disk>);
        let path = disk.as_ref().map(|disk| disk.path(""));
        let (tls, sources) = (config.tls.clone(), (Clock::real(), rand::make_rng()));
        let assembly =
            Assembly::new(config, sources, disk, || Ok(Box::new(SocketCarrier::new()?)))?;
        match (path, assembly.node.setting(Key::SyncWindowMs)) {
            (None, _) => {}
            (Some(path), 0) => tracing::info!("keeping data in {path:?}, synced before each reply"),
            (Some(path), window_ms) => tracing::warn!(
                "keeping data in {path:?}; a crash may lose the last {window_ms} ms of acknowledged writes"
            ),
        }
        Self::serve(assembly, listener, tls).map_err(StartError::System)
    }

    fn serve(assembly: Assembly, listener: TcpListener, tls: Option<Acceptor>) -> io::Result<Self> {
        let Assembly { node, workers, wakers, control, commands, builds, disk } = assembly;
        let mut accepting = SocketCarrier::new()?;
        accepting.watch(0, listener.as_fd())?;
        let mut server = Self {
            address: listener.local_addr()?,
            node: node.clone(),
            listener: Crew { wakers: vec![accepting.waker()], ..Crew::default() },
            workers: Crew { wakers, ..Crew::default() },
            disk: Crew::default(),
        };
        if let Some((writer, snapshotter)) = disk {
            server.spawn_disk(writer, snapshotter)?;
        }
        for (index, worker) in workers.into_iter().enumerate() {
            server.spawn_worker(node.role(index), index, worker)?;
        }
        let (clock, for_builds) = (node.clock.clone(), node.clone());
        server.workers.spawn("control", move |is_stopping| {
            run_control(control, &commands, &clock, is_stopping)
        })?;
        // Nobody waits for this one: it may be in the middle of a long compilation.
        thread::Builder::new()
            .name("splinter-build".into())
            .spawn(move || run_builds(&for_builds, &builds))?;
        server.listener.spawn("listen", move |is_stopping| {
            accept(&node, &listener, tls.as_ref(), accepting, is_stopping)
        })?;
        Ok(server)
    }

    fn spawn_disk(
        &mut self,
        mut writer: LogWriter,
        mut snapshotter: Snapshotter,
    ) -> io::Result<()> {
        let journal = self.node.journal.clone().expect("a server with a disk has a journal");
        let (for_writer, clock) = (journal.clone(), self.node.clock.clone());
        self.disk.spawn("log", move |is_stopping| {
            run_by_bell(&for_writer.writer, &clock, is_stopping, || writer.step());
            writer.close();
        })?;
        let clock = self.node.clock.clone();
        self.disk.spawn("snap", move |is_stopping| {
            run_by_bell(&journal.snapshotter, &clock, is_stopping, || snapshotter.step());
            snapshotter.give_up();
        })
    }

    fn spawn_worker(&mut self, role: Role, index: usize, mut worker: Worker) -> io::Result<()> {
        let name = match role {
            Role::Worker => format!("w{index}"),
            Role::Lane(lane) => format!("lane{lane}"),
            Role::Door => "door".into(),
        };
        self.workers.spawn(&name, move |is_stopping| {
            if matches!(role, Role::Lane(_)) {
                step_back();
            }
            while !is_stopping.load(SeqCst) {
                worker.step();
            }
        })?;
        // Nobody waits for a lane, whose call may have seconds to go.
        self.workers.threads.pop_if(|_| matches!(role, Role::Lane(_)));
        Ok(())
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address of each worker's datagram port.
    pub fn datagram_addresses(&self) -> Vec<SocketAddr> {
        self.node.ports.iter().map(|(_, address)| *address).collect()
    }

    /// Takes no more requests, answers those that it has taken, and closes every connection.
    ///
    /// After ten seconds, calls that are still unfinished are dropped and have no effect.
    pub fn stop(mut self) {
        self.listener.stop(|| {});
        let (node, began) = (&self.node, Instant::now());
        node.is_draining.store(true, SeqCst);
        node.posts.iter().for_each(|post| post.mailbox.send(Mail::Wake));
        // Work passes from thread to thread, and can slip through one look at each.
        let mut quiet_looks = 0;
        while quiet_looks < 2 && began.elapsed() < DRAIN {
            thread::sleep(DRAIN_RECHECK);
            let is_quiet = |post: &Post| !post.mailbox.has_mail() && post.is_drained.load(SeqCst);
            quiet_looks = if node.unanswered_commands.used() == 0
                && node.posts.iter().all(|post| is_quiet(post))
            {
                quiet_looks + 1
            } else {
                0
            };
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.listener.stop(|| {});
        self.workers.stop(|| self.node.wake_control());
        self.disk.stop(|| {});
        self.node.discard_mail();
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

fn time_until(wake_ns: u64, clock: &Clock) -> Duration {
    Duration::from_nanos(wake_ns.saturating_sub(clock.now_ns()))
}

fn run_control(
    mut control: Control,
    commands: &Receiver<Job>,
    clock: &Clock,
    is_stopping: &AtomicBool,
) {
    while !is_stopping.load(SeqCst) {
        if let Ok(job) = commands.recv_timeout(time_until(control.tend(), clock)) {
            control.handle(job);
        }
    }
}

/// Steps a machine whenever its bell rings, or at the time that its last step returned.
fn run_by_bell(
    bell: &Bell,
    clock: &Clock,
    is_stopping: &AtomicBool,
    mut step: impl FnMut() -> Option<u64>,
) {
    bell.hang_on(thread::current());
    while !is_stopping.load(SeqCst) {
        match step() {
            Some(wake_ns) => thread::park_timeout(time_until(wake_ns, clock)),
            None => thread::park(),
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
