//! The server, tenant and cores that a series of runs uses, and the series itself.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use splinter_client::Client;
use splinter_wire::control::{Answer, Command, ServerStats, Stats};
use splinter_workloads::{Error, Plan, Run, Target, USUAL_IN_FLIGHT, Workload, run_with_progress};

use super::cores::{self, CoreSet, Cores, Division};
use super::disk::{DiskReport, ScratchDisk};
use super::options::LoadArgs;
use super::results::{Machine, Results};
use super::scratch::ScratchTenant;
use super::server::OwnServer;
use super::{phases, watch};
use crate::control::{ask, unexpected};
use crate::exit::Usage;
use crate::text::counted;
use crate::{Common, output};

/// Dropping this stops its server, or removes its scratch tenant.
pub(super) struct Rig<'a> {
    load: &'a LoadArgs,
    target: Target,
    machine: Machine,
    cores: Cores,
    clients: usize,
    /// For a closed loop, unless the user says otherwise.
    in_flight: usize,
    server: Option<(OwnServer, Division)>,
    /// After the server, which must go first.
    disk: Option<ScratchDisk>,
    _scratch: Option<ScratchTenant>,
}

/// Refuses options that cannot be honoured, before any slow work.
pub(super) fn check_options(common: &Common, load: &LoadArgs) -> Result<(), Usage> {
    let given = [
        ("workers", load.workers.is_some()),
        ("overload-k", load.overload_k.is_some()),
        ("data-dir", load.data_dir.is_some()),
        ("set", !load.settings.is_empty()),
    ];
    if let Some((option, _)) = given.iter().find(|(_, given)| *given && common.server.is_some()) {
        return Err(Usage(format!(
            "--{option} cannot be used with --server: a benchmark changes no setting of a server \
             that it did not start"
        )));
    }
    phases::check_options(common, load)?;
    load.out.as_deref().map_or(Ok(()), Results::check_writable)
}

/// Refuses `--server` for `what`, which no shared server should have to bear.
pub(super) fn require_own_server(common: &Common, what: &str) -> Result<(), Usage> {
    match common.server {
        Some(_) => Err(Usage(format!("{what} needs a server of its own; leave --server out"))),
        None => Ok(()),
    }
}

impl<'a> Rig<'a> {
    pub(super) fn new(common: &Common, load: &'a LoadArgs) -> Result<Self> {
        if cfg!(debug_assertions) {
            output::note("note: this is a debug build; a release build is faster");
        }
        let allowed = cores::allowed().context("cannot tell which cores may be used")?;
        match &common.server {
            None => Self::with_own_server(load, &allowed),
            Some(address) => Self::with_server_at(address, common, load, allowed),
        }
    }

    fn with_own_server(load: &'a LoadArgs, allowed: &[usize]) -> Result<Self> {
        let division = Division::new(allowed, load.workers, load.clients);
        let disk = load.data_dir.as_deref().map(ScratchDisk::within).transpose()?;
        let (server, address) =
            OwnServer::start(&division, load, disk.as_ref().map(ScratchDisk::path))?;
        CoreSet::new(&division.client_cores).pin().context("cannot pin the client to its cores")?;
        disk.iter().for_each(ScratchDisk::watch);
        output::note(format_args!(
            "started a server: {} on cores {:?}, and {} on cores {:?}",
            counted(division.workers as u64, "worker"),
            division.server_cores,
            counted(division.clients as u64, "client"),
            division.client_cores,
        ));
        if let Some(caveat) = division.caveat() {
            output::note(format_args!("note: {caveat}"));
        }
        Ok(Self {
            load,
            target: Target::new(Client::builder(), address),
            machine: Machine::describe(allowed.len()),
            cores: Cores {
                server: Some(division.server_cores.clone()),
                client: division.client_cores.clone(),
            },
            clients: division.clients,
            in_flight: USUAL_IN_FLIGHT,
            server: Some((server, division)),
            disk,
            _scratch: None,
        })
    }

    fn with_server_at(
        address: &str,
        common: &Common,
        load: &'a LoadArgs,
        allowed: Vec<usize>,
    ) -> Result<Self> {
        let mut scratch = None;
        let tenant = match common.tenant.as_deref() {
            None | Some("") => scratch.insert(ScratchTenant::add(common.connect()?)?).name(),
            Some(tenant) => tenant,
        };
        output::note(format_args!("working in the tenant {tenant} at {address}"));
        Ok(Self {
            load,
            target: Target::new(common.builder()?.tenant(tenant), address),
            machine: Machine::describe(allowed.len()),
            clients: load.clients.unwrap_or(cores::half(&allowed)),
            cores: Cores { server: None, client: allowed },
            in_flight: USUAL_IN_FLIGHT,
            server: None,
            disk: None,
            _scratch: scratch,
        })
    }

    pub(super) fn set_up(&self, workload: &mut impl Workload) -> Result<()> {
        let done = self.drive(|target| workload.set_up(target));
        done.with_context(|| format!("cannot set {} up", workload.name()))
    }

    /// Keeps as many calls in flight as suit the workload.
    pub(super) fn sized_for(mut self, workload: &impl Workload) -> Self {
        self.in_flight = workload.usual_in_flight(self.clients);
        self
    }

    /// Runs a workload under every plan.
    pub(super) fn measure(self, workload: &mut impl Workload) -> Result<Results> {
        let mut rig = self.sized_for(workload);
        let mut results = rig.compare(&[(None, ())], |rig, (), plan| {
            rig.drive(|target| {
                run_with_progress(workload, target, plan, &mut watch::progress(plan))
            })
        })?;
        if rig.disk.is_some() && results.runs.iter().all(|run| run.failure.is_none()) {
            results.disk = Some(rig.crash_and_recover(workload)?);
        }
        Ok(results)
    }

    /// Kills the server, starts another on its directory, and checks the state again.
    fn crash_and_recover(&mut self, workload: &mut impl Workload) -> Result<DiskReport> {
        let stats = |rig: &Self| match ask(rig.target.blocking()?.as_async(), Command::Stats)? {
            Answer::Stats(Stats {
                server: Some(ServerStats { disk: Some(disk), used_bytes, .. }),
                ..
            }) => Ok((disk, used_bytes)),
            _ => Err(unexpected()),
        };
        // A change of the catalog is synced at once, and so closes the window of a periodic sync.
        ask(
            self.target.blocking()?.as_async(),
            Command::SetConfig { key: "overload-k".into(), value: None },
        )?;
        let (before, live_bytes) = stats(self)?;
        let restart = self.replace_server()?;
        let (after, _) = stats(self)?;
        self.drive(|target| workload.check_state(target, Vec::new()))
            .context("the state is wrong after recovery")?;
        Ok(DiskReport {
            live_bytes,
            peak_bytes: self.disk.as_ref().map_or(0, ScratchDisk::peak_bytes),
            snapshots: before.snapshots,
            syncs: before.syncs,
            sync_ns: before.sync_ns,
            recovered_records: after.recovered_records,
            restart_ns: restart.as_nanos() as u64,
        })
    }

    /// Does some work on the server.
    pub(super) fn drive<T>(&self, work: impl FnOnce(&Target) -> Result<T, Error>) -> Result<T> {
        work(&self.target).map_err(|error| self.explain(error))
    }

    /// Replaces its own server with an empty one.
    pub(super) fn restart_server(&mut self) -> Result<()> {
        let fresh = self.load.data_dir.as_deref().map(ScratchDisk::within).transpose()?;
        let _old = std::mem::replace(&mut self.disk, fresh);
        self.replace_server().map(drop)
    }

    /// Kills its own server, and returns how long another takes to start.
    fn replace_server(&mut self) -> Result<Duration> {
        let (old, division) = self.server.take().expect("only its own server is restarted");
        drop(old);
        let (began, data_dir) = (Instant::now(), self.disk.as_ref().map(ScratchDisk::path));
        let (server, address) = OwnServer::start(&division, self.load, data_dir)?;
        self.target = Target::new(Client::builder(), address);
        self.server = Some((server, division));
        Ok(began.elapsed())
    }

    /// Makes a run of each labelled variant in turn under every plan, or stops after one that
    /// failed a check, since it may have spoilt the data.
    pub(super) fn compare<V: Copy>(
        &mut self,
        variants: &[(Option<String>, V)],
        mut make_run: impl FnMut(&mut Self, V, &Plan) -> Result<Run>,
    ) -> Result<Results> {
        let plans = self.load.plans(self.clients, self.in_flight);
        let series = plans.iter().flat_map(|plan| variants.iter().map(move |it| (plan, it)));
        let mut runs = Vec::new();
        for ((plan, (label, variant)), number) in series.zip(1..) {
            let label = label.as_ref().map(|label| format!(", {label}")).unwrap_or_default();
            let name = format!("{}{label}", plan.policy);
            let run = make_run(self, *variant, plan)
                .with_context(|| format!("the run under {name} broke off"))?;
            watch::note_end(&run, &name, number, plans.len() * variants.len());
            if runs.push_mut(run).failure.is_some() {
                break;
            }
        }
        Ok(Results {
            machine: self.machine.clone(),
            cores: self.cores.clone(),
            transport: self.load.transport,
            runs,
            sources: Vec::new(),
            books: None,
            disk: None,
        })
    }

    /// Unwraps a client's error, whose kind decides the exit status.
    fn explain(&self, error: Error) -> anyhow::Error {
        let Error::Client(error) = error else { return error.into() };
        self.server.iter().for_each(|(server, _)| server.show_log());
        error.into()
    }
}
