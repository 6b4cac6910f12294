//! Transfers between a few accounts.
//!
//! Each transfer counts itself in a receipt, so even one whose outcome is unknown can be settled,
//! and every final balance is known exactly. An empty account is absent.

use rand::RngExt;
use splinter_workloads::Random;

use super::model::{ABSENT, Model, State, check_effects, surveys};
use crate::history::{Operation, Request};
use crate::violation::{Verdict, require};

/// So little that accounts often run empty.
const OPENING_BALANCE: u32 = 3;

/// Above the keys of the ring, so that the two can share a tenant.
const FIRST: u32 = 100;

pub(super) struct Bank {
    /// Accounts have this many keys from the first on, and receipts those that follow.
    accounts: u32,
    next_receipt: u32,
}

impl Bank {
    pub(super) fn new(random: &mut Random) -> Self {
        let accounts = random.random_range(3..=10);
        Self { accounts, next_receipt: FIRST + accounts }
    }

    fn account_keys(&self) -> std::ops::Range<u32> {
        FIRST..FIRST + self.accounts
    }
}

impl Model for Bank {
    fn set_up(&self) -> Vec<(u32, u32)> {
        self.account_keys().map(|account| (account, OPENING_BALANCE)).collect()
    }

    fn next(&mut self, _: Option<&Request>, random: &mut Random) -> Request {
        if random.random_bool(0.15) {
            return Request::Call("survey", self.account_keys().collect());
        }
        let from = random.random_range(0..self.accounts);
        let to = (from + random.random_range(1..self.accounts)) % self.accounts;
        self.next_receipt += 1;
        Request::Call(
            "transfer",
            vec![FIRST + from, FIRST + to, random.random_range(1..=2), self.next_receipt - 1],
        )
    }

    fn keys(&self) -> Vec<u32> {
        (FIRST..self.next_receipt).collect()
    }

    fn survey(&self) -> Option<Request> {
        Some(Request::Call("survey", self.account_keys().collect()))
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
                expected[(from - FIRST) as usize] -= i64::from(amount * number(receipt));
                expected[(to - FIRST) as usize] += i64::from(amount * number(receipt));
            }
        }
        let total = self.accounts * OPENING_BALANCE;
        for (operation, balances) in surveys(history) {
            let seen: u32 = balances.iter().filter(|balance| **balance != ABSENT).sum();
            require!(Serializable, seen == total, "the total is {total}, but {operation}");
        }
        let found: Vec<i64> = self.account_keys().map(|account| number(account).into()).collect();
        require!(Serializable, found == expected, "the balances are {found:?}, not {expected:?}");
        Ok(())
    }
}
