//! The server's settings: their names, their values, and where each value came from.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use splinter_wire::channel::MTUS;
use splinter_wire::{ErrorKind, Failure, Limit, Limits, control};

/// The most that `batch-size` can be.
pub(crate) const BATCH_MAX: usize = 128;

/// The one of `names` that is most like `name`.
pub fn nearest_name<'a>(name: &str, names: &[&'a str]) -> &'a str {
    let name: String = name.chars().take(64).collect();
    let name = name.to_lowercase().replace('_', "-");
    // The first catches a slip of the fingers, and the second a word that was left out.
    let likeness = |known: &str| {
        strsim::normalized_damerau_levenshtein(&name, known)
            + f64::from(known.contains(&name)) / 4.0
    };
    let nearest = names.iter().max_by(|left, right| likeness(left).total_cmp(&likeness(right)));
    nearest.expect("there is a name")
}

/// Where a value came from. A later one outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    File,
    /// `config set` before the server started.
    Stored,
    Environment,
    Flag,
    /// `config set` on the running server.
    Command,
}

impl Origin {
    fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Environment => "environment",
            Self::Flag => "flag",
            Self::Stored | Self::Command => "config set",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    Workers,
    OverloadK,
    BatchSize,
    Pushback,
    ShipReads,
    MemoryBytes,
    SpillBytes,
    TenantMemoryBytes,
    Connections,
    TenantConnections,
    TenantWaiting,
    SessionTtlS,
    SlowCallMs,
    SyncWindowMs,
    SnapshotLogBytes,
    MinCopies,
    Mtu,
    Limit(Limit),
}

impl Key {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let own = [
            Self::Workers,
            Self::OverloadK,
            Self::BatchSize,
            Self::Pushback,
            Self::ShipReads,
            Self::MemoryBytes,
            Self::SpillBytes,
            Self::TenantMemoryBytes,
            Self::Connections,
            Self::TenantConnections,
            Self::TenantWaiting,
            Self::SessionTtlS,
            Self::SlowCallMs,
            Self::SyncWindowMs,
            Self::SnapshotLogBytes,
            Self::MinCopies,
            Self::Mtu,
        ];
        own.into_iter().chain(Limit::ALL.map(Self::Limit))
    }

    pub(crate) fn named(name: &str) -> Result<Self, Failure> {
        Self::all().find(|key| key.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(Self::name).collect();
            let (nearest, all) = (nearest_name(name, &names), names.join(", "));
            let message =
                format!("there is no setting {name:?}. The nearest is {nearest}, of {all}");
            Failure::new(ErrorKind::NotFound, message)
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Workers => "workers",
            Self::OverloadK => "overload-k",
            Self::BatchSize => "batch-size",
            Self::Pushback => "pushback",
            Self::ShipReads => "ship-reads",
            Self::TenantMemoryBytes => "tenant-memory-bytes",
            Self::Connections => "max-connections",
            Self::TenantConnections => "max-tenant-connections",
            Self::TenantWaiting => "max-tenant-waiting",
            Self::MemoryBytes => "max-memory-bytes",
            Self::SpillBytes => "spill-bytes",
            Self::MinCopies => "min-copies",
            Self::Mtu => "mtu",
            Self::SessionTtlS => "session-ttl-s",
            Self::SlowCallMs => "slow-call-ms",
            Self::SyncWindowMs => "sync-window-ms",
            Self::SnapshotLogBytes => "snapshot-log-bytes",
            Self::Limit(limit) => limit.setting().0,
        }
    }

    /// The environment variable that sets it.
    pub(crate) fn variable(self) -> String {
        format!("SPLINTER_{}", self.name().replace('-', "_").to_uppercase())
    }

    fn about(self) -> String {
        match self {
            Self::Workers => "threads that serve requests".into(),
            Self::OverloadK => "the larger, the sooner calls are pushed back".into(),
            Self::BatchSize => "the most new calls that a worker takes at once".into(),
            Self::Pushback => "whether calls placed by auto or asfp may leave the server".into(),
            Self::ShipReads => "whether a pushback carries the records that were read".into(),
            Self::TenantMemoryBytes => {
                "the quota of a tenant with none of its own; 0 is no limit".into()
            }
            Self::Connections => "the limit on open connections".into(),
            Self::TenantConnections => "the limit on one tenant's open sessions".into(),
            Self::TenantWaiting => {
                "the limit on one tenant's waiting calls and subscriptions".into()
            }
            Self::MemoryBytes => "the limit on the memory of all tenants; 0 is no limit".into(),
            Self::SpillBytes => "the most disk for values that do not fit in that memory".into(),
            Self::MinCopies => {
                "the fewest copies of an acknowledged write; 0 is 2 from three servers on, or else 1"
                    .into()
            }
            Self::Mtu => "the largest IP packet of a new datagram channel".into(),
            Self::SessionTtlS => "how long a session outlives its connection".into(),
            Self::SlowCallMs => "a call that takes this long is logged; 0 is none".into(),
            Self::SyncWindowMs => {
                "the most acknowledged work that a crash may lose; 0 syncs before each reply".into()
            }
            Self::SnapshotLogBytes => "the least log for which a snapshot is taken".into(),
            Self::Limit(limit) => format!("the limit on {}", limit.subject()),
        }
    }

    /// Clients learn the limits when they connect, and threads are started once.
    fn is_live(self) -> bool {
        !matches!(
            self,
            Self::Workers
                | Self::SpillBytes
                | Self::SyncWindowMs
                | Self::SnapshotLogBytes
                | Self::MinCopies
                | Self::Limit(_)
        )
    }

    /// Every value is kept as a float, which is exact for the integers in these ranges.
    fn default(self) -> f64 {
        match self {
            Self::Workers => {
                std::thread::available_parallelism().map_or(1, usize::from).min(256) as f64
            }
            Self::OverloadK => 2.0,
            Self::BatchSize => 32.0,
            Self::Pushback | Self::ShipReads => 1.0,
            // The rest is for buffers, calls, and the allocator's own waste.
            Self::MemoryBytes => (crate::memory::available_bytes() / 4 * 3) as f64,
            Self::SpillBytes | Self::TenantMemoryBytes | Self::SyncWindowMs | Self::MinCopies => {
                0.0
            }
            Self::Mtu => 1500.0,
            Self::SessionTtlS => 300.0,
            Self::SlowCallMs => 100.0,
            Self::SnapshotLogBytes => (64 << 20) as f64,
            Self::Connections => 10_000.0,
            Self::TenantConnections => 4096.0,
            Self::TenantWaiting => 65_536.0,
            Self::Limit(limit) => limit.setting().1 as f64,
        }
    }

    fn parse(self, text: &str) -> Result<f64, Failure> {
        let range = match self {
            Self::OverloadK => {
                let k = text.trim().parse().ok().filter(|k: &f64| k.is_finite() && *k > 0.0);
                return k.ok_or_else(|| self.misfit(text, "a number above 0, such as 2 or 0.5"));
            }
            Self::Pushback | Self::ShipReads => {
                return match &*text.trim().to_ascii_lowercase() {
                    "on" | "true" | "1" => Ok(1.0),
                    "off" | "false" | "0" => Ok(0.0),
                    _ => Err(self.misfit(text, "on or off")),
                };
            }
            Self::Workers => 1..=256,
            Self::BatchSize => 1..=BATCH_MAX as u64,
            Self::SpillBytes if splinter_wire::parse_size(text) != Some(0) => 256 << 10..=1 << 50,
            Self::MemoryBytes | Self::SpillBytes | Self::TenantMemoryBytes => 0..=1 << 50,
            Self::Mtu => *MTUS.start() as u64..=*MTUS.end() as u64,
            Self::SessionTtlS => 1..=7 * 86_400,
            Self::MinCopies => 0..=crate::cluster::GROUP_SERVERS_MAX as u64,
            Self::SlowCallMs => 0..=3_600_000,
            Self::SyncWindowMs => 0..=60_000,
            Self::SnapshotLogBytes => 4096..=1 << 50,
            Self::Connections | Self::TenantConnections => 1..=1 << 20,
            Self::TenantWaiting => 0..=splinter_wire::request::WAITING_MAX as u64,
            Self::Limit(limit) => limit.setting().2,
        };
        let is_size = self.name().ends_with("-bytes");
        let number =
            if is_size { splinter_wire::parse_size(text) } else { text.trim().parse().ok() };
        number.filter(|number| range.contains(number)).map(|number| number as f64).ok_or_else(
            || {
                let units = if is_size { ", which may end in KiB, MiB or GiB" } else { "" };
                self.misfit(
                    text,
                    &format!("a whole number from {} to {}{units}", range.start(), range.end()),
                )
            },
        )
    }

    fn show(self, value: f64) -> String {
        match self {
            Self::Pushback | Self::ShipReads => if value == 0.0 { "off" } else { "on" }.into(),
            _ => value.to_string(),
        }
    }

    fn misfit(self, text: &str, expected: &str) -> Failure {
        Failure::new(
            ErrorKind::Invalid,
            format!("{} must be {expected}, not {text:?}", self.name()),
        )
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    /// What counts now.
    given: BTreeMap<(&'static str, Origin), f64>,
    /// What the data directory holds for the next start, if there is one.
    stored: Option<BTreeMap<&'static str, f64>>,
    /// How often each value in force has changed.
    changes: BTreeMap<&'static str, u64>,
}

impl Settings {
    /// Sets a value before the server starts.
    pub(crate) fn set(&mut self, key: Key, text: &str, origin: Origin) -> Result<(), Failure> {
        self.given.insert((key.name(), origin), key.parse(text)?);
        Ok(())
    }

    /// Has `config set` last.
    pub(crate) fn make_lasting(&mut self) {
        self.stored.get_or_insert_default();
    }

    /// Takes a value that `config set` stored before the server started.
    pub(crate) fn restore(&mut self, key: Key, text: &str) -> Result<(), Failure> {
        self.stored.get_or_insert_default().insert(key.name(), key.parse(text)?);
        self.set(key, text, Origin::Stored)
    }

    /// What `config set` has set, in this run or, with a data directory, before it.
    pub(crate) fn stored(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let is_commanded = |origin| self.stored.is_none() && origin == Origin::Command;
        let commanded = self.given.iter().filter(move |((_, origin), _)| is_commanded(*origin));
        let stored = self.stored.iter().flatten().map(|(key, value)| (*key, *value));
        stored.chain(commanded.map(|((key, _), value)| (*key, *value)))
    }

    /// Does `config set` or, with no value, `config unset`.
    pub(crate) fn command(&mut self, key: Key, text: Option<&str>) -> Result<(), Failure> {
        let (name, value) = (key.name(), text.map(|text| key.parse(text)).transpose()?);
        match (&mut self.stored, value) {
            (Some(stored), Some(value)) => _ = stored.insert(name, value),
            (Some(stored), None) => _ = stored.remove(name),
            (None, _) if key.is_live() => {}
            (None, _) => {
                let message = format!(
                    "{name} cannot change on a running server; start it with --set {name}=VALUE"
                );
                return Err(Failure::new(ErrorKind::Invalid, message));
            }
        }
        if key.is_live() {
            let old = self.get(key);
            self.given.remove(&(name, Origin::Stored));
            self.given.remove(&(name, Origin::Command));
            self.given.extend(value.map(|value| ((name, Origin::Command), value)));
            *self.changes.entry(name).or_default() += u64::from(self.get(key) != old);
        }
        Ok(())
    }

    /// The value from the highest of these origins that has one, and that origin's name.
    fn ranked(&self, key: Key, origins: RangeInclusive<Origin>) -> Option<(f64, &'static str)> {
        let (lowest, highest) = origins.into_inner();
        let given = self.given.range((key.name(), lowest)..=(key.name(), highest)).next_back();
        given.map(|((_, origin), value)| (*value, origin.name()))
    }

    fn in_force(&self, key: Key) -> (f64, &'static str) {
        self.ranked(key, Origin::File..=Origin::Command)
            .unwrap_or_else(|| (key.default(), "default"))
    }

    fn after_restart(&self, key: Key) -> (f64, &'static str) {
        let stored = self.stored.as_ref().and_then(|stored| stored.get(key.name()));
        self.ranked(key, Origin::Environment..=Origin::Flag)
            .or(stored.map(|value| (*value, Origin::Stored.name())))
            .or_else(|| self.ranked(key, Origin::File..=Origin::File))
            .unwrap_or_else(|| (key.default(), "default"))
    }

    pub(crate) fn get(&self, key: Key) -> f64 {
        self.in_force(key).0
    }

    pub(crate) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        for limit in Limit::ALL {
            limits[limit] = self.get(Key::Limit(limit)) as u64;
        }
        limits
    }

    /// The value that a `config set` changes: the one in force, or else the one for the next start.
    pub(crate) fn settable(&self, key: Key) -> String {
        key.show(if key.is_live() { self.in_force(key) } else { self.after_restart(key) }.0)
    }

    pub(crate) fn stats(&self) -> BTreeMap<String, control::SettingStats> {
        let stats = |key: Key| control::SettingStats {
            value: key.show(self.get(key)),
            changes: self.changes.get(key.name()).copied().unwrap_or(0),
        };
        Key::all().map(|key| (key.name().into(), stats(key))).collect()
    }

    pub(crate) fn describe(&self, key: Key) -> control::Setting {
        let ((value, source), later) = (self.in_force(key), self.after_restart(key));
        let is_outranked =
            self.stored().any(|(name, _)| name == key.name()) && later.1 != "config set";
        let note = (later != (value, source) || is_outranked).then(|| {
            match (key.show(later.0), later.1) {
                (value, "config set") => format!("after a restart it will be {value}"),
                (value, source) => format!("after a restart it will be {value}, from the {source}"),
            }
        });
        let (name, value) = (key.name().into(), key.show(value));
        control::Setting { key: name, value, source: source.into(), about: key.about(), note }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_outranks_the_environment_and_a_command_lasts_until_it_is_unset() {
        let mut settings = Settings::default();
        settings.set(Key::OverloadK, "8", Origin::Flag).unwrap();
        settings.set(Key::OverloadK, "4", Origin::Environment).unwrap();
        settings.command(Key::OverloadK, Some("0.5")).unwrap();
        let described = settings.describe(Key::OverloadK);
        assert_eq!((&*described.value, &*described.source), ("0.5", "config set"));
        assert_eq!(described.note.unwrap(), "after a restart it will be 8, from the flag");
        settings.command(Key::OverloadK, None).unwrap();
        assert_eq!(settings.get(Key::OverloadK), 8.0);
    }

    #[test]
    fn a_stored_value_ranks_below_the_environment_and_one_read_at_start_up_waits_for_the_next() {
        let mut settings = Settings::default();
        settings.restore(Key::OverloadK, "3").unwrap();
        assert_eq!(settings.describe(Key::OverloadK).note, None);
        settings.set(Key::OverloadK, "4", Origin::Environment).unwrap();
        assert_eq!(settings.get(Key::OverloadK), 4.0);
        settings.command(Key::SyncWindowMs, Some("50")).unwrap();
        let described = settings.describe(Key::SyncWindowMs);
        assert_eq!(described.value, "0");
        assert_eq!(described.note.unwrap(), "after a restart it will be 50");
    }

    #[test]
    fn values_that_make_no_sense_are_refused_by_name() {
        let key_bytes = Key::Limit(Limit::KeyBytes);
        let misfits = ["0", "-1", "NaN", "inf", "", "two"].map(|text| (Key::OverloadK, text));
        let others = [
            (Key::Workers, "1.5"),
            (key_bytes, "64KiB"),
            (Key::BatchSize, "0"),
            (Key::SpillBytes, "100"),
            (Key::Pushback, "2"),
        ];
        for (key, text) in misfits.into_iter().chain(others) {
            assert!(key.parse(text).unwrap_err().message.starts_with(key.name()), "{text}");
        }
        assert_eq!(key_bytes.parse("8 KiB"), Ok(8192.0));
    }
}
