//! Transfers between accounts. They keep the total, so any lost or partial write shows in it.
//!
//! The table `accounts` has big-endian `u64` ids as its keys, and balances as decimal text.

#![no_std]

use splinter_api::prelude::*;

/// The error code for an account that has not been opened.
pub const NO_SUCH_ACCOUNT: u32 = 1;
/// The error code for opening an account twice.
pub const ACCOUNT_EXISTS: u32 = 2;
/// The error code for a transfer of more than the payer has.
pub const INSUFFICIENT_FUNDS: u32 = 3;

const ACCOUNTS: Table = Table::new("accounts");

/// How many accounts `total` asks for at once, which bounds its heap.
const BATCH_LEN: usize = 4096;

/// Opens an account with a balance.
pub async fn open(db: &Db, id: u64, balance: u64) -> Result<()> {
    if db.get(ACCOUNTS, id).await?.is_some() {
        return Err(Error::with_code(ACCOUNT_EXISTS, format_args!("account {id} exists already")));
    }
    db.put(ACCOUNTS, id, balance.to_string())
}

/// Returns the balance of an account.
#[read_only]
pub async fn balance(db: &Db, id: u64) -> Result<u64> {
    balance_in(id, db.get(ACCOUNTS, id).await?.as_ref())
}

/// Moves `amount` from one account to another.
///
/// A transfer to the same account needs the funds like any other, and changes nothing.
pub async fn transfer(db: &Db, from: u64, to: u64, amount: u64) -> Result<()> {
    let records = db.multiget(ACCOUNTS, [from, to]).await?;
    let payer = balance_in(from, records[0].as_ref())?;
    let payee = balance_in(to, records[1].as_ref())?;
    let Some(payer) = payer.checked_sub(amount) else {
        let message = format_args!("account {from} has {payer}, which is less than {amount}");
        return Err(Error::with_code(INSUFFICIENT_FUNDS, message));
    };
    if from == to {
        return Ok(());
    }
    let payee = payee.checked_add(amount).ok_or("the new balance does not fit in 64 bits")?;
    db.update(ACCOUNTS, from, payer.to_string()).await?;
    db.update(ACCOUNTS, to, payee.to_string()).await
}

/// Adds up the balances of the `count` accounts from `first` on, all of which must be open.
#[read_only]
pub async fn total(db: &Db, first: u64, count: u64) -> Result<u64> {
    let Some(span) = count.checked_sub(1) else { return Ok(0) };
    let last = first.checked_add(span).ok_or("the last id does not fit in 64 bits")?;
    let mut total: u64 = 0;
    for start in (first..=last).step_by(BATCH_LEN) {
        let ids = (start..=last).take(BATCH_LEN);
        for (id, record) in ids.clone().zip(db.multiget(ACCOUNTS, ids).await?) {
            let balance = balance_in(id, record.as_ref())?;
            total = total.checked_add(balance).ok_or("the total does not fit in 64 bits")?;
        }
    }
    Ok(total)
}

fn balance_in(id: u64, record: Option<&ReadBuf>) -> Result<u64> {
    let absent = || Error::with_code(NO_SUCH_ACCOUNT, format_args!("there is no account {id}"));
    let balance = str::from_utf8(record.ok_or_else(absent)?).ok().and_then(|it| it.parse().ok());
    Ok(balance.ok_or_else(|| format!("the balance of account {id} is not a decimal number"))?)
}

#[cfg(test)]
mod tests {
    use splinter_api::testing::TestDb;

    use super::*;

    /// A bank whose accounts are numbered from 0.
    fn bank(balances: &[u64]) -> TestDb {
        let store = TestDb::new();
        for (id, &balance) in (0..).zip(balances) {
            store.call(async |db| open(db, id, balance).await).unwrap();
        }
        store
    }

    fn pay(store: &TestDb, from: u64, to: u64, amount: u64) -> Result<(), Option<u32>> {
        store.call(async |db| transfer(db, from, to, amount).await).map_err(|error| error.code())
    }

    fn balances(store: &TestDb) -> [u64; 2] {
        [0, 1].map(|id| store.call(async |db| balance(db, id).await).unwrap())
    }

    #[test]
    fn a_transfer_can_empty_an_account() {
        let store = bank(&[10, 5]);
        assert_eq!(pay(&store, 0, 1, 10), Ok(()));
        assert_eq!(balances(&store), [0, 15]);
        assert_eq!(
            store.call(async |db| db.get(ACCOUNTS, 1_u64).await).unwrap().unwrap()[..],
            *b"15"
        );
    }

    #[test]
    fn a_refusal_has_its_code_and_changes_nothing() {
        let store = bank(&[10, u64::MAX]);
        assert_eq!(pay(&store, 0, 1, 11), Err(Some(INSUFFICIENT_FUNDS)));
        assert_eq!(pay(&store, 0, 2, 1), Err(Some(NO_SUCH_ACCOUNT)));
        assert_eq!(pay(&store, 2, 0, 0), Err(Some(NO_SUCH_ACCOUNT)));
        assert_eq!(pay(&store, 0, 1, 1), Err(None));
        let again = store.call(async |db| open(db, 0, 99).await);
        assert_eq!(again.unwrap_err().code(), Some(ACCOUNT_EXISTS));
        assert_eq!(balances(&store), [10, u64::MAX]);
    }

    #[test]
    fn paying_oneself_needs_the_funds_and_makes_no_money() {
        let store = bank(&[10, u64::MAX]);
        assert_eq!((pay(&store, 0, 0, 10), pay(&store, 1, 1, 1)), (Ok(()), Ok(())));
        assert_eq!(pay(&store, 0, 0, 11), Err(Some(INSUFFICIENT_FUNDS)));
        assert_eq!(balances(&store), [10, u64::MAX]);
    }

    #[test]
    fn total_covers_exactly_its_range() {
        let count = 2 * BATCH_LEN as u64 + 1;
        let store = bank(&(0..count).collect::<Vec<_>>());
        store.call(async |db| open(db, u64::MAX, 7).await).unwrap();
        let total = |first, count| store.call(async |db| total(db, first, count).await);
        assert_eq!(total(0, count), Ok(count * (count - 1) / 2));
        assert_eq!((total(3, 2), total(3, 0), total(u64::MAX, 1)), (Ok(7), Ok(0), Ok(7)));
        assert_eq!(total(0, u64::MAX).unwrap_err().code(), Some(NO_SUCH_ACCOUNT));
        assert!(total(u64::MAX, 2).is_err());
    }
}
