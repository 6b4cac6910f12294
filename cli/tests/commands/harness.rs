//! A server process of a test's own, and the outcome of a command.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use serde_json::Value;
use splinter_client::blocking::Client;
use splinter_workloads::{Confined, ServerProcess, cores};

/// How long a test waits for something that must happen.
pub(crate) const WAIT_MAX: Duration = Duration::from_secs(120);

/// Returns once `condition` holds.
#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < WAIT_MAX, "waited in vain until {what}");
        std::thread::sleep(Duration::from_micros(500));
    }
}

/// Writes a file that only its owner can read, as a secret's must be.
pub(crate) fn write_private(path: impl AsRef<Path>, text: &str) {
    fs::write(&path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
}

/// The binary under test.
pub(crate) fn splinter() -> Command {
    isolated(env!("CARGO_BIN_EXE_splinter"))
}

/// A program, untouched by the settings of whoever runs the tests.
pub(crate) fn isolated(program: &str) -> Command {
    let mut command = splinter_workloads::isolated(program);
    command
        .env("SPLINTER_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("splinter-cache"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `splinter serve` in memory, on a port that the system picks.
pub(crate) fn serve() -> Command {
    ServerProcess::command(splinter(), "127.0.0.1:0", 1, None)
}

/// The same with data on disk, where the caller must say.
pub(crate) fn serve_from_disk() -> Command {
    let mut command = splinter();
    command.args(["serve", "--listen", "127.0.0.1:0", "--workers", "1", "--json"]);
    command
}

/// A process that ends with the test.
pub(crate) struct Running(pub(crate) Child);

impl Running {
    pub(crate) fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes no pointers, and the id is that of a child not yet waited for.
        assert_eq!(unsafe { libc::kill(self.0.id().cast_signed(), signal) }, 0);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A running server, which is killed when it is dropped.
pub(crate) struct Server {
    pub(crate) process: Confined,
    pub(crate) address: String,
    /// All that it announced.
    pub(crate) ready: Value,
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::start_with(serve().stderr(Stdio::null()))
    }

    /// Returns once the server has announced its address.
    pub(crate) fn start_with(command: &mut Command) -> Self {
        let ServerProcess { process, address, announcement } =
            ServerProcess::start(command, &cores::allowed().unwrap()).unwrap();
        let ready: Value = serde_json::from_str(&announcement).unwrap();
        let other = |name| ready.get(name).map(|address| format!(",\"{name}\":{address}"));
        let others: String =
            ["datagrams", "metrics", "resp"].into_iter().filter_map(other).collect();
        assert_eq!(announcement, format!("{{\"schema\":1,\"address\":\"{address}\"{others}}}"));
        Self { process, address, ready }
    }

    /// A session in the default tenant.
    pub(crate) fn client(&self) -> Client {
        Client::connect(&self.address).unwrap().with_timeout(WAIT_MAX)
    }

    pub(crate) fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = splinter();
        command.env("SPLINTER_SERVER", &self.address).args(words);
        command
    }

    pub(crate) fn run(&self, words: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(words))
    }

    pub(crate) fn run_with_input(&self, words: &[&str], input: &[u8]) -> Outcome {
        let mut process = self.command(words).stdin(Stdio::piped()).spawn().unwrap();
        process.stdin.take().unwrap().write_all(input).unwrap();
        Outcome::wait_for(process)
    }

    /// What a command that succeeds shows on a terminal.
    pub(crate) fn on_terminal(&self, words: &[&str]) -> String {
        let (mut screen, terminal) = pseudo_terminal();
        let process = self.command(words).stdout(terminal).spawn().unwrap();
        let mut shown = Vec::new();
        // Linux reports the closing of the other end as an error, after all that was written.
        let _ = screen.read_to_end(&mut shown);
        Outcome::wait_for(process).text();
        String::from_utf8(shown).unwrap().replace("\r\n", "\n")
    }

    /// The address of its listener `resp` or `metrics`.
    pub(crate) fn address_of(&self, listener: &str) -> &str {
        self.ready[listener].as_str().expect("it has that listener")
    }

    pub(crate) fn id(&self) -> u32 {
        self.process.id()
    }

    /// Sends `signal`, and returns the server's exit status and all that it logged.
    pub(crate) fn stop(self, signal: i32) -> (Option<i32>, String) {
        let (status, log) = self.process.stop(signal).unwrap();
        (status.code(), log)
    }
}

/// The end that a terminal emulator would read, and the end that a program writes to.
pub(crate) fn pseudo_terminal() -> (File, OwnedFd) {
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: both pointers are to live integers, and the other arguments may be null.
    let status = unsafe { libc::openpty(&mut screen, &mut terminal, null_mut(), null(), null()) };
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
    // SAFETY: `openpty` has just opened both descriptors, and nothing else owns them.
    let ends = unsafe { (File::from_raw_fd(screen), OwnedFd::from_raw_fd(terminal)) };
    // Unlike the originals, the copies do not pass to the servers that other tests start.
    (ends.0.try_clone().unwrap(), ends.1.try_clone().unwrap())
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        Self::wait_for(command.spawn().unwrap())
    }

    pub(crate) fn wait_for(process: Child) -> Self {
        let output = process.wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Self { status: output.status.code(), stdout: output.stdout, stderr }
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub(crate) fn text(&self) -> &str {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        str::from_utf8(&self.stdout).unwrap()
    }

    /// The one object that a command printed, which must have succeeded.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let object: Value = serde_json::from_str(self.text()).unwrap();
        assert_eq!(object["schema"], 1);
        object
    }

    /// The error that a command with `--json` printed, which must have ended with `status`.
    #[track_caller]
    pub(crate) fn json_error(&self, status: i32) -> Value {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        let object: Value = serde_json::from_slice(&self.stdout).unwrap();
        assert_eq!(object["schema"], 1);
        object["error"].clone()
    }

    /// Checks for `status`, no output, and a message that has each of `parts`.
    #[track_caller]
    pub(crate) fn assert_fails(&self, status: i32, parts: &[&str]) {
        assert_eq!((self.status, &self.stdout[..]), (Some(status), &[][..]), "{}", self.stderr);
        assert_has(&self.stderr, parts);
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

pub(crate) fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
