//! The threads that drive a server's step machines.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use splinter_log::{Directory, Disk};
use splinter_net::tcp::SocketCarrier;
use splinter_net::{Carrier, Link};
use splinter_txn::Clock;

use crate::assembly::{Assembly, bad_data};
use crate::config::acceptor;
use crate::control::{Build, Control, Job};
use crate::durable::{LogWriter, Marker, Snapshotter, Spilling, Unparker};
use crate::listeners::{Listener, Tls};
use crate::mail::Mail;
use crate::metrics::{self, Access, Subject};
use crate::node::{Node, ThreadHandle};
use crate::role::Role;
use crate::settings::Key;
use crate::trimmer::Trimmer;
use crate::worker::Worker;
use crate::{Config, StartError};

/// Beside a busy worker, a thread this nice gets at most a tenth of the core.
const BACKGROUND_NICENESS: i32 = 10;

/// There is a thread that reads cold values for each worker up to this many, with so many reads at once.
const READERS_MAX: usize = 8;
const READER_DEPTH: usize = 32;

/// How long a stop waits for calls and for clients to take their answers, and how often it looks.
const DRAIN: Duration = Duration::from_secs(10);
const DRAIN_RECHECK: Duration = Duration::from_millis(1);
const HAND_OVER: Duration = Duration::from_secs(1);

/// Threads that stop together.
#[derive(Default)]
struct ThreadGroup {
    is_stopping: Arc<AtomicBool>,
    wakers: Vec<Waker>,
    threads: Vec<JoinHandle<()>>,
}

impl ThreadGroup {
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

impl Drop for ThreadGroup {
    fn drop(&mut self) {
        self.stop(|| {});
    }
}

/// A running server. Dropping it stops it at once, and loses nothing that was acknowledged.
pub struct Server {
    address: SocketAddr,
    resp_address: Option<SocketAddr>,
    metrics_address: Option<SocketAddr>,
    tls: Tls,
    node: Arc<Node>,
    directory: Option<Arc<Directory>>,
    /// In the order in which they stop.
    listener: ThreadGroup,
    workers: ThreadGroup,
    disk: ThreadGroup,
    metrics: ThreadGroup,
}

impl Server {
    /// Starts a server, which has recovered and accepts connections by the time that this returns.
    pub fn start(config: Config) -> Result<Self, StartError> {
        config.check_access()?;
        let open = |address: &String| Listener::open(&config, address);
        let (own, resp) = (open(&config.listen)?, config.resp.as_ref().map(open).transpose()?);
        let cluster_links = config.cluster_links(own.address)?;
        let probed = config.metrics.as_ref().map(open).transpose()?;
        let (metrics_address, subject) = (probed.as_ref().map(|it| it.address), Subject::default());
        let metrics =
            spawn_metrics(&config, probed, subject.clone()).map_err(StartError::System)?;
        let directory = config.data_dir.as_deref().map(Directory::lock).transpose();
        let directory = directory.map_err(bad_data)?.map(Arc::new);
        let disk = directory.clone().map(|it| it as Arc<dyn Disk>);
        let path = disk.as_ref().map(|disk| disk.path(""));
        let tls = config.tls.clone().map(|acceptor| Arc::new(Mutex::new(acceptor)));
        let (sources, trim_allocator) = ((Clock::real(), rand::make_rng()), config.trim_allocator);
        let assembly = Assembly::new(config, sources, (disk, cluster_links), || {
            Ok(Box::new(SocketCarrier::new()?))
        })?;
        match (path, assembly.node.setting(Key::SyncWindowMs)) {
            (None, _) => {}
            (Some(path), 0) => tracing::info!("keeping data in {path:?}, synced before each reply"),
            (Some(path), window_ms) => tracing::warn!(
                "keeping data in {path:?}; a crash may lose the last {window_ms} ms of acknowledged writes"
            ),
        }
        let mut server = Self {
            address: own.address,
            resp_address: resp.as_ref().map(|listener| listener.address),
            metrics_address,
            tls,
            node: assembly.node.clone(),
            directory,
            listener: ThreadGroup::default(),
            workers: ThreadGroup::default(),
            disk: ThreadGroup::default(),
            metrics,
        };
        // Recovery has freed records on this thread.
        splinter_txn::memory::release_spares();
        let trimmer = Trimmer::new(server.node.clone(), trim_allocator);
        server
            .workers
            .spawn("trim", |is_stopping| trimmer.run(is_stopping))
            .map_err(StartError::System)?;
        server.serve(assembly, own, resp).map_err(StartError::System)?;
        server
            .node
            .cluster
            .iter()
            .try_for_each(|it| it.await_listing())
            .map_err(StartError::Cluster)?;
        subject.get_or_init(|| server.node.clone());
        Ok(server)
    }

    /// Starts an open server for a test: in memory, with one worker, on a free port of loopback.
    ///
    /// ```
    /// let server = splinter_server::Server::embedded()?;
    /// assert!(server.address().ip().is_loopback());
    /// # Ok::<(), splinter_server::StartError>(())
    /// ```
    pub fn embedded() -> Result<Self, StartError> {
        Self::start(Config::new().listen("127.0.0.1:0").set("workers", "1")?)
    }

    fn serve(
        &mut self,
        assembly: Assembly,
        own: Listener,
        resp: Option<Listener>,
    ) -> io::Result<()> {
        let Assembly { node, workers, wakers, control, commands, builds, disk, spilling, agent } =
            assembly;
        self.workers.wakers = wakers;
        if let Some((writer, snapshotter)) = disk {
            self.spawn_disk(writer, snapshotter)?;
        }
        spilling.map_or(Ok(()), |spilling| self.spawn_spilling(spilling))?;
        for (index, worker) in workers.into_iter().enumerate() {
            self.spawn_worker(node.role(index), index, worker)?;
        }
        let (clock, for_builds) = (node.clock.clone(), node.clone());
        self.workers.spawn("control", move |is_stopping| {
            run_control(control, &commands, &clock, is_stopping)
        })?;
        if let Some((mut agent, cluster)) = agent.zip(node.cluster.as_ref()) {
            self.workers.wakers.push(cluster.agent.clone());
            self.workers.spawn("cluster", move |is_stopping| {
                while !is_stopping.load(SeqCst) {
                    agent.step();
                }
            })?;
        }
        // Nobody waits for this one: it may be in the middle of a long compilation.
        thread::Builder::new()
            .name("splinter-build".into())
            .spawn(move || run_builds(&for_builds, &builds))?;
        let (for_own, mut count) = (node.clone(), 0);
        self.spawn_listener("listen", own, move |link| for_own.admit(link))?;
        let Some(resp) = resp else { return Ok(()) };
        self.spawn_listener("resp", resp, move |link| {
            count += 1;
            crate::resp::admit(&node, link, count);
        })
    }

    fn spawn_listener(
        &mut self,
        name: &str,
        listener: Listener,
        admit: impl FnMut(Box<dyn Link>) + Send + 'static,
    ) -> io::Result<()> {
        let tls = self.tls.clone();
        self.listener.wakers.push(listener.carrier.waker());
        self.listener.spawn(name, move |is_stopping| listener.accept(&tls, is_stopping, admit))
    }

    fn spawn_disk(
        &mut self,
        mut writer: LogWriter,
        mut snapshotter: Snapshotter,
    ) -> io::Result<()> {
        let journal = self.node.journal.clone().expect("a server with a disk has a journal");
        let (for_writer, clock) = (journal.clone(), self.node.clock.clone());
        self.disk.spawn("log", move |is_stopping| {
            run_when_woken(&for_writer.writer, &clock, is_stopping, || writer.step());
            writer.close();
        })?;
        let (for_marker, clock) = (journal.clone(), self.node.clock.clone());
        let mut marker = Marker::new(self.node.clone());
        self.disk.spawn("mark", move |is_stopping| {
            run_when_woken(&for_marker.marker, &clock, is_stopping, || marker.step());
        })?;
        let clock = self.node.clock.clone();
        self.disk.spawn("snap", move |is_stopping| {
            run_when_woken(&journal.snapshotter, &clock, is_stopping, || snapshotter.step());
            snapshotter.give_up();
        })
    }

    fn spawn_spilling(&mut self, mut spilling: Spilling) -> io::Result<()> {
        for _ in 0..self.node.workers().len().min(READERS_MAX) {
            let reads = self.node.spill.reads.clone();
            self.disk.spawn("read", move |_| reads.serve(READER_DEPTH))?;
        }
        self.disk.spawn("spill", move |is_stopping| {
            spilling.node.spill.spiller.get_or_init(thread::current);
            while !is_stopping.load(SeqCst) {
                thread::park_timeout(time_until(spilling.step(), &spilling.node.clock));
            }
        })
    }

    fn spawn_worker(&mut self, role: Role, index: usize, mut worker: Worker) -> io::Result<()> {
        let name = match role {
            Role::Worker => format!("w{index}"),
            Role::Lane(lane) => format!("lane{lane}"),
            Role::Greeter => "greeter".into(),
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

    /// The address for Redis clients, if it has one.
    pub fn resp_address(&self) -> Option<SocketAddr> {
        self.resp_address
    }

    /// The address of its metrics, if it has one.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// Gives new connections another certificate, as [`Config::tls`] takes it. On an error, or if
    /// the server was started without TLS, nothing changes.
    pub fn replace_tls(&self, chain_pem: &[u8], key_pem: &[u8]) -> Result<(), StartError> {
        let without = || StartError::Setting("the server was started without TLS".into());
        *self.tls.as_ref().ok_or_else(without)?.lock() = acceptor(chain_pem, key_pem)?;
        Ok(())
    }

    /// The address of each worker's datagram port.
    pub fn datagram_addresses(&self) -> Vec<SocketAddr> {
        self.node.ports.iter().map(|(_, address)| *address).collect()
    }

    /// Has a standby take over if this is a primary, so that clients need not wait out its lease.
    fn hand_over(&self) {
        let Some(cluster) = self.node.cluster.as_ref().filter(|it| it.begin_leaving()) else {
            return;
        };
        let began = Instant::now();
        while !cluster.is_current(self.node.clock.now_ns()) && began.elapsed() < HAND_OVER {
            thread::sleep(DRAIN_RECHECK);
        }
    }

    /// Takes no more requests, answers those that it has taken, and closes every connection.
    ///
    /// After ten seconds, calls that are still unfinished are dropped and have no effect.
    pub fn stop(mut self) {
        self.hand_over();
        self.listener.stop(|| {});
        let (node, began) = (&self.node, Instant::now());
        node.is_draining.store(true, SeqCst);
        node.threads.iter().for_each(|thread| thread.mailbox.send(Mail::Wake));
        // Work passes from thread to thread, and can slip through one look at each.
        let mut quiet_looks = 0;
        while quiet_looks < 2 && began.elapsed() < DRAIN {
            thread::sleep(DRAIN_RECHECK);
            let is_quiet = |thread: &ThreadHandle| {
                !thread.mailbox.has_mail() && thread.is_drained.load(SeqCst)
            };
            quiet_looks = if node.unanswered_commands.used() == 0
                && node.threads.iter().all(|thread| is_quiet(thread))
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
        self.disk.stop(|| self.node.spill.reads.close());
        // A slow lane or the compiler may keep the node for a while, but neither writes to the disk.
        self.directory.iter().for_each(|directory| directory.unlock());
        self.metrics.stop(|| {});
        self.node.discard_mail();
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

fn spawn_metrics(
    config: &Config,
    listener: Option<Listener>,
    subject: Subject,
) -> io::Result<ThreadGroup> {
    let mut group = ThreadGroup::default();
    if let Some(listener) = listener {
        group.wakers.push(listener.carrier.waker());
        let access = Access::new(config, listener.address);
        group.spawn("metrics", move |is_stopping| {
            metrics::serve(listener, &access, &subject, is_stopping)
        })?;
    }
    Ok(group)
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

/// Steps a machine whenever it is woken, or at the time that its last step returned.
fn run_when_woken(
    unparker: &Unparker,
    clock: &Clock,
    is_stopping: &AtomicBool,
    mut step: impl FnMut() -> Option<u64>,
) {
    unparker.attach(thread::current());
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
