//! Transfers between accounts. A write that is lost, repeated or torn shows in the balances.

use rand::RngExt;
use serde::{Deserialize, Serialize};
use splinter_client::{Completion, Polled};

use crate::error::expect;
use crate::{Benchmark, Error, Random, Result, Target, Workload};

const FUNCTION: &str = "bank.transfer";
const TABLE: &str = "accounts";
const INSUFFICIENT_FUNDS: u32 = 3;

const OPENING_BALANCE: i64 = 1_000;
const AMOUNT_MAX: i64 = 100;

/// Transfers of small amounts between two different, uniformly random accounts.
#[derive(Debug)]
pub struct Bank {
    /// All the trackers that have been handed in.
    totals: Tracker,
}

/// One call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transfer {
    from: usize,
    to: usize,
    amount: i64,
}

/// What a client's transfers did.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tracker {
    /// For each account, the sum of its acknowledged transfers.
    changes: Vec<i64>,
    /// Transfers whose outcome is unknown.
    in_doubt: Vec<Transfer>,
}

impl Tracker {
    fn new(accounts: usize) -> Self {
        Self { changes: vec![0; accounts], in_doubt: Vec::new() }
    }

    /// Passes if these balances can come of the transfers.
    fn audit(&self, balances: &[i64]) -> Result<()> {
        let acknowledged = self.changes.iter().map(|change| OPENING_BALANCE + change);
        let mut bounds: Vec<_> = acknowledged.map(|balance| (balance, balance)).collect();
        for transfer in &self.in_doubt {
            bounds[transfer.from].0 -= transfer.amount;
            bounds[transfer.to].1 += transfer.amount;
        }
        for (id, (&balance, (low, high))) in balances.iter().zip(bounds).enumerate() {
            if balance < low.max(0) || balance > high {
                let implied =
                    if low == high { low.to_string() } else { format!("{low} to {high}") };
                return Err(Error::Mismatch(format!(
                    "account {id} holds {balance}; the acknowledged transfers imply {implied}, \
                     and none may overdraw it"
                )));
            }
        }
        let total = OPENING_BALANCE * self.changes.len() as i64;
        expect("adding the balances", Ok(balances.iter().sum()), total)
    }
}

impl Bank {
    /// A bank of at least two accounts.
    pub fn new(accounts: usize) -> Self {
        assert!(accounts >= 2, "a transfer needs two accounts");
        Self { totals: Tracker::new(accounts) }
    }

    fn accounts(&self) -> usize {
        self.totals.changes.len()
    }
}

impl Workload for Bank {
    type Operation = Transfer;
    type Tracker = Tracker;

    #[inline]
    fn next(&self, _: &mut Tracker, random: &mut Random) -> Transfer {
        let from = random.random_range(0..self.accounts());
        let other = random.random_range(0..self.accounts() - 1);
        let to = other + usize::from(other >= from);
        Transfer { from, to, amount: random.random_range(1..=AMOUNT_MAX) }
    }

    #[inline]
    fn submit(&self, transfer: &Transfer, tag: u64, client: &mut Polled) {
        client.invoke(tag, FUNCTION, (transfer.from, transfer.to, transfer.amount));
    }

    #[inline]
    fn check_answer(
        &self,
        tracker: &mut Tracker,
        transfer: &Transfer,
        end: &Completion,
    ) -> Result<()> {
        let Transfer { from, to, amount } = *transfer;
        match end.result() {
            Ok(()) => {
                tracker.changes[from] -= amount;
                tracker.changes[to] += amount;
                Ok(())
            }
            Err(error) if error.application_code() == Some(INSUFFICIENT_FUNDS) => Ok(()),
            Err(error) => {
                if error.may_have_taken_effect() {
                    tracker.in_doubt.push(*transfer);
                }
                Err(Error::of_call(format_args!("{FUNCTION}({from}, {to}, {amount})"), error))
            }
        }
    }
}

impl Benchmark for Bank {
    fn name(&self) -> &'static str {
        "bank"
    }

    fn params(&self) -> serde_json::Value {
        serde_json::json!({
            "keys": self.accounts(), "opening_balance": OPENING_BALANCE, "amount_max": AMOUNT_MAX,
        })
    }

    fn functions(&self) -> &[&'static str] {
        &[FUNCTION]
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        self.totals = self.new_tracker();
        target.claim(self.name(), &[TABLE])?;
        target.install("bank", splinter_ext::BANK)?;
        let balance = OPENING_BALANCE.to_string();
        target.fill(TABLE, 0..self.accounts() as u64, |_| &balance)
    }

    fn new_tracker(&self) -> Tracker {
        Tracker::new(self.accounts())
    }

    fn check_state(&mut self, target: &Target, trackers: Vec<Tracker>) -> Result<()> {
        for tracker in trackers {
            self.totals.changes.iter_mut().zip(tracker.changes).for_each(|(sum, it)| *sum += it);
            self.totals.in_doubt.extend(tracker.in_doubt);
        }
        let mut balances = Vec::with_capacity(self.accounts());
        target.read_back(TABLE, 0..self.accounts() as u64, |id, value| {
            let text = String::from_utf8_lossy(value);
            let unreadable = |_| Error::Mismatch(format!("account {id} holds {text:?}"));
            balances.push(text.parse().map_err(unreadable)?);
            Ok(())
        })?;
        self.totals.audit(&balances)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_or_repeated_transfer_fails_although_the_total_holds() {
        let totals = Tracker { changes: vec![-10, 10], in_doubt: Vec::new() };
        assert!(totals.audit(&[990, 1010]).is_ok());
        assert!(totals.audit(&[980, 1020]).is_err());
        let lost = totals.audit(&[1000, 1000]).unwrap_err().to_string();
        assert!(lost.contains("account 0 holds 1000") && lost.contains("imply 990"), "{lost}");
    }

    #[test]
    fn a_transfer_in_doubt_may_have_happened_or_not_but_not_by_half() {
        let in_doubt = vec![Transfer { from: 0, to: 1, amount: 5 }];
        let totals = Tracker { changes: vec![0, 0], in_doubt };
        assert!(totals.audit(&[1000, 1000]).is_ok() && totals.audit(&[995, 1005]).is_ok());
        assert!(totals.audit(&[995, 1000]).is_err() && totals.audit(&[990, 1010]).is_err());
    }

    #[test]
    fn an_overdraft_fails_even_if_it_was_acknowledged() {
        let totals = Tracker { changes: vec![-1001, 1001], in_doubt: Vec::new() };
        assert!(totals.audit(&[-1, 2001]).is_err());
    }
}
