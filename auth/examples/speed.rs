//! Compares `auth.check`, as the trusted compiler builds it and the sandbox runs it, with the
//! `bcrypt` crate: `cargo run --release -p splinter-auth --example speed`.
//!
//! The two take turns on one thread, and are timed by that thread's CPU clock. The function runs
//! on a polled client, so its time includes its yields, its two reads and its commit.

use std::collections::BTreeMap;
use std::error::Error;
use std::hint::black_box;

use pollster::block_on;
use splinter_auth::{Auth, CHECK, EXTENSION, Existing};
use splinter_client::{Client, Place, Placement, Polled};
use splinter_server::{Config, Server};
use splinter_txn::thread_cpu_ns;

const PASSWORD: &[u8] = b"correct horse battery staple";
/// Each cost, and how many turns each side has at it.
const TURNS: [(u32, usize); 3] = [(4, 301), (6, 101), (10, 21)];

fn main() -> Result<(), Box<dyn Error>> {
    let server = Server::start(Config::new().listen("127.0.0.1:0").set("workers", "1")?)?;
    let auth = Auth::new(block_on(Client::connect(server.address()))?);
    block_on(auth.ensure_installed())?;
    let builder = Client::builder().embed(EXTENSION).placement(Placement::Client);
    let mut client = builder.connect_polled(server.address())?;

    println!("median CPU time in µs; the ratios are to the bcrypt crate");
    println!("cost   bcrypt    right  ratio    wrong  ratio  unknown  ratio");
    for (cost, turns) in TURNS {
        let hash = bcrypt::hash(PASSWORD, cost)?;
        let hashes = BTreeMap::from([("ada".into(), hash.clone())]);
        block_on(auth.import(&hashes, Existing::Replace, |_| {}))?;
        let mut times: [Vec<u64>; 4] = Default::default();
        for _ in 0..turns {
            times[0].push(time(|| assert!(bcrypt::verify(black_box(PASSWORD), &hash).unwrap())));
            times[1].push(time(|| assert!(check(&mut client, "ada", PASSWORD))));
            times[2].push(time(|| assert!(!check(&mut client, "ada", b"wrong"))));
            times[3].push(time(|| assert!(!check(&mut client, "bob", PASSWORD))));
        }
        let [reference, ours @ ..] = times.map(median_us);
        let ours = ours.map(|us| format!("{us:9.0}{:7.3}", us / reference)).concat();
        println!("{cost:4}{reference:9.0}{ours}");
    }
    Ok(())
}

fn check(client: &mut Polled, user: &str, password: &[u8]) -> bool {
    client.invoke(0, CHECK, (user, password));
    loop {
        client.poll(None);
        if let Some(completion) = client.next_completion() {
            assert_eq!(completion.report.place, Place::Client);
            return completion.result().expect("the check runs");
        }
    }
}

fn time(work: impl FnOnce()) -> u64 {
    let start = thread_cpu_ns();
    work();
    thread_cpu_ns() - start
}

fn median_us(mut times_ns: Vec<u64>) -> f64 {
    times_ns.sort_unstable();
    times_ns[times_ns.len() / 2] as f64 / 1e3
}
