//! Where trials run: on a new server for each data set, or in a tenant of someone else's.

use anyhow::{Context, Result, bail};
use splinter_bench::{ClusterOptions, Machine, OwnServer, ScratchTenant};
use splinter_client::Client;
use splinter_console::Usage;
use splinter_console::control::ask;
use splinter_console::{Common, output};
use splinter_wire::control::{Answer, Command};
use splinter_workloads::cores::{self, CoreSet, Division};
use splinter_workloads::{Error, Target};
use tempfile::TempDir;

use crate::effort::{Effort, Setting};
use crate::job::{Sides, Trial, Work};

/// Dropping this removes its scratch tenant.
pub(crate) struct Site<'a> {
    common: &'a Common,
    /// Read once, since pinning narrows what this thread is allowed.
    allowed: Vec<usize>,
    sides: Sides,
    scratch: Option<ScratchTenant>,
}

/// A server to load data into. Dropping this stops it, unless it is someone else's.
pub(crate) struct TrialServer {
    target: Target,
    server: Option<OwnServer>,
    _data_dir: Option<TempDir>,
}

impl<'a> Site<'a> {
    pub(crate) fn new(
        common: &'a Common,
        workers: Option<usize>,
        clients: Option<usize>,
    ) -> Result<Self> {
        let allowed = cores::allowed().context("cannot tell which cores may be used")?;
        let sides = match (&common.server, workers) {
            (Some(_), Some(_)) => bail!(Usage("--workers cannot be used with --server".into())),
            (Some(_), None) => Sides { workers, clients: clients.unwrap_or(cores::half(&allowed)) },
            (None, _) => {
                let division = Division::new(&allowed, workers, clients);
                division.caveat().inspect(|caveat| output::note(format_args!("note: {caveat}")));
                Sides { workers: Some(division.workers), clients: division.clients }
            }
        };
        Ok(Self { common, allowed, sides, scratch: None })
    }

    pub(crate) fn setting(&self, effort: Effort) -> Setting {
        let (machine, server) = (Machine::describe(self.allowed.len()), self.common.server.clone());
        Setting { effort, machine, sides: self.sides, server }
    }

    /// For servers that keep their data in memory.
    pub(crate) fn cluster(&self) -> ClusterOptions<'static> {
        ClusterOptions { allowed: self.allowed.clone(), ..ClusterOptions::default() }
    }

    /// With a server of its own, this thread is pinned to the clients' cores from here on.
    pub(crate) fn server(&mut self, trial @ &Trial { sides, .. }: &Trial) -> Result<TrialServer> {
        let Some(address) = &self.common.server else {
            let division = Division::new(&self.allowed, sides.workers, Some(sides.clients));
            let data_dir = trial.spills().then(tempfile::tempdir).transpose()?;
            let options = if trial.spills() { &["--set", "spill-bytes=16GiB"][..] } else { &[] };
            let (server, address) =
                OwnServer::start(&division, data_dir.as_ref().map(TempDir::path), options)?;
            CoreSet::new(&division.client_cores).pin().context("cannot pin the client")?;
            let target = Target::new(Client::builder(), address);
            return Ok(TrialServer { target, server: Some(server), _data_dir: data_dir });
        };
        let tenant = match (self.common.tenant.as_deref(), &mut self.scratch) {
            (None | Some(""), Some(scratch)) => scratch.name(),
            (None | Some(""), none) => {
                none.insert(ScratchTenant::add(self.common.connect()?)?).name()
            }
            (Some(tenant), _) => tenant,
        };
        let target = Target::new(self.common.builder()?.tenant(tenant), address);
        Ok(TrialServer { target, server: None, _data_dir: None })
    }
}

impl TrialServer {
    /// Gives its own server the settings of a trial, and takes back those of the last.
    pub(crate) fn configure(&self, trial: &Trial) -> Result<()> {
        if self.server.is_some() {
            let client = self.drive(Target::blocking)?;
            let k = ("overload-k", trial.overload_k.map(|k| k.to_string()));
            for (key, value) in [k, ("ship-reads", Some(trial.ships_reads.to_string()))] {
                ask(client.as_async(), Command::SetConfig { key: key.into(), value })?;
            }
            if let Work::Spill { memory_percent, .. } = trial.work
                && let Answer::Stats(stats) = ask(client.as_async(), Command::Stats)?
            {
                let value =
                    Some((stats.tenant.used_bytes / 100 * u64::from(memory_percent)).to_string());
                ask(
                    client.as_async(),
                    Command::SetConfig { key: "max-memory-bytes".into(), value },
                )?;
            }
        }
        Ok(())
    }

    /// Does some work on the server. A client's error is unwrapped, since it decides the exit status.
    pub(crate) fn drive<T>(&self, work: impl FnOnce(&Target) -> Result<T, Error>) -> Result<T> {
        work(&self.target).map_err(|error| {
            let Error::Client(error) = error else { return error.into() };
            self.server.iter().for_each(OwnServer::show_log);
            error.into()
        })
    }
}
