//! Putting a server's step machines together, around whatever its disk holds.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::Waker;

use crossbeam_channel::Receiver;
use rand::rngs::StdRng;
use rand::{Rng, RngExt};
use splinter_artifact::Artifact;
use splinter_log::Disk;
use splinter_log::entry::TenantId;
use splinter_net::Carrier;
use splinter_net::datagram::Port;
use splinter_sandbox::{Library, TARGET};
use splinter_txn::{Clock, KeyHasher};
use splinter_wire::{ErrorKind, Failure, HistoryId, NO_TENANT};

use crate::catalog::{Attachment, TenantHead};
use crate::cluster::{Cluster, ClusterAgent, ClusterLinks};
use crate::control::{self, Build, Control, Job};
use crate::durable::{LogWriter, Recovered, Snapshotter, recover};
use crate::extension::Extension;
use crate::ledger::Ledgers;
use crate::membership::{Excluded, Membership};
use crate::node::Node;
use crate::resp;
use crate::revisions::Revisions;
use crate::settings::Key;
use crate::tenant::{Tenant, Unloadable};
use crate::worker::{self, Worker};
use crate::{Config, StartError};
use splinter_store::Store;

/// Every step machine of one server.
pub(crate) struct Assembly {
    pub(crate) node: Arc<Node>,
    /// One for each worker thread, with what wakes it.
    pub(crate) workers: Vec<Worker>,
    pub(crate) wakers: Vec<Waker>,
    pub(crate) control: Control,
    pub(crate) commands: Receiver<Job>,
    pub(crate) builds: Receiver<Build>,
    pub(crate) disk: Option<(LogWriter, Snapshotter)>,
    pub(crate) agent: Option<ClusterAgent>,
}

pub(crate) fn bad_data(error: splinter_log::Error) -> StartError {
    use splinter_log::Error::{Damaged, Missing};
    StartError::Data(match error {
        Damaged { .. } | Missing { .. } => format!(
            "{error}. Restore a backup, or run `splinter repair --data-dir DIR` to see what is lost"
        ),
        _ => error.to_string(),
    })
}

impl Assembly {
    pub(crate) fn new(
        mut config: Config,
        (clock, mut random): (Clock, StdRng),
        (disk, cluster_links): (Option<Arc<dyn Disk>>, Option<ClusterLinks>),
        carrier: impl Fn() -> io::Result<Box<dyn Carrier>>,
    ) -> Result<Self, StartError> {
        let mut recovered = Recovered::nothing(KeyHasher::new(random.random()));
        let reading = disk.as_deref().map(|disk| recover(disk, &mut recovered, &clock));
        let reading = reading.transpose().map_err(bad_data)?;
        if reading.is_some() {
            recovered.restore_settings(&mut config.settings);
        }
        check_membership(recovered.membership.as_ref(), cluster_links.as_ref())?;
        let (changes, threads) = (
            recovered.prepare_tenants(cluster_links.is_some(), &mut random),
            Node::thread_count(&config.settings),
        );
        let carriers = (0..threads).map(|_| carrier()).collect::<io::Result<Vec<_>>>();
        let mut carriers = carriers.map_err(StartError::System)?;
        let ports = open_ports(&config, &mut carriers)?;
        let resumed = reading.zip(disk.as_ref()).map(|(reading, disk)| {
            reading.resume(
                disk,
                (&recovered, changes),
                (&config.settings, threads + 1),
                random.next_u64(),
            )
        });
        let (journal, log) = resumed.transpose().map_err(bad_data)?.unzip();

        let wakers: Vec<_> = carriers.iter().map(|carrier| carrier.waker()).collect();
        let (sender, commands) = crossbeam_channel::bounded(control::QUEUE_MAX);
        let node =
            Node::new(&config, clock, random, &recovered, journal, wakers.iter().cloned(), sender);
        let outside = cluster_links
            .map(|given| Ok((carrier()?, given)))
            .transpose()
            .map_err(StartError::System)?;
        let cluster = outside.as_ref().map(|(carrier, given)| {
            Cluster::new(given, recovered.membership.take(), carrier.waker())
        });
        let node = Arc::new(Node { ports: describe(&config, &ports), cluster, ..node });
        populate(&node, recovered);
        let mut ports = ports.into_iter();
        let worker = |(index, carrier)| {
            Worker::new(node.clone(), index, carrier, ports.next(), &resp::Commands)
        };
        let workers = carriers.into_iter().enumerate().map(worker).collect();
        let (control, builds) = Control::new(node.clone(), disk.clone());
        let disk = disk.zip(log).map(|(disk, log)| {
            (LogWriter::new(node.clone(), disk.clone(), log), Snapshotter::new(node.clone(), disk))
        });
        let agent = outside.map(|(carrier, given)| ClusterAgent::new(node.clone(), carrier, given));
        let agent = agent.transpose().map_err(StartError::System)?;
        Ok(Self { node, workers, wakers, control, commands, builds, disk, agent })
    }
}

/// A cluster's server that ran alone, or as another, would serve what is not its own.
fn check_membership(
    stored: Option<&Membership>,
    given: Option<&ClusterLinks>,
) -> Result<(), StartError> {
    if stored.is_some_and(|stored| stored.ousted == Some(Excluded::Removed)) {
        return Err(StartError::Cluster(Excluded::REMOVAL.into()));
    }
    match stored.map(|stored| &stored.name) {
        Some(name) if Some(name) != given.map(|given| &given.name) => {
            Err(StartError::Data(format!(
                "the data directory is that of a cluster's server {name:?}; start it with --etcd URL --node {name}"
            )))
        }
        _ => Ok(()),
    }
}

/// A datagram port for each worker, which that worker's carrier watches.
fn open_ports(
    config: &Config,
    carriers: &mut [Box<dyn Carrier>],
) -> Result<Vec<Box<dyn Port>>, StartError> {
    let Some((datagrams, given)) = &config.datagrams else { return Ok(Vec::new()) };
    let open = |(carrier, worker): (&mut Box<dyn Carrier>, u16)| {
        let mut address = given.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
        if address.port() != 0 {
            address
                .set_port(address.port().checked_add(worker).ok_or(io::ErrorKind::InvalidInput)?);
        }
        let port = datagrams.network().open(address)?;
        port.descriptor()
            .map_or(Ok(()), |socket| carrier.watch(worker::PORT, socket))
            .map(|()| port)
    };
    let workers = 0..config.settings.get(Key::Workers) as u16;
    let ports: io::Result<_> = carriers.iter_mut().zip(workers).map(open).collect();
    let address = format!("{given} ({}, a port for each worker)", datagrams.network().name());
    ports.map_err(|cause| StartError::Listen { address, cause })
}

fn describe(config: &Config, ports: &[Box<dyn Port>]) -> Vec<(&'static str, SocketAddr)> {
    let names = config.datagrams.iter().map(|(datagrams, _)| datagrams.network().name()).cycle();
    names.zip(ports.iter().map(|port| port.address())).collect()
}

/// Gives a tenant a stored extension. If that cannot be loaded, only its own calls fail.
fn restore_extension(node: &Node, tenant: &Tenant, name: String, revisions: Revisions) {
    let mut installed = None;
    for (head, artifact) in revisions.into_steps() {
        tenant.add_revision(&name, &head, artifact.clone());
        installed = Some((head, artifact));
    }
    let Some((head, Attachment::Artifact(artifact))) = installed else { return };
    let parsed = Artifact::parse(artifact.to_vec()).map_err(|error| error.to_string());
    let is_foreign = parsed.as_ref().is_ok_and(|parsed| parsed.manifest().target != TARGET);
    match parsed.and_then(|parsed| Library::load(parsed).map_err(|error| error.to_string())) {
        Ok(library) => {
            let extension = Arc::new(Extension::new(library, node.threads.len()));
            tenant.add_revision(&name, &head, Attachment::Extension(extension.clone()));
            tenant.replace_extension(&name, Some(extension));
        }
        Err(why) => {
            let mut message = format!(
                "the server cannot load the extension {name:?}: {why}; install it again from its source"
            );
            if is_foreign {
                let command = format!("splinter ext rollback {name} --to {}", head.number);
                message += &format!(", or have the stored source compiled with `{command}`");
            }
            tracing::error!(tenant = &*tenant.name, "{message}");
            let failure = Failure::new(ErrorKind::Unsupported, message);
            tenant.add_unloadable(name, Unloadable { artifact, failure });
        }
    }
}

fn populate(node: &Node, recovered: Recovered) {
    if node.cluster.is_some() {
        let head = TenantHead::new(TenantId(0), NO_TENANT, HistoryId(0));
        let store = Store::new(TenantId(0), node.hasher.clone(), Arc::default());
        node.registry.write().add_lobby(|index| {
            Tenant::new(&head, (index, node.threads.len()), store, Ledgers::default())
        });
    }
    for found in recovered.tenants.into_values() {
        let tenant = node.add_tenant(&found.head, found.store, found.ledgers);
        for (name, revisions) in found.extensions {
            restore_extension(node, &tenant, name, revisions);
        }
    }
    recovered.tokens.into_values().for_each(|token| node.registry.write().add_token(token));
    node.registry.write().revoked = recovered.revoked;
    node.apply_settings();
}
