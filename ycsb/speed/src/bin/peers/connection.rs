//! A connection to any of the servers, for the one load generator.

use std::time::Duration;

use splinter_client::{Completion, Polled};
use splinter_speed::Requests;
use splinter_speed::data::{Operation, Work};
use splinter_speed::jobs::{Job, PAYLOAD, QUEUE, Step};
use splinter_workloads::{Connection, Random, Result, Workload};

use crate::iproto::Iproto;
use crate::reply::Reply;
use crate::resp::Resp;

/// How long a server may be silent.
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(60);

/// It never waits, since one thread polls them all.
pub(crate) enum AnyConnection {
    Splinter(Box<Polled>),
    Resp(Box<Resp>),
    Iproto(Box<Iproto>),
}

pub(crate) enum AnyCompletion {
    Splinter(Completion),
    Peer(u64, Reply),
}

impl AnyConnection {
    /// Fails if a peer's connection has. Splinter's client fails each request instead.
    pub(crate) fn check(&mut self) -> anyhow::Result<()> {
        let socket = match self {
            Self::Splinter(_) => return Ok(()),
            Self::Resp(client) => &mut client.socket,
            Self::Iproto(client) => &mut client.socket,
        };
        socket.failure.take().map_or(Ok(()), Err)
    }
}

impl Connection for AnyConnection {
    type Completion = AnyCompletion;

    /// Every submission is followed by a poll, which sends it.
    fn flush(&mut self) {}

    #[inline]
    fn poll(&mut self, _: Option<Duration>) {
        match self {
            Self::Splinter(client) => client.poll(Some(Duration::ZERO)),
            Self::Resp(client) => client.socket.poll(),
            Self::Iproto(client) => client.socket.poll(),
        }
    }

    #[inline]
    fn next_completion(&mut self) -> Option<(u64, AnyCompletion)> {
        match self {
            Self::Splinter(client) => {
                client.next_completion().map(|it| (it.tag, AnyCompletion::Splinter(it)))
            }
            Self::Resp(client) => {
                client.next_reply().map(|(tag, it)| (tag, AnyCompletion::Peer(tag, it)))
            }
            Self::Iproto(client) => {
                client.next_reply().map(|(tag, it)| (tag, AnyCompletion::Peer(tag, it)))
            }
        }
    }
}

impl Workload<AnyConnection> for Requests {
    type Operation = Operation;
    type Tracker = u64;

    #[inline]
    fn next(&self, drawn: &mut u64, random: &mut Random) -> Operation {
        <Self as Workload>::next(self, drawn, random)
    }

    #[inline]
    fn submit(&self, operation: &Operation, tag: u64, connection: &mut AnyConnection) {
        match connection {
            AnyConnection::Splinter(client) => self.data.submit(*operation, tag, client),
            AnyConnection::Resp(client) => client.submit(self.data, *operation, tag),
            AnyConnection::Iproto(client) => client.submit(self.data, *operation, tag),
        }
    }

    /// A job that has been pushed is followed by a take, and that by a finish.
    #[inline]
    fn follow_up(
        &self,
        drawn: &mut u64,
        operation: &mut Operation,
        end: &AnyCompletion,
        connection: &mut AnyConnection,
    ) -> bool {
        let Work::Job(step @ (Step::Push | Step::Take)) = operation.work else { return false };
        if Workload::<AnyConnection>::check_answer(self, drawn, operation, end).is_err() {
            return false;
        }
        operation.work = Work::Job(if step == Step::Push { Step::Take } else { Step::Finish });
        match (end, connection) {
            (AnyCompletion::Splinter(end), AnyConnection::Splinter(client))
                if step == Step::Take =>
            {
                let job: Job<'_> = end.result().expect("it has been checked");
                client.invoke(end.tag, "queue.finish", (QUEUE, job.receipt));
            }
            (AnyCompletion::Peer(tag, Reply::Value(job)), AnyConnection::Resp(client)) => {
                client.finish(&job[PAYLOAD.len()..], *tag);
            }
            (
                &AnyCompletion::Splinter(Completion { tag, .. }) | &AnyCompletion::Peer(tag, _),
                it,
            ) => {
                Workload::submit(self, operation, tag, it);
            }
        }
        true
    }

    #[inline]
    fn check_answer(&self, _: &mut u64, operation: &Operation, end: &AnyCompletion) -> Result<()> {
        let answer = match end {
            AnyCompletion::Splinter(completion) => operation.answer_in(completion),
            AnyCompletion::Peer(_, reply) => reply.answer_to(operation),
        };
        self.data.check(*operation, answer?)
    }
}
