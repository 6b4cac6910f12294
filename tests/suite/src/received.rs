//! A message from the server, kept for a test to look at.

use splinter_wire::control::Answer;
use splinter_wire::{Envelope, Failure, Inbox, Reply, Route};

/// A message from the server.
#[derive(Clone, Debug)]
pub struct Received {
    /// Whose it is.
    pub route: Route,
    kind: u8,
    body: Vec<u8>,
}

impl Received {
    pub(crate) fn of(&Envelope { route, kind, body }: &Envelope<'_>) -> Self {
        Self { route, kind, body: body.to_vec() }
    }

    pub(crate) fn next_in(inbox: &mut Inbox) -> Option<Self> {
        let mut position = inbox.position();
        let received = Self::of(&inbox.next(&mut position).unwrap()?);
        inbox.consume(position);
        Some(received)
    }

    /// Checks that another message is for the same call, and says the same but for hints.
    #[track_caller]
    pub fn expect_repeated_by(&self, other: &Self) {
        let gist = |it: &Self| (it.route.call, format!("{:?}", it.reply()));
        assert_eq!(gist(self), gist(other));
    }

    /// The answer to a command that the message must be.
    #[track_caller]
    pub fn answer(&self) -> Answer {
        match self.reply() {
            Reply::Control(reply) => serde_json::from_slice(reply.answer).unwrap(),
            other => panic!("a command was answered by {other:?}"),
        }
    }

    /// The message, decoded.
    pub fn reply(&self) -> Reply<'_> {
        let envelope = Envelope { route: self.route, kind: self.kind, body: &self.body };
        Reply::decode(&envelope).expect("the server is well-formed").0
    }

    /// The failure that the message must be.
    #[track_caller]
    pub fn failure(&self) -> Failure {
        match self.reply() {
            Reply::Failure(failure) => failure,
            other => panic!("{other:?} is no failure"),
        }
    }
}
