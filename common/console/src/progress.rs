//! Shows on standard error how far a long step has come.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output;

/// How often a log gets a line, where a terminal would have a bar.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// One step. Its bar goes when it is dropped.
pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    /// Starts a step that takes `total` units of work, if that is known.
    pub fn new(step: &'static str, total: Option<u64>) -> Self {
        let (bar, template) = match total {
            Some(total) => (ProgressBar::new(total), "{prefix} {wide_bar} {msg}, {eta} left"),
            None => (ProgressBar::no_length(), "{prefix} {msg}"),
        };
        let style = ProgressStyle::with_template(template).expect("the template is well formed");
        let bar = bar.with_style(style).with_prefix(step).with_finish(ProgressFinish::AndClear);
        Self { bar, last_line: Instant::now() }
    }

    /// Records that `done` units are behind, which `message` puts in words.
    pub fn advance(&mut self, done: u64, message: String) {
        if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            output::note(format_args!("{}: {message}", self.bar.prefix()));
        }
        self.bar.set_position(done);
        self.bar.set_message(message);
    }

    /// Takes the bar off the terminal while `print` writes there.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }
}

/// Does work of unknown length, and meanwhile shows for how long it has gone on, and then `hint`.
pub fn while_waiting<T>(step: &'static str, hint: &str, work: impl FnOnce() -> T) -> T {
    let ((working, done), began) = (mpsc::channel::<()>(), Instant::now());
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut progress = Progress::new(step, None);
            while done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                let seconds = began.elapsed().as_secs();
                progress.advance(seconds, format!("{seconds} s so far; {hint}"));
            }
        });
        let _working = working;
        work()
    })
}
