//! Several applications at once: cheap calls that should stay on the server beside heavy
//! ones that should move. Each application draws and checks its own calls.

mod weights;

use rand::RngExt;
use rand_distr::weighted::WeightedAliasIndex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use splinter_client::{Completion, Polled, Session};

pub use self::weights::Weights;
use crate::{
    Benchmark, Classifiers, Logins, Process, Random, Result, SocialGraph, Target, Workload,
};

type OperationOf<W> = <W as Workload>::Operation;

/// The applications of a mix. Exactly those that have a weight are there.
#[derive(Debug)]
pub struct Applications {
    /// The social graph.
    pub tao: Option<SocialGraph>,
    /// The classifiers, made with [`Weights::models`].
    pub ml: Option<Classifiers>,
    /// Password checks.
    pub auth: Option<Logins>,
}

/// Calls that are each drawn from one of the applications, by weight.
#[derive(Debug)]
pub struct Mix {
    parts: Applications,
    weights: Weights,
    /// Draws an index among the fields of `Applications`.
    shares: WeightedAliasIndex<f64>,
    /// Where each application's functions begin among all of them.
    first_functions: [usize; 3],
    functions: Vec<&'static str>,
    /// Whether each application has a tenant of its own, which has its name.
    has_tenants: bool,
}

/// What one client has been told. Only the social graph writes.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tracker {
    tao: <SocialGraph as Workload>::Tracker,
    /// One for each application that is there.
    #[serde(skip)]
    sessions: [Option<Session>; 3],
}

/// One call.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    Tao(OperationOf<SocialGraph>),
    Ml(OperationOf<Classifiers>),
    Auth(OperationOf<Logins>),
}

/// An array of `$body` for each application, with `None` for one that is not there.
macro_rules! each {
    ($parts:expr, $as_ref:ident, |$part:ident| $body:expr) => {
        [
            $parts.tao.$as_ref().map(|$part| $body),
            $parts.ml.$as_ref().map(|$part| $body),
            $parts.auth.$as_ref().map(|$part| $body),
        ]
    };
}

impl Mix {
    /// Mixes the applications that `weights` names.
    pub fn new(parts: Applications, weights: Weights) -> Self {
        let shares = [weights.tao(), weights.models().iter().map(|it| it.1).sum(), weights.auth()];
        let lists = each!(parts, as_ref, |part| part.functions());
        assert_eq!(lists.map(|it| it.is_some()), shares.map(|it| it > 0.0), "parts have weights");
        let mut functions = Vec::new();
        let first_functions = lists.map(|list| {
            let first = functions.len();
            functions.extend(list.unwrap_or_default());
            first
        });
        let shares = WeightedAliasIndex::new(shares.into()).expect("there is a positive weight");
        Self { parts, weights, shares, first_functions, functions, has_tenants: false }
    }

    /// Gives each application a tenant of its own, or all the same one.
    #[must_use]
    pub fn with_tenants(self, has_tenants: bool) -> Self {
        Self { has_tenants, ..self }
    }
}

#[inline]
fn drawn<W>(part: &Option<W>) -> &W {
    part.as_ref().expect("only an application that is there is drawn")
}

/// The parameters that decide a workload's data.
fn data_of(workload: &impl Benchmark) -> Value {
    let params = workload.params();
    workload.data_params().iter().map(|&name| (name, params[name].clone())).collect()
}

impl Workload for Mix {
    type Operation = (Call, Option<Session>);
    type Tracker = Tracker;

    #[inline]
    fn next(&self, tracker: &mut Tracker, random: &mut Random) -> Self::Operation {
        let application = random.sample(&self.shares);
        let call = match application {
            0 => Call::Tao(drawn(&self.parts.tao).next(&mut tracker.tao, random)),
            1 => Call::Ml(drawn(&self.parts.ml).next(&mut (), random)),
            _ => Call::Auth(drawn(&self.parts.auth).next(&mut (), random)),
        };
        (call, tracker.sessions[application])
    }

    #[inline]
    fn submit(&self, (call, session): &Self::Operation, tag: u64, client: &mut Polled) {
        session.iter().for_each(|&session| client.set_session(session));
        match call {
            Call::Tao(call) => drawn(&self.parts.tao).submit(call, tag, client),
            Call::Ml(call) => drawn(&self.parts.ml).submit(call, tag, client),
            Call::Auth(call) => drawn(&self.parts.auth).submit(call, tag, client),
        }
    }

    #[inline]
    fn check_answer(
        &self,
        tracker: &mut Self::Tracker,
        (call, _): &Self::Operation,
        end: &Completion,
    ) -> Result<()> {
        match call {
            Call::Tao(call) => drawn(&self.parts.tao).check_answer(&mut tracker.tao, call, end),
            Call::Ml(call) => drawn(&self.parts.ml).check_answer(&mut (), call, end),
            Call::Auth(call) => drawn(&self.parts.auth).check_answer(&mut (), call, end),
        }
    }
}

impl Benchmark for Mix {
    fn name(&self) -> &'static str {
        "mix"
    }

    fn params(&self) -> Value {
        let own = each!(self.parts, as_ref, |part| (part.name().to_owned(), part.params()));
        let data = each!(self.parts, as_ref, |part| (part.name(), data_of(part)));
        let mut params: Map<_, _> = own.into_iter().flatten().collect();
        params.insert("data".into(), data.into_iter().flatten().collect());
        params.insert("weights".into(), self.weights.named().collect());
        params.extend(self.has_tenants.then(|| ("own_tenants".into(), true.into())));
        params.into()
    }

    fn data_params(&self) -> &[&'static str] {
        &["data", "own_tenants"]
    }

    fn functions(&self) -> &[&'static str] {
        &self.functions
    }

    /// The heaviest application decides, since its calls come to fill the window.
    fn usual_in_flight(&self, clients: usize) -> usize {
        let usual = each!(self.parts, as_ref, |part| part.usual_in_flight(clients));
        usual.into_iter().flatten().min().expect("a mix has an application")
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        target.claim(self.name(), &[])?;
        let has_tenants = self.has_tenants;
        let done = each!(self.parts, as_mut, |part| {
            part.set_up(&target.add_beside(has_tenants.then_some(part.name()))?)
        });
        done.into_iter().flatten().collect()
    }

    fn attach(&mut self, loaded: &Value, process: Process, target: &Target) -> Result<()> {
        let has_tenants = self.has_tenants;
        let attached = each!(self.parts, as_mut, |part| {
            let target = target.beside(has_tenants.then_some(part.name()));
            part.attach(&loaded[part.name()], process, &target)
        });
        attached.into_iter().flatten().collect()
    }

    fn open_sessions(
        &self,
        tracker: &mut Tracker,
        client: &mut Polled,
        target: &Target,
    ) -> Result<()> {
        let tenants = each!(self.parts, as_ref, |part| self.has_tenants.then_some(part.name()));
        for (session, tenant) in tracker.sessions.iter_mut().zip(tenants) {
            *session = tenant.map(|tenant| target.session_beside(tenant, client)).transpose()?;
        }
        Ok(())
    }

    fn new_tracker(&self) -> Self::Tracker {
        Default::default()
    }

    #[inline]
    fn function_of(&self, (call, _): &Self::Operation) -> usize {
        let [tao, ml, auth] = self.first_functions;
        match call {
            Call::Tao(call) => tao + drawn(&self.parts.tao).function_of(call),
            Call::Ml(call) => ml + drawn(&self.parts.ml).function_of(call),
            Call::Auth(call) => auth + drawn(&self.parts.auth).function_of(call),
        }
    }

    fn check_state(&mut self, target: &Target, trackers: Vec<Self::Tracker>) -> Result<()> {
        let Applications { tao, ml, auth } = &mut self.parts;
        let of = |name| target.beside(self.has_tenants.then_some(name));
        let trackers = trackers.into_iter().map(|tracker| tracker.tao).collect();
        tao.as_mut().map_or(Ok(()), |tao| tao.check_state(&of(tao.name()), trackers))?;
        ml.as_mut().map_or(Ok(()), |ml| ml.check_state(&of(ml.name()), Vec::new()))?;
        auth.as_mut().map_or(Ok(()), |auth| auth.check_state(&of(auth.name()), Vec::new()))
    }
}
