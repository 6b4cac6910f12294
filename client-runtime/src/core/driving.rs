//! What a driver does for the core: time, links and jobs.

use std::time::Duration;

use splinter_net::{Link, Readiness, Stream};
use splinter_sandbox::{Rules, Step};
use splinter_wire::Inbox;

use super::io::Io;
use super::job::Job;
use super::{Connection, Core};

impl<T> Core<T> {
    /// Reads the clock. Operations count their time from the last reading.
    #[inline]
    pub(crate) fn tick(&mut self) -> u64 {
        self.io.now_ns = self.io.rules.clock.now_ns();
        self.io.now_ns
    }

    /// Takes a reading of the clock that the driver has made.
    #[inline]
    pub(crate) fn set_time(&mut self, now_ns: u64) {
        self.io.now_ns = now_ns;
    }

    /// When `handle_time` or `flush` next has something to do.
    pub(crate) fn wake_ns(&self) -> u64 {
        let Io { connection, operations, .. } = &self.io;
        let ack_ns = connection.link.trusted_by.map(|_| self.acks.due_ns());
        let times = [self.calls.wake_ns(), connection.wake_ns(!operations.is_empty()), ack_ns];
        times.into_iter().flatten().fold(operations.expiry_ns, u64::min)
    }

    /// How long a driver may sleep.
    pub(crate) fn time_to_wake(&self) -> Option<Duration> {
        let wake_ns = Some(self.wake_ns()).filter(|&wake_ns| wake_ns != u64::MAX)?;
        Some(Duration::from_nanos(wake_ns.saturating_sub(self.io.now_ns)))
    }

    /// The time, if an answer may come that nothing will announce, so the driver must not sleep.
    #[inline]
    pub(crate) fn polling_at_ns(&self) -> Option<u64> {
        let Io { connection, operations, rules, now_ns, .. } = &self.io;
        (connection.is_polled() && rules.clock.is_real() && !operations.is_empty())
            .then_some(*now_ns)
    }

    /// Ends operations that are out of time, and retries calls whose backoff is over.
    pub(crate) fn handle_time(&mut self) {
        self.calls.end_backoffs(&mut self.io);
        let (has_pending, now_ns) = (!self.io.operations.is_empty(), self.io.now_ns);
        if let Err(error) = self.io.connection.check_life(has_pending, now_ns) {
            self.drop_link(&error);
        }
        if now_ns >= self.io.operations.expiry_ns {
            let error = self.io.connection.timeout();
            self.io.operations.take_expired(now_ns).for_each(|pending| self.fail(*pending, &error));
        }
    }

    #[inline]
    pub(crate) fn connection(&self) -> &Connection {
        &self.io.connection
    }

    /// Whether the driver should dial now, and give the outcome to [`Core::handle_dialed`].
    pub(crate) fn wants_link(&self) -> bool {
        let Io { connection, operations, now_ns, .. } = &self.io;
        connection.dial_ns().is_some_and(|dial_ns| dial_ns <= *now_ns) && !operations.is_empty()
    }

    /// Takes a new link, which may still be connecting.
    pub(crate) fn handle_dialed(&mut self, link: std::io::Result<Box<dyn Link>>) {
        let link = match link {
            Ok(link) => link,
            Err(error) => return self.lose_link(error),
        };
        self.calls.extensions.handle_link(&*link);
        self.calls.jobs.forget_reports();
        self.io.connection.begin(link, self.io.rules.limits.frame_bytes(), self.io.now_ns);
        self.io.reopen_sessions();
    }

    pub(crate) fn handle_readiness(&mut self, number: usize, readiness: Readiness) {
        self.io.connection.handle_readiness(number, readiness);
    }

    /// Sends what is waiting, as far as the link takes it.
    pub(crate) fn flush(&mut self) {
        self.calls.send_queued(&mut self.io);
        let Io { connection, operations, now_ns, .. } = &mut self.io;
        if self.acks.is_due(operations.len(), *now_ns)
            && let Some(outbox) = connection.trusted_outbox()
        {
            self.acks.send(
                operations.iter().map(|pending| pending.route.call),
                self.calls.waiting,
                outbox,
            );
        }
        if connection.link.stream.as_ref().is_some_and(Stream::has_unsent) {
            self.calls.report_backlog(&mut self.io);
            self.flush_stream();
        }
        let Io { connection, operations, now_ns, .. } = &mut self.io;
        if let Err(error) = connection.transmit_datagrams(!operations.is_empty(), *now_ns) {
            self.drop_link(&error);
        }
    }

    fn flush_stream(&mut self) {
        let stream = self.io.connection.link.stream.as_mut().expect("it has something to send");
        match stream.flush() {
            // A server that takes more of a long request is alive.
            Ok(1..) if stream.has_unsent() => self.io.connection.expect_life(self.io.now_ns),
            Ok(_) => {}
            Err(error) => {
                // What the server sent before it closed may be answers, or its reason.
                stream.handle(Readiness { readable: true, writable: false, ending: true });
                while self.io.connection.link.stream.as_ref().is_some_and(Stream::is_readable) {
                    self.receive(false);
                }
                if self.io.connection.link.stream.is_some() {
                    self.lose_link(error);
                }
            }
        }
    }

    /// Reads the clock, the link and the port, at which it may linger, and handles the replies that
    /// are then whole.
    pub(crate) fn receive(&mut self, lingers: bool) {
        let Io { connection, rules, now_ns, .. } = &mut self.io;
        let received_ns = connection.receive_datagrams(lingers, &rules.clock);
        *now_ns = received_ns.unwrap_or_else(|| rules.clock.now_ns());
        let Some(stream) = connection.link.stream.as_mut().filter(|it| it.is_readable()) else {
            return;
        };
        match stream.receive() {
            Err(error) => return self.lose_link(error),
            Ok(0) => return,
            Ok(_) => {}
        }
        // Replies borrow from the inbox while their handlers change the rest of the core.
        let mut inbox = std::mem::replace(&mut stream.inbox, Inbox::new(0));
        let mut position = inbox.position();
        connection.expect_life(*now_ns);
        while self.io.connection.link.stream.is_some() {
            match inbox.next(&mut position) {
                Ok(None) => break,
                Ok(Some(envelope)) => {
                    self.handle_envelope(&envelope).unwrap_or_else(|error| self.lose_link(error))
                }
                Err(error) => self.lose_link(error),
            }
        }
        if let Some(stream) = &mut self.io.connection.link.stream {
            inbox.consume(position);
            inbox.allow(self.io.rules.limits.frame_bytes());
            stream.inbox = inbox;
        }
    }

    /// The limits and the clock with which jobs run. They change only with a new link.
    pub(crate) fn rules(&self) -> &Rules {
        &self.io.rules
    }

    #[inline]
    pub(crate) fn has_jobs(&self) -> bool {
        self.calls.jobs.has_ready()
    }

    #[inline]
    pub(crate) fn has_calls_at_server(&self) -> bool {
        self.calls.at_server > 0
    }

    /// Whether a call is at the server that its policy has no reason to think heavy.
    #[inline]
    pub(crate) fn may_get_quick_answer(&self) -> bool {
        self.calls.unadvised_at_server > 0
    }

    /// The next job to run. The driver gives it back to [`Core::handle_ran`].
    pub(crate) fn take_job(&mut self) -> Option<Box<Job>> {
        self.calls.jobs.pop(|job| self.io.operations.contains(job.id))
    }

    /// Takes back a job that has run for a slice.
    pub(crate) fn handle_ran(&mut self, job: Box<Job>, step: Step) {
        self.calls.handle_ran(job, step, &mut self.io);
    }

    /// A driver has nothing to do. That counts only while it waits for calls that it could run.
    #[inline]
    pub(crate) fn begin_rest(&mut self) {
        if self.calls.expects_jobs() {
            let now_ns = self.tick();
            self.calls.jobs.rest.begin(now_ns);
        }
    }

    /// It has found something to do.
    #[inline]
    pub(crate) fn end_rest(&mut self) {
        self.calls.jobs.rest.end(self.io.now_ns);
    }
}
