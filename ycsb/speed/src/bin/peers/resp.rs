//! A pipelined connection to Redis or Valkey, which allocates nothing for a request.

use std::collections::VecDeque;
use std::io::{ErrorKind::WouldBlock, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, bail};
use splinter_speed::data::{Answer, Data, Operation, Work};

use crate::load::{Flight, Pipe};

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
    filled: usize,
    tags: VecDeque<usize>,
    /// The digests of the scripts above.
    scripts: [Vec<u8>; 3],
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
        let mut pipe = Self { socket, unsent, received, filled: 0, tags, scripts };
        for (place, script) in [CHASE, TRANSFER, BURN].into_iter().enumerate() {
            pipe.scripts[place] = pipe.load(script).context("cannot load a Lua script")?;
        }
        pipe.socket.set_nonblocking(true)?;
        Ok(pipe)
    }

    fn load(&mut self, script: &str) -> Result<Vec<u8>> {
        command(&mut self.unsent, &[b"SCRIPT", b"LOAD", script.as_bytes()]);
        self.socket.write_all(&std::mem::take(&mut self.unsent))?;
        loop {
            self.receive()?;
            if let Some(Answer::Value(digest)) = take_reply(&mut &self.received[..self.filled])? {
                self.filled = 0;
                return Ok(digest.to_vec());
            }
        }
    }

    fn receive(&mut self) -> Result<()> {
        match self.socket.read(&mut self.received[self.filled..])? {
            0 => bail!("the server closed the connection"),
            len => self.filled += len,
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
}

impl Pipe for Resp {
    #[inline]
    fn submit(&mut self, data: Data, Operation { work, key, other }: Operation, tag: usize) {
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

    #[inline]
    fn exchange(
        &mut self,
        flights: &[Flight],
        mut ended: impl FnMut(usize, Answer<'_>) -> Result<()>,
    ) -> Result<()> {
        if !self.unsent.is_empty() {
            match self.socket.write(&self.unsent) {
                Err(error) if error.kind() == WouldBlock => {}
                sent => drop(self.unsent.drain(..sent?)),
            }
        }
        if !self.is_readable() {
            return Ok(());
        }
        self.receive()?;
        let mut unread = &self.received[..self.filled];
        while let Some(answer) = take_reply(&mut unread)? {
            let tag = self.tags.pop_front().context("the server answered unasked")?;
            let answer = match (flights[tag].operation.work, answer) {
                (Work::Chase(_) | Work::NativeChase(_), Answer::Value(key)) => {
                    Answer::Key(u64::from_be_bytes(key.try_into()?))
                }
                _ => answer,
            };
            ended(tag, answer)?;
        }
        let left = unread.len();
        self.received.copy_within(self.filled - left..self.filled, 0);
        self.filled = left;
        Ok(())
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
