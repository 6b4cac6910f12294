//! Serving `EXEC`: at once, or as a script if the transaction has calls.

use std::sync::Arc;

use splinter_resp::Transaction;
use splinter_store::Refusal;
use splinter_wire::reply::Returned;
use splinter_wire::{Envelope, Failure, Hints, Limit, Limits, Rights};

use super::keyspace::Keys;
use crate::script::{NextCall, Script, Steps, View};
use crate::session::Binding;
use crate::worker::{Operation, Unanswered};

pub(super) fn serve(
    operation: &mut Operation<'_>,
    envelope: &Envelope<'_>,
) -> Result<(), Unanswered> {
    let (mut transaction, mut bindings) = (Transaction::read(envelope)?, Vec::new());
    let (session, peer) = (operation.session, operation.to.peer);
    let rights = transaction.survey(|call| {
        session.identity.require(Rights::INVOKE)?;
        session.bind(call.function, peer).map(|binding| bindings.push(binding))
    })?;
    session.identity.require(rights)?;
    if let Some(first) = bindings.first().cloned() {
        let steps = Box::new(WithCalls { transaction, bindings, begun: 0, replaced_bytes: 0 });
        return operation.run_script(first, Script::new(steps));
    }
    let ((), shown) = operation.transact(|operation| {
        let keys = &mut Keys::of_transaction(operation.view());
        let ran = transaction.begin(keys).and_then(|()| transaction.run_to_call(keys, |_| Ok(())));
        Ok(keys.settle(ran).map(drop)?)
    })?;
    operation.io.send(operation.to, shown, &Returned { result: transaction.reply() }, Hints::NONE);
    Ok(())
}

struct WithCalls {
    transaction: Transaction,
    /// One for each call, and how many of those this attempt has begun.
    bindings: Vec<Arc<Binding>>,
    begun: usize,
    /// What [`Keys`] has counted in this attempt, before its last call.
    replaced_bytes: usize,
}

impl WithCalls {
    fn run_to_call(
        &mut self,
        keys: &mut Keys<'_>,
        limits: &Limits,
    ) -> Result<Option<NextCall>, Refusal> {
        keys.replaced_bytes = self.replaced_bytes;
        let next = self.transaction.run_to_call(keys, |call| {
            let (binding, mut arguments) = (self.bindings[self.begun].clone(), Vec::new());
            self.begun += 1;
            call.encode(binding.signature(), &mut arguments)?;
            limits.require(Limit::ArgumentBytes, arguments.len()).map(|()| (binding, arguments))
        });
        self.replaced_bytes = keys.replaced_bytes;
        keys.settle(next)
    }
}

impl Steps for WithCalls {
    fn begin(&mut self, view: View<'_>) -> Result<Option<NextCall>, Refusal> {
        let (limits, keys) = (view.limits, &mut Keys::of_transaction(view));
        (self.begun, self.replaced_bytes) = (0, 0);
        let begun = self.transaction.begin(keys);
        keys.settle(begun)?;
        self.run_to_call(keys, limits)
    }

    fn end_call(&mut self, result: &[u8], limits: &Limits) -> Result<(), Failure> {
        self.transaction.end_call(result, &self.bindings[self.begun - 1].signature().result, limits)
    }

    fn go_on(&mut self, view: View<'_>) -> Result<Option<NextCall>, Refusal> {
        let limits = view.limits;
        self.run_to_call(&mut Keys::of_transaction(view), limits)
    }

    fn answer(&self) -> &[u8] {
        self.transaction.reply()
    }

    fn bytes(&self) -> usize {
        self.transaction.bytes() + size_of_val(&*self.bindings)
    }
}
