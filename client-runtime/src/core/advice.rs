//! What the server has advised about starting calls here, and this client's view of its queue.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use splinter_placement::{ClientView, Policy};
use splinter_wire::{Advice, SessionId};

use super::job::ClientLoad;

/// Advice lasts this long, and as long again as a few calls may take to bring the next.
const LIFE_NS: u64 = 50_000_000;

/// A conflict adds this to a function's contention, and each piece of advice takes one off.
const CONFLICT: u8 = 16;
const CONTENDED: u8 = 3 * CONFLICT;

/// With advice on this many functions, all is forgotten. What still holds soon comes again.
const HABITS_MAX: usize = 1 << 14;

/// A function whose calls may be worth starting here.
struct Habit {
    session: SessionId,
    function: Box<[u8]>,
    advice: Advice,
    until_ns: u64,
    streak: u32,
    /// When one of its calls last went to the server.
    sent_ns: u64,
    contention: u8,
}

/// Where a call should start.
pub(super) enum Start {
    Here,
    /// With the time that it is expected to take there, or 0.
    OnServer(u32),
}

#[derive(Default)]
pub(super) struct AdviceCache {
    habits: HashTable<Habit>,
    hasher: DefaultHashBuilder,
    /// The time that this client's calls at the server are expected to take there.
    pub(super) sent_ns: u64,
    /// The last advice on any function, and `sent_ns` when it came.
    latest: (Advice, u64),
}

impl AdviceCache {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.habits.is_empty()
    }

    fn find(
        &mut self,
        session: SessionId,
        function: &[u8],
    ) -> Option<hashbrown::hash_table::OccupiedEntry<'_, Habit>> {
        let hash = self.hasher.hash_one((session, function));
        self.habits.find_entry(hash, |it| it.session == session && *it.function == *function).ok()
    }

    pub(super) fn take(
        &mut self,
        session: SessionId,
        function: &[u8],
        advice: Advice,
        now_ns: u64,
    ) {
        if advice.server_ns == 0 {
            self.find(session, function).map(|habit| habit.remove());
            return;
        }
        self.latest = (advice, self.sent_ns);
        let until_ns =
            now_ns + LIFE_NS + 2 * u64::from(advice.queue_ns) + 4 * u64::from(advice.server_ns);
        if let Some(habit) = self.find(session, function).map(|it| it.into_mut()) {
            (habit.advice, habit.until_ns) = (advice, until_ns);
            habit.contention = habit.contention.saturating_sub(1);
            return;
        }
        if self.habits.len() >= HABITS_MAX {
            self.habits.clear();
        }
        let habit = Habit {
            session,
            function: function.into(),
            advice,
            until_ns,
            streak: 0,
            sent_ns: now_ns,
            contention: 0,
        };
        let hash = |it: &Habit| self.hasher.hash_one((it.session, &*it.function));
        self.habits.insert_unique(hash(&habit), habit, hash);
    }

    pub(super) fn note_conflict(&mut self, session: SessionId, function: &[u8]) {
        if let Some(habit) = self.find(session, function).map(|it| it.into_mut()) {
            habit.contention = (habit.contention + CONFLICT).min(CONTENDED + CONFLICT);
        }
    }

    /// S: the server's queue at the last advice, with what has been sent and answered since. It is
    /// at least this client's own calls, some of which the server may not have read by then.
    pub(super) fn server_ns(&self) -> u64 {
        let (Advice { queue_ns, workers, .. }, sent_then_ns) = self.latest;
        let reported_ns = (u64::from(queue_ns) + self.sent_ns).saturating_sub(sent_then_ns);
        reported_ns.max(self.sent_ns / u64::from(workers.max(1)))
    }

    /// Asks a policy's client half about a call.
    pub(super) fn choose(
        &mut self,
        policy: &dyn Policy,
        session: SessionId,
        function: &[u8],
        load: ClientLoad,
        round_trip_ns: u64,
        now_ns: u64,
    ) -> Start {
        let (server_ns, server_pressure) =
            (self.server_ns(), f64::from(self.latest.0.pressure_percent) / 100.0);
        let Some(entry) = self.find(session, function) else { return Start::OnServer(0) };
        if entry.get().until_ns < now_ns {
            entry.remove();
            return Start::OnServer(0);
        }
        let Habit { advice, streak, sent_ns, contention, .. } = entry.into_mut();
        let view = ClientView {
            server_pressure,
            client_pressure: load.pressure,
            server_ns,
            call_on_server_ns: advice.server_ns.into(),
            client_ns: load.backlog_ns,
            call_on_client_ns: u64::from(advice.client_ns) * u64::from(load.slowness_percent) / 100,
            requests: advice.requests.into(),
            round_trip_ns: round_trip_ns.saturating_add(advice.delay_ns.into()),
            streak: *streak,
            since_sent_ns: now_ns.saturating_sub(*sent_ns),
            is_contended: *contention >= CONTENDED,
        };
        let starts_here = policy.starts_on_client(&view);
        (*streak, *sent_ns) = if starts_here { (*streak + 1, *sent_ns) } else { (0, now_ns) };
        if starts_here { Start::Here } else { Start::OnServer(advice.server_ns) }
    }
}
