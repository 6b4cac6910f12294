//! Rounds of SIGKILL under load. The same clients go on throughout, and no operation may fail.
//!
//! Each caller has a counter of its own, so every answer shows whether a call before it was lost
//! or applied twice. It also adds to a counter that it shares, which makes for conflicts.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{env, fs, thread};

use libc::SIGKILL;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use splinter_client::blocking::Client;
use splinter_client::{Place, Placement};

use crate::harness::{Outcome, Server, wait_until};
use crate::site::{REGISTERS, REGISTERS_SOURCE, Site};

/// Snapshots as often as may be, and pushbacks from the shortest queues.
pub(crate) const SETTINGS: &[&str] = &["snapshot-log-bytes=4096", "overload-k=64"];
/// The same with so little memory that every value goes to the disk, where little garbage may gather.
pub(crate) const SPILLING: &[&str] =
    &[SETTINGS[0], SETTINGS[1], "max-memory-bytes=2MiB", "spill-bytes=16MiB"];
pub(crate) const PLACEMENTS: [Placement; 4] =
    [Placement::Server, Placement::Client, Placement::Asfp, Placement::Auto];

const CALLERS: usize = 16;
const CONNECTIONS: usize = 3;
const SHARED: [&str; 4] = ["a", "b", "c", "d"];

/// Records that make snapshots and recoveries long enough to be interrupted.
const BALLAST: u64 = 20_000;

/// How often a kill may come too late for its moment.
const TRIES_MAX: usize = 50;

#[derive(Default)]
struct Tally {
    /// Each caller's finished turns.
    turns: [AtomicU64; CALLERS],
    on_server: AtomicU64,
    on_client: AtomicU64,
    pushed_back: AtomicU64,
}

impl Tally {
    fn turns(&self) -> [u64; CALLERS] {
        self.turns.each_ref().map(|turns| turns.load(SeqCst))
    }

    /// Returns once every caller has finished another turn.
    fn await_progress(&self) {
        let before = self.turns();
        wait_until("every caller goes on", || self.turns().iter().zip(&before).all(|(a, b)| a > b));
    }
}

/// A call, a put of a record that stays, and a put and a delete whose answer tells if it repeated.
fn take_turn(client: &Client, caller: usize, tally: &Tally, random: &mut StdRng) {
    let (own, turn) = (format!("caller {caller}"), tally.turns[caller].load(SeqCst));
    let keys = [&own, SHARED[random.random_range(0..SHARED.len())]];
    let placed = client.with_placement(PLACEMENTS[random.random_range(0..PLACEMENTS.len())]);
    let (old, report) = placed.invoke_with_report::<Vec<u64>>("registers.add", (&keys[..], 200, 1));
    assert_eq!(old.unwrap()[0], turn, "a call of {own} was lost or repeated: {report:?}");
    let place = match report.place {
        Place::Server => &tally.on_server,
        Place::Client => &tally.on_client,
        _ => &tally.pushed_back,
    };
    place.fetch_add(1, SeqCst);
    client.put(&own, turn, format!("{turn:064}")).unwrap();
    // The length of this brings on the next snapshot.
    client.put("passing", own.as_str(), [0; 16 << 10]).unwrap();
    assert_eq!(client.delete("passing", own.as_str()), Ok(true), "{own}, turn {turn}");
    tally.turns[caller].fetch_add(1, SeqCst);
}

fn has_unfinished_snapshot(site: &Site) -> bool {
    site.files().iter().any(|name| name.starts_with("snapshot") && name.ends_with(".tmp"))
}

/// Kills servers until one leaves an unfinished snapshot behind.
fn kill_during_snapshot(site: &Site, settings: &[&str], mut server: Server) {
    for _ in 0..TRIES_MAX {
        wait_until("a snapshot begins", || has_unfinished_snapshot(site));
        server.stop(SIGKILL);
        if has_unfinished_snapshot(site) {
            return;
        }
        server = site.start(settings);
    }
    panic!("no kill came during a snapshot");
}

/// Starts and kills servers until one had opened a log, and had not yet announced itself.
fn kill_during_recovery(site: &Site, settings: &[&str]) {
    let logs = site.data().canonicalize().unwrap().join("log-").display().to_string();
    let interrupts = |_| {
        let mut process = site.serve(settings).spawn().unwrap();
        let descriptors = format!("/proc/{}/fd", process.id());
        wait_until("recovery begins", || {
            let open = fs::read_dir(&descriptors).unwrap().flatten();
            let mut files = open.filter_map(|entry| fs::read_link(entry.path()).ok());
            files.any(|file| file.to_string_lossy().starts_with(&logs))
                || process.try_wait().unwrap().is_some()
        });
        process.kill().unwrap();
        let outcome = Outcome::wait_for(process);
        assert_eq!(outcome.status, None, "{}", outcome.stderr);
        outcome.stdout.is_empty()
    };
    assert!((0..TRIES_MAX).any(interrupts), "no kill came during a recovery");
}

/// Of every four rounds one ends during a snapshot, and one has its recovery killed as well.
fn kill_in_rounds(
    site: &Site,
    settings: &[&str],
    mut server: Server,
    rounds: u32,
    tally: &Tally,
) -> Server {
    for round in 0..rounds {
        tally.await_progress();
        match round % 4 {
            1 => kill_during_snapshot(site, settings, server),
            _ => drop(server.stop(SIGKILL)),
        }
        if round % 4 == 2 {
            kill_during_recovery(site, settings);
        }
        server = site.start(settings);
    }
    tally.await_progress();
    let places = [&tally.on_server, &tally.on_client, &tally.pushed_back];
    wait_until("calls have ended in each place", || places.iter().all(|it| it.load(SeqCst) > 0));
    server
}

fn check_final_state(client: &Client, tally: &Tally) {
    for (caller, turns) in tally.turns().into_iter().enumerate() {
        let own = format!("caller {caller}");
        assert_eq!(client.get(REGISTERS, own.as_str()), Ok(Some(format!("{turns:064}").into())));
        let mut records = client.scan(&own).collect::<Result<Vec<_>, _>>().unwrap();
        records.sort();
        let put = (0..turns).map(|turn| (turn.to_be_bytes().into(), format!("{turn:064}").into()));
        assert!(records.into_iter().eq(put), "a put of {own} was lost");
    }
    let shared: Vec<u64> = client.invoke("registers.read", (&SHARED[..], 0)).unwrap();
    assert_eq!(shared.iter().sum::<u64>(), tally.turns().iter().sum::<u64>());
    assert_eq!(client.scan("passing").count(), 0);
    assert_eq!(client.scan("ballast").map(Result::unwrap).count() as u64, BALLAST);
}

fn survive(rounds: u32, settings: &[&str]) {
    let (site, tally) = (Site::new(), Tally::default());
    let server = site.start(settings);
    server.run(&["ext", "install", REGISTERS_SOURCE]).text();
    let clients = [(); CONNECTIONS].map(|()| server.client());
    // This also makes the sessions durable, since they were opened before it.
    clients[0].multiput("ballast", &(0..BALLAST).map(|key| (key, "")).collect::<Vec<_>>()).unwrap();
    let server = thread::scope(|scope| {
        let killer = scope.spawn(|| kill_in_rounds(&site, settings, server, rounds, &tally));
        thread::scope(|callers| {
            for caller in 0..CALLERS {
                let (client, tally, killer) = (&clients[caller % CONNECTIONS], &tally, &killer);
                callers.spawn(move || {
                    let mut random = StdRng::seed_from_u64(caller as u64);
                    while !killer.is_finished() {
                        take_turn(client, caller, tally, &mut random);
                    }
                });
            }
        });
        killer.join().unwrap()
    });
    server.stop(SIGKILL);
    let _server = site.start(settings);
    check_final_state(&clients[0], &tally);
    let Tally { on_server, on_client, pushed_back, .. } = tally;
    println!(
        "{rounds} rounds; calls: {on_server:?} on the server, {on_client:?} on the client, \
         {pushed_back:?} pushed back"
    );
}

#[test]
fn a_few_rounds_of_sigkill_lose_nothing_and_repeat_nothing() {
    survive(8, SETTINGS);
}

#[test]
fn nor_do_they_while_records_are_evicted_and_compacted() {
    survive(env::var("KILL_ROUNDS").map_or(8, |it| it.parse().unwrap()), SPILLING);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_hundred_rounds_of_sigkill_lose_nothing_and_repeat_nothing() {
    survive(100, SETTINGS);
}
