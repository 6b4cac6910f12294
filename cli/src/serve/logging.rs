//! The server's log. A thread of its own writes it, so a stalled reader never stalls a worker.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use crossbeam_channel::{Receiver, Sender, bounded};
use splinter_console::text::{printable, safe_json};
use tracing::Level;

/// Further lines are dropped and counted.
const WAITING_LINES_MAX: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static DROPPED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub(super) enum Verbosity {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

enum Message {
    Line(Vec<u8>),
    /// Its sender is dropped once all before it has been written.
    Flush(Sender<()>),
}

/// The way to the writing thread. Each write is one event.
#[derive(Clone)]
pub(super) struct Log(Sender<Message>);

impl Log {
    pub(super) fn start(format: Format, verbosity: Verbosity) -> io::Result<Self> {
        let (sender, messages) = bounded(WAITING_LINES_MAX);
        thread::Builder::new()
            .name("splinter-say".into())
            .spawn(move || write(&messages, format))?;
        let level = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG][verbosity as usize];
        let writer = Self(sender.clone());
        let builder = tracing_subscriber::fmt().with_max_level(level).with_target(false);
        let builder = builder.with_writer(move || writer.clone()).log_internal_errors(false);
        match format {
            Format::Text => builder.with_ansi(false).init(),
            Format::Json => builder.json().flatten_event(true).init(),
        }
        Ok(Self(sender))
    }

    /// Waits a short while for what has been logged to be written.
    pub(super) fn wait(&self) {
        let ((sender, written), deadline) = (bounded(0), Instant::now() + FLUSH_TIMEOUT);
        if self.0.send_deadline(Message::Flush(sender), deadline).is_ok() {
            let _ = written.recv_deadline(deadline);
        }
    }
}

impl Write for Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Message::Line(event.into())).is_err() {
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write(messages: &Receiver<Message>, format: Format) {
    let mut flushes = Vec::new();
    for message in messages {
        match message {
            Message::Line(event) => {
                let escape = if format == Format::Json { safe_json } else { printable };
                let line = escape(String::from_utf8_lossy(&event).trim_end()) + "\n";
                // A server does not fail for want of a reader.
                let _ = io::stderr().write_all(line.as_bytes());
            }
            Message::Flush(sender) => flushes.push(sender),
        }
        if messages.is_empty()
            && let lines @ 1.. = DROPPED.swap(0, Relaxed)
        {
            tracing::warn!(lines, "the log's reader fell behind, and lines were dropped");
        }
        // Not before that warning is out, for the process may end.
        if messages.is_empty() {
            flushes.clear();
        }
    }
}
