//! Writing records with the deadlines that they had elsewhere.

use splinter_wire::request::{Change, Write, WriteUntil};
use splinter_wire::{Items, Limit, Limits};

use crate::client::done;
use crate::requests::{Effect, Plain};
use crate::{Client, Result};

impl<'a, I: Iterator<Item = Change<'a>> + Clone> Plain for WriteUntil<Items<I>> {
    fn effect(&self) -> Effect {
        Effect::Once
    }

    fn check(&self, limits: &Limits) -> Result<(), Limit> {
        Write { changes: Items(self.changes.0.clone()) }.check(limits)
    }
}

impl Client {
    /// Makes changes at one instant, each with a time of expiry. This is for Splinter's own tools.
    #[doc(hidden)]
    pub async fn write_until(&self, changes: &[Change<'_>]) -> Result<()> {
        done(self.request(&WriteUntil { changes: Items(changes.iter().copied()) })).await.map(drop)
    }
}
