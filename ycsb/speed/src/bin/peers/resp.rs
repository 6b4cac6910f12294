//! A pipelined connection to Redis or Valkey, which allocates nothing for a request.

use std::collections::VecDeque;
use std::io::{ErrorKind::WouldBlock, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, bail};
use arrayvec::ArrayVec;
use splinter_speed::data::{Answer, Data, Operation, VALUE_BYTES, Work};
use splinter_workloads::Error;

/// It is a fifth faster than getting each value whole and cutting it in Lua.
const CHASE: &str = "
    local key = KEYS[1]
    for _ = 1, tonumber(ARGV[1]) do key = redis.call('GETRANGE', key, '0', '7') end
    return key";

/// It leaves the arithmetic to the server, which is one command fewer than two gets and two sets.
const TRANSFER: &str = "
    if tonumber(redis.call('GET', KEYS[1])) < tonumber(ARGV[1]) then
        return redis.error_reply('insufficient funds')
    end
    redis.call('DECRBY', KEYS[1], ARGV[1])
    return redis.call('INCRBY', KEYS[2], ARGV[1])";

const BURN: &str = "
    local state = #redis.call('GET', KEYS[1])
    for _ = 1, tonumber(ARGV[1]) do state = (state * 75 + 74) % 65537 end
    return state";

const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct Resp {
    socket: TcpStream,
    unsent: Vec<u8>,
    received: Box<[u8]>,
    /// The part of `received` that has come, and has not been taken.
    unread: Range<usize>,
    tags: VecDeque<u64>,
    /// Once there is one, it is the reply to every request.
    failure: Option<String>,
    /// The digests of the scripts above.
    scripts: [Vec<u8>; 3],
}

/// What a request gave.
pub(crate) enum Reply {
    Done,
    Value(ArrayVec<u8, VALUE_BYTES>),
    Failed(String),
}

impl Reply {
    #[inline]
    pub(crate) fn answer_to(&self, operation: &Operation) -> Result<Answer<'_>, Error> {
        let is_chase = matches!(operation.work, Work::Chase(_) | Work::NativeChase(_));
        Ok(match self {
            Self::Done => Answer::Done,
            Self::Value(value) => match value[..].try_into() {
                Ok(key) if is_chase => Answer::Key(u64::from_be_bytes(key)),
                _ => Answer::Value(value),
            },
            Self::Failed(why) => return Err(Error::Unfit(why.clone())),
        })
    }
}

fn number(out: &mut Vec<u8>, mark: u8, number: usize) {
    out.push(mark);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[inline]
fn command(out: &mut Vec<u8>, words: &[&[u8]]) {
    number(out, b'*', words.len());
    for word in words {
        number(out, b'$', word.len());
        out.extend_from_slice(word);
        out.extend_from_slice(b"\r\n");
    }
}

/// Takes the first reply, if it is whole. A string is given, and a status or a number is not.
#[inline]
fn take_reply<'a>(bytes: &mut &'a [u8]) -> Result<Option<Answer<'a>>> {
    let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
    let (line, rest) = bytes.split_at(end + 1);
    match line {
        [b'+' | b':', ..] => {
            *bytes = rest;
            Ok(Some(Answer::Done))
        }
        [b'$', digits @ .., b'\r', b'\n'] if digits.iter().all(u8::is_ascii_digit) => {
            let len = digits.iter().fold(0, |len, digit| 10 * len + usize::from(digit - b'0'));
            let Some(after) = rest.get(len + 2..) else { return Ok(None) };
            *bytes = after;
            Ok(Some(Answer::Value(&rest[..len])))
        }
        _ => bail!("the server answered {}", line.trim_ascii().escape_ascii()),
    }
}

impl Resp {
    pub(crate) fn connect(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        let (unsent, tags, scripts) = Default::default();
        let received = vec![0; BUFFER_BYTES].into();
        let mut client =
            Self { socket, unsent, received, unread: 0..0, tags, failure: None, scripts };
        for (place, script) in [CHASE, TRANSFER, BURN].into_iter().enumerate() {
            client.scripts[place] = client.load(script).context("cannot load a Lua script")?;
        }
        client.socket.set_nonblocking(true)?;
        Ok(client)
    }

    fn load(&mut self, script: &str) -> Result<Vec<u8>> {
        command(&mut self.unsent, &[b"SCRIPT", b"LOAD", script.as_bytes()]);
        self.socket.write_all(&std::mem::take(&mut self.unsent))?;
        loop {
            self.receive()?;
            if let Some(Answer::Value(digest)) =
                take_reply(&mut &self.received[self.unread.clone()])?
            {
                self.unread = 0..0;
                return Ok(digest.to_vec());
            }
        }
    }

    fn receive(&mut self) -> Result<()> {
        self.received.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match self.socket.read(&mut self.received[self.unread.end..])? {
            0 => bail!("the server closed the connection"),
            len => self.unread.end += len,
        }
        Ok(())
    }

    /// Unlike a read that finds nothing, this leaves the socket's lock to the server.
    fn is_readable(&self) -> bool {
        let mut socket =
            libc::pollfd { fd: self.socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: it is given one record, which is writable.
        unsafe { libc::poll(&mut socket, 1, 0) > 0 }
    }

    #[inline]
    pub(crate) fn submit(
        &mut self,
        data: Data,
        Operation { work, key, other, .. }: Operation,
        tag: u64,
    ) {
        let (out, [chase, transfer, burn]) = (&mut self.unsent, &self.scripts);
        let (mut room, mut digits) = ([0; _], itoa::Buffer::new());
        let name = data.key(key, &mut room);
        match work {
            Work::Get => command(out, &[b"GET", name]),
            Work::Put(number) => {
                command(out, &[b"SET", name, data.value(key, number, &mut [0; _])])
            }
            Work::Chase(reads) => {
                command(out, &[b"EVALSHA", chase, b"1", name, digits.format(reads).as_bytes()]);
            }
            Work::NativeChase(reads) => {
                command(out, &[b"CHASE", name, digits.format(reads).as_bytes()]);
            }
            Work::Transfer => {
                command(
                    out,
                    &[b"EVALSHA", transfer, b"2", name, data.key(other, &mut [0; _]), b"1"],
                );
            }
            Work::Burn { rounds, .. } => {
                command(out, &[b"EVALSHA", burn, b"1", name, digits.format(rounds).as_bytes()]);
            }
        }
        self.tags.push_back(tag);
    }

    /// Sends what was submitted, and reads what has come. It does not wait.
    pub(crate) fn poll(&mut self) {
        if let Err(error) = self.exchange() {
            self.failure.get_or_insert(error.to_string());
        }
    }

    fn exchange(&mut self) -> Result<()> {
        if !self.unsent.is_empty() {
            match self.socket.write(&self.unsent) {
                Err(error) if error.kind() == WouldBlock => {}
                sent => drop(self.unsent.drain(..sent?)),
            }
        }
        if self.is_readable() { self.receive() } else { Ok(()) }
    }

    /// The reply to the oldest request, with its tag, once it has come.
    #[inline]
    pub(crate) fn next_reply(&mut self) -> Option<(u64, Reply)> {
        let mut unread = &self.received[self.unread.clone()];
        let reply = match take_reply(&mut unread) {
            Ok(None) => Reply::Failed(self.failure.clone()?),
            Ok(Some(Answer::Value(value))) => value.try_into().map_or_else(
                |_| Reply::Failed("the server gave a value that is too long".into()),
                Reply::Value,
            ),
            Ok(Some(_)) => Reply::Done,
            Err(error) => Reply::Failed(error.to_string()),
        };
        self.unread.start = self.unread.end - unread.len();
        Some((self.tags.pop_front()?, reply))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_taken_only_once_it_is_whole_and_may_hold_line_ends() {
        let whole = b"$4\r\na\r\nb\r\n+OK\r\n";
        for len in 0..10 {
            let mut part = &whole[..len];
            assert_eq!((take_reply(&mut part).unwrap(), part.len()), (None, len));
        }
        let mut bytes = &whole[..];
        assert_eq!(take_reply(&mut bytes).unwrap(), Some(Answer::Value(b"a\r\nb")));
        assert_eq!((take_reply(&mut bytes).unwrap(), bytes.len()), (Some(Answer::Done), 0));
    }

    #[test]
    fn an_error_or_an_absent_key_ends_the_run() {
        for reply in ["-ERR no\r\n", "$-1\r\n"] {
            let error = take_reply(&mut reply.as_bytes()).unwrap_err().to_string();
            assert!(error.ends_with(reply.trim()), "{error}");
        }
    }
}
