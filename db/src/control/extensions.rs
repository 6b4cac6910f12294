//! Installing, listing and removing extensions.
//!
//! The server loads an artifact that the operator sends, or one that it has compiled itself. From
//! anyone else's artifact, and from one for another kind of machine, it takes only the source. A
//! WebAssembly module is taken from anyone, once it has been checked and compiled.

use std::sync::Arc;

use crossbeam_channel::Sender;
use splinter_artifact::{Artifact, Manifest, Source};
use splinter_build::Compiler;
use splinter_sandbox::{Library, LoadError, TARGET};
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

/// What must be compiled before it is installed.
pub(crate) enum Uncompiled {
    Source(Source),
    Module(Box<Artifact>),
}

/// It waits for the compiler.
pub(crate) struct Build {
    caller: Caller,
    input: Uncompiled,
    replace: Replace,
    _place: Share,
}

/// What the compiler has passed. A module stays loaded, so that it is not compiled again.
pub(crate) struct Built(pub(super) Artifact, pub(super) Option<Arc<Library>>);

impl Build {
    /// Compiles it, and gives the result back to the control thread.
    pub(crate) fn run(self, node: &Node) {
        let Self { caller, input, replace, .. } = self;
        let built = match input {
            Uncompiled::Source(source) => {
                compile(&caller.identity, &source).map(|it| Built(it, None))
            }
            Uncompiled::Module(artifact) => admit(*artifact),
        };
        // It fails only if the server has stopped.
        drop(node.commands.send(Job::Built { caller, built, replace }));
    }
}

fn compile(identity: &Identity, source: &Source) -> Result<Artifact, Failure> {
    let is_operators = identity.rights.allow(Rights::OPERATE);
    let compiler = if is_operators { Compiler::new() } else { Compiler::new().untrusted() };
    compiler.compile(source).map_err(|error| {
        use splinter_build::Error::{InvalidSource, Rejected};
        let is_authors = matches!(error, InvalidSource { .. } | Rejected { .. });
        Failure::new(if is_authors { ErrorKind::Compile } else { ErrorKind::Unsupported }, error)
    })
}

fn admit(artifact: Artifact) -> Result<Built, Failure> {
    check_room_for(&artifact)?;
    let library = Library::admit(artifact.clone())
        .map_err(|error| cannot_run(artifact.manifest(), &error))?;
    Ok(Built(artifact, Some(library)))
}

fn check_room_for(artifact: &Artifact) -> Result<(), Failure> {
    if Library::count() >= LIBRARIES_MAX && Library::loaded(artifact.hash()).is_none() {
        let message =
            format!("the server has its limit of {LIBRARIES_MAX} different libraries loaded");
        return Err(Failure::new(ErrorKind::Limit, message));
    }
    Ok(())
}

fn cannot_run(Manifest { name, .. }: &Manifest, error: &LoadError) -> Failure {
    let kind = if matches!(error, LoadError::Module(_)) {
        ErrorKind::Compile
    } else {
        ErrorKind::Unsupported
    };
    Failure::new(
        kind,
        format!("the server cannot run {name:.64}: {error:.1000}", error = error.to_string()),
    )
}

/// The right to install, replace or remove an extension like this one.
fn right_for(manifest: &Manifest) -> Rights {
    if manifest.is_module() { Rights::INSTALL_WASM } else { Rights::INSTALL }
}

/// Passes if the caller may replace or remove whatever has this name. Either may drop any revision.
fn check_right_over(identity: &Identity, name: &str) -> Result<(), Failure> {
    let revisions =
        identity.tenant.revisions(name).filter(|_| !identity.rights.allow(Rights::INSTALL));
    let is_module = |revision: &Revision| {
        Artifact::parse(revision.artifact.bytes().into()).is_ok_and(|it| it.manifest().is_module())
    };
    if revisions.iter().flat_map(|it| it.oldest_first()).all(is_module) {
        return Ok(());
    }
    let message = format!("{name} has a native revision, so changing it takes the right `install`");
    Err(Failure::new(ErrorKind::Denied, message))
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

/// Only those who may install it see the documentation of its server-only functions.
pub(super) fn shown_to(
    identity: &Identity,
    mut extension: control::Extension,
) -> control::Extension {
    if !identity.rights.allow(right_for(&extension.manifest)) {
        extension
            .manifest
            .functions
            .iter_mut()
            .filter(|it| it.server_only)
            .for_each(|it| it.doc.clear());
    }
    extension
}

fn unchanged(installed: &Extension) -> Step {
    Answer::Installed { extension: describe(installed), changed: false }.into()
}

pub(super) fn list(identity: &Identity, name: Option<&str>) -> Result<Step, Failure> {
    let tenant = &identity.tenant;
    let extensions = match name {
        Some(name) => vec![describe(&*tenant.extension(name)?)],
        None => {
            let unloadable = tenant.unloadable().into_iter().map(describe_unloadable);
            tenant.extensions().iter().map(|it| describe(it)).chain(unloadable).collect()
        }
    };
    let extensions = extensions.into_iter().map(|it| shown_to(identity, it)).collect();
    Ok(Answer::Extensions { extensions }.into())
}

/// An extension's artifact, or for those who may not install, the copy for clients.
pub(super) fn fetch(identity: &Identity, name: &str) -> Result<Step, Failure> {
    let extension = identity.tenant.extension(name)?;
    let artifact = extension.library.artifact();
    if identity.rights.allow(right_for(artifact.manifest())) {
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

pub(super) fn remove(identity: &Identity, name: String) -> Result<Step, Failure> {
    let tenant = &identity.tenant;
    check_right_over(identity, &name)?;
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
            if artifact.manifest().is_module() {
                return begin_module(identity, artifact, replace);
            }
            if identity.rights.allow(Rights::OPERATE) && artifact.manifest().target == TARGET {
                return install(node, identity, artifact, replace);
            }
            source
        }
    };
    identity.require(Rights::INSTALL)?;
    let is_same = |installed: &Extension| {
        // One that lacks a build for clients gets it by being compiled again.
        let artifact = installed.library.artifact();
        // A module may claim any source.
        !artifact.manifest().is_module()
            && artifact.client_hash().is_some()
            && artifact.source().is_ok_and(|its| its == source)
    };
    Ok(match identity.tenant.extension(&source.name) {
        Ok(installed) if replace == Replace::Never || is_same(&installed) => unchanged(&installed),
        _ => Step::Compile(Uncompiled::Source(source), replace),
    })
}

fn begin_module(
    identity: &Identity,
    artifact: Artifact,
    replace: Replace,
) -> Result<Step, Failure> {
    let manifest = artifact.manifest();
    manifest.check().map_err(|why| invalid(format!("its manifest is refused: {why}")))?;
    check_right_over(identity, &manifest.name)?;
    Ok(match identity.tenant.extension(&manifest.name) {
        Ok(installed) if replace == Replace::Never => unchanged(&installed),
        _ => {
            Library::check(manifest).map_err(|error| cannot_run(manifest, &error))?;
            Step::Compile(Uncompiled::Module(artifact.into()), replace)
        }
    })
}

pub(super) fn queue_build(
    node: &Node,
    builds: &Sender<Build>,
    caller: Caller,
    input: Uncompiled,
    replace: Replace,
) {
    let (caller, failure) = match place_for_build(node, &caller.identity.tenant, &input) {
        Err(failure) => (caller, failure),
        Ok(_place) => match builds.try_send(Build { caller, input, replace, _place }) {
            Err(refused) => (refused.into_inner().caller, compiler_is_busy()),
            Ok(()) => return,
        },
    };
    caller.answer(Err(failure), &[]);
}

fn place_for_build(node: &Node, tenant: &Tenant, input: &Uncompiled) -> Result<Share, Failure> {
    if let Uncompiled::Source(source) = input {
        node.limits.require(Limit::SourceBytes, source.files.values().map(String::len).sum())?;
    }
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
    identity.require(right_for(artifact.manifest()))?;
    let (tenant, name) = (&identity.tenant, artifact.manifest().name.clone());
    check_right_over(identity, &name)?;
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
    check_room_for(&artifact)?;
    let manifest = artifact.manifest().clone();
    let library = Library::load(artifact).map_err(|error| cannot_run(&manifest, &error))?;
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
    node.spill.check_room(growth_bytes)?;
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
