//! Transfers between a few accounts.
//!
//! Each transfer counts itself in a receipt, so even one whose outcome is unknown can be settled,
//! and every final balance is known exactly. An empty account is absent.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::{ABSENT, State, Workload, check_effects, surveys};
use crate::history::{Operation, Request};
use crate::violation::{Verdict, require};

/// So little that accounts often run empty.
const OPENING_BALANCE: u32 = 3;

pub(super) struct Bank {
    /// Accounts have the keys below this, and receipts those from it on.
    accounts: u32,
    next_receipt: u32,
}

impl Bank {
    pub(super) fn new(random: &mut SmallRng) -> Self {
        let accounts = random.random_range(3..=10);
        Self { accounts, next_receipt: accounts }
    }
}

impl Workload for Bank {
    fn set_up(&self) -> Vec<(u32, u32)> {
        (0..self.accounts).map(|account| (account, OPENING_BALANCE)).collect()
    }

    fn next(&mut self, _: Option<&Operation>, random: &mut SmallRng) -> Request {
        if random.random_bool(0.15) {
            return Request::Call("survey", (0..self.accounts).collect());
        }
        let from = random.random_range(0..self.accounts);
        let to = (from + random.random_range(1..self.accounts)) % self.accounts;
        self.next_receipt += 1;
        Request::Call("transfer", vec![from, to, random.random_range(1..=2), self.next_receipt - 1])
    }

    fn keys(&self) -> Vec<u32> {
        (0..self.next_receipt).collect()
    }

    fn always_writes(&self, request: &Request) -> bool {
        matches!(request, Request::Call("transfer", _))
    }

    fn may_fail(&self, request: &Request) -> bool {
        matches!(request, Request::Call("transfer", _))
    }

    fn check(&self, history: &[Operation], state: &State) -> Verdict {
        let number = |key: u32| state[&key].first().copied().unwrap_or(0);
        let mut expected = vec![i64::from(OPENING_BALANCE); self.accounts as usize];
        for operation in history {
            if let Request::Call("transfer", words) = &operation.request
                && let [from, to, amount, receipt] = words[..]
            {
                check_effects(operation, number(receipt) as usize)?;
                expected[from as usize] -= i64::from(amount * number(receipt));
                expected[to as usize] += i64::from(amount * number(receipt));
            }
        }
        let total = self.accounts * OPENING_BALANCE;
        for (operation, balances) in surveys(history) {
            let seen: u32 = balances.iter().filter(|balance| **balance != ABSENT).sum();
            require!(Serializable, seen == total, "the total is {total}, but {operation}");
        }
        let found: Vec<i64> = (0..self.accounts).map(|account| number(account).into()).collect();
        require!(Serializable, found == expected, "the balances are {found:?}, not {expected:?}");
        Ok(())
    }
}
