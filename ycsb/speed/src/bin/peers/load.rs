//! The one load generator, for every server: closed loops on one thread, which never sleeps.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use splinter_client::Polled;
use splinter_speed::data::{Answer, Data, Operation};

/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(60);

/// An operation that has been submitted.
#[derive(Clone, Copy)]
pub(crate) struct Flight {
    pub(crate) operation: Operation,
    sent: Instant,
}

/// A connection to one kind of server.
pub(crate) trait Pipe {
    fn submit(&mut self, data: Data, operation: Operation, tag: usize);

    /// Sends what was submitted, and reports the answers that have come. It does not wait.
    fn exchange(
        &mut self,
        flights: &[Flight],
        ended: impl FnMut(usize, Answer<'_>) -> Result<()>,
    ) -> Result<()>;
}

impl Pipe for Polled {
    #[inline]
    fn submit(&mut self, data: Data, operation: Operation, tag: usize) {
        data.submit(operation, tag as u64, self);
    }

    #[inline]
    fn exchange(
        &mut self,
        flights: &[Flight],
        mut ended: impl FnMut(usize, Answer<'_>) -> Result<()>,
    ) -> Result<()> {
        self.poll(Some(Duration::ZERO));
        while let Some(completion) = self.next_completion() {
            let tag = completion.tag as usize;
            ended(tag, flights[tag].operation.answer_in(&completion)?)?;
        }
        Ok(())
    }
}

/// Where a generator's operations come from, and where their answers go.
pub(crate) trait Script {
    /// The next operation for a connection, unless it has had its last.
    fn next(&mut self, line: usize, now: Instant) -> Option<Operation>;

    fn check(&mut self, operation: Operation, answer: Answer<'_>) -> Result<()>;

    /// Some operations of a connection have ended. The last of them was sent at `sent`.
    fn count(&mut self, _line: usize, _ended: usize, _sent: Instant, _now: Instant) {}
}

/// Keeps so many operations in flight on each connection, until the script has no more.
pub(crate) fn drive<P: Pipe>(
    data: Data,
    pipes: Vec<(P, usize)>,
    script: &mut impl Script,
) -> Result<()> {
    let line = |(pipe, depth)| (pipe, depth, Vec::new(), Vec::from_iter((0..depth).rev()));
    let mut lines: Vec<(P, usize, Vec<Flight>, Vec<usize>)> = pipes.into_iter().map(line).collect();
    let (mut heard, mut is_busy) = (Instant::now(), true);
    while std::mem::take(&mut is_busy) {
        for (number, (pipe, depth, flights, free)) in lines.iter_mut().enumerate() {
            let sent = Instant::now();
            ensure!(sent < heard + PATIENCE, "the server has been silent for {PATIENCE:?}");
            while let Some(&tag) = free.last()
                && let Some(operation) = script.next(number, sent)
            {
                free.pop();
                pipe.submit(data, operation, tag);
                match flights.get_mut(tag) {
                    Some(flight) => *flight = Flight { operation, sent },
                    None => flights.push(Flight { operation, sent }),
                }
            }
            let before = free.len();
            is_busy |= before < *depth;
            pipe.exchange(flights, |tag, answer| {
                free.push(tag);
                script.check(flights[tag].operation, answer)
            })?;
            if let [.., last] = free[before..] {
                heard = Instant::now();
                script.count(number, free.len() - before, flights[last].sent, heard);
            }
        }
    }
    Ok(())
}
