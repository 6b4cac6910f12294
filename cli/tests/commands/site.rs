//! A data directory and an address, which outlast the servers that use them.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use splinter_workloads::ServerProcess;
use tempfile::TempDir;

use crate::harness::{Outcome, Server, splinter};

/// The source of the extension `registers`, and the table that it works on.
pub(crate) const REGISTERS_SOURCE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/registers.rs");
pub(crate) const REGISTERS: &str = "registers";

pub(crate) struct Site {
    folder: TempDir,
    pub(crate) address: String,
}

impl Site {
    pub(crate) fn new() -> Self {
        // A loopback address of its own, so that no other test takes the port between two servers.
        static HOSTS: AtomicU8 = AtomicU8::new(1);
        let host = Ipv4Addr::new(127, 0, 1, HOSTS.fetch_add(1, Relaxed));
        let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string();
        Self { folder: tempfile::tempdir().unwrap(), address }
    }

    /// A site whose data directory is a copy of `original`.
    pub(crate) fn copy_of(original: &Path) -> Self {
        let site = Self::new();
        fs::create_dir(site.data()).unwrap();
        for (name, bytes) in contents(original) {
            fs::write(site.data().join(name), bytes).unwrap();
        }
        site
    }

    /// A place for a file beside the data directory.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.path("data")
    }

    /// The names in the data directory, in order, apart from the three that every one has.
    pub(crate) fn files(&self) -> Vec<String> {
        names(&self.data()).into_iter().filter(|name| name != "synced").collect()
    }

    /// `splinter serve` with three workers, and these settings as flags.
    pub(crate) fn serve(&self, settings: &[&str]) -> Command {
        let mut command = ServerProcess::command(splinter(), &self.address, 3, Some(&self.data()));
        command.args(settings.iter().flat_map(|setting| ["--set", setting]));
        command
    }

    pub(crate) fn start(&self, settings: &[&str]) -> Server {
        Server::start_with(&mut self.serve(settings))
    }

    pub(crate) fn repair(&self, flags: &[&str]) -> Outcome {
        Outcome::of(splinter().arg("repair").args(flags).arg("--data-dir").arg(self.data()))
    }

    pub(crate) fn restore(&self, backup: &Path) -> Outcome {
        Outcome::of(splinter().arg("restore").arg(backup).arg("--data-dir").arg(self.data()))
    }
}

/// The files `lock` and `reserve` are left out, since they hold nothing.
fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name != "lock" && name != "reserve");
    names.sort();
    names
}

/// Every byte of a directory, by the name of its file.
pub(crate) fn contents(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let read = |name: String| (name.clone(), fs::read(directory.join(name)).unwrap());
    names(directory).into_iter().map(read).collect()
}

/// Changes the bytes of a file.
pub(crate) fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// The offset that a message about damage names.
#[track_caller]
pub(crate) fn offset_in(message: &str) -> usize {
    let (_, rest) = message.split_once("at offset ").unwrap_or_else(|| panic!("{message}"));
    rest.split(|it: char| !it.is_ascii_digit()).next().unwrap().parse().unwrap()
}
