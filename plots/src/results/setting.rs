//! What a run was told to do. Runs are repeats of one another only if all of it is the same.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::check::check_names;
use crate::{Axis, Scale, Unit};

/// By name. What is `null` is absent, and a nested one has a dotted name.
pub(super) type Settings = BTreeMap<String, Value>;

const SETTINGS_MAX: usize = 200;

/// The fields beside `params` that are settings.
pub(super) const OF_A_RUN: [&str; 21] = [
    "label",
    "transport",
    "durability",
    "overload_k",
    "workers",
    "processes",
    "clients",
    "connections",
    "in_flight",
    "offered_rate",
    "seconds",
    "warm_up_seconds",
    "cores",
    "application_percent",
    "shift_ms",
    "build",
    "server_build",
    "server_host",
    "tls",
    "server_settings",
    "changed_settings",
];

/// What the names of the server's own settings begin with.
const OF_THE_SERVER: &str = "server_settings.";

/// Parameters that are measured: the calibrated lengths of loops, the neighbours' counters and the
/// times of a move. The parameters of `call` are named by its user, and none is measured.
const MEASURED: [&str; 5] = ["rounds", "heavy_rounds", "shift_rounds", "neighbours", "move"];

/// The settings that matter most, the foremost first: the name, an axis's label, and a short word.
const FOREMOST: [(&str, &str, &str); 12] = [
    ("offered_rate", "Offered rate", "offered rate"),
    ("compute_ns", "Compute per call", "compute"),
    ("reads", "Dependent reads per call", "reads"),
    ("tenants", "Tenants", "tenants"),
    ("overload_k", "Overload parameter k", "k"),
    ("records", "Records per call", "records"),
    ("keys", "Keys", "keys"),
    ("workers", "Server workers", "workers"),
    ("clients", "Client threads", "clients"),
    ("in_flight", "Calls in flight", "in flight"),
    ("transport", "Transport", "transport"),
    ("durability", "Durability", "durability"),
];

pub(super) fn of(run: &Value) -> Result<Settings, String> {
    let mut settings = Settings::new();
    OF_A_RUN.iter().for_each(|&name| insert(&mut settings, name.into(), &run[name]));
    if run["server_build"] == run["build"] {
        settings.remove("server_build");
    }
    insert(&mut settings, "interval_ms".into(), &run["timeline"][1]["start_ms"]);
    if !run["params"].is_null() {
        let params = run["params"].as_object().ok_or("its `params` must be an object")?;
        let is_set = |name: &str| run["workload"] == "call" || !MEASURED.contains(&name);
        for (name, value) in params.iter().filter(|(name, _)| is_set(name)) {
            let is_taken = settings.contains_key(name) || name == "machine";
            insert(
                &mut settings,
                if is_taken { format!("params.{name}") } else { name.clone() },
                value,
            );
        }
    }
    for (name, value) in &settings {
        check_names([name, &value.to_string()])?;
    }
    match settings.len() > SETTINGS_MAX {
        true => Err(format!("it has more than {SETTINGS_MAX} settings, the limit")),
        false => Ok(settings),
    }
}

fn insert(settings: &mut Settings, name: String, value: &Value) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(inner, it)| insert(settings, format!("{name}.{inner}"), it));
        }
        // Other tools write 2.0 as 2.
        Value::Number(number) => match number.as_f64() {
            Some(real) if real.abs() < 1e15 => drop(settings.insert(name, real.into())),
            _ => drop(settings.insert(name, value.clone())),
        },
        _ => drop(settings.insert(name, value.clone())),
    }
}

/// The names of the settings that are not the same in all, the foremost first. Where the server's
/// settings were not recorded, they are not known to differ.
pub(super) fn differing<'a>(all: impl Iterator<Item = &'a Settings> + Clone) -> Vec<&'a str> {
    let names: BTreeSet<_> = all.clone().flat_map(Settings::keys).map(String::as_str).collect();
    let is_recorded = |settings: &Settings, name: &str| {
        !name.starts_with(OF_THE_SERVER) || settings.keys().any(|it| it.starts_with(OF_THE_SERVER))
    };
    let differs = |name: &&str| {
        let mut values = all.clone().filter(|it| is_recorded(it, name)).map(|it| it.get(*name));
        values.next().is_some_and(|first| values.any(|value| value != first))
    };
    let mut names: Vec<_> = names.into_iter().filter(differs).collect();
    names.sort_by_key(|name| rank(name));
    names
}

/// What these settings are set to, in words. The user's own label comes first.
pub(super) fn label(settings: &Settings, names: &[&str]) -> String {
    let mut names = names.to_vec();
    names.sort_by_key(|name| *name != "label");
    let phrases =
        names.iter().filter_map(|name| match (name.split_once('.'), settings.get(*name)) {
            (Some(("changed_settings", _)), None) => None,
            (Some(("changed_settings", name)), Some(Value::Array(values))) if values.len() == 2 => {
                let [from, to] = [0, 1].map(|at| values[at].to_string().replace('"', ""));
                let how = if from == to { "and back".into() } else { format!("to {to}") };
                Some(format!("{name} changed from {from} {how}"))
            }
            // One that changed had no one value.
            (_, None) if settings.contains_key(&change_of(name)) => None,
            (_, value) => Some(phrase(name, value)),
        });
    phrases.collect::<Vec<_>>().join(", ")
}

fn change_of(name: &str) -> String {
    format!("changed_settings.{}", name.trim_start_matches(OF_THE_SERVER).replace('_', "-"))
}

/// Lower for a setting that matters more.
pub(super) fn rank(name: &str) -> usize {
    FOREMOST.iter().position(|(known, ..)| *known == name).unwrap_or(FOREMOST.len())
}

pub(super) fn is_foremost(name: &str) -> bool {
    rank(name) < FOREMOST.len()
}

fn word_and_unit(name: &str) -> (String, Unit) {
    let endings = [
        ("_ns", Unit::Nanoseconds),
        ("_us", Unit::Microseconds),
        ("_seconds", Unit::Seconds),
        ("_percent", Unit::Percent),
        ("_bytes", Unit::Bytes),
    ];
    let by_ending = endings.iter().find_map(|(end, unit)| Some((name.strip_suffix(end)?, *unit)));
    let (stem, unit) = match name {
        "offered_rate" => (name, Unit::PerSecond),
        _ if name.starts_with(OF_THE_SERVER) => (&name[OF_THE_SERVER.len()..], Unit::None),
        "seconds" => ("window", Unit::Seconds),
        "application_percent" => ("application's share of the client", Unit::Percent),
        _ => by_ending.unwrap_or((name, Unit::None)),
    };
    (FOREMOST.get(rank(name)).map_or_else(|| stem.replace('_', " "), |it| it.2.into()), unit)
}

pub(super) fn word(name: &str) -> String {
    word_and_unit(name).0
}

pub(super) fn axis(name: &str, scale: Scale) -> Axis {
    let (word, unit) = word_and_unit(name);
    Axis { label: FOREMOST.get(rank(name)).map_or(word, |it| it.1.into()), unit, scale }
}

/// Such as `compute 2 µs`. Values that differ read differently.
fn phrase(name: &str, value: Option<&Value>) -> String {
    let (word, unit) = word_and_unit(name);
    match value {
        None if name == "offered_rate" => "closed loop".into(),
        None => format!("no {word}"),
        Some(Value::String(text)) if name == "label" => text.clone(),
        Some(Value::String(text)) => format!("{word} {text}"),
        Some(value) => match value.as_f64().filter(|_| value.is_f64()) {
            Some(number) => {
                let unit_name = unit.left_unsaid().map(|it| format!(" {it}")).unwrap_or_default();
                let shown = match unit {
                    Unit::None | Unit::Bytes if number % 1e3 != 0.0 => number.to_string(),
                    _ => unit.show(number, 15),
                };
                format!("{word} {shown}{}", unit_name.replace(" %", "%"))
            }
            None => format!("{word} {value}"),
        },
    }
}
