//! The counters and latencies of a set of calls, and their form in JSON.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer as _, V2DeflateSerializer};
use serde::Deserialize;
use serde::ser::{Error as _, Serialize, SerializeMap, Serializer};
use splinter_client::Place;

const LATENCY_NS_MAX: u64 = 1 << 47;
const SIGNIFICANT_DIGITS: u8 = 3;

/// What became of the calls that were sent within a window.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Saved")]
pub struct Tally {
    /// Calls that ended on the server.
    pub on_server: u64,
    /// Calls that ended on the client.
    pub on_client: u64,
    /// The part of `on_client` that began on the server.
    pub pushed_back: u64,
    /// Attempts that ended in a conflict.
    pub aborts: u64,
    /// Calls that got no answer or a wrong one. They are in no other counter but `aborts`.
    pub errors: u64,
    /// Calls that ended well within the window, whenever they were sent.
    pub(crate) ended_in_window: u64,
    window: Duration,
    latencies_ns: Histogram<u64>,
}

impl Tally {
    /// No calls, in a window of this length.
    pub fn new(window: Duration) -> Self {
        let latencies_ns = Histogram::new_with_max(LATENCY_NS_MAX, SIGNIFICANT_DIGITS);
        Self {
            on_server: 0,
            on_client: 0,
            pushed_back: 0,
            aborts: 0,
            errors: 0,
            ended_in_window: 0,
            window,
            latencies_ns: latencies_ns.expect("the bounds are valid"),
        }
    }

    /// Counts a call that gave the right answer.
    #[inline]
    pub fn record(&mut self, place: Place, latency_ns: u64) {
        self.on_server += u64::from(place == Place::Server);
        self.on_client += u64::from(place != Place::Server);
        self.pushed_back += u64::from(place == Place::PushedBack);
        self.latencies_ns.saturating_record(latency_ns);
    }

    /// Adds other calls of the same window.
    pub fn merge(&mut self, other: &Self) {
        self.on_server += other.on_server;
        self.on_client += other.on_client;
        self.pushed_back += other.pushed_back;
        self.aborts += other.aborts;
        self.errors += other.errors;
        self.ended_in_window += other.ended_in_window;
        self.latencies_ns.add(&other.latencies_ns).expect("all tallies have the same bounds");
    }

    /// Calls that gave the right answer.
    pub fn completed(&self) -> u64 {
        self.on_server + self.on_client
    }

    /// The rate at which calls ended well within the window.
    pub fn ops_per_s(&self) -> f64 {
        self.ended_in_window as f64 / self.window.as_secs_f64()
    }

    /// The latency that this fraction of the completed calls kept within, if there were any.
    pub fn latency_us(&self, quantile: f64) -> Option<f64> {
        (self.completed() > 0).then(|| self.latencies_ns.value_at_quantile(quantile) as f64 / 1e3)
    }
}

impl Serialize for Tally {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("completed", &self.completed())?;
        map.serialize_entry("on_server", &self.on_server)?;
        map.serialize_entry("on_client", &self.on_client)?;
        map.serialize_entry("pushed_back", &self.pushed_back)?;
        map.serialize_entry("aborts", &self.aborts)?;
        map.serialize_entry("errors", &self.errors)?;
        map.serialize_entry("ended_in_window", &self.ended_in_window)?;
        map.serialize_entry("window_ns", &(self.window.as_nanos() as u64))?;
        map.serialize_entry("ops_per_s", &self.ops_per_s())?;
        for (name, quantile) in [("p50_us", 0.5), ("p99_us", 0.99), ("p999_us", 0.999)] {
            map.serialize_entry(name, &self.latency_us(quantile))?;
        }
        // Every HdrHistogram library reads this form, so histograms merge across hosts.
        let mut bytes = Vec::new();
        let written = V2DeflateSerializer::new().serialize(&self.latencies_ns, &mut bytes);
        written.map_err(S::Error::custom)?;
        let base64 = BASE64_STANDARD.encode(bytes);
        let histogram =
            serde_json::json!({"format": "hdr-v2-deflate", "unit": "ns", "base64": base64});
        map.serialize_entry("histogram", &histogram)?;
        map.end()
    }
}

/// The fields of the JSON from which the others follow.
#[derive(Deserialize)]
struct Saved {
    on_server: u64,
    on_client: u64,
    pushed_back: u64,
    aborts: u64,
    errors: u64,
    ended_in_window: u64,
    window_ns: std::num::NonZeroU64,
    histogram: SavedHistogram,
}

#[derive(Deserialize)]
struct SavedHistogram {
    base64: String,
}

impl TryFrom<Saved> for Tally {
    type Error = &'static str;

    fn try_from(saved: Saved) -> Result<Self, Self::Error> {
        const DAMAGED: &str = "a histogram is damaged";
        let Saved { on_server, on_client, pushed_back, aborts, errors, ended_in_window, .. } =
            saved;
        let empty = Self::new(Duration::from_nanos(saved.window_ns.get()));
        let mut tally =
            Self { on_server, on_client, pushed_back, aborts, errors, ended_in_window, ..empty };
        let bytes = BASE64_STANDARD.decode(saved.histogram.base64).or(Err(DAMAGED))?;
        let read: Histogram<u64> =
            Deserializer::new().deserialize(&mut &*bytes).or(Err(DAMAGED))?;
        tally.latencies_ns.add(read).or(Err(DAMAGED))?;
        Ok(tally)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_tallies_keep_every_call_and_a_histogram_that_can_be_read_back() {
        let [mut first, mut second] = [(); 2].map(|()| Tally::new(Duration::from_secs(2)));
        (0..98).for_each(|_| first.record(Place::Server, 1_000));
        second.record(Place::Client, 2_000);
        second.record(Place::PushedBack, 2_000);
        (first.ended_in_window, second.ended_in_window, second.aborts) = (98, 2, 5);
        first.merge(&second);

        let json = serde_json::to_value(&first).unwrap();
        let counters = ["completed", "on_server", "on_client", "pushed_back", "aborts"];
        assert_eq!(counters.map(|name| json[name].as_u64().unwrap()), [100, 98, 2, 1, 5]);
        let figures = ["ops_per_s", "p50_us", "p99_us"];
        assert_eq!(figures.map(|name| json[name].as_f64().unwrap()), [50.0, 1.0, 2.0]);
        let bytes = BASE64_STANDARD.decode(json["histogram"]["base64"].as_str().unwrap()).unwrap();
        let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &*bytes).unwrap();
        assert_eq!((histogram.len(), histogram.max()), (100, 2_000));
        let read: Tally = serde_json::from_value(json.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), json);
    }

    #[test]
    fn no_calls_have_no_latency() {
        let json = serde_json::to_value(Tally::new(Duration::from_secs(1))).unwrap();
        assert_eq!(json.get("p50_us"), Some(&serde_json::Value::Null));
    }
}
