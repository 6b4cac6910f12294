//! Exports of a bank whose tellers never stop.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use splinter_client::blocking::Client;
use splinter_client::{Placement, Replace};

use super::Exported;
use crate::harness::wait_until;

const ACCOUNTS: u64 = 30_000;
const BALANCE: u64 = 1_000_000;

/// Makes a transfer, and then records how many it has made, in the first table and the last.
fn transfer(client: &Client, random: &mut StdRng, teller: u64, made: &AtomicU64) {
    let [from, to] = [(); 2].map(|()| random.random_range(0..ACCOUNTS));
    client.invoke::<()>("bank.transfer", (from, to, random.random_range(1..100))).unwrap();
    let count = made.load(SeqCst) + 1;
    for table in ["a", "z"] {
        client.put(table, teller, count.to_string()).unwrap();
    }
    made.store(count, SeqCst);
}

fn number(value: &[u8]) -> u64 {
    str::from_utf8(value).unwrap().parse().unwrap()
}

/// Checks that each export has the whole total, and all that was acknowledged before it.
pub(crate) fn check_exports(connect: impl Fn() -> Client, export: impl Fn() -> Exported + Sync) {
    connect().install(splinter_ext::BANK, Replace::Always).unwrap();
    let accounts = Vec::from_iter((0..ACCOUNTS).map(|id| (id, BALANCE.to_string())));
    connect().multiput("accounts", &accounts).unwrap();
    let made = [const { AtomicU64::new(0) }; 4];
    let counts = || made.each_ref().map(|count| count.load(SeqCst));
    let check = |round: u64| {
        wait_until("each teller is at work", || counts().iter().all(|&count| count > 5 * round));
        let (before, tables) = (counts(), export().tables);
        let balances = tables["accounts"].values().map(|(value, _)| number(value));
        assert_eq!((balances.len() as u64, balances.sum()), (ACCOUNTS, ACCOUNTS * BALANCE));
        for (teller, before) in (0_u64..).zip(before) {
            let [first, last] =
                ["a", "z"].map(|it| number(&tables[it][&teller.to_be_bytes()[..]].0));
            assert!(
                last >= before && (last..=last + 1).contains(&first),
                "{before} {first} {last}"
            );
        }
    };
    thread::scope(|scope| {
        let operator = scope.spawn(|| (1..=4).for_each(check));
        thread::scope(|tellers| {
            for (teller, made) in (0..).zip(&made) {
                let placement = [Placement::Server, Placement::Client][teller as usize % 2];
                let (client, operator) = (connect().with_placement(placement), &operator);
                tellers.spawn(move || {
                    let mut random = StdRng::seed_from_u64(teller);
                    while !operator.is_finished() {
                        transfer(&client, &mut random, teller, made);
                    }
                });
            }
        });
    });
}
