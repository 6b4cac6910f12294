//! What a server should do next about a tenant, given the assignment and its own ownership.
//!
//! Every step of a move follows from those two, which both last, so a move resumes after any crash.

use super::directory::{Assignment, Move};
use crate::ownership::{LocalOwnership, MoveStage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Make the tenant, empty.
    Create,
    /// Give it the assignment's tokens.
    Mirror,
    /// Make the assignment say what the ownership does.
    Claim,
    /// Take it over from its source.
    Receive,
    /// Serve it in the assignment's view, since the target of its move was removed from the cluster.
    Reopen,
    /// Take away a fence that no seal has followed.
    Unfence,
    /// Drop the copy that is here.
    Drop,
    /// End the move, of which nothing is left here.
    Release,
    /// Delete the assignment.
    Erase,
    /// Nothing but tell the operator this, and serve nothing.
    Stand(&'static str),
}

/// What the server holds under the tenant's name.
#[derive(Clone, Copy)]
pub(super) struct Holding<'a> {
    pub(super) ownership: &'a LocalOwnership,
    pub(super) has_assignments_tokens: bool,
    pub(super) is_open: bool,
}

const CONTESTED: &str = "this server has a copy that is not the cluster's, and does not serve it";
const MISSING: &str = "etcd says that this server owns the tenant, but its data does not have it";

pub(super) fn action(
    own: &str,
    is_durable: bool,
    assignment: Option<&Assignment>,
    holding: Option<Holding<'_>>,
) -> Option<Action> {
    let is_expected = holding.is_some_and(|it| it.ownership.stage == MoveStage::Expected);
    let Some(assignment) = assignment else {
        return holding.map(|_| if is_expected { Action::Drop } else { Action::Claim });
    };
    match holding {
        Some(holding) if holding.ownership.uid == assignment.uid => {
            with_copy(own, assignment, holding)
        }
        Some(_) if is_expected => Some(Action::Drop),
        Some(_) if !assignment.is_removed => Some(Action::Stand(CONTESTED)),
        _ => without_copy(own, is_durable, assignment),
    }
}

fn is_due_here(own: &str, assignment: &Assignment) -> bool {
    assignment.destination() == own
        && matches!(assignment.moving, Some(Move::OfferedTo(_) | Move::PullingFrom(_)))
}

fn without_copy(own: &str, is_durable: bool, assignment: &Assignment) -> Option<Action> {
    let is_other = assignment.other() == Some(own);
    match assignment.moving {
        Some(_) if assignment.is_removed => is_other.then_some(Action::Release),
        Some(Move::PulledFrom(_)) => is_other.then_some(Action::Release),
        // An owner that has lost its memory in a move cannot know whether the target serves.
        Some(_) => is_due_here(own, assignment).then_some(Action::Receive),
        None if assignment.owner != own => None,
        None if assignment.is_removed => Some(Action::Erase),
        None if assignment.is_new || !is_durable => Some(Action::Create),
        None => Some(Action::Stand(MISSING)),
    }
}

fn with_copy(
    own: &str,
    assignment: &Assignment,
    Holding { ownership, has_assignments_tokens, is_open }: Holding<'_>,
) -> Option<Action> {
    let (is_owner, is_pulling) =
        (assignment.owner == own, matches!(assignment.moving, Some(Move::PullingFrom(_))));
    match &ownership.stage {
        _ if assignment.is_removed => Some(Action::Drop),
        MoveStage::Expected => {
            let is_awaited = is_due_here(own, assignment)
                && ownership.view == assignment.view + u64::from(!is_pulling);
            Some(if is_awaited { Action::Receive } else { Action::Drop })
        }
        MoveStage::Held | MoveStage::Sealed { .. }
            if assignment.view > ownership.view && is_owner =>
        {
            Some(Action::Reopen)
        }
        MoveStage::Sealed { .. } if assignment.view > ownership.view => {
            (!is_pulling || assignment.other() != Some(own)).then_some(Action::Drop)
        }
        _ if assignment.view > ownership.view
            || (assignment.view == ownership.view && !is_owner) =>
        {
            Some(Action::Stand(CONTESTED))
        }
        _ if ownership.is_served() && !has_assignments_tokens => Some(Action::Mirror),
        _ if ownership.is_served() && !is_open => Some(Action::Unfence),
        _ => (claimed(own, assignment, ownership) != *assignment).then_some(Action::Claim),
    }
}

/// The assignment that agrees with an ownership in the same view or a later one.
pub(super) fn claimed(
    own: &str,
    assignment: &Assignment,
    ownership: &LocalOwnership,
) -> Assignment {
    let moving = match (&ownership.stage, &assignment.moving) {
        (MoveStage::Sealed { to, .. }, _) => Some(Move::OfferedTo(to.name.clone())),
        (MoveStage::Arriving { from, .. }, _) => Some(Move::PullingFrom(from.name.clone())),
        _ if assignment.owner != own => Some(Move::PulledFrom(assignment.owner.clone())),
        (_, Some(Move::PullingFrom(source))) => Some(Move::PulledFrom(source.clone())),
        (_, moving) => moving.clone(),
    };
    Assignment {
        view: ownership.view,
        owner: own.into(),
        moving,
        is_new: false,
        ..assignment.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;
    use crate::ownership::MovePeer;

    fn move_peer(name: &str) -> MovePeer {
        MovePeer { name: name.into(), id: 1, address: String::new() }
    }

    fn assignment(owner: &str, view: u64, moving: Option<Move>) -> Assignment {
        Assignment { uid: 7, view, owner: owner.into(), moving, ..Assignment::default() }
    }

    fn action_of(
        own: &str,
        assignment: Option<&Assignment>,
        held: Option<(u64, MoveStage)>,
    ) -> Option<Action> {
        let ownership = held.map(|(view, stage)| LocalOwnership { uid: 7, view, stage });
        let holding = ownership.as_ref().map(|ownership| Holding {
            ownership,
            has_assignments_tokens: true,
            is_open: true,
        });
        action(own, true, assignment, holding)
    }

    #[test]
    fn each_step_of_a_move_is_the_action_of_one_server() {
        let offered = assignment("a", 1, Some(Move::OfferedTo("b".into())));
        let pulling = assignment("b", 2, Some(Move::PullingFrom("a".into())));
        let pulled = assignment("b", 2, Some(Move::PulledFrom("a".into())));
        let sealed = Some((1, MoveStage::Sealed { to: move_peer("b"), floor: 0 }));
        let arriving = Some((2, MoveStage::Arriving { from: move_peer("a"), floor: 0, bytes: 0 }));
        let held = |view| Some((view, MoveStage::Held));
        for (assignment, source, target, expected) in [
            (&offered, held(1), None, [None, Some(Receive)]),
            (&offered, sealed.clone(), Some((2, MoveStage::Expected)), [None, Some(Receive)]),
            (&offered, sealed.clone(), arriving.clone(), [None, Some(Claim)]),
            (&offered, sealed.clone(), held(2), [None, Some(Claim)]),
            (&pulling, sealed.clone(), arriving, [None, None]),
            (&pulling, sealed.clone(), held(2), [None, Some(Claim)]),
            (&pulled, sealed, held(2), [Some(Drop), None]),
            (&pulled, None, held(2), [Some(Release), None]),
            (&assignment("b", 2, None), None, held(2), [None, None]),
        ] {
            let found = [
                action_of("a", Some(assignment), source),
                action_of("b", Some(assignment), target),
            ];
            assert_eq!(found, expected, "{assignment:?}");
        }
    }

    #[test]
    fn an_etcd_that_has_forgotten_or_gone_back_makes_no_server_drop_or_invent_data() {
        let (sealed, arriving) = (
            MoveStage::Sealed { to: move_peer("b"), floor: 0 },
            MoveStage::Arriving { from: move_peer("b"), floor: 0, bytes: 0 },
        );
        for stage in [MoveStage::Held, sealed, arriving] {
            for old in [None, Some(assignment("a", 1, None)), Some(assignment("c", 2, None))] {
                assert_eq!(action_of("a", old.as_ref(), Some((3, stage.clone()))), Some(Claim));
            }
        }
        assert_eq!(action_of("a", Some(&assignment("a", 1, None)), None), Some(Stand(MISSING)));
        assert_eq!(
            action_of("a", Some(&assignment("b", 5, None)), Some((3, MoveStage::Held))),
            Some(Stand(CONTESTED))
        );
    }
}
