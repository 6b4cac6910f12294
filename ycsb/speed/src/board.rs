//! The entries of a leaderboard, which Splinter keeps in an ordered table and a peer in a sorted set.

use splinter_client::{Polled, Selection};

use crate::data::{Data, Operation, Shape, Work};

/// The ordered table of [`Shape::Sorted`], and the sorted set of both shapes.
pub const TABLE: &str = "board";

/// How far apart scores are when they are loaded.
const SPACING: i64 = 1000;

/// Room for a player's name.
pub type Name = [u8; 15];

/// The name of the player with this number.
#[inline]
pub fn name(mut player: u64, room: &mut Name) -> &str {
    room[..7].copy_from_slice(b"player:");
    for digit in room[7..].iter_mut().rev() {
        (*digit, player) = (b'0' + (player % 10) as u8, player / 10);
    }
    str::from_utf8(room).expect("it is ASCII")
}

/// Adds the next name of a page to the digest of those before it.
#[inline]
pub fn digest(before: u64, name: &[u8]) -> u64 {
    let digits = &name[name.len().saturating_sub(8)..];
    mix(before, digits.iter().fold(0, |number, digit| 10 * number + u64::from(digit & 15)))
}

#[inline]
fn mix(before: u64, player: u64) -> u64 {
    before.wrapping_mul(31).wrapping_add(player + 1)
}

impl Data {
    /// The score and the player that an operation enters, or the points that it adds and for whom.
    #[inline]
    pub fn entry(self, Operation { work, key, other, .. }: Operation) -> (i64, u64) {
        let place = self.link(key);
        match (work, self.shape) {
            (Work::Enter, Shape::Sorted) => (place as i64 * SPACING, self.link(place)),
            (Work::Enter, _) => (place as i64 * SPACING, key),
            // A player moves by up to a twentieth of the board.
            (Work::Score, _) => ((other as i64 - self.keys as i64 / 2) * SPACING / 10, key),
            _ => (0, key),
        }
    }

    /// The least score of the page that begins at this place.
    pub fn score_at(place: u64) -> i64 {
        place as i64 * SPACING
    }

    /// The digest of a page of [`Shape::Sorted`].
    #[inline]
    pub(crate) fn page(self, places: impl Iterator<Item = u64>) -> u64 {
        places.fold(0, |before, place| mix(before, self.link(place)))
    }

    /// A player's rank in [`Shape::Board`] when it is loaded.
    pub(crate) fn first_rank(self, player: u64) -> i64 {
        (self.keys - self.link(player)) as i64
    }

    /// The number that a get must find for each key, from the sums of what was done to each. On a
    /// board that is how far a player's rank has moved.
    pub fn numbers_to_find(self, sums: &[i64]) -> Vec<i64> {
        let mut numbers = sums.to_vec();
        if self.shape == Shape::Board {
            let score = |player: u64| Self::score_at(self.link(player)) + sums[player as usize];
            let mut order = Vec::from_iter((0..self.keys).map(|player| (score(player), player)));
            order.sort_unstable();
            for (rank, &(_, player)) in (1..).zip(order.iter().rev()) {
                numbers[player as usize] = rank - self.first_rank(player);
            }
        }
        numbers
    }

    #[inline(never)]
    pub(crate) fn submit_to_board(self, operation: Operation, tag: u64, client: &mut Polled) {
        let ((points, player), room) = (self.entry(operation), &mut [0; _]);
        let player = name(player, room);
        match operation.work {
            Work::Enter if self.shape == Shape::Sorted => {
                client.put(tag, TABLE, (points, player), "")
            }
            Work::Rank => client.invoke(tag, "leaderboard.rank", player),
            Work::Top(rows) => client.range(tag, TABLE, &Selection::ALL.rev().limit(rows.into())),
            Work::Page(rows) => {
                let page = Selection::ALL.from((Self::score_at(operation.key),)).limit(rows.into());
                client.range(tag, TABLE, &page);
            }
            _ => client.invoke(tag, "leaderboard.add", (player, points)),
        }
    }
}
