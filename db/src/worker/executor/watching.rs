//! Handing a call to the watchers: after its `wait`, or with a result for its subscribers.

use crossbeam_epoch::Guard;
use splinter_store::{Refusal, highest_read};
use splinter_wire::Version;

use super::{Executor, commit, refuse, retry};
use crate::task::Task;
use crate::waiting::{Attempted, End, Joiner, Kind};
use crate::worker::accounts::count_call;
use crate::worker::io::Io;
use crate::worker::scheduler::Scheduler;
use crate::worker::watchers;

impl Executor {
    /// Keeps only a task's arguments and reads. With the version that it `shows`, it has a result.
    #[cold]
    pub(super) fn send_to_watchers(&mut self, task: Task, shows: Option<Version>, io: &mut Io) {
        let Task { mut head, call, .. } = task;
        let (accesses, arguments) = (call.accesses(), call.arguments());
        let end = match (shows, call.outcome()) {
            (Some(shown), Some(Ok(result))) => End::Returned(result.into(), shown),
            _ => End::Waits(call.longest_us().expect("it has called `wait`")),
        };
        let attempt = watchers::attempted(&head, (accesses, arguments), end, call.wake_at_us());
        match attempt
            .and_then(|it| watchers::admit(&mut head, Kind::OnServer, arguments, io).map(|()| it))
        {
            Ok(attempt) => {
                let attempt = Attempted { speaks_for_others: !call.has_used_seed(), ..attempt };
                (head.aborts, head.held) = (0, None);
                watchers::send(
                    Joiner { head, arguments: arguments.into(), attempt: Some(attempt) },
                    io,
                );
            }
            Err(failure) => refuse(&head, failure, highest_read(accesses), io),
        }
        self.runner.recycle_call(call);
    }

    /// Ends a subscription's run that has a result, or has it try again.
    #[cold]
    pub(super) fn publish(
        &mut self,
        mut task: Task,
        io: &mut Io,
        scheduler: &mut Scheduler,
        guard: &Guard,
    ) {
        match commit::validate(&mut task, io, guard) {
            Ok(shown) => {
                count_call(&io.thread, &task, task.records(), false);
                self.send_to_watchers(task, Some(shown), io);
            }
            Err(Refusal::Failed(failure, shown)) => {
                refuse(&task.head, failure, shown, io);
                self.runner.recycle(task);
            }
            Err(Refusal::Conflict) => retry(task, &io.thread, scheduler),
            Err(Refusal::NotYet(not_yet)) => {
                task.call.hold();
                scheduler.park_task(task, not_yet);
            }
        }
    }
}
