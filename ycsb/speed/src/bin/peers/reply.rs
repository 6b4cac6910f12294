//! A peer's reply, whatever its protocol.

use arrayvec::ArrayVec;
use splinter_speed::board;
use splinter_speed::data::{Answer, Operation, VALUE_BYTES, Work};
use splinter_speed::jobs::{LIST, PAYLOAD, Step};
use splinter_workloads::Error;

/// What a request gave.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Done,
    Number(u64),
    /// The digest of a list of players.
    Page(u64),
    Value(ArrayVec<u8, VALUE_BYTES>),
    Failed(String),
}

impl Reply {
    #[inline]
    pub(crate) fn value(bytes: &[u8]) -> Self {
        let too_long = |_| Self::Failed("the server gave a value that is too long".into());
        bytes.try_into().map_or_else(too_long, Self::Value)
    }

    #[inline]
    pub(crate) fn answer_to(&self, operation: &Operation) -> Result<Answer<'_>, Error> {
        let is_chase = matches!(operation.work, Work::Chase(_) | Work::NativeChase(_));
        Ok(match (self, operation.work) {
            (Self::Done, _) => Answer::Done,
            (Self::Value(job), Work::Job(_)) => Answer::Value(&job[..job.len().min(PAYLOAD.len())]),
            (Self::Number(_), Work::Job(Step::Load | Step::Push | Step::Offer)) => Answer::Done,
            // `BLPOP` gives the name of the list, and then the job.
            (&Self::Page(popped), Work::Job(Step::Await))
                if popped == board::digest(board::digest(0, LIST.as_bytes()), PAYLOAD) =>
            {
                Answer::Value(PAYLOAD)
            }
            (Self::Value(value), _) => match value[..].try_into() {
                Ok(key) if is_chase => Answer::Key(u64::from_be_bytes(key)),
                _ => Answer::Value(value),
            },
            (&Self::Number(state @ ..=0xffff), Work::Burn { .. }) => Answer::State(state as u16),
            // It is the payee's balance, which depends on the order of the transfers in flight.
            (Self::Number(_), Work::Transfer | Work::Enter) => Answer::Done,
            (&Self::Page(digest), _) => Answer::Page(digest),
            (&Self::Number(key), _) => Answer::Key(key),
            (Self::Failed(why), _) => return Err(Error::Unfit(why.clone())),
        })
    }
}

#[cfg(test)]
mod tests {
    use splinter_speed::data::{Data, Shape};

    use super::*;

    fn is_right(work: Work, reply: Reply) -> bool {
        let data = Data { shape: Shape::Links, keys: 10 };
        let operation = Operation { work, key: 3, other: 4, number: 0 };
        reply.answer_to(&operation).and_then(|answer| data.check(operation, answer)).is_ok()
    }

    #[test]
    fn a_loop_must_start_from_its_record_and_make_every_round() {
        let step = |state: u64, _| (state * 32_557 + 33_103) % 65_536;
        let reply = |start, rounds| Reply::Number((0..rounds).fold(start, step));
        for rounds in [0, 1, 6, 12_345] {
            // Among ten keys, 3 links to 4.
            let work = Work::Burn { rounds, yielding: false };
            assert!(is_right(work, reply(4, rounds)));
            for wrong in [reply(3, rounds), reply(4, rounds + 1), Reply::Done] {
                assert!(!is_right(work, wrong));
            }
        }
    }

    #[test]
    fn a_write_must_be_acknowledged() {
        assert!(is_right(Work::Put(1), Reply::Done) && !is_right(Work::Put(1), Reply::Number(0)));
        for work in [Work::Put(1), Work::Transfer] {
            assert!(!is_right(work, Reply::Failed("no".into())));
            assert!(!is_right(work, Reply::value(b"OK")));
        }
    }
}
