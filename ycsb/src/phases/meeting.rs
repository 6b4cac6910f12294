//! Lines the windows of several processes up, through the store, with no need for a common clock.
//!
//! Each process writes a key to say that it is ready, and reads all the keys until none is absent.
//! They therefore start within a pause and a round trip of each other.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Process, first_difference};
use crate::{Error, Result, Target};

const TABLE: &str = "bench.meetings";

const PAUSE: Duration = Duration::from_millis(1);
/// A process that has given up or died stops counting as ready after this long.
const READY_LIFETIME: Duration = Duration::from_secs(5);
const READY_RENEWAL: Duration = Duration::from_secs(1);

/// Returns once every process has come to the meeting `name`, and fails unless all of them came
/// with the same `terms`.
pub(super) fn meet(
    target: &Target,
    name: &str,
    process: Process,
    terms: &Value,
    patience: Duration,
) -> Result<()> {
    let client = target.blocking()?;
    let keys: Vec<_> = (0..process.count).map(|index| format!("{name}/{index}")).collect();
    let (own_key, own_terms) = (&keys[process.index as usize], terms.to_string());
    let deadline = Instant::now() + patience;
    let mut renewal = Instant::now();
    loop {
        if Instant::now() >= renewal {
            renewal = Instant::now() + READY_RENEWAL;
            client.put_for(TABLE, own_key, &own_terms, READY_LIFETIME)?;
        }
        let mut absent = None;
        for (index, theirs) in (0..).zip(client.multiget(TABLE, &keys)?) {
            let other = Process { index, ..process };
            match theirs {
                Some(theirs) if theirs == own_terms.as_bytes() => {}
                Some(theirs) => return Err(disagreement(other, &theirs, terms)),
                None => absent = absent.or(Some(other)),
            }
        }
        let Some(absent) = absent else { return Ok(()) };
        if Instant::now() >= deadline {
            client.delete(TABLE, own_key)?;
            return Err(Error::Unfit(format!(
                "process {absent} was not ready within {patience:?}; start every process, each \
                 with its own number"
            )));
        }
        std::thread::sleep(PAUSE);
    }
}

fn disagreement(other: Process, theirs: &[u8], ours: &Value) -> Error {
    let theirs = serde_json::from_slice(theirs).unwrap_or(Value::Null);
    let names = ours.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let what = first_difference(names, &theirs, ours).unwrap_or_else(|| "other options".into());
    Error::Unfit(format!("process {other} has {what}; give every process the same options"))
}
