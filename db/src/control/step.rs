//! What the control thread is to do about a command.

use splinter_wire::control::{Answer, Command, Replace};

use super::extensions::Uncompiled;
use crate::catalog::Amendment;
use crate::node::Node;

/// What a command comes to.
#[expect(clippy::large_enum_variant, reason = "it is returned once, and never stored")]
pub(super) enum Step {
    Answer(Answer, Vec<u8>),
    /// It is answered once this has been logged and applied.
    Change(Proposal),
    /// It goes on once this has been compiled.
    Compile(Uncompiled, Replace),
    /// It is answered once an export has begun.
    Export,
    /// The cluster agent answers it.
    Delegate(Command),
}

impl From<Answer> for Step {
    fn from(answer: Answer) -> Self {
        Self::Answer(answer, Vec::new())
    }
}

/// A change that a command wants.
pub(super) struct Proposal {
    pub(super) amendment: Amendment,
    /// Makes the answer, once it has been applied.
    pub(super) answer: Box<dyn FnOnce(&Node) -> Answer + Send>,
}

impl Proposal {
    pub(super) fn of(
        amendment: impl Into<Amendment>,
        answer: impl FnOnce(&Node) -> Answer + Send + 'static,
    ) -> Step {
        Step::Change(Self { amendment: amendment.into(), answer: Box::new(answer) })
    }
}
