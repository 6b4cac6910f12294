//! The closed economy of YCSB+T: reads of accounts, and transfers that keep their total.

use std::collections::BTreeSet;

use rand::RngExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use splinter_client::{Completion, Polled};

use super::chooser::Chooser;
use super::extension::{Bytes, NAME};
use super::keys::KeyNames;
use super::spec::{Access, Spec};
use super::table::{self, Table};
use crate::compute::{Loop, Pace};
use crate::error::expect;
use crate::{Benchmark, Error, Random, Result, Target, Workload};

const READ: &str = "ycsb.read";
const TRANSFER: &str = "ycsb.transfer";
const SLOW_TRANSFER: &str = "ycsb.slow_transfer";
const KEY_NAMES: KeyNames = KeyNames { is_hashed: false, digits_min: 1 };
const BALANCE_LEN_MAX: usize = 20;

/// Accounts that share a fixed amount of cash. A transfer moves 1 to an account with a lower number.
#[derive(Debug)]
pub struct ClosedEconomy {
    spec: Spec,
    total_cash: u64,
    table: Table,
    /// All the trackers that have been handed in.
    books: Tracker,
    /// What each transfer computes, if anything.
    work: Option<Loop>,
    pace: Pace,
}

/// One call.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// Of one account's balance.
    Read(u64),
    /// To the first account from the second.
    Transfer([u64; 2]),
}

/// What a client's transfers did.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tracker {
    /// For each account, the sum of its acknowledged transfers.
    changes: Vec<i64>,
    /// The payees and payers of transfers whose outcome is unknown.
    in_doubt: Vec<[u64; 2]>,
    /// How many transfers moved money, and the payers of those that found nothing to move.
    moved: u64,
    found_empty: BTreeSet<u64>,
    #[serde(skip)]
    chooser: Chooser,
}

impl ClosedEconomy {
    pub(super) fn new(spec: Spec, total_cash: u64) -> Self {
        let table = Table {
            name: spec.table.clone(),
            keys: KEY_NAMES,
            record_len_max: BALANCE_LEN_MAX,
            needs_order: false,
        };
        Self {
            spec,
            total_cash,
            table,
            books: Tracker::default(),
            work: None,
            pace: Pace::default(),
        }
    }

    /// Has later transfers compute for this long between their reads and their commit.
    pub fn compute_in_transfers(&mut self, compute_ns: u64, target: &Target) -> Result<()> {
        self.work = Some(self.pace.loop_of(compute_ns, target)?);
        Ok(())
    }

    /// What does not divide evenly goes to the first accounts, 1 each.
    fn opening_balance(&self, account: u64) -> u64 {
        let accounts = self.spec.records;
        self.total_cash / accounts + u64::from(account < self.total_cash % accounts)
    }

    #[inline]
    fn balance_in(&self, account: u64, value: Option<&[u8]>) -> Result<u64> {
        let balance = value.and_then(|value| str::from_utf8(value).ok()?.parse().ok());
        balance.filter(|&balance| balance <= self.total_cash).ok_or_else(|| {
            let fault = value.map_or("is missing".into(), |value| {
                let text = splinter_text_file::excerpt(&String::from_utf8_lossy(value));
                format!("holds `{text}`, which is no part of the total of {}", self.total_cash)
            });
            Error::Mismatch(format!("the account {} {fault}", KEY_NAMES.text_of(account)))
        })
    }

    /// Passes if the total is exact, and each balance can come of the transfers.
    fn audit(&self, balances: &[u64]) -> Result<()> {
        let counted: u128 = balances.iter().copied().map(u128::from).sum();
        if counted != u128::from(self.total_cash) {
            return Err(Error::differs("adding the balances", counted, self.total_cash));
        }
        // A store that refused every transfer would keep the total too.
        let spent_max = self.books.moved + self.books.in_doubt.len() as u64;
        let mut found_empty = self.books.found_empty.iter().copied();
        if let Some(account) = found_empty.find(|&it| self.opening_balance(it) > spent_max) {
            return Err(Error::Mismatch(format!(
                "the account {} was found empty, which {spent_max} transfers cannot have made it",
                KEY_NAMES.text_of(account)
            )));
        }
        let change_of = |account| self.books.changes.get(account).copied().unwrap_or(0);
        let mut bounds: Vec<_> =
            (0..balances.len()).map(|account| [change_of(account); 2]).collect();
        for &[payee, payer] in &self.books.in_doubt {
            bounds[payer as usize][0] -= 1;
            bounds[payee as usize][1] += 1;
        }
        for (account, (&balance, [low, high])) in (0..).zip(balances.iter().zip(bounds)) {
            let change = balance.cast_signed() - self.opening_balance(account).cast_signed();
            if !(low..=high).contains(&change) {
                let implied =
                    if low == high { low.to_string() } else { format!("{low} to {high}") };
                return Err(Error::Mismatch(format!(
                    "the account {} has changed by {change}; its transfers imply {implied}",
                    KEY_NAMES.text_of(account)
                )));
            }
        }
        Ok(())
    }
}

impl Workload for ClosedEconomy {
    type Operation = Operation;
    type Tracker = Tracker;

    #[inline]
    fn next(&self, tracker: &mut Tracker, random: &mut Random) -> Operation {
        if random.random_bool(self.spec.proportions.read) {
            Operation::Read(tracker.chooser.choose(self.spec.records, random))
        } else {
            Operation::Transfer(tracker.chooser.choose_pair(random))
        }
    }

    #[inline]
    fn submit(&self, operation: &Operation, tag: u64, client: &mut Polled) {
        let table = &*self.table.name;
        match *operation {
            Operation::Read(account) => {
                client.invoke(tag, READ, (table, Bytes(&KEY_NAMES.of(account))))
            }
            Operation::Transfer(accounts) => {
                let [payee, payer] = accounts.map(|account| KEY_NAMES.of(account));
                let (payer, payee) = (Bytes(&payer), Bytes(&payee));
                match self.work {
                    None => client.invoke(tag, TRANSFER, (table, payer, payee)),
                    Some(work) => {
                        client.invoke(tag, SLOW_TRANSFER, (table, payer, payee, work.rounds))
                    }
                }
            }
        }
    }

    #[inline]
    fn check_answer(
        &self,
        tracker: &mut Tracker,
        operation: &Operation,
        end: &Completion,
    ) -> Result<()> {
        match *operation {
            Operation::Read(account) => {
                let failure =
                    |error| Error::of_call(format_args!("{READ} of user{account}"), error);
                self.balance_in(account, end.result().map_err(failure)?).map(drop)
            }
            Operation::Transfer([payee, payer]) => {
                let answer = match self.work {
                    None => end.result().map(|has_moved| (has_moved, 0)),
                    Some(_) => end.result(),
                };
                let (has_moved, state): (bool, u64) = answer.map_err(|error| {
                    tracker
                        .in_doubt
                        .extend(error.may_have_taken_effect().then_some([payee, payer]));
                    Error::of_call(
                        format_args!("{TRANSFER} from user{payer} to user{payee}"),
                        error,
                    )
                })?;
                tracker.changes[payer as usize] -= i64::from(has_moved);
                tracker.changes[payee as usize] += i64::from(has_moved);
                tracker.moved += u64::from(has_moved);
                tracker.found_empty.extend((!has_moved).then_some(payer));
                expect(SLOW_TRANSFER, Ok(state), self.work.map_or(0, |work| work.apply(0)))
            }
        }
    }
}

impl Benchmark for ClosedEconomy {
    fn name(&self) -> &'static str {
        NAME
    }

    fn params(&self) -> Value {
        let mut params = json!(self.spec);
        params["class"] = "closed_economy".into();
        params["access"] = json!(Access::Functions);
        params["rounds"] = json!(self.work.map(|work| work.rounds));
        params["total_cash"] = self.total_cash.into();
        params
    }

    fn data_params(&self) -> &[&'static str] {
        &["class", "table", "keys", "total_cash"]
    }

    fn functions(&self) -> &[&'static str] {
        if self.work.is_some() { &[READ, SLOW_TRANSFER] } else { &[READ, TRANSFER] }
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        self.books = Tracker::default();
        table::install(target)?;
        self.table.load(target, self.spec.records, |it| self.opening_balance(it).to_string())
    }

    fn new_tracker(&self) -> Tracker {
        let Spec { records, distribution, .. } = self.spec;
        let chooser = Chooser::new(distribution, records);
        Tracker { changes: vec![0; records as usize], chooser, ..Tracker::default() }
    }

    #[inline]
    fn function_of(&self, operation: &Operation) -> usize {
        usize::from(matches!(operation, Operation::Transfer(_)))
    }

    fn check_state(&mut self, target: &Target, trackers: Vec<Tracker>) -> Result<()> {
        let accounts = self.spec.records;
        self.books.changes.resize(accounts as usize, 0);
        for tracker in trackers {
            self.books.changes.iter_mut().zip(tracker.changes).for_each(|(sum, it)| *sum += it);
            self.books.in_doubt.extend(tracker.in_doubt);
            self.books.moved += tracker.moved;
            self.books.found_empty.extend(tracker.found_empty);
        }
        let mut balances = Vec::with_capacity(accounts as usize);
        let collect = |account, value: Option<&[u8]>| {
            self.balance_in(account, value).map(|balance| balances.push(balance))
        };
        self.table.read_back(target, 0..accounts, |account| account, collect)?;
        self.audit(&balances)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ycsb::{Properties, Ycsb};

    fn two_accounts() -> Box<ClosedEconomy> {
        let file = b"workload=ClosedEconomyWorkload\nrecordcount=2\ntotalcash=11";
        let made = Ycsb::new(Properties::read(&file[..]).unwrap(), Access::Functions).unwrap();
        let (Ycsb::ClosedEconomy(economy), _) = made else { panic!("it is another class") };
        economy
    }

    #[test]
    fn a_payer_that_must_have_money_cannot_be_found_empty() {
        let mut economy = two_accounts();
        economy.books.found_empty.insert(1);
        assert!(economy.audit(&[6, 5]).unwrap_err().to_string().contains("user1 was found empty"));
        (economy.books.changes, economy.books.moved) = (vec![5, -5], 5);
        assert!(economy.audit(&[11, 0]).is_ok());
    }

    #[test]
    fn a_transfer_in_doubt_may_have_happened_or_not_but_not_by_half_or_twice() {
        let mut economy = two_accounts();
        economy.books.in_doubt.push([0, 1]);
        let verdicts =
            [[6, 5], [7, 4], [6, 4], [8, 3], [5, 6]].map(|it| economy.audit(&it).is_ok());
        assert_eq!(verdicts, [true, true, false, false, false]);
    }
}
