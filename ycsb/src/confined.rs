//! A server's process, pinned to its cores, which ends when this one does.

use std::io;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Child, ChildStdout, Command, Stdio};

use crate::cores::CoreSet;

/// A process in a group of its own, all of which is killed when this is dropped.
#[derive(Debug)]
pub struct Confined(Child);

impl Confined {
    /// Starts it. The kernel kills it when the calling thread goes, however that happens.
    pub fn spawn(command: &mut Command, cores: &[usize]) -> io::Result<Self> {
        let (parent, cores) = (process::id(), CoreSet::new(cores));
        let prepare = move || {
            let signal = libc::SIGKILL as libc::c_ulong;
            // SAFETY: this request takes a signal number, and touches no memory.
            if unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal) } != 0 {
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
        // In a group of its own it misses Ctrl-C, so it cannot go first and cause a false alarm.
        command.process_group(0).stdin(Stdio::null()).spawn().map(Self)
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Its standard output, if that was piped.
    pub fn take_stdout(&mut self) -> Option<ChildStdout> {
        self.0.stdout.take()
    }

    /// Halts it and its children, and returns once none of its threads runs.
    pub fn pause(&self) {
        self.signal(libc::SIGSTOP);
        let events = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT;
        // SAFETY: `WNOWAIT` leaves the child ours, and its news may be all zeros.
        unsafe { libc::waitid(libc::P_PID, self.id(), &mut std::mem::zeroed(), events) };
    }

    /// Lets them go on.
    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: the group's id is that of a child that has not been waited for.
        unsafe { libc::killpg(self.id() as libc::pid_t, signal) };
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        // It needs no orderly end, and the wait cannot fail on a child that is still ours.
        self.signal(libc::SIGKILL);
        let _ = self.0.wait();
    }
}
