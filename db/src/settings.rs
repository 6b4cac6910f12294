//! The server's settings: their names, their values, and where each value came from.

use std::collections::BTreeMap;

use splinter_wire::{ErrorKind, Failure, Limit, Limits, control};

/// Where a value came from. At start-up a later one outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    Environment,
    Flag,
    /// `config set` on the running server.
    Command,
}

impl Origin {
    fn name(self) -> &'static str {
        match self {
            Self::Environment => "environment",
            Self::Flag => "flag",
            Self::Command => "config set",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    Workers,
    OverloadK,
    TenantMemoryBytes,
    Connections,
    TenantConnections,
    Limit(Limit),
}

impl Key {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let own = [
            Self::Workers,
            Self::OverloadK,
            Self::TenantMemoryBytes,
            Self::Connections,
            Self::TenantConnections,
        ];
        own.into_iter().chain(Limit::ALL.map(Self::Limit))
    }

    pub(crate) fn named(name: &str) -> Result<Self, Failure> {
        Self::all().find(|key| key.name() == name).ok_or_else(|| {
            let names = Self::all().map(Self::name).collect::<Vec<_>>().join(", ");
            Failure::new(
                ErrorKind::NotFound,
                format!("there is no setting {name:?}; there are {names}"),
            )
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Workers => "workers",
            Self::OverloadK => "overload-k",
            Self::TenantMemoryBytes => "tenant-memory-bytes",
            Self::Connections => "max-connections",
            Self::TenantConnections => "max-tenant-connections",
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
            Self::TenantMemoryBytes => {
                "the quota of a tenant with none of its own; 0 is no limit".into()
            }
            Self::Connections => "the limit on open connections".into(),
            Self::TenantConnections => "the limit on one tenant's open sessions".into(),
            Self::Limit(limit) => format!("the limit on {}", limit.subject()),
        }
    }

    /// Clients learn the limits when they connect, and threads are started once.
    fn is_live(self) -> bool {
        !matches!(self, Self::Workers | Self::Limit(_))
    }

    /// Every value is kept as a float, which is exact for the integers in these ranges.
    fn default(self) -> f64 {
        match self {
            Self::Workers => {
                std::thread::available_parallelism().map_or(1, usize::from).min(256) as f64
            }
            Self::OverloadK => 2.0,
            Self::TenantMemoryBytes => 0.0,
            Self::Connections => 10_000.0,
            Self::TenantConnections => 4096.0,
            Self::Limit(limit) => limit.setting().1 as f64,
        }
    }

    fn parse(self, text: &str) -> Result<f64, Failure> {
        let range = match self {
            Self::OverloadK => {
                let k = text.trim().parse().ok().filter(|k: &f64| k.is_finite() && *k > 0.0);
                return k.ok_or_else(|| self.misfit(text, "a number above 0, such as 2 or 0.5"));
            }
            Self::Workers => 1..=256,
            Self::TenantMemoryBytes => 0..=1 << 50,
            Self::Connections | Self::TenantConnections => 1..=1 << 20,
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

    fn misfit(self, text: &str, expected: &str) -> Failure {
        Failure::new(
            ErrorKind::Invalid,
            format!("{} must be {expected}, not {text:?}", self.name()),
        )
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings(BTreeMap<(&'static str, Origin), f64>);

impl Settings {
    /// Sets a value, or takes back the one from this origin.
    pub(crate) fn set(
        &mut self,
        key: Key,
        text: Option<&str>,
        origin: Origin,
    ) -> Result<(), Failure> {
        if origin == Origin::Command && !key.is_live() {
            let message = format!(
                "{0} cannot change on a running server; start it with --set {0}=VALUE",
                key.name()
            );
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        match text {
            Some(text) => self.0.insert((key.name(), origin), key.parse(text)?),
            None => self.0.remove(&(key.name(), origin)),
        };
        Ok(())
    }

    /// The value from the highest origin up to `highest`, and that origin's name.
    fn ranked(&self, key: Key, highest: Origin) -> (f64, &'static str) {
        let given =
            self.0.range((key.name(), Origin::Environment)..=(key.name(), highest)).next_back();
        given.map_or_else(
            || (key.default(), "default"),
            |((_, origin), value)| (*value, origin.name()),
        )
    }

    pub(crate) fn get(&self, key: Key) -> f64 {
        self.ranked(key, Origin::Command).0
    }

    pub(crate) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        for limit in Limit::ALL {
            limits[limit] = self.get(Key::Limit(limit)) as u64;
        }
        limits
    }

    pub(crate) fn describe(&self, key: Key) -> control::Setting {
        let (value, source) = self.ranked(key, Origin::Command);
        let note = self.0.contains_key(&(key.name(), Origin::Command)).then(|| {
            let (value, source) = self.ranked(key, Origin::Flag);
            format!("after a restart it will be {value}, from the {source}")
        });
        let (name, value) = (key.name().into(), value.to_string());
        control::Setting { key: name, value, source: source.into(), about: key.about(), note }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_outranks_the_environment_and_a_command_lasts_until_it_is_unset() {
        let mut settings = Settings::default();
        settings.set(Key::OverloadK, Some("8"), Origin::Flag).unwrap();
        settings.set(Key::OverloadK, Some("4"), Origin::Environment).unwrap();
        settings.set(Key::OverloadK, Some("0.5"), Origin::Command).unwrap();
        let described = settings.describe(Key::OverloadK);
        assert_eq!((&*described.value, &*described.source), ("0.5", "config set"));
        assert_eq!(described.note.unwrap(), "after a restart it will be 8, from the flag");
        settings.set(Key::OverloadK, None, Origin::Command).unwrap();
        assert_eq!(settings.get(Key::OverloadK), 8.0);
    }

    #[test]
    fn values_that_make_no_sense_are_refused_by_name() {
        let key_bytes = Key::Limit(Limit::KeyBytes);
        let misfits = ["0", "-1", "NaN", "inf", "", "two"].map(|text| (Key::OverloadK, text));
        for (key, text) in misfits.into_iter().chain([(Key::Workers, "1.5"), (key_bytes, "64KiB")])
        {
            assert!(key.parse(text).unwrap_err().message.starts_with(key.name()), "{text}");
        }
        assert_eq!(key_bytes.parse("8 KiB"), Ok(8192.0));
    }
}
