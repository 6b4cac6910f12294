//! The requests that go straight to the watchers: a subscription, and the wait of a call on its client.

use splinter_store::Refusal;
use splinter_wire::reply::Conflict;
use splinter_wire::request::{Invoke, Stamp, Subscribe, Wait};
use splinter_wire::{Hints, List, Placement};

use super::operations::Operation;
use super::unanswered::Unanswered;
use crate::mail::Mail;
use crate::waiting::{End, Joiner, Kind, News};
use crate::worker::taken::Taken;
use crate::worker::watchers;

impl Operation<'_> {
    pub(super) fn subscribe(&mut self, subscribe: Subscribe<'_>) -> Result<(), Unanswered> {
        let Subscribe { function, arguments, seen } = subscribe;
        let call = Invoke { placement: Placement::Server, function, arguments };
        let Some(mut head) = self.take_call(call, &Hints::NONE)? else { return Ok(()) };
        head.binding.check_read_only()?;
        watchers::admit(&mut head, Kind::Subscription(seen), arguments, self.io)?;
        watchers::send(Joiner { head, arguments: arguments.into(), attempt: None }, self.io);
        Ok(())
    }

    pub(super) fn wait<'k>(
        &mut self,
        wait: Wait<'k, List<'k, Stamp<'k>>>,
        hints: &Hints,
    ) -> Result<(), Unanswered> {
        let Some(binding) = self.bind_running(wait.code) else { return Ok(()) };
        self.observe_stamps(wait.reads)?;
        // The reads may be from before a move, and then only a commit can tell whether they hold.
        let (store, context) = (self.store(), &mut self.io.thread.store);
        let checked = match wait.history == binding.tenant().history() {
            true if !store.is_arriving() => Ok(()),
            true => store.commit(self.accesses, None, None, context, self.guard).map(drop),
            false => Err(Refusal::Conflict),
        };
        if let Err(Refusal::Conflict) = checked {
            self.io.tell(self.to, &Conflict {});
            return Ok(());
        }
        checked?;
        let taken = Taken::new(binding, self.to.route, Placement::Server, hints);
        let (mut head, end) =
            (taken.into_head(&Hints::NONE, &self.io.thread), End::Waits(wait.longest_us));
        let attempt = watchers::attempted(&head, (self.accesses, &[]), end, wait.wake_at_us)?;
        watchers::admit(&mut head, Kind::OnClient, &[], self.io)?;
        watchers::send(Joiner { head, arguments: Box::default(), attempt: Some(attempt) }, self.io);
        Ok(())
    }

    /// Lets the next waiting call be woken, if this request ends one that was woken on its client.
    /// The watchers hear of it after the request has been served.
    #[inline]
    pub(super) fn pass_on_wake_up(&self, hints: &Hints) {
        if hints.was_woken {
            let news = News::RanOnClient(self.to.peer.clone(), self.to.route.call);
            self.io.thread.handle().mailbox.send(Mail::Watchers(news));
        }
    }
}
