//! The tenants and their tokens, and who a new session is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use slab::Slab;
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure, Rights, control};

use crate::tenant::Tenant;

/// A secret is `spl_ID_RANDOM`. The prefix lets scanners recognise one that has leaked.
const SECRET_PREFIX: &str = "spl_";

const TOKENS_PER_TENANT_MAX: usize = 256;

pub(crate) struct Token {
    pub(crate) public: control::Token,
    /// The secret is 160 random bits, so a fast hash protects it as well as a slow one.
    secret_hash: blake3::Hash,
    is_revoked: AtomicBool,
}

impl Token {
    #[inline]
    pub(crate) fn is_revoked(&self) -> bool {
        self.is_revoked.load(Acquire)
    }
}

/// Who a session is, and what it may do.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) rights: Rights,
    token: Option<Arc<Token>>,
}

impl Identity {
    /// Whether its tenant and its token still exist.
    #[inline]
    pub(crate) fn is_valid(&self) -> bool {
        !self.tenant.is_removed() && !self.token.as_deref().is_some_and(Token::is_revoked)
    }

    /// Passes if the session is still valid, and has the rights.
    #[inline]
    pub(crate) fn require(&self, needed: Rights) -> Result<(), Failure> {
        if self.is_valid() && self.rights.allow(needed) {
            Ok(())
        } else {
            Err(self.refusal(needed))
        }
    }

    #[cold]
    fn refusal(&self, needed: Rights) -> Failure {
        if !self.is_valid() {
            return ended_session();
        }
        let message = match needed {
            Rights::OPERATE => "only the operator may do this, with the admin token".into(),
            _ => {
                format!("this needs the right to {needed}, and the token has only {}", self.rights)
            }
        };
        Failure::new(ErrorKind::Denied, message)
    }
}

/// The answer to a request in a session that is not open, or no longer.
pub(crate) fn ended_session() -> Failure {
    let message = "the session is not open: its token was revoked, or its tenant removed";
    Failure::new(ErrorKind::Unauthenticated, message)
}

#[derive(Default)]
pub(crate) struct Registry {
    admin_token: Option<blake3::Hash>,
    tenants: BTreeMap<Box<str>, Arc<Tenant>>,
    indexes: Slab<()>,
    tokens: BTreeMap<String, Arc<Token>>,
}

impl Registry {
    pub(crate) fn new(admin_token: Option<blake3::Hash>) -> Self {
        Self { admin_token, ..Self::default() }
    }

    /// Finds out who presents `secret`. Comparing BLAKE3 hashes takes constant time.
    pub(crate) fn authenticate(&self, tenant: &str, secret: &str) -> Result<Identity, Failure> {
        let hash = blake3::hash(secret.as_bytes());
        if self.admin_token.map_or(secret.is_empty(), |admin| admin == hash) {
            let tenant = self.tenant(if tenant.is_empty() { DEFAULT_TENANT } else { tenant })?;
            return Ok(Identity { tenant, rights: Rights::ALL, token: None });
        }
        let id = secret.strip_prefix(SECRET_PREFIX).and_then(|rest| rest.split_once('_'));
        let token =
            id.and_then(|(id, _)| self.tokens.get(id)).filter(|token| token.secret_hash == hash);
        let Some(token) = token else {
            let message = match secret {
                "" => "this server needs a token",
                _ => "the token is not one of this server's, or it was revoked",
            };
            return Err(Failure::new(ErrorKind::Unauthenticated, message));
        };
        let owner = &token.public.tenant;
        if !tenant.is_empty() && tenant != owner {
            let message = format!("the token belongs to the tenant {owner:?}, not {tenant:?}");
            return Err(Failure::new(ErrorKind::Denied, message));
        }
        Ok(Identity {
            tenant: self.tenant(owner)?,
            rights: token.public.rights,
            token: Some(token.clone()),
        })
    }

    pub(crate) fn tenant(&self, name: &str) -> Result<Arc<Tenant>, Failure> {
        self.tenants.get(name).cloned().ok_or_else(|| {
            let message = format!("there is no tenant {name:?}; `splinter tenant add` makes one");
            Failure::new(ErrorKind::NotFound, message)
        })
    }

    pub(crate) fn tenants(&self) -> impl ExactSizeIterator<Item = &Arc<Tenant>> {
        self.tenants.values()
    }

    /// Adds the tenant that `make` builds around a free index.
    pub(crate) fn add_tenant(
        &mut self,
        name: &str,
        make: impl FnOnce(usize) -> Tenant,
    ) -> Result<Arc<Tenant>, Failure> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !name.starts_with(|first: char| first.is_ascii_alphanumeric())
            || name.len() > 64
            || !name.bytes().all(is_allowed)
        {
            let message = "a tenant's name has 1 to 64 letters, digits, '-', '_' or '.', and begins with a letter or a digit";
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        if self.tenants.contains_key(name) {
            return Err(Failure::new(
                ErrorKind::Exists,
                format!("the tenant {name:?} exists already"),
            ));
        }
        let tenant = Arc::new(make(self.indexes.insert(())));
        self.tenants.insert(name.into(), tenant.clone());
        Ok(tenant)
    }

    pub(crate) fn remove_tenant(&mut self, tenant: &Tenant) {
        tenant.mark_removed();
        self.tenants.remove(&tenant.name);
        self.indexes.remove(tenant.index);
        self.tokens.retain(|_, token| token.public.tenant != *tenant.name);
    }

    pub(crate) fn tokens<'a>(
        &'a self,
        tenant: &'a Tenant,
    ) -> impl Iterator<Item = &'a control::Token> {
        self.tokens.values().map(|token| &token.public).filter(|token| token.tenant == *tenant.name)
    }

    /// Adds a token whose id and secret come from `random`, and returns the secret.
    pub(crate) fn add_token(
        &mut self,
        tenant: &Tenant,
        (rights, label): (Rights, String),
        created_s: u64,
        random: [u8; 28],
    ) -> Result<(control::Token, String), Failure> {
        if self.tokens(tenant).count() == TOKENS_PER_TENANT_MAX {
            let message =
                format!("a tenant can have at most {TOKENS_PER_TENANT_MAX} tokens; revoke one");
            return Err(Failure::new(ErrorKind::Limit, message));
        }
        let digits: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
        let (id, rest) = digits.split_at(16);
        let secret = format!("{SECRET_PREFIX}{id}_{rest}");
        let public = control::Token {
            id: id.into(),
            tenant: tenant.name.to_string(),
            rights,
            label,
            created_s,
        };
        let secret_hash = blake3::hash(secret.as_bytes());
        let token =
            Token { public: public.clone(), secret_hash, is_revoked: AtomicBool::new(false) };
        self.tokens.insert(id.into(), Arc::new(token));
        Ok((public, secret))
    }

    /// Revokes a token that `identity` may manage. Another tenant's looks like none at all.
    pub(crate) fn revoke_token(&mut self, identity: &Identity, id: &str) -> Result<(), Failure> {
        let is_theirs = |token: &&Arc<Token>| {
            identity.rights.allow(Rights::OPERATE) || token.public.tenant == *identity.tenant.name
        };
        let Some(token) = self.tokens.get(id).filter(is_theirs) else {
            let message = "there is no token with that id; `splinter token list` shows the ids";
            return Err(Failure::new(ErrorKind::NotFound, message));
        };
        token.is_revoked.store(true, Release);
        self.tokens.remove(id);
        Ok(())
    }
}
