//! A server that runs are made against, and the client's way to it on each transport.
//!
//! TCP and UDP share one server. DPDK has another, since a worker that polls a device is slow to
//! look at its sockets; the two processes are then joined by memif, which is shared memory.

use std::hash::{BuildHasher, RandomState};
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, bail};
use splinter_client::{Client, Datagrams};
use splinter_console::Common;
use splinter_console::Usage;
use splinter_console::control::ask;
use splinter_console::dpdk::{self, DeviceArgs};
use splinter_wire::control::{Answer, Command, Stats};
use splinter_workloads::Target;
use splinter_workloads::cores::Division;

use crate::options::{LoadArgs, Transport};
use crate::server::OwnServer;

/// These are reserved for documentation, and nothing but the memif sees them.
const MEMIF_SERVER: &str = "192.0.2.1:7450";
const MEMIF_CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

pub(crate) struct Endpoint {
    /// For set-up and checks, which stay on TCP.
    pub(crate) target: Target,
    /// Before the server, which must go last.
    device: Option<Datagrams>,
    pub(crate) server: Option<OwnServer>,
}

/// Refuses transports that cannot be had as they were asked for.
pub(crate) fn check_options(common: &Common, load: &LoadArgs) -> Result<(), Usage> {
    let transports = &load.transports;
    if let Some(at) = (1..transports.len()).find(|&at| transports[..at].contains(&transports[at])) {
        let name = transports[at].name();
        return Err(Usage(format!("--transport has {name} twice; use --repeats to repeat it")));
    }
    let wants_dpdk = transports.contains(&Transport::Dpdk);
    let wants_device = wants_dpdk && common.server.is_some();
    let given = [load.device.eal_args.is_some(), load.dpdk_ip.is_some()];
    let faults = [
        (
            wants_device && given.contains(&false),
            "with --server, --transport dpdk needs the client's device: give --dpdk and --dpdk-ip",
        ),
        (
            !wants_device && given.contains(&true),
            "--dpdk and --dpdk-ip belong to --transport dpdk with --server",
        ),
        (
            load.data_dir.is_some() && groups(common, load).len() > 1,
            "--data-dir is for one server, and dpdk has its own; measure dpdk by itself",
        ),
    ];
    if let Some((_, fault)) = faults.iter().find(|(is_so, _)| *is_so) {
        return Err(Usage((*fault).into()));
    }
    load.device.check()?;
    if wants_dpdk { dpdk::require("--transport dpdk") } else { Ok(()) }
}

/// The transports of each server.
pub(crate) fn groups(common: &Common, load: &LoadArgs) -> Vec<Vec<Transport>> {
    let shares = |transport: &Transport| *transport != Transport::Dpdk || common.server.is_some();
    let groups: (Vec<_>, Vec<_>) = load.transports.iter().copied().partition(shares);
    <[_; 2]>::from(groups).into_iter().filter(|group| !group.is_empty()).collect()
}

impl Endpoint {
    /// Starts a server that has one of the [`groups`] of transports.
    pub(crate) fn start(
        transports: &[Transport],
        division: &Division,
        load: &LoadArgs,
        data_dir: Option<&Path>,
    ) -> Result<Self> {
        // An abstract socket has no file, so none is left however the processes end.
        let socket = format!("splinter-bench-{:016x}", RandomState::new().hash_one(()));
        // Rings of 256 slots hold a channel's widest window, and stay in the cache.
        let memif = |role: &str, core: usize| {
            format!(
                "--lcores 0@{core} --no-huge -m 128 --no-pci --no-shconf --no-telemetry \
                 --vdev net_memif0,role={role},socket={socket},socket-abstract=yes,rsize=8"
            )
        };
        let (has_memif, servers_end) =
            (transports.contains(&Transport::Dpdk), memif("server", division.server_cores[0]));
        let channel: &[&str] = if has_memif {
            &["--udp", MEMIF_SERVER, "--dpdk", &servers_end]
        } else if transports.contains(&Transport::Udp) {
            &["--udp", "127.0.0.1:0"]
        } else {
            &[]
        };
        let k = load.overload_k.first().map(|k| k.to_string());
        let mut options = channel.to_vec();
        options.extend(load.settings.iter().flat_map(|setting| ["--set", setting]));
        options.extend(k.iter().flat_map(|k| ["--overload-k", k]));
        let (server, address) = OwnServer::start(division, data_dir, &options)?;
        // Both ends need the same number of queues.
        let join = || {
            DeviceArgs::new(memif("client", division.client_cores[0]))
                .start(MEMIF_CLIENT, division.workers)
                .inspect_err(|_| server.show_log())
                .context("cannot join the server by memif")
        };
        let device = has_memif.then(join).transpose()?;
        let target = Target::new(Client::builder(), address).with_wasm(load.wasm);
        Ok(Self { target, device, server: Some(server) })
    }

    /// Someone else's server.
    pub(crate) fn at(target: Target, load: &LoadArgs, clients: usize) -> Result<Self> {
        if load.transports != [Transport::Tcp] {
            require_channel(&target)?;
        }
        let device = load.dpdk_ip.map(|ip| load.device.start(ip, clients)).transpose()?;
        Ok(Self { target, device, server: None })
    }

    /// The target whose measured clients take `transport`.
    pub(crate) fn over(&self, transport: Transport) -> Target {
        let network = match transport {
            Transport::Tcp => return self.target.clone(),
            Transport::Udp => Datagrams::udp(),
            Transport::Dpdk => self.device.clone().expect("an endpoint for DPDK has a device"),
        };
        self.target.over(network)
    }
}

impl Drop for Endpoint {
    /// Neither end of a memif may go while the other polls it, so the server is halted first.
    fn drop(&mut self) {
        self.server.iter().filter(|_| self.device.is_some()).for_each(OwnServer::pause);
    }
}

/// Saves the wait for a channel that will not come. Only the operator can see that.
fn require_channel(target: &Target) -> Result<()> {
    if let Answer::Stats(Stats { server: Some(server), .. }) =
        ask(target.blocking()?.as_async(), Command::Stats)?
        && server.workers.iter().all(|worker| worker.port.is_none())
    {
        bail!("the server has no datagram channel; start it with --udp, or use --transport tcp");
    }
    Ok(())
}
