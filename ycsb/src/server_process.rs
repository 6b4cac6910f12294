//! `splinter serve` in a process of its own, as benchmarks and tests start it.

use std::env;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::Confined;

const START_TIMEOUT: Duration = Duration::from_secs(300);

/// A command that is untouched by the settings in this process's environment, but for its cache.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"SPLINTER_") && name != "SPLINTER_CACHE_DIR" {
            command.env_remove(name);
        }
    }
    command
}

/// A server that has announced its address. It is killed when this is dropped, or when this
/// process ends.
pub struct ServerProcess {
    /// Its process.
    pub process: Confined,
    /// Where it listens.
    pub address: String,
    /// The line of JSON with which it announced that.
    pub announcement: String,
}

impl ServerProcess {
    /// Makes a command of the `splinter` binary serve on `address`, from a directory or in memory.
    pub fn command(
        mut splinter: Command,
        address: &str,
        workers: usize,
        data_dir: Option<&Path>,
    ) -> Command {
        splinter.args(["serve", "--json", "--listen", address, "--workers", &workers.to_string()]);
        match data_dir {
            Some(data_dir) => splinter.arg("--data-dir").arg(data_dir),
            None => splinter.arg("--in-memory"),
        };
        splinter
    }

    /// Runs a command that serves with `--json` on these cores, and waits until it is ready.
    pub fn start(command: &mut Command, cores: &[usize]) -> io::Result<Self> {
        let mut process = Confined::spawn(command.stdout(Stdio::piped()), cores)?;
        let stdout = BufReader::new(process.take_stdout().expect("it is piped"));
        let (sender, lines) = mpsc::sync_channel(1);
        // It reads to the end, so that the server never meets a closed or a full pipe.
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).for_each(|line| drop(sender.try_send(line)));
        });
        let announcement = lines.recv_timeout(START_TIMEOUT);
        let announcement = announcement.map_err(|_| io::Error::other("it did not become ready"))?;
        let ready: Value = serde_json::from_str(&announcement)?;
        let address =
            ready["address"].as_str().ok_or_else(|| io::Error::other(ready.to_string()))?;
        Ok(Self { process, address: address.into(), announcement })
    }
}
