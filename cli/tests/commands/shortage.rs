//! A server that runs out of disk or of memory.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use libc::SIGKILL;
use rlimit::Resource;
use splinter_client::ErrorKind;

use crate::harness::{Outcome, Server, WAIT_MAX, assert_has, isolated, wait_until};
use crate::metrics::fetch;
use crate::site::Site;

const VALUE: [u8; 10_000] = [b'v'; 10_000];

/// Writes the keys from 0 on until one is refused for this reason, and returns that key.
fn fill(server: &Server, reason: ErrorKind) -> u64 {
    let client = server.client();
    let refused = (0..1000).find_map(|key| Some((key, client.put("t", key, VALUE).err()?)));
    let (key, error) = refused.expect("nothing was refused");
    assert_eq!((error.kind(), error.may_have_taken_effect()), (reason, false), "{error}");
    assert!(key > 10, "only {key} values fitted");
    key
}

#[track_caller]
fn assert_holds_exactly(server: &Server, count: u64) {
    let mut expected = vec![Some(VALUE.to_vec()); count as usize];
    expected.push(None);
    assert!(server.client().multiget("t", &(0..=count).collect::<Vec<_>>()).unwrap() == expected);
}

/// A limit on the size of files stands in for a full disk, and needs no privilege.
fn start_on_small_disk(site: &Site, bytes: u64) -> Server {
    let (mut command, (_, hard)) = (site.serve(&[]), Resource::FSIZE.get().unwrap());
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Resource::FSIZE.set(bytes, hard)) };
    Server::start_with(command.args(["--metrics", "127.0.0.1:0"]))
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_recovers_when_there_is_room() {
    let site = Site::new();
    let server = start_on_small_disk(&site, 256 << 10);
    let count = fill(&server, ErrorKind::Storage);
    let put = ["put", "t", "refused", "-", "--json"];
    let error = server.run_with_input(&put, &VALUE).json_error(1);
    assert_eq!(error["kind"], "storage");
    assert_has(error["message"].as_str().unwrap(), &["no room", "nothing was written"]);
    assert_holds_exactly(&server, count);

    let room = Some(Resource::FSIZE.get().unwrap());
    rlimit::prlimit(server.id().cast_signed(), Resource::FSIZE, room, None).unwrap();
    let client = server.client();
    wait_until("writes go on", || client.put("t", count, VALUE).is_ok());
    assert_has(&server.stop(SIGKILL).1, &["refusing writes", "log-0000000001"]);
    let server = site.start(&[]);
    assert_holds_exactly(&server, count + 1);
    server.run(&["get", "t", "refused"]).assert_fails(1, &["no key"]);
}

#[test]
fn stats_tell_of_a_full_disk_for_as_long_as_it_is_full() {
    let site = Site::new();
    let server = start_on_small_disk(&site, 256 << 10);
    fill(&server, ErrorKind::Storage);
    // An operator looks some time after the last refusal.
    let refused = std::time::Instant::now();
    wait_until("a moment has passed", || refused.elapsed().as_millis() > 300);
    assert_has(server.run(&["stats"]).text(), &["no room"]);
    assert_eq!(fetch(&server, "/readyz"), (503, "the disk is full\n".into()));
    assert_eq!(fetch(&server, "/healthz").0, 200);
}

#[test]
fn a_server_restarts_and_can_be_read_and_backed_up_on_a_disk_with_no_room_at_all() {
    let site = Site::new();
    let count = fill(&start_on_small_disk(&site, 256 << 10), ErrorKind::Storage);
    let server = start_on_small_disk(&site, 1024);
    assert_holds_exactly(&server, count);
    server.run(&["put", "t", "k", "v"]).assert_fails(1, &["no room"]);
    server.run(&["tenant", "add", "acme"]).assert_fails(1, &["no room"]);
    server.run(&["backup", site.path("backup").to_str().unwrap()]).text();
    let elsewhere = Site::new();
    elsewhere.restore(&site.path("backup")).text();
    assert_holds_exactly(&elsewhere.start(&[]), count);
}

#[test]
fn tokens_tenants_and_records_can_be_removed_on_a_full_disk() {
    let site = Site::new();
    let server = start_on_small_disk(&site, 256 << 10);
    let token = server.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    let (count, client) = (fill(&server, ErrorKind::Storage), server.client());
    wait_until("nothing fits", || client.put("small", "k", "v").is_err());
    server.run(&["token", "revoke", token.split('_').nth(1).unwrap()]).text();
    server.run(&["tenant", "remove", "acme"]).text();
    (0..count).for_each(|key| assert!(client.delete("t", key).unwrap()));
    wait_until("writes go on", || client.put("t", 0_u64, VALUE).is_ok());
    fill(&server, ErrorKind::Storage);
}

/// A file system of 200 MiB, which only this thread and its children see.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf) -> Self {
        // SAFETY: it takes no pointers.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0, "it needs root");
        fs::create_dir(&path).unwrap();
        Outcome::of(isolated("mount").args(["--make-rprivate", "/"])).text();
        let options = ["-t", "tmpfs", "-o", "size=200m,mode=700", "none"];
        Outcome::of(isolated("mount").args(options).arg(&path)).text();
        Self(path)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(isolated("umount").arg(&self.0).output());
    }
}

#[test]
#[ignore = "needs root"]
fn a_real_disk_that_is_filled_restarted_deleted_from_and_filled_again_can_be_emptied() {
    let (site, value) = (Site::new(), vec![b'v'; 200_000]);
    let _disk = SmallDisk::mount(site.data());
    let fill = |server: &Server, tenant: &str| {
        let builder = splinter_client::Client::builder().tenant(tenant).timeout(WAIT_MAX);
        let client = builder.connect_blocking(&server.address).unwrap();
        wait_until("there is room", || client.put("t", 0_u64, &value).is_ok());
        let refused =
            (0..2000_u64).find_map(|key| Some((key, client.put("t", key, &value).err()?)));
        let (count, error) = refused.expect("nothing was refused");
        assert!(error.kind() == ErrorKind::Storage && count > 300, "{error} after {count}");
        count
    };
    let server = site.start(&[]);
    let token = server.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    let count = fill(&server, "default");
    server.stop(SIGKILL);
    let server = site.start(&[]);
    let client = server.client();
    (count / 10..count).for_each(|key| assert!(client.delete("t", key).unwrap()));
    fill(&server, "acme");
    // Another program takes whatever is left.
    fs::write(site.data().join("other"), vec![1; 20 << 20]).unwrap_err();
    assert!(client.delete("t", 0_u64).unwrap());
    server.run(&["token", "revoke", token.split('_').nth(1).unwrap()]).text();
    server.run(&["tenant", "remove", "acme", "--force"]).text();
    fill(&server, "default");
}

#[test]
fn at_the_memory_limit_writes_are_refused_and_reads_and_deletes_go_on() {
    let site = Site::new();
    let server = site.start(&["max-memory-bytes=1MiB"]);
    server.run(&["tenant", "add", "acme"]).text();
    let count = fill(&server, ErrorKind::Quota);
    let put = ["put", "t", "k", "-", "--tenant", "acme"];
    server.run_with_input(&put, &[0; 50_000]).assert_fails(1, &["max-memory-bytes"]);
    assert_holds_exactly(&server, count);
    server.stop(SIGKILL);

    // A limit that is lowered below what there is loses none of it.
    let server = site.start(&["max-memory-bytes=512KiB"]);
    assert_holds_exactly(&server, count);
    server.run_with_input(&put, &[0; 50_000]).assert_fails(1, &["max-memory-bytes"]);
    let client = server.client();
    (0..count).for_each(|key| assert!(client.delete("t", key).unwrap()));
    server.run_with_input(&put, &[0; 50_000]).text();
}
