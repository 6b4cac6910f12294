//! What a cluster's server tells a client that opens a session: come in, wait, or go elsewhere.

use std::sync::atomic::Ordering::SeqCst;

use splinter_wire::request::Open;
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure, NO_TENANT};

use super::Cluster;
use super::directory::{Directory, Group};
use crate::node::Node;
use crate::ownership::whereabouts;
use crate::ownership::{LocalOwnership, MoveStage};
use crate::registry::{Identity, id_in, wrong_tenant};

pub(crate) struct Admission {
    pub(crate) outcome: Result<Identity, Failure>,
    /// The address of the owner, if that is another server, and the view in which it is.
    pub(crate) owner: Option<String>,
    pub(crate) view: u64,
    /// Only a known client is told of any.
    pub(crate) addresses: Addresses,
    /// The answer is about to change.
    pub(crate) is_imminent: bool,
}

/// Where a client may ask again.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Addresses {
    pub(crate) servers: Vec<String>,
    /// One of them can take over from this server.
    pub(crate) has_standbys: bool,
}

impl Admission {
    fn of(outcome: Result<Identity, Failure>) -> Self {
        Self { outcome, owner: None, view: 0, addresses: Addresses::default(), is_imminent: false }
    }

    fn later(message: String) -> Self {
        Self { is_imminent: true, ..Self::of(Err(Failure::new(ErrorKind::Moved, message))) }
    }

    fn elsewhere(tenant: &str, (server, address): (&str, &str), view: u64) -> Self {
        let failure = Failure::new(ErrorKind::Moved, whereabouts(tenant, server, address));
        Self { owner: Some(address.into()), view, ..Self::of(Err(failure)) }
    }
}

impl Cluster {
    /// `local` is what the server's own tenants and tokens make of the request.
    pub(crate) fn admit(
        &self,
        node: &Node,
        open: Open<'_>,
        local: Result<Identity, Failure>,
    ) -> Admission {
        let directory = self.directory.read();
        let directory = Some(&*directory).filter(|directory| self.trusts(directory));
        let admission = match (local, directory) {
            // What the operator does there concerns this server and no other.
            (Ok(identity), _) if &*identity.tenant.name == NO_TENANT => {
                return Admission::of(Ok(identity));
            }
            _ if let Some(why) = self.ban.get() => {
                return Admission::of(Err(Failure::new(ErrorKind::Moved, why)));
            }
            (Ok(identity), _) if identity.is_valid() && !self.lease.holds() => Admission::later(
                format!("the server {:?} cannot tell whether it is still the owner", self.node),
            ),
            (Ok(identity), _) if identity.is_valid() => {
                let view = identity.tenant.ownership().map_or(0, |ownership| ownership.view);
                Admission { view, ..Admission::of(Ok(identity)) }
            }
            (Ok(identity), _) => {
                self.refer(node, &identity.tenant.name, identity.tenant.ownership(), directory)
            }
            (Err(_), None) => self.refer(node, "", None, None),
            (Err(refusal), Some(directory)) => match self.wanted_tenant(node, open, directory) {
                Some(Ok(name)) => {
                    let ownership =
                        node.registry.read().tenant(name).ok().and_then(|it| it.ownership());
                    self.refer(node, name, ownership, Some(directory))
                }
                Some(Err(refusal)) => return Admission::of(Err(refusal)),
                // Only primaries are sure to have heard of a new tenant or token.
                None => {
                    let is_imminent = !self.is_serving();
                    return Admission { is_imminent, ..Admission::of(Err(refusal)) };
                }
            },
        };
        let addresses = directory.map(|it| self.addresses_in(it)).unwrap_or_default();
        Admission { addresses, ..admission }
    }

    pub(super) fn addresses_in(&self, directory: &Directory) -> Addresses {
        Addresses {
            servers: directory.groups.values().flat_map(Group::addresses).cloned().collect(),
            has_standbys: self.explicit_roster_in(directory).is_some_and(|it| it.servers.len() > 1),
        }
    }

    /// The tenant that a request is for, if the directory knows it and the token.
    fn wanted_tenant<'a>(
        &self,
        node: &Node,
        Open { tenant, token }: Open<'a>,
        directory: &'a Directory,
    ) -> Option<Result<&'a str, Failure>> {
        let named = Some(tenant).filter(|name| !name.is_empty() && *name != NO_TENANT);
        if node.registry.read().is_operator(token) {
            let name = named.unwrap_or(DEFAULT_TENANT);
            return (name == DEFAULT_TENANT || directory.living(name).is_some())
                .then_some(Ok(name));
        }
        let (holder, stored) = directory.token(id_in(token)?)?;
        (blake3::hash(token.as_bytes()) == stored.secret_hash).then(|| match named {
            Some(name) if name != holder => Err(wrong_tenant(holder, name)),
            _ => Ok(holder),
        })
    }

    /// A standby's answer. It keeps the client waiting while there may be an election.
    fn refer_to_primary(
        &self,
        node: &Node,
        why: String,
        directory: Option<&Directory>,
    ) -> Admission {
        let roster = directory.and_then(|directory| self.explicit_roster_in(directory));
        let primary =
            roster.and_then(|it| Some((&it.primary, &it.servers.get(&it.primary)?.address)));
        match primary.filter(|_| self.hears_primary(node.clock.now_ns())) {
            Some((name, address)) => {
                let message = format!("{why}, whose primary is {name:?}, at {address}");
                let failure = Failure::new(ErrorKind::Moved, message);
                Admission { owner: Some(address.clone()), ..Admission::of(Err(failure)) }
            }
            None => Admission::later(format!("{why}, and knows of no primary that serves")),
        }
    }

    /// The answer for a tenant that is not served here.
    fn refer(
        &self,
        node: &Node,
        name: &str,
        ownership: Option<LocalOwnership>,
        directory: Option<&Directory>,
    ) -> Admission {
        let assignment = directory.and_then(|directory| directory.living(name));
        if let Err(why) = self.service()
            && assignment.map_or(directory.is_none(), |it| it.owner == self.name)
        {
            return self.refer_to_primary(node, why, directory);
        }
        let is_of_assignment = |ownership: &LocalOwnership| {
            assignment.is_none_or(|it| it.uid == ownership.uid && it.view <= ownership.view)
        };
        let stage =
            ownership.filter(is_of_assignment).map(|ownership| (ownership.stage, ownership.view));
        if let Some((MoveStage::Sealed { to, .. }, view)) = &stage {
            let listed = directory.and_then(|directory| directory.groups.get(&to.name));
            return Admission::elsewhere(
                name,
                (&to.name, listed.map_or(&to.address, |it| &it.address)),
                view + 1,
            );
        }
        let Some(directory) = directory else {
            return Admission::later(format!(
                "the server {:?} has not heard from etcd where that tenant is",
                self.name
            ));
        };
        if assignment.is_none() && name == DEFAULT_TENANT && !self.wants_default.swap(true, SeqCst)
        {
            self.agent.wake_by_ref();
        }
        match assignment
            .filter(|it| it.owner != self.name)
            .and_then(|it| Some((it, directory.groups.get(&it.owner)?)))
        {
            Some((assignment, owner)) => Admission {
                is_imminent: stage.is_some(),
                ..Admission::elsewhere(name, (&assignment.owner, &owner.address), assignment.view)
            },
            None => {
                let cause = directory.obstacle().map_or(String::new(), |why| format!(": {why}"));
                Admission::later(format!(
                    "the tenant {name:?} is not ready on the server {:?}{cause}",
                    self.name
                ))
            }
        }
    }
}
