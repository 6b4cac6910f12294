//! Putting a server's step machines together, around whatever its disk holds.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::Waker;

use crossbeam_channel::Receiver;
use rand::rngs::StdRng;
use rand::{Rng, RngExt};
use splinter_log::entry::TenantId;
use splinter_log::{Disk, Void};
use splinter_net::Carrier;
use splinter_net::datagram::Port;
use splinter_txn::{Clock, KeyHasher};
use splinter_wire::{HistoryId, NO_TENANT};

use crate::catalog::{Attachment, TenantHead};
use crate::cluster::{Cluster, ClusterAgent, ClusterLinks, Replica};
use crate::control::{self, Build, Control, Job};
use crate::durable::{LogWriter, Recovered, RecoveryEvictor, Snapshotter, Spilling, recover};
use crate::ledger::Ledgers;
use crate::membership::Excluded;
use crate::node::Node;
use crate::resp;
use crate::revisions::Revisions;
use crate::settings::Key;
use crate::tenant::Tenant;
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
    pub(crate) spilling: Option<Spilling>,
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
        let (is_kept, is_in_group) =
            (disk.is_some(), cluster_links.as_ref().is_some_and(|it| it.group.is_some()));
        if config.settings.get(Key::SpillBytes) > 0.0 && !is_kept {
            let message = "spill-bytes above 0 needs a data directory, and this server has none";
            return Err(StartError::Setting(message.into()));
        }
        let files = disk.unwrap_or_else(|| Arc::new(Void));
        let mut recovered = Recovered::nothing(KeyHasher::new(random.random()), files.clone());
        let mut evictor = RecoveryEvictor::new(&*files, &recovered);
        let disk = (is_kept || is_in_group).then_some(files);
        let reading = disk
            .as_deref()
            .map(|disk| recover(disk, (&mut recovered, &mut evictor), (&clock, &config.settings)));
        let reading = reading.transpose().map_err(bad_data)?;
        if is_kept {
            recovered.restore_settings(&mut config.settings);
        }
        let spiller = evictor.finish(&recovered, &config.settings)?;
        let replica = cluster_links.as_ref().map(|it| Replica::open(disk.clone(), it, &recovered));
        let replica = replica.transpose()?;
        check_membership(&recovered, disk.as_deref(), cluster_links.is_some())?;
        if config.settings.get(Key::MinCopies) > 1.0 && (cluster_links.is_none() || disk.is_none())
        {
            let message = "min-copies above 1 needs a group; give --group, or --set min-copies=0";
            return Err(StartError::Setting(message.into()));
        }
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
                (&mut recovered, changes),
                (&config.settings, threads + 1),
                (random.next_u64(), is_kept),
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
        let cluster = outside.as_ref().zip(replica).map(|((carrier, given), replica)| {
            let stored = (recovered.membership.take(), recovered.reign, replica);
            Cluster::new(given, stored, &node, carrier.waker())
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
        let spilling = spiller.map(|spiller| Spilling { node: node.clone(), spiller });
        Ok(Self { node, workers, wakers, control, commands, builds, disk, spilling, agent })
    }
}

/// A cluster's server that ran alone would serve what is not its own.
fn check_membership(
    recovered: &Recovered,
    disk: Option<&dyn Disk>,
    is_in_cluster: bool,
) -> Result<(), StartError> {
    match &recovered.membership {
        Some(stored) if stored.ousted == Some(Excluded::Removed) => {
            Err(StartError::Cluster(Excluded::REMOVAL.into()))
        }
        Some(stored) if !is_in_cluster => Err(Replica::misplaced(disk, &stored.name)),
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
    match Attachment::loaded(&name, head.number, artifact, node.threads.len()) {
        Attachment::Extension(extension) => {
            tenant.add_revision(&name, &head, Attachment::Extension(extension.clone()));
            tenant.replace_extension(&name, Some(extension));
        }
        Attachment::Unloadable(unloadable) => tenant.add_unloadable(name, unloadable),
        _ => unreachable!("it is loaded or it is not"),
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
