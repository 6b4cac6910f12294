//! A server in a process of its own, which ends when this one does.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use serde::Deserialize;
use splinter_console::output;
use splinter_workloads::Confined;
use splinter_workloads::cores::Division;

const START_TIMEOUT: Duration = Duration::from_secs(300);
const LOG_LINES_SHOWN: usize = 20;

/// The server, which stops when this is dropped.
pub struct OwnServer {
    process: Confined,
    /// Its standard error, which matters only if it fails.
    log: File,
}

impl OwnServer {
    /// Starts a server and returns it with its address. It dies with the calling thread.
    pub fn start(
        division: &Division,
        data_dir: Option<&Path>,
        options: &[&str],
    ) -> Result<(Self, String)> {
        let log = tempfile::tempfile().context("cannot make a file for the server's log")?;
        let mut command = Command::new(env::current_exe()?);
        command.args(["serve", "--listen", "127.0.0.1:0", "--json", "--workers"]);
        command.arg(division.workers.to_string()).args(options);
        match data_dir {
            Some(data_dir) => command.arg("--data-dir").arg(data_dir),
            None => command.arg("--in-memory"),
        };
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SPLINTER_") && name != "SPLINTER_CACHE_DIR" {
                command.env_remove(name);
            }
        }
        command.stdout(Stdio::piped()).stderr(log.try_clone()?);
        let process = Confined::spawn(&mut command, &division.server_cores);
        let mut server = Self { process: process.context("cannot start a server")?, log };
        let address = server.wait_until_ready().inspect_err(|_| server.show_log())?;
        Ok((server, address))
    }

    fn wait_until_ready(&mut self) -> Result<String> {
        #[derive(Deserialize)]
        struct Ready {
            address: String,
        }
        let stdout = BufReader::new(self.process.take_stdout().expect("it is piped"));
        let (sender, lines) = mpsc::sync_channel(1);
        // It reads to the end, so that the server never meets a closed or a full pipe.
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).for_each(|line| drop(sender.try_send(line)));
        });
        let line = lines.recv_timeout(START_TIMEOUT).ok().context("the server did not start")?;
        let ready: Ready = serde_json::from_str(&line).context("the server gave no address")?;
        Ok(ready.address)
    }

    pub(crate) fn pause(&self) {
        self.process.pause();
    }

    pub(crate) fn resume(&self) {
        self.process.resume();
    }

    /// Prints the end of the server's log.
    pub fn show_log(&self) {
        let (mut file, mut log) = (&self.log, Vec::new());
        if file.rewind().and_then(|()| file.read_to_end(&mut log)).is_ok() {
            let log = String::from_utf8_lossy(&log);
            let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
            log.lines().skip(skipped).for_each(|line| output::note(format_args!("server: {line}")));
        }
    }
}
