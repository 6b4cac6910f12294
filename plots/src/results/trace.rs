//! Reads traces, which have a line of JSON for each call, and sorts their calls into groups.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use serde::Deserialize;
use serde_json::Value;
use splinter_text_file::Lines;

use super::check::{check_names, check_schema, typed};
use super::run::Amount;

const LINES_MAX: u64 = 2_000_000;
const GROUPS_MAX: usize = 240;
/// How many functions, and how many reasons, a group keeps count of.
const NAMES_MAX: usize = 100;
/// A trace is known by any of its first few lines, since the very first may be damaged.
const TELLING_LINES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Kept,
    PushedBack,
    StartedOnClient,
}

#[derive(Deserialize)]
struct Line {
    workload: Option<String>,
    placement: String,
    case: Option<String>,
    label: Option<String>,
    function: Option<String>,
    verdict: Verdict,
    reason: Option<String>,
    #[serde(default)]
    c_ns: Amount,
    #[serde(default)]
    n: Amount,
    #[serde(default)]
    d_ns: Amount,
    #[serde(default)]
    i_ns: Amount,
    #[serde(default)]
    threshold_ns: Amount,
}

pub(super) struct Call {
    pub(super) verdict: Verdict,
    pub(super) n: u64,
    pub(super) c_ns: f64,
    pub(super) threshold_ns: Option<f64>,
}

/// What the calls of a group have in common. What a line lacks is empty.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) workload: String,
    pub(super) placement: String,
    pub(super) case: String,
    pub(super) label: String,
}

/// The calls of one panel.
#[derive(Default)]
pub(super) struct Group {
    pub(super) key: Key,
    pub(super) calls: Vec<Call>,
    /// How many more calls there were, which lack c or n.
    pub(super) incomplete: usize,
    /// How many calls each function had.
    pub(super) functions: BTreeMap<String, usize>,
    /// How many calls had each reason.
    pub(super) reasons: BTreeMap<String, usize>,
}

/// The calls of any number of files.
#[derive(Default)]
pub(super) struct Traces {
    /// In the order of first appearance.
    pub(super) groups: Vec<Group>,
    places: HashMap<Key, usize>,
    lines: u64,
}

/// Whether a file that starts with this text is a trace.
pub(super) fn is_trace(head: &[u8]) -> bool {
    let lines = head.split(|byte| b"\r\n".contains(byte)).filter(|it| !it.trim_ascii().is_empty());
    let mut objects = lines.take(TELLING_LINES).flat_map(serde_json::from_slice::<Value>);
    objects.any(|it| it.get("verdict").is_some() && it.get("runs").is_none())
}

impl Traces {
    /// Holds one line at a time, since a trace may be far longer than other files.
    pub(super) fn read(&mut self, text: impl Read) -> Result<(), String> {
        let mut lines = Lines::open(text).map_err(|error| error.to_string())?;
        while let Some(line) = lines.next_line().map_err(|error| error.to_string())? {
            self.lines += 1;
            if self.lines > LINES_MAX {
                return Err(format!(
                    "with it the traces have more than {LINES_MAX} lines, the limit"
                ));
            }
            if !line.content().is_empty() {
                let added = parse(line.content()).and_then(|call| self.add(call));
                added.map_err(|cause| format!("line {}: {cause}", line.number))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, line: Line) -> Result<(), String> {
        let [workload, case, label, function, reason] =
            [line.workload, line.case, line.label, line.function, line.reason]
                .map(Option::unwrap_or_default);
        check_names([&workload, &line.placement, &case, &label, &function, &reason])?;
        let group = self.group(Key { workload, placement: line.placement, case, label })?;
        count(&mut group.functions, function);
        count(&mut group.reasons, reason);
        let Some((n, c_ns)) = line.n.0.zip(line.c_ns.0) else {
            group.incomplete += 1;
            return Ok(());
        };
        if n.fract() != 0.0 {
            return Err(format!("n: {n} is not a whole number"));
        }
        let from_costs = line.d_ns.0.zip(line.i_ns.0).map(|(d, i)| n * d - (d + i));
        let threshold_ns = line.threshold_ns.0.or(from_costs).map(|ns| ns.max(0.0));
        group.calls.push(Call { verdict: line.verdict, n: n as u64, c_ns, threshold_ns });
        Ok(())
    }

    fn group(&mut self, key: Key) -> Result<&mut Group, String> {
        if let Some(&at) = self.places.get(&key) {
            return Ok(&mut self.groups[at]);
        }
        if self.groups.len() == GROUPS_MAX {
            return Err(format!(
                "there are more than {GROUPS_MAX} combinations of placement and case, the limit"
            ));
        }
        self.places.insert(key.clone(), self.groups.len());
        Ok(self.groups.push_mut(Group { key, ..Group::default() }))
    }
}

fn parse(text: &str) -> Result<Line, String> {
    let json: Value = serde_json::from_str(text).map_err(|error| {
        // The parser sees each line as the first.
        format!("it is not JSON: {}", error.to_string().replace(" line 1 ", " "))
    })?;
    if !json.is_object() {
        return Err("it must be an object".into());
    }
    check_schema(&json)?;
    typed(&json)
}

fn count(counts: &mut BTreeMap<String, usize>, name: String) {
    if !name.is_empty() && (counts.len() < NAMES_MAX || counts.contains_key(&name)) {
        *counts.entry(name).or_default() += 1;
    }
}
