//! The load generator: it keeps a workload's operations in flight, and has every answer checked.
//!
//! It has no thread and reads no clock. Its owner says when to submit and what the time is, and
//! counts what has ended. So the same one runs in real time and in virtual time.

use std::time::Duration;

use splinter_client::{Placement, Polled};

use crate::{Connection, Policy, Random, Result, Workload};

/// When an operation began, by its owner's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    /// Where its latency counts from. In an open loop this may be before it was sent.
    pub due_ns: u64,
    /// When it was submitted.
    pub sent_ns: u64,
}

impl Start {
    /// That of an operation which is sent as soon as it is due.
    pub fn at(now_ns: u64) -> Self {
        Self { due_ns: now_ns, sent_ns: now_ns }
    }
}

/// An operation that has ended.
#[derive(Debug)]
pub struct Ended<O, T> {
    /// What it was.
    pub operation: O,
    /// The tag that it had, which the next operation may get.
    pub tag: u64,
    /// When it began.
    pub start: Start,
    /// How its last request ended.
    pub completion: T,
    /// The attempts, of all its requests, that ended in a conflict.
    pub aborts: u64,
    /// What the workload's check found.
    pub verdict: Result<()>,
}

struct InFlight<O> {
    operation: O,
    start: Start,
    placement: Placement,
    aborts: u64,
}

/// One client's load, on one connection or several.
pub struct Generator<W: Workload<C>, C: Connection = Polled> {
    /// What this client has been told.
    pub tracker: W::Tracker,
    /// An operation's tag decides its connection, so each has an even share of those in flight.
    connections: Vec<C>,
    polled_last: usize,
    depth: usize,
    policy: Policy,
    split_credit: f64,
    /// Indexed by tag.
    in_flight: Vec<Option<InFlight<W::Operation>>>,
    free_tags: Vec<usize>,
}

impl<W: Workload<C>, C: Connection> Generator<W, C> {
    /// One that has room for `depth` operations, and runs their calls on the server.
    pub fn new(connections: Vec<C>, tracker: W::Tracker, depth: usize) -> Self {
        assert!(!connections.is_empty(), "a generator needs a connection");
        Self {
            tracker,
            connections,
            polled_last: 0,
            depth,
            policy: Policy::Placed(Placement::Server),
            split_credit: 0.0,
            in_flight: (0..depth).map(|_| None).collect(),
            free_tags: (0..depth).collect(),
        }
    }

    /// The same with another policy. A split begins `split_credit` percent into its cycle.
    #[must_use]
    pub fn with_policy(self, policy: Policy, split_credit: f64) -> Self {
        Self { policy, split_credit, ..self }
    }

    /// The connection that was polled last.
    #[inline]
    pub fn connection(&mut self) -> &mut C {
        &mut self.connections[self.polled_last]
    }

    /// How many operations have yet to end.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight.len() - self.free_tags.len()
    }

    /// Whether those are fewer than its depth.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.in_flight() < self.depth
    }

    /// When each of them began.
    pub fn starts(&self) -> impl Iterator<Item = Start> {
        self.in_flight.iter().flatten().map(|it| it.start)
    }

    /// Submits the workload's next operations until there is no room.
    #[inline]
    pub fn fill(&mut self, workload: &W, random: &mut Random, now_ns: u64) {
        while self.has_room() {
            self.submit_next(workload, random, Start::at(now_ns));
        }
    }

    /// Submits the workload's next operation, and returns it with its tag.
    #[inline]
    pub fn submit_next(
        &mut self,
        workload: &W,
        random: &mut Random,
        start: Start,
    ) -> (u64, &W::Operation) {
        let operation = workload.next(&mut self.tracker, random);
        self.submit(workload, operation, start)
    }

    /// Submits an operation of the owner's choice, even if there is no room.
    #[inline]
    pub fn submit(
        &mut self,
        workload: &W,
        operation: W::Operation,
        start: Start,
    ) -> (u64, &W::Operation) {
        let tag = self.free_tags.pop().unwrap_or_else(|| {
            self.in_flight.push(None);
            self.in_flight.len() - 1
        });
        let placement = self.policy.place(&mut self.split_credit);
        let connection = connection_of(&mut self.connections, tag);
        connection.set_placement(placement);
        workload.submit(&operation, tag as u64, connection);
        let in_flight = InFlight { operation, start, placement, aborts: 0 };
        (tag as u64, &self.in_flight[tag].insert(in_flight).operation)
    }

    /// Polls its one connection, and waits as told. With several it polls the next, and never waits.
    #[inline]
    pub fn poll(&mut self, wait: Option<Duration>) {
        if let [only] = &mut self.connections[..] {
            return only.poll(wait);
        }
        // What has just been submitted there must not wait until its turn comes again.
        self.connection().flush();
        self.polled_last = (self.polled_last + 1) % self.connections.len();
        self.connection().poll(Some(Duration::ZERO));
    }

    /// The next operation that has ended, after the workload has checked it.
    #[inline]
    pub fn next_ended(&mut self, workload: &W) -> Option<Ended<W::Operation, C::Completion>> {
        loop {
            let (tag, completion) = self.connection().next_completion()?;
            let slot = &mut self.in_flight[tag as usize];
            let in_flight = slot.as_mut().expect("an operation ends once");
            in_flight.aborts += C::aborts_of(&completion);
            let connection = connection_of(&mut self.connections, tag as usize);
            connection.set_placement(in_flight.placement);
            if workload.follow_up(
                &mut self.tracker,
                &mut in_flight.operation,
                &completion,
                connection,
            ) {
                continue;
            }
            let InFlight { operation, start, aborts, .. } = slot.take()?;
            self.free_tags.push(tag as usize);
            let verdict = workload.check_answer(&mut self.tracker, &operation, &completion);
            return Some(Ended { operation, tag, start, completion, aborts, verdict });
        }
    }

    /// The same for at most half of its depth, which is what a closed loop takes between two polls.
    /// If it replaced all its operations in one go, client and server would take turns to idle.
    #[inline]
    pub fn ended<'a>(
        &'a mut self,
        workload: &'a W,
    ) -> impl Iterator<Item = Ended<W::Operation, C::Completion>> {
        let count_max = self.depth.div_ceil(2);
        std::iter::from_fn(|| self.next_ended(workload)).take(count_max)
    }
}

impl<W: Workload> Generator<W> {
    /// Submits the workload's next operation, for which there is room. If `chooses` takes its tag,
    /// its first call records the decision that places it, under that tag.
    pub(crate) fn submit_traced(
        &mut self,
        workload: &W,
        (random, start): (&mut Random, Start),
        chooses: impl FnOnce(u64) -> bool,
    ) {
        let tag = *self.free_tags.last().expect("there is room");
        let key = chooses(tag as u64).then_some(tag as u64);
        connection_of(&mut self.connections, tag).trace_next(key);
        self.submit_next(workload, random, start);
    }
}

#[inline]
fn connection_of<C>(connections: &mut [C], tag: usize) -> &mut C {
    match connections {
        [only] => only,
        all => &mut all[tag % all.len()],
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use rand::SeedableRng;

    use super::*;
    use crate::Error;

    /// Answers each request with its own number, and one conflict.
    #[derive(Default)]
    struct Echo {
        sent: VecDeque<(u64, u32)>,
        placements: Vec<Placement>,
        placement: Option<Placement>,
    }

    impl Connection for Echo {
        type Completion = u32;

        fn flush(&mut self) {}

        fn poll(&mut self, _: Option<Duration>) {}

        fn next_completion(&mut self) -> Option<(u64, u32)> {
            self.sent.pop_front()
        }

        fn set_placement(&mut self, placement: Placement) {
            self.placement = Some(placement);
        }

        fn aborts_of(_: &u32) -> u64 {
            1
        }
    }

    /// Operations of this many requests, which count down to 1.
    struct Countdown(u32);

    impl Workload<Echo> for Countdown {
        type Operation = u32;
        type Tracker = usize;

        fn next(&self, _: &mut usize, _: &mut Random) -> u32 {
            self.0
        }

        fn submit(&self, left: &u32, tag: u64, client: &mut Echo) {
            client.sent.push_back((tag, *left));
            client.placements.extend(client.placement);
        }

        fn follow_up(&self, _: &mut usize, left: &mut u32, _: &u32, client: &mut Echo) -> bool {
            *left > 1 && {
                *left -= 1;
                self.submit(left, 0, client);
                true
            }
        }

        fn check_answer(&self, checked: &mut usize, _: &u32, answer: &u32) -> Result<()> {
            *checked += 1;
            if *answer == 1 { Ok(()) } else { Err(Error::Mismatch(answer.to_string())) }
        }
    }

    fn generator(connections: usize, depth: usize) -> (Generator<Countdown, Echo>, Random) {
        let connections = (0..connections).map(|_| Echo::default()).collect();
        (Generator::new(connections, 0, depth), Random::seed_from_u64(1))
    }

    #[test]
    fn a_closed_loop_spreads_its_depth_over_its_connections_and_replaces_half_at_a_time() {
        let ((mut generator, mut random), workload) = (generator(2, 6), Countdown(1));
        generator.fill(&workload, &mut random, 0);
        assert!(generator.connections.iter().all(|it| it.sent.len() == 3) && !generator.has_room());

        let (mut generator, _) = self::generator(1, 6);
        generator.fill(&workload, &mut random, 7);
        assert_eq!(generator.ended(&workload).count(), 3);
        generator.fill(&workload, &mut random, 9);
        assert_eq!(generator.starts().map(|it| it.sent_ns).sum::<u64>(), 3 * 7 + 3 * 9);
    }

    #[test]
    fn an_operation_of_several_requests_ends_once_with_all_their_aborts_and_one_placement() {
        let ((generator, mut random), workload) = (generator(1, 1), Countdown(3));
        let mut generator = generator.with_policy(Policy::Split(50.0), 0.0);
        generator.fill(&workload, &mut random, 0);
        let ended = generator.next_ended(&workload).unwrap();
        assert_eq!((ended.aborts, generator.tracker, generator.in_flight()), (3, 1, 0));
        assert_eq!(generator.connection().placements, [Placement::Client; 3]);
    }

    #[test]
    fn its_owner_can_submit_past_its_depth_and_hears_of_a_wrong_answer() {
        let ((mut generator, _), workload) = (generator(1, 1), Countdown(1));
        let tags = [1, 0].map(|left| generator.submit(&workload, left, Start::default()).0);
        let ended = [(); 2].map(|()| generator.next_ended(&workload).unwrap());
        assert_eq!(
            ended.map(|it| (it.tag, it.verdict.is_ok())),
            [(tags[0], true), (tags[1], false)]
        );
    }
}
