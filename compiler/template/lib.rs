#![no_std]
use splinter_api::prelude::*;

const COUNTERS: Table = Table::new("counters");

/// Adds `amount` to a counter kept as decimal text, and returns the new value.
pub async fn add(db: &Db, name: &str, amount: i64) -> Result<i64> {
    let old: i64 = match db.get(COUNTERS, name).await? {
        Some(value) => value.as_str()?.parse()?,
        None => 0,
    };
    let new = old.checked_add(amount).ok_or("counter overflow")?;
    db.update(COUNTERS, name, new.to_string()).await?;
    Ok(new)
}

#[cfg(test)]
mod tests {
    use splinter_api::testing::TestDb;

    use super::*;

    #[test]
    fn a_counter_adds_up_and_refuses_to_overflow() {
        let store = TestDb::new();
        let visit = |amount| store.call(async |db| add(db, "visits", amount).await);
        assert_eq!(visit(2), Ok(2));
        assert!(visit(i64::MAX).is_err());
        assert_eq!(visit(3), Ok(5));
    }
}
