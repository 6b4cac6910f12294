//! Reading the messages that pass over a link.

use std::io::Read;

use splinter_wire::{Envelope, Inbox};

/// Finds the messages in one direction of a stream.
pub struct Parser(Inbox);

impl Default for Parser {
    fn default() -> Self {
        Self(Inbox::new(u32::MAX as usize))
    }
}

impl Parser {
    /// Takes the next bytes, and hands each message that they complete to `handle`.
    pub fn feed(&mut self, mut bytes: &[u8], mut handle: impl FnMut(&Envelope<'_>)) {
        while !bytes.is_empty() {
            let len = bytes.read(self.0.spare()).expect("a slice can be read");
            self.0.filled(len);
            let mut position = self.0.position();
            while let Some(envelope) = self.0.next(&mut position).expect("frames are well formed") {
                handle(&envelope);
            }
            self.0.consume(position);
        }
    }
}
