//! Servers and an etcd of a benchmark's own, with one tenant.

use std::env;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail};
use pollster::block_on;
use splinter_client::Client;
use splinter_console::control::ask;
use splinter_console::{Common, Usage, output};
use splinter_wire::{NO_TENANT, control};
use splinter_workloads::cores::{self, CoreSet, Cores, Division};
use splinter_workloads::{Benchmark, Confined, KeyValue, Plan, Run, Target, USUAL_IN_FLIGHT};
use tempfile::TempDir;

use crate::disk::ScratchDisk;
use crate::options::{LoadArgs, Transport};
use crate::results::{Machine, Results};
use crate::server::OwnServer;
use crate::{checks, watch};

pub(crate) const NAMES: [&str; 3] = ["a", "b", "c"];
pub(crate) const TENANT: &str = "bench";

/// How to start a cluster.
#[derive(Clone, Default)]
pub struct ClusterOptions<'a> {
    /// The cores. Each server and the clients get an equal part or, if there are too few, share all.
    pub allowed: Vec<usize>,
    /// Each server's workers and the client threads, unless those are one for each core.
    pub threads: (Option<usize>, Option<usize>),
    /// Where the servers' data directories are made, unless they keep their data in memory.
    pub data_dir: Option<&'a Path>,
    /// The servers' settings, each as `KEY=VALUE`.
    pub settings: &'a [String],
}

/// The servers and their etcd, which all stop when this is dropped.
pub struct OwnCluster {
    pub(crate) operator: Client,
    pub(crate) target: Target,
    pub(crate) servers: Vec<OwnServer>,
    /// After the servers, which must go first.
    launcher: Launcher,
}

struct Launcher {
    divisions: Vec<Division>,
    flags: Vec<String>,
    _etcd: (Confined, TempDir),
    disk: Option<ScratchDisk>,
}

impl<'a> ClusterOptions<'a> {
    /// Those that a benchmark with so many servers was given.
    pub(crate) fn of(load: &'a LoadArgs, servers: usize) -> Result<Self> {
        let allowed = cores::allowed().context("cannot tell which cores may be used")?;
        if allowed.len() <= servers {
            output::note(
                "note: there are too few cores for one each, so the servers and the client share them",
            );
        }
        let (threads, data_dir) = ((load.workers, load.clients), load.data_dir.as_deref());
        Ok(Self { allowed, threads, data_dir, settings: &load.settings })
    }

    /// The cores and threads of each of so many servers, and of their clients.
    pub fn divide(&self, servers: usize) -> Vec<Division> {
        let each = self.allowed.len() / (servers + 1);
        let part = |number: usize| {
            if each == 0 { &self.allowed } else { &self.allowed[number * each..][..each] }.to_vec()
        };
        let [workers, clients] =
            [self.threads.0, self.threads.1].map(|it| it.unwrap_or(each.max(1)));
        let division = |number| Division {
            workers,
            clients,
            server_cores: part(number),
            client_cores: part(servers),
        };
        (0..servers).map(division).collect()
    }

    /// Does the runs that `load` asks for, and publishes them under their `summary`.
    pub(crate) fn report(
        &self,
        (common, load, servers): (&Common, &LoadArgs, usize),
        mut measure: impl FnMut(&Plan) -> Result<Run>,
        summary: impl FnOnce(&[Run]) -> String,
    ) -> Result<ExitCode> {
        let (divisions, mut runs) = (self.divide(servers), Vec::new());
        let steps = load.repeated(&load.round(1, divisions[0].clients, USUAL_IN_FLIGHT));
        for (step, number) in steps.iter().zip(1..) {
            let run = runs.push_mut(measure(&step.plan)?);
            run.build = splinter_server::build().map(Into::into);
            run.label.clone_from(&load.label);
            watch::note_end(run, &run.workload, number, steps.len());
            if run.failure.is_some() {
                break;
            }
        }
        let server =
            divisions.iter().flat_map(|it| it.server_cores.clone()).take(self.allowed.len());
        let cores =
            Cores { server: Some(server.collect()), client: divisions[0].client_cores.clone() };
        let machine = Machine::describe(self.allowed.len());
        let results =
            Results { machine, cores, runs, sources: Vec::new(), trackers: None, disk: None };
        let text = format!("{}\n\n{}", summary(&results.runs), results.verdict());
        results.publish(common.json, load, &text)
    }
}

impl Launcher {
    fn start(&self, number: usize) -> Result<(OwnServer, String)> {
        let flags = self.flags.iter().map(String::as_str).chain(["--node", NAMES[number]]);
        let data_dir = self.disk.as_ref().map(|it| it.path().join(NAMES[number]));
        OwnServer::start(&self.divisions[number], data_dir.as_deref(), &Vec::from_iter(flags))
    }
}

impl OwnCluster {
    /// Starts the first of so many servers, which may all be in one group, and pins this thread to
    /// the clients' cores.
    pub(crate) fn start(
        options: &ClusterOptions<'_>,
        servers: usize,
        group: Option<&str>,
    ) -> Result<Self> {
        let (etcd, url) = start_etcd(&options.allowed)?;
        let settings = options.settings.iter().flat_map(|setting| ["--set", setting]);
        let group = group.into_iter().flat_map(|group| ["--group", group]);
        let launcher = Launcher {
            divisions: options.divide(servers),
            flags: ["--etcd", &url]
                .into_iter()
                .chain(settings)
                .chain(group)
                .map(Into::into)
                .collect(),
            _etcd: etcd,
            disk: options.data_dir.map(ScratchDisk::within).transpose()?,
        };
        let (first, address) = launcher.start(0)?;
        let cores = CoreSet::new(&launcher.divisions[0].client_cores);
        cores.pin().context("cannot pin the client to its cores")?;
        let operator = block_on(Client::builder().tenant(NO_TENANT).connect(&address))?;
        ask(&operator, control::Command::AddTenant { name: TENANT.into() })?;
        let target = Target::new(Client::builder().tenant(TENANT), address);
        Ok(Self { operator, target, servers: vec![first], launcher })
    }

    pub(crate) fn add_server(&mut self) -> Result<()> {
        self.servers.push(self.launcher.start(self.servers.len())?.0);
        Ok(())
    }

    /// Fills the tenant, and returns the workload for it.
    pub fn load(&self, keys: u64, write_percent: f64) -> Result<KeyValue> {
        let mut workload = KeyValue::new(keys, write_percent);
        workload.set_up(&self.target).context("cannot load the tenant")?;
        Ok(workload)
    }
}

/// The program `etcd`, if it is on the `PATH`.
pub fn etcd_program() -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join("etcd"))
        .find(|it| it.is_file())
}

/// Refuses the options that make no sense for a benchmark with a cluster of its own.
pub(crate) fn check_options(common: &Common, load: &mut LoadArgs, name: &str) -> Result<()> {
    checks::require_own_server(common, name)?;
    checks::refuse_phases(load, name)?;
    checks::refuse_sweeps(load, name)?;
    load.without_placement(name)?;
    if load.transports != [Transport::Tcp] {
        bail!(Usage(format!("{name} is measured over TCP; leave --transport out")));
    }
    Ok(())
}

fn start_etcd(cores: &[usize]) -> Result<((Confined, TempDir), String)> {
    let missing = || {
        Usage("a cluster needs the program `etcd` on the PATH; Debian has it in etcd-server".into())
    };
    let (mut command, folder) =
        (Command::new(etcd_program().ok_or_else(missing)?), tempfile::tempdir()?);
    let free = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    let [url, peer_url] =
        [free[0].local_addr()?, free[1].local_addr()?].map(|it| format!("http://{it}"));
    command.env_clear().arg("--data-dir").arg(folder.path());
    command.args([
        "--listen-client-urls",
        &url,
        "--advertise-client-urls",
        &url,
        "--listen-peer-urls",
        &peer_url,
    ]);
    command
        .args(["--heartbeat-interval", "20", "--election-timeout", "200"])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    drop(free);
    Ok(((Confined::spawn(&mut command, cores).context("cannot start etcd")?, folder), url))
}
