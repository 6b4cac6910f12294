//! Starting a server of either kind, and asking the kernel what it has used.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, bail};
use splinter_client::{Client, Placement, Replace};
use splinter_workloads::{Confined, ServerProcess};
use tempfile::TempDir;

use crate::connection::AnyConnection;
use crate::resp::Resp;
use crate::usage::Usage;

const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/chase.so"));

type Started = (Confined, SocketAddr);

/// A server's binary.
pub(crate) struct Program {
    path: PathBuf,
    is_splinter: bool,
    /// With its version.
    pub(crate) name: String,
}

impl Program {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let output = Command::new(path).arg("--version").output();
        let output = output.with_context(|| format!("cannot run {}", path.display()))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let (is_splinter, name) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["splinter", version, ..] => (true, format!("Splinter {version}")),
            [name, "server", version, ..] if version.starts_with("v=") => {
                (false, format!("{name} {}", &version[2..]))
            }
            _ => bail!("{} is not splinter, redis-server or valkey-server", path.display()),
        };
        Ok(Self { path: path.into(), is_splinter, name: name.escape_debug().to_string() })
    }

    pub(crate) fn is_splinter(&self) -> bool {
        self.is_splinter
    }

    fn start_splinter(&self, folder: &Path, core: usize, is_synced: bool) -> Result<Started> {
        let (data_dir, log) = (is_synced.then(|| folder.join("data")), folder.join("log"));
        let mut command =
            ServerProcess::command(Command::new(&self.path), "127.0.0.1:0", 1, data_dir.as_deref());
        let started =
            ServerProcess::start(command.env_clear().stderr(fs::File::create(&log)?), &[core]);
        let ServerProcess { process, address, .. } = started.with_context(|| {
            format!("{} did not start:\n{}", self.name, fs::read_to_string(log).unwrap_or_default())
        })?;
        let client = Client::builder().connect_blocking(&address)?;
        client.install(splinter_ext::CHASE, Replace::Never)?;
        client.install(splinter_ext::BANK, Replace::Never)?;
        Ok((process, address.parse()?))
    }

    fn start_peer(&self, folder: &Path, core: usize, is_synced: bool) -> Result<Started> {
        let mut command = Command::new(&self.path);
        command.env_clear().stdout(Stdio::piped());
        // To a peer, port 0 means none. If this one is taken meanwhile, the peer does not start.
        let (address, module) =
            (TcpListener::bind("127.0.0.1:0")?.local_addr()?, folder.join("chase.so"));
        fs::write(&module, MODULE)?;
        fs::set_permissions(&module, PermissionsExt::from_mode(0o755))?;
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        command.arg("--dir").arg(folder).arg("--loadmodule").arg(module);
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
}

pub(crate) struct Server {
    pub(crate) process: Confined,
    address: SocketAddr,
    is_splinter: bool,
    is_synced: bool,
    folder: TempDir,
}

impl Server {
    /// Starts it on one core, in a scratch folder within `within`.
    pub(crate) fn start(
        program: &Program,
        core: usize,
        within: &Path,
        is_synced: bool,
    ) -> Result<Self> {
        let folder = TempDir::new_in(within)
            .with_context(|| format!("cannot make a folder in {}", within.display()))?;
        let start = if program.is_splinter { Program::start_splinter } else { Program::start_peer };
        let (process, address) = start(program, &std::path::absolute(&folder)?, core, is_synced)?;
        Ok(Self { process, address, is_splinter: program.is_splinter, is_synced, folder })
    }

    pub(crate) fn connect(&self) -> Result<AnyConnection> {
        if !self.is_splinter {
            return Ok(AnyConnection::Resp(Resp::connect(self.address)?.into()));
        }
        // A peer runs every call itself, so Splinter must too.
        let builder = Client::builder().placement(Placement::Server);
        Ok(AnyConnection::Splinter(builder.connect_polled(self.address)?.into()))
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
