//! `EXEC` at the worker: the queued commands, run in order over one keyspace.

use splinter_artifact::Shape;
use splinter_wire::{
    Envelope, Failure, Limit, Limits, List, Malformed, Message, Put, Reader, Rights, Version,
};

use crate::arguments::FewWords;
use crate::command::{Call, Operation};
use crate::{Keyspace, Notation, Protocol, Writer, write_result};

/// The name of a queued command whose one argument is its reply. No client's command has it.
pub(crate) const PREPARED: &[u8] = b"";

const ADAPTERS_OWN: &str = "the adapter wrote it";

/// The request for a [`Transaction`]. Like [`Words`](crate::Words), it is answered with a whole reply.
#[derive(Clone, Copy, Debug)]
pub struct Exec<'a> {
    /// What [`put_watched`] has written.
    pub(crate) watched: &'a [u8],
    /// A list of words for each command.
    pub(crate) commands: &'a [u8],
}

impl Put for Exec<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        self.watched.put(out);
        self.commands.put(out);
    }
}

impl Message for Exec<'_> {
    const KIND: u8 = 201;
}

/// Appends one key of the answer to a `WATCH`.
pub fn put_watched(key: &[u8], (version, is_present): (Version, bool), out: &mut Vec<u8>) {
    key.put(out);
    version.0.put(out);
    is_present.put(out);
}

fn take_watched<'a>(reader: &mut Reader<'a>) -> Result<(&'a [u8], (Version, bool)), Malformed> {
    Ok((reader.field()?, (Version(reader.field()?), reader.field()?)))
}

fn take_words<'a>(reader: &mut Reader<'a>) -> Option<FewWords<'a>> {
    reader.field::<List<'a, &[u8]>>().ok().map(|words| words.flatten().collect())
}

/// A transaction, and how far one attempt at it has got.
#[derive(Debug)]
pub struct Transaction {
    watched: Box<[u8]>,
    commands: Box<[u8]>,
    count: usize,
    protocol: Protocol,
    /// Where the next command begins.
    place: usize,
    /// That of the call which is running.
    notation: Notation,
    reply: Vec<u8>,
}

impl Transaction {
    /// The one in an [`Exec`].
    pub fn read(envelope: &Envelope<'_>) -> Result<Self, Malformed> {
        let mut reader = Reader(envelope.body);
        let (watched, commands): (&[u8], &[u8]) = (reader.field()?, reader.field()?);
        let mut each = Reader(commands);
        Ok(Self {
            watched: watched.into(),
            commands: commands.into(),
            count: std::iter::from_fn(|| each.field::<List<'_, &[u8]>>().ok()).count(),
            protocol: Protocol::of_step(envelope.route.step),
            place: 0,
            notation: Notation::Words,
            reply: Vec::new(),
        })
    }

    /// Returns the rights that it takes, and gives each of its calls to `visit`.
    pub fn survey(
        &self,
        mut visit: impl FnMut(Call<'_>) -> Result<(), Failure>,
    ) -> Result<Rights, Failure> {
        let (mut reader, mut rights) = (Reader(&self.commands), Rights::NONE);
        while let Some(words) = take_words(&mut reader) {
            if words[0] != PREPARED {
                let operation = Operation::parse(&words).expect(ADAPTERS_OWN);
                rights = rights.and(operation.rights());
                if let Operation::Call(call) = operation {
                    visit(call)?;
                }
            }
        }
        Ok(rights)
    }

    /// Begins an attempt. If a watched key has changed, that has nothing to run.
    pub fn begin<K: Keyspace>(&mut self, keys: &mut K) -> Result<(), K::Error> {
        self.reply.clear();
        let (mut watched, mut reply) =
            (Reader(&self.watched), Writer::new(&mut self.reply, self.protocol));
        while let Ok((key, stamp)) = take_watched(&mut watched) {
            if keys.stamp(key)? != stamp {
                self.place = self.commands.len();
                reply.no_array();
                return Ok(());
            }
        }
        self.place = 0;
        reply.array(self.count);
        Ok(())
    }

    /// Runs commands up to the next call, and returns what `prepare` makes of that. None is the end.
    pub fn run_to_call<K: Keyspace, T>(
        &mut self,
        keys: &mut K,
        prepare: impl FnOnce(Call<'_>) -> Result<T, Failure>,
    ) -> Result<Option<T>, K::Error> {
        let mut reader = Reader(&self.commands[self.place..]);
        loop {
            keys.limits().require(Limit::TransactionBytes, self.reply.len())?;
            let Some(words) = take_words(&mut reader) else { return Ok(None) };
            self.place = self.commands.len() - reader.0.len();
            if let [PREPARED, reply] = words[..] {
                self.reply.extend_from_slice(reply);
                continue;
            }
            match Operation::parse(&words) {
                Some(Operation::Keys(command)) => {
                    command.run(keys, &mut Writer::new(&mut self.reply, self.protocol))?;
                }
                Some(Operation::Call(call)) => {
                    self.notation = call.notation;
                    return Ok(Some(prepare(call)?));
                }
                other => unreachable!("no adapter queues {other:?}"),
            }
        }
    }

    /// Takes the encoded result of that call.
    pub fn end_call(
        &mut self,
        result: &[u8],
        shape: &Shape,
        limits: &Limits,
    ) -> Result<(), Failure> {
        let mut out = Vec::new();
        write_result(
            result,
            shape,
            self.notation,
            limits,
            &mut Writer::new(&mut out, self.protocol),
        )?;
        self.reply.extend_from_slice(&out);
        Ok(())
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.watched.len() + self.commands.len() + self.reply.len()
    }

    /// The reply of an attempt that has reached its end.
    pub fn reply(&self) -> &[u8] {
        &self.reply
    }
}
