//! Starting a server of any kind, and asking the kernel what it has used.

use std::borrow::Cow;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, bail};
use splinter_artifact::Artifact;
use splinter_client::{Client, Placement, Replace};
use splinter_speed::data::{Data, Shape};
use splinter_speed::jobs;
use splinter_workloads::{Confined, ServerProcess};
use tempfile::TempDir;

use crate::connection::AnyConnection;
use crate::iproto::Iproto;
use crate::resp::Resp;
use crate::usage::Usage;

const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/chase.so"));
const PROCEDURES: &str = include_str!("../../../tarantool.lua");

type Started = (Confined, SocketAddr);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Splinter,
    /// Or Valkey.
    Redis,
    Tarantool,
}

/// What the servers of some rows have in common.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub(crate) core: usize,
    /// Where their folders go.
    pub(crate) scratch: &'a Path,
    pub(crate) is_synced: bool,
    pub(crate) data: Data,
}

/// A server's binary.
pub(crate) struct Program {
    path: PathBuf,
    pub(crate) kind: Kind,
    /// With its version.
    pub(crate) name: String,
    /// Splinter's `chase` and `bank`.
    extensions: [Cow<'static, [u8]>; 2],
}

impl Program {
    /// Has this Splinter run those two as WebAssembly.
    pub(crate) fn use_wasm(&mut self) -> Result<()> {
        for extension in &mut self.extensions {
            let source = Artifact::parse(extension.to_vec())?.source()?;
            *extension = splinter_build::build_module_from(&source)?.bytes().to_vec().into();
        }
        self.name += " (wasm)";
        Ok(())
    }

    pub(crate) fn new(path: &Path) -> Result<Self> {
        let output = Command::new(path).arg("--version").output();
        let output = output.with_context(|| format!("cannot run {}", path.display()))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let (kind, name) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["splinter", version, ..] => (Kind::Splinter, format!("Splinter {version}")),
            [name, "server", version, ..] if version.starts_with("v=") => {
                (Kind::Redis, format!("{name} {}", &version[2..]))
            }
            ["Tarantool", version, ..] => {
                let release = version.split('-').next().unwrap_or(version);
                (Kind::Tarantool, format!("Tarantool {release}"))
            }
            _ => bail!(
                "{} is not splinter, redis-server, valkey-server or tarantool",
                path.display()
            ),
        };
        let extensions = [splinter_ext::CHASE, splinter_ext::BANK].map(Cow::from);
        Ok(Self { path: path.into(), kind, name: name.escape_debug().to_string(), extensions })
    }

    fn start_splinter(&self, folder: &Path, setup: Setup<'_>) -> Result<Started> {
        let Setup { core, is_synced, .. } = setup;
        let (data_dir, log) = (is_synced.then(|| folder.join("data")), folder.join("log"));
        let mut command =
            ServerProcess::command(Command::new(&self.path), "127.0.0.1:0", 1, data_dir.as_deref());
        let started =
            ServerProcess::start(command.env_clear().stderr(fs::File::create(&log)?), &[core]);
        let ServerProcess { process, address, .. } = started.with_context(|| {
            format!("{} did not start:\n{}", self.name, fs::read_to_string(log).unwrap_or_default())
        })?;
        let client = Client::builder().connect_blocking(&address)?;
        for extension in &self.extensions {
            client.install(extension, Replace::Never)?;
        }
        if setup.data.shape == Shape::Board {
            client.install(splinter_ext::LEADERBOARD, Replace::Never)?;
        }
        if setup.data.shape == Shape::Jobs {
            client.install(splinter_ext::QUEUE, Replace::Never)?;
            client.install(jobs::LIST_EXTENSION, Replace::Never)?;
            client.order_table(jobs::LIST)?;
        }
        if setup.data.needs_order() {
            client.order_table(setup.data.table())?;
        }
        Ok((process, address.parse()?))
    }

    fn start_redis(&self, folder: &Path, setup: Setup<'_>) -> Result<Started> {
        let Setup { core, is_synced, .. } = setup;
        let mut command = Command::new(&self.path);
        command.env_clear().stdout(Stdio::piped());
        // To Redis, port 0 means none. If this one is taken meanwhile, it does not start.
        let (address, module) =
            (TcpListener::bind("127.0.0.1:0")?.local_addr()?, folder.join("chase.so"));
        fs::write(&module, MODULE)?;
        fs::set_permissions(&module, PermissionsExt::from_mode(0o755))?;
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        command.arg("--dir").arg(folder).arg("--loadmodule").arg(module);
        // A rewrite of the log would share the core in some windows and not in others.
        command.args(["--auto-aof-rewrite-percentage", "0"]);
        command.args([
            "--appendfsync",
            "always",
            "--appendonly",
            if is_synced { "yes" } else { "no" },
        ]);
        let mut process = Confined::spawn(&mut command, &[core])?;
        let mut lines = BufReader::new(process.take_stdout().expect("it is piped")).lines();
        let mut log = String::new();
        while !log.contains("Ready to accept connections") {
            let Some(Ok(line)) = lines.next() else { bail!("{} did not start:\n{log}", self.name) };
            log += &(line + "\n");
        }
        // The server must never meet a closed or a full pipe.
        thread::spawn(move || lines.map_while(Result::ok).for_each(drop));
        Ok((process, address))
    }

    fn start_tarantool(&self, folder: &Path, setup: Setup<'_>) -> Result<Started> {
        let (script, log) = (folder.join("tarantool.lua"), folder.join("log"));
        fs::write(&script, PROCEDURES)?;
        let mut command = Command::new(&self.path);
        command.env_clear().stdout(Stdio::piped()).stderr(fs::File::create(&log)?);
        command.arg(script).arg(folder).arg(if setup.is_synced { "fsync" } else { "none" });
        let mut process = Confined::spawn(command.arg(setup.data.keys.to_string()), &[setup.core])?;
        let mut line = String::new();
        BufReader::new(process.take_stdout().expect("it is piped")).read_line(&mut line)?;
        let address = line.trim().parse().with_context(|| {
            format!("{} did not start:\n{}", self.name, fs::read_to_string(log).unwrap_or_default())
        })?;
        Ok((process, address))
    }
}

pub(crate) struct Server {
    pub(crate) process: Confined,
    address: SocketAddr,
    kind: Kind,
    is_synced: bool,
    folder: TempDir,
}

impl Server {
    /// Starts it on one core, in a scratch folder of its own.
    pub(crate) fn start(program: &Program, setup: Setup<'_>) -> Result<Self> {
        let folder = TempDir::new_in(setup.scratch)
            .with_context(|| format!("cannot make a folder in {}", setup.scratch.display()))?;
        let start = match program.kind {
            Kind::Splinter => Program::start_splinter,
            Kind::Redis => Program::start_redis,
            Kind::Tarantool => Program::start_tarantool,
        };
        let (process, address) = start(program, &std::path::absolute(&folder)?, setup)?;
        Ok(Self { process, address, kind: program.kind, is_synced: setup.is_synced, folder })
    }

    pub(crate) fn connect(&self) -> Result<AnyConnection> {
        Ok(match self.kind {
            Kind::Splinter => {
                // A peer runs every call itself, so Splinter must too.
                let builder = Client::builder().placement(Placement::Server);
                AnyConnection::Splinter(builder.connect_polled(self.address)?.into())
            }
            Kind::Redis => AnyConnection::Resp(Resp::connect(self.address)?.into()),
            Kind::Tarantool => AnyConnection::Iproto(Iproto::connect(self.address)?.into()),
        })
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        Usage::of(self.process.id(), self.is_synced.then(|| self.folder.path()))
    }

    pub(crate) fn resident_bytes(&self) -> Result<u64> {
        let sums = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.process.id()))?;
        let kib = sums.lines().find_map(|line| line.strip_prefix("Rss:")?.strip_suffix("kB"));
        Ok(kib.context("the kernel gives no resident size")?.trim().parse::<u64>()? << 10)
    }
}
