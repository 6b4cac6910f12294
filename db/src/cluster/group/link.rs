//! The connection between a standby and its primary, and what they say on it. `docs/wire.md` has the format.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use splinter_net::{Readiness, Stream};
use splinter_wire::{
    Envelope, Failure, Hints, Malformed, Message, Put, Reader, Route, Version, request,
};

use crate::cluster::context::{AgentContext, unreachable};
use crate::cluster::waiting::find;
use crate::durable::Position;

/// What a standby gives as its tenant when it opens its session.
pub(crate) const FOR_LOG: &str = "log";

/// No more is queued on a link while it has this much unsent.
const UNSENT_BYTES_MAX: usize = 256 << 10;

/// A standby's first request.
#[derive(Serialize, Deserialize)]
pub(super) struct Follow {
    pub(super) node: String,
    pub(super) incarnation: u64,
    /// The epoch whose primary it takes this server for.
    pub(super) epoch: u64,
    pub(super) position: Position,
}

/// What a primary says ten times a second.
#[derive(Clone, Copy)]
pub(super) struct Beat {
    /// By the primary's steady clock. To send it back is to grant a lease from then.
    pub(super) sent_ns: u64,
    pub(super) unix_us: u64,
    pub(super) lag_bytes: u64,
    /// The primary serves, and this standby is in sync.
    pub(super) is_in_sync: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ack {
    /// The standby has the log up to here, as safely as its own settings demand.
    pub(super) version: Version,
    pub(super) echo_ns: Option<u64>,
}

pub(super) enum Said<Entries> {
    Block(Position, Entries),
    Beat(Beat),
    /// The primary serves no more in its epoch, and this standby has all its log.
    TakeOver,
    Ack(Ack),
}

const BLOCK: u8 = 0xf0;
const BEAT: u8 = 0xf1;
const TAKE_OVER: u8 = 0xf2;
const ACK: u8 = 0xf3;

fn decode(Envelope { kind, body, .. }: Envelope<'_>) -> Result<Said<Vec<u8>>, Malformed> {
    let fields = &mut Reader(body);
    Ok(match kind {
        BLOCK => {
            let end = Position { epoch: fields.field()?, version: fields.field()? };
            Said::Block(end, fields.0.into())
        }
        BEAT => Said::Beat(Beat {
            sent_ns: fields.field()?,
            unix_us: fields.field()?,
            lag_bytes: fields.field()?,
            is_in_sync: fields.field()?,
        }),
        TAKE_OVER => Said::TakeOver,
        ACK => Said::Ack(Ack { version: fields.field()?, echo_ns: fields.field()? }),
        _ => return Err(Malformed),
    })
}

struct State {
    stream: Stream,
    heard_ns: u64,
}

/// The agent's [`Peers`](crate::cluster::peers::Peers) has a clone, and closes it once that is the last.
#[derive(Clone)]
pub(in crate::cluster) struct LogLink(Arc<Mutex<State>>);

impl LogLink {
    pub(in crate::cluster) fn new(stream: Stream, now_ns: u64) -> Self {
        Self(Arc::new(Mutex::new(State { stream, heard_ns: now_ns })))
    }

    pub(in crate::cluster) fn handle(&self, news: Readiness) {
        self.0.lock().stream.handle(news);
    }

    /// Sends what it can. A link that has failed fails its next read too.
    pub(in crate::cluster) fn flush(&self) {
        drop(self.0.lock().stream.flush());
    }

    /// Gives `close` the stream if no task has the link any more, and tells whether it did.
    pub(in crate::cluster) fn close_if_unused(&self, close: impl FnOnce(&Stream)) -> bool {
        (Arc::strong_count(&self.0) == 1).then(|| close(&self.0.lock().stream)).is_some()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn has_room(&self) -> bool {
        let has_room = || self.0.lock().stream.unsent_bytes() < UNSENT_BYTES_MAX;
        has_room() || {
            self.flush();
            has_room()
        }
    }

    pub(super) fn answer(&self, route: Route, reply: &impl Message) {
        self.0.lock().stream.outbox.push(route, reply, Hints::NONE);
    }

    pub(super) fn send(&self, said: Said<&[u8]>) {
        let (outbox, route) = (&mut self.0.lock().stream.outbox, Route::default());
        match said {
            Said::Block(end, entries) => outbox.push_with(route, BLOCK, |out| {
                [end.epoch, end.version].iter().for_each(|number| number.put(out));
                out.extend_from_slice(entries);
            }),
            Said::Beat(it) => outbox.push_with(route, BEAT, |out| {
                [it.sent_ns, it.unix_us, it.lag_bytes].iter().for_each(|number| number.put(out));
                it.is_in_sync.put(out);
            }),
            Said::TakeOver => outbox.push_with(route, TAKE_OVER, |_| {}),
            Said::Ack(it) => outbox.push_with(route, ACK, |out| {
                it.version.put(out);
                it.echo_ns.put(out);
            }),
        }
    }

    fn poll<T>(
        &self,
        now_ns: u64,
        decode: impl Fn(Envelope<'_>) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Failure> {
        let State { stream, heard_ns } = &mut *self.0.lock();
        loop {
            let mut position = stream.inbox.position();
            if let Some(envelope) = stream.inbox.next(&mut position).map_err(unreachable)? {
                let said = decode(envelope)?;
                stream.inbox.consume(position);
                return Ok(Some(said));
            }
            if !stream.is_readable() {
                return Ok(None);
            }
            if stream.receive().map_err(unreachable)? > 0 {
                *heard_ns = now_ns;
            }
        }
    }

    async fn next<T>(
        &self,
        (context, silence_ns): (&AgentContext, u64),
        decode: impl Fn(Envelope<'_>) -> Result<T, Malformed>,
    ) -> Result<T, Failure> {
        find(|| {
            let now_ns = context.now_ns();
            self.poll(now_ns, &decode).transpose().or_else(|| {
                let is_silent = context.has_come(self.0.lock().heard_ns + silence_ns);
                is_silent.then(|| Err(unreachable("it is silent")))
            })
        })
        .await
    }

    /// The next message. It fails once not a byte has come for `silence_ns`.
    pub(super) async fn receive(
        &self,
        context: &AgentContext,
        silence_ns: u64,
    ) -> Result<Said<Vec<u8>>, Failure> {
        self.next((context, silence_ns), decode).await
    }

    pub(super) async fn receive_request(
        &self,
        context: &AgentContext,
    ) -> Result<(Route, Follow), Failure> {
        self.next((context, super::GRANT_NS), |envelope| {
            if envelope.kind != request::Control::KIND {
                return Err(Malformed);
            }
            let (request::Control { command, .. }, _) = envelope.decode()?;
            Ok((envelope.route, serde_json::from_slice(command).map_err(|_| Malformed)?))
        })
        .await
    }
}
