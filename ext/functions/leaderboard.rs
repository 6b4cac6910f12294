//! A leaderboard, whose ranks and pages take logarithmic time.
//!
//! The table `leaderboard.scores` has each player's score, as 8 little-endian bytes. The ordered table
//! `leaderboard.order` has a key `(score, player)` for each. The highest score has rank 1, and of two
//! players with one score the greater name comes first.

#![no_std]

use splinter_api::prelude::*;

const SCORES: Table = Table::new("leaderboard.scores");
const ORDER: Table = Table::ordered("leaderboard.order");

/// Adds points to a player's score, which begins at 0, and returns the player's rank.
pub async fn add(db: &Db, player: &str, points: i64) -> Result<u64> {
    let old = score(db, player).await?;
    let new = old.unwrap_or(0).checked_add(points).ok_or("the score overflows")?;
    if let Some(old) = old {
        db.delete(ORDER, (old, player))?;
    }
    db.put(ORDER, (new, player), "")?;
    db.put(SCORES, player, new.to_le_bytes())?;
    rank_of(db, new, player).await
}

/// Returns a player's score.
#[read_only]
pub async fn score(db: &Db, player: &str) -> Result<Option<i64>> {
    db.get(SCORES, player).await?.map(|it| Ok(i64::from_le_bytes(*it.view()?))).transpose()
}

/// Returns a player's rank.
#[read_only]
pub async fn rank(db: &Db, player: &str) -> Result<Option<u64>> {
    let Some(score) = score(db, player).await? else { return Ok(None) };
    rank_of(db, score, player).await.map(Some)
}

/// Returns the best `count` players with their scores, after skipping any that are better.
#[read_only]
pub async fn top(db: &Db, count: usize, skip: Option<usize>) -> Result<Vec<(String, i64)>> {
    let rows = db.range(ORDER).rev().skip(skip.unwrap_or(0)).limit(count).await?;
    rows.iter().map(|row| row.key_as().map(|(score, player)| (player, score))).collect()
}

/// Takes a player off the board, and tells whether the player was on it.
pub async fn remove(db: &Db, player: &str) -> Result<bool> {
    let Some(score) = score(db, player).await? else { return Ok(false) };
    db.delete(ORDER, (score, player))?;
    db.delete(SCORES, player).map(|()| true)
}

async fn rank_of(db: &Db, score: i64, player: &str) -> Result<u64> {
    Ok(1 + db.range(ORDER).after((score, player)).count().await?)
}

#[cfg(test)]
mod tests {
    use splinter_api::testing::TestDb;

    use super::*;

    #[test]
    fn ranks_follow_scores_up_and_down() {
        let store = TestDb::new();
        let add = |player, points| store.call(async |db| add(db, player, points).await);
        let steps = [("ada", 5), ("bo", 9), ("cy", 5), ("bo", -20), ("ada", 0)];
        assert_eq!(steps.map(|(player, points)| add(player, points)), [1, 1, 2, 3, 2].map(Ok));
        assert!(add("ada", i64::MAX).is_err());
        let page = store.call(async |db| top(db, 5, Some(1)).await);
        assert_eq!(page, Ok(vec![("ada".into(), 5), ("bo".into(), -11)]));
        assert_eq!(store.call(async |db| remove(db, "cy").await), Ok(true));
        let ranks = ["ada", "cy"].map(|player| store.call(async |db| rank(db, player).await));
        assert_eq!(ranks, [Ok(Some(1)), Ok(None)]);
    }
}
