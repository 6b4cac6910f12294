//! A server in a process of its own, which ends when this one does.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::cores::{CoreSet, Division};
use crate::output;

const START_TIMEOUT: Duration = Duration::from_secs(300);
const LOG_LINES_SHOWN: usize = 20;

pub(crate) struct OwnServer {
    child: Child,
    /// Its standard error, which matters only if it fails.
    log: File,
}

impl OwnServer {
    /// Starts a server and returns it with its address. It dies with the calling thread.
    pub(crate) fn start(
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
        // In a group of its own it misses Ctrl-C, so it cannot go first and cause a false alarm.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped());
        confine(command.stderr(log.try_clone()?), CoreSet::new(&division.server_cores));
        let mut server = Self { child: command.spawn().context("cannot start a server")?, log };
        let address = server.wait_until_ready().inspect_err(|_| server.show_log())?;
        Ok((server, address))
    }

    fn wait_until_ready(&mut self) -> Result<String> {
        #[derive(Deserialize)]
        struct Ready {
            address: String,
        }
        let stdout = BufReader::new(self.child.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::sync_channel(1);
        // It reads to the end, so that the server never meets a closed or a full pipe.
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).for_each(|line| drop(sender.try_send(line)));
        });
        let line = lines.recv_timeout(START_TIMEOUT).ok().context("the server did not start")?;
        let ready: Ready = serde_json::from_str(&line).context("the server gave no address")?;
        Ok(ready.address)
    }

    /// Halts it, and returns once none of its threads runs.
    pub(super) fn pause(&self) {
        let (id, events) = (self.child.id(), libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT);
        // SAFETY: the id is that of a child, which `WNOWAIT` leaves ours; `news` may be all zeros.
        unsafe {
            let mut news = std::mem::zeroed();
            libc::kill(id as libc::pid_t, libc::SIGSTOP);
            libc::waitid(libc::P_PID, id, &mut news, events);
        }
    }

    pub(super) fn resume(&self) {
        // SAFETY: the id is that of a child that has not been waited for.
        unsafe { libc::kill(self.child.id() as libc::pid_t, libc::SIGCONT) };
    }

    /// Prints the end of the server's log.
    pub(crate) fn show_log(&self) {
        let (mut file, mut log) = (&self.log, Vec::new());
        if file.rewind().and_then(|()| file.read_to_end(&mut log)).is_ok() {
            let log = String::from_utf8_lossy(&log);
            let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
            log.lines().skip(skipped).for_each(|line| output::note(format_args!("server: {line}")));
        }
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        // It needs no orderly end, and neither call can fail on a child that is still ours.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Pins the child, and has the kernel kill it when its parent goes, however that happens.
fn confine(command: &mut Command, cores: CoreSet) {
    let parent = process::id();
    let prepare = move || {
        // SAFETY: this request takes a signal number, and touches no memory.
        if unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) } != 0 {
            return Err(io::Error::last_os_error());
        }
        // The parent may have gone before the request was made.
        if parent_id() != parent {
            return Err(io::ErrorKind::Interrupted.into());
        }
        cores.pin()
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}
