//! Managing tenants and their tokens.

use rand::{Rng, RngExt};
use splinter_wire::control::{self, Answer, Token};
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure, HistoryId, Rights};

use super::step::{Proposal, Step};
use crate::catalog::{Change, StoredToken, TenantHead};
use crate::node::Node;
use crate::registry::{Identity, mint};
use crate::stats;
use crate::tenant::Tenant;

const LABEL_BYTES_MAX: usize = 256;

fn describe(token: &StoredToken, tenant: &str) -> Token {
    let StoredToken { id, rights, label, created_s, .. } = token.clone();
    Token { id, tenant: tenant.into(), rights, label, created_s }
}

/// Passes if a tenant can be removed without force.
pub(crate) fn check_removal(held: &control::Tenant) -> Result<(), Failure> {
    let control::Tenant { name, records, extensions, .. } = held;
    if records + extensions == 0 {
        return Ok(());
    }
    let message = format!(
        "the tenant {name:?} has {records} records and {extensions} extensions; use --force to destroy them"
    );
    Err(Failure::new(ErrorKind::NeedsForce, message))
}

pub(crate) fn check_token_request(
    identity: &Identity,
    rights: Rights,
    label: &str,
) -> Result<(), Failure> {
    if rights == Rights::NONE || rights.allow(Rights::OPERATE) || label.len() > LABEL_BYTES_MAX {
        let message = format!(
            "a token needs some of a tenant's rights, and a label of at most {LABEL_BYTES_MAX} bytes"
        );
        return Err(Failure::new(ErrorKind::Invalid, message));
    }
    // Otherwise the right to administer would be every right, installing code among them.
    identity.require(rights)
}

/// A token for the tenant with this id and name, and the answer that gives its secret away.
pub(crate) fn new_token(
    node: &Node,
    (tenant, name): (u64, &str),
    rights: Rights,
    label: String,
) -> (StoredToken, Answer) {
    let (id, secret) = mint(node.random.lock().random());
    let (created_s, secret_hash) =
        (node.clock.unix_us() / 1_000_000, blake3::hash(secret.as_bytes()).into());
    let stored = StoredToken { id, tenant, rights, label, created_s, secret_hash };
    let token = describe(&stored, name);
    (stored, Answer::Token { token, secret })
}

fn new_tenant(node: &Node, name: &str) -> TenantHead {
    let history = HistoryId(node.random.lock().next_u64());
    TenantHead::new(node.registry.read().unused_id(), name, history)
}

pub(super) fn add_tenant(node: &Node, name: &str) -> Result<Step, Failure> {
    node.registry.read().check_new_tenant(name)?;
    let head = new_tenant(node, name);
    let (token, answer) = new_token(node, (head.id, name), Rights::APPLICATION, String::new());
    Ok(Proposal::of(vec![Change::Tenant(head), Change::Token(token)], |_| answer))
}

pub(super) fn list_tenants(node: &Node) -> Answer {
    let tenants: Vec<_> = node.registry.read().tenants().cloned().collect();
    Answer::Tenants { tenants: tenants.iter().map(|tenant| stats::summary(tenant)).collect() }
}

pub(super) fn remove_tenant(node: &Node, name: &str, force: bool) -> Result<Step, Failure> {
    let tenant = node.registry.read().tenant(name)?;
    if !force {
        check_removal(&stats::summary(&tenant))?;
    }
    let mut changes = vec![Change::RemoveTenant { tenant: tenant.id().0 }];
    if name == DEFAULT_TENANT {
        // The operator's sessions open in it, so it comes back at once, empty.
        changes.push(Change::Tenant(new_tenant(node, name)));
    }
    Ok(Proposal::of(changes, |_| Answer::Done))
}

pub(super) fn set_quota(
    node: &Node,
    name: &str,
    quota_bytes: Option<u64>,
) -> Result<Step, Failure> {
    let tenant = node.registry.read().tenant(name)?;
    let change = Change::Tenant(TenantHead { quota_bytes, ..tenant.head() });
    Ok(Proposal::of(vec![change], move |_| Answer::Tenants {
        tenants: vec![stats::summary(&tenant)],
    }))
}

pub(super) fn add_token(
    node: &Node,
    identity: &Identity,
    rights: Rights,
    label: String,
) -> Result<Step, Failure> {
    check_token_request(identity, rights, &label)?;
    let tenant = &identity.tenant;
    node.registry.read().check_new_token(tenant)?;
    let (token, answer) = new_token(node, (tenant.id().0, &tenant.name), rights, label);
    Ok(Proposal::of(vec![Change::Token(token)], |_| answer))
}

pub(super) fn list_tokens(node: &Node, tenant: &Tenant) -> Answer {
    let registry = node.registry.read();
    let mut tokens: Vec<_> = registry.tokens(tenant).map(|it| describe(it, &tenant.name)).collect();
    tokens.sort_by_key(|token| token.created_s);
    Answer::Tokens { tokens }
}

pub(super) fn revoke_token(node: &Node, identity: &Identity, id: String) -> Result<Step, Failure> {
    node.registry.read().check_token(identity, &id)?;
    Ok(Proposal::of(vec![Change::RevokeToken { id }], |_| Answer::Done))
}
