//! Taking a script's task from one of its calls to the next.

use splinter_store::Refusal;
use splinter_wire::{Limit, Rights};

use super::runner::Runner;
use crate::script::{NextCall, Progress, Steps, View};
use crate::task::{Escalation, State, Task};
use crate::worker::accounts::count_call;
use crate::worker::scheduler::first_slice_ns;
use crate::worker::thread::ThreadState;

impl Runner {
    #[cold]
    pub(super) fn begin_script(&mut self, task: &mut Task, thread: &mut ThreadState) -> State {
        let script = task.head.script.as_mut().expect("it has one");
        (script.compute_ns, script.cpu_ns) = (0, 0);
        self.run_steps(task, thread, |steps, view| steps.begin(view))
    }

    /// Goes on from a call that has ended. The state stays `Ended` if the script is to commit.
    #[cold]
    pub(super) fn continue_script(&mut self, task: &mut Task, thread: &mut ThreadState) -> State {
        if task.head.script.as_ref().is_none_or(|script| script.progress != Progress::InCall) {
            return State::Ended;
        }
        count_call(thread, task, 0, matches!(task.call.outcome(), Some(Err(_))));
        let may_read = task.head.binding.identity.rights.allow(Rights::READ);
        let script = task.head.script.as_mut().expect("it has one");
        script.compute_ns += task.call.compute_ns();
        script.cpu_ns += task.call.cpu_ns();
        let ended = task.call.to_commit(may_read).1.map_err(Clone::clone).and_then(|result| {
            script.steps.end_call(result, &thread.limits)?;
            thread.check(Limit::CpuMs, (script.compute_ns.min(script.cpu_ns) / 1_000_000) as usize)
        });
        match ended {
            Ok(()) => self.run_steps(task, thread, |steps, view| steps.go_on(view)),
            Err(failure) => {
                script.progress = Progress::Failed;
                task.call.fail(failure);
                State::Ended
            }
        }
    }

    fn run_steps(
        &mut self,
        task: &mut Task,
        thread: &mut ThreadState,
        run: fn(&mut dyn Steps, View<'_>) -> Result<Option<NextCall>, Refusal>,
    ) -> State {
        let Task { head, call, escalation, .. } = task;
        let (script, guard) = (head.script.as_mut().expect("it has one"), &crossbeam_epoch::pin());
        let (store, turn) = (&head.binding.tenant().store, Escalation::turn(escalation));
        let next =
            run(&mut *script.steps, thread.view(call.accesses_at_rest(), store, turn, guard));
        match next.and_then(|next| Ok(script.account(head.binding.tenant()).map(|()| next)?)) {
            Ok(Some((binding, arguments))) => {
                script.progress = Progress::InCall;
                if let Some(lane) = self.lane_for(&binding, thread) {
                    return State::Overran(lane);
                }
                let (library, attempt) = (&binding.extension.library, self.fresh_attempt(thread));
                call.start_next(library, binding.function, &arguments, attempt);
                let usual_ns = binding.profile(thread.index).compute_ns.get();
                task.slice_end_ns = first_slice_ns(&binding, usual_ns, false, thread);
                (head.binding, task.is_long) = (binding, false);
                State::Running
            }
            Ok(None) => {
                script.progress = Progress::Finished;
                State::Ended
            }
            Err(Refusal::Failed(failure, _)) => {
                script.progress = Progress::Failed;
                call.fail(failure);
                State::Ended
            }
            Err(Refusal::NotYet(not_yet)) => State::Queued(not_yet),
            Err(Refusal::Conflict) => unreachable!("only a commit finds a conflict"),
        }
    }
}
