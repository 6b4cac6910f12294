//! Installing, listing and removing extensions.
//!
//! The server loads an artifact that the operator sends, or one that it has compiled itself. From
//! anyone else's artifact, and from one for another kind of machine, it takes only the source.

use std::sync::Arc;

use crossbeam_channel::Sender;
use splinter_artifact::{Artifact, Manifest, Source};
use splinter_build::Compiler;
use splinter_sandbox::{Library, TARGET};
use splinter_wire::control::{self, Answer, Replace};
use splinter_wire::{ErrorKind, Failure, Limit, Rights};

use super::job::{Caller, Job};
use super::step::{Proposal, Step};
use crate::allowance::Share;
use crate::catalog::{Amendment, Attachment, Change, RevisionHead};
use crate::extension::Extension;
use crate::node::Node;
use crate::registry::Identity;
use crate::revisions::{REVISIONS_MAX, Revision};
use crate::tenant::{Tenant, Unloadable};

/// How many sources may wait for the compiler, in all and from one tenant.
pub(super) const BUILDS_MAX: usize = 64;
const TENANT_BUILDS_MAX: usize = 4;

/// A library takes four of the mappings of which Linux allows a process 65,530. These keep the
/// server clear of that, and one tenant from using them up.
const LIBRARIES_MAX: usize = 12_000;
const TENANT_EXTENSIONS_MAX: usize = 256;

/// A source that waits for the compiler.
pub(crate) struct Build {
    caller: Caller,
    source: Source,
    replace: Replace,
    _place: Share,
}

impl Build {
    /// Compiles the source, and gives the result back to the control thread.
    pub(crate) fn run(self, node: &Node) {
        let Self { caller, source, replace, .. } = self;
        let is_operators = caller.identity.rights.allow(Rights::OPERATE);
        let compiler = if is_operators { Compiler::new() } else { Compiler::new().untrusted() };
        let artifact = compiler.compile(&source).map_err(|error| {
            use splinter_build::Error::{InvalidSource, Rejected};
            let is_authors = matches!(error, InvalidSource { .. } | Rejected { .. });
            Failure::new(
                if is_authors { ErrorKind::Compile } else { ErrorKind::Unsupported },
                error,
            )
        });
        // It fails only if the server has stopped.
        drop(node.commands.send(Job::Built { caller, artifact, replace }));
    }
}

fn invalid(error: impl std::fmt::Display) -> Failure {
    Failure::new(ErrorKind::Invalid, error)
}

fn describe(extension: &Extension) -> control::Extension {
    describe_artifact(extension.library.artifact())
}

pub(super) fn describe_artifact(artifact: &Artifact) -> control::Extension {
    let (hash, bytes) = (artifact.hash().to_string(), artifact.bytes().len() as u64);
    control::Extension { hash, bytes, trouble: None, manifest: artifact.manifest().clone() }
}

fn describe_unloadable((name, unloadable): (String, Unloadable)) -> control::Extension {
    describe_unreadable(name, &unloadable.artifact, unloadable.failure)
}

pub(super) fn describe_unreadable(
    name: String,
    artifact: &[u8],
    why: impl ToString,
) -> control::Extension {
    let (hash, target, rustc, functions) = Default::default();
    let (bytes, trouble) = (artifact.len() as u64, Some(why.to_string()));
    let manifest = Manifest { name, abi: 0, target, rustc, functions };
    control::Extension { hash, bytes, trouble, manifest }
}

fn unchanged(installed: &Extension) -> Step {
    Answer::Installed { extension: describe(installed), changed: false }.into()
}

pub(super) fn list(identity: &Identity, name: Option<&str>) -> Result<Step, Failure> {
    let tenant = &identity.tenant;
    let mut extensions = match name {
        Some(name) => vec![describe(&*tenant.extension(name)?)],
        None => {
            let unloadable = tenant.unloadable().into_iter().map(describe_unloadable);
            tenant.extensions().iter().map(|it| describe(it)).chain(unloadable).collect()
        }
    };
    if !identity.rights.allow(Rights::INSTALL) {
        let functions = extensions.iter_mut().flat_map(|it| &mut it.manifest.functions);
        functions.filter(|it| it.server_only).for_each(|it| it.doc.clear());
    }
    Ok(Answer::Extensions { extensions }.into())
}

/// An extension's artifact, or for those who may not install, the copy for clients.
pub(super) fn fetch(identity: &Identity, name: &str) -> Result<Step, Failure> {
    let extension = identity.tenant.extension(name)?;
    let artifact = extension.library.artifact();
    if identity.rights.allow(Rights::INSTALL) {
        return Ok(Step::Answer(Answer::Done, artifact.bytes().to_vec()));
    }
    let copy = artifact.for_clients().ok_or_else(|| {
        let message = format!(
            "{name} has server-only code and no separate build for clients; install it again from its source"
        );
        Failure::new(ErrorKind::Unsupported, message)
    })?;
    Ok(Step::Answer(Answer::Done, copy.bytes().to_vec()))
}

pub(super) fn remove(tenant: &Tenant, name: String) -> Result<Step, Failure> {
    if !tenant.unloadable().contains_key(&name) {
        tenant.extension(&name)?;
    }
    let change = Change::RemoveExtension { tenant: tenant.id().0, name };
    Ok(Proposal::of(vec![change], |_| Answer::Done))
}

pub(super) fn begin_install(
    node: &Node,
    identity: &Identity,
    source: Option<Source>,
    attachment: Vec<u8>,
    replace: Replace,
) -> Result<Step, Failure> {
    let source = match source {
        Some(source) => source,
        None => {
            let artifact = Artifact::parse(attachment).map_err(invalid)?;
            // This also refuses a client's copy, which may lack some functions.
            let source = artifact.source().map_err(invalid)?;
            if identity.rights.allow(Rights::OPERATE) && artifact.manifest().target == TARGET {
                return install(node, identity, artifact, replace);
            }
            source
        }
    };
    let is_same = |installed: &Extension| {
        // One that lacks a build for clients gets it by being compiled again.
        let artifact = installed.library.artifact();
        artifact.client_hash().is_some() && artifact.source().is_ok_and(|its| its == source)
    };
    Ok(match identity.tenant.extension(&source.name) {
        Ok(installed) if replace == Replace::Never || is_same(&installed) => unchanged(&installed),
        _ => Step::Compile(source, replace),
    })
}

pub(super) fn queue_build(
    node: &Node,
    builds: &Sender<Build>,
    caller: Caller,
    source: Source,
    replace: Replace,
) {
    let (caller, failure) = match place_for_build(node, &caller.identity.tenant, &source) {
        Err(failure) => (caller, failure),
        Ok(_place) => match builds.try_send(Build { caller, source, replace, _place }) {
            Err(refused) => (refused.into_inner().caller, compiler_is_busy()),
            Ok(()) => return,
        },
    };
    caller.answer(Err(failure), &[]);
}

fn place_for_build(node: &Node, tenant: &Tenant, source: &Source) -> Result<Share, Failure> {
    let (limits, bytes) = (&node.limits, source.files.values().map(String::len).sum());
    limits.check(Limit::SourceBytes, bytes).map_err(|limit| limits.refusal(limit))?;
    tenant.builds.take(1, TENANT_BUILDS_MAX).ok_or_else(compiler_is_busy)
}

/// Loads an artifact, to take the place of any earlier version at one instant.
pub(super) fn install(
    node: &Node,
    identity: &Identity,
    artifact: Artifact,
    replace: Replace,
) -> Result<Step, Failure> {
    // The token may have been revoked while the source was being compiled.
    identity.require(Rights::INSTALL)?;
    let (tenant, name) = (&identity.tenant, artifact.manifest().name.clone());
    let old = tenant.extension(&name).ok();
    match &old {
        Some(old)
            if replace == Replace::Never || old.library.artifact().hash() == artifact.hash() =>
        {
            return Ok(unchanged(old));
        }
        Some(old) if replace != Replace::Always => check_callers(old, &artifact)?,
        None if tenant.extensions().len() >= TENANT_EXTENSIONS_MAX => {
            let message =
                format!("a tenant can have at most {TENANT_EXTENSIONS_MAX} extensions; remove one");
            return Err(Failure::new(ErrorKind::Limit, message));
        }
        _ => {}
    }
    if Library::count() >= LIBRARIES_MAX && Library::loaded(artifact.hash()).is_none() {
        let message =
            format!("the server has its limit of {LIBRARIES_MAX} different libraries loaded");
        return Err(Failure::new(ErrorKind::Limit, message));
    }
    let library = Library::load(artifact).map_err(|error| {
        Failure::new(ErrorKind::Unsupported, format!("the server cannot run {name}: {error}"))
    })?;
    let new = Arc::new(Extension::new(library, node.threads.len()));
    let growth_bytes = new.footprint() - old.map_or(0, |old| old.footprint());
    let revision = next_revision(node, tenant, new.library.artifact(), growth_bytes)?;
    let answer = Answer::Installed { extension: describe(&new), changed: true };
    let changes = vec![Change::Extension { tenant: tenant.id().0, name, revision }];
    Ok(Proposal::of(Amendment { attachment: Attachment::Extension(new), ..changes.into() }, |_| {
        answer
    }))
}

/// Numbers a new revision, and chooses the earlier ones that stay: the newest that differ from it,
/// as far as the quota has room for them beside `growth_bytes` of loaded code.
fn next_revision(
    node: &Node,
    tenant: &Tenant,
    new: &Artifact,
    growth_bytes: i64,
) -> Result<RevisionHead, Failure> {
    let revisions = tenant.revisions(&new.manifest().name).unwrap_or_default();
    let mut growth_bytes = growth_bytes - revisions.earlier_bytes();
    let quota = &tenant.store.quota;
    quota.check(growth_bytes)?;
    let fits = |earlier: &&Revision| {
        growth_bytes += earlier.artifact.bytes().len() as i64;
        // A tenant that is over its quota has room for whatever does not grow.
        let used_bytes = quota.used().saturating_add_signed(growth_bytes);
        quota.has_room_for(growth_bytes) && quota.limit().is_none_or(|limit| used_bytes <= limit)
    };
    let others = revisions.oldest_first().rev().filter(|it| it.artifact.bytes() != new.bytes());
    Ok(RevisionHead {
        number: revisions.oldest_first().last().map_or(1, |last| last.id.number + 1),
        installed_s: Some(node.clock.unix_us() / 1_000_000),
        kept: others.take(REVISIONS_MAX - 1).take_while(fits).map(|it| it.id.number).collect(),
    })
}

fn compiler_is_busy() -> Failure {
    Failure::new(
        ErrorKind::Overloaded,
        "too many extensions are waiting to be compiled; try again shortly",
    )
}

/// Refuses a replacement that would break the callers of the installed version.
fn check_callers(old: &Extension, new: &Artifact) -> Result<(), Failure> {
    let breaks = splinter_artifact::breaking_changes(old.manifest(), new.manifest());
    if breaks.is_empty() {
        return Ok(());
    }
    let (name, breaks) = (&new.manifest().name, breaks.join("; "));
    let message = format!(
        "replacing {name} would break its callers: {breaks}. Use --force to replace it anyway"
    );
    Err(Failure::new(ErrorKind::NeedsForce, message))
}
