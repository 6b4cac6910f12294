//! The memory that a server's process holds, beside what it counts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;

use rlimit::Resource;
use splinter_client::ErrorKind;
use splinter_client::blocking::Client;

use crate::harness::{Server, assert_has, serve, wait_until};

const MIB: u64 = 1 << 20;

/// What a server may hold beside its records.
const BASE_BYTES: u64 = 64 * MIB;

/// The table that the Redis port reaches.
const TABLE: &str = "default";

fn start(settings: &[&str]) -> Server {
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    Server::start_with(serve().args(["--resp", "127.0.0.1:0"]).args(settings))
}

/// A size that the kernel reports: `VmRSS` is what is resident, and `VmHWM` the most that was.
pub(crate) fn bytes_of(server: &Server, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
}

/// Puts values of one length until about `bytes` are taken or a put is refused. Returns their keys.
fn fill(client: &Client, value_len: usize, bytes: u64) -> Vec<String> {
    let (value, batch) = (vec![b'v'; value_len], (128_usize << 10).div_ceil(value_len + 50));
    let count = bytes / (value_len as u64 + 50);
    let mut keys = Vec::from_iter((0..count).map(|number| format!("{value_len}:{number}")));
    let taken = keys.chunks(batch).take_while(|keys| {
        let put = client.multiput(TABLE, &Vec::from_iter(keys.iter().map(|key| (key, &value))));
        put.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Quota, "{error}")).is_ok()
    });
    let taken = taken.map(<[_]>::len).sum();
    keys.truncate(taken);
    keys
}

/// Sends a command on a new connection to the Redis port.
fn send(server: &Server, command: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server.address_of("resp")).unwrap();
    socket.write_all(format!("{command}\r\n").as_bytes()).unwrap();
    socket
}

fn delete<'a>(server: &Server, keys: impl Iterator<Item = &'a String>) {
    for keys in Vec::from_iter(keys.map(String::as_str)).chunks(4000) {
        let socket = send(server, &format!("DEL {}", keys.join(" ")));
        let reply = BufReader::new(socket).lines().next().unwrap().unwrap();
        assert_eq!(reply, format!(":{}", keys.len()));
    }
}

#[test]
fn pages_that_deletes_leave_nearly_empty_are_compacted() {
    const QUOTA_BYTES: u64 = 16 * MIB;
    let server = start(&["tenant-memory-bytes=16MiB"]);
    let (client, mut kept) = (server.client(), Vec::new());
    for value_len in (300..1000).step_by(64).chain((1100..15_000).step_by(1100)) {
        let (keys, per_page) = (fill(&client, value_len, QUOTA_BYTES), (64 << 10) / value_len);
        delete(&server, keys.chunks(per_page).flat_map(|keys| &keys[1..]));
        kept.extend(keys.into_iter().step_by(per_page).map(|key| (key, value_len)));
        // Compaction has its own thread, which a busy machine may keep waiting for several rounds.
        wait_until("it is compacted", || bytes_of(&server, "VmRSS") < 2 * QUOTA_BYTES + BASE_BYTES);
    }
    let counted = server.run(&["stats", "--json"]).json()["tenant"]["used_bytes"].as_u64().unwrap();
    wait_until("memory returns", || bytes_of(&server, "VmRSS") < 2 * counted + BASE_BYTES);
    let most = bytes_of(&server, "VmHWM");
    assert!(most < 4 * QUOTA_BYTES + BASE_BYTES, "{} MiB", most / MIB);
    for (key, value_len) in kept {
        assert_eq!(client.get(TABLE, key).unwrap(), Some(vec![b'v'; value_len]));
    }
}

#[test]
fn an_idle_server_gives_back_the_memory_of_deleted_records_and_of_a_removed_tenant() {
    for (value_len, bytes) in [(1, 32 * MIB), (30_000, 128 * MIB), (3_000_000, 128 * MIB)] {
        let server = start(&[]);
        let has_returned = {
            let at_first = bytes_of(&server, "VmRSS");
            move |server: &Server| bytes_of(server, "VmRSS") < at_first + 24 * MIB
        };
        let keys = fill(&server.client(), value_len, bytes);
        assert!(!has_returned(&server));
        delete(&server, keys.iter().skip(1));
        wait_until("deleted records' memory returns", || has_returned(&server));

        server.run(&["tenant", "add", "acme"]).text();
        let acme = server.client().open_session("acme", "").unwrap();
        fill(&acme, value_len, bytes);
        acme.put("a later table", "k", "v").unwrap();
        assert!(!has_returned(&server));
        server.run(&["tenant", "remove", "acme", "--force"]).text();
        wait_until("a removed tenant's memory returns", || has_returned(&server));
    }
}

#[test]
fn unread_replies_take_no_more_than_their_limit_however_much_of_each_was_read() {
    const VALUE_BYTES: u64 = 16 * MIB;
    // Socket buffers take a few mebibytes beyond what is read.
    for read_bytes in [1, 7 * MIB, 12 * MIB] {
        let server = start(&[]);
        server.client().put(TABLE, "large", vec![0; VALUE_BYTES as usize]).unwrap();
        let connections = [(); 50].map(|()| {
            let socket = send(&server, "GET large");
            // It fails if the server has closed the connection.
            _ = std::io::copy(&mut (&socket).take(read_bytes), &mut std::io::sink());
            socket
        });
        // Beside the 256 MiB, the buffers of the last few replies stay resident for a second.
        let most = bytes_of(&server, "VmHWM");
        assert!(most < 2 * 256 * MIB, "{} MiB", most / MIB);
        drop(connections);
    }
}

#[test]
fn under_a_limit_on_the_process_writes_are_refused_before_memory_runs_out() {
    // Room is left for a worker on each core. The allocator's usual first gibibyte fits in one.
    let cores = std::thread::available_parallelism().unwrap().get() as u64;
    let limits = [
        (Resource::DATA, (560 + 4 * cores) * MIB),
        (Resource::DATA, (1100 + 4 * cores) * MIB),
        (Resource::AS, (760 + 36 * cores) * MIB),
    ];
    for (resource, bytes) in limits {
        let mut command = serve();
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || resource.set(bytes, bytes)) };
        let server = Server::start_with(command.args(["--resp", "127.0.0.1:0"]));
        let client = server.client();
        // Each size has its memory from another source, and a few records keep all of it mapped.
        for (value_len, kept_one_in) in [(20_000, 500), (10_000, 500), (2_000_000, 500)] {
            let keys = fill(&client, value_len, 2 << 30);
            assert!((keys.len() * value_len) as u64 > 40 * MIB, "{resource:?} leaves no room");
            let error = client.put(TABLE, "more", vec![0; 2 * MIB as usize]).unwrap_err();
            assert_has(error.message(), &["max-memory-bytes"]);
            delete(&server, keys.chunks(kept_one_in).flat_map(|keys| &keys[1..]));
        }
    }
}
