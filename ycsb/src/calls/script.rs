//! What a user's workload consists of, and the TOML file that says so.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};

/// The most entries of each kind, and the most calls of one set-up entry.
const ENTRIES_MAX: usize = 100;
const TIMES_MAX: u64 = 1_000_000_000;

/// Calls to set the data up, calls to measure, and calls to check the final state.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Script {
    /// What to install, each as for `ext install`.
    #[serde(skip_serializing)]
    pub extensions: Vec<PathBuf>,
    pub(super) setup: Vec<Entry>,
    pub(super) call: Vec<Entry>,
    pub(super) check: Vec<Entry>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub(super) function: String,
    #[serde(default)]
    pub(super) args: Vec<Word>,
    pub(super) tenant: Option<String>,
    /// For set-up.
    pub(super) times: Option<u64>,
    /// These two are for a measured call.
    pub(super) weight: Option<f64>,
    name: Option<String>,
    /// For a check.
    pub(super) expect: Option<Word>,
}

/// A value as it would be typed for `invoke`: text as it is, and anything else as JSON.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Word(pub(super) String);

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Float(number) => number.to_string(),
            toml::Value::Datetime(time) => time.to_string(),
            other => serde_json::to_string(&other).map_err(serde::de::Error::custom)?,
        }))
    }
}

impl Entry {
    /// Its row in the results.
    pub(super) fn name(&self) -> String {
        let tenant = self.tenant.as_ref().map(|tenant| format!("{tenant}/")).unwrap_or_default();
        self.name.clone().unwrap_or(tenant + &self.function)
    }

    fn check(&self, kind: &str) -> Result<(), String> {
        let keys = [
            ("times", self.times.is_some(), "setup"),
            ("weight", self.weight.is_some(), "call"),
            ("name", self.name.is_some(), "call"),
            ("expect", self.expect.is_some(), "check"),
        ];
        if let Some((key, _, home)) =
            keys.iter().find(|(_, is_given, home)| *is_given && *home != kind)
        {
            Err(format!("`{key}` belongs in [[{home}]]"))
        } else if !self.function.contains('.') {
            Err(format!("{:?} is not EXTENSION.FUNCTION", self.function))
        } else if self.weight.is_some_and(|weight| !(1e-9..=1e9).contains(&weight)) {
            Err("`weight` must be from 1e-9 to 1e9".into())
        } else if self.times.is_some_and(|times| !(1..=TIMES_MAX).contains(&times)) {
            Err(format!("`times` must be from 1 to {TIMES_MAX}"))
        } else {
            Ok(())
        }
    }
}

impl Script {
    /// Calls of one function, with no set-up and no check.
    pub fn of_one(function: &str, words: &[String]) -> Result<Self, String> {
        let args = words.iter().cloned().map(Word).collect();
        let entry = Entry { function: function.into(), args, ..Entry::default() };
        entry.check("call").map(|()| Self { call: vec![entry], ..Self::default() })
    }

    /// Reads a workload file.
    pub fn parse(text: &str) -> Result<Self, String> {
        let script: Self = toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            format!(
                "line {}: {}",
                1 + before.filter(|&byte| byte == b'\n').count(),
                error.message()
            )
        })?;
        for (kind, entries) in
            [("setup", &script.setup), ("call", &script.call), ("check", &script.check)]
        {
            if entries.len() > ENTRIES_MAX {
                return Err(format!("there are more than {ENTRIES_MAX} of [[{kind}]], the limit"));
            }
            for (entry, number) in entries.iter().zip(1..) {
                entry.check(kind).map_err(|why| format!("[[{kind}]] number {number}: {why}"))?;
            }
        }
        let names: Vec<_> = script.call.iter().map(Entry::name).collect();
        match (1..names.len()).find(|&at| names[..at].contains(&names[at])) {
            Some(at) => Err(format!("two calls are both {:?}; give each a `name`", names[at])),
            None if names.is_empty() => Err("there is no [[call]] to measure".into()),
            None => Ok(script),
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.setup.iter().chain(&self.call).chain(&self.check)
    }

    /// The extension of each function that it names.
    pub fn extension_names(&self) -> impl Iterator<Item = &str> {
        self.entries().filter_map(|entry| Some(entry.function.split_once('.')?.0))
    }

    /// Whether the arguments of a measured call have this name in braces.
    pub fn uses(&self, name: &str) -> bool {
        let forms = [format!("{{{name}}}"), format!(":{name}}}")];
        let mut words = self.call.iter().flat_map(|entry| &entry.args);
        words.any(|Word(word)| forms.iter().any(|form| word.contains(form)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_become_the_words_that_invoke_takes() {
        let text =
            "[[call]]\nfunction = 'a.b'\nargs = ['x', 7, 1e3, true, [1, '{zipf:9}'], {k = 'v'}]";
        let words: Vec<_> =
            Script::parse(text).unwrap().call.remove(0).args.into_iter().map(|it| it.0).collect();
        assert_eq!(words, ["x", "7", "1000", "true", r#"[1,"{zipf:9}"]"#, r#"{"k":"v"}"#]);
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        let call = "[[call]]\nfunction = 'a.b'\n";
        for (text, fault) in [
            (String::new(), "no [[call]]"),
            (format!("{call}wieght = 2"), "line 3: unknown field `wieght`"),
            (format!("{call}[[calls]]"), "line 3: unknown field `calls`"),
            (format!("{call}times = 2"), "[[call]] number 1: `times` belongs in [[setup]]"),
            (format!("{call}weight = nan"), "`weight` must be"),
            (format!("{call}weight = 0"), "`weight` must be"),
            (format!("{call}[[setup]]\nfunction = 'b'"), "[[setup]] number 1: \"b\" is not"),
            (format!("{call}[[setup]]\nfunction = 'a.b'\ntimes = 0"), "`times` must be"),
            (call.repeat(2), "give each a `name`"),
            (call.repeat(101), "more than 100"),
        ] {
            let error = Script::parse(&text).unwrap_err();
            assert!(error.contains(fault), "{error}");
        }
    }
}
