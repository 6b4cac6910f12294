//! A benchmark's own server, whose log is shown only if it fails.

use std::env;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use splinter_console::output;
use splinter_workloads::cores::Division;
use splinter_workloads::{Confined, ServerProcess, isolated};

const LOG_LINES_SHOWN: usize = 20;

/// The server, which stops when this is dropped.
pub struct OwnServer {
    process: Confined,
    /// Its standard error.
    log: File,
}

impl OwnServer {
    /// Starts a server and returns it with its address.
    pub fn start(
        division: &Division,
        data_dir: Option<&Path>,
        options: &[&str],
    ) -> Result<(Self, String)> {
        let log = tempfile::tempfile().context("cannot make a file for the server's log")?;
        let splinter = isolated(env::current_exe()?);
        let mut command =
            ServerProcess::command(splinter, "127.0.0.1:0", division.workers, data_dir);
        command.args(options).stderr(log.try_clone()?);
        let started = ServerProcess::start(&mut command, &division.server_cores);
        let ServerProcess { process, address, .. } =
            started.inspect_err(|_| show_end(&log)).context("the server did not start")?;
        Ok((Self { process, log }, address))
    }

    pub(crate) fn pause(&self) {
        self.process.pause();
    }

    pub(crate) fn resume(&self) {
        self.process.resume();
    }

    /// Prints the end of the server's log.
    pub fn show_log(&self) {
        show_end(&self.log);
    }
}

fn show_end(mut file: &File) {
    let mut log = Vec::new();
    if file.rewind().and_then(|()| file.read_to_end(&mut log)).is_ok() {
        let log = String::from_utf8_lossy(&log);
        let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
        log.lines().skip(skipped).for_each(|line| output::note(format_args!("server: {line}")));
    }
}
