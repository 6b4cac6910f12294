//! Jobs through the bundled queue. One that is lost, repeated or changed shows in the final count.

use std::collections::HashMap;

use rand::RngExt;
use serde::{Deserialize, Serialize};
use splinter_client::{Completion, Polled};

use crate::error::expect;
use crate::{Benchmark, Error, Random, Result, Target, Workload};

/// The workload touches no other queue.
const NAME: &str = "splinter-bench";
const TABLES: [&str; 3] = ["queue.ready", "queue.timed", "queue.dead"];

/// Where the payload lies in a job's record.
const PAYLOAD: std::ops::Range<usize> = 16..24;

const PRIORITIES: i32 = 3;
const WAIT_MS: u64 = 10_000;

/// No lease runs out during a run.
const LEASE_MS: u64 = 86_400_000;

/// Each operation pushes a job, takes the next one, and finishes that.
#[derive(Debug)]
pub struct Queue {
    /// How many jobs stand in the queue throughout.
    backlog: u64,
    /// All the trackers that have been handed in.
    totals: Tracker,
}

/// One operation.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    /// The payload of its own job, which tells that from others.
    payload: u64,
    priority: i32,
    stage: Stage,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Push,
    Take,
    /// It has taken the job with this payload.
    Finish(u64),
}

/// The payloads of a client's jobs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tracker {
    pushed: Vec<u64>,
    finished: Vec<u64>,
    /// Those of calls whose outcome is unknown.
    perhaps_pushed: Vec<u64>,
    perhaps_finished: Vec<u64>,
}

#[derive(Deserialize)]
struct Job<'a> {
    payload: &'a [u8],
    receipt: &'a str,
}

fn payload_of(bytes: &[u8]) -> Option<u64> {
    bytes.try_into().ok().map(u64::from_le_bytes)
}

impl Tracker {
    /// Passes if each job has been finished once or is still there, and none has come from nowhere.
    fn audit(&self, backlog: u64, left: &[u64]) -> Result<()> {
        // For each payload, the least and the most jobs that can be unaccounted for.
        let mut bounds: HashMap<u64, [i64; 2]> = (0..backlog).map(|it| (it, [1, 1])).collect();
        for (payloads, change) in [
            (&*self.pushed, [1, 1]),
            (&self.perhaps_pushed, [0, 1]),
            (&self.perhaps_finished, [-1, 0]),
            (&self.finished, [-1, -1]),
            (left, [-1, -1]),
        ] {
            for &payload in payloads {
                let [least, most] = bounds.entry(payload).or_default();
                (*least, *most) = (*least + change[0], *most + change[1]);
            }
        }
        let wrong = bounds.into_iter().filter(|(_, [least, most])| *least > 0 || *most < 0).min();
        wrong.map_or(Ok(()), |(payload, [least, _])| {
            let what =
                if least > 0 { "is lost" } else { "has come out more often than it went in" };
            Err(Error::Mismatch(format!("the job with the payload {payload} {what}")))
        })
    }
}

impl Queue {
    /// A queue in which this many jobs stand throughout.
    pub fn new(backlog: u64) -> Self {
        Self { backlog, totals: Tracker::default() }
    }
}

fn push(payload: u64, priority: i32, tag: u64, client: &mut Polled) {
    client.invoke(tag, "queue.push", (NAME, &payload.to_le_bytes()[..], priority));
}

impl Workload for Queue {
    type Operation = Round;
    type Tracker = Tracker;

    fn next(&self, _: &mut Tracker, random: &mut Random) -> Round {
        let (payload, priority) = (random.random(), random.random_range(0..PRIORITIES));
        Round { payload, priority, stage: Stage::Push }
    }

    fn submit(&self, round: &Round, tag: u64, client: &mut Polled) {
        push(round.payload, round.priority, tag, client);
    }

    fn follow_up(
        &self,
        tracker: &mut Tracker,
        round: &mut Round,
        end: &Completion,
        client: &mut Polled,
    ) -> bool {
        match round.stage {
            Stage::Push if end.status().is_ok() => {
                tracker.pushed.push(round.payload);
                client.invoke(end.tag, "queue.take", (NAME, WAIT_MS, LEASE_MS));
                round.stage = Stage::Take;
            }
            Stage::Take => {
                let Ok(Job { payload, receipt }) = end.result() else { return false };
                let Some(payload) = payload_of(payload) else { return false };
                client.invoke(end.tag, "queue.finish", (NAME, receipt));
                round.stage = Stage::Finish(payload);
            }
            Stage::Push | Stage::Finish(_) => return false,
        }
        true
    }

    fn check_answer(&self, tracker: &mut Tracker, round: &Round, end: &Completion) -> Result<()> {
        let is_in_doubt = end.status().is_err_and(|error| error.may_have_taken_effect());
        match round.stage {
            Stage::Push => {
                tracker.perhaps_pushed.extend(is_in_doubt.then_some(round.payload));
                end.status().map_err(|error| Error::of_call("queue.push", error))
            }
            Stage::Take => {
                end.status().map_err(|error| Error::of_call("queue.take", error))?;
                Err(Error::Mismatch(
                    "queue.take gave no job of the workload's, after a push".into(),
                ))
            }
            Stage::Finish(payload) => {
                tracker.perhaps_finished.extend(is_in_doubt.then_some(payload));
                expect("queue.finish", end.result(), true)?;
                tracker.finished.push(payload);
                Ok(())
            }
        }
    }
}

impl Benchmark for Queue {
    fn name(&self) -> &'static str {
        "queue"
    }

    fn params(&self) -> serde_json::Value {
        serde_json::json!({ "keys": self.backlog, "priorities": PRIORITIES })
    }

    fn functions(&self) -> &[&'static str] {
        &["queue"]
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        self.totals = Tracker::default();
        target.install("queue", splinter_ext::QUEUE)?;
        let (client, passes) = (target.blocking()?, |end: &Completion| Ok(end.status()?));
        for table in TABLES {
            let old = client.range(table).prefix((NAME,)).scan().collect::<Result<Vec<_>, _>>()?;
            target.pipeline(
                &old,
                |row, tag, it| it.delete(tag, table, row.key()),
                |_, it| passes(it),
            )?;
        }
        let payloads = Vec::from_iter(0..self.backlog);
        target.pipeline(&payloads, |&job, tag, it| push(job, 0, tag, it), |_, it| passes(it))
    }

    fn new_tracker(&self) -> Tracker {
        Tracker::default()
    }

    fn check_state(&mut self, target: &Target, trackers: Vec<Tracker>) -> Result<()> {
        for Tracker { pushed, finished, perhaps_pushed, perhaps_finished } in trackers {
            self.totals.pushed.extend(pushed);
            self.totals.finished.extend(finished);
            self.totals.perhaps_pushed.extend(perhaps_pushed);
            self.totals.perhaps_finished.extend(perhaps_finished);
        }
        let (client, mut left) = (target.blocking()?, Vec::new());
        for table in TABLES {
            for row in client.range(table).prefix((NAME,)).scan() {
                let payload = row?.value().get(PAYLOAD).and_then(payload_of);
                left.push(
                    payload.ok_or_else(|| Error::Mismatch(format!("{table} has a stranger")))?,
                );
            }
        }
        self.totals.audit(self.backlog, &left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_is_lost_or_finished_twice_fails_and_one_in_doubt_may_go_either_way() {
        let (pushed, finished) = (vec![7, 8], vec![0, 7]);
        let totals =
            Tracker { pushed, finished, perhaps_pushed: vec![9], perhaps_finished: vec![8] };
        for left in [&[1][..], &[1, 8], &[1, 8, 9]] {
            assert!(totals.audit(2, left).is_ok(), "{left:?}");
        }
        for (left, words) in
            [(&[8][..], "1 is lost"), (&[1, 7], "7 has come"), (&[1, 9, 9], "9 has")]
        {
            assert!(totals.audit(2, left).unwrap_err().to_string().contains(words), "{left:?}");
        }
    }
}
