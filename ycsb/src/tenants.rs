//! The chase with its keys divided among tenants, each of which has a library of its own.
//!
//! No two tenants have a key in common, so a call that reads another tenant's data finds nothing
//! there and fails its check.

use std::collections::BTreeSet;

use rand::RngExt;
use rand_distr::weighted::WeightedAliasIndex;
use splinter_artifact::Artifact;
use splinter_client::control::{Answer, Command};
use splinter_client::{Completion, Polled, Replace, Session};

use crate::chase::{Class, Ring, TABLE};
use crate::{Benchmark, Chase, ChaseOptions, Error, Random, Result, Target, Workload};

/// The same chase for each of several counts of tenants, on an open server.
///
/// All are set up together, with one calibration, so that their runs can alternate.
#[derive(Debug)]
pub struct TenantChase {
    whole: Chase,
    skew: f64,
    groups: Vec<Group>,
    selected: usize,
    is_plain: bool,
}

/// Tenants that hold one copy of the data between them.
#[derive(Debug)]
struct Group {
    len: usize,
    /// Unlike sampling by rejection, this takes the same steps for any number of tenants.
    popularity: WeightedAliasIndex<f64>,
    /// These three are filled by set-up. The parts are apart from the rest, since every call reads
    /// one and a client's cache misses would be taken for the server's.
    parts: Vec<Ring>,
    tokens: Vec<String>,
    library_hashes: BTreeSet<String>,
}

impl Group {
    fn new(len: usize, skew: f64) -> Self {
        let (parts, tokens, library_hashes) = Default::default();
        Self { len, popularity: zipf(len, skew), parts, tokens, library_hashes }
    }

    fn name_of(&self, tenant: usize) -> String {
        format!("{tenant}-of-{}", self.len)
    }

    #[cold]
    fn blame(&self, tenant: usize, error: Error) -> Error {
        let Error::Mismatch(what) = error else { return error };
        Error::Mismatch(format!("in the tenant {}, {what}", self.name_of(tenant)))
    }
}

impl TenantChase {
    /// Each count is different, and from 1 to the number of keys. The first is selected.
    ///
    /// The tenant of rank r makes calls in proportion to r to the power of `-skew`.
    pub fn new(options: ChaseOptions, counts: &[usize], skew: f64) -> Self {
        assert!(!counts.is_empty(), "a chase needs a tenant");
        assert!(options.heavy.is_none() && options.shift_compute_ns.is_none(), "calls are alike");
        let groups = counts.iter().map(|&len| Group::new(len, skew)).collect();
        Self { whole: Chase::new(options), skew, groups, selected: 0, is_plain: false }
    }

    /// Chooses which of the counts later runs have.
    pub fn select(&mut self, count: usize) {
        let position = self.groups.iter().position(|group| group.len == count);
        self.selected = position.expect("the count is one of those given");
    }

    /// Has later runs get each call's first record with a plain operation, in place of the call.
    pub fn use_plain_gets(&mut self, is_plain: bool) {
        self.is_plain = is_plain;
    }

    #[inline]
    fn group(&self) -> &Group {
        &self.groups[self.selected]
    }
}

impl Workload for TenantChase {
    /// The tenant, its session, and the key to start from.
    type Operation = (usize, Session, u64);
    /// The client's session with each tenant.
    type Tracker = Vec<Session>;

    #[inline]
    fn next(&self, sessions: &mut Vec<Session>, random: &mut Random) -> Self::Operation {
        let tenant = random.sample(&self.group().popularity);
        (tenant, sessions[tenant], self.group().parts[tenant].any_key(random))
    }

    #[inline]
    fn submit(&self, &(_, session, start): &Self::Operation, tag: u64, client: &mut Polled) {
        client.set_session(session);
        match self.is_plain {
            true => client.get(tag, TABLE, start),
            false => self.whole.submit(&(start, Class::Usual), tag, client),
        }
    }

    #[inline]
    fn check_answer(
        &self,
        _: &mut Vec<Session>,
        &(tenant, _, start): &Self::Operation,
        completion: &Completion,
    ) -> Result<()> {
        let ring = &self.group().parts[tenant];
        let checked = match self.is_plain {
            true => ring.check_record(start, completion.value()?.unwrap_or_default()),
            false => self.whole.check_in(ring, (start, Class::Usual), completion),
        };
        checked.map_err(|error| self.group().blame(tenant, error))
    }
}

impl Benchmark for TenantChase {
    fn name(&self) -> &'static str {
        self.whole.name()
    }

    fn params(&self) -> serde_json::Value {
        let mut params = self.whole.params();
        params["tenants"] = self.group().len.into();
        params["libraries"] = self.group().library_hashes.len().into();
        params["tenant_skew"] = self.skew.into();
        params
    }

    fn functions(&self) -> &[&'static str] {
        if self.is_plain { &["get"] } else { self.whole.functions() }
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        let target = target.connected()?;
        self.whole.calibrate(&target)?;
        let bundled = target.on_tier(splinter_ext::CHASE)?;
        for group in &mut self.groups {
            for index in 0..group.len {
                let name = group.name_of(index);
                group.tokens.push(target.add_tenant(&name)?);
                let tenant = target.tenant(&name)?;
                group.library_hashes.insert(install(&tenant, &marked(&bundled, &name))?);
                group.parts.push_mut(self.whole.part(index, group.len)).fill(&tenant)?;
            }
        }
        Ok(())
    }

    fn new_tracker(&self) -> Vec<Session> {
        Vec::new()
    }

    fn open_sessions(
        &self,
        sessions: &mut Vec<Session>,
        client: &mut Polled,
        _: &Target,
    ) -> Result<()> {
        for (tenant, token) in self.group().tokens.iter().enumerate() {
            sessions.push(client.open_session(&self.group().name_of(tenant), token)?);
        }
        Ok(())
    }

    fn check_state(&mut self, target: &Target, _: Vec<Vec<Session>>) -> Result<()> {
        let (target, group) = (target.connected()?, self.group());
        for index in 0..group.len {
            let tenant = target.tenant(&group.name_of(index))?;
            let checked = group.parts[index].check(&tenant);
            checked.map_err(|error| group.blame(index, error))?;
        }
        Ok(())
    }
}

fn zipf(len: usize, skew: f64) -> WeightedAliasIndex<f64> {
    let weights = (1..=len).map(|rank| (rank as f64).powf(-skew));
    WeightedAliasIndex::new(weights.collect()).expect("there is a tenant, and the skew is finite")
}

/// The artifact with `mark` after the end of its library, as a module's custom section. A loader ignores
/// that, but the hash differs, so the copy is loaded separately and shares no page with any other.
pub fn marked(artifact: &Artifact, mark: &str) -> Artifact {
    let library = [artifact.library(), &[0, mark.len() as u8 + 1, 0], mark.as_bytes()].concat();
    let source = artifact.source().expect("a bundled artifact has its source");
    Artifact::new(artifact.manifest().clone(), &library, &source)
}

/// Returns the hash of what the server says that the tenant now runs.
fn install(tenant: &Target, artifact: &Artifact) -> Result<String> {
    let command = Command::Install { source: None, replace: Replace::Never };
    match tenant.ask(&command, artifact.bytes())? {
        Answer::Installed { extension, .. } => Ok(extension.hash),
        _ => Err(Error::Unfit("the server did not say what it installed".into())),
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn tenants_are_picked_in_proportion_to_a_power_of_their_rank() {
        for (skew, expected) in [(0.0, [25_000_u32; 4]), (1.0, [48_000, 24_000, 16_000, 12_000])] {
            let (popularity, mut random) = (zipf(4, skew), Random::seed_from_u64(1));
            let mut picks = [0_u32; 4];
            (0..100_000).for_each(|_| picks[random.sample(&popularity)] += 1);
            assert!(picks.iter().zip(expected).all(|(n, it)| n.abs_diff(it) < 700), "{picks:?}");
        }
    }
}
