//! Showing an extension's revisions, and rolling back to one.

use splinter_artifact::Artifact;
use splinter_wire::control::{self, Answer, Replace};
use splinter_wire::{ErrorKind, Failure};

use super::extensions::{begin_install, describe_artifact, describe_unreadable, shown_to};
use super::step::Step;
use crate::node::Node;
use crate::registry::Identity;
use crate::revisions::{Revision, Revisions};
use crate::tenant::Tenant;

fn revisions_of(tenant: &Tenant, name: &str) -> Result<Revisions, Failure> {
    tenant.revisions(name).ok_or_else(|| tenant.no_extension(name))
}

fn parse(revision: &Revision) -> Result<Artifact, splinter_artifact::Error> {
    Artifact::parse(revision.artifact.bytes().into())
}

pub(super) fn list(identity: &Identity, name: &str) -> Result<Step, Failure> {
    let describe = |revision: &Revision| control::Revision {
        revision: revision.id.number,
        installed_s: revision.id.installed_s,
        extension: match parse(revision) {
            Ok(artifact) => shown_to(identity, describe_artifact(&artifact)),
            Err(error) => describe_unreadable(name.into(), revision.artifact.bytes(), error),
        },
    };
    let revisions =
        revisions_of(&identity.tenant, name)?.oldest_first().rev().map(describe).collect();
    Ok(Answer::Revisions { revisions }.into())
}

/// Installs a kept revision again, as the newest. Its native code is loaded only for the operator, who
/// may have replaced it for a reason.
pub(super) fn roll_back(
    node: &Node,
    identity: &Identity,
    name: &str,
    to: Option<u64>,
    replace: Replace,
) -> Result<Step, Failure> {
    let revisions = revisions_of(&identity.tenant, name)?;
    let found = match to {
        Some(number) => revisions.get(number).ok_or_else(|| {
            format!("{name} has no revision {number}; `splinter ext history {name}` lists them")
        }),
        None => revisions
            .oldest_first()
            .nth_back(1)
            .ok_or_else(|| format!("{name} has no earlier revision to roll back to")),
    };
    let revision = found.map_err(|message| Failure::new(ErrorKind::NotFound, message))?;
    begin_install(node, identity, None, revision.artifact.bytes().into(), replace)
}
