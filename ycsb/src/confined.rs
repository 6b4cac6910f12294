//! A server's process, pinned to its cores, which ends when this one does.

use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::{io, mem, thread};

use crate::cores::CoreSet;

/// A process in a group of its own, all of which is killed when this is dropped.
#[derive(Debug)]
pub struct Confined {
    child: Child,
    has_ended: bool,
    /// Keeps the child's parent thread alive.
    _parent: mpsc::Sender<()>,
}

impl Confined {
    /// Starts it. The kernel kills it when this process goes, however that happens.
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
        command.process_group(0).stdin(Stdio::null());
        // The signal comes when the parent thread ends, so the child gets a thread that outlasts it.
        let mut moved = mem::replace(command, Command::new(""));
        let ((sender, spawned), (_parent, dropped)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            drop(sender.send((moved.spawn(), moved)));
            let _ = dropped.recv();
        });
        let child;
        (child, *command) = spawned.recv().expect("the thread answers");
        Ok(Self { child: child?, has_ended: false, _parent })
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its standard output, if that was piped.
    pub fn take_stdout(&mut self) -> Option<ChildStdout> {
        self.child.stdout.take()
    }

    /// Halts it and its children, and returns once none of its threads runs.
    pub fn pause(&self) {
        self.signal(libc::SIGSTOP);
        self.wait_for(libc::WSTOPPED | libc::WEXITED);
    }

    /// Lets them go on.
    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    /// Sends it a signal and waits for its end. Returns its exit status, and its standard error if
    /// that was piped.
    pub fn stop(mut self, signal: libc::c_int) -> io::Result<(ExitStatus, String)> {
        // SAFETY: the id is that of a child that has not been waited for.
        unsafe { libc::kill(self.id() as libc::pid_t, signal) };
        let log = self.child.stderr.take().map(io::read_to_string).transpose()?;
        self.wait_for(libc::WEXITED);
        Ok((self.end()?, log.unwrap_or_default()))
    }

    /// Kills it and its children. The group's id is ours only until the wait.
    fn end(&mut self) -> io::Result<ExitStatus> {
        if !mem::replace(&mut self.has_ended, true) {
            self.signal(libc::SIGKILL);
        }
        self.child.wait()
    }

    fn wait_for(&self, events: libc::c_int) {
        let events = events | libc::WNOWAIT;
        // SAFETY: `WNOWAIT` leaves the child ours, and its news may be all zeros.
        unsafe { libc::waitid(libc::P_PID, self.id(), &mut mem::zeroed(), events) };
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: the group's id is that of a child that has not been waited for.
        unsafe { libc::killpg(self.id() as libc::pid_t, signal) };
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        // It needs no orderly end, and the wait cannot fail on a child that is still ours.
        let _ = self.end();
    }
}
