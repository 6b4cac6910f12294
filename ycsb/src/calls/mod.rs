//! A user's own functions as a workload. Nothing here knows what they should answer, so only the
//! user's check functions can verify a run.

mod arguments;
mod script;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand::{Rng, RngExt};
use rand_distr::weighted::WeightedAliasIndex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use splinter_artifact::values::{JsonValue, Value, convert_word};
use splinter_artifact::{Artifact, Signature};
use splinter_client::control::{Answer, Command, Extension};
use splinter_client::{Completion, Polled, Replace, Session};

use self::arguments::{Arguments, Names, fixed_word};
pub use self::script::Script;
use self::script::{Entry, Word};
use crate::{Benchmark, Error, Process, Random, Result, Target, Workload, fingerprint};

/// How many set-up calls are listed at a time.
const SET_UP_BATCH: u64 = 1 << 16;

/// An extension for each tenant of a workload.
#[derive(Clone, Debug)]
pub enum Code {
    /// The user's own, which must be the one that runs.
    Own(Arc<Artifact>),
    /// A bundled one by its name, for a tenant that has none of that name.
    Bundled(&'static str, &'static [u8]),
}

/// Calls that are drawn by weight from a [`Script`].
#[derive(Debug)]
pub struct Calls {
    title: String,
    script: Script,
    code: Vec<Code>,
    /// The script's tenants. `None` is the target's own.
    tenants: Vec<Option<String>>,
    /// What each of them has installed.
    installed: Vec<Vec<Extension>>,
    swept: Vec<(String, String)>,
    shares: WeightedAliasIndex<f64>,
    /// These have an item for each measured call of the script.
    names: Vec<&'static str>,
    arguments: Vec<(usize, Arguments)>,
    answered: Vec<u64>,
    /// How many clients it has had.
    clients: AtomicU64,
}

/// What one client has been told.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tracker {
    answered: Vec<u64>,
    #[serde(skip)]
    sessions: Vec<Session>,
    /// Runs of one repeat share their seed and their data. This keeps each from drawing the
    /// arguments of the one before, which would find everything there that it was to add.
    #[serde(skip)]
    salt: u64,
}

impl Calls {
    /// The parameters of its results, which no swept value may be named.
    pub const PARAMS: [&str; 4] = ["calls", "script", "code", "checks"];

    /// The workload, whose names in braces have the values `swept`.
    pub fn new(title: &str, script: Script, code: Vec<Code>, swept: Vec<(String, String)>) -> Self {
        let tenants: BTreeSet<_> = script.entries().map(|entry| entry.tenant.clone()).collect();
        let weights = script.call.iter().map(|entry| entry.weight.unwrap_or(1.0)).collect();
        Self {
            title: title.into(),
            code,
            tenants: tenants.into_iter().collect(),
            installed: Vec::new(),
            swept,
            shares: WeightedAliasIndex::new(weights).expect("the weights are positive"),
            names: script.call.iter().map(|entry| &*entry.name().leak()).collect(),
            arguments: Vec::new(),
            answered: vec![0; script.call.len()],
            clients: AtomicU64::new(0),
            script,
        }
    }

    /// Gives the names in braces other values for later runs.
    pub fn sweep_to(&mut self, swept: &[(String, String)]) -> Result<()> {
        self.swept = swept.into();
        let value_of = |name: &str| Some(swept.iter().find(|it| it.0 == name)?.1.clone());
        let names = Names { times: None, value_of: &value_of };
        let bind = |entry| Ok((self.tenant_of(entry), self.arguments_of(entry, &names)?));
        self.arguments = self.script.call.iter().map(bind).collect::<Result<_>>()?;
        Ok(())
    }

    fn tenant_of(&self, entry: &Entry) -> usize {
        self.tenants.binary_search(&entry.tenant).expect("it was listed")
    }

    fn signature(&self, entry: &Entry) -> Result<&Signature> {
        let (name, function) = entry.function.split_once('.').expect("the script was checked");
        let mut installed = self.installed[self.tenant_of(entry)].iter().map(|it| &it.manifest);
        let functions = &installed
            .find(|manifest| manifest.name == name)
            .ok_or_else(|| {
                Error::Misuse(format!("there is no extension {name:?}; give its folder with --ext"))
            })?
            .functions;
        functions.iter().find(|signature| signature.name == function).ok_or_else(|| {
            let names: Vec<_> = functions.iter().map(|it| it.name.as_str()).collect();
            Error::Misuse(format!(
                "{name} has no function {function:?}; it has {}",
                names.join(", ")
            ))
        })
    }

    fn arguments_of(&self, entry: &Entry, names: &Names<'_>) -> Result<Arguments> {
        let signature = self.signature(entry)?;
        let words: Vec<_> = entry.args.iter().map(|Word(word)| word.clone()).collect();
        Arguments::new(&words, &signature.parameters, names).map_err(|why| {
            Error::Misuse(format!(
                "in the call of {}, {why}\nthe function is {signature}",
                entry.function
            ))
        })
    }

    /// Learns the functions' signatures, and checks the calls and the checks against them.
    fn bind(&mut self, target: &Target) -> Result<()> {
        let list = |tenant: &Option<String>| match target
            .beside(tenant.as_deref())
            .ask(&Command::ListExtensions { name: None }, &[])?
        {
            Answer::Extensions { extensions } => Ok(extensions),
            _ => Err(Error::Unfit("the server did not list its extensions".into())),
        };
        self.installed = self.tenants.iter().map(list).collect::<Result<_>>()?;
        self.script.check.iter().try_for_each(|entry| self.check_of(entry).map(drop))?;
        self.sweep_to(&self.swept.clone())
    }

    /// A check's arguments, and the result that it must have if the script gives one.
    fn check_of(&self, entry: &Entry) -> Result<(Arguments, Option<Value>)> {
        let value_of = |text: &str| {
            let name = text.strip_prefix("answered:")?;
            Some(self.answered[self.names.iter().position(|it| *it == name)?].to_string())
        };
        let names = Names { times: None, value_of: &value_of };
        let result = &self.signature(entry)?.result;
        let expected = entry.expect.as_ref().map(|Word(word)| {
            let value = fixed_word(word, &names)
                .and_then(|it| convert_word("expect", result, it.as_bytes()));
            value.map_err(|why| Error::Misuse(format!("in the check {}, {why}", entry.function)))
        });
        Ok((self.arguments_of(entry, &names)?, expected.transpose()?))
    }

    fn run_check(&self, entry: &Entry, target: &Target) -> Result<()> {
        let (function, (arguments, expected)) = (&entry.function, self.check_of(entry)?);
        let client = target.beside(entry.tenant.as_deref()).blocking()?;
        let found = client.invoke::<Value>(function, arguments.drawn(0));
        let found = found.map_err(|error| Error::of_call(function, error))?;
        // As JSON, the fields of a struct have no order.
        let json = |value: &Value| json!(JsonValue(value));
        let found = json(&found.conformed(&self.signature(entry)?.result));
        match expected.as_ref().map(json).or(found.is_boolean().then_some(json!(true))) {
            Some(expected) if found != expected => {
                Err(Error::Mismatch(format!("{function} gave {found}; expected {expected}")))
            }
            _ => Ok(()),
        }
    }

    fn run_set_up(&self, entry: &Entry, target: &Target) -> Result<()> {
        let (function, times) = (&entry.function, entry.times.unwrap_or(1));
        let arguments =
            self.arguments_of(entry, &Names { times: Some(times), value_of: &|_| None })?;
        for first in (0..times).step_by(SET_UP_BATCH as usize) {
            target.beside(entry.tenant.as_deref()).pipeline(
                &Vec::from_iter(first..times.min(first + SET_UP_BATCH)),
                |&index, tag, client| client.invoke(tag, function, arguments.drawn(index)),
                |index, completion| {
                    let what = format_args!("{function} with index {index}");
                    completion.status().map_err(|error| Error::of_call(what, error))
                },
            )?;
        }
        Ok(())
    }
}

/// A benchmark must neither change the code of a tenant that is in use, nor measure other code.
fn install_own(artifact: &Artifact, target: &Target) -> Result<()> {
    let install = Command::Install { source: None, replace: Replace::Never };
    match target.ask(&install, artifact.bytes())? {
        Answer::Installed { extension, .. } if extension.hash == artifact.hash().to_string() => {
            Ok(())
        }
        _ => Err(Error::Unfit(format!(
            "the tenant has another version of {}, and a benchmark replaces none; measure that one \
             by naming no extension to install, or use another tenant",
            artifact.manifest().name
        ))),
    }
}

impl Workload for Calls {
    /// Which call of the script, its session, and the seed of its arguments.
    type Operation = (usize, Session, u64);
    type Tracker = Tracker;

    #[inline]
    fn next(&self, tracker: &mut Tracker, random: &mut Random) -> Self::Operation {
        let call = if self.names.len() == 1 { 0 } else { random.sample(&self.shares) };
        (call, tracker.sessions[self.arguments[call].0], random.next_u64() ^ tracker.salt)
    }

    #[inline]
    fn submit(&self, &(call, session, seed): &Self::Operation, tag: u64, client: &mut Polled) {
        client.set_session(session);
        client.invoke(tag, &self.script.call[call].function, self.arguments[call].1.drawn(seed));
    }

    /// A function's own error may be right, so it counts as an error and not as a wrong answer.
    #[inline]
    fn check_answer(
        &self,
        tracker: &mut Tracker,
        &(call, ..): &Self::Operation,
        completion: &Completion,
    ) -> Result<()> {
        completion.status()?;
        tracker.answered[call] += 1;
        Ok(())
    }
}

impl Benchmark for Calls {
    fn name(&self) -> &'static str {
        "call"
    }

    fn params(&self) -> serde_json::Value {
        let short_hash =
            |text: String| fingerprint::of(text.bytes().map(u64::from))[..8].to_owned();
        let used: BTreeSet<_> = self.script.extension_names().collect();
        let code = self.installed.iter().flatten().filter(|it| used.contains(&*it.manifest.name));
        let mut params = json!({
            "calls": self.title,
            "script": short_hash(json!(self.script).to_string()),
            "code": short_hash(code.map(|it| it.hash.as_str()).collect()),
            "checks": self.script.check.len(),
        });
        for (name, value) in &self.swept {
            let number = value.parse().map(serde_json::Value::Number);
            params[name] = number.unwrap_or_else(|_| value.as_str().into());
        }
        params
    }

    fn data_params(&self) -> &[&'static str] {
        &["script"]
    }

    fn functions(&self) -> &[&'static str] {
        &self.names
    }

    #[inline]
    fn function_of(&self, &(call, ..): &Self::Operation) -> usize {
        call
    }

    fn has_checks(&self) -> bool {
        !self.script.check.is_empty()
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        for tenant in &self.tenants {
            let target = target.add_beside(tenant.as_deref())?;
            for code in &self.code {
                match code {
                    Code::Own(artifact) => install_own(artifact, &target)?,
                    Code::Bundled(name, artifact) => target.install(name, artifact)?,
                }
            }
        }
        self.bind(target)?;
        self.script.setup.iter().try_for_each(|entry| self.run_set_up(entry, target))
    }

    fn attach(&mut self, _: &serde_json::Value, _: Process, target: &Target) -> Result<()> {
        self.bind(target)
    }

    fn new_tracker(&self) -> Tracker {
        let salt = self.clients.fetch_add(1, Relaxed);
        Tracker { answered: vec![0; self.names.len()], sessions: Vec::new(), salt }
    }

    fn open_sessions(
        &self,
        tracker: &mut Tracker,
        client: &mut Polled,
        target: &Target,
    ) -> Result<()> {
        let open = |tenant: &Option<String>| target.session_beside(tenant.as_deref(), client);
        tracker.sessions = self.tenants.iter().map(open).collect::<Result<_>>()?;
        Ok(())
    }

    fn check_state(&mut self, target: &Target, trackers: Vec<Tracker>) -> Result<()> {
        for tracker in trackers {
            self.answered.iter_mut().zip(tracker.answered).for_each(|(sum, count)| *sum += count);
        }
        self.script.check.iter().try_for_each(|entry| self.run_check(entry, target))
    }
}
