//! Which server of a cluster, or of a list of addresses, to dial next.
//!
//! A client stays with the server that took its session. It goes where a server sends it, and
//! while that does not answer it asks the others in turn, since the tenant may have left.

use splinter_wire::List;
use splinter_wire::reply::Map;

const SERVERS_MAX: usize = 1024;

#[derive(Default)]
pub(super) struct Roaming {
    /// Whether a server has sent a map.
    pub(super) is_in_cluster: bool,
    /// Whether another can take over from the last one that did. An owner that it names may have some.
    pub(super) has_standbys: bool,
    /// None stands for the address that the application gave.
    pub(super) address: Option<Box<str>>,
    /// The rest of the list, if the application gave one.
    pub(super) others: Vec<Box<str>>,
    servers: Vec<Box<str>>,
    turn: usize,
    highest_view: u64,
    /// The owner that the present link's server has named, and whether that is news.
    referral: Option<(Box<str>, bool)>,
    /// The present link was made on a referral.
    was_referred: bool,
}

impl Roaming {
    pub(super) fn learn<'a>(&mut self, map: Map<'a, List<'a, &'a str>>, has_standbys: bool) {
        self.is_in_cluster = true;
        let servers: Vec<_> = map.servers.flatten().take(SERVERS_MAX).map(Box::from).collect();
        // A server that cannot reach etcd knows of none.
        if !servers.is_empty() {
            (self.servers, self.has_standbys) = (servers, has_standbys || map.owner.is_some());
        }
        self.referral = map.owner.map(|owner| (owner.into(), map.view > self.highest_view));
        self.highest_view = self.highest_view.max(map.view);
    }

    /// Picks the next address once a link has ended. Tells whether to dial it with no backoff,
    /// which is so for a referral unless servers might be passing the client round in a circle.
    pub(super) fn move_on(&mut self, had_session: bool) -> bool {
        let referral = self.referral.take().filter(|_| !had_session);
        let was_referred = std::mem::replace(&mut self.was_referred, referral.is_some());
        if let Some((owner, is_news)) = referral {
            self.address = Some(owner);
            return is_news || !was_referred;
        }
        if !had_session {
            self.address = self.servers.iter().chain(&self.others).nth(self.turn).cloned();
            self.turn = (self.turn + 1) % (self.servers.len() + self.others.len() + 1);
        }
        false
    }
}
