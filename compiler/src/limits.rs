//! Running a program within limits on time, memory and output.
//!
//! A few lines of safe Rust can make rustc loop, or take all of a machine's memory.

use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use crate::Error;
use crate::error::IoContext;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What Rust, LLVM and the C library print when an allocation fails.
const OUT_OF_MEMORY: [&str; 4] =
    ["memory allocation of", "out of memory", "std::bad_alloc", "Cannot allocate memory"];

/// What one run may use. All but the wall time hold for each of its processes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) wall_s: u64,
    /// What earlier runs have used of the wall time, if they share it with this one.
    pub(crate) wall_spent: Duration,
    pub(crate) cpu_s: u64,
    pub(crate) memory_mib: u64,
    /// For each file written, and for the messages.
    pub(crate) output_mib: u64,
}

/// How a program ended.
pub(crate) struct Exit {
    pub(crate) status: ExitStatus,
    pub(crate) stderr: String,
    timed_out: bool,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self {
        wall_s: 120,
        wall_spent: Duration::ZERO,
        cpu_s: 60,
        memory_mib: 2048,
        output_mib: 64,
    };

    /// Runs `command` in a process group of its own, of which nothing is left afterwards.
    pub(crate) fn run(self, mut command: Command) -> Result<Exit, Error> {
        let temp = env::temp_dir();
        // Unlike a pipe, a file needs no reader and falls under the limit on output.
        let mut log = tempfile::tempfile().doing("write to", &temp)?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
        command.stderr(log.try_clone().doing("write to", &temp)?);
        // SAFETY: `impose` makes only system calls, which are allowed between fork and exec.
        unsafe { command.pre_exec(move || self.impose()) };
        let program = command.get_program().into();
        let mut child = command.spawn().map_err(|cause| Error::MissingTool { program, cause })?;

        let deadline =
            Instant::now() + Duration::from_secs(self.wall_s).saturating_sub(self.wall_spent);
        while is_running(&child) && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
        let timed_out = is_running(&child);
        // SAFETY: no memory is involved. The child is not yet reaped, so the group's id is not
        // reused.
        unsafe { libc::killpg(child.id().cast_signed(), libc::SIGKILL) };
        let status = child.wait().doing("wait for", command.get_program().as_ref())?;

        let mut stderr = Vec::new();
        log.rewind().and_then(|()| log.read_to_end(&mut stderr)).doing("read from", &temp)?;
        Ok(Exit { status, stderr: String::from_utf8_lossy(&stderr).into(), timed_out })
    }

    fn impose(self) -> io::Result<()> {
        let check = |status| if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        let limits = [
            // The soft limit's signal tells why the process ended. The hard one's cannot.
            (libc::RLIMIT_CPU, self.cpu_s, self.cpu_s + 1),
            // Not the address space, most of which is only reserved, and more with more cores.
            (libc::RLIMIT_DATA, self.memory_mib << 20, self.memory_mib << 20),
            (libc::RLIMIT_FSIZE, self.output_mib << 20, self.output_mib << 20),
            (libc::RLIMIT_CORE, 0, 0),
        ];
        for (resource, soft, hard) in limits {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: the pointer is to a live `rlimit`.
            check(unsafe { libc::getrlimit(resource, &raw mut limit) })?;
            limit.rlim_cur = limit.rlim_cur.min(soft);
            limit.rlim_max = limit.rlim_max.min(hard);
            // SAFETY: as above.
            check(unsafe { libc::setrlimit(resource, &raw const limit) })?;
        }
        // Outside its parent's group, the child would otherwise outlive a Ctrl-C.
        // SAFETY: this option takes a signal's number and touches no memory.
        check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) })
    }

    /// The limit that made a run fail, if one did.
    pub(crate) fn passed_by(self, ended: &Exit) -> Option<String> {
        // Bubblewrap reports its child's signal as a shell does.
        let signal = ended.status.signal().or(ended.status.code().map(|code| code - 128));
        // Rustc's JSON messages quote the author's code, so only its other lines are evidence.
        let said = |words: &[&str]| {
            let mut plain = ended.stderr.lines().filter(|line| !line.starts_with('{'));
            plain.any(|line| words.iter().any(|word| line.contains(word)))
        };
        if ended.timed_out {
            Some(format!("{} s of wall time", self.wall_s))
        } else if signal == Some(libc::SIGXCPU) {
            Some(format!("{} s of CPU time", self.cpu_s))
        } else if signal == Some(libc::SIGXFSZ) {
            Some(format!("{} MiB of output", self.output_mib))
        } else if said(&OUT_OF_MEMORY) {
            Some(format!("{} MiB of memory", self.memory_mib))
        } else if signal == Some(libc::SIGSEGV) || said(&["overflowed its stack"]) {
            Some("rustc's stack".into())
        } else {
            None
        }
    }
}

/// Asks without reaping the child, which would free its number for another process.
fn is_running(child: &Child) -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` leaves its pid zero or fills it in.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        libc::waitid(libc::P_PID, child.id(), &raw mut info, options) == 0 && info.si_pid() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_wall_time_ends_the_whole_group() {
        let mut shell = Command::new("sh");
        shell.args(["-c", "sleep 60 & echo $! >&2; wait"]);
        let limits = Limits { wall_s: 1, ..Limits::DEFAULT };
        let ended = limits.run(shell).unwrap();
        assert_eq!(limits.passed_by(&ended).unwrap(), "1 s of wall time");
        let stat = format!("/proc/{}/stat", ended.stderr.trim().parse::<u32>().unwrap());
        let is_gone = |_| {
            thread::sleep(Duration::from_millis(10));
            std::fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z "))
        };
        assert!((0..500).any(is_gone));
    }
}
