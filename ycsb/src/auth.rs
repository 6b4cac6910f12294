//! Password checks: two reads, and then a millisecond or more of bcrypt.
//!
//! The stored hashes are made by the `bcrypt` crate, so the extension accepts a password only if
//! it agrees with another implementation.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use splinter_auth::{Auth, BATCH_LEN_MAX, CHECK, COST_MAX, COST_MIN, Imported};
use splinter_client::{Completion, Polled};

use crate::error::expect;
use crate::{Benchmark, Error, Random, Result, Target, Workload};

const USERS: &str = "auth.users";
const TABLES: &[&str] = &[USERS, "auth.costs"];

const WRONG_PASSWORD_PERCENT: u32 = 10;
const UNKNOWN_USER_PERCENT: u32 = 10;

/// A hash for each user would take minutes to make, so users share this many. Each step in cost
/// halves the number, down to the least.
const CREDENTIALS: [usize; 2] = [256, 4];
/// The same for the checks that each client thread keeps in flight.
const IN_FLIGHT: [usize; 2] = [64, 4];

const NAME_PREFIX: &str = "user-";
const NAME_BYTES: usize = 30;

/// Attempts to log in as a uniformly random user. Most have the right password.
#[derive(Debug)]
pub struct Logins {
    users: u64,
    cost: u32,
    credentials: Vec<Credential>,
}

#[derive(Debug)]
struct Credential {
    password: String,
    hash: String,
}

/// One call.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// Past the last user, it is a number that nobody has.
    user: u64,
    /// An index among the credentials.
    password: usize,
}

impl Logins {
    /// Hashes the passwords of at least one user, at a cost that the extension takes.
    pub fn new(users: u64, cost: u32) -> Self {
        assert!(users > 0 && (COST_MIN..=COST_MAX).contains(&cost), "no such users or cost");
        let mut random = Random::seed_from_u64(cost.into());
        let credential = |_| {
            let password = format!("{:032x}", random.random::<u128>());
            let hash = bcrypt::hash_with_salt(&password, cost, random.random());
            Credential { password, hash: hash.expect("bcrypt has this cost").to_string() }
        };
        Self { users, cost, credentials: (0..at_cost(CREDENTIALS, cost)).map(credential).collect() }
    }

    #[inline]
    fn credential_of(&self, user: u64) -> usize {
        (user % self.credentials.len() as u64) as usize
    }

    fn hash_of(&self, user: u64) -> &str {
        &self.credentials[self.credential_of(user)].hash
    }

    /// The users, as many at a time as one call imports.
    fn batches(&self) -> impl Iterator<Item = Vec<(u64, String)>> {
        (0..self.users).step_by(BATCH_LEN_MAX).map(|first| {
            let users = (first..self.users).take(BATCH_LEN_MAX);
            users.map(|user| (user, name_of(user))).collect()
        })
    }
}

impl Workload for Logins {
    type Operation = Attempt;
    type Tracker = ();

    fn next(&self, (): &mut (), random: &mut Random) -> Attempt {
        let (user, len) = (random.random_range(0..self.users), self.credentials.len());
        let (password, percentile) = (self.credential_of(user), random.random_range(0..100));
        if percentile < WRONG_PASSWORD_PERCENT {
            Attempt { user, password: (password + random.random_range(1..len)) % len }
        } else if percentile < WRONG_PASSWORD_PERCENT + UNKNOWN_USER_PERCENT {
            Attempt { user: self.users + user, password }
        } else {
            Attempt { user, password }
        }
    }

    fn submit(&self, &Attempt { user, password }: &Attempt, tag: u64, client: &mut Polled) {
        client.invoke(tag, CHECK, (name_of(user), self.credentials[password].password.as_bytes()));
    }

    fn check_answer(&self, (): &mut (), attempt: &Attempt, completion: &Completion) -> Result<()> {
        let Attempt { user, password } = *attempt;
        let (is_right, how) = match (user < self.users, password == self.credential_of(user)) {
            (true, true) => (true, "with the right password"),
            (true, false) => (false, "with a wrong password"),
            (false, _) => (false, "who does not exist"),
        };
        expect(format_args!("{CHECK} of user {user}, {how},"), completion.result(), is_right)
    }
}

impl Benchmark for Logins {
    fn name(&self) -> &'static str {
        "auth"
    }

    fn params(&self) -> serde_json::Value {
        serde_json::json!({
            "keys": self.users, "cost": self.cost, "distinct_hashes": self.credentials.len(),
            "wrong_password_percent": WRONG_PASSWORD_PERCENT,
            "unknown_user_percent": UNKNOWN_USER_PERCENT,
        })
    }

    fn data_params(&self) -> &[&'static str] {
        &["keys", "cost"]
    }

    fn functions(&self) -> &[&'static str] {
        &[CHECK]
    }

    fn usual_in_flight(&self, clients: usize) -> usize {
        at_cost(IN_FLIGHT, self.cost) * clients
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        target.claim(self.name(), TABLES)?;
        let client = target.blocking()?;
        target.install("auth", splinter_auth::EXTENSION)?;
        for batch in self.batches() {
            let hashes = batch.iter().map(|(user, name)| (name, self.hash_of(*user)));
            let done: Imported =
                client.invoke("auth.import", (hashes.collect::<BTreeMap<_, _>>(),))?;
            expect("counting the imported users", Ok(done.added), batch.len() as u64)?;
        }
        Ok(())
    }

    fn new_tracker(&self) {}

    fn check_state(&mut self, target: &Target, _: Vec<()>) -> Result<()> {
        let client = target.blocking()?;
        for batch in self.batches() {
            let names: Vec<_> = batch.iter().map(|(_, name)| name.as_str()).collect();
            for ((user, _), stored) in batch.iter().zip(client.multiget(USERS, &names)?) {
                if stored.as_deref() != Some(self.hash_of(*user).as_bytes()) {
                    let what = format!("the hash of user {user} is not the one that was imported");
                    return Err(Error::Mismatch(what));
                }
            }
        }
        let count = pollster::block_on(Auth::new(client.as_async().clone()).count());
        expect("counting the users", count, self.users)
    }
}

fn name_of(user: u64) -> String {
    format!("{NAME_PREFIX}{user:0digits$}", digits = NAME_BYTES - NAME_PREFIX.len())
}

fn at_cost([most, least]: [usize; 2], cost: u32) -> usize {
    (most >> (cost - COST_MIN)).max(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenth_of_the_attempts_are_wrong_and_a_tenth_are_strangers() {
        let credentials = (0..4).map(|_| Credential { password: "".into(), hash: "".into() });
        let logins = Logins { users: 50, cost: COST_MIN, credentials: credentials.collect() };
        let (mut random, mut counts) = (Random::seed_from_u64(1), [0_u32; 3]);
        for _ in 0..100_000 {
            let Attempt { user, password } = logins.next(&mut (), &mut random);
            counts[if user >= 50 { 2 } else { usize::from(password as u64 != user % 4) }] += 1;
        }
        let expected = [80_000, 10_000, 10_000];
        assert!(counts.iter().zip(expected).all(|(n, it)| n.abs_diff(it) < 500), "{counts:?}");
    }
}
