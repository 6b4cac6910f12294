//! What a server should do next about a tenant, given the deed and its own custody.
//!
//! Every step of a move follows from those two, which both last, so a move resumes after any crash.

use super::directory::{Deed, Move};
use super::{Custody, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    /// Make the tenant, empty.
    Create,
    /// Give it the deed's tokens.
    Mirror,
    /// Make the deed say what the custody does.
    Claim,
    /// Take it over from its source.
    Receive,
    /// Serve it in the deed's view, since the target of its move was removed from the cluster.
    Reopen,
    /// Take away a fence that no seal has followed.
    Unfence,
    /// Drop the copy that is here.
    Drop,
    /// End the move, of which nothing is left here.
    Release,
    /// Delete the deed.
    Erase,
    /// Nothing but tell the operator this, and serve nothing.
    Stand(&'static str),
}

/// What the server holds under the tenant's name.
#[derive(Clone, Copy)]
pub(super) struct Holding<'a> {
    pub(super) custody: &'a Custody,
    pub(super) has_deeds_tokens: bool,
    pub(super) is_open: bool,
}

const CONTESTED: &str = "this server has a copy that is not the cluster's, and does not serve it";
const MISSING: &str = "etcd says that this server owns the tenant, but its data does not have it";

pub(super) fn duty(
    own: &str,
    is_durable: bool,
    deed: Option<&Deed>,
    holding: Option<Holding<'_>>,
) -> Option<Duty> {
    let is_expected = holding.is_some_and(|it| it.custody.stage == Stage::Expected);
    let Some(deed) = deed else {
        return holding.map(|_| if is_expected { Duty::Drop } else { Duty::Claim });
    };
    match holding {
        Some(holding) if holding.custody.uid == deed.uid => with_copy(own, deed, holding),
        Some(_) if is_expected => Some(Duty::Drop),
        Some(_) if !deed.is_removed => Some(Duty::Stand(CONTESTED)),
        _ => without_copy(own, is_durable, deed),
    }
}

fn is_due_here(own: &str, deed: &Deed) -> bool {
    deed.destination() == own
        && matches!(deed.moving, Some(Move::OfferedTo(_) | Move::PullingFrom(_)))
}

fn without_copy(own: &str, is_durable: bool, deed: &Deed) -> Option<Duty> {
    let is_other = deed.other() == Some(own);
    match deed.moving {
        Some(_) if deed.is_removed => is_other.then_some(Duty::Release),
        Some(Move::PulledFrom(_)) => is_other.then_some(Duty::Release),
        // An owner that has lost its memory in a move cannot know whether the target serves.
        Some(_) => is_due_here(own, deed).then_some(Duty::Receive),
        None if deed.owner != own => None,
        None if deed.is_removed => Some(Duty::Erase),
        None if deed.is_new || !is_durable => Some(Duty::Create),
        None => Some(Duty::Stand(MISSING)),
    }
}

fn with_copy(
    own: &str,
    deed: &Deed,
    Holding { custody, has_deeds_tokens, is_open }: Holding<'_>,
) -> Option<Duty> {
    let (is_owner, is_pulling) =
        (deed.owner == own, matches!(deed.moving, Some(Move::PullingFrom(_))));
    match &custody.stage {
        _ if deed.is_removed => Some(Duty::Drop),
        Stage::Expected => {
            let is_awaited =
                is_due_here(own, deed) && custody.view == deed.view + u64::from(!is_pulling);
            Some(if is_awaited { Duty::Receive } else { Duty::Drop })
        }
        Stage::Held | Stage::Sealed { .. } if deed.view > custody.view && is_owner => {
            Some(Duty::Reopen)
        }
        Stage::Sealed { .. } if deed.view > custody.view => {
            (!is_pulling || deed.other() != Some(own)).then_some(Duty::Drop)
        }
        _ if deed.view > custody.view || (deed.view == custody.view && !is_owner) => {
            Some(Duty::Stand(CONTESTED))
        }
        _ if custody.is_served() && !has_deeds_tokens => Some(Duty::Mirror),
        _ if custody.is_served() && !is_open => Some(Duty::Unfence),
        _ => (claimed(own, deed, custody) != *deed).then_some(Duty::Claim),
    }
}

/// The deed that agrees with a custody in the same view or a later one.
pub(super) fn claimed(own: &str, deed: &Deed, custody: &Custody) -> Deed {
    let moving = match (&custody.stage, &deed.moving) {
        (Stage::Sealed { to, .. }, _) => Some(Move::OfferedTo(to.name.clone())),
        (Stage::Arriving { from, .. }, _) => Some(Move::PullingFrom(from.name.clone())),
        _ if deed.owner != own => Some(Move::PulledFrom(deed.owner.clone())),
        (_, Some(Move::PullingFrom(source))) => Some(Move::PulledFrom(source.clone())),
        (_, moving) => moving.clone(),
    };
    Deed { view: custody.view, owner: own.into(), moving, is_new: false, ..deed.clone() }
}

#[cfg(test)]
mod tests {
    use super::super::custody::Party;
    use super::Duty::*;
    use super::*;

    fn party(name: &str) -> Party {
        Party { name: name.into(), id: 1, address: String::new() }
    }

    fn deed(owner: &str, view: u64, moving: Option<Move>) -> Deed {
        Deed { uid: 7, view, owner: owner.into(), moving, ..Deed::default() }
    }

    fn duty_of(own: &str, deed: Option<&Deed>, held: Option<(u64, Stage)>) -> Option<Duty> {
        let custody = held.map(|(view, stage)| Custody { uid: 7, view, stage });
        let holding = custody.as_ref().map(|custody| Holding {
            custody,
            has_deeds_tokens: true,
            is_open: true,
        });
        duty(own, true, deed, holding)
    }

    #[test]
    fn each_step_of_a_move_is_the_duty_of_one_server() {
        let offered = deed("a", 1, Some(Move::OfferedTo("b".into())));
        let pulling = deed("b", 2, Some(Move::PullingFrom("a".into())));
        let pulled = deed("b", 2, Some(Move::PulledFrom("a".into())));
        let sealed = Some((1, Stage::Sealed { to: party("b"), floor: 0 }));
        let arriving = Some((2, Stage::Arriving { from: party("a"), floor: 0, bytes: 0 }));
        let held = |view| Some((view, Stage::Held));
        for (deed, source, target, expected) in [
            (&offered, held(1), None, [None, Some(Receive)]),
            (&offered, sealed.clone(), Some((2, Stage::Expected)), [None, Some(Receive)]),
            (&offered, sealed.clone(), arriving.clone(), [None, Some(Claim)]),
            (&offered, sealed.clone(), held(2), [None, Some(Claim)]),
            (&pulling, sealed.clone(), arriving, [None, None]),
            (&pulling, sealed.clone(), held(2), [None, Some(Claim)]),
            (&pulled, sealed, held(2), [Some(Drop), None]),
            (&pulled, None, held(2), [Some(Release), None]),
            (&deed("b", 2, None), None, held(2), [None, None]),
        ] {
            let found = [duty_of("a", Some(deed), source), duty_of("b", Some(deed), target)];
            assert_eq!(found, expected, "{deed:?}");
        }
    }

    #[test]
    fn an_etcd_that_has_forgotten_or_gone_back_makes_no_server_drop_or_invent_data() {
        let (sealed, arriving) = (
            Stage::Sealed { to: party("b"), floor: 0 },
            Stage::Arriving { from: party("b"), floor: 0, bytes: 0 },
        );
        for stage in [Stage::Held, sealed, arriving] {
            for old in [None, Some(deed("a", 1, None)), Some(deed("c", 2, None))] {
                assert_eq!(duty_of("a", old.as_ref(), Some((3, stage.clone()))), Some(Claim));
            }
        }
        assert_eq!(duty_of("a", Some(&deed("a", 1, None)), None), Some(Stand(MISSING)));
        assert_eq!(
            duty_of("a", Some(&deed("b", 5, None)), Some((3, Stage::Held))),
            Some(Stand(CONTESTED))
        );
    }
}
