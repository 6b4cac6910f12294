//! Managing tenants and their tokens.

use rand::RngExt;
use splinter_wire::control::Answer;
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure, Rights};

use super::{Control, stats};
use crate::registry::Identity;
use crate::tenant::Tenant;

const LABEL_BYTES_MAX: usize = 256;

impl Control {
    pub(super) fn add_tenant(&self, name: &str) -> Result<Answer, Failure> {
        let tenant = self.node.add_tenant(name)?;
        tracing::info!(tenant = name, "added");
        self.issue_token(&tenant, Rights::APPLICATION, String::new())
    }

    pub(super) fn list_tenants(&self) -> Answer {
        let tenants: Vec<_> = self.node.registry.read().tenants().cloned().collect();
        Answer::Tenants { tenants: tenants.iter().map(|tenant| stats::summary(tenant)).collect() }
    }

    pub(super) fn remove_tenant(&mut self, name: &str, force: bool) -> Result<Answer, Failure> {
        let tenant = self.node.registry.read().tenant(name)?;
        let held = stats::summary(&tenant);
        if held.records + held.extensions > 0 && !force {
            let (records, extensions) = (held.records, held.extensions);
            let message = format!(
                "the tenant {name:?} has {records} records and {extensions} extensions; use --force to destroy them"
            );
            return Err(Failure::new(ErrorKind::NeedsForce, message));
        }
        self.node.registry.write().remove_tenant(&tenant);
        tracing::info!(tenant = name, "removed");
        if name == DEFAULT_TENANT {
            // The operator's sessions open in it, so it comes back at once, empty.
            self.node.add_tenant(name)?;
        }
        self.removed_tenants.push(tenant);
        self.node.announce_removal();
        Ok(Answer::Done)
    }

    pub(super) fn set_quota(&self, name: &str, bytes: Option<u64>) -> Result<Answer, Failure> {
        let tenant = self.node.registry.read().tenant(name)?;
        *tenant.quota_bytes.lock() = bytes;
        self.node.apply_quota(&tenant);
        Ok(Answer::Tenants { tenants: vec![stats::summary(&tenant)] })
    }

    pub(super) fn add_token(
        &self,
        identity: &Identity,
        rights: Rights,
        label: String,
    ) -> Result<Answer, Failure> {
        if rights == Rights::NONE || rights.allow(Rights::OPERATE) || label.len() > LABEL_BYTES_MAX
        {
            let message = format!(
                "a token needs some of a tenant's rights, and a label of at most {LABEL_BYTES_MAX} bytes"
            );
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        // Otherwise the right to administer would be every right, installing code among them.
        identity.require(rights)?;
        self.issue_token(&identity.tenant, rights, label)
    }

    fn issue_token(
        &self,
        tenant: &Tenant,
        rights: Rights,
        label: String,
    ) -> Result<Answer, Failure> {
        let (created_s, random) =
            (self.node.clock.unix_us() / 1_000_000, self.node.random.lock().random());
        let (token, secret) =
            self.node.registry.write().add_token(tenant, (rights, label), created_s, random)?;
        Ok(Answer::Token { token, secret })
    }

    pub(super) fn list_tokens(&self, tenant: &Tenant) -> Answer {
        let mut tokens: Vec<_> = self.node.registry.read().tokens(tenant).cloned().collect();
        tokens.sort_by_key(|token| token.created_s);
        Answer::Tokens { tokens }
    }

    pub(super) fn revoke_token(&self, identity: &Identity, id: &str) -> Result<Answer, Failure> {
        self.node.registry.write().revoke_token(identity, id)?;
        tracing::info!(token = id, "revoked");
        self.node.announce_removal();
        Ok(Answer::Done)
    }
}
