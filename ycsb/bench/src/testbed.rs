//! The server, tenant and cores that a series of runs uses, and the series itself.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use splinter_console::control::{ask, unexpected};
use splinter_console::text::counted;
use splinter_console::{Common, Usage, output};
use splinter_wire::control::{Answer, Command, ServerStats, Stats};
use splinter_workloads::cores::{self, CoreSet, Cores, Division};
use splinter_workloads::{Benchmark, Error, Plan, Run, Target, USUAL_IN_FLIGHT, run_with_progress};

use crate::disk::{DiskReport, ScratchDisk};
use crate::endpoint::{self, Endpoint};
use crate::options::{LoadArgs, Transport};
use crate::results::{Machine, Results};
use crate::scratch::ScratchTenant;
use crate::series::{CAPACITY_SHARES, Step, up_to_capacity};
use crate::server::OwnServer;
use crate::watch;

/// Dropping this stops its server, or removes its scratch tenant.
pub(crate) struct Testbed<'a> {
    load: &'a LoadArgs,
    /// Of its own servers only the current one runs, since they have the same cores.
    endpoints: Vec<Endpoint>,
    /// The transports of each endpoint.
    groups: Vec<Vec<Transport>>,
    current: usize,
    /// That of the run under way.
    transport: Transport,
    machine: Machine,
    /// For a server that was given: its host, and whether it is reached by TLS.
    remote: Option<(String, bool)>,
    cores: Cores,
    clients: usize,
    /// For a closed loop, unless the user says otherwise.
    in_flight: usize,
    division: Option<Division>,
    /// After the servers, which must go first.
    disk: Option<ScratchDisk>,
    _scratch: Option<ScratchTenant>,
}

/// A workload for each server, since a workload remembers what it has written.
pub(crate) fn copies<W>(
    common: &Common,
    load: &LoadArgs,
    make: impl Fn() -> Result<W>,
) -> Result<Vec<W>> {
    endpoint::groups(common, load).iter().map(|_| make()).collect()
}

impl<'a> Testbed<'a> {
    pub(crate) fn new(common: &Common, load: &'a LoadArgs) -> Result<Self> {
        if cfg!(debug_assertions) {
            output::note("note: this is a debug build; a release build is faster");
        }
        let allowed = cores::allowed().context("cannot tell which cores may be used")?;
        match &common.server {
            None => Self::with_own_servers(endpoint::groups(common, load), load, &allowed),
            Some(address) => Self::with_server_at(address, common, load, allowed),
        }
    }

    fn with_own_servers(
        groups: Vec<Vec<Transport>>,
        load: &'a LoadArgs,
        allowed: &[usize],
    ) -> Result<Self> {
        let division = Division::new(allowed, load.workers, load.clients);
        let disk = load.data_dir.as_deref().map(ScratchDisk::within).transpose()?;
        let mut endpoints: Vec<Endpoint> = Vec::new();
        for group in &groups {
            endpoints.iter().flat_map(|endpoint| &endpoint.server).for_each(OwnServer::pause);
            let data_dir = disk.as_ref().map(ScratchDisk::path);
            endpoints.push(Endpoint::start(group, &division, load, data_dir)?);
        }
        CoreSet::new(&division.client_cores).pin().context("cannot pin the client to its cores")?;
        disk.iter().for_each(ScratchDisk::watch);
        output::note(format_args!(
            "started {}: {} on cores {:?}, and {} on cores {:?}",
            if groups.len() > 1 { "two servers, which take turns" } else { "a server" },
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
            current: endpoints.len() - 1,
            endpoints,
            groups,
            transport: Transport::Tcp,
            machine: Machine::describe(allowed.len()),
            remote: None,
            cores: Cores {
                server: Some(division.server_cores.clone()),
                client: division.client_cores.clone(),
            },
            clients: division.clients,
            in_flight: USUAL_IN_FLIGHT,
            division: Some(division),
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
        let target = Target::new(common.builder()?, address)
            .with_wasm(load.wasm)
            .in_tenant(tenant, common.token.as_deref().unwrap_or_default());
        let clients = load.clients.unwrap_or(cores::half(&allowed));
        let hosts = address.split(',').map(|it| it.rsplit_once(':').map_or(it, |(host, _)| host));
        Ok(Self {
            load,
            endpoints: vec![Endpoint::at(target, load, clients)?],
            groups: endpoint::groups(common, load),
            current: 0,
            transport: Transport::Tcp,
            machine: Machine::describe(allowed.len()),
            remote: Some((hosts.collect::<Vec<_>>().join(","), common.uses_tls())),
            clients,
            cores: Cores { server: None, client: allowed },
            in_flight: USUAL_IN_FLIGHT,
            division: None,
            disk: None,
            _scratch: scratch,
        })
    }

    /// Sets each of the [`copies`] of a workload up on its server.
    pub(crate) fn set_up(&mut self, copies: &mut [impl Benchmark]) -> Result<()> {
        for (endpoint, workload) in copies.iter_mut().enumerate() {
            self.turn_to(endpoint);
            let done = self.drive(|target| workload.set_up(target));
            done.with_context(|| format!("cannot set {} up", workload.name()))?;
        }
        Ok(())
    }

    /// The one of the [`copies`] that belongs to the current server.
    pub(crate) fn pick<'c, W>(&self, copies: &'c mut [W]) -> &'c mut W {
        &mut copies[self.current]
    }

    fn endpoint(&self) -> &Endpoint {
        &self.endpoints[self.current]
    }

    fn turn_to(&mut self, endpoint: usize) {
        if endpoint != self.current {
            self.endpoint().server.iter().for_each(OwnServer::pause);
            self.current = endpoint;
            self.endpoint().server.iter().for_each(OwnServer::resume);
        }
    }

    /// Keeps as many calls in flight as suit the workload.
    pub(crate) fn sized_for(mut self, workload: &impl Benchmark) -> Self {
        self.in_flight = workload.usual_in_flight(self.clients);
        self
    }

    /// Makes every run of a workload. Before each, `vary` gives it that run's variant.
    pub(crate) fn sweep<W: Benchmark, V: Copy>(
        self,
        copies: &mut [W],
        variants: &[(Option<String>, V)],
        vary: impl Fn(&mut W, V, &Target) -> Result<(), Error>,
    ) -> Result<Results> {
        let mut testbed = self.sized_for(&copies[0]);
        let mut results = testbed.compare(variants, |testbed, variant, plan| {
            testbed.drive(|target| {
                let workload = testbed.pick(copies);
                vary(workload, variant, target)?;
                run_with_progress(workload, target, plan, &mut watch::progress(plan))
            })
        })?;
        if testbed.disk.is_some() && results.runs.iter().all(|run| run.failure.is_none()) {
            results.disk = Some(testbed.crash_and_recover(&mut copies[0])?);
        }
        Ok(results)
    }

    /// Kills the server, starts another on its directory, and checks the state again.
    fn crash_and_recover(&mut self, workload: &mut impl Benchmark) -> Result<DiskReport> {
        let stats = |testbed: &Self| match ask(
            testbed.endpoint().target.blocking()?.as_async(),
            Command::Stats,
        )? {
            Answer::Stats(Stats {
                server: Some(ServerStats { disk: Some(disk), used_bytes, .. }),
                ..
            }) => Ok((disk, used_bytes)),
            _ => Err(unexpected()),
        };
        // A change of the catalog is synced at once, and so closes the window of a periodic sync.
        ask(
            self.endpoint().target.blocking()?.as_async(),
            Command::SetConfig { key: "overload-k".into(), value: None },
        )?;
        let (before, live_bytes) = stats(self)?;
        self.transport = Transport::Tcp;
        let restart = self.replace_server(&[Transport::Tcp])?;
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
    pub(crate) fn drive<T>(&self, work: impl FnOnce(&Target) -> Result<T, Error>) -> Result<T> {
        work(&self.endpoint().over(self.transport)).map_err(|error| self.explain(error))
    }

    /// Replaces its own server with an empty one.
    pub(crate) fn restart_server(&mut self) -> Result<()> {
        let fresh = self.load.data_dir.as_deref().map(ScratchDisk::within).transpose()?;
        let _old = std::mem::replace(&mut self.disk, fresh);
        self.replace_server(&self.load.transports).map(drop)
    }

    /// Kills its one server, and returns how long another takes to start. A memif cannot be joined
    /// twice, so `transports` must not have DPDK.
    fn replace_server(&mut self, transports: &[Transport]) -> Result<Duration> {
        let division = self.division.as_ref().expect("only its own server is restarted");
        self.endpoints.clear();
        let (began, data_dir) = (Instant::now(), self.disk.as_ref().map(ScratchDisk::path));
        self.endpoints.push(Endpoint::start(transports, division, self.load, data_dir)?);
        Ok(began.elapsed())
    }

    /// Makes the runs of the series for each labelled variant, or stops after one that failed a
    /// check, since it may have spoilt the data.
    pub(crate) fn compare<V: Copy>(
        &mut self,
        variants: &[(Option<String>, V)],
        mut make_run: impl FnMut(&mut Self, V, &Plan) -> Result<Run>,
    ) -> Result<Results> {
        let (load, mut runs) = (self.load, Vec::<Run>::new());
        let round = load.round(variants.len(), self.clients, self.in_flight);
        let mut steps = if load.finds_capacity() { round.clone() } else { load.repeated(&round) };
        let loads = if load.finds_capacity() { 1 + CAPACITY_SHARES.len() } else { 1 };
        let count = round.len() * loads * load.rounds() as usize;
        while let Some(&step) = steps.get(runs.len()) {
            let (label, variant) = &variants[step.variant];
            let mut name = load.name_of(&step);
            name.extend(label.as_ref().map(|label| format!(", {label}")));
            self.prepare_for(&step)?;
            let mut run = make_run(self, *variant, &step.plan)
                .with_context(|| format!("the run under {name} broke off"))?;
            (run.build, run.label) = (splinter_server::build().map(Into::into), load.label.clone());
            if load.wasm {
                run.params["wasm"] = true.into();
            }
            (run.server_host, run.tls) = self.remote.clone().unzip();
            run.capacity_share = step.capacity_share;
            watch::note_end(&run, &name, runs.len() + 1, count);
            if runs.push_mut(run).failure.is_some() {
                break;
            }
            if load.finds_capacity() && runs.len() == round.len() {
                let capacities = runs.iter().map(|run| run.total.ops_per_s());
                let closed: Vec<_> = round.iter().copied().zip(capacities).collect();
                steps = load.repeated(&up_to_capacity(&closed));
            }
        }
        Ok(Results {
            machine: self.machine.clone(),
            cores: self.cores.clone(),
            runs,
            sources: Vec::new(),
            trackers: None,
            disk: None,
        })
    }

    /// Turns to a run's server and transport, and sets its k.
    fn prepare_for(&mut self, step: &Step) -> Result<()> {
        let endpoint = self.groups.iter().position(|group| group.contains(&step.transport));
        self.turn_to(endpoint.expect("every transport has a server"));
        self.transport = step.transport;
        if let Some(k) = step.k {
            let set = Command::SetConfig { key: "overload-k".into(), value: Some(k.to_string()) };
            ask(self.endpoint().target.blocking()?.as_async(), set)?;
        }
        Ok(())
    }

    /// Unwraps a client's error, whose kind decides the exit status.
    fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Client(error) => {
                self.endpoint().server.iter().for_each(OwnServer::show_log);
                error.into()
            }
            Error::Misuse(why) => Usage(why).into(),
            _ => error.into(),
        }
    }
}
