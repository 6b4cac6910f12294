//! Lines the windows of several processes up, through the store, with no need for a common clock.
//!
//! Each process writes a card and reads all the cards. It notes on its own whose it has seen, and
//! leaves once all note the same, so a card that a dead process left cannot start anyone. They
//! start within a pause and a round trip of each other.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Process;
use crate::{Error, Result, Target, fingerprint};

const TABLE: &str = "bench.meetings";

const PAUSE: Duration = Duration::from_millis(1);
const CARD_LIFETIME: Duration = Duration::from_secs(5);
const CARD_RENEWAL: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Card {
    /// Tells its writer from an earlier process of the same number.
    nonce: u64,
    /// A digest of the nonces, once it has seen a card of every process.
    seen: Option<String>,
    terms: Value,
}

/// Returns once every process has come to the meeting `name`, and fails unless all of them came
/// with the same `terms`.
pub(super) fn meet(
    target: &Target,
    name: &str,
    process: Process,
    terms: Value,
    wait_max: Duration,
) -> Result<()> {
    let client = target.blocking()?;
    let keys: Vec<_> = (0..process.count).map(|index| format!("{name}/{index}")).collect();
    let mut own = Card { nonce: time_ns(), seen: None, terms };
    let (deadline, mut renewal) = (Instant::now() + wait_max, Instant::now());
    loop {
        if Instant::now() >= renewal {
            renewal = Instant::now() + CARD_RENEWAL;
            let key = &keys[process.index as usize];
            client.put_for(TABLE, key, json!(own).to_string(), CARD_LIFETIME)?;
        }
        let cards = client.multiget(TABLE, &keys)?.into_iter();
        let cards: Vec<Option<Card>> = cards.map(|it| serde_json::from_slice(&it?).ok()).collect();
        check_terms(&cards, process, &own.terms)?;
        let nonces: Option<Vec<_>> = cards.iter().map(|it| Some(it.as_ref()?.nonce)).collect();
        let seen = nonces.map(fingerprint::of);
        if seen != own.seen {
            (own.seen, renewal) = (seen, Instant::now());
            continue;
        }
        let is_late = |card: &Option<Card>| card.as_ref().is_none_or(|card| card.seen != seen);
        let absent = cards.iter().position(Option::is_none);
        let Some(late) = absent.or_else(|| cards.iter().position(is_late)) else { return Ok(()) };
        if Instant::now() >= deadline {
            client.delete(TABLE, &keys[process.index as usize])?;
            let late = Process { index: late as u32, ..process };
            return Err(Error::Unfit(format!(
                "process {late} was not ready within {wait_max:?}; start every process, each with \
                 its own number"
            )));
        }
        std::thread::sleep(PAUSE);
    }
}

fn check_terms(cards: &[Option<Card>], process: Process, terms: &Value) -> Result<()> {
    for (index, card) in (0..).zip(cards) {
        let names = terms.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        if let Some(what) = card.as_ref().and_then(|it| first_difference(names, &it.terms, terms)) {
            let other = Process { index, ..process };
            let message =
                format!("process {other} has {what}; give every process the same options");
            return Err(Error::Unfit(message));
        }
    }
    Ok(())
}

pub(super) fn time_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// The first of the named fields in which two objects differ, in words.
pub(super) fn first_difference<'a>(
    mut names: impl Iterator<Item = &'a str>,
    theirs: &Value,
    ours: &Value,
) -> Option<String> {
    // A number that has been through JSON may be off in its last digit, so both go through it.
    let ours: Value = serde_json::from_str(&ours.to_string()).expect("it was just printed");
    let name = names.find(|name| theirs[name] != ours[name])?;
    Some(format!("{name} {}, not {}", theirs[name], ours[name]))
}

#[cfg(test)]
mod tests {
    use splinter_client::Client;
    use splinter_server::{Config, Server};

    use super::*;

    #[test]
    fn the_card_of_a_process_that_has_gone_starts_nobody() {
        let server = Server::start(Config::new().listen("127.0.0.1:0")).unwrap();
        let target = Target::new(Client::builder(), server.address());
        let left = Card { nonce: 1, seen: Some("earlier ones".into()), terms: json!({}) };
        target.blocking().unwrap().put(TABLE, "name/1", json!(left).to_string()).unwrap();
        let first = Process { series: 0, index: 0, count: 2 };
        let error = meet(&target, "name", first, json!({}), Duration::ZERO).unwrap_err();
        assert!(error.to_string().starts_with("process 2/2 was not ready"), "{error}");
    }
}
