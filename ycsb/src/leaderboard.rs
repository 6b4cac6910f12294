//! Players who gain points, ask for their ranks and look at the top of the board.
//!
//! A rank depends on every other client's calls, so no client can know it exactly. The players are
//! therefore in *divisions*, whose scores are too far apart for anyone to leave theirs. That bounds
//! every rank, whatever else is in flight.

use std::ops::RangeInclusive;

use rand::RngExt;
use serde::{Deserialize, Serialize};
use splinter_client::{Completion, Polled};

use crate::error::expect;
use crate::{Benchmark, Error, Random, Result, Target, USUAL_IN_FLIGHT, Workload};

const ADD: &str = "leaderboard.add";
const RANK: &str = "leaderboard.rank";
const TOP: &str = "leaderboard.top";
const SCORES: &str = "leaderboard.scores";
const ORDER: &str = "leaderboard.order";

const DIVISION_LEN: usize = 100;
/// How far apart the opening scores of two divisions are, and of two players within one.
const DIVISION_GAP: i64 = 500_000_000_000;
const PLAYER_GAP: i64 = 10;
const POINTS_MAX: i64 = 100;

const PLAYERS_PER_BATCH: usize = 1024;
/// Of long pages, a closed loop keeps only so many rows in flight unless it is told otherwise.
const IN_FLIGHT_ROWS: usize = 100_000;

/// The size of a [`Leaderboard`], and the shares of its calls.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LeaderboardOptions {
    /// How many players there are.
    #[serde(rename = "keys")]
    pub players: usize,
    /// The share of all calls that add points.
    pub write_percent: f64,
    /// The share of the other calls that ask for the top of the board. The rest ask for a rank.
    pub top_percent: f64,
    /// How many players such a call asks for.
    pub rows: usize,
}

/// Calls of the bundled `leaderboard`, for uniformly random players.
#[derive(Debug)]
pub struct Leaderboard {
    options: LeaderboardOptions,
    /// All the trackers that have been handed in.
    totals: Tracker,
}

/// One call.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    Add { player: usize, points: i64 },
    Rank { player: usize },
    // The page is held against one of the best players, who is known to have at least this score.
    Top { player: usize, score_min: i64 },
}

/// What a client's calls have added.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tracker {
    /// For each player, the sum of the acknowledged points.
    gains: Vec<i64>,
    /// The players and points of the calls whose outcome is unknown.
    in_doubt: Vec<(usize, i64)>,
}

impl Tracker {
    fn new(players: usize) -> Self {
        Self { gains: vec![0; players], in_doubt: Vec::new() }
    }

    /// Passes if these scores can come of the calls.
    fn audit(&self, scores: &[i64]) -> Result<()> {
        let mut doubtful = vec![0; scores.len()];
        self.in_doubt.iter().for_each(|&(player, points)| doubtful[player] += points);
        for (player, &score) in scores.iter().enumerate() {
            let low = opening_score(player) + self.gains[player];
            let high = low + doubtful[player];
            if !(low..=high).contains(&score) {
                let implied =
                    if low == high { low.to_string() } else { format!("{low} to {high}") };
                return Err(Error::Mismatch(format!(
                    "{} has the score {score}; the acknowledged calls imply {implied}",
                    name(player)
                )));
            }
        }
        Ok(())
    }
}

fn name(player: usize) -> String {
    ["player", itoa::Buffer::new().format(player)].concat()
}

fn opening_score(player: usize) -> i64 {
    (player / DIVISION_LEN) as i64 * DIVISION_GAP + (player % DIVISION_LEN) as i64 * PLAYER_GAP
}

impl Leaderboard {
    /// A board of at least one player.
    pub fn new(options: LeaderboardOptions) -> Self {
        assert!(options.players > 0 && options.rows > 0, "a page needs a player");
        Self { options, totals: Tracker::new(options.players) }
    }

    fn player_named(&self, name: &str) -> Option<usize> {
        name.strip_prefix("player")?.parse().ok().filter(|&it| it < self.options.players)
    }

    /// The ranks of a player's division.
    fn ranks_of(&self, player: usize) -> RangeInclusive<usize> {
        let last = self.options.players - player / DIVISION_LEN * DIVISION_LEN;
        last.saturating_sub(DIVISION_LEN) + 1..=last
    }

    fn check_rank(&self, function: &str, player: usize, rank: Option<usize>) -> Result<()> {
        let ranks = self.ranks_of(player);
        if rank.is_some_and(|rank| ranks.contains(&rank)) {
            return Ok(());
        }
        Err(Error::differs(format_args!("{function} of {}", name(player)), rank, ranks))
    }

    /// Checks a page that was asked for when `watched` had at least `score_min`. An error completes
    /// a sentence that starts with the function's name.
    fn check_top(
        &self,
        page: &[(&str, i64)],
        watched: usize,
        score_min: i64,
    ) -> Result<(), String> {
        let len = self.options.rows.min(self.options.players);
        if page.len() != len {
            return Err(format!("gave {} players; expected {len}", page.len()));
        }
        if !page.is_sorted_by(|above, below| (above.1, above.0) > (below.1, below.0)) {
            return Err("gave its players out of order".into());
        }
        let mut players = Vec::with_capacity(len);
        for (rank, &(name, score)) in (1..).zip(page) {
            let fits =
                |&it: &usize| self.ranks_of(it).contains(&rank) && score >= opening_score(it);
            let unfit = || format!("gave {name} the rank {rank} and the score {score}");
            players.push(self.player_named(name).filter(fits).ok_or_else(unfit)?);
        }
        // A player who is not on the page has no more than the last who is.
        let (_, score_max) = page[players.iter().position(|&it| it == watched).unwrap_or(len - 1)];
        if score_max < score_min {
            return Err(format!("does not show that {} has reached {score_min}", name(watched)));
        }
        players.sort_unstable();
        match players.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(format!("gave {} twice", name(pair[0]))),
            None => Ok(()),
        }
    }

    /// Every player's stored score.
    fn read_scores(&self, target: &Target) -> Result<Vec<i64>> {
        let mut scores = vec![None; self.options.players];
        for pair in target.blocking()?.scan(SCORES) {
            let (key, value) = pair?;
            let key = String::from_utf8_lossy(&key);
            let Some((player, score)) = self.player_named(&key).zip(value.try_into().ok()) else {
                return Err(Error::Mismatch(format!("{key} in {SCORES} is no player's score")));
            };
            scores[player] = Some(i64::from_le_bytes(score));
        }
        let missing = |player| Error::Mismatch(format!("{} has no score", name(player)));
        (0..).zip(scores).map(|(player, score)| score.ok_or_else(|| missing(player))).collect()
    }
}

impl Workload for Leaderboard {
    type Operation = Call;
    type Tracker = Tracker;

    #[inline]
    fn next(&self, tracker: &mut Tracker, random: &mut Random) -> Call {
        let LeaderboardOptions { players, write_percent, top_percent, .. } = self.options;
        if random.random_bool(write_percent / 100.0) {
            let points = random.random_range(1..=POINTS_MAX);
            Call::Add { player: random.random_range(0..players), points }
        } else if random.random_bool(top_percent / 100.0) {
            let player = random.random_range(players.saturating_sub(DIVISION_LEN)..players);
            let gain = self.totals.gains[player] + tracker.gains[player];
            Call::Top { player, score_min: opening_score(player) + gain }
        } else {
            Call::Rank { player: random.random_range(0..players) }
        }
    }

    #[inline]
    fn submit(&self, call: &Call, tag: u64, client: &mut Polled) {
        match *call {
            Call::Add { player, points } => client.invoke(tag, ADD, (name(player), points)),
            Call::Rank { player } => client.invoke(tag, RANK, (name(player),)),
            Call::Top { .. } => client.invoke(tag, TOP, (self.options.rows, None::<usize>)),
        }
    }

    #[inline]
    fn check_answer(&self, tracker: &mut Tracker, call: &Call, end: &Completion) -> Result<()> {
        let failure = |error| Error::of_call(self.functions()[self.function_of(call)], error);
        match *call {
            Call::Add { player, points } => {
                match end.status() {
                    Ok(()) => tracker.gains[player] += points,
                    Err(error) if error.may_have_taken_effect() => {
                        tracker.in_doubt.push((player, points));
                    }
                    Err(_) => {}
                }
                self.check_rank(ADD, player, Some(end.result().map_err(failure)?))
            }
            Call::Rank { player } => self.check_rank(RANK, player, end.result().map_err(failure)?),
            Call::Top { player, score_min } => self
                .check_top(&end.result::<Vec<_>>().map_err(failure)?, player, score_min)
                .map_err(|fault| Error::Mismatch(format!("{TOP} {fault}"))),
        }
    }
}

impl Benchmark for Leaderboard {
    fn name(&self) -> &'static str {
        "leaderboard"
    }

    fn params(&self) -> serde_json::Value {
        serde_json::json!(self.options)
    }

    fn functions(&self) -> &[&'static str] {
        &[ADD, RANK, TOP]
    }

    #[inline]
    fn function_of(&self, call: &Call) -> usize {
        match call {
            Call::Add { .. } => 0,
            Call::Rank { .. } => 1,
            Call::Top { .. } => 2,
        }
    }

    fn usual_in_flight(&self, _clients: usize) -> usize {
        (IN_FLIGHT_ROWS / self.options.rows).clamp(1, USUAL_IN_FLIGHT)
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        self.totals = self.new_tracker();
        target.claim(self.name(), &[SCORES, ORDER])?;
        target.install("leaderboard", splinter_ext::LEADERBOARD)?;
        let client = target.blocking()?;
        client.order_table(ORDER)?;
        for first in (0..self.options.players).step_by(PLAYERS_PER_BATCH) {
            let batch = (first..self.options.players).take(PLAYERS_PER_BATCH);
            let batch = batch.map(|player| (name(player), opening_score(player)));
            let (scores, order): (Vec<_>, Vec<_>) = batch
                .map(|(name, it)| ((name.clone(), it.to_le_bytes()), ((it, name), "")))
                .unzip();
            client.multiput(SCORES, &scores)?;
            client.multiput(ORDER, &order)?;
        }
        Ok(())
    }

    fn new_tracker(&self) -> Tracker {
        Tracker::new(self.options.players)
    }

    fn check_state(&mut self, target: &Target, trackers: Vec<Tracker>) -> Result<()> {
        for tracker in trackers {
            self.totals.gains.iter_mut().zip(tracker.gains).for_each(|(sum, it)| *sum += it);
            self.totals.in_doubt.extend(tracker.in_doubt);
        }
        let scores = self.read_scores(target)?;
        self.totals.audit(&scores)?;

        let mut board: Vec<_> = scores.into_iter().zip((0..).map(name)).collect();
        board.sort_unstable_by(|one, other| other.cmp(one));
        let board: Vec<_> = (1_usize..).zip(board).collect();
        let mut rows = target.blocking()?.range(ORDER).rev().scan();
        for (rank, entry) in &board {
            let found = rows.next().map(|row| row?.key_as::<(i64, String)>()).transpose();
            expect(format_args!("row {rank} of {ORDER}"), found, Some(entry.clone()))?;
        }
        expect(
            format_args!("reading past the last player of {ORDER}"),
            rows.next().transpose(),
            None,
        )?;
        target.pipeline(
            &board,
            |(_, (_, name)), tag, client| client.invoke(tag, RANK, (name,)),
            |(rank, (_, name)), end| {
                expect(format_args!("{RANK} of {name}"), end.result(), Some(*rank))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn board(players: usize) -> Leaderboard {
        Leaderboard::new(LeaderboardOptions {
            players,
            write_percent: 0.0,
            top_percent: 0.0,
            rows: 2,
        })
    }

    #[test]
    fn a_rank_must_be_one_of_the_players_division() {
        let board = board(250);
        let ranks = [0, 99, 100, 200, 249].map(|player| board.ranks_of(player));
        assert_eq!(ranks, [151..=250, 151..=250, 51..=150, 1..=50, 1..=50]);
        let ranks = [None, Some(50), Some(51), Some(150), Some(151)];
        let verdicts = ranks.map(|rank| board.check_rank(RANK, 100, rank).is_ok());
        assert_eq!(verdicts, [false, false, true, true, false]);
    }

    #[test]
    fn a_page_that_is_short_disordered_impossible_or_stale_fails() {
        let check = |page: &[_]| board(10).check_top(page, 7, 95);
        assert_eq!(check(&[("player7", 95), ("player9", 90)]), Ok(()));
        assert_eq!(check(&[("player9", 95), ("player8", 95)]), Ok(()));
        for (page, fault) in [
            (&[("player7", 95)][..], "gave 1 players; expected 2"),
            (&[("player8", 95), ("player9", 95)], "out of order"),
            (&[("player7", 99), ("player7", 95)], "player7 twice"),
            (&[("player7", 95), ("player10", 90)], "player10 the rank 2"),
            (&[("player7", 95), ("player9", 89)], "the score 89"),
            (&[("player9", 99), ("player7", 94)], "player7 has reached 95"),
            (&[("player9", 99), ("player8", 94)], "player7 has reached 95"),
        ] {
            assert!(check(page).unwrap_err().contains(fault), "{page:?}");
        }
    }

    #[test]
    fn points_must_count_once_unless_they_are_in_doubt() {
        let totals = Tracker { gains: vec![7, 0], in_doubt: vec![(1, 5)] };
        let scores = [[7, 10], [7, 15], [0, 10], [14, 10], [7, 20]];
        assert_eq!(scores.map(|it| totals.audit(&it).is_ok()), [true, true, false, false, false]);
    }
}
