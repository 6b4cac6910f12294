//! The way out: replies, put back in the order of their commands.

use splinter_wire::{Envelope, ErrorKind, Failure, Reply, each_envelope};

use super::{Adapter, ReplySlot, State};
use crate::local::{Hello, Local};
use crate::writer::prefix_of_moved;
use crate::{Protocol, Writer};

const DISCARDED: &str = "EXECABORT Transaction discarded because of: ";

impl Adapter {
    /// Takes whole frames from the worker.
    pub fn handle_replies(&mut self, frames: &[u8]) {
        let was_listening = self.is_listening();
        each_envelope(frames, |envelope| self.state.handle_reply(&envelope));
        if !was_listening {
            self.read_commands();
        }
    }
}

impl State {
    #[inline]
    fn handle_reply(&mut self, envelope: &Envelope<'_>) {
        let (reply, _) = Reply::decode(envelope).expect("the server wrote it");
        let Some(place) = envelope.route.call.0.checked_sub(self.first_call) else {
            return self.say_why_closing(&reply);
        };
        if place == 0 {
            let slot = self.slots.pop_front().expect("a request has one reply");
            self.first_call += 1;
            self.answer(slot, reply);
            while let Some(ReplySlot::Answered(reply)) = self.slots.front() {
                self.output.extend_from_slice(reply);
                (self.waiting_bytes, self.first_call) =
                    (self.waiting_bytes - reply.len(), self.first_call + 1);
                self.slots.pop_front();
            }
            return;
        }
        let (place, start) = (place as usize, self.output.len());
        let slot = std::mem::replace(&mut self.slots[place], ReplySlot::Probe);
        self.answer(slot, reply);
        self.waiting_bytes += self.output.len() - start;
        self.slots[place] = ReplySlot::Answered(self.output[start..].into());
        self.output.truncate(start);
    }

    /// It sends no error while a command is unanswered, since the client would conclude that the
    /// command had no effect.
    #[cold]
    fn say_why_closing(&mut self, reply: &Reply<'_>) {
        if let Reply::Failure(failure) = reply
            && self.slots.iter().all(|slot| matches!(slot, ReplySlot::Probe))
        {
            Writer::new(&mut self.output, self.client.protocol).failure(failure);
        }
    }

    /// Appends the reply for a slot to the output.
    #[inline]
    fn answer(&mut self, slot: ReplySlot, reply: Reply<'_>) {
        if let ReplySlot::Prepared(bytes) | ReplySlot::Fixed(bytes) = &slot {
            self.prepared_bytes -= bytes.len();
        }
        let protocol =
            if let ReplySlot::Awaited(protocol) = slot { protocol } else { Protocol::Two };
        let mut writer = Writer::new(&mut self.output, protocol);
        match (slot, reply) {
            (ReplySlot::Awaited(_), Reply::Value(it)) => writer.value(it.value),
            (ReplySlot::Awaited(_) | ReplySlot::Flush, Reply::Done(_)) => writer.status("OK"),
            (ReplySlot::Awaited(_) | ReplySlot::Exec, Reply::Returned(it)) => {
                writer.out.extend_from_slice(it.result)
            }
            (ReplySlot::Awaited(_), Reply::Values(it)) => {
                writer.array(it.values.clone().count());
                it.values.flatten().for_each(|value| writer.value(value));
            }
            (ReplySlot::Removal, Reply::Done(it)) => writer.integer(it.removed as i64),
            (ReplySlot::Exec, Reply::Failure(it)) if it.kind != ErrorKind::OutcomeUnknown => {
                writer.failure_after(DISCARDED, &it);
            }
            (ReplySlot::Flush, Reply::Failure(it)) if it.kind == ErrorKind::NotFound => {
                writer.status("OK");
            }
            (ReplySlot::Dialogue, reply) => self.continue_dialogue(reply),
            (ReplySlot::Probe, reply) => self.end_opening(&reply),
            (ReplySlot::Login(hello), reply) => self.end_login(hello, reply),
            (ReplySlot::Fixed(bytes), _) | (ReplySlot::Prepared(bytes), Reply::Done(_)) => {
                writer.out.extend_from_slice(&bytes);
            }
            (_, Reply::Failure(failure)) => writer.failure(&failure),
            (slot, reply) => unreachable!("{slot:?} is not answered by {reply:?}"),
        }
    }

    fn end_opening(&mut self, reply: &Reply<'_>) {
        self.is_opening = false;
        if let Reply::Failure(failure @ Failure { kind: ErrorKind::Moved, .. }) = reply {
            self.no_session = format!("{} {failure}", prefix_of_moved(&failure.message)).into();
        }
        if let Reply::Opened(opened) = reply {
            self.close_session();
            self.multi.end_session();
            (self.session, self.rights) = (Some(self.last_session), opened.rights);
            self.commands_without_session = 0;
        }
    }

    fn end_login(&mut self, hello: Option<Box<Hello>>, reply: Reply<'_>) {
        self.end_opening(&reply);
        let mut writer = Writer::new(&mut self.output, self.client.protocol);
        match reply {
            Reply::Failure(
                failure @ Failure { kind: ErrorKind::Overloaded | ErrorKind::Moved, .. },
            ) => {
                writer.failure(&failure);
            }
            Reply::Failure(failure) => writer.error(&format!("WRONGPASS {failure}")),
            _ => {
                let command = hello.map_or(Local::Ok, |hello| Local::Hello(*hello, None));
                self.output.extend(self.client.execute(command, &self.server));
            }
        }
    }
}
