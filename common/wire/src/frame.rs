//! Packing messages into frames, and finding them again in a stream of bytes.

use crate::{CallId, Hints, Malformed, Put, Reader, SessionId, Take};

pub(crate) const FRAME_HEADER: usize = 8;
const MESSAGE_HEADER: usize = 15;

/// A frame takes no more messages once it is this long, so that its reader can begin early.
const FRAME_FULL: usize = 16 << 10;

/// A buffer starts this small, because most connections are quiet.
const BUFFER_MIN: usize = 4 << 10;

/// A buffer grows to this size under load, and shrinks back to it after a large message.
const BUFFER_STEADY: usize = 256 << 10;

/// Something that can be sent on its own.
pub trait Message: Put {
    /// The byte that tells it from the other messages in its direction.
    const KIND: u8;
}

/// What ties a reply to its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The session.
    pub session: SessionId,
    /// The call. A failure for call 0 concerns the whole connection, which then closes.
    pub call: CallId,
    /// Counts the requests of one call, so that a late reply to an earlier one is recognised.
    pub step: u16,
}

/// A message that has been found but not decoded.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    /// Whose it is.
    pub route: Route,
    /// Which message it is.
    pub kind: u8,
    /// Its fields and hints.
    pub body: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Decodes a message that is known to be of this kind, and its hints.
    #[inline(always)]
    pub fn decode<M: Message + Take<'a>>(&self) -> Result<(M, Hints), Malformed> {
        debug_assert_eq!(self.kind, M::KIND);
        let mut reader = Reader(self.body);
        Ok((reader.field()?, reader.field()?))
    }
}

/// Why nothing more can be read from a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// A frame announces more bytes than are allowed.
    #[error("a frame of {len} bytes is past the limit of {limit}")]
    TooLong {
        /// The length announced.
        len: usize,
        /// The longest allowed.
        limit: usize,
    },
    /// A frame is empty, or its messages do not add up to its length.
    #[error("a frame's messages do not fit its length")]
    Misshapen,
}

#[inline(always)]
fn first_message(session: SessionId, messages: &[u8]) -> Option<Envelope<'_>> {
    let (&[l0, l1, l2, l3, kind, s0, s1, ref call @ ..], rest) =
        messages.split_first_chunk::<MESSAGE_HEADER>()?;
    let body = rest.get(..u32::from_le_bytes([l0, l1, l2, l3]) as usize)?;
    let (call, step) = (CallId(u64::from_le_bytes(*call)), u16::from_le_bytes([s0, s1]));
    Some(Envelope { route: Route { session, call, step }, kind, body })
}

/// Gives `visit` each message of some frames, also as bytes with its header. Fails at the first
/// place where they are not whole frames.
#[inline]
fn each_message<'a>(
    mut frames: &'a [u8],
    mut visit: impl FnMut(Envelope<'a>, &'a [u8]),
) -> Option<()> {
    while !frames.is_empty() {
        let (&[l0, l1, l2, l3, session @ ..], rest) = frames.split_first_chunk::<FRAME_HEADER>()?;
        let mut messages;
        (messages, frames) = rest.split_at_checked(u32::from_le_bytes([l0, l1, l2, l3]) as usize)?;
        loop {
            let envelope = first_message(SessionId(u32::from_le_bytes(session)), messages)?;
            visit(envelope, messages.split_off(..MESSAGE_HEADER + envelope.body.len())?);
            if messages.is_empty() {
                break;
            }
        }
    }
    Some(())
}

/// Gives `visit` each message of what an [`Outbox`] holds, none of which has been sent.
#[inline]
pub fn each_envelope<'a>(frames: &'a [u8], mut visit: impl FnMut(Envelope<'a>)) {
    each_message(frames, |envelope, _| visit(envelope)).expect("an outbox holds whole frames");
}

/// The first of some whole frames, up to the one that reaches `bytes`.
pub fn first_frames(frames: &[u8], bytes: usize) -> &[u8] {
    let mut end = if frames.len() <= bytes { frames.len() } else { 0 };
    while let Some(len) = frames[end..].first_chunk().filter(|_| end < bytes) {
        end += FRAME_HEADER + u32::from_le_bytes(*len) as usize;
    }
    &frames[..end]
}

/// Whether some bytes are whole frames.
#[inline]
pub(crate) fn is_whole(frames: &[u8]) -> bool {
    each_message(frames, |_, _| {}).is_some()
}

/// A place in an [`Inbox`], valid until more bytes are added to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    offset: usize,
    /// The bytes of the current frame from `offset` on; 0 between frames.
    frame_left: usize,
    session: SessionId,
}

/// The bytes that have arrived on a connection. It grows with what arrives, and never with what
/// a header announces.
#[derive(Debug)]
pub struct Inbox {
    buffer: Vec<u8>,
    filled: usize,
    read: Position,
    frame_bytes_max: usize,
}

impl Inbox {
    /// An empty inbox that takes frames of up to `frame_bytes_max` bytes.
    pub fn new(frame_bytes_max: usize) -> Self {
        Self { buffer: Vec::new(), filled: 0, read: Position::default(), frame_bytes_max }
    }

    /// Changes the longest frame allowed.
    pub fn allow(&mut self, frame_bytes_max: usize) {
        self.frame_bytes_max = frame_bytes_max;
    }

    /// The bytes that have arrived and have not been consumed.
    pub fn unread(&self) -> usize {
        self.filled - self.read.offset
    }

    /// Room for more bytes. Call it only when [`Inbox::next`] finds no message, which bounds the
    /// buffer by the longest frame.
    pub fn spare(&mut self) -> &mut [u8] {
        let was_full = self.filled == self.buffer.len();
        if self.read.offset > 0 {
            self.buffer.copy_within(self.read.offset..self.filled, 0);
            self.filled -= self.read.offset;
            self.read.offset = 0;
        }
        let len = self.buffer.len();
        if self.filled == len || (was_full && len < BUFFER_STEADY) {
            let most = (self.frame_bytes_max + FRAME_HEADER).max(self.filled + 1);
            self.buffer.resize((2 * len).max(BUFFER_MIN).min(most.max(len)), 0);
        }
        &mut self.buffer[self.filled..]
    }

    /// Records that `len` bytes were put into [`Inbox::spare`].
    pub fn filled(&mut self, len: usize) {
        self.filled += len;
        assert!(self.filled <= self.buffer.len());
    }

    /// Puts whole frames into an inbox that has nothing unread.
    #[inline]
    pub(crate) fn refill(&mut self, frames: &[u8]) {
        assert_eq!(self.unread(), 0);
        if self.buffer.len() < frames.len() {
            self.buffer.resize(frames.len(), 0);
        }
        self.buffer[..frames.len()].copy_from_slice(frames);
        (self.filled, self.read) = (frames.len(), Position::default());
    }

    /// The place of the first message that has not been consumed.
    #[inline]
    pub fn position(&self) -> Position {
        self.read
    }

    /// Consumes the messages before `position`.
    #[inline]
    pub fn consume(&mut self, position: Position) {
        self.read = position;
        if self.buffer.len() > BUFFER_STEADY && self.unread() <= BUFFER_STEADY / 2 {
            self.buffer = self.buffer[self.read.offset..self.filled].to_vec();
            self.filled = self.buffer.len();
            self.read.offset = 0;
        }
    }

    /// The message at `position`, which is moved past it; none until its whole frame is here.
    #[inline(always)]
    pub fn next(&self, position: &mut Position) -> Result<Option<Envelope<'_>>, FrameError> {
        if position.frame_left == 0 && !self.enter_frame(position)? {
            return Ok(None);
        }
        let frame = &self.buffer[position.offset..][..position.frame_left];
        let envelope = first_message(position.session, frame).ok_or(FrameError::Misshapen)?;
        position.offset += MESSAGE_HEADER + envelope.body.len();
        position.frame_left -= MESSAGE_HEADER + envelope.body.len();
        Ok(Some(envelope))
    }

    fn enter_frame(&self, position: &mut Position) -> Result<bool, FrameError> {
        let arrived = &self.buffer[position.offset..self.filled];
        let Some((&[l0, l1, l2, l3, session @ ..], rest)) =
            arrived.split_first_chunk::<FRAME_HEADER>()
        else {
            return Ok(false);
        };
        let len = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        if len > self.frame_bytes_max {
            return Err(FrameError::TooLong { len, limit: self.frame_bytes_max });
        }
        if rest.len() < len {
            return Ok(false);
        }
        let session = SessionId(u32::from_le_bytes(session));
        *position = Position { offset: position.offset + FRAME_HEADER, frame_left: len, session };
        Ok(true)
    }
}

/// The bytes that wait to leave on a connection. They are whole frames at every moment.
#[derive(Debug, Default)]
pub struct Outbox {
    buffer: Vec<u8>,
    sent: usize,
    /// The most that the buffer has held since it last gave memory back.
    peak: usize,
    /// The bytes before this are bound for the stream, and whole frames follow.
    settled: usize,
    /// Where the last frame starts, and its session, while it can take more messages.
    open: Option<(usize, SessionId)>,
}

impl Outbox {
    /// Adds a message.
    #[inline(always)]
    pub fn push<M: Message>(&mut self, route: Route, message: &M, hints: Hints) {
        self.push_with(
            route,
            M::KIND,
            #[inline(always)]
            |out| {
                message.put(out);
                hints.put(out);
            },
        );
    }

    /// Adds a message whose fields and hints `write` appends.
    #[inline(always)]
    pub fn push_with(&mut self, route: Route, kind: u8, write: impl FnOnce(&mut Vec<u8>)) {
        let frame = self.frame_for(route.session);
        let start = self.buffer.len();
        // If the header were assembled on the stack first, copying it would stall on those stores.
        let header =
            u128::from(kind) << 32 | u128::from(route.step) << 40 | u128::from(route.call.0) << 56;
        self.buffer.extend_from_slice(&header.to_le_bytes());
        self.buffer.truncate(start + MESSAGE_HEADER);
        write(&mut self.buffer);
        self.set_length(start, MESSAGE_HEADER);
        self.set_length(frame, FRAME_HEADER);
    }

    /// Moves the frames of `other`, none of which has been sent, to the end of this outbox.
    pub fn append(&mut self, other: Self) {
        assert_eq!(other.sent, 0);
        if self.buffer.is_empty() && other.buffer.len() > self.buffer.capacity() {
            self.buffer = other.buffer;
        } else {
            self.buffer.extend_from_slice(&other.buffer);
        }
        self.open = None;
    }

    /// The routes of its messages, none of which has been sent.
    pub fn into_routes(self) -> Vec<Route> {
        assert_eq!(self.sent, 0);
        let mut routes = Vec::new();
        each_envelope(&self.buffer, |envelope| routes.push(envelope.route));
        routes
    }

    /// Adds a message that has its header.
    #[inline]
    pub(crate) fn push_encoded(&mut self, session: SessionId, message: &[u8]) {
        let frame = self.frame_for(session);
        self.buffer.extend_from_slice(message);
        self.set_length(frame, FRAME_HEADER);
    }

    /// Offers `take` each message that is not yet bound for the stream, and keeps what it refuses.
    #[inline]
    pub(crate) fn divert(&mut self, mut take: impl FnMut(Route, u8, &[u8]) -> bool) {
        let mut refused = Self::default();
        each_message(&self.buffer[self.settled..], |Envelope { route, kind, .. }, message| {
            if !take(route, kind, message) {
                refused.push_encoded(route.session, message);
            }
        });
        self.buffer.truncate(self.settled);
        self.buffer.extend_from_slice(&refused.buffer);
        (self.settled, self.open) = (self.buffer.len(), None);
    }

    /// The bytes to send.
    #[inline]
    pub fn pending(&self) -> &[u8] {
        &self.buffer[self.sent..]
    }

    /// The memory that it holds beside the pending bytes.
    #[inline]
    pub fn spare_bytes(&self) -> usize {
        self.peak.max(self.buffer.len()) - self.pending().len()
    }

    /// Records that the first `len` pending bytes have left.
    pub fn sent(&mut self, len: usize) {
        self.open = None;
        self.sent += len;
        if self.sent > self.buffer.len() / 4 {
            self.peak = self.peak.max(self.buffer.len());
            self.buffer.drain(..self.sent);
            self.sent = 0;
            if self.buffer.len() <= self.peak / 8 {
                self.buffer.shrink_to(BUFFER_STEADY);
                self.peak = self.buffer.len();
            }
        }
        self.settled = self.buffer.len();
    }

    #[inline(always)]
    fn frame_for(&mut self, session: SessionId) -> usize {
        match self.open {
            Some((start, open)) if open == session && self.buffer.len() - start < FRAME_FULL => {
                start
            }
            _ => {
                let start = self.buffer.len();
                self.buffer.extend_from_slice(&(u64::from(session.0) << 32).to_le_bytes());
                self.open = Some((start, session));
                start
            }
        }
    }

    #[inline(always)]
    fn set_length(&mut self, start: usize, header: usize) {
        let len = u32::try_from(self.buffer.len() - start - header);
        let len = len.expect("the limits keep a message below 4 GiB");
        self.buffer[start..start + 4].copy_from_slice(&len.to_le_bytes());
    }
}
