//! Job queues with priorities, delays, leases, retries and dead letters.
//!
//! ```text
//! push ─▶ ready ─take─▶ leased ─finish─▶ gone
//!   │       ▲             │ fail, or the lease runs out
//!   └─▶ delayed ◀─────────┴─ after its last attempt ─▶ dead ─revive─▶ ready
//! ```
//!
//! A job is one record, in one of three ordered tables. Its value is its priority, its attempts so far,
//! the most that it may have and the length of some padding, each as 4 little-endian bytes. Its payload
//! and that padding follow. The padding makes up for the key's length, so a job takes the same memory in
//! every table, and a tenant that is at its quota can still work its queue off.
//!
//! | table | key |
//! | --- | --- |
//! | `queue.ready` | `(queue, -priority, id)` |
//! | `queue.timed` | `(queue, due_ms, id, lease)`, where `lease` is its attempt, or 0 for a delay |
//! | `queue.dead` | `(queue, id)` |
//!
//! Two more tables have 8 little-endian bytes for each queue. `queue.ids` has its last id. `queue.due`
//! has a time before which nothing in `queue.timed` is due. That seldom changes, so most takes need not
//! look at the leases, and a new lease wakes no worker.

#![no_std]

use core::fmt::Write;

use serde::Serialize;
use splinter_api::prelude::*;

const READY: Table = Table::ordered("queue.ready");
const TIMED: Table = Table::ordered("queue.timed");
const DEAD: Table = Table::ordered("queue.dead");
const IDS: Table = Table::new("queue.ids");
const DUE: Table = Table::new("queue.due");

const HEAD_BYTES: usize = 16;

/// The most that a key takes beside its queue's name.
const KEY_BYTES_MAX: usize = 25;

/// A take must be able to return any job, also through `FCALL_JSON`.
const PAYLOAD_BYTES_MAX: usize = 1_000_000;

const USUAL_ATTEMPTS: u32 = 5;
const USUAL_LEASE_MS: u64 = 30_000;

/// The delay after a first failure doubles with each further one, up to an hour.
const FIRST_RETRY_MS: u64 = 1000;
const RETRY_MS_MAX: u64 = 3_600_000;

/// Waits look ahead to a multiple of this, so that many of them watch the same range.
const HORIZON_STEP_MS: u64 = 1024;

/// A take makes up to this many jobs ready whose time has come, unless they are large.
const RELEASED_MAX: usize = 32;
const RELEASED_BYTES_MAX: usize = 1 << 20;

/// A job that has been taken.
#[derive(Debug, PartialEq, Serialize)]
pub struct Job {
    /// What `push` returned.
    pub id: u64,
    /// What `push` was given.
    pub payload: Vec<u8>,
    /// 1 the first time that it is taken.
    pub attempt: u32,
    /// What `finish`, `fail` and `extend` take.
    pub receipt: String,
}

/// How many jobs a queue has.
#[derive(Debug, PartialEq, Serialize)]
pub struct Counts {
    /// Those that are ready, and those whose delay or lease has run out, which a take may find dead.
    pub ready: u64,
    /// Those that are delayed or leased.
    pub later: u64,
    /// Those that have had their last attempt.
    pub dead: u64,
}

/// A job's value.
#[derive(Clone, Copy)]
struct Stored<'a> {
    priority: i32,
    attempts: u32,
    attempts_max: u32,
    payload: &'a [u8],
}

impl<'a> Stored<'a> {
    fn read(value: &'a [u8]) -> Result<Self> {
        let misfit = "a record is not a job";
        let (head, rest) = value.split_first_chunk::<HEAD_BYTES>().ok_or(misfit)?;
        let field = |place: usize| u32::from_le_bytes(head.as_chunks().0[place]);
        let payload = &rest[..rest.len().checked_sub(field(3) as usize).ok_or(misfit)?];
        Ok(Self { priority: field(0) as i32, attempts: field(1), attempts_max: field(2), payload })
    }

    /// Writes it under a key that begins with `queue`.
    fn put(self, db: &Db, table: Table<'_>, queue: &str, key: impl Key) -> Result<()> {
        let key = key.key_bytes();
        // The store rounds a key's length up to a multiple of 8, and a name may be escaped in it.
        let name_len = queue.len() + queue.bytes().filter(|&byte| byte <= 1).count();
        let padding =
            (name_len + KEY_BYTES_MAX).next_multiple_of(8) - key.as_ref().len().next_multiple_of(8);
        let head = [self.priority as u32, self.attempts, self.attempts_max, padding as u32];
        let mut value = db.alloc(table, key.as_ref(), HEAD_BYTES + self.payload.len() + padding)?;
        value[..HEAD_BYTES].copy_from_slice(head.map(u32::to_le_bytes).as_flattened());
        value[HEAD_BYTES..][..self.payload.len()].copy_from_slice(self.payload);
        value.put()
    }

    /// Makes it ready after a delay, or dead if it has had its last attempt.
    async fn schedule(self, db: &Db, queue: &str, id: u64, delay_ms: u64) -> Result<()> {
        match delay_ms {
            _ if self.attempts >= self.attempts_max => self.put(db, DEAD, queue, (queue, id)),
            0 => self.put(db, READY, queue, (queue, -i64::from(self.priority), id)),
            _ => {
                let due_ms = note_due(db, queue, delay_ms).await?;
                self.put(db, TIMED, queue, (queue, due_ms, id, 0))
            }
        }
    }

    /// Leases it for its present attempt, and returns the receipt.
    async fn lease(self, db: &Db, queue: &str, id: u64, lease_ms: u64) -> Result<String> {
        let due_ms = note_due(db, queue, lease_ms).await?;
        self.put(db, TIMED, queue, (queue, due_ms, id, self.attempts))?;
        let mut receipt = String::with_capacity(48);
        write!(receipt, "{id}-{}-{due_ms}", self.attempts)?;
        Ok(receipt)
    }
}

async fn number(db: &Db, table: Table<'_>, queue: &str) -> Result<Option<u64>> {
    db.get(table, queue).await?.map(|it| Ok(u64::from_le_bytes(*it.view()?))).transpose()
}

fn now_ms(db: &Db) -> u64 {
    db.now().as_millis() as u64
}

/// Returns the first millisecond by which this many will have passed, and has takes look out for it.
async fn note_due(db: &Db, queue: &str, after_ms: u64) -> Result<u64> {
    let due_ms = (db.now().as_micros() as u64).div_ceil(1000).saturating_add(after_ms);
    if number(db, DUE, queue).await?.is_none_or(|earliest_ms| due_ms < earliest_ms) {
        db.put(DUE, queue, due_ms.to_le_bytes())?;
    }
    Ok(due_ms)
}

/// Adds a job, and returns its id. A higher priority goes first, and then an older job. By default a job
/// has priority 0, no delay and 5 attempts.
pub async fn push(
    db: &Db,
    queue: &str,
    payload: &[u8],
    priority: Option<i32>,
    delay_ms: Option<u64>,
    attempts: Option<u32>,
) -> Result<u64> {
    let attempts_max = Some(attempts.unwrap_or(USUAL_ATTEMPTS)).filter(|&it| it > 0);
    let attempts_max = attempts_max.ok_or("a job needs at least one attempt")?;
    if payload.len() > PAYLOAD_BYTES_MAX {
        return Err(format!("a payload may have at most {PAYLOAD_BYTES_MAX} bytes").into());
    }
    let last = number(db, IDS, queue).await?;
    if last.is_none() {
        // This makes the tables now, when a refusal for lack of room strands no job. The key is no
        // queue's, since later calls of the same transaction see it.
        for table in [READY, TIMED, DEAD] {
            db.put_for(table, (0,), "", Duration::ZERO)?;
        }
        db.put(DUE, queue, 0_u64.to_le_bytes())?;
    }
    let id = 1 + last.unwrap_or(0);
    db.put(IDS, queue, id.to_le_bytes())?;
    let job = Stored { priority: priority.unwrap_or(0), attempts: 0, attempts_max, payload };
    job.schedule(db, queue, id, delay_ms.unwrap_or(0)).await.map(|()| id)
}

/// Takes the next job, and waits for up to `wait_ms` for one. Nobody else gets it until its lease runs
/// out, which by default is in 30 s.
pub async fn take(
    db: &Db,
    queue: &str,
    wait_ms: Option<u64>,
    lease_ms: Option<u64>,
) -> Result<Option<Job>> {
    let (first_ready, lease_ms) =
        (|| db.range(READY).prefix((queue,)).first(), lease_ms.unwrap_or(USUAL_LEASE_MS));
    let mut first = first_ready().await?;
    // A wait that no new lease can end need not depend on `DUE`, whose changes wake every worker.
    if let (None, Some(wait_ms)) = (&first, wait_ms)
        && wait_ms.saturating_add(HORIZON_STEP_MS) < lease_ms
        && !is_any_due(db, queue, wait_ms).await?
    {
        db.wait(Duration::from_millis(wait_ms)).await;
        return Ok(None);
    }
    let noted_ms = number(db, DUE, queue).await?.unwrap_or(u64::MAX);
    let (has_released, due_ms) = match noted_ms <= now_ms(db) {
        true => release_due(db, queue).await?,
        false => (false, noted_ms),
    };
    if has_released {
        first = first_ready().await?;
    }
    // If all that was due is now dead, a wait would undo that. The caller must then ask again.
    if let (None, Some(wait_ms), false) = (&first, wait_ms, has_released) {
        db.wake_at(Duration::from_millis(due_ms));
        db.wait(Duration::from_millis(wait_ms)).await;
        return Ok(None);
    }
    if due_ms != noted_ms {
        db.put(DUE, queue, due_ms.to_le_bytes())?;
    }
    let Some(row) = first else { return Ok(None) };
    let ((_, _, id), job) = (row.key_as::<(String, i64, u64)>()?, Stored::read(row.value())?);
    db.delete(READY, row.key())?;
    let attempt = job.attempts + 1;
    let receipt = Stored { attempts: attempt, ..job }.lease(db, queue, id, lease_ms).await?;
    Ok(Some(Job { id, payload: job.payload.into(), attempt, receipt }))
}

/// Tells whether a delay or lease has run out, and else has a wait for this long end when one does.
async fn is_any_due(db: &Db, queue: &str, wait_ms: u64) -> Result<bool> {
    let horizon_ms = now_ms(db).saturating_add(wait_ms).saturating_add(1) | (HORIZON_STEP_MS - 1);
    let soon = db.range(TIMED).prefix((queue,)).through((queue, horizon_ms));
    let Some(next) = soon.first().await? else { return Ok(false) };
    let (_, due_ms, _, _): (String, u64, u64, u32) = next.key_as()?;
    db.wake_at(Duration::from_millis(due_ms));
    Ok(due_ms <= now_ms(db))
}

/// Moves on some jobs whose delay or lease has run out. Tells whether there were any, and when the
/// next is due.
async fn release_due(db: &Db, queue: &str) -> Result<(bool, u64)> {
    let (mut released, mut bytes) = (0, 0);
    while let Some(row) = db.range(TIMED).prefix((queue,)).first().await? {
        let (_, due_ms, id, _): (String, u64, u64, u32) = row.key_as()?;
        if due_ms > now_ms(db) || released == RELEASED_MAX || bytes >= RELEASED_BYTES_MAX {
            return Ok((released > 0, due_ms));
        }
        db.delete(TIMED, row.key())?;
        Stored::read(row.value())?.schedule(db, queue, id, 0).await?;
        (released, bytes) = (released + 1, bytes + row.value().len());
    }
    Ok((released > 0, u64::MAX))
}

/// Ends a lease, and returns its job with its id, unless the lease has been lost.
async fn end_lease(db: &Db, queue: &str, receipt: &str) -> Result<Option<(u64, ReadBuf)>> {
    let mut numbers = receipt.split('-').map(|number| number.parse::<u64>().ok());
    let [Some(Some(id)), Some(Some(attempt @ 1..)), Some(Some(due_ms)), None] =
        [(); 4].map(|()| numbers.next())
    else {
        return Err("that is not a receipt which `take` or `extend` gave".into());
    };
    let key = (queue, due_ms, id, attempt);
    let Some(value) = db.get(TIMED, key).await? else { return Ok(None) };
    db.delete(TIMED, key)?;
    Ok(Some((id, value)))
}

/// Removes a job that is done. It returns false if the lease was lost, so that another worker gets the job.
pub async fn finish(db: &Db, queue: &str, receipt: &str) -> Result<bool> {
    Ok(end_lease(db, queue, receipt).await?.is_some())
}

/// Gives a job back, for a retry after `delay_ms` or for the dead letters. By default the delay is 1 s and
/// doubles with each attempt. It returns false if the lease was lost.
pub async fn fail(db: &Db, queue: &str, receipt: &str, delay_ms: Option<u64>) -> Result<bool> {
    let Some((id, value)) = end_lease(db, queue, receipt).await? else { return Ok(false) };
    let job = Stored::read(&value)?;
    let usual_ms = (FIRST_RETRY_MS << job.attempts.saturating_sub(1).min(20)).min(RETRY_MS_MAX);
    job.schedule(db, queue, id, delay_ms.unwrap_or(usual_ms)).await.map(|()| true)
}

/// Renews a lease from now, and returns its new receipt, unless it was lost.
pub async fn extend(
    db: &Db,
    queue: &str,
    receipt: &str,
    lease_ms: Option<u64>,
) -> Result<Option<String>> {
    let Some((id, value)) = end_lease(db, queue, receipt).await? else { return Ok(None) };
    Stored::read(&value)?.lease(db, queue, id, lease_ms.unwrap_or(USUAL_LEASE_MS)).await.map(Some)
}

/// Counts a queue's jobs. It can have subscribers.
#[read_only]
pub async fn counts(db: &Db, queue: &str) -> Result<Counts> {
    let (all, now) = (|table| db.range(table).prefix((queue,)), (queue, now_ms(db)));
    if let Some(next) = all(TIMED).after(now).first().await? {
        db.wake_at(Duration::from_millis(next.key_as::<(String, u64, u64, u32)>()?.1));
    }
    Ok(Counts {
        ready: all(READY).count().await? + all(TIMED).through(now).count().await?,
        later: all(TIMED).after(now).count().await?,
        dead: all(DEAD).count().await?,
    })
}

/// Returns the ids and payloads of up to `most` dead jobs, beyond the id `after`.
#[read_only]
pub async fn dead(
    db: &Db,
    queue: &str,
    most: usize,
    after: Option<u64>,
) -> Result<Vec<(u64, Vec<u8>)>> {
    let mut jobs = Vec::new();
    for row in
        db.range(DEAD).prefix((queue,)).after((queue, after.unwrap_or(0))).limit(most).await?
    {
        jobs.push((row.key_as::<(String, u64)>()?.1, Stored::read(row.value())?.payload.into()));
    }
    Ok(jobs)
}

/// Makes a dead job ready, with as many further attempts as it had at first. It returns false if there
/// is no such job.
pub async fn revive(db: &Db, queue: &str, id: u64) -> Result<bool> {
    let Some(value) = db.get(DEAD, (queue, id)).await? else { return Ok(false) };
    db.delete(DEAD, (queue, id))?;
    Stored { attempts: 0, ..Stored::read(&value)? }.schedule(db, queue, id, 0).await.map(|()| true)
}

/// Removes a dead job, and tells whether it was there.
pub async fn discard(db: &Db, queue: &str, id: u64) -> Result<bool> {
    let is_there = db.get(DEAD, (queue, id)).await?.is_some();
    db.delete(DEAD, (queue, id)).map(|()| is_there)
}

#[cfg(test)]
mod tests {
    use splinter_api::testing::TestDb;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn add(store: &TestDb, payload: &str, priority: i32, delay_ms: u64, attempts: u32) -> u64 {
        let (priority, delay_ms, attempts) = (Some(priority), Some(delay_ms), Some(attempts));
        let payload = payload.as_bytes();
        store.call(async |db| push(db, "q", payload, priority, delay_ms, attempts).await).unwrap()
    }

    fn next(store: &TestDb) -> Option<Job> {
        store.call(async |db| take(db, "q", None, Some(1000)).await).unwrap()
    }

    fn tally(store: &TestDb) -> [u64; 3] {
        let Counts { ready, later, dead } = store.call(async |db| counts(db, "q").await).unwrap();
        [ready, later, dead]
    }

    #[test]
    fn jobs_come_by_priority_and_then_by_age_and_only_from_their_own_queue() {
        let store = TestDb::new();
        for priority in [0, i32::MIN, i32::MAX, 0, -1] {
            add(&store, "", priority, 0, 1);
        }
        store.call(async |db| push(db, "q2", b"", Some(9), None, None).await).unwrap();
        let ids = Vec::from_iter(core::iter::from_fn(|| next(&store)).map(|job| job.id));
        assert_eq!(ids, [3, 1, 4, 5, 2]);
    }

    #[test]
    fn a_waiting_worker_gets_a_delayed_job_when_it_is_due_and_again_when_its_lease_runs_out() {
        let store = TestDb::new();
        for attempt in [1, 2] {
            let mut worker = store.start(async |db| take(db, "q", Some(60_000), Some(2000)).await);
            assert_eq!(worker.poll(), None);
            if attempt == 1 {
                add(&store, "mail", 0, 2000, 3);
            }
            store.advance(SECOND);
            assert_eq!(worker.poll(), None);
            store.advance(SECOND);
            let job = worker.poll().unwrap().unwrap().unwrap();
            assert_eq!((job.id, &*job.payload, job.attempt), (1, &b"mail"[..], attempt));
        }
    }

    #[test]
    fn a_wait_shorter_than_its_lease_gets_what_falls_due_in_it_and_nothing_later() {
        for (delay_ms, is_taken) in [(1, true), (2500, true), (5000, true), (5001, false)] {
            let store = TestDb::new();
            let mut worker = store.start(async |db| take(db, "q", Some(5000), None).await);
            assert_eq!(worker.poll(), None);
            add(&store, "", 0, delay_ms, 1);
            store.advance(Duration::from_millis(delay_ms.min(5000) - 1));
            assert_eq!(worker.poll(), None);
            store.advance(Duration::from_millis(1));
            assert_eq!(worker.poll().unwrap().unwrap().is_some(), is_taken, "{delay_ms}");
        }
    }

    #[test]
    fn only_the_last_lease_can_finish_a_job_and_only_once() {
        let store = TestDb::new();
        add(&store, "", 0, 0, 3);
        let lost = next(&store).unwrap().receipt;
        store.advance(SECOND);
        let old = next(&store).unwrap().receipt;
        let new = store.call(async |db| extend(db, "q", &old, Some(5000)).await).unwrap().unwrap();
        store.advance(4 * SECOND);
        assert_eq!(next(&store), None);
        let end = |receipt: &str| store.call(async |db| finish(db, "q", receipt).await);
        assert_eq!(
            [&lost, &old, &new, &new].map(|it| end(it)),
            [false, false, true, false].map(Ok)
        );
        assert!(["", "1-1", "1-0-5", "1-1-5-5", "a-1-5"].iter().all(|it| end(it).is_err()));
        assert_eq!(tally(&store), [0; 3]);
    }

    #[test]
    fn retries_back_off_and_end_among_the_dead_which_can_be_revived_or_discarded() {
        let store = TestDb::new();
        let id = add(&store, "poison", 0, 0, 3);
        let give_back = || {
            let receipt = next(&store).unwrap().receipt;
            assert_eq!(store.call(async |db| fail(db, "q", &receipt, None).await), Ok(true));
        };
        for seconds in [1, 2] {
            give_back();
            store.advance(seconds * SECOND - Duration::from_millis(1));
            assert_eq!((next(&store), tally(&store)), (None, [0, 1, 0]));
            store.advance(Duration::from_millis(1));
        }
        give_back();
        let listed = store.call(async |db| dead(db, "q", 9, None).await);
        assert_eq!(listed, Ok(vec![(id, b"poison".into())]));
        assert_eq!(store.call(async |db| revive(db, "q", id).await), Ok(true));
        for attempt in 1..=3 {
            assert_eq!(next(&store).unwrap().attempt, attempt);
            store.advance(SECOND);
        }
        let mut worker = store.start(async |db| take(db, "q", Some(1000), None).await);
        assert_eq!((worker.poll(), tally(&store)), (Some(Ok(None)), [0, 0, 1]));
        assert_eq!(
            [(); 2].map(|()| store.call(async |db| discard(db, "q", id).await)),
            [Ok(true), Ok(false)]
        );
    }
}
