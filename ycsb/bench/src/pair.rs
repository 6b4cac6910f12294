//! Two servers and an etcd of a benchmark's own, with a tenant to move between them.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use pollster::block_on;
use serde::{Deserialize, Serialize};
use splinter_client::Client;
use splinter_console::control::ask;
use splinter_console::moves::{move_and_wait, status};
use splinter_console::{Common, Usage};
use splinter_wire::{NO_TENANT, control};
use splinter_workloads::cores::{CoreSet, Cores, Division};
use splinter_workloads::{
    Benchmark, Confined, Interval, KeyValue, Plan, Run, Target, run_with_progress,
};
use tempfile::TempDir;

use crate::checks;
use crate::disk::ScratchDisk;
use crate::options::{LoadArgs, Transport};
use crate::server::OwnServer;

const NAMES: [&str; 2] = ["a", "b"];
const TENANT: &str = "bench";

/// A run is made longer by this many idle moves, to leave time for one under load.
const SLOWDOWN: u32 = 8;

/// The program `etcd`, if it is on the `PATH`.
pub fn etcd_program() -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join("etcd"))
        .find(|it| it.is_file())
}

/// What a run showed of moves. It is the `move` among the run's parameters.
#[derive(Serialize, Deserialize)]
pub struct Moves {
    /// From the command until the source had dropped its copy, with no load.
    pub idle_ms: f64,
    /// When the move under load began, from the start of the window.
    pub began_ms: f64,
    /// When that move ended.
    pub ended_ms: f64,
    /// The longest time without an answer during it.
    pub gap_ms: f64,
    /// The same in the rest of the window.
    pub other_gap_ms: f64,
}

/// The two servers and their etcd, which all stop when this is dropped.
pub struct Pair {
    pub(crate) cores: Cores,
    /// The client threads that suit its cores.
    pub clients: usize,
    operator: Client,
    target: Target,
    servers: Vec<OwnServer>,
    /// After the servers, which must go first.
    _etcd: (Confined, TempDir),
    _disk: Option<ScratchDisk>,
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

pub(crate) fn start_etcd(cores: &[usize]) -> Result<((Confined, TempDir), String)> {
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

impl Pair {
    /// Each server and the clients get a third of the cores or, with fewer than three, share all.
    pub fn start(
        allowed: &[usize],
        (workers, clients): (Option<usize>, Option<usize>),
        data_dir: Option<&Path>,
        settings: &[String],
    ) -> Result<Self> {
        let third = allowed.len() / 3;
        let part = |number: usize| {
            if third == 0 { allowed } else { &allowed[number * third..][..third] }.to_vec()
        };
        let (workers, clients) = (workers.unwrap_or(third.max(1)), clients.unwrap_or(third.max(1)));
        let ((etcd, url), disk) =
            (start_etcd(allowed)?, data_dir.map(ScratchDisk::within).transpose()?);
        let (mut servers, mut address) = (Vec::new(), String::new());
        for (number, name) in NAMES.into_iter().enumerate() {
            let mut options = vec!["--etcd", &url, "--node", name];
            options.extend(settings.iter().flat_map(|setting| ["--set", setting]));
            let division =
                Division { workers, clients, server_cores: part(number), client_cores: part(2) };
            let server;
            (server, address) = OwnServer::start(
                &division,
                disk.as_ref().map(|it| it.path().join(name)).as_deref(),
                &options,
            )?;
            servers.push(server);
        }
        CoreSet::new(&part(2)).pin().context("cannot pin the client to its cores")?;
        let operator = block_on(Client::builder().tenant(NO_TENANT).connect(&address))?;
        ask(&operator, control::Command::AddTenant { name: TENANT.into() })?;
        let mut server_cores = [part(0), part(1)].concat();
        server_cores.truncate(allowed.len());
        let (cores, target) = (
            Cores { server: Some(server_cores), client: part(2) },
            Target::new(Client::builder().tenant(TENANT), address),
        );
        Ok(Self { cores, clients, operator, target, servers, _etcd: etcd, _disk: disk })
    }

    /// Fills the tenant, and returns the workload for it.
    pub fn load(&self, keys: u64, write_percent: f64) -> Result<KeyValue> {
        let mut workload = KeyValue::new(keys, write_percent);
        workload.set_up(&self.target).context("cannot load the tenant")?;
        Ok(workload)
    }

    /// Moves the tenant to the other server, and gives the times at which that began and ended.
    fn move_across(&self) -> Result<[Instant; 2]> {
        let is_on_first =
            status(&self.operator, Some(TENANT))?.tenants.iter().any(|it| it.server == NAMES[0]);
        let began = Instant::now();
        let moved = move_and_wait(&self.operator, TENANT, NAMES[usize::from(is_on_first)]);
        moved.inspect_err(|_| self.servers.iter().for_each(OwnServer::show_log))?;
        Ok([began, Instant::now()])
    }

    /// Moves the tenant with no load, and then back, beginning half-way through the plan's window.
    pub fn measure(&self, workload: &mut KeyValue, plan: &Plan) -> Result<Run> {
        let [began, ended] = self.move_across()?;
        let (idle, lead, length) = (
            ended - began,
            plan.warm_up + plan.length / 2,
            plan.length + SLOWDOWN * (ended - began),
        );
        let interval =
            plan.timeline.unwrap_or(plan.length / 60).max(length / (Interval::COUNT_MAX - 1));
        let plan = Plan { length, timeline: Some(interval), ..*plan };
        let (mut run, origin, [began, ended]) = thread::scope(|scope| {
            let (mut mover, mut origin) = (None, None);
            let run = run_with_progress(workload, &self.target, &plan, &mut |time, _| {
                origin.get_or_insert(Instant::now() - time + plan.warm_up);
                if time >= lead {
                    mover.get_or_insert_with(|| scope.spawn(|| self.move_across()));
                }
            })?;
            let (mover, origin) =
                mover.zip(origin).context("the run ended before its move; raise --seconds")?;
            anyhow::Ok((run, origin, mover.join().expect("it does not panic")?))
        })?;
        let [began_ms, ended_ms] = [began, ended].map(|time| (time - origin).as_secs_f64() * 1e3);
        let last_answer_ms =
            run.timeline.iter().rfind(|it| it.ended > 0).map_or(0.0, |it| it.start_ms);
        if ended_ms >= last_answer_ms {
            bail!("the load ended before the move did; raise --seconds");
        }
        let gap_ms = |during: bool| {
            let is_during = |it: &Interval| {
                it.start_ms + interval.as_secs_f64() * 1e3 >= began_ms
                    && it.start_ms - it.gap_us / 1e3 <= ended_ms
            };
            run.timeline
                .iter()
                .filter(|it| is_during(it) == during)
                .map(|it| it.gap_us / 1e3)
                .fold(0.0, f64::max)
        };
        let moves = Moves {
            idle_ms: idle.as_secs_f64() * 1e3,
            began_ms,
            ended_ms,
            gap_ms: gap_ms(true),
            other_gap_ms: gap_ms(false),
        };
        (run.workload, run.params["move"]) = ("move".into(), serde_json::to_value(moves)?);
        // These were read from one server at the start, and from the other at the end.
        (run.server_cpu_ns_per_op, run.server_busy, run.bottleneck) = (None, None, None);
        Ok(run)
    }
}

impl Moves {
    /// Reads it from the parameters of a run.
    pub fn among(params: &serde_json::Value) -> Option<Self> {
        Self::deserialize(&params["move"]).ok()
    }
}
