//! Managing tenants and their tokens.

use rand::{Rng, RngExt};
use splinter_wire::control::{Answer, Token};
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure, HistoryId, Rights};

use super::{Control, Proposal, Step, stats};
use crate::catalog::{Change, StoredToken, TenantHead};
use crate::registry::{Identity, mint};
use crate::tenant::Tenant;

const LABEL_BYTES_MAX: usize = 256;

fn describe(token: &StoredToken, tenant: &str) -> Token {
    let StoredToken { id, rights, label, created_s, .. } = token.clone();
    Token { id, tenant: tenant.into(), rights, label, created_s }
}

impl Control {
    fn new_tenant(&self, name: &str) -> TenantHead {
        let history = HistoryId(self.node.random.lock().next_u64());
        TenantHead::new(self.node.registry.read().unused_id(), name, history)
    }

    pub(super) fn add_tenant(&self, name: &str) -> Result<Step, Failure> {
        self.node.registry.read().check_new_tenant(name)?;
        let head = self.new_tenant(name);
        let (token, answer) = self.new_token(&head, Rights::APPLICATION, String::new());
        Ok(Proposal::of(vec![Change::Tenant(head), token], |_| answer))
    }

    pub(super) fn list_tenants(&self) -> Answer {
        let tenants: Vec<_> = self.node.registry.read().tenants().cloned().collect();
        Answer::Tenants { tenants: tenants.iter().map(|tenant| stats::summary(tenant)).collect() }
    }

    pub(super) fn remove_tenant(&self, name: &str, force: bool) -> Result<Step, Failure> {
        let tenant = self.node.registry.read().tenant(name)?;
        let held = stats::summary(&tenant);
        if held.records + held.extensions > 0 && !force {
            let (records, extensions) = (held.records, held.extensions);
            let message = format!(
                "the tenant {name:?} has {records} records and {extensions} extensions; use --force to destroy them"
            );
            return Err(Failure::new(ErrorKind::NeedsForce, message));
        }
        let mut changes = vec![Change::RemoveTenant { tenant: tenant.id().0 }];
        if name == DEFAULT_TENANT {
            // The operator's sessions open in it, so it comes back at once, empty.
            changes.push(Change::Tenant(self.new_tenant(name)));
        }
        Ok(Proposal::of(changes, |_| Answer::Done))
    }

    pub(super) fn set_quota(&self, name: &str, quota_bytes: Option<u64>) -> Result<Step, Failure> {
        let tenant = self.node.registry.read().tenant(name)?;
        let change = Change::Tenant(TenantHead { quota_bytes, ..tenant.head() });
        Ok(Proposal::of(vec![change], move |_| Answer::Tenants {
            tenants: vec![stats::summary(&tenant)],
        }))
    }

    pub(super) fn add_token(
        &self,
        identity: &Identity,
        rights: Rights,
        label: String,
    ) -> Result<Step, Failure> {
        if rights == Rights::NONE || rights.allow(Rights::OPERATE) || label.len() > LABEL_BYTES_MAX
        {
            let message = format!(
                "a token needs some of a tenant's rights, and a label of at most {LABEL_BYTES_MAX} bytes"
            );
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        // Otherwise the right to administer would be every right, installing code among them.
        identity.require(rights)?;
        self.node.registry.read().check_new_token(&identity.tenant)?;
        let (token, answer) = self.new_token(&identity.tenant.head(), rights, label);
        Ok(Proposal::of(vec![token], |_| answer))
    }

    fn new_token(&self, tenant: &TenantHead, rights: Rights, label: String) -> (Change, Answer) {
        let (id, secret) = mint(self.node.random.lock().random());
        let (created_s, secret_hash) =
            (self.node.clock.unix_us() / 1_000_000, blake3::hash(secret.as_bytes()).into());
        let stored = StoredToken { id, tenant: tenant.id, rights, label, created_s, secret_hash };
        let token = describe(&stored, &tenant.name);
        (Change::Token(stored), Answer::Token { token, secret })
    }

    pub(super) fn list_tokens(&self, tenant: &Tenant) -> Answer {
        let registry = self.node.registry.read();
        let mut tokens: Vec<_> =
            registry.tokens(tenant).map(|it| describe(it, &tenant.name)).collect();
        tokens.sort_by_key(|token| token.created_s);
        Answer::Tokens { tokens }
    }

    pub(super) fn revoke_token(&self, identity: &Identity, id: String) -> Result<Step, Failure> {
        self.node.registry.read().check_token(identity, &id)?;
        Ok(Proposal::of(vec![Change::RevokeToken { id }], |_| Answer::Done))
    }
}
