//! A large tenant goes from one server to another. `EXPORT_RECORDS` gives its size.

use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use pollster::block_on;
use splinter_log::export::Part;
use splinter_wire::request::{Address, Change};

use super::visit;
use crate::harness::{Outcome, Server};
use crate::site::Site;

const MIB: u64 = 1 << 20;

/// The most memory that a command may take with its code, or a server beyond its data, at any size.
const EXTRA_BYTES_MAX: u64 = 80 * MIB;

/// The number of some records, and a sum of their hashes, which is the same in any order.
#[derive(Debug, Default, PartialEq)]
struct Digest(u64, u128);

impl Digest {
    fn add(&mut self, table: &[u8], key: &[u8], value: &[u8], expiry_ms: Option<u64>) {
        let mut hasher = blake3::Hasher::new();
        for part in [table, key, value, &expiry_ms.unwrap_or(0).to_le_bytes()] {
            hasher.update(&part.len().to_le_bytes()).update(part);
        }
        let hash = u128::from_le_bytes(*hasher.finalize().as_bytes().first_chunk().unwrap());
        *self = Self(self.0 + 1, self.1.wrapping_add(hash));
    }

    fn of_export(file: &Path) -> Self {
        let mut digest = Self::default();
        visit(file, |part| {
            let Part::Records(table, rows) = part else { return };
            rows.iter().for_each(|it| digest.add(table, it.key, it.value.unwrap(), it.expiry_ms));
        });
        digest
    }
}

/// Writes values of 100 bytes. A tenth are in an ordered table, and a seventh expire in 2100.
fn fill(server: &Server, records: u64) -> Digest {
    let (client, mut digest) = (server.client(), Digest::default());
    client.order_table("ordered").unwrap();
    for first in (0..records).step_by(1000) {
        let ids = first..records.min(first + 1000);
        let pairs = Vec::from_iter(ids.map(|id| (id, id.to_be_bytes(), format!("{id:0100}"))));
        let changes = pairs.iter().map(|(id, key, value)| {
            let table = if id % 10 == 0 { &b"ordered"[..] } else { b"plain" };
            let time_ms = (id % 7 == 0).then_some(4_102_444_800_000 + id);
            digest.add(table, key, value.as_bytes(), time_ms);
            Change { address: Address::new(table, key), value: Some(value.as_bytes()), time_ms }
        });
        block_on(client.as_async().write_until(&Vec::from_iter(changes))).unwrap();
    }
    digest
}

/// The most memory that a process has had resident, unless it has ended.
fn peak_bytes(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? << 10)
}

/// Runs `tenant export` or `tenant import`, and checks its memory as it goes.
fn transfer(server: &Server, verb: &str, file: &Path) {
    let began = Instant::now();
    let process = server.command(&["tenant", verb, "default"]).arg(file).spawn().unwrap();
    let mut most_bytes = 0;
    while let Some(bytes) = peak_bytes(process.id()) {
        most_bytes = bytes;
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    Outcome::wait_for(process).text();
    println!("{verb}: {:.1?}, in at most {} MiB", began.elapsed(), most_bytes / MIB);
    assert!((1..EXTRA_BYTES_MAX).contains(&most_bytes));
}

#[test]
#[ignore = "moves a million records, or EXPORT_RECORDS"]
fn a_large_export_imported_into_another_server_compares_equal_in_bounded_memory() {
    let records = env::var("EXPORT_RECORDS").map_or(1_000_000, |count| count.parse().unwrap());
    let (source, site) = (Server::start(), Site::new());
    let (written, file) = (fill(&source, records), site.path("export"));
    let filled_bytes = peak_bytes(source.id()).unwrap();
    transfer(&source, "export", &file);
    let exported_bytes = peak_bytes(source.id()).unwrap();
    println!("{records} records, in a file of {} MiB", file.metadata().unwrap().len() / MIB);
    println!("source: {} MiB, and {} once exported", filled_bytes / MIB, exported_bytes / MIB);
    assert!(exported_bytes < filled_bytes + EXTRA_BYTES_MAX);
    assert_eq!(Digest::of_export(&file), written);
    drop(source);

    let target = Server::start();
    transfer(&target, "import", &file);
    let imported_bytes = peak_bytes(target.id()).unwrap();
    println!("target: {} MiB", imported_bytes / MIB);
    assert!(imported_bytes < filled_bytes + EXTRA_BYTES_MAX);
    assert_eq!(target.client().range("ordered").count(), Ok(records.div_ceil(10)));
    fs::remove_file(&file).unwrap();
    transfer(&target, "export", &file);
    assert_eq!(Digest::of_export(&file), written);
}
